"""What people write around a number: a currency, a percent sign, an accountant's minus, or an inequality."""

import re
from typing import NamedTuple

PERCENT = "%"
SYMBOLS = r"[A-Z]{0,3}\$|[€£¥₹₩₽₺₪₫₱₦฿]"
CODES = r"USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|kr\.?|zł|Kč"
INEQUALITY = re.compile(r"(<=|>=|[<>≤≥])\s*(.+)")
# A code needs a space beside it, since CAD1 is a label.
UNIT_BEFORE = re.compile(rf"([-+−(]?)\s*({SYMBOLS}|(?:{CODES})(?=\s))\s*(.+)")
UNIT_AFTER = re.compile(rf"(.+?)\s*({SYMBOLS}|{PERCENT}|(?<=\s)(?:{CODES}))(\)?)")
IN_PARENTHESES = re.compile(r"\(\s*(.+?)\s*\)")
MINUS_AFTER = re.compile(r"(.+[.,]\d\d)-")  # only after cents, since 3- is a grade
EXPONENTS = {"k": 3, "K": 3, "m": 6, "M": 6, "bn": 9, "B": 9}  # of money only, since 5m alone is a length
ABBREVIATED = re.compile(rf"(.*\d) ?({'|'.join(EXPONENTS)})")


class Notation(NamedTuple):
    """The parts of a written number."""

    inequality: str  # "<", "<=", ">", ">=" or ""
    digits: str  # with their sign; what is left of a cell that is no number
    unit: str  # a currency, "%" or ""


def notation(text: str) -> Notation:
    """Take a cell apart: "<($1,200)" gives ("<", "-1,200", "$")."""
    inequality = unit = ""
    if match := INEQUALITY.fullmatch(text):
        inequality, text = match[1].replace("≤", "<=").replace("≥", ">="), match[2]
    if match := UNIT_BEFORE.fullmatch(text) or UNIT_AFTER.fullmatch(text):
        unit, text = match[2], match[1] + match[3]
    if match := IN_PARENTHESES.fullmatch(text) or MINUS_AFTER.fullmatch(text):
        text = "-" + match[1]
    if unit not in ("", PERCENT) and (match := ABBREVIATED.fullmatch(text)):
        text = f"{match[1]}e{EXPONENTS[match[2]]}"
    if text == "-" and unit not in ("", PERCENT):  # how a spreadsheet's accounting format shows zero
        text = "0"
    return Notation(inequality, text, unit)
