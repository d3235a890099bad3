"""The p-value of the likelihood-ratio statistic, where the larger of two fits has random effects."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.with_effects import branch_of
from thetahat.inference.effects.intervals import MarginalIntervals
from thetahat.inference.effects.uncertainty import Uncertainty
from thetahat.inference.intervals.wald import NORMAL_DF
from thetahat.inference.nesting import Nesting
from thetahat.models.effects.precision import square_root
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.inference.likelihood_ratio import Nested
    from thetahat.models.problem import Problem

TIED = 1e-7  # a smaller statistic is 0
SMALLEST_ROOT = 0.01  # of a restricted statistic that is not 0
MOST_CELLS = 2**24  # of the larger's design, up to which the tested contrasts are found


def require_nested_effects(smaller: Problem, larger: Problem) -> int:
    """Return how many more standard deviations the larger has, or refuse fits whose random effects are not nested."""
    if smaller.spec.has_penalties or larger.spec.has_penalties:
        raise DataError("A likelihood-ratio test does not hold for smooths or learnt penalties. Compare their AIC.")
    inner, outer = _spreads(smaller).keys(), _spreads(larger).keys()
    if not inner <= outer:
        raise DataError("The fits are not nested: the larger one lacks some of the smaller's random effects.")
    return sum(len(effects) == 1 for *_, effects in outer - inner)


def _spreads(problem: Problem) -> dict[tuple[str, frozenset[str], frozenset[str]], str]:
    """Return the name of each standard deviation and correlation, by a key that ignores how it was written."""
    found = {}
    for term in problem.covariates.grouped if problem.covariates else ():
        param = "" if term.param == problem.spec.family.main else term.param
        pairs = combinations(term.effects, 2) if term.is_correlated else ()
        for effects, name in zip((*((effect,) for effect in term.effects), *pairs), term.names, strict=True):
            found[param, frozenset(term.factor.split(":")), frozenset(effects)] = name
    return found


def pvalues(small: Nested, large: Nested, w: Floats, df: Ints, where: Nesting) -> Floats:
    """Return the p-value of each tested group's statistic `w`.

    Each standard deviation that is 0 in the smaller model is estimated there in half of all samples, which gives a
    binomial mixture of χ² laws (Self and Liang, 1987; Stram and Lee, 1994). A test of one random effect uses the
    restricted likelihood. One of coefficients alone is turned into an F test, with Satterthwaite's degrees of freedom.
    """
    on_boundary = require_nested_effects(small.problem, large.problem) + (where is Nesting.ON_BOUNDARY)
    if on_boundary == 1:
        w = np.array(
            [_restricted(small.problem, large, *each) for each in zip(large.groups.tolist(), w, df, strict=True)]
        )
    at_zero = np.arange(on_boundary + 1)[:, None]
    tails = np.where(df > at_zero, scipy.special.chdtrc(np.maximum(df - at_zero, 1), w), 0 * w)
    found = np.where(w < TIED, 1.0, (scipy.special.comb(on_boundary, at_zero) * tails).sum(axis=0) / 2**on_boundary)
    if not on_boundary and small.problem.spec.family is large.problem.spec.family:
        for at in np.flatnonzero(w >= TIED).tolist():
            found[at] = _of_coefficients(small.problem, large, int(large.groups[at]), w[at], df[at]) or found[at]
    return found


def _restricted(smaller: Problem, large: Nested, group: int, w: float, df: int) -> float:
    """Return the statistic by REML if the fits differ in just one effect of one factor, and otherwise `w`.

    Maximum likelihood puts a spread too low, so with few levels its test would reject far too seldom.
    """
    inner, outer = _spreads(smaller), _spreads(large.problem)
    added = sorted(outer.keys() - inner.keys(), key=lambda key: len(key[2]))  # a standard deviation comes first
    if np.isnan(w) or len(added) != df or not added:
        return w
    param, factor, effect = added[0]
    if not all(key[:2] == (param, factor) and effect <= key[2] for key in added):
        return w
    assert isinstance(large.intervals, MarginalIntervals)
    uncertainty, name = large.intervals.uncertainty(group), outer[added[0]]
    if not uncertainty.needs_refits or name not in uncertainty.own.names:
        return w
    root = uncertainty.profile.root_at_zero(name)
    return max(w, root**2) if SMALLEST_ROOT < root < np.inf else w


def _of_coefficients(smaller: Problem, large: Nested, group: int, w: float, df: int) -> float | None:
    """Return the F test's p-value, or None unless the fits differ in just `df` coefficients.

    In a balanced Gaussian design, w = n·log(1 + df·F/ν), where n counts the independent pieces that the test rests on
    and ν those that are left by the coefficients. REML's variance is n/ν times that of maximum likelihood.
    """
    assert isinstance(large.intervals, MarginalIntervals)
    uncertainty, at_maximum = large.intervals.uncertainty(group), branch_of(large.fitted, group)
    contrasts = _contrasts(smaller, uncertainty)
    if contrasts is None or len(contrasts) != df or at_maximum is None:
        return None
    plain = Uncertainty(large.problem, at_maximum, group).own
    if plain.names != uncertainty.own.names:
        return None
    shrinkage = min(np.vecdot(contrasts @ plain.cov, contrasts).mean(), 1)  # REML's variances are 1
    inside, free = uncertainty.variances.references(contrasts, np.ones(df))
    n = max(pooled_df(free.df) / shrinkage, pooled_df(free.df) + df)
    wald = n * np.expm1(w / n) * shrinkage / df
    return max(
        float(scipy.special.fdtrc(df, pooled_df(each.df), wald / each.variances.mean())) for each in (inside, free)
    )


def pooled_df(each: Floats) -> float:
    """Return the denominator's degrees of freedom for independent contrasts (Fai and Cornelius, 1996)."""
    if each.min() <= 2:
        return float(each.min())
    return float(min(2 + 1 / np.mean(1 / (each - 2)), NORMAL_DF / 1e6))


