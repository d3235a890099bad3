"""What the rest of the package asks of a source of columns."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_CELLS = 2**21  # of the columns in use, in each block of data that is streamed

Bounds = tuple[np.ndarray, np.ndarray]  # the least and the greatest value of each row
Labels = tuple[np.ndarray, np.ndarray]  # each row's code, or -1 where it is missing, and the levels that they index


class Table(Protocol):
    """Named columns of one length: arrays or a data frame in memory, a file, or one block of a file."""

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns, in order."""

    def __len__(self) -> int: ...

    def find(self, name: Hashable) -> Hashable:
        """Return the entry of `names` that the user means by `name`, or raise a DataError."""

    def numbers(self, name: Hashable) -> np.ndarray:
        """Return a column in any numeric dtype, with NaN where a cell is missing. Other content is a DataError."""

    def bounds(self, name: Hashable) -> Bounds:
        """Return the least and the greatest value that each cell allows: -inf and 0.5 for "<=0.5"."""

    def labels(self, name: Hashable) -> Labels:
        """Return a column as integer codes, with -1 where a cell is missing, and its distinct values."""

    def is_numeric(self, name: Hashable) -> bool:
        """Return whether a formula should take the column as a number rather than as a category."""

    def is_logical(self, name: Hashable) -> bool:
        """Return whether the column holds True and False, which a formula takes as a category of two levels."""

    def locate(self, row: int) -> str:
        """Return where the user finds a row: "row 3", or "line 5" in a text file."""


class Copyable(Protocol):
    """A block of a file, whose columns can be copied to another file without being read as numbers or labels."""

    def stored(self, name: Hashable) -> "np.ndarray | pa.Array":
        """Return a column's text as it is written, or its Arrow array."""


def data_columns(table: Table) -> list[Hashable]:
    """Return the names that "all columns" means. A file's `indexes` only number its rows, so they are left out."""
    indexes = getattr(table, "indexes", ())
    return [name for name in table.names if name not in indexes]
