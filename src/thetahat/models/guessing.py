"""Starting points for a regression.

The covariates' effect on the main parameter is taken out of the response, by least squares or by the user's curve. The
family then guesses its parameters from what is left, as it would without covariates.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.sample import Sample
from thetahat.kernels.kernel import Kernel
from thetahat.models.basis import finite_or_zero
from thetahat.models.curve_starts import KEPT, MOST_ROWS, CurveSearch
from thetahat.models.layout import Block, Layout, each_block
from thetahat.models.objective import gradient_of, information
from thetahat.models.plain import PlainModel
from thetahat.models.restarts import RESTARTS, scattered
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.kernels.expr import Expr
    from thetahat.models.basis import Basis
    from thetahat.models.regression import RegressionModel

MANY_ROWS, FEW_COORDINATES = 4096, 50  # with both, a subsample serves


class Guess:
    """The starts of one regression model. It also chooses the frames, which are the constants of its points."""

    def __init__(self, model: RegressionModel) -> None:
        self._model = model
        self._main = model.family.main
        self._main_is_rate = self._main == "rate"  # so that it falls as the response rises
        self._coefficients = model.covariates.predictors.coefficients  # of the curves
        rows = model.sample.typical
        is_small = model.size < FEW_COORDINATES or any(basis.is_penalised for basis in model.bases.values())
        self._rows = rows.thinned() if rows.sizes.max() > MANY_ROWS and is_small else rows

        places = self._rows["row"]
        offsets = {name: basis.design.offset for name, basis in model.bases.items()}
        self._offsets = {name: each[places.astype(np.intp)] for name, each in offsets.items() if each is not None}

        residuals, self._slopes = self._without_covariates()
        residuals = np.where(np.isfinite(residuals), residuals, self._rows["x"])
        sample = Sample(self._rows.replacing(x=residuals, row=None), model.family.support)
        hints = {name: value for name, value in model.start.items() if name not in self._coefficients}
        self._plain = PlainModel(model.family, sample, model.fixed, hints, with_terms=False)

        count = len(model.n)
        first = self._natural(self._plain.starts(np.arange(count)))
        self._frames = {name: self._frame(name, first) for name in model.coordinates.framed}
        self._ones = {name: self._one(basis) for name, basis in model.bases.items()}
        self._cancelling = {  # the coordinates that undo each offset as far as they can, unless the slopes allow for it
            name: -_least_squares(self._rows, model.bases[name], offset)
            for name, offset in self._offsets.items()
            if name != self._main or self._slopes is None
        }
        constants = [*model.fixed.values(), *(each for frame in self._frames.values() for each in frame)]
        self._constants = np.array([np.zeros(count) + each for each in constants]).reshape(-1, count).T

    def starts(self, groups: Ints) -> Floats:
        """Return a start for each of the family's guesses, with the curves' coefficients as the user gave them."""
        plain = self._plain.starts(groups)
        return self._points(plain, groups, np.ones((len(plain), len(self._model.coordinates.free))))

    def restarts(self, groups: Ints) -> Floats:
        """Return the family's restarts, with the curves' coefficients scattered by factors of up to 20."""
        if self._model.curves and self._model.family.single_peak:
            plain = self._plain.starts(groups)[:1].repeat(RESTARTS, axis=0)
        else:
            plain = self._plain.restarts(groups)
        shares = np.array([scattered(column) for column in range(len(self._model.coordinates.free))]).T
        factors = np.exp(np.linspace(0.5, 3, RESTARTS)[:, None] * (2 * shares - 1))
        return self._points(plain, groups, factors)

    def wide_starts(self, groups: Ints) -> Floats:
        """Return starts with the main curve's coefficients found from the data, each in a unit of its own size."""
        model, coordinates = self._model, self._model.coordinates
        start = {name: float(model.start[name]) for name in self._coefficients}
        allowed = model.family.working[self._main].range
        search = CurveSearch(model.curves[self._main], start, tuple(model.covariates.columns), allowed)
        targets = self._targets()
        found = np.stack([self._search_group(search, targets, group) for group in groups], axis=1)

        points = self.starts(groups)[:1].repeat(KEPT, axis=0)
        for name, values in zip(search.names, np.moveaxis(found, 2, 0), strict=True):
            points[..., model.offsets[coordinates.free.index(name)]] = np.sign(values)
            points[..., model.size + coordinates.origin_place(name) + 1] = np.where(values == 0, 1, abs(values))
        points[np.isnan(found).any(axis=2)] = np.nan
        return points

    def _search_group(self, search: CurveSearch, targets: Floats, group: int) -> Floats:
        """Return the best coefficients for a few of one group's rows, as (`KEPT`, coefficients)."""
        rows = self._rows
        own = np.arange(rows.starts[group], rows.ends[group])
        own = own[np.isfinite(targets[own])]
        if not len(own):
            return np.full((KEPT, len(search.names)), np.nan)
        if len(own) > MOST_ROWS:
            own = np.random.default_rng(0).choice(own, MOST_ROWS, replace=False)
        places = rows["row"][own].astype(np.intp)
        covariates = np.array([column[places] for column in self._model.covariates.columns.values()], float)
        return search.best(covariates, targets[own], rows.weights[own])

    def _targets(self) -> Floats:
        """Return roughly what each row alone says of the main parameter."""
        rows, family = self._rows, self._model.family
        x = rows["x"].astype(float)
        if family.support.low == 0 and family.working[self._main].link == "identity":  # a location on the log scale
            return np.log(x)
        for role in rows.columns.keys() & {"trials", "exposure"}:
            x = x / rows[role]
        return 1 / x if self._main_is_rate else x

    # Taking the covariates out.

    def _without_covariates(self) -> tuple[Floats, Floats | None]:
        """Return the response without the covariates' effect, and the slopes that were fitted for that, if any."""
        model, rows, main = self._model, self._rows, self._main
        domain, support = model.family.working[main], model.family.support
        x = rows["x"].astype(float)
        if main in model.curves and domain.role == "location":
            return x - self._curve_at_start(model.curves[main]), None
        if main not in model.bases or model.bases[main].is_penalised:  # which least squares would overfit
            return x, None

        link, offset = model.coordinates.links[main], self._offsets.get(main, 0.0)
        if domain.role == "location" and link == "identity":
            return _detrended(rows, model.bases[main], x - offset)
        is_size = support.low == 0 and support.high == np.inf and not support.has_mass_at_low
        if is_size and link == domain.link:
            least = 1e-6 * np.repeat(rows.sketch.mean, rows.sizes)
            logs = np.log(np.maximum(x, least)) + (offset if self._main_is_rate else -offset)
            logs, slopes = _detrended(rows, model.bases[main], logs)
            return np.exp(logs), slopes
        return x, None

    def _curve_at_start(self, curve: Expr) -> Floats:
        """Return a curve's value in each row, with the user's starting coefficients."""
        columns, places = self._model.covariates.columns, self._rows["row"].astype(np.intp)
        kernel = Kernel([curve], ("x", *columns), [f"coefficient {name}" for name in self._coefficients], True)
        data = [self._rows["x"], *(column[places] for column in columns.values())]
        return kernel.values(data, np.array([self._model.start[name] for name in self._coefficients], float))[0]

    # From the plain model's points to the regression's.

    def _natural(self, points: Floats) -> dict[str, Floats]:
        """Return the working parameters at the plain model's points, each as (starts, groups)."""
        plain = self._plain.coordinates
        values, _ = plain.report(points.reshape(-1, points.shape[-1]))
        own = values.T.reshape(-1, *points.shape[:2])
        return dict(zip(plain.domains, plain.form.from_own(*own) if plain.form else own, strict=True))

    def _frame(self, name: str, first: dict[str, Floats]) -> tuple[Floats, Floats]:
        """Return each group's origin and unit for a framed parameter. `first` has the family's guesses."""
        model, zeros = self._model, np.zeros(len(self._model.n))
        if name not in first:  # a curve's coefficient
            return zeros, zeros + (abs(float(model.start[name])) or 1.0)
        if name not in self._plain.frames:  # framed only by its identity link
            return zeros, abs(first[name][0])
        origin, unit = self._plain.frames[name]
        if name in model.bases and not model.bases[name].design.unity:  # no level could absorb an origin
            origin = zeros
        if name == self._main and model.family.working[name].role == "location":
            unit = np.maximum(unit, 1e-6 * self._rows.sketch.sd)  # the residuals of a perfect fit have no spread
        return origin, unit

    def _one(self, basis: Basis) -> np.ndarray:
        """Return the coordinates whose linear predictor is nearest to 1: one row for all groups, or one for each."""
        if basis.design.unity:
            return basis.coordinates_of(np.bincount(basis.design.unity, minlength=basis.size).astype(float))[None]
        return _least_squares(self._rows, basis, np.ones(len(self._rows)))

    def _points(self, plain: Floats, groups: Ints, factors: Floats) -> Floats:
        """Return the regression's points for the plain model's. `factors` (starts, free) scale curves' coefficients."""
        model, shape = self._model, plain.shape[:2]
        natural = self._natural(plain)
        frames = {name: (origin[groups], unit[groups]) for name, (origin, unit) in self._frames.items()}
        points = np.empty((*shape, model.size + self._constants.shape[1]))
        points[..., model.size :] = self._constants[groups]
        for a, name in enumerate(model.coordinates.free):
            is_coefficient = name in self._coefficients and bool(model.curves)
            values = {name: model.start[name] * factors[:, a, None]} if is_coefficient else natural
            eta = model.coordinates.coordinate(name, values, frames) + np.zeros(shape)
            eta = finite_or_zero(eta)[..., None]
            points[..., model.layout.span(a)] = self._linear(name, eta, groups) if name in model.bases else eta
        return points

    def _linear(self, name: str, level: Floats, groups: Ints) -> Floats:
        """Return the coordinates of a linear formula that has this level, and the fitted slopes if it is the main."""
        ones = self._ones[name]
        coordinates = level * (ones if len(ones) == 1 else ones[groups])
        if name in self._cancelling:
            slopes = self._cancelling[name][groups]
        elif name == self._main and self._slopes is not None:
            slopes = -self._slopes[groups] if self._main_is_rate and name not in self._frames else self._slopes[groups]
        else:
            return coordinates
        if name in self._frames:
            _, unit = self._frames[name]
            return coordinates + slopes / unit[groups, None]
        return coordinates + slopes


