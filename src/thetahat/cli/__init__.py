"""The `thetahat` command: flags to calls."""

import atexit
import gc
import os
import sys
import warnings

from thetahat.cli.interrupts import stoppable
from thetahat.cli.wording import in_flags
from thetahat.errors import DataError, FitWarning

BAD_INPUT = 2


def main() -> None:
    """Run the command, and turn bad input into a message and an exit code."""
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
