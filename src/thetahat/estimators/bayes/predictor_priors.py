"""The default prior of a linear predictor: a normal on its values, and so free of the origin, units and coding of its
columns.

It says that the predictor lies within a few units of its average at the rows that decide the fit. A row counts by its
leverage, as in the pseudo-observations of Firth (1993). Leverages add up to the number of coefficients, so the prior is
worth less than one row for each coefficient, however many rows there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.estimators.bayes.mode import rounded
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.priors import PredictorPrior, Prior
from thetahat.kernels.calculus import derivative
from thetahat.kernels.kernel import kernel_of
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.blockwise import additive
from thetahat.models.layout import Block, each_block
from thetahat.models.objective import definite
from thetahat.models.regression import RegressionModel
from thetahat.optimize.newton import Runs, maximize

LOOSE, TIGHT = 1e5, 1e-4  # multiples of the prior's width that leave the slopes free, and that hold them at 0
NARROWER = (100.0, 10.0, 1.0)  # those between
EXTREME = 4.0  # a predictor's variance in all rows over that in the rows that inform it, as under separation
CLEAR = 50.0  # a Wald statistic above which the data leaves no doubt of the slopes' size
USUAL_VARIANCE = 1.0  # of a predictor among the rows that inform it
DYING = 0.02  # a variance below which it must not fall further
STEP, MOST_STEPS = 1.5, 30  # by which the slopes are multiplied
PLAUSIBLE = 2.0  # how far the log-likelihood may fall for coefficients that the data still allows
NEGLIGIBLE = 1e-11  # an eigenvalue of a matrix whose diagonal is about 1
LEAST_CURVATURE = 1e-15  # in any direction, as a share of that in all
BLOCK_CELLS = 2**20


class Predictor(NamedTuple):
    """What the prior says of one parameter's predictor, on the scale of its link."""

    name: str
    width: float  # the sd of its values about their average
    centre: np.ndarray | float = 0.0  # of the average, for each group
    centre_sd: np.ndarray | float = np.inf  # infinite where the average has a flat prior


def with_predictor_priors(
    prior: Prior, model: RegressionModel, predictors: Sequence[Predictor], groups: np.ndarray
) -> Prior:
    """Return `prior` with a normal for each of the `predictors`, worked out for the given groups."""
    groups = groups[model.n[groups] > 0]
    if not (predictors and len(groups)):
        return prior
    model, grams = _fewest_rows(model, predictors, groups)
    points = _pilot_fit(prior, model, predictors, grams, groups)
    normals = []
    for predictor, gram in zip(predictors, grams, strict=True):
        weighted = _weighted_by_leverage(model, predictor.name, gram, points, groups)
        normals.append(_normal(prior, model, predictor, weighted, gram, groups))
    return replace(prior, predictors=normals)


def _fewest_rows(
    model: RegressionModel, predictors: Sequence[Predictor], groups: np.ndarray
) -> tuple[RegressionModel, list[np.ndarray]]:
    """Return the model of the smallest subsample that misses no rare level, and each predictor's Gram matrix there."""
    models = [model]
    while (thinner := models[-1].thinned()) is not None:
        models.append(thinner)
    for candidate in reversed(models):
        grams = [_gram(candidate, predictor.name, groups) for predictor in predictors]
        if not any(_directions(gram[:, 1:, 1:])[1].any() for gram in grams):
            break
    return candidate, grams


