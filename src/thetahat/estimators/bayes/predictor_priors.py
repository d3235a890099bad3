"""The default prior of a linear predictor: a normal on its values, free of the origin, units and coding of its columns.

It says that the predictor lies within a few units of its average at the rows that decide the fit. A row counts by its
leverage, as in the pseudo-observations of Firth (1993). Leverages add up to the number of coefficients, so the prior is
worth less than one row for each coefficient, however many rows there are.

Leverages depend on the coefficients, so there are three steps: a pilot fit, the Gram matrix of the columns under the
leverages there, and the normal whose precision is that matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators.bayes import predictor_grams
from thetahat.estimators.bayes.label_priors import for_all_labels
from thetahat.estimators.bayes.mode import rounded
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.predictor_grams import NEGLIGIBLE, Gram, directions
from thetahat.estimators.bayes.priors import PredictorPrior, Prior
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.objective import value_of
from thetahat.optimize.newton import maximize
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.models.regression import RegressionModel

LOOSE, TIGHT = 1e5, 1e-4  # multiples of the prior's width that leave the slopes free, and that hold them at 0
NARROWER = (100.0, 10.0, 1.0)  # those between
EXTREME = 4.0  # a predictor's variance in all rows over that in the rows that inform it, as under separation
CLEAR = 50.0  # a Wald statistic above which the data leaves no doubt of the slopes' size
USUAL_VARIANCE = 1.0  # of a predictor among the rows that inform it
DYING = 0.02  # a variance below which it must not fall further
GROWTH, MOST_STEPS = 1.5, 30  # by which the slopes are multiplied, and how often
PLAUSIBLE = 2.0  # how far the log-likelihood may fall for coefficients that the data still allows


class Predictor(NamedTuple):
    """What the prior says of one parameter's predictor, on the scale of its link."""

    name: str
    width: float  # the sd of its values about their average
    centre: Numbers = 0.0  # of the average, for each group
    centre_sd: Numbers = np.inf  # infinite where the average has a flat prior
    copies: int = 1  # in a softmax, the first predictor stands for those of all the labels


def with_predictor_priors(prior: Prior, model: RegressionModel, predictors: Sequence[Predictor], groups: Ints) -> Prior:
    """Return `prior` with a normal for each of the `predictors`, worked out for the given groups."""
    groups = groups[model.n[groups] > 0]
    if not (predictors and len(groups)):
        return prior
    model, grams = _smallest_subsample(model, predictors, groups)
    points = _PilotFit(prior, model, predictors, grams, groups).points()
    normals = []
    for predictor, gram in zip(predictors, grams, strict=True):
        weighted = predictor_grams.by_leverage(model, predictor.name, groups, points, gram)
        normals.append(_normal_prior(prior, model, predictor, weighted, gram, groups))
    return replace(prior, predictors=normals)


def _smallest_subsample(
    model: RegressionModel, predictors: Sequence[Predictor], groups: Ints
) -> tuple[RegressionModel, list[Gram]]:
    """Return the model of the smallest subsample that misses no rare level, and each predictor's Gram matrix there."""
    models = [model]
    while (thinner := models[-1].thinned()) is not None:
        models.append(thinner)
    for candidate in reversed(models):
        grams = [predictor_grams.by_weight(candidate, predictor.name, groups) for predictor in predictors]
        if not any(directions(gram.products).is_null.any() for gram in grams):
            break
    return candidate, grams


def _span(model: RegressionModel, name: str) -> slice:
    """Return where the coordinates of a parameter's predictor lie in a point."""
    return model.layout.span(model.coordinates.free.index(name))


def _mean_offset(model: RegressionModel, name: str) -> Numbers:
    """Return each group's average offset, which the coefficients need not supply."""
    offset, rows = model.bases[name].design.offset, model.sample.subsample.rows
    if offset is None:
        return 0.0
    return rows.replacing(offset=offset[rows["row"].astype(np.intp)]).total("offset") / rows.n


class _Spread(NamedTuple):
    """How much the predictors vary over each group's rows. Each number is the largest among the predictors."""

    variance: Floats
    squares: Floats  # about the mean; with rows weighted by their information, this is the slopes' Wald statistic