def _contrasts(smaller: Problem, uncertainty: Uncertainty) -> Floats | None:
    """Return independent contrasts of unit variance that are 0 in the smaller model, as (contrasts, m)."""
    model, summary = uncertainty.branch.model, uncertainty.restricted
    sample, evaluator = model.sample.subsample, model.covariates.evaluator
    rows = sample.rows.only(uncertainty.group)["row"].astype(np.intp)
    if (
        smaller.covariates is None
        or len(rows) * len(summary.names) > MOST_CELLS
        or smaller.spec.fixed != uncertainty.problem.spec.fixed
    ):
        return None
    designs = smaller.covariates.predictors.on(evaluator.table, evaluator.skipped).designs
    places, kept = [], []
    for name in model.bases:
        formula = model.formula_of(name)
        own = summary.places(model.titles(name))
        inner = designs[formula].dense(rows).T if formula in designs else np.ones((len(rows), 1))
        kept.append(model.bases[name].to_coefficients @ np.linalg.lstsq(model.bases[name].expanded(rows), inner)[0])
        places.append(own)
    coefficients = np.concatenate(places)
    whitening = np.linalg.pinv(square_root(summary.cov[np.ix_(coefficients, coefficients)]), 0)
    allowed = whitening @ scipy.linalg.block_diag(*kept)
    across = scipy.linalg.null_space((allowed / np.maximum(np.linalg.norm(allowed, axis=0), 1e-300)).T, 1e-9)
    contrasts = np.zeros((across.shape[1], len(summary.names)))
    contrasts[:, coefficients] = across.T @ whitening

    # Contrasts of whole levels and those within levels have different degrees of freedom, so they are set apart.
    loadings = contrasts @ uncertainty.variances.root
    diagonal_pulls = np.einsum("irs,its->rt", uncertainty.variances.pulls, uncertainty.variances.pulls)
    return np.asarray(np.linalg.eigh(loadings @ diagonal_pulls @ loadings.T)[1].T @ contrasts)