def _pilot_fit(
    prior: Prior, model: RegressionModel, predictors: Sequence[Predictor], grams: list[np.ndarray], groups: np.ndarray
) -> np.ndarray:
    """Return the coordinates at which leverages are taken. With ample data they maximise the likelihood.

    Otherwise the slopes are scaled towards a usual size, as far as the data allows. Slopes that are too large, as under
    separation, would make the prior too wide. Slopes that are too small would leave a row far out with the leverage to
    rule out larger slopes that it agrees with.
    """

    def widened(factor: float) -> list[PredictorPrior]:
        return [
            _normal(prior, model, predictor._replace(width=factor * predictor.width), gram, gram, groups)
            for predictor, gram in zip(predictors, grams, strict=True)
        ]

    def maximise(factor: float) -> Runs:
        target = Penalised(model, replace(rounded(prior), predictors=widened(factor)), of_coordinates=True)
        runs = maximize(target.sums, model.starts(groups), groups, model.n, model.reach, model.most_steps)
        return runs.highest(runs.value)

    def variance_at(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        informed = [_gram(model, predictor.name, groups, points) for predictor in predictors]
        return _variance(model, predictors, informed, points)

    points = maximise(LOOSE).points.copy()
    variance, wald = variance_at(points)
    is_extreme = _variance(model, predictors, grams, points)[0] > EXTREME * variance
    if not (is_in_doubt := is_extreme | ~(wald > CLEAR)).any():
        return points
    least = model.sums(points, groups)[:, 0] - PLAUSIBLE

    # First the most modest slopes that are plausible.
    is_moving = is_in_doubt.copy()
    for factor in NARROWER:
        candidates = maximise(factor).points
        is_moving &= model.sums(candidates, groups)[:, 0] > least
        points[is_moving] = candidates[is_moving]

    # Then larger ones, up to the usual variance. It dies away where they only separate a level.
    without_slopes, variance, is_moving = maximise(TIGHT).points, variance_at(points)[0], is_in_doubt.copy()
    for _ in range(MOST_STEPS):
        if not (is_moving := is_moving & (variance < USUAL_VARIANCE)).any():
            break
        candidates = without_slopes + STEP * (points - without_slopes)
        found = variance_at(candidates)[0]
        is_moving &= (model.sums(candidates, groups)[:, 0] > least) & (found > np.minimum(variance, DYING))
        points[is_moving], variance[is_moving] = candidates[is_moving], found[is_moving]
    return points


def _variance(
    model: RegressionModel, predictors: Sequence[Predictor], grams: list[np.ndarray], points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest variance of a predictor at `points`, under the weights of its Gram matrix; and the largest
    such sum of squares. With rows weighted by their information, that is the Wald statistic of the slopes."""
    variances, squares = [], []
    for predictor, gram in zip(predictors, grams, strict=True):
        own, total = points[:, _span(model, predictor.name)], gram[:, 0, 0]
        about_zero = np.einsum("ga,gab,gb->g", own, gram[:, 1:, 1:], own)
        squares.append(about_zero - np.vecdot(own, gram[:, 0, 1:]) ** 2 / total)
        variances.append(squares[-1] / total)
    return np.max(variances, axis=0), np.max(squares, axis=0)


def _span(model: RegressionModel, name: str) -> slice:
    return model.layout.span(model.coordinates.free.index(name))


def _weighted_by_leverage(
    model: RegressionModel, name: str, gram: np.ndarray, points: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the predictor's Gram matrix with each row weighted by its leverage at `points`."""
    informed = _gram(model, name, groups, points)
    axes, is_unseen = _directions(gram[:, 1:, 1:])
    axes = axes * ~is_unseen[:, None]
    curvature = axes.mT @ informed[:, 1:, 1:] @ axes
    least = LEAST_CURVATURE * curvature.trace(axis1=1, axis2=2) + np.finfo(float).tiny ** 0.5
    return _gram(model, name, groups, points, axes @ np.linalg.inv(definite(curvature, least)) @ axes.mT)


def _directions(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return axes, as columns, that make each Gram matrix the identity; and which of them move no row's predictor."""
    size = np.sqrt(gram.diagonal(axis1=1, axis2=2))
    size = np.where(size > 0, size, 1)
    values, vectors = np.linalg.eigh(gram / size[:, None] / size[..., None])
    is_unseen = values < NEGLIGIBLE
    return vectors / size[..., None] / np.sqrt(np.where(is_unseen, 1, values))[:, None], is_unseen


@additive
def _gram(
    model: RegressionModel,
    name: str,
    groups: np.ndarray,
    points: np.ndarray | None = None,
    cov: np.ndarray | None = None,
) -> np.ndarray:
    """Return Σ w·x·xᵀ for each group, where x is a 1 followed by a row's columns in the predictor of `name`.

    w is the row's own weight. With `points` it is multiplied by the row's information, and with `cov` by its leverage.
    """
    size = 1 + model.bases[name].size
    total = np.zeros((len(groups), size, size))
    for block, columns, weights, row_information in _blocks(model, name, groups, points):
        weights = weights * row_information
        if cov is not None:
            weights = weights * np.vecdot(block.times(columns[:, None], cov)[:, 0], columns)
        extended = np.column_stack([np.ones(len(columns)), columns])[:, None]
        total[block.problems] += block.products(extended, weights[:, None, None] * extended)
    return total


def _blocks(
    model: RegressionModel, name: str, groups: np.ndarray, points: np.ndarray | None
) -> Iterator[tuple[Block, np.ndarray, np.ndarray, np.ndarray | float]]:
    """Yield blocks of rows with their columns, their weights, and their information on the predictor (or 1)."""
    coordinates, basis = model.coordinates, model.bases[name]
    eta = coordinates.etas[coordinates.free.index(name)]
    cells_in_a_row = basis.size if len(groups) == 1 else basis.size**2
    for kind, rows, sign in model.parts:
        if sign < 0:  # a truncation window, whose row is in another part
            continue
        names, weights = model.column_names(rows), rows.weights
        for block in each_block(rows, groups, 1 + BLOCK_CELLS // cells_in_a_row):
            row_information: np.ndarray | float = 1.0
            if points is not None:
                curvature = derivative(derivative(coordinates.log_probability(kind, names), eta), eta)
                kernel = kernel_of((curvature,), (*coordinates.columns, *names), (), coordinates.absorbing)
                at, others = model.at_rows(rows, block, points)
                row_information = np.nan_to_num(abs(kernel(*at.T, *others.values())[0]), posinf=0)
            yield block, basis.expanded(np.r_[block.table_rows]), weights[block.rows], row_information


def _normal(
    prior: Prior,
    model: RegressionModel,
    predictor: Predictor,
    weighted: np.ndarray,
    gram: np.ndarray,
    groups: np.ndarray,
) -> PredictorPrior:
    """Return the predictor's prior under one weighting of the rows, conditional on the coefficients that have a prior
    of their own. `gram` tells which directions no row moves."""
    basis, count = model.bases[predictor.name], len(model.n)
    centre, centre_sd = (np.broadcast_to(each, count)[groups] for each in (predictor.centre, predictor.centre_sd))

    # Weights that add up to the number of coefficients give a typical row's predictor the sd `width`.
    axes, is_unseen = _directions(gram[:, 1:, 1:])
    rank = np.count_nonzero(~is_unseen, axis=1)[:, None, None]
    moments = weighted / np.fmax(weighted[:, :1, :1], np.finfo(float).tiny)
    average, squares = moments[:, 1:, :1], moments[:, 1:, 1:]
    unseen = np.linalg.qr(axes).Q * is_unseen[:, None]  # they come first, so orthogonalising keeps their span
    filled = (rank * squares + unseen @ unseen.mT) / predictor.width**2
    precision = filled + (1 / centre_sd[:, None, None] ** 2 - rank / predictor.width**2) * average * average.mT
    pull = average * (centre / centre_sd**2)[:, None, None]

    # Axes that move only the coefficients without a prior, scaled so that a flat direction can be told from rounding.
    places = np.array([model.names.index(title) for title in model.titles(predictor.name)])
    is_open = ~np.isin(places, [place for term in prior.terms for place in term.places])
    moves, triangle = np.linalg.qr(np.linalg.inv(basis.to_coefficients)[:, is_open])
    whitening = _directions(moves.T @ filled @ moves)[0]
    values, vectors = np.linalg.eigh(whitening.mT @ moves.T @ precision @ moves @ whitening)
    is_flat = values < NEGLIGIBLE**0.5 * np.isinf(centre_sd)[:, None]
    to_moves = whitening @ vectors / np.sqrt(np.where(is_flat, np.inf, values))[:, None]
    root = (moves @ to_moves).mT @ precision
    target = ((moves @ to_moves).mT @ pull)[..., 0]
    log_constant = (
        np.log(abs(triangle.diagonal())).sum() - np.linalg.slogdet(to_moves)[1] - len(triangle) * LOG_SQRT_2PI
    )

    def for_every_group(own: np.ndarray) -> np.ndarray:
        every = np.zeros((count, *own.shape[1:]))
        every[groups] = own
        return every

    levels = [at for at in basis.design.unity if is_open[at]] or np.flatnonzero(is_open)
    return PredictorPrior(
        places=places[is_open].tolist(),
        improper=places[levels].tolist() if is_flat.any() else [],
        span=_span(model, predictor.name),
        root=for_every_group(root),
        target=for_every_group(target),
        log_constant=for_every_group(np.where(is_flat.any(axis=1), 0, log_constant)),
    )
