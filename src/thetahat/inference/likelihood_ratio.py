"""The likelihood-ratio test of nested fits.

Each group's p-value comes from the first of these that applies: an exact test, Skovgaard's corrected statistic, a
simulation from the smaller fit, and the large-sample law.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.direct.structured_errors import StructuredCovariance
from thetahat.estimators.unchanged import require_unchanged
from thetahat.families.calls import generator
from thetahat.families.structures.kinds import FULL
from thetahat.families.traits import Response
from thetahat.inference import nesting
from thetahat.inference.component_tests import simulated_pvalue
from thetahat.inference.estimation import estimate
from thetahat.inference.exactness import ExactTheory, exact_theory
from thetahat.inference.intervals import absolute, closed_forms
from thetahat.inference.intervals.likelihood import has_free_spread
from thetahat.inference.intervals.methods import ROWS_FOR_PROFILE, Intervals
from thetahat.inference.likelihood import nested
from thetahat.inference.likelihood.corrections import gaussian_tail
from thetahat.inference.nesting import Nesting
from thetahat.inference.resampling import replicas
from thetahat.inference.structure_tests import simulated_tail
from thetahat.inference.wilks import wilks_tail
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, GroupIndex, Ints

if TYPE_CHECKING:
    from thetahat.models.problem import Problem

REPEATS = 999
FEWEST_BEYOND = 10  # simulated statistics; a smaller p-value is extrapolated along the χ² tail
ROWS_TO_SIMULATE = 1000
SIMULATION_WORK, CORRECTION_WORK = 1e5, 5e8  # rows × parameters²
NEIGHBOURING_KINK = 0.5  # nats, by which a Laplace fit with a formula for the scale may stop below its best peak
TIED = 1e-7  # statistics that differ by less are equal


class LikelihoodRatio(NamedTuple):
    """Twice the gain in log-likelihood, the number of parameters that it took, and the p-value."""

    statistic: float | np.ndarray
    df: int | np.ndarray  # for each group, if they differ
    pvalue: float | np.ndarray


@dataclass(frozen=True)
class Nested:
    """One of the two fits, and which of its groups are tested."""

    intervals: Intervals
    index: GroupIndex

    @property
    def problem(self) -> Problem:
        return self.intervals.problem

    @property
    def fitted(self) -> Estimates:
        """The estimates at the maximum, of all groups."""
        return self.intervals.fitted

    @property
    def groups(self) -> Ints:
        return np.atleast_1d(np.arange(len(self.fitted.status))[self.index])

    @property
    def n(self) -> Floats:
        """The total weight of each tested group."""
        return self.problem.sample.rows.n[self.groups]

    @property
    def parameters(self) -> Ints:
        """How many each tested group estimated. A collinear column, or a level without rows, does not count."""
        return self.fitted.degrees_of_freedom[self.groups].astype(int)


def likelihood_ratio(small: Nested, large: Nested) -> LikelihoodRatio:
    """Test the smaller model against the larger, or raise a `DataError` if they are not nested."""
    where = nesting.check(nesting.Part(small.problem, small.index), nesting.Part(large.problem, large.index))
    has_learnt_prior = small.fitted.marginal is not None or large.fitted.marginal is not None
    if has_learnt_prior:
        from thetahat.inference.effects import nested as with_effects

        with_effects.require_nested_effects(small.problem, large.problem)
    lower, higher = small.fitted.loglik[small.groups], large.fitted.loglik[large.groups]
    df = large.parameters - small.parameters
    is_usable = small.intervals.is_usable[small.groups] & large.intervals.is_usable[large.groups]
    fits_worse = higher < lower - 1e-6 * (1 + abs(lower) * 1e-3)
    if large.problem.spec.has_absolute_errors and "scale" in large.problem.spec.links:
        fits_worse &= higher < lower - NEIGHBOURING_KINK
    if not df.any() or np.any(is_usable & fits_worse):
        raise DataError("The fits are not nested: the one with more parameters must fit at least as well.")
    w = np.where(is_usable & (df > 0), np.maximum(2 * (higher - lower), 0), np.nan)

    pvalues: Floats | None
    if has_learnt_prior:
        pvalues = with_effects.pvalues(small, large, w, df, where)
    elif where is Nesting.FEWER_COMPONENTS:
        pvalues = _of_components(small, large, w, df)
    elif small.problem.spec.structure != large.problem.spec.structure:
        pvalues = _of_structures(small, large, w)
    else:
        pvalues = _exact(small, large, w, df)
    if pvalues is None:
        pvalues = _corrected(small, large, w, df) if where is Nesting.INSIDE else np.full(len(w), np.nan)
        for at in np.flatnonzero(np.isnan(pvalues) & np.isfinite(w)).tolist():
            pvalues[at] = _simulated(small, large, at, w[at], df[at], where)
        pvalues = np.where(np.isnan(pvalues), _asymptotic(small, large, w, df, where), pvalues)

    if isinstance(large.index, int):
        return LikelihoodRatio(w[0], int(df[0]), pvalues[0])
    distinct_df = np.unique(df[np.isfinite(w)])
    return LikelihoodRatio(w, int(distinct_df[0]) if len(distinct_df) == 1 else df, pvalues)


def _of_components(small: Nested, large: Nested, w: Floats, df: Ints) -> Floats:
    """Return the p-values of fewer components against more, which only simulation gives."""
    pvalues = np.full(len(w), np.nan)
    for at in np.flatnonzero(np.isfinite(w) & (small.fitted.status[small.groups] <= Status.BOUNDARY)).tolist():
        pvalues[at] = simulated_pvalue(small.problem, small.fitted, small.groups[at], large.problem, w[at], df[at])
    return pvalues


def _of_structures(small: Nested, large: Nested, w: Floats) -> Floats:
    """Return the p-values of one covariance structure against another, where the fits differ in nothing else."""
    spec, width = small.problem.spec, len(small.problem.sample.labels)
    inner, outer = spec.structure or FULL, large.problem.spec.structure or FULL
    matrices = small.fitted.params[[*spec.family.params][-1]][small.groups]
    dof = small.n - (small.parameters - inner.degrees_of_freedom(width)) // width  # each column's means are spent
    shares = np.ones(len(w))
    if isinstance(small.fitted.cov, StructuredCovariance) and small.fitted.cov.gaps is not None:
        shares = np.array([each.pair_shares.mean() for each in small.fitted.cov.gaps])[small.groups]  # of the rows
    pvalues = np.full(len(w), np.nan)
    for at in np.flatnonzero(np.isfinite(w)).tolist():
        pvalues[at] = simulated_tail(inner, outer, matrices[at], small.n[at] * shares[at], dof[at] * shares[at], w[at])
    return pvalues


def _exact(small: Nested, large: Nested, w: Floats, df: Ints) -> Floats | None:
    """Return the F test, Hotelling's, or the exact test of a share, a rate or a mean life. None for other models."""
    inner, outer = small.problem.spec, large.problem.spec
    if inner.family is not outer.family or inner.selection.is_incomplete or inner.selection.missing == "use":
        return None
    if exact_theory(outer) is ExactTheory.SUFFICIENT_TOTAL and inner.fixed:
        (value,) = inner.fixed.values()
        return np.where(np.isnan(w), np.nan, closed_forms.pvalues_from_total(large.problem, large.groups, value))
    theory = exact_theory(inner)
    if outer.has_several_responses:
        return _of_several_responses(small, large, w, df)
    if theory is ExactTheory.MULTIVARIATE_NORMAL and [*inner.fixed] == ["mean"]:
        return gaussian_tail(w, df, large.n, df + 1)
    if theory is ExactTheory.GAUSSIAN_LINEAR and outer.is_linear:
        _, sd_name = inner.family.params
        if sd_name not in inner.fixed:
            return gaussian_tail(w, df, large.n, large.parameters)
        if sd_name in outer.fixed:
            return scipy.special.chdtrc(df, w)
    return None


