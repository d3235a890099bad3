"""From a call's arguments to checked, grouped rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.data import censoring, groups
from thetahat.data.columns import Reference, all_within, refer, refer_many
from thetahat.data.memory import as_table
from thetahat.data.rows import Rows
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.domains import Range

EXTENDED_LINE = Range(closed=(-np.inf, np.inf))
ALLOWED = {
    "w": (domains.FROM_ZERO, " for a weight"),
    "event": (Range(0, 1, closed=(0, 1), whole=True), " for an event (1: observed, 0: the true value is above)"),
    "trials": (domains.COUNTS, " for trials"),
    "exposure": (domains.ABOVE_ZERO, " for an exposure"),
    "upper": (EXTENDED_LINE, ""),
    "low": (EXTENDED_LINE, ""),
    "high": (EXTENDED_LINE, ""),
}


@dataclass(slots=True)
class Selection:
    """The arguments that pick from the data."""

    y: Any = None
    by: Any = None
    weights: Any = None
    event: Any = None
    upper: Any = None
    truncate: Any = None
    trials: Any = None
    exposure: Any = None
    missing: str = "error"

    @property
    def is_incomplete(self) -> bool:
        return not (self.event is None and self.upper is None and self.truncate is None)

    def references(self, table: Table) -> dict[str, Reference]:
        if self.weights is self.trials is self.exposure is None and not self.is_incomplete:
            return {}
        given = {"w": self.weights, "event": self.event, "upper": self.upper}
        numeric = {"trials": self.trials, "exposure": self.exposure}
        if self.truncate is not None:
            if not isinstance(self.truncate, tuple | list) or len(self.truncate) != 2:
                raise DataError("truncate must be a pair (low, high), each a number, a column or None")
            numeric["low"], numeric["high"] = self.truncate
        titles = {"w": "weights", "low": "truncate's low", "high": "truncate's high"}
        return {
            role: refer(table, argument, titles.get(role, role), may_be_number=role in numeric)
            for role, argument in (given | numeric).items()
            if argument is not None
        }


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

    @property
    def labels(self) -> list[Any]:
        """What the entries of a vector parameter stand for."""
        return [response.name for response in self.responses] if self.levels is None else self.levels.tolist()

    def check(self, family: str, gaps: bool = False) -> None:
        """Refuses values outside the support. This reads all rows, so a fit that would notice them can put it off."""
        if "x" in self.rows.columns and "upper" not in self.rows.columns:
            low, high = self.rows.extremes
            if all_within(
                self.rows["x"], self.support, (low[0], high[0]) if len(low) == 1 else (low.min(), high.max())
            ):
                return
        if not self.rows.columns.keys() & {"event", "upper"}:  # those were checked with their ends
            for response in self.responses:
                values = response.numbers()
                skipped = _either(self.skipped, np.isnan(values)) if gaps else self.skipped
                response.require(values, self.support, f" for {family}", skipped)

    @cached_property
    def _split(self) -> tuple[list[censoring.Part], Rows]:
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
            rows.reduce(np.minimum, rows["end"], np.inf) if kind == "between" else rows.extremes[0]
            for kind, rows, _ in seen
            if kind != "above"
        ]
        highs = [rows.extremes[1] for kind, rows, _ in seen if kind != "below"]
        low, high = np.min(lows, axis=0, initial=np.inf), np.max(highs, axis=0, initial=-np.inf)
        least, most = self.typical.extremes
        return np.where(low < np.inf, low, least), np.where(high > -np.inf, high, most)


def read(data: Any, selection: Selection, family: Any, covariates: Sequence[np.ndarray] | None = None) -> Sample:
    """`covariates` has a mask of gaps for each covariate with any; rows then remember their place as "row"."""
    table = as_table(data)
    if not len(table):
        raise DataError("The data has no rows.")
    references = selection.references(table)
    by = [] if selection.by is None else refer_many(table, selection.by, "by")
    responses = _responses(table, selection.y, [*references.values(), *by], family)
    columns = {role: reference.numbers() for role, reference in references.items()}
    levels = None
    if family.response == "labels":
        codes, levels = responses[0].table.labels(responses[0].name)
        used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
        y, levels = {"x": np.append(np.cumsum(used) - 1, np.nan)[codes]}, levels[used]
    else:
        y = {"x" if family.response == "number" else f"x{i}": r.numbers() for i, r in enumerate(responses)}
    labels = [reference.table.labels(reference.name) for reference in by]

    skipped, unlabelled = None, None
    for reference, (codes, _) in zip(by, labels, strict=True):
        if codes.min() < 0:
            if selection.missing != "drop":
                raise reference.error(int(codes.argmin()), np.nan, "")
            unlabelled = _either(unlabelled, codes < 0)
    if selection.missing == "drop":
        gaps = [np.isnan(column) for column in (*y.values(), *columns.values()) if np.isnan(column.min())]
        skipped = _either(unlabelled, *gaps, *(covariates or ()))
    elif selection.missing == "use":
        skipped = np.logical_and.reduce([np.isnan(column) for column in y.values()])
    elif levels is not None:
        responses[0].require(y["x"], domains.REAL_LINE, "", None)
    dropped = 0 if skipped is None else int(skipped.sum())
    for role, reference in references.items():
        reference.require(columns[role], *ALLOWED[role], skipped)
    if "w" in columns and not columns["w"].all():
        skipped = _either(skipped, columns["w"] == 0)
    if columns.keys() - {"w", "exposure"}:
        _check_ends(responses[0], references, y["x"], columns, family, skipped)
    if skipped is not None and skipped.all():
        raise DataError("The data has no rows left: each has a missing value or a weight of 0.")

    columns = y | columns
    if covariates is not None and (by or skipped is not None or columns.keys() & censoring.INCOMPLETE):
        columns["row"] = np.arange(len(table))
    rows, keys = _grouped(columns, len(table), by, labels, skipped, unlabelled)
    return Sample(rows, family.support, responses, keys, dropped, skipped, levels)


def _either(*masks: np.ndarray | None) -> np.ndarray | None:
    present = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(present) if present else None


def _responses(table: Table, y: Any, others: list[Reference], family: Any) -> list[Reference]:
    if y is None:
        taken = {other.name for other in others if other.table is table}
        responses = [Reference(table, name) for name in table.names if name not in taken]
    else:
        responses = refer_many(table, y, "y")
    if not responses:
        raise DataError("The data has no column left to fit: name one with y.")
    if len(responses) > 1 and family.response != "vector":
        names = ", ".join(repr(response.name) for response in responses[:12])
        raise DataError(f"{family.name} is fitted to one column: choose with y among {names}.")
    return responses


def _check_ends(
    response: Reference,
    references: dict[str, Reference],
    x: np.ndarray,
    columns: dict[str, np.ndarray],
    family: Any,
    skipped: np.ndarray | None,
) -> None:
    """Each row must allow some value that is in the support, and that could have been seen."""
    support, purpose = family.support, f" for {family.name}"
    least, most, exact = x, x, np.True_  # what is known of each value
    if "upper" in columns:
        most = columns["upper"]
        response.require(x, EXTENDED_LINE, "", skipped)
        references["upper"].refuse(most < x, most, f"at least the value of {response.name!r}", skipped)
        exact = most == x
    elif "event" in columns:
        exact = columns["event"] != 0
        response.require(x, domains.REAL_LINE, "", skipped)
    if exact is not np.True_ and not all_within(x, support):
        allowed = support.contains(x) | (~exact & (x <= support.low))
        response.refuse(~allowed, x, f"{support}{purpose}", skipped)
    if "upper" in columns:
        empty = ~exact & (most < support.low if support.whole else most <= support.low)
        references["upper"].refuse(empty, most, f"above {support.low:g}{purpose}", skipped)
    elif "event" in columns and (support.whole or "low" in columns or "high" in columns):
        least = np.where(exact, x, x + 1.0) if support.whole else x
        most = np.where(exact, x, np.inf)
    touching = exact | support.whole  # a censored continuous value needs room beyond the end
    for role, name in (("trials", "the number of trials"), ("high", "the high end of truncate")):
        if role in columns:
            beyond = (least > columns[role]) | (~touching & (least == columns[role]))
            response.refuse(beyond, x, f"at most {name}, and below it if censored", skipped)
    if support.whole and support.high < np.inf:
        response.refuse(least > support.high, x, f"below {support.high:g} if censored{purpose}", skipped)
    if "low" in columns:
        before = (most < columns["low"]) | (~touching & (most == columns["low"]))
        response.refuse(before, x, "at least the low end of truncate", skipped)
    if "low" in columns and "high" in columns and not support.whole:
        references["high"].refuse(columns["high"] <= columns["low"], columns["high"], "above the low end", skipped)


def _grouped(
    columns: dict[str, np.ndarray],
    length: int,
    by: list[Reference],
    labels: list[tuple[np.ndarray, np.ndarray]],
    skipped: np.ndarray | None,
    unlabelled: np.ndarray | None,
) -> tuple[Rows, groups.Keys | None]:
    """A group whose rows are all left out stays, with none."""
    rows = Rows.single(columns if skipped is None else columns | {"skipped": skipped}, length)
    keys = None
    if by:
        if unlabelled is not None:
            rows, labels = rows.where(~unlabelled), [(codes[~unlabelled], levels) for codes, levels in labels]
        codes, keys = groups.encode(by, labels)
        rows = Rows.grouped(rows.columns, codes, len(keys.columns[by[0].name]))
        if not rows.sizes.all():
            keys, rows = keys.subset(rows.sizes > 0), Rows(rows.columns, np.unique(rows.starts))
    return rows if skipped is None else rows.replacing(skipped=None).where(rows["skipped"] == 0), keys


def unpacked(data: Any, selection: Selection) -> tuple[Any, Selection]:
    """SciPy's CensoredData as columns; anything else unchanged."""
    if type(data).__name__ != "CensoredData":
        return data, selection
    if any(argument is not None for argument in (selection.y, selection.event, selection.upper)):
        raise DataError("CensoredData already says what is censored: leave out y, event and upper.")
    per_row = [selection.by, selection.weights, selection.trials, selection.exposure, *(selection.truncate or ())]
    if any(np.ndim(argument) for argument in per_row):
        raise DataError("CensoredData does not keep the order of its rows. With other columns, use event or upper.")
    exact, left, right, interval = data._uncensored, data._left, data._right, data._interval
    x = np.concatenate([exact, np.full(len(left), -np.inf), right, interval[:, 0]])
    upper = np.concatenate([exact, left, np.full(len(right), np.inf), interval[:, 1]])
    return {"data": x, "upper": upper}, replace(selection, y="data", upper="upper")
