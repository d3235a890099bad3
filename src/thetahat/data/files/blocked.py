"""A file as blocks of rows. The whole table is its blocks, end to end."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from thetahat.data import table
from thetahat.data.progress import tracked
from thetahat.data.table import Bounds, Labels, Table
from thetahat.data.text.spelling import folded, level_order, tidy
from thetahat.errors import DataError, unknown

Loader = Callable[[], Table]
File = TypeVar("File", bound="FileTable")
Value = TypeVar("Value")

KEPT_BLOCKS = 6  # a file of up to this many blocks' cells is parsed once for all of its columns
RECENT_FILES = 4
TEXT = np.dtype(object)
LONG_DECIMAL = np.dtype(np.clongdouble)  # marks the levels that a float would round, which stay Decimals


class Header:
    """The names of a file's columns, and how the user's spelling of one is matched."""

    def __init__(self, title: str, names: list[Hashable]) -> None:
        self.title = title
        self.names = names

    def position(self, name: Hashable) -> int:
        """Return which column the user means: the one with that exact name, or else in another letter case."""
        for matches in (self._exact_positions.get(str(name)), self._folded_positions.get(folded(name))):
            if matches and len(matches) > 1:
                raise DataError(f"{len(matches)} columns are named {name!r} in {self.title}. Give each its own name.")
            if matches:
                return matches[0]
        raise self.no_column(name)

    def no_column(self, name: Hashable) -> DataError:
        """Return the error for a name that no column has."""
        return unknown("column", name, self.names)

    def find(self, name: Hashable) -> Hashable:
        return self.names[self.position(name)]

    def __getstate__(self) -> dict[str, object]:
        """Leave out what can be read again, so that a pickled loader is small."""
        kind = type(self)
        return {key: each for key, each in vars(self).items() if type(getattr(kind, key, None)) is not cached_property}

    @cached_property
    def _exact_positions(self) -> dict[str, list[int]]:
        return _positions(map(str, self.names))

    @cached_property
    def _folded_positions(self) -> dict[str, list[int]]:
        return _positions(map(folded, self.names))

    def _is_unique(self, name: Hashable) -> bool:
        return len(self._exact_positions[str(name)]) == 1


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions


class FileTable(Header, ABC):
    """An open file, as `open_file` returns it: a `Table` that can also be read a block of rows at a time.

    A kind of file gives the `loaders` of its blocks, and says what its columns hold. Whole columns are joined here.
    """

    indexes: Sequence[Hashable] = ()  # the columns that only number the rows
    has_decimal_commas = False  # in its first rows, or in those of a file that is read with it

    @abstractmethod
    def cells(self, names: Sequence[Hashable]) -> int:
        """Return about how many cells these columns have, without a pass over the file."""

    @abstractmethod
    def loaders(self, names: Sequence[Hashable]) -> list[Loader]:
        """Return a function for each block that reads these columns of it: at least one, in file order."""

    @abstractmethod
    def is_numeric(self, name: Hashable) -> bool:
        """Return whether a formula should take the column as a number rather than as a category."""

    @abstractmethod
    def is_logical(self, name: Hashable) -> bool:
        """Return whether the column holds True and False."""

    @abstractmethod
    def level_type(self, name: Hashable) -> np.dtype:
        """Return the dtype of a column's levels."""

    def start_caching(self) -> None:
        """Keep parsed columns in the temporary folder, if this kind of file is slow to parse."""

    def is_typed(self, name: Hashable) -> bool:
        """Return False for a column that can hold nothing but missing values."""
        return True

    def is_typed_text(self, name: Hashable) -> bool:
        """Return whether the file itself says that the column is text."""
        return False

    def stated_order(self, name: Hashable) -> list[str]:
        """Return the levels of a category, if the file keeps their order."""
        return []

    def unit(self, name: Hashable) -> str | None:
        """Return the currency or percent sign of the column's first number: "" if it is bare, None if unknown."""
        return None

    def blocks(self, names: Sequence[Hashable]) -> list[Loader]:
        """Return loaders for many passes over these columns. Each can be pickled, and called from any thread."""
        self.start_caching()
        return self.loaders(list(dict.fromkeys(map(self.find, names))))

    def ordered(self, name: Hashable, levels: np.ndarray) -> np.ndarray:
        """Return distinct levels from the blocks in the order and dtype that the whole column gives them."""
        kind = self.level_type(name)
        if kind != TEXT:
            return np.sort(np.asarray(levels, held_as(kind)))
        place = {level: at for at, level in enumerate(self.stated_order(name))}
        is_stated = all(level in place for level in levels)
        return np.array(sorted(levels, key=place.__getitem__) if is_stated else level_order(list(levels)), dtype=TEXT)

    def __len__(self) -> int:
        return self._length

    def numbers(self, name: Hashable) -> np.ndarray:
        parts = [block.numbers(name) for block in self.read([self.find(name)])]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def bounds(self, name: Hashable) -> Bounds:
        lows, highs = zip(*(block.bounds(name) for block in self.read([self.find(name)])), strict=True)
        return np.concatenate(lows), np.concatenate(highs)

    def labels(self, name: Hashable) -> Labels:
        parts = [block.labels(name) for block in self.read([self.find(name)])]
        every = np.concatenate([levels for _, levels in parts]).astype(held_as(self.level_type(name)))
        if self.level_type(name) == TEXT:
            levels = self.ordered(name, np.array(list(set(every)), dtype=TEXT))
            code_of = {level: code for code, level in enumerate(levels)}
            merged = np.array([code_of[level] for level in every], dtype=np.intp)
        else:
            levels, merged = np.unique(every, return_inverse=True)
        # `merged` has the new code of each block's each level. A code of -1 picks the -1 that is appended.
        recodings = np.split(merged, np.cumsum([len(local) for _, local in parts[:-1]], dtype=np.intp))
        recoded = [np.append(recoding, -1)[codes] for recoding, (codes, _) in zip(recodings, parts, strict=True)]
        return np.concatenate(recoded), levels

    def locate(self, row: int) -> str:
        return locate_among(self.read([]), row)

    def read(self, names: Sequence[Hashable]) -> Iterator[Table]:
        """Return the blocks for one pass, from memory if the file is small."""
        return iter(self._kept) if self.is_worth_keeping else self.stream(names)

    def stream(self, names: Sequence[Hashable]) -> Iterator[Table]:
        """Return the blocks for one pass, each read when its turn comes."""
        loaders = self.loaders(names)
        return tracked((load() for load in loaders), len(loaders), f"Reading {self.title}")

    @property
    def is_worth_keeping(self) -> bool:
        """Whether all the columns should be parsed at once, and kept in memory."""
        return self.cells(self.names) <= KEPT_BLOCKS * table.BLOCK_CELLS

    @cached_property
    def _kept(self) -> list[Table]:
        return list(self.stream([name for name in self.names if self._is_unique(name)]))

    @cached_property
    def _length(self) -> int:
        return sum(map(len, self.read([])))