def _of_several_responses(small: Nested, large: Nested, w: Floats, df: Ints) -> Floats | None:
    """Return the exact test of some terms: Wilks', or χ² if the covariance is known."""
    inner, outer = small.problem.spec, large.problem.spec
    if "cov" in outer.fixed:
        return scipy.special.chdtrc(df, w)
    if "cov" in inner.fixed or inner.structure is not None or outer.structure is not None:
        return None
    p = len(large.problem.sample.labels)
    terms = (large.parameters - p * (p + 1) // 2) / p
    return wilks_tail(w, large.n, p, df / p, large.n - terms)


def _corrected(small: Nested, large: Nested, w: Floats, df: Ints) -> Floats:
    """Return the p-values of Skovgaard's statistic, and NaN where it does not apply."""
    pvalues = np.full(len(w), np.nan)
    if not _allows_correction(small, large):
        return pvalues
    groups, model = large.groups, large.problem.model
    inner, outer = small.intervals.likelihood.searched, large.intervals.likelihood.searched
    is_regular = (inner.status[groups] == Status.CONVERGED) & (outer.status[groups] == Status.CONVERGED)
    n, k = model.n[groups], model.size
    chosen = is_regular & (n <= ROWS_FOR_PROFILE * k) & (n * k * k <= CORRECTION_WORK)
    if chosen.any() and inner.points is not None and outer.points is not None:
        for fit in (small, large):
            require_unchanged(fit.problem, fit.fitted)
        maxima = nested.Maximum(small.problem.model, inner.points), nested.Maximum(model, outer.points)
        pvalues[chosen] = scipy.special.chdtrc(df[chosen], nested.corrected(*maxima, groups[chosen], w[chosen]))
    return pvalues


def _allows_correction(small: Nested, large: Nested) -> bool:
    """Return whether the fits are of one smooth family and the same groups, with their rows at hand."""
    family = large.problem.spec.family
    if small.problem.spec.family is not family or family.response is not Response.NUMBER or family.irregular:
        return False
    if small.problem.sample.is_absent or large.problem.sample.is_absent:
        return False
    return not large.problem.model.coordinates.absorbing and np.array_equal(small.groups, large.groups)


def _simulated(small: Nested, large: Nested, at: int, w: float, df: int, where: Nesting) -> float:
    """Return the share of samples from the smaller fit with as large a statistic as the `at`-th tested group has.

    It is NaN if they cannot be had, or would cost too much.
    """
    n, k = large.n[at], large.fitted.free
    if n > ROWS_TO_SIMULATE or n * k * k > SIMULATION_WORK or small.fitted.status[small.groups[at]] > Status.BOUNDARY:
        return np.nan
    if w < TIED:
        return 1.0
    try:
        statistics = _null_statistics(small, large, at)
    except DataError:  # these rows cannot be drawn again
        return np.nan
    if len(statistics) < REPEATS / 2:
        return np.nan
    beyond = np.count_nonzero(statistics >= w - TIED)
    if beyond >= FEWEST_BEYOND:
        return float((1 + beyond) / (1 + len(statistics)))
    last_reliable = np.maximum(statistics[-FEWEST_BEYOND], TIED)
    tail, reliable_tail = _chi_squared(np.array([w, last_reliable]), df, where)
    return float(FEWEST_BEYOND / (1 + len(statistics)) * tail / reliable_tail)


def _null_statistics(small: Nested, large: Nested, at: int) -> Floats:
    """Return the finite statistics of samples drawn from the smaller fit, in ascending order."""
    rng = generator(small.problem.spec.seed)
    batches = replicas(small.problem, small.fitted, small.groups[at], REPEATS, rng, "The test")
    # The larger fit's samples serve only as templates, whose values are replaced by the smaller's.
    templates = replicas(large.problem, large.fitted, large.groups[at], REPEATS, rng, "The test")
    found = []
    for batch, template in zip(batches, templates, strict=True):
        rows = batch.sample.rows.replacing(row=template.sample.rows.columns.get("row"))
        in_larger = replace(template, sample=replace(template.sample, rows=rows))
        found.append(2 * (estimate(in_larger).loglik - estimate(batch).loglik))
    statistics = np.sort(np.concatenate(found))
    return statistics[np.isfinite(statistics)]


def _asymptotic(small: Nested, large: Nested, w: Floats, df: Ints, where: Nesting) -> Floats:
    """Return χ²'s p-values, or for measurements with a fitted spread the F test's, which allows for many terms."""
    if large.problem.spec.has_absolute_errors:
        lower, higher = (absolute.expected_loglik(fit.problem, fit.parameters, fit.n) for fit in (small, large))
        return absolute.likelihood_ratio_tail(w, df, 2 * (higher - lower))
    is_of_numbers = large.problem.spec.family.response is Response.NUMBER
    if where is Nesting.INSIDE and is_of_numbers and has_free_spread(large.problem.model):
        return gaussian_tail(w, df, large.n, large.parameters)
    return _chi_squared(w, df, where)


def _chi_squared(w: Floats, df: int | Ints, where: Nesting) -> Floats:
    """Return the large-sample p-values.

    Where the smaller model is on the boundary, half of all samples land on it. The law is then an even mixture of
    χ² with df and with df − 1 degrees of freedom (Self and Liang, 1987).
    """
    tail = scipy.special.chdtrc(df, w)
    if where is Nesting.INSIDE:
        return tail
    with_one_fewer = np.where(df > 1, scipy.special.chdtrc(df - 1, w), 0)
    return np.where(w < TIED, 1.0, (tail + with_one_fewer) / 2)
