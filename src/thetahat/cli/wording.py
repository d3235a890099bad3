"""Error messages as the command line words them."""

import re


def in_flags(message: str) -> str:
    """Return the message with its advice in flags, where it names Python's arguments."""
    message = re.sub(r'\b(missing|cov|weighting)="(\w+)"', r"--\1 \2", message)
    message = re.sub(r'\b(event|formula)="', r'--\1 "', message)
    message = re.sub(r"\bresolution=(?=\d)", "--resolution ", message)
    message = re.sub(r", or in Python [^(]*\([^)]*\)", "", message)
    return message.replace("choose with y among", "choose with --y among")