@dataclass
class _PilotFit:
    """The search for the coordinates at which leverages are taken. Arrays have a first axis of `groups`."""

    prior: Prior
    model: RegressionModel
    predictors: Sequence[Predictor]
    grams: list[Gram]  # one for each predictor, with the rows' own weights
    groups: Ints

    def points(self) -> Floats:
        """Return the coordinates. With ample data they maximise the likelihood.

        Otherwise the slopes are scaled towards a usual size, as far as the data allows. Slopes that are too large, as
        under separation, would make the prior too wide. Slopes that are too small would leave a row far out with the
        leverage to rule out larger slopes that it agrees with.
        """
        points = self._mode(LOOSE).copy()
        informed = self._informed_spread(points)
        is_extreme = self._spread(self.grams, points).variance > EXTREME * informed.variance
        is_in_doubt = is_extreme | ~(informed.squares > CLEAR)
        if is_in_doubt.any():
            least_loglik = self._loglik(points) - PLAUSIBLE
            self._shrink_slopes(points, is_in_doubt, least_loglik)
            self._grow_slopes(points, is_in_doubt, least_loglik)
        return points

    def _shrink_slopes(self, points: Floats, is_moving: Bools, least_loglik: Floats) -> None:
        """Move some groups' points, in place, to the most modest slopes that are plausible."""
        for factor in NARROWER:
            candidates = self._mode(factor)
            is_moving = is_moving & (self._loglik(candidates) > least_loglik)
            points[is_moving] = candidates[is_moving]

    def _grow_slopes(self, points: Floats, is_moving: Bools, least_loglik: Floats) -> None:
        """Scale some groups' slopes up, in place, while they are plausible and the variance is below the usual."""
        without_slopes = self._mode(TIGHT)
        variance = self._informed_spread(points).variance
        for _ in range(MOST_STEPS):
            is_moving = is_moving & (variance < USUAL_VARIANCE)
            if not is_moving.any():
                break
            candidates = without_slopes + GROWTH * (points - without_slopes)
            new_variance = self._informed_spread(candidates).variance
            is_alive = new_variance > np.minimum(variance, DYING)  # it dies away where slopes only separate a level
            is_moving &= is_alive & (self._loglik(candidates) > least_loglik)
            points[is_moving] = candidates[is_moving]
            variance[is_moving] = new_variance[is_moving]

    def _mode(self, factor: float) -> Floats:
        """Return the mode under normal priors that count all rows alike, and are `factor` times the usual width."""
        model, normals = self.model, []
        for predictor, gram in zip(self.predictors, self.grams, strict=True):
            widened = predictor._replace(width=factor * predictor.width)
            normals.append(_normal_prior(self.prior, model, widened, gram, gram, self.groups))
        target = Penalised(model, replace(rounded(self.prior), predictors=normals), of_coordinates=True)
        runs = maximize(target.sums, model.starts(self.groups), self.groups, model.n, model.reach, model.most_steps)
        return runs.highest(runs.value).points

    def _loglik(self, points: Floats) -> Floats:
        return value_of(self.model.sums(points, self.groups))

    def _informed_spread(self, points: Floats) -> _Spread:
        """Return the spread at `points` among the rows that inform each predictor."""
        names = [predictor.name for predictor in self.predictors]
        grams = [predictor_grams.by_information(self.model, name, self.groups, points) for name in names]
        return self._spread(grams, points)

    def _spread(self, grams: list[Gram], points: Floats) -> _Spread:
        """Return the spread at `points`, under the weights of each predictor's Gram matrix."""
        squares = np.array(
            [self._squares(predictor, gram, points) for predictor, gram in zip(self.predictors, grams, strict=True)]
        )
        variances = squares / np.array([gram.weight for gram in grams])
        return _Spread(variances.max(axis=0), squares.max(axis=0))

    def _squares(self, predictor: Predictor, gram: Gram, points: Floats) -> Floats:
        """Return a predictor's squares about its mean. In a softmax they are the average over all pairs of labels."""
        if predictor.copies == 1:
            return gram.squares_about_mean(points[:, _span(self.model, predictor.name)])
        by_label = np.array(np.split(points[:, : self.model.size], predictor.copies, axis=1))
        by_label = np.concatenate([0 * by_label[:1], by_label])
        centred = by_label - by_label.mean(axis=0)
        return 2 * np.sum([gram.squares_about_mean(each) for each in centred], axis=0) / predictor.copies


