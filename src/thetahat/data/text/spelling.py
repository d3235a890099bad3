"""How people write numbers and labels. The patterns mean the same to Python and to Arrow."""

import math
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable

from thetahat.data.text.notation import notation

Cell = str | float  # only a workbook has cells that are numbers already

MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
TRUTHS = ("false", "true")
INFINITY = "[iI][nN][fF]([iI][nN][iI][tT][yY])?"
SPACES = " \u00a0\u2009\u202f"
GROUPING = {".": ",'’" + SPACES, ",": ".'’" + SPACES}  # the thousands marks that go with each decimal mark
COMMA_GROUPED = ("$", "US$", "£", "¥", "₹")  # $1,200 is never a price with three decimals


def _number(decimal: str) -> str:
    """Return the pattern of a number that is written with this decimal mark."""
    grouped = f"[1-9][0-9]{{0,2}}([{GROUPING[decimal]}][0-9]{{3}})+"
    return f"[-+−]?((({grouped}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?|{INFINITY})"


NUMBER = {decimal: re.compile(_number(decimal)) for decimal in GROUPING}
PLAIN = {decimal: str.maketrans(decimal + "−", ".-", marks) for decimal, marks in GROUPING.items()}


def tidy(text: str) -> str:
    """Return text without its padding, with plain spaces and composed accents: what looks the same is the same."""
    return unicodedata.normalize("NFC", text.strip().replace("\u00a0", " "))


def folded(name: Hashable) -> str:
    """Return a name as it is compared when letter case does not count."""
    return tidy(str(name)).casefold()


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(cell).removesuffix(".0")


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.lower() in MISSING


def has_mark(cell: Cell) -> bool:
    return isinstance(cell, str) and ("." in cell or "," in cell)


def number(cell: Cell, decimal: str) -> float | None:
    """Return a bare number's value: NaN if the cell is missing, and None if it is not a number."""
    if not isinstance(cell, str):
        return cell
    if NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(PLAIN[decimal]))
    return math.nan if is_missing(cell) else None


def truth(cell: Cell) -> float | None:
    """Return 1 for true and 0 for false: NaN if the cell is missing, and None if it is neither."""
    word = as_text(cell).lower()
    if word in TRUTHS:
        return TRUTHS.index(word)
    return math.nan if is_missing(cell) else None


def readings(cell: str) -> str:
    """Return the decimal marks under which a cell is a number: "." for 1.5, "," for 1,5, and both for 12 or 1.234."""
    if marks := bare_readings(cell):
        return marks
    _, digits, unit = notation(cell)
    marks = "" if digits == cell else bare_readings(digits)
    return "." if marks == ".," and "," in digits and unit in COMMA_GROUPED else marks


def bare_readings(cell: str) -> str:
    """Return the `readings` of digits alone, without a currency, a percent sign or an inequality."""
    return "".join(decimal for decimal, pattern in NUMBER.items() if pattern.fullmatch(cell))


def has_decimal_comma(cell: Cell) -> bool:
    return isinstance(cell, str) and "," in cell and readings(cell) == ","


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def mostly(flags: Iterable[bool]) -> bool:
    """Return whether more than half of the flags are true."""
    return sum(1 if flag else -1 for flag in flags) > 0


def level_order(labels: Collection[str]) -> list[str]:
    """Return labels sorted by value if all are numbers (with NA and its like last), and otherwise as text."""
    for decimal, pattern in NUMBER.items():
        if all(pattern.fullmatch(label) or label.lower() in MISSING for label in labels):
            plain = PLAIN[decimal]
            value = {label: float("inf" if label.lower() in MISSING else label.translate(plain)) for label in labels}
            return sorted(sorted(labels), key=value.__getitem__)
    return sorted(labels)
