"""Checked rows, and the views of them that models need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.data import censoring, groups
from thetahat.data.absent import Absent
from thetahat.data.columns import Reference, all_within, either
from thetahat.data.rows import Rows
from thetahat.errors import RowsNeeded
from thetahat.families.domains import Range
from thetahat.kernels.lazy import cached_property

TURN = 2 * np.pi


@dataclass(eq=False)
class Elsewhere:
    """What stands in for rows that are streamed, or were not saved."""

    digest: Any
    subsample: Sample
    parts: list[censoring.Part]
    stream: Any  # None if the rows are gone
    reason: str  # why they cannot be had

    def reached(self) -> Any:
        if self.stream is None:
            raise RowsNeeded(self.reason)
        return self.stream


@dataclass(eq=False)
class Sample:
    """`rows` has the response as "x", or as "x0", "x1", …, and the other columns under their roles."""

    rows: Rows
    support: Range
    responses: list[Reference] = field(default_factory=list)
    keys: groups.Keys | None = None
    dropped: int = 0
    skipped: np.ndarray | None = None  # the table's rows that are left out
    levels: np.ndarray | None = None  # where the response is labels, which "x" has the codes of
    track: Callable[[], Rows] | None = None
    table: Any = None
    by: list[Reference] = field(default_factory=list)
    is_checked: bool = False
    elsewhere: Elsewhere | None = None  # where the rows are not in memory

    @property
    def subsample(self) -> Sample:
        """These rows, or if they are elsewhere a weighted subsample."""
        return self.elsewhere.subsample if self.elsewhere else self

    @property
    def is_absent(self) -> bool:
        return isinstance(self.rows, Absent)

    @cached_property
    def tracked(self) -> Rows:
        """The rows with the column "row": their place in the table."""
        return self.rows if "row" in self.rows.columns or self.track is None else self.track()

    @cached_property
    def unified(self) -> tuple[Rows, tuple[tuple[str, int], ...]]:
        return censoring.unified(self.rows, self.support)

    @property
    def labels(self) -> list[Any]:
        """What the entries of a vector parameter stand for."""
        return [response.name for response in self.responses] if self.levels is None else self.levels.tolist()

    def check(self, family: str, gaps: bool = False) -> None:
        """Refuses values outside the support. This reads all rows, so a fit that would notice them can put it off."""
        if self.is_checked:
            return
        if self.support.circular:
            self._refuse_degrees(family)
        if "x" in self.rows.columns and "upper" not in self.rows.columns:
            low, high = self.rows.extremes
            if all_within(
                self.rows["x"], self.support, (low[0], high[0]) if len(low) == 1 else (low.min(), high.max())
            ):
                return
        if not self.rows.columns.keys() & {"event", "upper"}:  # those were checked with their ends
            for response in self.responses:
                values = response.numbers()
                skipped = either(self.skipped, np.isnan(values)) if gaps else self.skipped
                response.require(values, self.support, f" for {family}", skipped)

    def _refuse_degrees(self, family: str) -> None:
        """Radians may run over a turn, but not over two, and beyond one they are not all whole numbers."""
        low, high = self.rows.extremes
        farthest = max(-low.min(), high.max())
        if not TURN + 0.5 < farthest < np.inf:
            return
        if farthest > 2 * TURN or not np.any(self.rows["x"] % 1):
            response = self.responses[0]
            values = response.numbers().astype(float)
            requirement = (
                f"an angle in radians for {family}, from −2π to 2π. Multiply degrees by π/180, as np.radians does, and "
                "hours by π/12"
            )
            response.refuse(abs(values) > TURN + 0.5, values, requirement, self.skipped)

    @cached_property
    def _split(self) -> tuple[list[censoring.Part], Rows]:
        if self.elsewhere and self.is_absent:
            return self.elsewhere.parts, self.subsample.typical
        return censoring.split(self.rows, self.support)

    @property
    def parts(self) -> list[censoring.Part]:
        return self._split[0]

    @property
    def typical(self) -> Rows:
        return self._split[1]

    @property
    def is_complete(self) -> bool:
        return [part.kind for part in self.parts] == ["exact"]

    @cached_property
    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """For each group, a value that some X is known to be at or below, and one that some X is at or above."""
        seen = [part for part in self.parts if part.sign > 0]
        lows = [
            rows.range_of("end")[0] if kind == "between" else rows.extremes[0]
            for kind, rows, _ in seen
            if kind != "above"
        ]
        highs = [rows.extremes[1] for kind, rows, _ in seen if kind != "below"]
        low, high = np.min(lows, axis=0, initial=np.inf), np.max(highs, axis=0, initial=-np.inf)
        least, most = self.typical.extremes
        return np.where(low < np.inf, low, least), np.where(high > -np.inf, high, most)
