"""The sufficient statistics of a problem, where it has them, as tables that can be merged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.data.censoring import Part
from thetahat.data.merging import one_each, pooled
from thetahat.data.rows import Rows
from thetahat.models.moments import LOG_PRECISION, anchored, by_precision, log_precision, logarithms, reanchored
from thetahat.models.plain import held_by
from thetahat.models.specification import Specification
from thetahat.models.summaries import statistics_of, summarised

if TYPE_CHECKING:
    from thetahat.models.problem import Problem

SMALLEST, LARGEST = 1e-140, 1e140  # values whose squares floats can hold


def title_of(part: Part) -> str:
    return f"{part.kind} {'rows' if part.sign > 0 else 'windows'}"


def statistics(problem: Problem, anchors: np.ndarray | None) -> dict[str, Rows] | None:
    """A group's sums are taken about its entry in `anchors`, unless that is NaN. Only sums about one anchor merge."""
    spec, sample = problem.spec, problem.sample
    family, rows = spec.family, sample.rows
    if spec.formulas:
        return None
    if family.response == "labels" or family.support.whole:
        if spec.selection.weighting == "sampling":  # whose errors need each row's own weight
            return None
        return {"frequencies": _frequencies(rows.tallied())}
    if family.name == "dirichlet":
        return {"moments": anchored(logarithms(rows))}
    if spec.is_normal:
        table = anchored(by_precision(rows), gaps=spec.selection.missing == "use")
        if "precision" in rows.columns:
            table = table.replacing(**{LOG_PRECISION: log_precision(rows)[rows.sizes > 0]})
        size = np.maximum(*map(abs, rows.extremes))[rows.sizes > 0] if "x" in rows.columns else table["square"] ** 0
        is_held = np.all((size == 0) | ((size > SMALLEST) & (size < LARGEST))) and np.isfinite(table["square"]).all()
        return {"moments": table} if is_held else None
    if family.response != "number" or "precision" in rows.columns:
        return None
    tables: dict[str, Any] = {}
    for part in sample.parts:
        if own_sums := statistics_of(held_by(family, spec.fixed), part.kind, part.sign):
            own = sample.typical.sketch.median
            own = own if anchors is None else np.where(np.isnan(anchors), own, anchors)
            tables[f"sums of {title_of(part)}"] = summarised(part.rows, own_sums, own)
        elif part.kind == "exact" and family.linear_in:
            tables["ends of exact rows"] = _ends(part.rows, family.linear_in)
        elif part.kind != "exact" and (part.rows.sizes.max() == 1 or "resolution" in rows.columns):
            # Few rows differ when a timed test ends, under one deductible, or where values are rounded.
            tables[f"frequencies of {title_of(part)}"] = _frequencies(part.rows)
        else:
            return None
    return None if any(table is None for table in tables.values()) else tables


def _frequencies(rows: Rows) -> Rows:
    columns = {name: np.asarray(column, float) for name, column in sorted(rows.columns.items()) if name != "row"}
    return pooled(Rows(columns | {"w": rows.weights}, rows.starts))


def _ends(rows: Rows, function: Any) -> Rows:
    """Each group's least and greatest value, weighted so that the function of them keeps its sum."""
    (low, high), owners = rows.extremes, rows.owners
    rise = rows.replacing(x=function(rows["x"].astype(float)) - function(low)[owners]).total("x")
    top = np.where(high > low, rise / (function(high) - function(low)), rows.n / 2)
    both = one_each({"x": np.column_stack([low, high]), "w": np.column_stack([rows.n - top, top])}, rows.sizes > 0)
    return Rows({name: column.ravel() for name, column in both.columns.items()}, 2 * both.starts)


def shortened(name: str, table: Rows, spec: Specification) -> Rows:
    """A table that has the rows of several, made as short as it can be."""
    if name.startswith("ends"):
        return _ends(table, spec.family.linear_in)
    return pooled(reanchored(table) if name == "moments" else table)


def for_part(part: Part, tables: dict[str, Rows], spec: Specification) -> Rows | dict[Any, Rows]:
    """Rows with the likelihood of the part's own; or else any sums, under the statistics that were summed."""
    for kind in ("frequencies", "ends"):
        if (rows := tables.get(f"{kind} of {title_of(part)}")) is not None:
            return rows
    sums = tables.get(f"sums of {title_of(part)}")
    if (own := tables.get("moments")) is not None and spec.selection.weighting != "precision":
        columns = {"anchor": own["anchor"], "n": own["n"], "sum 0": own["linear"], "sum 1": own["square"]}
        sums = Rows({name: column.ravel() for name, column in columns.items()}, own.starts)
    return {} if sums is None else {statistics_of(held_by(spec.family, spec.fixed), part.kind, part.sign): sums}
