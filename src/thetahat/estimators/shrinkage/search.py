"""The search in one group: from the model's starts to a mode with its errors, or to the reason why there is none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.shrinkage import lasso
from thetahat.estimators.shrinkage.ascent import Ascent, Peak, nuisance_slopes
from thetahat.estimators.shrinkage.quadratic import Quadratic, Shrinker
from thetahat.estimators.shrinkage.ridge import Ridge
from thetahat.families.matrices import scaled_eigh
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Objective, Packed, packed, value_of
from thetahat.models.regression import RegressionModel
from thetahat.models.separation import SEPARATION
from thetahat.optimize.estimates import Status
from thetahat.optimize.verdict import find_maximum
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from collections.abc import Iterator

    from thetahat.estimators.bayes.priors import Prior
    from thetahat.estimators.shrinkage.roles import Roles
    from thetahat.families.limits import Limit

COLLINEAR = 1e-11  # the least eigenvalue of the unpenalised coordinates' information, as correlations
ROUGH = 1e-2  # the tolerance on a subsample
LEAST_NOISE = 1e-6  # a Gaussian's sd, as a share of where it started, below which the fit is exact
UNSETTLED = "The search for the strength of the prior did not settle. Try fewer terms, or a simpler family."
EXACT = "The formula fits every row all but exactly. The sd and the errors are only upper limits."
NO_ROWS_LEFT = "The terms without a prior use up all the rows, so none is left to tell the sd. Drop some terms."


class Found(NamedTuple):
    """One group's result, in the model's k coordinates. Without a maximum it has no errors."""

    status: Status
    message: str
    point: Floats
    loglik: float = np.nan
    cov: Floats | None = None  # (k, k)
    for_predictions: tuple[Floats, Floats] | None = None  # their point and its covariance, if these are others
    edf: Floats | None = None  # of each of the roles' blocks
    prior_scales: Floats | None = None  # of each block: its normal prior's sd, or its Laplace prior's scale
    score: float = -np.inf  # the log-likelihood less the edf, which tells whether a limit is as good


@dataclass(frozen=True, eq=False)
class Search:
    """How each group is searched. It holds no rows, so it can be sent to where they lie.

    Attributes:
        roles: Of the model's coordinates.
        prior: The part that the user gave in full.
        is_lasso: Whether the learnt part is a lasso, and not Gaussian.
        is_gaussian: Whether the model is a Gaussian linear one with an unknown sd, and no given prior.
    """

    roles: Roles
    prior: Prior
    is_lasso: bool
    is_gaussian: bool

    def in_part(self, model: Likelihood, groups: Ints, starts: Floats) -> dict[int, Found]:
        """Search a model that has these groups alone, and so numbers them from 0. `starts` are of all groups."""
        return {group: self.run(model, own, starts[:, group]) for own, group in enumerate(groups.tolist())}

    def run(self, model: Likelihood, group: int, starts: Floats) -> Found:
        """Return the result in one group, given its starts as (starts, columns)."""
        if self.is_gaussian and model.n[group] <= len(self.roles.flat):
            return Found(Status.NO_MAXIMUM, NO_ROWS_LEFT, starts[0])
        start = self._best_start(model, group, starts)
        found, peak = self._from(model, group, start)
        if found is not None:
            return found

        # The general search, with the strengths held, either names the trouble or finds a better start.
        precision = np.full(len(self.roles.penalised), model.n[group] / 10) if peak is None else peak.held_precision
        held = find_maximum(_Held(model, self.prior, self.roles.penalised, precision), np.array([group]))
        assert held.points is not None
        score = -np.inf if peak is None else peak.value - peak.mode.edf.sum()
        if held.status[group] > Status.BOUNDARY:
            assert held.messages is not None
            return Found(Status(held.status[group]), held.messages[group], start, score=score)
        found, _ = self._from(model, group, held.points[group])
        return found or Found(Status.NOT_CONVERGED, UNSETTLED, start, score=score)

    def _best_start(self, model: Likelihood, group: int, starts: Floats) -> Floats:
        groups = np.array([group])
        if model.mixture is not None:  # whose components only its own search can tell apart
            precision = np.ones(len(self.roles.penalised))
            points = find_maximum(_Held(model, self.prior, self.roles.penalised, precision), groups).points
            return starts[0] if points is None or not np.isfinite(points[group]).all() else points[group]
        if len(starts) == 1 or self.is_gaussian:
            return starts[0]
        values = value_of((model.thinned() or model).sums(starts, groups.repeat(len(starts))))
        return starts[np.argmax(np.where(np.isfinite(values), values, -np.inf))]

    def _ascent(self, model: Likelihood, group: int) -> Ascent:
        assert isinstance(model, RegressionModel)
        objective = model if self.prior.is_flat else Penalised(model, self.prior)
        return Ascent(model, objective, group, self.roles, int(model.sample.rows.sizes[group]), self.is_gaussian)

    def _from(self, model: Likelihood, group: int, start: Floats) -> tuple[Found | None, Peak | None]:
        """Return the result if a climb from here ends at a maximum, and where it ended."""
        ascent = self._ascent(model, group)
        if not self.is_gaussian and not self.is_lasso and (thin := model.thinned()) is not None:
            rough = self._ascent(thin, group).climb(start, Ridge(), ROUGH)
            start = rough.point if rough is not None and rough.is_settled and not rough.is_running_off else start
        first = ascent.expand(start)
        if first is None or not _is_identified(first):
            return None, None
        shrinker: Shrinker
        try:
            shrinker, near = lasso.tuned(ascent, first) if self.is_lasso else (Ridge(), start)
            peak = ascent.climb(near, shrinker)
        except np.linalg.LinAlgError:  # the search has strayed to where rounding spoils the information
            return None, None
        if peak is None or not peak.is_settled or peak.is_running_off or not _is_identified(peak.quadratic):
            return None, peak
        if not np.isfinite(peak.scale):
            return Found(Status.NO_MAXIMUM, NO_ROWS_LEFT, start), peak
        is_exact = self.is_gaussian and (peak.point - start)[self.roles.nuisance[0]] < np.log(LEAST_NOISE)
        if is_exact:
            shrinker = shrinker if self.is_lasso else Ridge()
            peak = ascent.exact_fit(first, shrinker)
        verdict = (Status.BOUNDARY, EXACT) if is_exact else (Status.CONVERGED, "")

        point = self.roles.model_points(peak.point)
        loglik = peak.value if self.prior.is_flat else float(model.sums(point[None], np.array([group]))[0, 0])
        errors = shrinker.uncertainty()
        cov = _covariance(peak, shrinker, errors.cov)
        for_predictions = None
        if (mean := ascent.posterior_mean(peak, shrinker)) is not None or errors.predictive_cov is not None:
            own_cov = cov if errors.predictive_cov is None else _covariance(peak, shrinker, errors.predictive_cov)
            for_predictions = point if mean is None else mean, own_cov
        return Found(*verdict, point, loglik, cov, for_predictions, peak.mode.edf, peak.prior_scales), peak


def _is_identified(quadratic: Quadratic) -> bool:
    """Return whether the data determines the coordinates that have no learnt prior."""
    flat = quadratic.roles.flat
    information = quadratic.information[np.ix_(flat, flat)]
    return bool(information.diagonal().all() and abs(scaled_eigh(information).eigenvalues).min(initial=1) > COLLINEAR)


def _covariance(peak: Peak, shrinker: Shrinker, of_penalised: Floats) -> Floats:
    """Return the covariance of all the coordinates, from that of the penalised ones with the nuisances held."""
    quadratic = peak.quadratic
    cov, nuisance = quadratic.covariance(of_penalised), quadratic.roles.nuisance
    if quadratic.across is not None:
        plain = quadratic.covariance(shrinker.covariance())
        cov += quadratic.coupling_gain(plain) @ plain - plain
    if quadratic.is_gaussian:
        cov *= peak.scale
        cov[nuisance, nuisance] = 1 / (2 * (quadratic.n - len(quadratic.roles.flat) - peak.mode.edf.sum()))
    elif len(nuisance):
        slopes, curvature = nuisance_slopes(quadratic, cov)
        cov += slopes @ np.linalg.solve(curvature, slopes.T)
    return quadratic.roles.mixed(cov)


class _Held(Penalised):
    """A likelihood under its given prior, and normal priors of this `precision` on the coordinates at `places`."""

    def __init__(self, model: Likelihood, prior: Prior, places: Ints, precision: Floats) -> None:
        super().__init__(model, prior)
        self.advice = SEPARATION + "." if model.family.support.whole else model.advice
        self._places, self._precision = places, precision

    def sums(self, points: Floats, groups: Ints) -> Packed:
        precision = np.zeros(self.size)
        precision[self._places] = self._precision
        pull = points[:, : self.size] * precision
        hessians = np.broadcast_to(np.diag(precision), (len(points), self.size, self.size))
        return super().sums(points, groups) - packed(np.vecdot(pull, points[:, : self.size]) / 2, pull, hessians)

    def with_likelihood(self, likelihood: Objective) -> _Held:
        return _Held(super().with_likelihood(likelihood).model, self.prior, self._places, self._precision)

    def thinned(self) -> _Held | None:
        return None if (thin := self.model.thinned()) is None else self.with_likelihood(thin)

    def limits(self) -> Iterator[tuple[Limit, Penalised]]:
        return iter(())  # each learns its own strengths

    def apart(self, groups: Ints) -> None:
        return None

    def causes(self, groups: Ints) -> np.ndarray:
        return Likelihood.causes(self.model, groups)  # more coefficients than rows is none