class Block:
    """The part of a `Table` that a block takes from its file, so that all blocks agree on it."""

    def __init__(self, file: FileTable) -> None:
        self.names = file.names
        self.indexes = file.indexes
        self.find = file.find
        self.is_numeric = file.is_numeric
        self.is_logical = file.is_logical


def recently_cached(compute: Callable[[File], Value]) -> Callable[[File], Value]:
    """Cache a file's method for the last few files only: the result is large, and there may be thousands."""
    cached = lru_cache(RECENT_FILES)(lambda reference: compute(reference()))
    return lambda file: cached(weakref.ref(file))


def locate_among(parts: Iterable[Table], row: int) -> str:
    """Return where the user finds a row of several tables that lie end to end."""
    for part in parts:
        if row < len(part):
            return part.locate(row)
        row -= len(part)
    raise IndexError(row)


def held_as(kind: np.dtype) -> np.dtype:
    """Return the dtype of an array of such levels. Dates, times, durations and long decimals are Python objects."""
    return TEXT if kind.kind in "mM" or kind == LONG_DECIMAL else kind


def text_labels(codes: np.ndarray, spellings: Sequence[str]) -> Labels:
    """Return labels in which spellings that look the same are one level, and empty ones none. A code of -1 stays."""
    code_of: dict[str, int] = {"": -1}
    recoding = [code_of.setdefault(tidy(each), len(code_of) - 1) for each in spellings]
    return np.array([*recoding, -1], dtype=np.int32)[codes], np.array(list(code_of)[1:], dtype=TEXT)


def block_rows(names: Sequence[Hashable]) -> int:
    """Return how many rows a block of these columns should have."""
    return max(1, table.BLOCK_CELLS // max(1, len(names)))
