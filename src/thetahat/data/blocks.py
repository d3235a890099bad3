"""Data as blocks, and passes over them: on this process's threads, or on Dask."""

from __future__ import annotations

import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np

from thetahat.data import dask_tasks
from thetahat.data.files.scratch import Scratch
from thetahat.data.progress import tracked
from thetahat.data.source import Block, Result
from thetahat.data.table import Table
from thetahat.kernels import threads

if TYPE_CHECKING:
    from thetahat.typing import Label

Piece = TypeVar("Piece")

FAN_IN = 4  # results that are merged at a time, in a fixed order, so that who computes them changes no digit
MOST_LANES = 4  # blocks in memory at a time


class Header(Protocol):
    """What is known of a table's columns without reading its rows."""

    @property
    def names(self) -> list[Label]: ...

    def find(self, name: Label) -> Label: ...

    def is_numeric(self, name: Label) -> bool: ...

    def is_logical(self, name: Label) -> bool: ...

    def ordered(self, name: Label, levels: np.ndarray) -> np.ndarray:
        """Return distinct levels from the blocks, in the order and dtype that the whole column would give them."""


class File(Table, Header, Protocol):
    """A table that can also be read in blocks."""

    def cells(self, names: Sequence[Label]) -> int:
        """Return about how many cells these columns have."""

    def blocks(self, names: Sequence[Label]) -> list[Callable[[], Table]]:
        """Return a loader for each block of these columns."""


@dataclass
class Blocks(Generic[Block]):
    """Blocks that are loaded when a pass reaches them. With `on_dask`, a loader may also be a delayed block."""

    loaders: list[Callable[[], Block]]
    on_dask: bool = False

    def fold(
        self, function: Callable[[Block, int], Result | None], merge: Callable[[list[Result]], Result]
    ) -> Result | None:
        """Return `function(block, its number)` merged over the blocks. A result of None is left out."""
        merge_present = partial(_merge_present, merge)
        if self.on_dask:
            return dask_tasks.fold(self.loaders, partial(_quietly, function), partial(_quietly, merge_present), FAN_IN)
        return _merged_as_tree(self._each(function), merge_present)

    def shuffled(self, split: Callable[[Block, int], Iterable[tuple[int, Piece]]]) -> Blocks[list[list[Piece]]]:
        """Return the pieces that `split(block, its number)` gives, gathered into the buckets that it names for them.

        A new block is a list of buckets, and a bucket a list of pieces. Without Dask they wait in temporary files.
        """
        if self.on_dask:
            return Blocks(dask_tasks.shuffled(self.loaders, partial(_quietly, split)), on_dask=True)
        folder = Scratch()
        counts = Counter[int]()
        for pieces in self._each(split):
            for bucket, piece in pieces:
                counts[bucket] += 1
                with (folder.make() / str(bucket)).open("ab") as file:
                    pickle.dump(piece, file, pickle.HIGHEST_PROTOCOL)

        def load(bucket: int) -> list[list[Piece]]:
            """The folder is this process's own, and lives as long as a loader refers to it."""
            with folder.path(str(bucket)).open("rb") as file:
                return [[pickle.load(file) for _ in range(counts[bucket])]]

        return Blocks([partial(load, bucket) for bucket in sorted(counts)])

    def _each(self, function: Callable[[Block, int], Result]) -> Iterator[Result]:
        """Yield each block's result in order, while a few threads work on the next."""

        def work(number: int) -> Result:
            return _quietly(function, self.loaders[number](), number)

        count = len(self.loaders)
        lanes = min(threads.count, MOST_LANES)
        numbers = iter(range(count))
        with threads.one_blas_thread(), ThreadPoolExecutor(lanes, "thetahat-blocks") as pool:
            running = deque(pool.submit(work, number) for number in islice(numbers, lanes + 1))
            try:
                for _ in tracked(range(count), count, "Reading"):
                    result = running.popleft().result()
                    running.extend(pool.submit(work, number) for number in islice(numbers, 1))
                    yield result
            finally:
                for waiting in running:
                    waiting.cancel()


@dataclass(kw_only=True)
class TableBlocks(Blocks[Table]):
    """One table, whose blocks are tables with the same columns."""

    header: Header
    whole: Callable[[], Table] | None = None  # loads all the rows, where they may be gathered in one place


@dataclass
class Loaded:
    """The loader of a table that is at hand. Unlike a lambda, it pickles."""

    table: Table

    def __call__(self) -> Table:
        return self.table


def _merged_as_tree(results: Iterable[Result], merge: Callable[[list[Result]], Result]) -> Result | None:
    """Merge results as they come, in a tree of the same shape as Dask's. It carries as counting in base FAN_IN does."""
    levels: list[list[Result]] = []  # the results that wait at each height
    for result in results:
        for level in levels:
            level.append(result)
            if len(level) < FAN_IN:
                break
            result = merge(level)
            level.clear()
        else:
            levels.append([result])
    rest: list[Result] = []
    for level in levels:
        if level or rest:
            rest = [merge(level + rest)]
    return rest[0] if rest else None


def _merge_present(merge: Callable[[list[Result]], Result], results: list[Result | None]) -> Result | None:
    present = [result for result in results if result is not None]
    if len(present) > 1:
        return merge(present)
    return present[0] if present else None


def _quietly(function: Callable[..., Result], *arguments: object) -> Result:
    """Call without NumPy's warnings. The caller's setting does not reach another thread or process."""
    with np.errstate(all="ignore"):
        return function(*arguments)
