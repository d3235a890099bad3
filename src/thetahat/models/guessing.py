"""Starting points for a regression: take the covariates' effect out of the response, and let the family guess at
what is left."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.data.sample import Sample
from thetahat.kernels.kernel import Kernel
from thetahat.models.basis import Basis
from thetahat.models.curve_starts import KEPT, MOST_ROWS, CurveSearch
from thetahat.models.layout import Block, Layout, each_block
from thetahat.models.objective import information
from thetahat.models.plain import RESTARTS, PlainModel, scattered


class Guess:
    def __init__(self, model: Any) -> None:
        self._model, self._coordinates, family = model, model.coordinates, model.family
        rows, count = model.sample.typical, len(model.n)
        if rows.sizes.max() > 4096 and model.size < 50:
            rows = rows.thinned()
        self._rows, self._main = rows, family.main
        self._slopes: Any = None
        x, link = rows["x"].astype(float), self._coordinates.links.get(self._main)
        is_location = family.working[self._main].role == "location"
        is_size = family.support.low == 0 and family.support.high == np.inf and not family.support.whole
        least = 1e-6 * rows.sketch.sd if is_location else 0
        if self._main in model.curves and is_location:
            x = x - self._curve(model.curves[self._main])
        elif self._main in model.bases and is_location and link == "identity":
            x = self._residuals(x)
        elif self._main in model.bases and is_size and link == family.working[self._main].link:
            x = np.exp(self._residuals(np.log(np.maximum(x, 1e-6 * np.repeat(rows.sketch.mean, rows.sizes)))))
        residuals = Sample(rows.replacing(x=np.where(np.isfinite(x), x, rows["x"]), row=None), family.support)
        hints = {
            name: value for name, value in model.start.items() if name not in model.covariates.predictors.coefficients
        }
        self._plain = PlainModel(family, residuals, model.fixed, hints, with_terms=False)

        self._frames = {}
        first = self._natural(self._plain.starts(np.arange(count)))
        for name in self._coordinates.framed:
            if name not in first:
                self._frames[name] = np.zeros(count), np.full(count, abs(model.start[name]) or 1.0)
            elif name not in self._plain.frames:
                self._frames[name] = np.zeros(count), abs(first[name][0])
            else:
                origin, unit = self._plain.frames[name]
                has_level = name not in model.bases or model.bases[name].design.unity
                self._frames[name] = origin * bool(has_level), np.maximum(unit, least) if name == self._main else unit
        self._ones = {name: self._one(basis) for name, basis in model.bases.items()}
        constants = [*model.fixed.values(), *sum(self._frames.values(), ())]
        self._constants = np.array([np.zeros(count) + each for each in constants]).reshape(-1, count).T

    def _curve(self, curve: Any) -> np.ndarray:
        columns, names = self._model.covariates.columns, self._model.covariates.predictors.coefficients
        kernel = Kernel([curve], ("x", *columns), [f"coefficient {name}" for name in names], True)
        values = [self._rows["x"], *(column[self._rows["row"].astype(np.intp)] for column in columns.values())]
        return kernel.values(values, np.array([self._model.start[name] for name in names], float))[0]

    def _least_squares(self, basis: Basis, target: np.ndarray) -> np.ndarray:
        rows, layout, groups = self._rows, Layout([basis], 0), np.arange(len(self._rows.sizes))

        def jets(block: Block, etas: np.ndarray, _: int) -> np.ndarray:
            weights = rows["w"][block.rows] if "w" in rows.columns else np.ones(etas.shape[1])
            return np.array([etas[0], weights * target[block.rows], -1.0 * weights])

        sums = layout.sums(rows, np.zeros((len(groups), basis.size)), groups, jets)
        gram = information(sums, basis.size)
        gram += (1e-13 * gram.diagonal(axis1=1, axis2=2) + 1e-300)[..., None] * np.eye(basis.size)
        gram[~np.isfinite(gram).all(axis=(1, 2))] = np.eye(basis.size)  # the fit will meet the bad value, and name it
        return np.nan_to_num(np.linalg.solve(gram, sums[:, 1 : 1 + basis.size, None])[..., 0], posinf=0, neginf=0)

    def _residuals(self, target: np.ndarray) -> np.ndarray:
        """They keep the response's level, if the formula has one."""
        rows, basis = self._rows, self._model.bases[self._main]
        level = np.repeat(rows.replacing(x=target).sketch.median, rows.sizes) * bool(basis.design.unity)
        self._slopes = self._least_squares(basis, target - level)
        coefficients, fitted = self._slopes @ basis.to_coefficients.T, np.empty(len(rows))
        for block in each_block(rows, np.arange(len(rows.sizes)), 2**16):
            fitted[block.rows] = basis.design.times(coefficients, block.owners, block.table_rows)
        return target - fitted

    def _one(self, basis: Basis) -> np.ndarray:
        """The coordinates whose predictor is nearest to 1."""
        if basis.design.unity:
            return np.linalg.solve(basis.to_coefficients, np.isin(np.arange(basis.size), basis.design.unity))[None]
        return self._least_squares(basis, np.ones(len(self._rows)))

    def _natural(self, points: np.ndarray) -> dict[str, np.ndarray]:
        plain = self._plain.coordinates
        own = plain.report(points.reshape(-1, points.shape[-1]))[0].T.reshape(-1, *points.shape[:2])
        return dict(zip(plain.domains, plain.form.from_own(*own) if plain.form else own, strict=True))

    def _points(self, plain: np.ndarray, groups: np.ndarray, factors: np.ndarray) -> np.ndarray:
        model, natural, shape = self._model, self._natural(plain), plain.shape[:2]
        frames = {name: (origin[groups], unit[groups]) for name, (origin, unit) in self._frames.items()}
        points = np.empty((*shape, model.size + self._constants.shape[1]))
        points[..., model.size :] = self._constants[groups]
        for a, name in enumerate(self._coordinates.free):
            is_coefficient = name in model.covariates.predictors.coefficients and model.curves
            value = model.start[name] * factors[:, a, None] if is_coefficient else natural[name]
            eta = np.nan_to_num(self._coordinates.working(name, value, frames) + np.zeros(shape), posinf=0, neginf=0)[
                ..., None
            ]
            if name in model.bases:
                ones = self._ones[name]
                eta = eta * (ones if len(ones) == 1 else ones[groups])
                if name == self._main and self._slopes is not None:
                    eta += (
                        (-1 if name == "rate" and name not in frames else 1)
                        * self._slopes[groups]
                        / (frames[name][1][:, None] if name in frames else 1)
                    )
            points[..., model.layout.span(a)] = eta
        return points

    def starts(self, groups: np.ndarray) -> np.ndarray:
        plain = self._plain.starts(groups)
        return self._points(plain, groups, np.ones((len(plain), len(self._coordinates.free))))

    def restarts(self, groups: np.ndarray) -> np.ndarray:
        """A curve's coefficients are scattered by factors of up to 20."""
        plain = self._plain.restarts(groups)
        if self._model.curves and self._model.family.single_peak:
            plain = self._plain.starts(groups)[:1].repeat(RESTARTS, axis=0)
        shares = np.array([scattered(column) for column in range(len(self._coordinates.free))]).T
        factors = np.exp(np.linspace(0.5, 3, RESTARTS)[:, None] * (2 * shares - 1))
        return self._points(plain, groups, factors)

    def wide_starts(self, groups: np.ndarray) -> np.ndarray:
        """With the coefficients of the main parameter's curve found from the data, each in a unit of its own size."""
        model, rows, coordinates = self._model, self._rows, self._coordinates
        start = {name: model.start[name] for name in model.covariates.predictors.coefficients}
        columns, allowed = model.covariates.columns, model.family.working[self._main].range
        search = CurveSearch(model.curves[self._main], start, tuple(columns), allowed)
        targets, weights = self._targets(), rows.weights
        found = np.empty((KEPT, len(groups), len(search.names)))
        for at, group in enumerate(groups):
            own = np.arange(rows.starts[group], rows.ends[group])
            own = own[np.isfinite(targets[own])]
            if len(own) > MOST_ROWS:
                own = np.random.default_rng(0).choice(own, MOST_ROWS, replace=False)
            places = rows["row"][own].astype(np.intp)
            covariates = np.array([column[places] for column in columns.values()], float)
            found[:, at] = search.best(covariates, targets[own], weights[own]) if len(own) else np.nan
        points = self.starts(groups)[:1].repeat(KEPT, axis=0)
        for name, values in zip(search.names, np.moveaxis(found, 2, 0), strict=True):
            points[..., model.offsets[coordinates.free.index(name)]] = np.sign(values)
            unit_at = model.size + coordinates.columns.index(f"unit {name}") - len(coordinates.free)
            points[..., unit_at] = np.where(values == 0, 1, abs(values))
        points[np.isnan(found).any(axis=2)] = np.nan
        return points

    def _targets(self) -> np.ndarray:
        """What each row alone says of the main parameter, roughly."""
        rows, family = self._rows, self._model.family
        x = rows["x"].astype(float)
        if family.support.low == 0 and family.working[self._main].link == "identity":  # a location on the log scale
            return np.log(x)
        for role in rows.columns.keys() & {"trials", "exposure"}:
            x = x / rows[role]
        return 1 / x if self._main == "rate" else x
