"""Whether one fit's model lies inside another's, on the same rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.data.merging import for_each_group
from thetahat.errors import DataError
from thetahat.models.problem import Problem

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
    if bool(smaller.sample.elsewhere) != bool(larger.sample.elsewhere):
        raise DataError(
            "One fit has its rows in memory, and the other was loaded or streamed, so their rows cannot be compared. "
            "Fit both from the same data."
        )
    ours, theirs = (_observed(problem, index) for problem, index in ((smaller, small_index), (larger, large_index)))
    if ours.keys() != theirs.keys() or not all(
        np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours
    ):
        raise DataError("The fits are of different rows, or differ in weights, exposure, censoring or truncation.")
    inner, outer = smaller.spec.family, larger.spec.family
    if inner is not outer and not (_is_limit(inner, outer) or outer.name in SPECIAL_CASES.get(inner.name, ())):
        raise DataError(
            f"The fits are not nested as the test needs: {inner.name} is not a special case of {outer.name} for which "
            "the χ² law is known to hold. Compare their AIC."
        )
    if inner is not outer and (
        larger.spec.fixed
        or any(p.spec.family.working[n].link != link for p in (smaller, larger) for n, link in p.spec.links.items())
    ):
        raise DataError(
            "Fits of different families are nested only with their own links, and nothing fixed in the larger."
        )
    for name, value in larger.spec.fixed.items():
        if not np.array_equal(smaller.spec.fixed.get(name, np.nan), value):
            raise DataError(f"The fits are not nested: the larger fixes {name}, and the smaller does not agree.")
    for name in inner.working if smaller.covariates or larger.covariates else ():
        twin = name if name in outer.working and name != inner.main else outer.main
        if not _covers(larger, twin, large_index, smaller, name, small_index):
            raise DataError(
                f"The fits are not nested: the larger one's {twin} cannot take every form that the smaller's can."
            )
    if inner is not outer:
        return _is_limit(inner, outer)
    freed = smaller.spec.fixed.keys() - larger.spec.fixed.keys()
    return inner.response == "number" and any(
        smaller.spec.fixed[name] in (inner.working | inner.params)[name].range.closed for name in freed
    )


def _observed(problem: Problem, index: Any) -> dict[str, np.ndarray]:
    rows = problem.sample.rows
    if problem.sample.elsewhere:
        facts = for_each_group(problem.sample.elsewhere.digest.facts["all rows"])
        known = {name: values[index] for name, values in facts.items() if not name.startswith("total")}
        return known | {name: np.zeros(0) for name in rows.columns if name not in ("row", "w")}
    own = index if isinstance(index, slice) else slice(rows.starts[index], rows.ends[index])
    return {name: column[own] for name, column in rows.columns.items() if name != "row"} | {"sizes": rows.sizes[index]}


def _is_limit(inner: Any, outer: Any) -> bool:
    return any(limit.family is inner or _is_limit(inner, limit.family) for limit in getattr(outer, "limits", ()))


def _covers(larger: Any, twin: str, large_index: Any, smaller: Any, name: str, small_index: Any) -> bool:
    """Whether a random mix of the smaller formula's columns is one of the larger's. Curves are taken on trust."""
    ours, theirs = smaller.spec, larger.spec
    if twin in theirs.formulas and twin not in theirs.links:
        return set(smaller.covariates.predictors.names if smaller.covariates else ()) <= set(
            larger.covariates.predictors.names
        )
    if name not in ours.formulas:
        return twin not in theirs.formulas or name in ours.fixed or bool(larger.covariates.designs[twin].unity)
    if (
        name not in ours.links
        or (ours.links[name] != theirs.links.get(twin) and smaller.covariates.designs[name].names != ["Intercept"])
        or twin not in theirs.links
    ):
        return False
    if larger.sample.elsewhere:  # their subsamples differ
        larger.sample.elsewhere.reached()
        if not {*smaller.covariates.predictors.names} <= {*larger.covariates.predictors.names}:
            return False
        smaller = replace(larger, covariates=smaller.covariates.predictors.on(larger.covariates.evaluator.table))
        small_index = large_index
    columns, basis = (
        smaller.covariates.designs[name].dense(_glimpse(smaller, small_index)),
        larger.model.bases[twin].expanded(_glimpse(larger, large_index)),
    )
    size = columns.std(axis=1, keepdims=True) + 1e-6 * abs(columns).max(axis=1, keepdims=True) + 1e-300
    mix = np.random.default_rng(0).normal(size=len(columns)) @ (columns / size)
    return bool(abs(mix - basis @ np.linalg.lstsq(basis, mix)[0]).max() < 1e-9 * abs(mix).max())


def _glimpse(problem: Problem, index: Any) -> np.ndarray:
    rows = problem.sample.subsample.rows
    own = rows["row"] if isinstance(index, slice) else rows["row"][rows.starts[index] : rows.ends[index]]
    return own[:: 1 + len(own) // GLIMPSE].astype(np.intp)
