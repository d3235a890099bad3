"""The sufficient statistics of a problem, where it has them, as tables that can be merged.

A table's name says what it holds, and is part of the saved format:

- "frequencies": each distinct row of counts or labels, with its weight.
- "moments": sums and cross products about an anchor, of a Gaussian's values or of the logarithms of shares.
- "sums of …", "ends of …" or "frequencies of …", followed by the title of one part of the likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.merging import one_each, pooled
from thetahat.data.rows import Rows
from thetahat.families.traits import Response
from thetahat.models.moments import LOG_PRECISION, anchored, by_precision, log_precision, logarithms, reanchored
from thetahat.models.plain import held_by
from thetahat.models.summaries import statistics_of, summarised

if TYPE_CHECKING:
    from thetahat.data.censoring import Part
    from thetahat.data.sample import Sample
    from thetahat.kernels.expr import Expr
    from thetahat.models.specification import Specification
    from thetahat.typing import Floats

SMALLEST, LARGEST = 1e-140, 1e140  # values whose squares floats can hold


class Statistic(StrEnum):
    """What a table holds. It is the first word of the table's name."""

    FREQUENCIES = "frequencies"
    MOMENTS = "moments"
    SUMS = "sums"
    ENDS = "ends"

    @classmethod
    def in_table(cls, name: str) -> Statistic:
        return cls(name.partition(" ")[0])

    def of(self, part: Part) -> str:
        """Return the name of the table that has this statistic of one part."""
        return f"{self} of {title_of(part)}"


def title_of(part: Part) -> str:
    """Return what a digest calls the part, such as "above rows" or "between windows"."""
    return f"{part.kind} {'rows' if part.sign > 0 else 'windows'}"


def summands_of(part: Part, spec: Specification) -> tuple[Expr, ...] | None:
    """Return the functions of a row whose sums give the part's log-likelihood, if there are such."""
    return statistics_of(held_by(spec.family, spec.fixed), part.kind, part.sign)


def statistics(sample: Sample, spec: Specification, anchors: Floats | None) -> dict[str, Rows] | None:
    """Return the tables from which the likelihood of rows in memory can be computed, or None if there are none.

    A group's sums are taken about its entry in `anchors`, unless that is NaN. Only sums about one anchor merge.
    """
    family, rows = spec.family, sample.rows
    if spec.formulas:
        return None
    if family.response is Response.LABELS or family.support.whole:
        if spec.selection.weighting == "sampling":  # whose errors need each row's own weight
            return None
        return {"frequencies": _frequencies(rows.tallied())}
    if family.on_simplex:
        return {"moments": anchored(logarithms(rows))}
    if spec.is_normal:
        return _gaussian_moments(rows, gaps=spec.selection.missing == "use")
    if family.response is not Response.NUMBER or "precision" in rows.columns:
        return None
    return _by_part(sample, spec, anchors)


def _gaussian_moments(rows: Rows, gaps: bool) -> dict[str, Rows] | None:
    """Return the table of moments, unless the squares of the values leave the floats."""
    filled = rows.sizes > 0
    table = anchored(by_precision(rows), gaps=gaps)
    if "precision" in rows.columns:
        table = table.replacing(**{LOG_PRECISION: log_precision(rows)[filled]})
    if "x" in rows.columns:
        low, high = rows.extremes
        size = np.maximum(abs(low), abs(high))[filled]
        if not np.all((size == 0) | ((size > SMALLEST) & (size < LARGEST))):
            return None
    return {"moments": table} if np.isfinite(table["square"]).all() else None


def _by_part(sample: Sample, spec: Specification, anchors: Floats | None) -> dict[str, Rows] | None:
    """Return a table for each part of the likelihood, or None if any part has none."""
    tables = {}
    for part in sample.parts:
        if summands := summands_of(part, spec):
            medians = sample.typical.sketch.median
            about = medians if anchors is None else np.where(np.isnan(anchors), medians, anchors)
            sums = summarised(part.rows, summands, about)
            if sums is None:
                return None
            tables[Statistic.SUMS.of(part)] = sums
        elif part.kind == "exact" and spec.family.linear_in:
            tables[Statistic.ENDS.of(part)] = _ends(part.rows, spec.family.linear_in)
        elif part.kind != "exact" and (part.rows.sizes.max() == 1 or "resolution" in sample.rows.columns):
            # Few rows differ when a timed test ends, under one deductible, or where values are rounded.
            tables[Statistic.FREQUENCIES.of(part)] = _frequencies(part.rows)
        else:
            return None
    return tables


def _frequencies(rows: Rows) -> Rows:
    columns = {name: np.asarray(column, float) for name, column in sorted(rows.columns.items()) if name != "row"}
    return pooled(Rows(columns | {"w": rows.weights}, rows.starts))


def _ends(rows: Rows, function: Callable[[Floats], Floats]) -> Rows:
    """Return each group's least and greatest value, weighted so that the function of the rows keeps its sum."""
    low, high = rows.extremes
    total_rise = rows.replacing(x=function(rows["x"].astype(float)) - function(low)[rows.owners]).total("x")
    at_high = np.where(high > low, total_rise / (function(high) - function(low)), rows.n / 2)
    values, weights = np.column_stack([low, high]), np.column_stack([rows.n - at_high, at_high])
    pairs = one_each({"x": values, "w": weights}, rows.sizes > 0)
    return Rows({name: column.ravel() for name, column in pairs.columns.items()}, 2 * pairs.starts)


def shortened(name: str, table: Rows, spec: Specification) -> Rows:
    """Return a table that has the rows of several, made as short as it can be."""
    statistic = Statistic.in_table(name)
    if statistic is Statistic.ENDS:
        assert spec.family.linear_in is not None
        return _ends(table, spec.family.linear_in)
    return pooled(reanchored(table) if statistic is Statistic.MOMENTS else table)


def equivalent_rows(part: Part, tables: dict[str, Rows]) -> Rows | None:
    """Return a few weighted rows with the same likelihood as the part's own, if the tables have such."""
    return tables.get(Statistic.FREQUENCIES.of(part), tables.get(Statistic.ENDS.of(part)))


def sums_for(part: Part, tables: dict[str, Rows], spec: Specification) -> dict[Hashable, Rows]:
    """Return the part's sums, if the tables have them, under the functions of a row that were summed."""
    sums = tables.get(Statistic.SUMS.of(part))
    moments = tables.get("moments")
    if moments is not None and spec.selection.weighting != "precision":
        sources = {"anchor": "anchor", "n": "n", "sum 0": "linear", "sum 1": "square"}
        sums = Rows({name: moments[source].ravel() for name, source in sources.items()}, moments.starts)
    return {} if sums is None else {summands_of(part, spec): sums}
