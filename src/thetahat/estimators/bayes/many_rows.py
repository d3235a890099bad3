"""Draws for a group of many rows, at the cost of a few.

Their density is a subsample's, plus a quadratic that makes it exact at the mode. It is checked on all the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes import importance, near_normal
from thetahat.models import influence
from thetahat.models.regression import RegressionModel
from thetahat.optimize.surrogate import Surrogate

if TYPE_CHECKING:
    from thetahat.estimators.bayes.importance import LogDensity, Weighted
    from thetahat.estimators.bayes.sampler_starts import GroupPosterior, Modes
    from thetahat.typing import Floats

# Errors in the log weights: a third of what 4,000 draws leave in doubt, and half of what a predictive's 2,048 do.
HARMLESS, HARMLESS_TO_FEW = 0.005, 0.01
PROBES, GUIDES = 12, 6  # normal draws that screen the subsamples, and others that guide the choice of their rows
MARGIN = 0.7  # the share of a harmless error that the probes may show, since the last check reaches further out


def sample(posterior: GroupPosterior, modes: Modes, seed: int, few_will_do: bool) -> Weighted | None:
    """Return checked draws, or None if there is no quick way to them.

    With `few_will_do` they may be just those of a predictive.
    """
    if len(modes.centres) > 1:
        return None
    rng = np.random.default_rng([seed, 2])
    normals = rng.multivariate_normal(modes.centres[0], modes.covs[0], PROBES + GUIDES, method="cholesky")
    probes, guides = np.split(normals, [PROBES])
    exact = posterior.log_density(probes)
    is_possible = exact > -np.inf
    harmless = HARMLESS_TO_FEW if few_will_do else HARMLESS

    for surrogate in _surrogates(posterior, modes, guides):
        rough = partial(_log_density, surrogate, posterior)
        errors = np.where(is_possible, rough(probes) - exact, 0)
        if not np.sqrt(np.mean(errors**2)) < MARGIN * harmless:
            continue
        if (drawn := _drawn(rough, modes, seed, few_will_do)) is None:
            break
        if importance.error_of_density(rough, posterior.log_density, drawn) < harmless:
            return drawn
    return near_normal.sample(posterior.log_density, modes, seed) if few_will_do else None


def _surrogates(posterior: GroupPosterior, modes: Modes, guides: Floats) -> Iterator[Surrogate]:
    """Yield that of an even subsample, and then those of ever more rows that are chosen by their influence."""
    target, groups = posterior.target, np.array([posterior.group])
    mode = posterior.whole(modes.centres).copy()
    if (even := Surrogate.at(target, mode, groups)) is not None:
        yield even
    if isinstance(target.model, RegressionModel):
        sums = target.sums(mode, groups)
        for model in influence.subsamples(target.model, posterior.group, mode, posterior.whole(guides)):
            thin = target.with_likelihood(model)
            thin.peaks = target.peaks
            yield Surrogate(thin, mode, groups, sums)


def _log_density(surrogate: Surrogate, posterior: GroupPosterior, free: Floats) -> Floats:
    points = posterior.whole(free)
    return surrogate.thin.log_densities(points, posterior.group) + surrogate.gap(points, 0)[0]


def _drawn(log_density: LogDensity, modes: Modes, seed: int, few_will_do: bool) -> Weighted | None:
    if few_will_do and (few := near_normal.sample(log_density, modes, seed)) is not None:
        return few
    drawn = importance.sample(log_density, *modes, seed, least_efficiency=0.05)  # far out, the quadratic runs away
    return drawn if drawn.is_reliable else None
