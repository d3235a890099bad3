"""How people write numbers. The patterns mean the same to Python and to DuckDB."""

import re
from collections.abc import Collection, Iterable

MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
TRUTHS = ("false", "true")
SPACES = " \u00a0\u2009\u202f"
GROUPING = {".": ",'’" + SPACES, ",": ".'’" + SPACES}  # the thousands marks that go with each decimal mark


def _number(decimal: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}([{GROUPING[decimal]}][0-9]{{3}})+"
    return f"[-+−]?((({grouped}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))"


NUMBER = {decimal: re.compile(_number(decimal)) for decimal in GROUPING}


def readings(cell: str) -> str:
    """The decimal marks under which a cell is a number: "." for 1.5, "," for 1,5, and both for 12 or 1.234."""
    return "".join(decimal for decimal, pattern in NUMBER.items() if pattern.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def mostly(flags: Iterable[bool]) -> bool:
    return sum(1 if flag else -1 for flag in flags) > 0


def level_order(labels: Collection[str]) -> list[str]:
    """Labels by value if all are numbers (with NA and its like last), and otherwise as text."""
    for decimal, pattern in NUMBER.items():
        if all(pattern.fullmatch(label) or label.lower() in MISSING for label in labels):
            plain = str.maketrans(decimal + "−", ".-", GROUPING[decimal])
            value = {label: float("inf" if label.lower() in MISSING else label.translate(plain)) for label in labels}
            return sorted(sorted(labels), key=value.__getitem__)
    return sorted(labels)
