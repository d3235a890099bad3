"""Printouts where the output cannot hold every character, as under a Windows code page."""

import locale
import sys

PLAIN_SPELLINGS = {
    "−": "-", "≤": "<=", "≥": ">=", "≈": "~", "±": "+/-", "×": "x", "·": "*", "…": "...", "→": "->", "∞": "inf",
    "∝": "proportional to", "√": "sqrt ", "²": "^2", "\u0302": "-hat", "Δ": "delta", "χ": "chi", "π": "pi",
}  # fmt: skip


def printable(text: str) -> str:
    """Spell out the signs that standard output or a new text file could not hold, and escape what else print cannot."""
    if text.isascii():
        return text
    printed = getattr(sys.stdout, "encoding", None) or "utf-8"
    for sign, spelling in PLAIN_SPELLINGS.items():
        if not all(sign.encode(encoding, "ignore") for encoding in (printed, locale.getpreferredencoding(False))):
            text = text.replace(sign, spelling)
    return text.encode(printed, "backslashreplace").decode(printed)
