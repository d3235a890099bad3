"""Has the default `compare` try mixtures, where even the best single family fits badly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thetahat.api import suitability, vector_misfit
from thetahat.errors import DataError
from thetahat.families.distribution import Distribution
from thetahat.families.short_lists import mixture_components
from thetahat.families.traits import Response
from thetahat.inference import anderson_darling
from thetahat.inference.scoring import design_effect, fitted_at, penalty
from thetahat.optimize.estimates import Status

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.models.problem import Problem
    from thetahat.results.fit import Fit, Fits
    from thetahat.typing import Floats

AnyFit: TypeAlias = "Fit | Fits"

MOST_COMPONENTS = 6
FEWEST_ROWS = 30
CLEAR = 4.0  # of BIC, by which two components must beat one: Kass and Raftery's (1995) "positive" evidence

# About the 3% point of Anderson and Darling's statistic, by the number of parameters that were estimated.
MISFIT = np.array([2.9, 1.5, 0.85, 0.7, 0.6])
COUNTS_MISFIT = 0.5  # times that: a count is spread over its span, which hides much of the noise
TRIED = (
    "Mixtures were added because even the best single family fits badly. "
    "To leave them out, list the families that you want."
)


def varies_in_components(families: Iterable[Family]) -> bool:
    """Return whether the families differ in their number of components. AIC would then choose too many."""
    return len({len(family.components or (family,)) for family in families}) > 1


def better_mixtures(
    singles: Mapping[str, AnyFit], everything: Problem, fit_like: Callable[[Family, Problem], AnyFit]
) -> dict[str, AnyFit]:
    """Return the fits of some mixtures by name, or none unless one is clearly better than every single family.

    Two components are tried of each of a few families. The best of those then gets more, while BIC falls.

    Args:
        singles: The fits of the single families.
        everything: A problem with all the rows.
        fit_like: Fits a family with the arguments and the rows of another's problem.
    """
    spec, n = everything.spec, everything.sample.rows.n
    is_plain = not (spec.formulas or spec.fixed or spec.start or spec.prior is not None)
    has_structure = any(fit.spec.structure for fit in singles.values())
    is_mixable = spec.family.response is Response.NUMBER or (spec.family.is_elliptical and not has_structure)
    if not is_mixable or not is_plain or n.max() < FEWEST_ROWS:
        return {}
    effect = design_effect(everything)
    scores = np.array([_bic(fit, effect) for fit in singles.values()])
    if not _any_fits_badly(list(singles.values()), scores, everything):
        return {}

    from thetahat.families.mixing import mixture

    pairs = {}
    for single in singles.values():
        if single.family.name in mixture_components(singles):
            with suppress(DataError):
                pairs[single.family] = fit_like(mixture(single.family, 2), single.problem)
    margin = effect * (CLEAR + 2 * np.log(len(n)))  # among many groups, one would show two components by chance
    best = np.where(n >= FEWEST_ROWS, scores.min(axis=0), -np.inf)
    gains = {family: _gain(best - margin, _bic(fit, effect)) for family, fit in pairs.items()}
    if not pairs:
        return {}

    leader = min(pairs, key=lambda family: _standing(_bic(pairs[family], effect)))
    found, is_clear = list(pairs.values()), any(gains.values())
    lowest = _bic(pairs[leader], effect)
    for count in range(3, MOST_COMPONENTS + 1):
        larger = fit_like(mixture(leader, count), pairs[leader].problem)
        score = _bic(larger, effect)
        if not _gain(lowest - (margin - effect * CLEAR), score):
            break
        found.append(larger)
        lowest = np.minimum(lowest, score)
        is_clear |= bool(_gain(best - margin, score))
    return {fit.family.name: fit for fit in found} if is_clear else {}


def _bic(fit: AnyFit, effect: Floats) -> Floats:
    """Return each group's BIC, which is infinite without an estimate."""
    estimates = fit.estimates
    score = effect * penalty(fit.problem, estimates, "bic") - 2 * estimates.loglik
    return np.where((estimates.status <= Status.BOUNDARY) & np.isfinite(score), score, np.inf)


def _standing(scores: Floats) -> tuple[int, float]:
    """Return what ranks a family over all groups: how many lack a score, and then the total of the others."""
    has_score = np.isfinite(scores)
    return int(np.sum(~has_score)), float(scores[has_score].sum())


def _gain(to_beat: Floats, scores: Floats) -> float:
    """Return by how much the scores are lower, in all the groups in which they are."""
    return float(np.sum(to_beat - scores, where=(scores < to_beat) & np.isfinite(to_beat)))


def _any_fits_badly(fits: list[AnyFit], scores: Floats, everything: Problem) -> bool:
    """Return whether some group's best family misfits, by a statistic alone. Its p-value would need refits."""
    rows = suitability.glimpse(everything)
    has_fit = np.isfinite(scores.min(axis=0)) & (everything.sample.rows.n >= FEWEST_ROWS)
    winners = np.where(has_fit, scores.argmin(axis=0), -1)
    allowance = 1 + np.log(len(winners)) / 3  # for the largest of many statistics
    for winner in np.unique(winners[has_fit]).tolist():
        fit, is_own = fits[winner], winners == winner
        own = rows if is_own.all() else rows.where(is_own[rows.owners])
        if fit.family.is_elliptical:
            if np.any(vector_misfit.of_worst_column(fit, own) > allowance * MISFIT[2]):
                return True
            continue
        distribution = fitted_at(fit.problem, fit.estimates, own)
        assert isinstance(distribution, Distribution)
        statistics = anderson_darling.of_each_group(distribution, own)
        smooth = sum(domain.corner not in ("min", "max") for domain in fit.family.params.values())
        limit = MISFIT[min(smooth, len(MISFIT) - 1)] if smooth else MISFIT[1]
        if np.any(statistics > allowance * limit * (COUNTS_MISFIT if distribution.discrete else 1)):
            return True
    return False
