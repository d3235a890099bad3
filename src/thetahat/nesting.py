"""Whether one fit's model lies inside another's, on the same rows."""

from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.problem import Problem

GLIMPSE = 5000  # rows on which formulas are compared
SPECIAL_CASES = {
    "exponential": ("gamma", "weibull", "generalized_pareto", "generalized_gamma"),
    "gamma": ("generalized_gamma",),
    "weibull": ("generalized_gamma",),
    "lognormal": ("generalized_gamma",),
    "rayleigh": ("weibull", "nakagami"),
    "gumbel": ("gev",),
    "normal": ("skew_normal",),
    "cauchy": ("student_t",),
    "loglogistic": ("burr",),
    "lomax": ("burr",),
    "geometric": ("negative_binomial",),
}


def check(smaller: Problem, larger: Problem, small_index: Any, large_index: Any) -> bool:
    """Raises unless they are nested. Returns whether the smaller lies on an edge of the larger."""
    ours, theirs = (_observed(problem, index) for problem, index in ((smaller, small_index), (larger, large_index)))
    if ours.keys() != theirs.keys() or not all(
        np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours
    ):
        raise DataError("The fits are of different rows, or differ in weights, censoring or truncation.")
    inner, outer = smaller.asked.family, larger.asked.family
    if inner is not outer and not (_is_limit(inner, outer) or outer.name in SPECIAL_CASES.get(inner.name, ())):
        raise DataError(
            f"The fits are not nested: {inner.name} is not a special case of {outer.name}. Compare their AIC."
        )
    if inner is outer:
        for name, value in larger.asked.fixed.items():
            if not np.array_equal(smaller.asked.fixed.get(name), value):
                raise DataError(f"The fits are not nested: the larger fixes {name}, and the smaller does not agree.")
    for name, design in smaller.covariates.designs.items() if smaller.covariates else ():
        twin = name if name in outer.working and name != inner.main else outer.main
        if twin not in larger.asked.formulas or (twin in larger.asked.links and not _spans(larger, twin, design)):
            raise DataError(
                f"The fits are not nested: the larger one's formula for {twin} lacks terms of the smaller's."
            )
        if inner is outer and smaller.asked.links[name] != larger.asked.links.get(twin) and len(design.names) > 1:
            raise DataError(f"The fits are not nested: their links for {name} differ.")
    if inner is not outer:
        return _is_limit(inner, outer)
    freed = smaller.asked.fixed.keys() - larger.asked.fixed.keys()
    return inner.response == "number" and any(
        smaller.asked.fixed[name] in (inner.working | inner.params)[name].range.closed for name in freed
    )


def _observed(problem: Problem, index: Any) -> dict[str, np.ndarray]:
    rows = problem.sample.rows
    own = index if isinstance(index, slice) else slice(rows.starts[index], rows.ends[index])
    return {name: column[own] for name, column in rows.columns.items() if name not in ("row", "exposure")} | {
        "sizes": rows.sizes[index]
    }


def _is_limit(inner: Any, outer: Any) -> bool:
    return any(limit.family is inner or _is_limit(inner, limit.family) for limit in getattr(outer, "limits", ()))


def _spans(larger: Any, name: str, design: Any) -> bool:
    """Whether a random mix of the design's columns is one of the larger formula's."""
    rows = larger.sample.rows["row"][:: 1 + len(larger.sample.rows) // GLIMPSE].astype(np.intp)
    columns, basis = design.dense(rows), larger.model.bases[name].expanded(rows)
    mix = np.random.default_rng(0).normal(size=len(columns)) @ (
        columns / (columns.std(axis=1, keepdims=True) + 1e-6 * abs(columns).max(axis=1, keepdims=True) + 1e-300)
    )
    return bool(abs(mix - basis @ np.linalg.lstsq(basis, mix)[0]).max() < 1e-9 * abs(mix).max())
