"""Checked rows, and the views of them that models need."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data import censoring
from thetahat.data.absent import Absent
from thetahat.data.columns import Reference, all_within, either
from thetahat.data.memory import Columns
from thetahat.data.source import InMemory, RowSource, Summarized
from thetahat.errors import DataError
from thetahat.families.domains import SUM_TOLERANCE
from thetahat.kernels.lazy import cached_property

if TYPE_CHECKING:
    from thetahat.data.groups import Keys
    from thetahat.data.rows import Rows
    from thetahat.data.table import Table
    from thetahat.families.domains import Range
    from thetahat.families.family import Family
    from thetahat.typing import Bools, Floats

TURN = 2 * np.pi
NO_TABLE = Columns({}, 0)  # of rows that were not read from one
OWN_ROWS = InMemory()  # the source of such rows


@dataclass(eq=False)
class Sample:
    """The rows of a fit, with what messages and new data need to know of where they came from.

    `rows` has the response as "x", or as "x0", "x1", …, and the other columns under their roles. If the `source` is
    not in memory, `rows` is a frequency table where that has the same likelihood, and is otherwise `Absent`.
    """

    rows: Rows
    support: Range
    responses: list[Reference] = field(default_factory=list)
    keys: Keys | None = None  # of the groups
    dropped: int = 0  # rows with a missing value
    skipped: Bools | None = None  # the table's rows that are left out
    levels: np.ndarray | None = None  # where the response is labels, which "x" has the codes of
    source: RowSource = OWN_ROWS
    table: Table = NO_TABLE
    by: list[Reference] = field(default_factory=list)
    is_checked: bool = False

    def with_rows(self, rows: Rows, keys: Keys | None) -> Sample:
        """Return a sample of the same columns, which holds other rows in memory. They are taken as checked."""
        return replace(self, rows=rows, keys=keys, source=OWN_ROWS, is_checked=True)

    @property
    def subsample(self) -> Sample:
        """This sample if it is in memory, and otherwise weighted rows that resemble it."""
        return self.source.subsample(self)

    @property
    def is_absent(self) -> bool:
        """Whether reading a column of `rows` would raise `RowsNeeded`."""
        return isinstance(self.rows, Absent)

    def readable(self) -> Sample:
        """Return this sample if its rows can be read, and otherwise a random subsample. A summary has neither."""
        if not self.is_absent:
            return self
        self.source.require_rows()
        return self.subsample

    @cached_property
    def tracked(self) -> Rows:
        """The rows with the column "row": their place in the table."""
        return self.rows if "row" in self.rows.columns else self.source.numbered(self)

    @cached_property
    def unified(self) -> tuple[Rows, tuple[tuple[str, int], ...]]:
        """Every row once, and the kind and sign of each part of the likelihood: see `censoring.unified`."""
        return censoring.unified(self.rows, self.support)

    @property
    def labels(self) -> list[Hashable]:
        """What the entries of a vector parameter stand for."""
        return [response.name for response in self.responses] if self.levels is None else self.levels.tolist()

    @cached_property
    def _split(self) -> tuple[list[censoring.Part], Rows]:
        if self.is_absent and isinstance(self.source, Summarized):
            return self.source.parts, self.subsample.typical
        return censoring.split(self.rows, self.support)

    @property
    def parts(self) -> list[censoring.Part]:
        """The rows, sorted by which formula they add to the log-likelihood."""
        return self._split[0]

    @property
    def typical(self) -> Rows:
        """The rows with a plausible exact value for each censored one, for starting values."""
        return self._split[1]

    @property
    def is_complete(self) -> bool:
        """Whether no row is censored or truncated."""
        return [part.kind for part in self.parts] == ["exact"]

    @cached_property
    def reach(self) -> tuple[Floats, Floats]:
        """For each group, a value that some X is known to be at or below, and one that some X is at or above."""
        upper_bounds, lower_bounds = [], []
        for kind, rows, sign in self.parts:
            if sign < 0:  # a truncation window, which is no observation
                continue
            if kind != "above":
                upper_bounds.append(rows.range_of("end")[0] if kind == "between" else rows.extremes[0])
            if kind != "below":
                lower_bounds.append(rows.extremes[1])
        low = np.min(upper_bounds, axis=0, initial=np.inf)
        high = np.max(lower_bounds, axis=0, initial=-np.inf)
        least, most = self.typical.extremes
        return np.where(low < np.inf, low, least), np.where(high > -np.inf, high, most)

    def check_for(self, family: Family, gaps: bool = False) -> None:
        """Refuse rows that the family cannot have given. With `gaps`, a vector may have missing cells."""
        self.check(family.name, gaps)
        if family.on_simplex and not self.is_checked:
            self._require_shares(family.name)

    def check(self, purpose: str, gaps: bool = False) -> None:
        """Refuse values outside the support, saying that they are needed for `purpose`.

        This reads all the rows, so a fit that would notice such values can put it off.
        """
        if self.is_checked:
            return
        if self.support.circular:
            self._refuse_degrees(purpose)
        columns = self.rows.columns
        if "event" in columns or "upper" in columns:  # such rows were checked with their ends, as they were read
            return
        if "x" in columns:
            low, high = self.rows.extremes
            extremes = (low[0], high[0]) if len(low) == 1 else (low.min(), high.max())
            if all_within(columns["x"], self.support, extremes):
                return
        for response in self.responses:
            values = response.numbers()
            skipped = either(self.skipped, np.isnan(values)) if gaps else self.skipped
            response.require(values, self.support, f" for {purpose}", skipped)

    def _refuse_degrees(self, purpose: str) -> None:
        """Radians may run over a turn, but not over two, and beyond one they are not all whole numbers."""
        low, high = self.rows.extremes
        farthest = max(-low.min(), high.max())
        if not TURN + 0.5 < farthest < np.inf:
            return
        if farthest > 2 * TURN or not np.any(self.rows["x"] % 1):
            response = self.responses[0]
            values = response.numbers().astype(float)
            requirement = (
                f"an angle in radians for {purpose}, from −2π to 2π. Multiply degrees by π/180, as np.radians does, "
                "and hours by π/12"
            )
            response.refuse(abs(values) > TURN + 0.5, values, requirement, self.skipped)

    def _require_shares(self, purpose: str) -> None:
        """Each row must have at least two responses, which sum to 1."""
        totals = np.sum([response.numbers() for response in self.responses], axis=0, dtype=float)
        is_bad = abs(totals - 1) > SUM_TOLERANCE
        if self.skipped is not None:
            is_bad &= ~self.skipped
        if len(self.responses) < 2 or is_bad.any():
            row = int(is_bad.argmax())
            place = f"Columns {', '.join(map(repr, self.labels))}, {self.responses[0].table.locate(row)}"
            raise DataError(f"{place}: the shares sum to {totals[row]:.6g}; for {purpose} they must sum to 1.")
