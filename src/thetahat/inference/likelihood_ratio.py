"""The likelihood-ratio test of nested fits, and the method that keeps its level."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.registry import estimate
from thetahat.families.distribution import generator
from thetahat.inference import nesting
from thetahat.inference.intervals import Intervals, closed_forms
from thetahat.inference.intervals.methods import ROWS_FOR_PROFILE
from thetahat.inference.likelihood import nested
from thetahat.inference.likelihood.corrections import gaussian_tail
from thetahat.inference.resampling import replicas
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Status

REPEATS = 999
FEWEST_BEYOND = 10  # simulated statistics; a smaller p-value is extrapolated along the χ² tail
ROWS_TO_SIMULATE = 1000
SIMULATION_WORK, CORRECTION_WORK = 1e5, 5e8  # rows × parameters²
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
    index: int | slice

    @property
    def problem(self) -> Problem:
        return self.intervals.problem

    @property
    def groups(self) -> np.ndarray:
        return np.atleast_1d(np.arange(len(self.intervals.fitted.status))[self.index])

    @property
    def parameters(self) -> np.ndarray:
        """How many each group estimated. A collinear column, or a level without rows, does not count."""
        return self.intervals.fitted.degrees_of_freedom[self.groups].astype(int)


def likelihood_ratio(small: Nested, large: Nested) -> LikelihoodRatio:
    """Test the smaller model against the larger, or raise a `DataError` if they are not nested."""
    on_edge = nesting.check(small.problem, large.problem, small.index, large.index)
    lower, higher = (each.intervals.fitted.loglik[each.groups] for each in (small, large))
    df = large.parameters - small.parameters
    is_usable = small.intervals.is_usable[small.groups] & large.intervals.is_usable[large.groups]
    if not df.any() or np.any(is_usable & (higher < lower - 1e-6 * (1 + abs(lower) * 1e-3))):
        raise DataError("The fits are not nested: the one with more parameters must fit at least as well.")
    w = np.where(is_usable & (df > 0), np.maximum(2 * (higher - lower), 0), np.nan)
    pvalues = _exact(small, large, w, df)
    if pvalues is None:
        pvalues = np.full(len(w), np.nan) if on_edge else _corrected(small, large, w, df)
        for at in np.flatnonzero(np.isnan(pvalues) & np.isfinite(w)).tolist():
            pvalues[at] = _simulated(small, large, at, w[at], df[at], on_edge)
        pvalues = np.where(np.isnan(pvalues), _asymptotic(large, w, df, on_edge), pvalues)
    if isinstance(large.index, int):
        return LikelihoodRatio(w[0], int(df[0]), pvalues[0])
    tested = np.unique(df[np.isfinite(w)])
    return LikelihoodRatio(w, int(tested[0]) if len(tested) == 1 else df, pvalues)


def _exact(small: Nested, large: Nested, w: np.ndarray, df: np.ndarray) -> np.ndarray | None:
    """Return the F test, Hotelling's, or the exact test of a share, a rate or a mean life. None for other models."""
    ours, theirs = small.problem.spec, large.problem.spec
    if ours.family is not theirs.family or ours.selection.is_incomplete or ours.selection.missing == "use":
        return None
    if closed_forms.has_exact_total(large.problem) and ours.fixed:
        (value,) = ours.fixed.values()
        return np.where(np.isnan(w), np.nan, closed_forms.exact_pvalues(large.problem, large.groups, value))
    n = large.problem.sample.rows.n[large.groups]
    if ours.family.name == "multivariate_normal" and [*ours.fixed] == ["mean"]:
        return gaussian_tail(w, df, n, df + 1)
    if ours.family.name not in ("normal", "lognormal") or not (ours.is_linear and theirs.is_linear):
        return None
    _, spread = ours.family.params
    if spread in ours.fixed:
        return scipy.special.chdtrc(df, w) if spread in theirs.fixed else None
    return gaussian_tail(w, df, n, large.parameters)


