"""Gaussian regression with one sd. The coefficients minimize the squares, and the sd follows from what is left."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.direct.compensated import residual_sums
from thetahat.families.catalog.normal import normal
from thetahat.families.domains import LOCATION, REAL_LINE, SCALE
from thetahat.families.family import Family
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.blockwise import additive
from thetahat.models.moments import by_precision, model_log_precision
from thetahat.models.objective import information
from thetahat.models.regression import RegressionModel
from thetahat.optimize.covariance import Covariance
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.verdict import find_maximum
from thetahat.typing import Bools, Floats, GroupIndex, Ints, Numbers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

EXACT = "The formula fits every row exactly, so the likelihood grows without bound as sd falls."
TOO_FEW = "The weights add up to too few rows for the divisor N−p."
ROUNDING = 2e-16  # of one value, relative
AFFORDABLE_CELLS = 200_000  # of a design, up to which the last digits are always worth having
MOST_REFINED = 200  # coefficients

_squares = Family(
    "squares",
    {"mean": LOCATION, "sd": SCALE},
    REAL_LINE,
    lambda x, mean, sd: -0.5 * ((x - mean) / sd) ** 2,
    start=lambda s: (s.mean, s.sd),
    single_peak=True,
    mean_of=normal.mean_of,
)


@dataclass(eq=False)
class LeastSquaresCovariance(Covariance):
    """The coefficients' covariance at a provisional sd, rescaled to the estimated one, which is uncorrelated."""

    provisional: Covariance
    sd_ratio: Floats  # estimated over provisional
    sd_error: Floats
    sd_place: int

    def __call__(self, groups: GroupIndex | Ints | Bools) -> Floats:
        matrices = self.provisional(groups) * self.sd_ratio[groups, None, None] ** 2
        matrices[..., self.sd_place, self.sd_place] = self.sd_error[groups] ** 2
        return matrices

    def sparse_root(self) -> csr_array | None:
        if (root := self.provisional.sparse_root()) is None:
            return None
        of_sd = scipy.sparse.csr_array((self.sd_error, ([self.sd_place], [0])), (root.shape[0], 1))
        return scipy.sparse.hstack([root * self.sd_ratio[0], of_sd], format="csr")


def fit_least_squares(gaussian: RegressionModel, debias: bool) -> Estimates:
    """Return each group's coefficients and sd. With `debias` the squares are divided by N − p, and otherwise by N."""
    rows, n = gaussian.sample.rows, gaussian.n
    # The provisional sd only sets what gain counts as none. A curve may leave far less than the response's spread.
    provisional_sd = gaussian.sample.typical.sketch.sd * _root_precision(gaussian) * (1e-3 if gaussian.curves else 1)
    model = _squares_model(gaussian, provisional_sd)
    estimates = find_maximum(model)
    squares = np.maximum(-2 * estimates.loglik, 0) * provisional_sd**2
    if model.is_quadratic:
        _refine(model, estimates, squares, provisional_sd)

    rank = estimates.degrees_of_freedom  # of the mean alone, as this model holds the sd
    leaves_nothing = (squares <= n * (2 * ROUNDING * _largest_value(gaussian)) ** 2) | (rows.sizes <= rank)
    is_exact = leaves_nothing & ((estimates.status == Status.CONVERGED) | (estimates.status == Status.NOT_IDENTIFIED))
    divisor = n - rank if debias else n
    estimates.mark((divisor <= 0) & ~is_exact, Status.NO_MAXIMUM, TOO_FEW)
    estimates.mark(is_exact & (estimates.status == Status.CONVERGED), Status.NO_MAXIMUM, EXACT)

    log_sd_at_maximum = 0.5 * np.log(squares / n)
    estimates.loglik[:] = -n * (log_sd_at_maximum + 0.5 + LOG_SQRT_2PI)
    if "precision" in rows.columns:
        estimates.loglik[:] += model_log_precision(gaussian) / 2
    estimates.loglik[is_exact] = np.inf

    sd = np.where(is_exact, np.nan, np.sqrt(squares / divisor))
    sd_ratio, sd_error = sd / provisional_sd, sd / np.sqrt(2 * n)
    estimates.params["sd"] = sd
    estimates.se = {name: error * sd_ratio for name, error in estimates.se.items()} | {"sd": sd_error}
    estimates.cov = LeastSquaresCovariance(estimates.cov, sd_ratio, sd_error, model.names.index("sd"))
    estimates.free = model.size + 1
    estimates.model = gaussian
    if estimates.points is not None:  # the Gaussian has the same coordinates, with the sd among the free ones
        estimates.points[:, model.size] = log_sd_at_maximum
    return estimates


