"""What the user says about how a file is written."""

import io
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from thetahat.data.text.spelling import Cell, as_text, folded, number, tidy
from thetahat.errors import DataError

Codes = str | float | Iterable[str | float]


class MissingCodes:
    """The cells that stand for a missing value in a column. A number matches by its value, and a word by its text."""

    def __init__(self, codes: Codes = (), is_complete: bool = False) -> None:
        listed = list(codes) if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
        for code in listed:
            if not isinstance(code, str | Real):
                raise DataError(f"na has {code!r}; each code must be a number or text.")
        self.texts = {tidy(str(code)) for code in listed} - {""}
        self.values = [value for text in self.texts if (value := _value(text)) is not None]
        self.is_complete = is_complete  # then no other value is suspected of being a code

    def __contains__(self, cell: Cell) -> bool:
        if not self.texts:
            return False
        text = tidy(as_text(cell))
        return text in self.texts or _value(text) in self.values

    def without_values(self, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN for the codes, also for those that were stored in single precision."""
        if not self.values:
            return values
        with np.errstate(over="ignore"):
            rounded = [float(np.float32(code)) for code in self.values if code % 1 or abs(code) > 2**63]
        return np.where(np.isin(values, [*self.values, *rounded]), np.nan, values)

    def without_labels(self, codes: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a column's codes and levels, without the levels that stand for a missing value."""
        if not self.texts:
            return codes, levels
        is_kept = np.array([str(level) not in self for level in levels], dtype=bool)
        recoding = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        return np.append(recoding, -1)[codes], levels[is_kept]


def _value(text: str) -> float | None:
    value = number(text, ".")
    return number(text, ",") if value is None else value


class MissingValues:
    """The argument `na`: codes for every column, or a dict of each column's."""

    def __init__(self, na: Codes | Mapping[str, Codes] | None) -> None:
        self._shared = MissingCodes()
        self.by_column: dict[str, MissingCodes] = {}
        if isinstance(na, Mapping):
            self.by_column = {folded(name): MissingCodes(codes, is_complete=True) for name, codes in na.items()}
        elif na is not None:
            self._shared = MissingCodes(na)
            self._shared.is_complete = not self._shared.texts

    def of(self, name: Hashable) -> MissingCodes:
        """Return the codes of one column."""
        return self.by_column.get(folded(name), self._shared)


def advice_on_code(name: Hashable, code: str) -> str:
    """Return what to do about a value that looks like a code for a missing one."""
    return (
        f"If it is one, add --na={code}, or in Python th.open_file(path, na=[{code}]). "
        f"If it is data, say that the column has no codes: --na '{name}=', or in Python "
        f"th.open_file(path, na={{{name!r}: []}})."
    )


@dataclass(frozen=True)
class Options:
    """The arguments of `open_file`, checked."""

    encoding: str
    decimal: str | None
    sheet: str | int | None
    missing: MissingValues
    skip: int

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if not isinstance(self.skip, Integral) or isinstance(self.skip, bool) or self.skip < 0:
            raise DataError(f"--skip must be a number of lines, 0 or more, not {self.skip!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError as error:
            common = "Common ones are utf-8, cp1252 and utf-16."
            raise DataError(f"Unknown --encoding {self.encoding!r}. {common}") from error
