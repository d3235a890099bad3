"""Gaussian regression with one sd. The coefficients minimise the squares, and the sd follows from what is left."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.estimators.direct.compensated import residual_sums
from thetahat.families.catalog.normal import normal
from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.blockwise import additive
from thetahat.models.moments import by_precision, model_log_precision
from thetahat.models.objective import information
from thetahat.models.regression import RegressionModel
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status

EXACT = "The formula fits every row exactly, so the likelihood grows without bound as sd falls."
AFFORDABLE = 200_000  # cells of a design, up to which the last digits are always worth having

_squares = Family(
    "squares",
    {"mean": LOCATION, "sd": SCALE},
    REAL_LINE,
    lambda x, mean, sd: -0.5 * ((x - mean) / sd) ** 2,
    start=lambda s: (s.mean, s.sd),
    single_peak=True,
    mean_of=normal.mean_of,
)


def estimate(gaussian: RegressionModel, debias: bool) -> Estimates:
    rows, n = gaussian.sample.rows, gaussian.n
    sketch = gaussian.sample.typical.sketch
    root_precision = _root_precision(gaussian)
    unit = sketch.sd * root_precision * (1e-3 if gaussian.curves else 1)  # only sets what counts as no gain
    start: Mapping[str, Any] = {name: value for name, value in gaussian.start.items() if name != "sd"}
    arguments = (
        gaussian.sample,
        gaussian.covariates,
        {"sd": unit},
        start,
        gaussian.links,
        gaussian.bases,
        gaussian.curves,
    )
    model = RegressionModel(_squares, *arguments)
    model.is_quadratic = model.links == {"mean": "identity"}
    result = verdict.estimate(model)
    squares = np.maximum(-2 * result.loglik, 0) * unit**2
    if model.is_quadratic:
        _polish(model, result, squares, unit)

    rank = result.degrees_of_freedom  # of the mean alone, as this model holds sd
    size = np.maximum(abs(sketch.min), abs(sketch.max)) * root_precision
    exact = np.isin(result.status, (Status.CONVERGED, Status.NOT_IDENTIFIED)) & (
        (squares <= n * (4e-16 * size) ** 2) | (rows.sizes <= rank)
    )
    spare = n - rank * debias
    sd = np.sqrt(squares / spare)
    result.mark((spare <= 0) & ~exact, Status.NO_MAXIMUM, "The weights add up to too few rows for the divisor N−p.")
    result.loglik[:] = -n * (0.5 * np.log(squares / n) + 0.5 + LOG_SQRT_2PI)
    if "precision" in rows.columns:
        result.loglik[:] += model_log_precision(gaussian) / 2
    result.mark(exact & (result.status == Status.CONVERGED), Status.NO_MAXIMUM, EXACT)
    sd[exact], result.loglik[exact] = np.nan, np.inf
    factor, unscaled, at = sd / unit, result.cov, model.names.index("sd")
    se = {name: error * factor for name, error in result.se.items()} | {"sd": sd / np.sqrt(2 * n)}

    def cov(groups: Any) -> np.ndarray:
        matrix = unscaled(groups) * factor[groups, None, None] ** 2
        matrix[..., at, at] = se["sd"][groups] ** 2
        return matrix

    result.params["sd"], result.se, result.cov, result.free = sd, se, cov, model.size + 1
    result.model = gaussian
    if result.points is not None:  # the same coordinates, with the sd among the free ones
        result.points[:, model.size] = 0.5 * np.log(squares / n)
    return result


def _root_precision(model: RegressionModel) -> np.ndarray | float:
    """The root of each group's mean precision: how much less a typical row is spread than a single value."""
    rows = model.sample.subsample.rows
    return np.sqrt(rows.total("precision") / rows.n) if "precision" in rows.columns else 1.0


def _polish(model: RegressionModel, result: Estimates, squares: np.ndarray, unit: np.ndarray) -> None:
    """Refines with residuals in twice the precision, where rounding could show: in a coefficient that is small beside
    what it is computed from, or in squares that are tiny beside the response."""
    rows, sketch, names = model.sample.rows, model.sample.typical.sketch, model.titles("mean")
    values, errors = (np.column_stack([each[name] for name in names]) for each in (result.params, result.se))
    spread = np.maximum(abs(sketch.min), abs(sketch.max)) * _root_precision(model)
    noise = 2e-16 * (spread / unit * np.sqrt(model.n))[:, None] * errors
    cheap = len(model.n) == 1 and len(rows) * len(names) <= AFFORDABLE
    threshold = np.maximum(
        1e-12 * abs(values), 0 if cheap else 1e-7 * errors * np.sqrt(squares / model.n / unit**2)[:, None]
    )
    groups = np.flatnonzero((noise > threshold).any(axis=1) & (result.status == Status.CONVERGED) & (len(names) < 200))
    if not len(groups) or result.points is None:
        return
    # In the coordinates, since the coefficients' own covariance is singular to rounding where columns are offset.
    points, k = result.points[groups], len(names)
    gram, jacobian = (
        information(model.sums(points, groups), k),
        model.report(points)[1][:, :k] / unit[groups, None, None],
    )
    for _ in range(3 if cheap else 1):
        sums = _residual_sums(model, groups, values[groups])
        slope = jacobian.mT @ sums[:, :-1, None]
        step = np.linalg.solve(gram, slope)
        values[groups] += (jacobian @ step)[..., 0]
        squares[groups] = np.maximum(sums[:, -1] - (slope * step).sum(axis=(1, 2)), 0)
    for name, column in zip(names, values.T, strict=True):
        result.params[name][groups] = column[groups]


@additive
def _residual_sums(model: RegressionModel, groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    design, rows = model.bases["mean"].design, by_precision(model.sample.rows)
    sums = np.zeros((len(groups), values.shape[1] + 1))
    for at in np.flatnonzero(rows.sizes[groups]):
        sums[at] = np.append(*residual_sums(design, rows, groups[at], values[at]))
    return sums
