"""From the maximum of a marginal likelihood to the reported parameters, their covariance, and each level's effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.marginal.results import LevelEffects, MarginalFit, Optimum
from thetahat.typing import Bools, Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import Conditional, Integral
    from thetahat.models.marginal.objective import MarginalObjective
    from thetahat.models.marginal.split import Split

AT_ONE = 1e-12  # how near a correlation on the boundary is to ±1


class Solution(NamedTuple):
    """One group's m reported parameters. Their covariance is `jacobian`·`sources`·`jacobian`ᵀ."""

    values: Floats
    jacobian: Floats
    sources: Floats  # the covariance of the outer coordinates, and then of the penalised coefficients given those
    is_on_boundary: Bools  # (m,)
    point: Floats  # the model's
    loglik: float  # with the random effects integrated out, and the penalised coefficients at their estimates
    fit: MarginalFit

    @property
    def cov(self) -> Floats:
        """The covariance of the `values`, which is 0 for those on a boundary."""
        jacobian = self.jacobian * ~self.is_on_boundary[:, None]
        return np.asarray(jacobian @ self.sources @ jacobian.T)


def solution_at(objective: MarginalObjective, outer: Floats, information: Floats | None = None) -> Solution:
    """Return what is reported at an outer point. `information` is minus the Hessian there, if that is known."""
    integral, split = objective.integral, objective.integral.split
    if information is None:
        information = -integral.hessian(outer, integral.evaluate(outer))
    given = integral.conditional(outer)
    slopes, sources = given.slopes, _outer_covariance(integral, information)
    if split.penalties:
        slopes, of_penalised = np.hstack([slopes, np.eye(len(slopes))]), given.cov + given.doubt
        sources = np.block([[sources, np.zeros(given.slopes.T.shape)], [np.zeros(given.slopes.shape), of_penalised]])
    values, jacobian = objective.report_at(outer, given.point, slopes)

    is_on_boundary = np.zeros(len(values), bool)
    for spread, places in zip(split.spreads, objective.spread_places, strict=True):
        sds, correlations = np.split(values[places], [spread.width])
        lacks_spread = np.any([sds[side] == 0 for side in spread.pairs], axis=0)
        is_on_boundary[places] = np.append(sds == 0, lacks_spread | (abs(correlations) > 1 - AT_ONE))

    fit = MarginalFit(
        method=integral.method,
        nodes=integral.nodes,
        is_restricted=integral.is_restricted,
        criterion=integral.value(outer),
        conditional_loglik=given.conditional_loglik,
        edf=given.edf,
        effects=_effects(objective, outer, given),
        precision=given.precision,
        optimum=Optimum(split, outer),
    )
    loglik = given.loglik + _cost_of_penalties(split, outer, given)
    return Solution(values, jacobian, sources, is_on_boundary, given.point, loglik, fit)


def _cost_of_penalties(split: Split, outer: Floats, given: Conditional) -> float:
    """Return how much higher the log-likelihood is with the penalised coefficients at their mode than integrated out.

    By Bayes' rule, that is the log of their posterior density there, over their prior's.
    """
    if not split.penalties:
        return 0.0
    sigmas = split.sigmas(outer)
    standardising = _left_inverse(split.penalised)[sigmas != 0] / sigmas[sigmas != 0, None]
    mode = standardising @ (given.point - split.point(outer))[: len(split.free)]
    return float(mode @ mode - np.linalg.slogdet(standardising @ given.cov @ standardising.T).logabsdet) / 2


def _outer_covariance(integral: Integral, information: Floats) -> Floats:
    """Return the inverse. A Gaussian's coefficients are uncorrelated with the rest, whatever this sample suggests."""
    cov = np.linalg.inv(information)
    if integral.is_orthogonal:
        own = np.flatnonzero(integral.split.is_coefficient)
        cov[own] = cov[:, own] = 0
        cov[np.ix_(own, own)] = np.linalg.inv(information[np.ix_(own, own)])
    return np.asarray(cov)


def _effects(objective: MarginalObjective, outer: Floats, given: Conditional) -> tuple[LevelEffects, ...]:
    """Return each grouped term's effects in its own units, with their slopes in the reported parameters."""
    split, k = objective.integral.split, len(given.slopes)
    terms = list(zip(split.grouped, split.spans, objective.spread_places, strict=False))
    first = split.free.shape[1]

    # The slopes of the model's coordinates, and then of the spreads', in the reported parameters.
    inverse = np.zeros((k + sum(spread.size for spread in split.grouped), len(objective.names)))
    inverse[:k, objective.model_places] = _left_inverse(objective.model.report(given.point[None])[1][0])
    for spread, span, places in terms:
        own = slice(k + span.start - first, k + span.stop - first)
        inverse[own, places] = _left_inverse(spread.report(outer[span])[1], is_singular=not outer[span].all())

    effects = []
    for (spread, span, _), levels in zip(terms, given.levels, strict=True):
        root, (count, q) = spread.reported_root(outer[span]), levels.modes.shape
        slopes = levels.slopes.reshape(count, -1) @ np.kron(root.T, inverse[:k])
        slopes += levels.drifts.reshape(count, -1) @ np.kron(spread.unit * spread.frame.T, inverse[k:])
        covariances = levels.covariances.reshape(count, -1) @ np.kron(root.T, root.T)
        effects.append(
            LevelEffects(levels.modes @ root.T, covariances.reshape(-1, q, q), slopes.reshape(count, q, -1), root)
        )
    return tuple(effects)


def _left_inverse(jacobian: Floats, is_singular: bool = False) -> Floats:
    """Return the inverse of a Jacobian whose rows have any units, and are 0 for what is held."""
    sizes = abs(jacobian).max(axis=1)
    moves = sizes > 0
    scaled = jacobian[moves] / sizes[moves, None]
    is_regular = len(scaled) == jacobian.shape[1] and not is_singular
    inverse = np.zeros(jacobian.T.shape)
    inverse[:, moves] = (np.linalg.inv(scaled) if is_regular else np.linalg.pinv(scaled)) / sizes[moves]
    return inverse