class _Quadratic(NamedTuple):
    """The log density linear·θ − θᵀ·precision·θ/2 of a predictor's m coordinates θ, for each group."""

    precision: Floats  # (groups, m, m); singular if the average has a flat prior
    linear: Floats  # (groups, m, 1)
    yardstick: Floats  # a precision of the same size that is never singular, against which flatness is judged


def _quadratic(width: float, centre: Floats, centre_sd: Floats, weighted: Gram, plain: Gram) -> _Quadratic:
    """Return the normal that says two things, of the predictor's values under the weights of `weighted`.

    Their average is within `centre_sd` of `centre`, and a typical one is within `width` of that average.
    """
    total_weight = np.fmax(weighted.weight, np.finfo(float).tiny)[:, None, None]
    mean_row = weighted.sums[..., None] / total_weight
    second_moment = weighted.products / total_weight

    # A direction that moves no row gets the same width. Those come first, so orthogonalising keeps their span.
    axes, is_null = directions(plain.products)
    null_axes = np.linalg.qr(axes).Q * is_null[:, None]
    # Weights that add up to the number of coefficients give a typical row's predictor the sd `width`.
    rank = np.count_nonzero(~is_null, axis=1)[:, None, None]
    about_zero = (rank * second_moment + null_axes @ null_axes.mT) / width**2

    # Take out what that says of the average, and put in the average's own prior.
    change_for_average = 1 / centre_sd[:, None, None] ** 2 - rank / width**2
    precision = about_zero + change_for_average * mean_row * mean_row.mT
    linear = mean_row * (centre / centre_sd**2)[:, None, None]
    return _Quadratic(precision, linear, about_zero)


def _normal_prior(
    prior: Prior, model: RegressionModel, predictor: Predictor, weighted: Gram, plain: Gram, groups: Ints
) -> PredictorPrior:
    """Return a predictor's prior under one weighting of the rows, given the coefficients that have a prior already.

    `plain` has the rows' own weights, and tells which directions no row moves.
    """
    basis, group_count = model.bases[predictor.name], len(model.n)
    centre = np.broadcast_to(predictor.centre - _mean_offset(model, predictor.name), group_count)[groups]
    centre_sd = np.broadcast_to(predictor.centre_sd, group_count)[groups]
    quadratic = _quadratic(predictor.width, centre, centre_sd, weighted, plain)

    # The orthonormal directions that move only the open coefficients, which are those without a prior.
    places = np.array([model.names.index(title) for title in model.titles(predictor.name)])
    is_open = ~np.isin(places, list(prior.covered))
    open_axes, triangle = np.linalg.qr(np.linalg.inv(basis.to_coefficients)[:, is_open])

    # Standardise the normal along them. Against the yardstick, a flat direction can be told from rounding.
    whitening = directions(open_axes.T @ quadratic.yardstick @ open_axes).axes
    eigenvalues, eigenvectors = np.linalg.eigh(whitening.mT @ open_axes.T @ quadratic.precision @ open_axes @ whitening)
    is_flat = eigenvalues < np.where(np.isinf(centre_sd), NEGLIGIBLE**0.5, 0)[:, None]
    cov_root = whitening @ eigenvectors / np.sqrt(np.where(is_flat, np.inf, eigenvalues))[:, None]
    standardising = (open_axes @ cov_root).mT

    log_jacobian = np.log(abs(triangle.diagonal())).sum()  # from the open coefficients to those directions
    log_constant = log_jacobian - np.linalg.slogdet(cov_root)[1] - len(triangle) * LOG_SQRT_2PI

    def for_every_group(values: Floats) -> Floats:
        every = np.zeros((group_count, *values.shape[1:]))
        every[groups] = values
        return every

    # A flat average is blamed on the intercept, or on the levels that stand in for one.
    carriers = [at for at in basis.design.unity if is_open[at]] or np.flatnonzero(is_open)
    normal = PredictorPrior(
        places=places[is_open].tolist(),
        improper=places[carriers].tolist() if is_flat.any() else [],
        span=_span(model, predictor.name),
        root=for_every_group(standardising @ quadratic.precision),
        target=for_every_group((standardising @ quadratic.linear)[..., 0]),
        log_constant=for_every_group(np.where(is_flat.any(axis=1), 0, log_constant)),
        average_row=for_every_group(np.nan_to_num(weighted.sums / weighted.weight[:, None])),
    )
    return normal if predictor.copies == 1 else for_all_labels(normal, predictor.copies)
