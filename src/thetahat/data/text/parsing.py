"""From a column of text to numbers, whether the text lies in a file, a sheet or a data frame."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.data.table import Bounds
from thetahat.data.text.notation import PERCENT, notation
from thetahat.data.text.spelling import TRUTHS, Cell, as_text, has_mark, is_missing, is_number, number, readings
from thetahat.errors import CensoredCell, DataError

ITEM_NUMBER = re.compile(r"\(\d\d?\)")
GROUPED_WITH_POINT = re.compile(r".*\d,\d{3}\.\d+")
MEASUREMENT = re.compile(r"[-+−]?[\d.,]*\d(?: ?([a-zµμ°][^\s\d]*\d?)| ([A-Z][^\s\d]*))")
MOST_DOSES = 12  # so few values such as "10 mg" may be meant as labels


def holds_numbers(texts: Sequence[str]) -> bool:
    """Return whether a formula should take a column as a number, from a sample of its cells that are not missing."""
    counts = Counter(texts)
    measurements = [match for text in counts if (match := MEASUREMENT.fullmatch(text))]
    if len(measurements) > MOST_DOSES and len({match[1] or match[2] for match in measurements}) == 1:
        return True  # so that the unit is refused, where a category would hide it
    numbers = words = 0
    for text, count in counts.items():
        if not (is_number(text) or text.lower() in TRUTHS):
            words += count
        elif not (notation(text).inequality or ITEM_NUMBER.fullmatch(text)):  # "<18" and "(1)" may be labels
            numbers += count
    return numbers > 0 and numbers >= words


def holds_formatted_numbers(cells: Sequence[object]) -> bool:
    """Return the same for a column typed as text. Bare digits, such as postcodes, have that type on purpose."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and not is_missing(cell.strip())]
    return any(map(_is_formatted, set(texts))) and holds_numbers(texts)


def _is_formatted(text: str) -> bool:
    inequality, _, unit = notation(text)
    return bool(inequality or unit or GROUPED_WITH_POINT.fullmatch(text)) and is_number(text)


@dataclass
class TextColumn:
    """A column of written numbers, in which each distinct cell is parsed once. `locate` names a row's place."""

    name: Hashable
    codes: np.ndarray  # each row's place in `cells`, or -1 where it is missing
    cells: Sequence[Cell]  # distinct, and without padding
    locate: Callable[[int], str]

    def bounds(self, decimal: str) -> Bounds:
        """Return each row's least and greatest value. They are one array if no cell is an inequality."""
        values = np.full(len(self.cells) + 1, np.nan)
        inequalities: dict[int, str] = {}
        units: dict[str, int] = {}  # the first cell that has each
        for code, cell in enumerate(self.cells):
            value, unit = number(cell, decimal), ""
            if value is None:
                inequality, digits, unit = notation(as_text(cell))
                value = number(digits, decimal)
                if value is None or math.isnan(value):
                    raise self._no_number(code, decimal)
                if inequality:
                    inequalities[code] = inequality
            if abs(value) > 0:  # zero is the same in every unit
                units.setdefault(unit, code)
            values[code] = value / 100 if unit == PERCENT else value
        self._require_one_unit(units)
        if not inequalities:
            exact = values[self.codes]
            return exact, exact
        low, high = values.copy(), values.copy()
        for code, inequality in inequalities.items():
            low[code], high[code] = _interval(inequality, values[code])
        return low[self.codes], high[self.codes]

    def shown_limits(self) -> Bounds | None:
        """Return the `bounds` of text in a typed table, or None if no cell is an inequality."""
        low, high = self.bounds(self.shown_mark())
        return None if low is high else (low, high)

    def numbers(self, decimal: str) -> np.ndarray:
        """Return each row's value, and refuse an inequality."""
        low, high = self.bounds(decimal)
        if low is not high:
            raise self.censored_cell(low, high)
        return low

    def shown_mark(self) -> str:
        """Return the decimal mark of text in a typed table: a point, unless the cells show a comma."""
        marked = {code: readings(as_text(cell)) for code, cell in enumerate(self.cells) if has_mark(cell)}
        if "." in marked.values():
            return "."
        if "," in marked.values():
            return ","
        for code, marks in marked.items():
            if marks and "," in (text := as_text(self.cells[code])):
                raise self.error(code, f"may be {text.replace(',', '')} or have three decimals. Convert the column.")
        return "."

    def error(self, code: int, complaint: str) -> DataError:
        """Return the error that names the first row with this cell, followed by the complaint."""
        return DataError(f"{self._cell(code)} {complaint}")

    def censored_cell(self, low: np.ndarray, high: np.ndarray) -> CensoredCell:
        """Return the error for the first inequality, where a number is needed."""
        code = int(self.codes[np.argmax(low < high)])
        return CensoredCell(
            f"{self._cell(code)} is a limit, not a number. Only a response that is fitted as it stands can hold "
            "limits. In a formula, C() takes a column as labels.",
            self.name,
        )

    def _cell(self, code: int) -> str:
        row = int(np.argmax(self.codes == code))
        return f"Column {self.name!r}, {self.locate(row)}: {as_text(self.cells[code])!r}"

    def _no_number(self, code: int, decimal: str) -> DataError:
        return self.error(code, "is not a number")

    def _require_one_unit(self, units: dict[str, int]) -> None:
        """Refuse two units. Sheets often show a currency in some rows only, but 5 beside 7% may be 5% or 500%."""
        codes = [code for unit, code in units.items() if unit or PERCENT in units]
        if len(codes) > 1:
            raise self.error(codes[1], f"is not in the unit of {as_text(self.cells[codes[0]])!r}. Write all in one.")


class WrittenColumn(TextColumn):
    """A column of a text file or a sheet, whose messages name the options that can put a cell right."""

    def _no_number(self, code: int, decimal: str) -> DataError:
        text = as_text(self.cells[code])
        if is_number(text):
            advice = "Check the decimal mark, which --decimal sets."
        elif any(map(str.isdigit, text)):
            advice = "In a formula, C() takes a column as labels."
        else:
            advice = "Name a code for a missing value with --na, and write a value below a limit as in <0.5."
        return self.error(code, f"must be a number like 12{decimal}5, or empty. {advice}")


def _interval(inequality: str, limit: float) -> tuple[float, float]:
    """Return the values that an inequality allows. A strict limit is left out, so that the count "<5" is at most 4."""
    if inequality.startswith("<"):
        return -math.inf, limit if inequality == "<=" else math.nextafter(limit, -math.inf)
    return limit if inequality == ">=" else math.nextafter(limit, math.inf), math.inf
