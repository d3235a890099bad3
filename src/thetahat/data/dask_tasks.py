"""The two passes of `Blocks`, as graphs of Dask tasks. Dask is imported only when one runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Generic, TypeVar

from thetahat.data.source import Block, Result
from thetahat.errors import DataError

if TYPE_CHECKING:
    from dask.delayed import Delayed

Piece = TypeVar("Piece")


def fold(
    loaders: Sequence[Callable[[], Block]],
    function: Callable[[Block, int], Result],
    merge: Callable[[list[Result]], Result],
    fan_in: int,
) -> Result | None:
    """Return the blocks' results, merged `fan_in` at a time. Workers merge too, so the client receives one result."""
    import dask

    tasks = _Work(function).tasks(loaders)
    merging = dask.delayed(partial(_merge_unless_refused, merge))
    while len(tasks) > 1:
        tasks = [merging(tasks[first : first + fan_in]) for first in range(0, len(tasks), fan_in)]
    result = tasks[0].compute() if tasks else None
    if isinstance(result, DataError):
        raise result
    return result


def shuffled(
    loaders: Sequence[Callable[[], Block]], split: Callable[[Block, int], Iterable[tuple[int, Piece]]]
) -> list[Callable[[], list[list[Piece]]]]:
    """Return delayed lists of buckets, which stay on the workers for as long as the result refers to them."""
    import dask.bag

    pieces = dask.persist(*_Work(split).tasks(loaders))  # or the bag would rewrite the tasks of an earlier shuffle
    buckets = dask.bag.from_delayed(pieces).groupby(itemgetter(0), shuffle="tasks")
    return list(dask.persist(*buckets.map(_pieces_of).to_delayed()))  # a bag's own default would start processes


@dataclass(eq=False)
class _Work(Generic[Block, Result]):
    """A function of a block. Each task has a copy: a shared one would draw partitions to the worker that has it."""

    function: Callable[[Block, int], Result]

    def on(self, block: Block | Callable[[], Block], number: int) -> Result | DataError:
        """A DataError is handed on as a result, so that the first bad row is named whichever task ends first."""
        try:
            return self.function(block() if callable(block) else block, number)
        except DataError as error:
            return error

    def tasks(self, loaders: Sequence[Callable[[], Block]]) -> list[Delayed]:
        import dask

        on = dask.delayed(self.on)
        return [on(loader, number) for number, loader in enumerate(loaders)]


def _merge_unless_refused(
    merge: Callable[[list[Result]], Result], results: list[Result | DataError]
) -> Result | DataError:
    accepted = []
    for result in results:
        if isinstance(result, DataError):
            return result
        accepted.append(result)
    return merge(accepted)


def _pieces_of(bucket: tuple[int, list[tuple[int, Piece]]]) -> list[Piece]:
    _, numbered_pieces = bucket
    return [piece for _, piece in numbered_pieces]
