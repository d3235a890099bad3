"""A table as blocks, and who works through them: this process's threads, or Dask."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from thetahat.data.files.scratch import Scratch
from thetahat.data.progress import tracked
from thetahat.kernels import threads

FAN_IN = 4  # results that are merged at a time, in a fixed order, so that who computes them changes no digit
MOST_LANES = 4  # blocks in memory at a time


@dataclass
class Blocks:
    """`loaders` are functions that load a `Table`, or with `on_dask` may be Dask's delayed tables."""

    header: Any  # has `names`, `find`, `is_numeric` and `ordered`
    loaders: list[Any]
    whole: Callable[[], Any] | None = None  # all the rows as one table, where they may be gathered
    on_dask: bool = False

    def fold(self, function: Callable[[Any, int], Any], merge: Callable[[list], Any]) -> Any:
        """Merges `function(block, its number)` over the blocks. A result of None is left out."""
        if self.on_dask:
            from thetahat.data import cluster

            return cluster.fold(self.loaders, partial(quietly, function), partial(quietly, _present, merge), FAN_IN)
        levels: list[list] = []  # a tree of the same shape as Dask's
        for result in self._each(function):
            for level in levels:
                level.append(result)
                if len(level) < FAN_IN:
                    break
                result = _present(merge, level)
                level.clear()
            else:
                levels.append([result])
        rest: list = []
        for level in levels:
            rest = [_present(merge, level + rest)] if level + rest else []
        return rest[0] if rest else None

    def _each(self, function: Callable[[Any, int], Any]) -> Iterator[Any]:
        def work(number: int) -> Any:
            return quietly(function, self.loaders[number](), number)

        lanes, numbers = min(threads.count, MOST_LANES), iter(range(len(self.loaders)))
        with threads.one_blas_thread(), ThreadPoolExecutor(lanes, "thetahat-blocks") as pool:
            running = deque(pool.submit(work, number) for number in islice(numbers, lanes + 1))
            try:
                for _ in tracked(range(len(self.loaders)), len(self.loaders), "Reading"):
                    result = running.popleft().result()
                    running.extend(pool.submit(work, number) for number in islice(numbers, 1))
                    yield result
            finally:
                for waiting in running:
                    waiting.cancel()

    def shuffled(self, split: Callable[[Any, int], Iterable[tuple[int, Any]]]) -> Blocks:
        """`split(block, its number)` gives pieces, each with its bucket. A new block is a bucket's list of pieces."""
        if self.on_dask:
            from thetahat.data import cluster

            return Blocks(None, cluster.shuffled(self.loaders, partial(quietly, split)), on_dask=True)
        folder, counts = Scratch(), dict[int, int]()
        for pieces in self._each(split):
            for bucket, piece in pieces:
                counts[bucket] = counts.get(bucket, 0) + 1
                with (folder.make() / str(bucket)).open("ab") as file:
                    pickle.dump(piece, file, pickle.HIGHEST_PROTOCOL)
        return Blocks(None, [partial(_spilled, folder, *each) for each in sorted(counts.items())])


def _spilled(folder: Scratch, bucket: int, count: int) -> list[list[Any]]:
    """The folder is this process's own, and lives as long as a block refers to it."""
    with folder.path(str(bucket)).open("rb") as file:
        return [[pickle.load(file) for _ in range(count)]]


def quietly(function: Callable, *arguments: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*arguments)


def _present(merge: Callable[[list], Any], results: list[Any]) -> Any:
    results = [result for result in results if result is not None]
    return merge(results) if results[1:] else next(iter(results), None)


def of_file(file: Any, names: Sequence[Hashable]) -> Blocks:
    return Blocks(file, file.blocks(names), lambda: file)
