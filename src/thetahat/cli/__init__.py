"""The `thetahat` command: flags to calls."""

import atexit
import gc
import os
import re
import sys
import warnings

from thetahat.cli.interrupts import stoppable
from thetahat.errors import DataError, FitWarning

BAD_INPUT = 2


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)  # the printout and the exit code carry the verdict
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(50_000)  # imports and traced formulas make many objects, and hardly any garbage
    atexit.register(gc.freeze)
    try:
        with stoppable():
            from thetahat.cli.commands import app

            app(prog_name="thetahat")
    except DataError as error:
        print(f"error: {in_flags(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def in_flags(message: str) -> str:
    """Advice for Python, reworded for the command line."""
    message = re.sub(r'\b(missing|cov|weighting)="(\w+)"', r"--\1 \2", message)
    message = re.sub(r'\b(event|formula)="', r'--\1 "', message)
    message = re.sub(r"\bresolution=(?=\d)", "--resolution ", message)
    message = re.sub(r", or in Python [^(]*\([^)]*\)", "", message)
    return message.replace("choose with y among", "choose with --y among")
