"""Several files as one table. Columns are matched by name."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from thetahat.data.files.blocked import TEXT, FileTable, Header, Loader, locate_among
from thetahat.data.labels import refuse_respelt
from thetahat.data.table import Bounds, Copyable, Table
from thetahat.data.text.notation import PERCENT
from thetahat.data.text.spelling import folded
from thetahat.errors import DataError

CONTENTS = {"b": "booleans", "M": "dates", "m": "durations", "O": "text"}  # by the kind of a dtype


class SeveralFiles(FileTable):
    """The rows of several files, end to end. They must agree on the units and types of the columns in use."""

    def __init__(self, title: str, files: list[FileTable]) -> None:
        self.title = title
        self._files = files
        self.names = list(files[0].names)
        known = set(map(folded, self.names))
        for file in files[1:]:
            self.names += [name for name in file.names if folded(name) not in known]
            known.update(map(folded, file.names))
        self.indexes = [*dict.fromkeys(name for file in files for name in file.indexes)]
        self.has_decimal_commas = any(file.has_decimal_commas for file in files)
        for file in files:
            file.has_decimal_commas = self.has_decimal_commas

    def __len__(self) -> int:
        return sum(map(len, self._files))

    def cells(self, names: Sequence[Hashable]) -> int:
        return sum(file.cells(names) for file in self._files)

    def start_caching(self) -> None:
        for file in self._files:
            file.start_caching()

    def loaders(self, names: Sequence[Hashable]) -> list[Loader]:
        # A loader takes the shared answers along, and not every file.
        outline = _Outline(self, names)
        return [partial(_load, outline, load) for file in self._having(names) for load in file.loaders(names)]

    def read(self, names: Sequence[Hashable]) -> Iterator[Table]:
        is_small = self.is_worth_keeping
        return (block for file in self._having(names) for block in (file.read if is_small else file.stream)(names))

    def numbers(self, name: Hashable) -> np.ndarray:
        _refuse(self.clash_of_units(name))
        return super().numbers(name)

    def bounds(self, name: Hashable) -> Bounds:
        _refuse(self.clash_of_units(name))
        return super().bounds(name)

    def clash_of_units(self, name: Hashable) -> str | None:
        """Return why the files' numbers cannot be one column, as with dollars and euros, or None if they can."""
        titles = {unit: file.title for file in self._having([self.find(name)]) if (unit := file.unit(name)) is not None}
        places = [f"{unit or 'no unit'} in {title}" for unit, title in titles.items() if unit or PERCENT in titles]
        return f"Column {name!r} has {places[0]} but {places[1]}. Write all in one unit." if places[1:] else None

    def stated_order(self, name: Hashable) -> list[str]:
        return max((file.stated_order(name) for file in self._having([self.find(name)])), key=len)

    def locate(self, row: int) -> str:
        return locate_among(self._files, row)

    def is_numeric(self, name: Hashable) -> bool:
        """Return whether it is in any file. Text in another is then refused, where a category would hide it."""
        first, *others = self._having([self.find(name)])
        # To look into a column that is typed as text takes a read, so the first file speaks for the rest.
        return first.is_numeric(name) or any(file.is_numeric(name) for file in others if not file.is_typed_text(name))

    def is_logical(self, name: Hashable) -> bool:
        first = next((file for file in self._having([self.find(name)]) if file.is_typed(name)), self._files[0])
        return first.is_logical(name)

    def level_type(self, name: Hashable) -> np.dtype:
        files = [file for file in self._having([self.find(name)]) if file.is_typed(name)] or self._files
        kinds = [file.level_type(name) for file in files]
        sorts = [CONTENTS.get(kind.kind, "numbers") for kind in kinds]
        for file, sort in zip(files, sorts, strict=True):
            if sort != sorts[0]:
                raise DataError(
                    f"Column {self.find(name)!r} holds {sorts[0]} in {files[0].title} but {sort} in {file.title}, "
                    "so its labels cannot be matched. Give it one type."
                )
        return TEXT if kinds[0] == TEXT else np.result_type(*set(kinds))

    def ordered(self, name: Hashable, levels: np.ndarray) -> np.ndarray:
        refuse_respelt(name, levels[:0], levels)
        return super().ordered(name, levels)

    def _having(self, names: Sequence[Hashable]) -> list[FileTable]:
        """Return all the files, and refuse one that lacks any of these columns."""
        for file in self._files:
            known = set(map(folded, file.names))
            for name in names:
                if folded(name) not in known:
                    raise DataError(f"{file.title} has no column {name!r}. Every file needs the columns in use.")
        return self._files


class _Outline:
    """What the files say together about the columns in use."""

    def __init__(self, files: SeveralFiles, names: Sequence[Hashable]) -> None:
        self.header = Header(files.title, files.names)
        self.indexes = files.indexes
        self.numeric = {name: files.is_numeric(name) for name in names}
        self.logical = {name: files.is_logical(name) for name in names}
        self.clashes = {name: files.clash_of_units(name) for name in names}


class _Part:
    """A block of one of the files, which answers as all the files together do."""

    def __init__(self, outline: _Outline, block: Table) -> None:
        self._outline = outline
        self._block = block
        self.names = outline.header.names
        self.indexes = outline.indexes
        self.find = outline.header.find
        self.labels = block.labels
        self.locate = block.locate
        self.stored = cast(Copyable, block).stored

    def __len__(self) -> int:
        return len(self._block)

    def numbers(self, name: Hashable) -> np.ndarray:
        _refuse(self._outline.clashes.get(self.find(name)))
        return self._block.numbers(name)

    def bounds(self, name: Hashable) -> Bounds:
        _refuse(self._outline.clashes.get(self.find(name)))
        return self._block.bounds(name)

    def is_numeric(self, name: Hashable) -> bool:
        answer = self._outline.numeric.get(self.find(name))
        return self._block.is_numeric(name) if answer is None else answer

    def is_logical(self, name: Hashable) -> bool:
        answer = self._outline.logical.get(self.find(name))
        return self._block.is_logical(name) if answer is None else answer


def _refuse(reason: str | None) -> None:
    if reason:
        raise DataError(reason)


def _load(outline: _Outline, load: Loader) -> Table:
    return _Part(outline, load())
