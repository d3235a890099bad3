"""What the rest of the package asks of a source of columns."""

from collections.abc import Hashable
from typing import Protocol

import numpy as np

BLOCK_CELLS = 2**21  # of the columns in use, in each block of data that is streamed

Bounds = tuple[np.ndarray, np.ndarray]


class Table(Protocol):
    @property
    def names(self) -> list[Hashable]:
        """The columns, in order."""

    def __len__(self) -> int: ...

    def find(self, name: Hashable) -> Hashable:
        """The entry of `names` that the user means by `name`, or a DataError."""

    def numbers(self, name: Hashable) -> np.ndarray:
        """A column in any numeric dtype, NaN where a cell is missing. Other content is a DataError."""

    def bounds(self, name: Hashable) -> Bounds:
        """The least and the greatest value that each cell allows: -inf and 0.5 for "<=0.5", and a number twice."""

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        """A column as (codes, levels): integer codes into its distinct values, and -1 where a cell is missing."""

    def is_numeric(self, name: Hashable) -> bool:
        """Whether a formula should take the column as a number rather than as a category."""

    def is_logical(self, name: Hashable) -> bool:
        """Whether the column holds True and False, which a formula takes as a category of two levels."""

    def locate(self, row: int) -> str:
        """Where the user finds a row: "row 3", or "line 5" in a text file."""


def data_columns(table: Table) -> list[Hashable]:
    """Those that "all columns" means. A file's `indexes` only number its rows, as pandas and R write them."""
    indexes = getattr(table, "indexes", ())
    return [name for name in table.names if name not in indexes]