def _detrended(rows: Rows, basis: Basis, target: Floats) -> tuple[Floats, Floats]:
    """Return the least-squares residuals and coordinates. The residuals keep the median, if there is a level."""
    centred = target
    if basis.design.unity:
        centred = target - np.repeat(rows.replacing(x=target).sketch.median, rows.sizes)
    slopes = _least_squares(rows, basis, centred)
    coefficients = slopes @ basis.transform.T
    fitted = np.empty(len(rows))
    for block in each_block(rows, np.arange(len(rows.sizes)), 2**16):
        fitted[block.rows] = basis.design.times(coefficients, block.owners, block.table_rows)
    return target - fitted, slopes


def _least_squares(rows: Rows, basis: Basis, target: Floats) -> Floats:
    """Return each group's weighted least-squares coordinates: one Newton step from 0 on −½ Σ w·(target − η)²."""
    groups, k = np.arange(len(rows.sizes)), basis.size

    def jets(block: Block, etas: Floats, job: int) -> Floats:
        weights = rows["w"][block.rows] if "w" in rows.columns else np.ones(block.length)
        return np.array([np.zeros(block.length), weights * target[block.rows], -1.0 * weights])  # no value is needed

    layout = Layout([basis], 0)
    if basis.has_many_levels and len(groups) == 1:
        from thetahat.models.marginal.fixed_levels import least_squares

        return least_squares(layout, rows, jets)[None]
    sums = layout.sums(rows, np.zeros((len(groups), k)), groups, jets)
    gram = information(sums, k)
    gram += (1e-13 * gram.diagonal(axis1=1, axis2=2) + 1e-300)[..., None] * np.eye(k)  # for collinear columns
    gram[~np.isfinite(gram).all(axis=(1, 2))] = np.eye(k)  # the fit will meet the bad value, and name it
    solution = np.linalg.solve(gram, gradient_of(sums, k)[..., None])[..., 0]
    return finite_or_zero(np.asarray(solution, float))