def _squares_model(gaussian: RegressionModel, sd: Floats) -> RegressionModel:
    """Return the model whose log-likelihood is minus half the sum of squares, in units of each group's `sd`."""
    start = {name: value for name, value in gaussian.start.items() if name != "sd"}
    model = RegressionModel(
        _squares,
        gaussian.sample,
        gaussian.covariates,
        {"sd": sd},
        start,
        gaussian.links,
        gaussian.bases,
        gaussian.curves,
    )
    model.is_quadratic = model.links == {"mean": "identity"}
    return model


def _root_precision(model: RegressionModel) -> Numbers:
    """Return the root of each group's mean precision: how much less a typical row is spread than a single value."""
    rows = model.sample.subsample.rows
    return np.sqrt(rows.total("precision") / rows.n) if "precision" in rows.columns else 1.0


def _largest_value(model: RegressionModel) -> Floats:
    """Return the size of each group's largest response, on the scale of the sd. Rounding is in proportion to it."""
    sketch = model.sample.typical.sketch
    return np.maximum(abs(sketch.min), abs(sketch.max)) * _root_precision(model)


def _refine(model: RegressionModel, estimates: Estimates, squares: Floats, provisional_sd: Floats) -> None:
    """Improve the coefficients and `squares` in place, by iterative refinement with residuals in twice the precision.

    That is done where rounding could show: in a coefficient that is small beside what it is computed from, or in
    squares that are tiny beside the response.
    """
    names = model.titles("mean")
    k = len(names)
    if k >= MOST_REFINED or estimates.points is None:
        return
    coefficients = np.column_stack([estimates.params[name] for name in names])
    provisional_errors = np.column_stack([estimates.se[name] for name in names])
    noise = ROUNDING * (_largest_value(model) / provisional_sd * np.sqrt(model.n))[:, None] * provisional_errors
    is_cheap = len(model.n) == 1 and len(model.sample.rows) * k <= AFFORDABLE_CELLS
    negligible = 1e-12 * abs(coefficients)
    if not is_cheap:  # then what is tiny beside the standard error may stay too
        sd_ratio = np.sqrt(squares / model.n / provisional_sd**2)
        negligible = np.maximum(negligible, 1e-7 * provisional_errors * sd_ratio[:, None])
    groups = np.flatnonzero((noise > negligible).any(axis=1) & (estimates.status == Status.CONVERGED))
    if not len(groups):
        return

    # Solve in the coordinates, since the coefficients' own covariance is singular to rounding where columns are offset.
    points = estimates.points[groups]
    gram = information(model.sums(points, groups), k)
    jacobian = model.report(points)[1][:, :k] / provisional_sd[groups, None, None]
    for _ in range(3 if is_cheap else 1):
        sums = _residual_sums(model, groups, coefficients[groups])
        gradient = jacobian.mT @ sums[:, :-1, None]
        step = np.linalg.solve(gram, gradient)
        coefficients[groups] += (jacobian @ step)[..., 0]
        squares[groups] = np.maximum(sums[:, -1] - (gradient * step).sum(axis=(1, 2)), 0)
    for name, column in zip(names, coefficients.T, strict=True):
        estimates.params[name][groups] = column[groups]


@additive
def _residual_sums(model: RegressionModel, groups: Ints, coefficients: Floats) -> Floats:
    """Return for each group Xᵀ·w·r and then rᵀ·w·r, as (groups, coefficients + 1)."""
    design, rows = model.bases["mean"].design, by_precision(model.sample.rows)
    sums = np.zeros((len(groups), coefficients.shape[1] + 1))
    for place in np.flatnonzero(rows.sizes[groups]):
        sums[place, :-1], sums[place, -1] = residual_sums(design, rows, groups[place], coefficients[place])
    return sums
