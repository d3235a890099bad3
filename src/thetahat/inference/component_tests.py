"""The likelihood-ratio test of a mixture's number of components, by a parametric bootstrap (McLachlan, 1987).

A spare component has no parameters to estimate, so the statistic has no χ² law. Samples are drawn from the smaller fit,
and both models are fitted to each by the same search as the data had. Drawing stops as soon as the p-value is
clear (Besag and Clifford, 1991).
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.families.calls import generator
from thetahat.inference import goodness
from thetahat.inference.estimation import estimate
from thetahat.optimize.estimates import Status

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.families.family import Family
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Floats

BATCHES = (19, 30, 50, 100, 300, 500)  # of samples, which come to 999
FEWEST_SAMPLES = 49  # with estimates, for a p-value that is not glaring
ENOUGH_BEYOND = 20  # simulated statistics that are as large as the data's, at which drawing stops
FEWEST_BEYOND = 5  # with fewer, the p-value is extrapolated
GLARING = 3  # times the largest statistic of at least 99 samples, beyond which more would tell nothing
VANISHING = 1e-8  # an extrapolated p-value at which that holds of fewer samples too
ENOUGH_ROWS = 1000  # the statistic's law grows only as log log n
TIED = 1e-6


def members(family: Family) -> tuple[Family, ...]:
    """Return the families of a mixture's components. Any other family is its own one component."""
    return (family,) if family.components is None else family.components.families


def require_nested(smaller: Specification, larger: Specification) -> None:
    """Refuse two models unless dropping components of the larger, or sharing its parameters, gives the smaller."""
    inner, outer = smaller.family, larger.family
    inner_shared = set(inner.components.shared if inner.components else ())
    outer_shared = set(outer.components.shared if outer.components else ())
    has_them_all = not Counter(members(inner)) - Counter(members(outer))
    shares_no_more = len(members(inner)) == 1 or outer_shared <= inner_shared
    if not (has_them_all and shares_no_more):
        raise DataError(
            f"The fits are not nested: {inner.name} is not {outer.name} with fewer components or more shared "
            "parameters. Rank them with th.compare."
        )
    kept = {(_unnumbered(inner, name), repr(value)) for name, value in smaller.fixed.items()}
    for name, value in larger.fixed.items():
        alike = outer.stands_for(_unnumbered(outer, name))
        binds_all = all(each in larger.fixed for each in alike)
        if name in outer.shares or (binds_all and (_unnumbered(outer, name), repr(value)) not in kept):
            raise DataError(f"The fits are not nested: the larger fixes {name}, and the smaller does not agree.")


def counterpart(inner: Family, outer: Family, name: str) -> str:
    """Return the parameter of the larger mixture that takes the part of one of the smaller's."""
    base, component = inner.components.owner(name) if inner.components else (name, 0)
    own, theirs = members(inner), members(outer)
    if component is None:
        component = next(j for j, family in enumerate(own) if base in family.working)
    alike = [j for j, family in enumerate(theirs) if family is own[component]]
    place = alike[own[:component].count(own[component])]
    return outer.components.title(base, place) if outer.components else base


def _unnumbered(family: Family, name: str) -> str:
    return family.components.owner(name)[0] if family.components else name


def simulated_pvalue(smaller: Problem, fitted: Estimates, group: int, larger: Problem, w: float, df: int) -> float:
    """Return how often a sample from one group's smaller fit has a statistic of at least `w`."""
    if w < TIED:
        return 1.0
    smaller, larger = smaller.whole, larger.whole
    rng = generator([int(generator(smaller.spec.seed).integers(2**32)), *f"{w:.4g}".encode()])  # as in `goodness`
    _, rows = predictions.own_rows(smaller, group)
    template = goodness.at_most(smaller, rows, fitted, ENOUGH_ROWS, rng)

    statistics = np.zeros(0)
    for size in BATCHES:
        for count in goodness.batch_sizes(size, template):
            statistics = np.append(statistics, _statistics(smaller, fitted, group, larger, template, count, rng))
        beyond = np.flatnonzero(statistics >= w - TIED)
        if len(beyond) >= ENOUGH_BEYOND:
            return ENOUGH_BEYOND / (1 + int(beyond[ENOUGH_BEYOND - 1]))
        is_glaring = len(statistics) >= BATCHES[0] and w > GLARING * max(statistics.max(), df)
        if is_glaring and (len(statistics) >= 99 or _extrapolated(statistics, w, df) < VANISHING):
            return _extrapolated(statistics, w, df)
    if len(statistics) < FEWEST_SAMPLES:
        return np.nan
    if len(beyond) >= FEWEST_BEYOND:
        return (1 + len(beyond)) / (1 + len(statistics))
    return _extrapolated(statistics, w, df)


def _extrapolated(statistics: Floats, w: float, df: int) -> float:
    """Wolfe (1971) found the law near χ² with twice the degrees of freedom, whose tail is if anything too heavy."""
    last_reliable = np.sort(statistics)[-FEWEST_BEYOND]
    tail, reliable_tail = scipy.special.chdtrc(2 * df, [w, last_reliable])
    return float(FEWEST_BEYOND / (1 + len(statistics)) * tail / reliable_tail)


def _statistics(
    smaller: Problem,
    fitted: Estimates,
    group: int,
    larger: Problem,
    template: Rows,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return the statistics of `count` samples like the template, without those in which a model has no estimate."""
    batch = goodness.drawn_like(smaller, template, fitted, group, count, rng)
    lower = estimate(batch)
    rows = batch.sample.rows
    if larger.covariates and not smaller.covariates:
        rows = rows.replacing(row=np.tile(np.repeat(template["row"], template.weights.astype(np.intp)), count))
    sample = larger.sample.with_rows(rows, batch.sample.keys)
    higher = estimate(replace(larger, spec=replace(larger.spec, debias=False), sample=sample))
    is_usable = (lower.status <= Status.BOUNDARY) & (higher.status <= Status.BOUNDARY)
    return np.maximum(2 * (higher.loglik - lower.loglik), 0)[is_usable]
