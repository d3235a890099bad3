"""The row under a header that gives each column's unit or format, and is not data."""

import re
from collections.abc import Sequence

from thetahat.data.text.spelling import is_missing, is_number, mostly

SYMBOL = (
    r"[kcmµμun]?(?:m|g|s|l|L|mol|Hz|Pa|bar|Wh?|V|J|S|eq)|(?:M|G|h|d)(?:Hz|Pa|Wh?|J|L|l)|[kmµμ]A|kN|[°º] ?[CFK]?"
    r"|deg(?:rees?)?[ _]?[CFKNE]?|%|‰|[$€£]|USD|EUR|GBP|pp[mbt]|h|hrs?|hours?|min(?:utes?)?|sec(?:onds?)?|d|days?"
    r"|weeks?|months?|yr|years?|in(?:ch(?:es)?)?|ft|feet|met(?:er|re)s?|mi|miles?|lbs?|oz|t|ha|acres?|gal|cfs|psi|rpm"
    r"|mph|k(?:no)?ts?|dB|mmHg|NTU|k?cal|bpm|mo|percent|count"
)
POWER = r"(?:\^?[-−]?[1-3]|⁻?[¹²³])?"
UNIT = re.compile(rf"(?:1/)?(?:{SYMBOL}){POWER}(?:[/·*. ](?:{SYMBOL}){POWER}|/[a-zA-Zµμ]+)*|[(\[].+[)\]]")
RARE_UNIT = re.compile(r"[^\W\d]\S{0,11}")
NO_VALUE = re.compile(r"(?i)[(\[](blank|empty|missing|none|null|n/?a|nd|unknown)[)\]]")
NO_UNIT = re.compile(r"(?i)|-+|#|units?:?|text|date|time|utc|[ymdhs]{2,4}([-/.: T][ymdhs]{1,4})+")
RDB_FORMAT = re.compile(r"\d+[sdn]")  # the width and type of a column in the USGS's tables
RULE = re.compile(r"|[-=+:| ]{3,}")


def describes_columns(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Return whether every cell is a unit, a format or a ruled line. An unknown word alone may be a spoilt value."""
    if all(map(RULE.fullmatch, cells)):
        return True
    if len(cells) > 1 and (all(map(RDB_FORMAT.fullmatch, cells)) or set(cells) <= {"", "-"}):
        return True
    units = [field for field, cell in enumerate(cells) if _is_unit(cell.removeprefix("#"))]
    others = [field for field, cell in enumerate(cells) if field not in units and not NO_UNIT.fullmatch(cell)]
    known = [field for field in units if _holds_numbers(field, below)]
    # Among known units, a short word above numbers is a rarer one.
    rare = [field for field in others if RARE_UNIT.fullmatch(cells[field]) and _holds_numbers(field, below)]
    return rare == others and len(known) >= max(1, len(rare) / 2)


def _is_unit(cell: str) -> bool:
    return bool(UNIT.fullmatch(cell)) and not (is_number(cell) or NO_VALUE.fullmatch(cell))


def _holds_numbers(field: int, rows: Sequence[Sequence[str]]) -> bool:
    return mostly(is_number(cells[field]) for cells in rows if field < len(cells) and not is_missing(cells[field]))
