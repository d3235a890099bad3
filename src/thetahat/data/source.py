"""Where a sample's rows are: in memory, in blocks (a large file, or Dask), or gone but for a summary.

Callers hand their work to the source, which does it in its own way, or raises `RowsNeeded` and says why it cannot.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NoReturn, Protocol, TypeVar

from thetahat.errors import RowsNeeded

if TYPE_CHECKING:
    from thetahat.data.censoring import Part
    from thetahat.data.digest import Digest
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.data.table import Table
    from thetahat.typing import Bools, Floats, Ints

Block = TypeVar("Block")
Result = TypeVar("Result")

UNSAVED = "This needs the rows, which a saved model does not hold. Fit the data again."
REMOTE = "This needs all the rows in one place. If they fit in memory, fit the result of the collection's compute()."


class Passes(Protocol):
    """Passes over rows that are read in blocks. Each function is given a `Problem` with one block's rows.

    Functions may be sent to other processes, so they must pickle. `models.streaming.stream.Stream` implements this.
    """

    sizes: Ints  # how many rows each group has

    @property
    def is_small(self) -> Bools:
        """Which groups `each_bucket` can bring into memory whole."""

    def fold(self, function: Callable[..., Result], merge: Callable[[list[Result]], Result]) -> Result:
        """Return `function(block)` merged over the blocks, in a fixed order."""

    def total(self, function: Callable[..., Result]) -> Result:
        """Return the sum of `function(block)` over the blocks."""

    def medians(self, rough: Floats, n: Floats) -> Floats:
        """Return each group's exact median, given its total weight `n`. Small groups keep the `rough` ones."""

    def each_bucket(self, function: Callable[..., Result], groups: Ints) -> list[Result]:
        """Return `function(bucket, the groups that it has)` for each bucket that has any of these small groups."""

    def total_by_level(self, function: Callable[..., Result]) -> Result:
        """Return the sum of `function(bucket)` over buckets that have whole levels of the one grouping factor."""

    def table(self) -> Table:
        """Return all the rows as one table."""


class RowSource(ABC):
    """The rows behind a `Sample`, which has its source as `sample.source`."""

    __slots__ = ()

    is_in_memory: ClassVar[bool] = False

    @property
    @abstractmethod
    def digest(self) -> Digest | None:
        """The summary that is kept in place of the rows. Rows in memory keep none: `digest_of` makes theirs."""

    @abstractmethod
    def subsample(self, sample: Sample) -> Sample:
        """Return weighted rows in memory that resemble the sample's, for a search to start from."""

    @abstractmethod
    def passes(self) -> Passes | None:
        """Return the passes over the blocks, or None if the rows are in memory and need none."""

    @abstractmethod
    def materialize(self, sample: Sample) -> Table:
        """Return one table that has all the sample's rows."""

    @abstractmethod
    def numbered(self, sample: Sample) -> Rows:
        """Return the sample's rows with the column "row", which has each one's place in the table."""

    def require_rows(self) -> None:
        """Raise `RowsNeeded` if only a summary is left."""
        self.passes()

    def fold(
        self, whole: Block, function: Callable[[Block], Result], merge: Callable[[list[Result]], Result]
    ) -> Result:
        """Return `function(block)` merged over the blocks of a problem. In memory the `whole` is the only block."""
        passes = self.passes()
        return function(whole) if passes is None else passes.fold(function, merge)


@dataclass(eq=False, slots=True)
class InMemory(RowSource):
    """The sample holds all its rows."""

    read_numbered: Callable[[], Rows] | None = None  # reads them from the table again, if they came from one

    is_in_memory: ClassVar[bool] = True

    @property
    def digest(self) -> None:
        return None

    def subsample(self, sample: Sample) -> Sample:
        return sample

    def passes(self) -> None:
        return None

    def materialize(self, sample: Sample) -> Table:
        return sample.table

    def numbered(self, sample: Sample) -> Rows:
        return sample.rows if self.read_numbered is None else self.read_numbered()


@dataclass(eq=False)
class Summarized(RowSource):
    """What the two sources that do not hold their rows have in common."""

    summary: Digest
    stand_in: Sample  # a random subsample, or a few quantiles of each group
    parts: list[Part]  # of the likelihood, each with its statistics in place of its rows

    reason: ClassVar[str]  # why the rows cannot be read

    @property
    def digest(self) -> Digest:
        return self.summary

    def subsample(self, sample: Sample) -> Sample:
        return self.stand_in

    def numbered(self, sample: Sample) -> NoReturn:
        raise RowsNeeded(self.reason)


@dataclass(eq=False)
class InBlocks(Summarized):
    """The rows stay in a large file or on Dask, and each pass reads them again, a block at a time."""

    stream: Passes

    reason: ClassVar[str] = REMOTE

    def passes(self) -> Passes:
        return self.stream

    def materialize(self, sample: Sample) -> Table:
        return self.stream.table()


@dataclass(eq=False)
class SummaryOnly(Summarized):
    """The rows are gone, as a saved model's are. Whatever needs them raises `RowsNeeded`."""

    reason: ClassVar[str] = UNSAVED

    def passes(self) -> NoReturn:
        raise RowsNeeded(self.reason)

    def materialize(self, sample: Sample) -> NoReturn:
        raise RowsNeeded(self.reason)