def _corrected(small: Nested, large: Nested, w: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the p-values of Skovgaard's statistic, and NaN where it does not apply."""
    pvalues, family, groups = np.full(len(w), np.nan), large.problem.spec.family, large.groups
    if small.problem.spec.family is not family or family.response != "number" or family.irregular:
        return pvalues
    inner, outer = small.problem.model, large.problem.model
    is_at_hand = not (small.problem.sample.is_absent or large.problem.sample.is_absent)
    if not is_at_hand or outer.coordinates.absorbing or not np.array_equal(small.groups, groups):
        return pvalues
    lows, tops = (each.intervals.likelihood.searched for each in (small, large))
    n, k = outer.n[groups], outer.size
    is_smooth = (lows.status[groups] == Status.CONVERGED) & (tops.status[groups] == Status.CONVERGED)
    chosen = is_smooth & (n <= ROWS_FOR_PROFILE * k) & (n * k * k <= CORRECTION_WORK)
    if chosen.any() and lows.points is not None and tops.points is not None:
        for each in (small, large):
            each.problem.require_unchanged(each.intervals.fitted)
        statistic = nested.corrected(inner, outer, lows.points, tops.points, groups[chosen], w[chosen])
        pvalues[chosen] = scipy.special.chdtrc(df[chosen], statistic)
    return pvalues


def _simulated(small: Nested, large: Nested, at: int, w: float, df: int, on_edge: bool) -> float:
    """Return the share of samples from the smaller fit with as large a statistic. NaN if they cannot be had."""
    inner, outer = small.groups[at], large.groups[at]
    n, k = large.problem.sample.rows.n[outer], large.intervals.fitted.free
    if n > ROWS_TO_SIMULATE or n * k * k > SIMULATION_WORK or small.intervals.fitted.status[inner] > Status.BOUNDARY:
        return np.nan
    if w < TIED:
        return 1.0
    rng, found = generator(small.problem.spec.seed), []
    try:
        samples = replicas(small.problem, small.intervals.fitted, inner, REPEATS, rng, "The test")
        layouts = replicas(large.problem, large.intervals.fitted, outer, REPEATS, rng, "The test")
        for sample, layout in zip(samples, layouts, strict=True):
            rows = sample.sample.rows.replacing(row=layout.sample.rows.columns.get("row"))
            same = replace(layout, sample=replace(layout.sample, rows=rows))
            found.append(2 * (estimate(same).loglik - estimate(sample).loglik))
    except DataError:
        return np.nan
    statistics = np.sort(np.concatenate(found))
    statistics = statistics[np.isfinite(statistics)]
    if len(statistics) < REPEATS / 2:
        return np.nan
    beyond = np.count_nonzero(statistics >= w - TIED)
    if beyond >= FEWEST_BEYOND:
        return (1 + beyond) / (1 + len(statistics))
    mark = np.maximum(statistics[-FEWEST_BEYOND], TIED)
    tails = _chi_squared(np.array([w, mark]), df, on_edge)
    return float(FEWEST_BEYOND / (1 + len(statistics)) * tails[0] / tails[1])


def _asymptotic(large: Nested, w: np.ndarray, df: np.ndarray, on_edge: bool) -> np.ndarray:
    """Return χ²'s p-values, or for measurements with a fitted spread the F test's, which allows for many terms."""
    family = large.problem.spec.family
    if on_edge or family.response != "number" or family.support.whole or len(large.problem.model.coordinates.free) < 2:
        return _chi_squared(w, df, on_edge)
    return gaussian_tail(w, df, large.problem.sample.rows.n[large.groups], large.parameters)


def _chi_squared(w: np.ndarray, df: int | np.ndarray, on_edge: bool) -> np.ndarray:
    """Where the smaller model is a limit of the larger, half of all samples land on it, which halves one degree."""
    tail = scipy.special.chdtrc(df, w)
    if not on_edge:
        return tail
    fewer = np.where(df > 1, scipy.special.chdtrc(df - 1, w), 0)
    return np.where(w < TIED, 1.0, (tail + fewer) / 2)
