"""Coordinates about one mixture, in which Newton's method steps and standard errors are worked out.

They are free of units: a relative change of a weight, a whitened change of a mean or a covariance, and log df. Shared
parameters have one set of coordinates, and fixed ones have none.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs, cholesky
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families.mixtures.clusters.slots import Role
from thetahat.families.structures.base import Structured, with_positive_sums
from thetahat.typing import Floats, Ints


class Directions(NamedTuple):
    """The ways in which a structure lets one covariance move."""

    whitened: Floats  # (m, p, p)
    extras: dict[str, Floats]  # how each of the structure's own parameters moves, as (m, …)


@dataclass(eq=False)
class Chart:
    """How one component moves with each of the c coordinates that touch it.

    Attributes:
        places: (c,): their places among all the coordinates.
        weight: (c,): the relative change of its weight.
        mean: (c, p): the change of its mean, whitened.
        cov: (c, p, p): the change of its covariance, whitened on both sides.
        df: (c,): the change of log df.
        extras: The changes of the structure's own parameters, as (c, …).
    """

    places: Ints
    weight: Floats
    mean: Floats
    cov: Floats
    df: Floats
    extras: dict[str, Floats] = field(default_factory=dict)

    @property
    def flat_cov(self) -> Floats:
        """`cov` as (c, p²)."""
        return self.cov.reshape(len(self.cov), self.mean.shape[1] ** 2)

    @property
    def constant(self) -> Floats:
        """The part of a complete row's score that does not depend on the row, as (c,)."""
        return self.weight - self.cov.trace(axis1=1, axis2=2) / 2

    def quadratic_forms(self) -> Floats:
        """Return the matrices A, as (c, p + 1, p + 1), with which a normal's scores are (1, z)ᵀ·A·(1, z)."""
        height = self.mean.shape[1] + 1
        forms = np.empty((len(self.places), height, height))
        forms[:, 0, 0], forms[:, 1:, 1:] = self.constant, self.cov / 2
        forms[:, 0, 1:] = forms[:, 1:, 0] = self.mean / 2
        return forms


@dataclass(eq=False)
class Atlas:
    """The charts of all the components of a lone `run`, and the number of coordinates that they have in all."""

    model: Model
    run: Runs
    charts: list[Chart]
    size: int

    @classmethod
    def at(cls, model: Model, run: Runs) -> Atlas:
        """Return the coordinates about a lone run."""
        weights, width = run.weights[0], run.width
        free = np.flatnonzero(~model.is_held("weights", run.size))
        heaviest = free[weights[free].argmax()] if len(free) else -1  # it takes up what the others gain
        others = free[free != heaviest]
        size = len(others)
        known: dict[tuple[Role, int], Ints] = {}

        def places_of(role: Role, component: int, count: int) -> Ints:
            nonlocal size
            key = role, 0 if role in model.shared else component
            if key not in known:
                known[key] = np.arange(size, size + (0 if model.is_held(role, run.size)[component] else count))
                size += len(known[key])
            return known[key]

        charts = []
        for j in range(run.size):
            directions = _directions(model, run, j)
            parts = [
                np.arange(len(others)) if j == heaviest else np.flatnonzero(others == j),
                places_of("means", j, width),
                places_of("covs", j, len(directions.whitened)),
                places_of("df", j, int(run.df[0, j] < NORMAL_DF)),
            ]
            ends = np.cumsum([len(part) for part in parts]).tolist()
            of_weight, of_mean, of_cov, of_df = (slice(*bounds) for bounds in zip([0, *ends], ends, strict=False))
            count = ends[-1]
            empty = np.zeros(count), np.zeros((count, width)), np.zeros((count, width, width)), np.zeros(count)
            chart = Chart(np.concatenate(parts), *empty)
            chart.weight[of_weight] = -weights[others] / weights[j] if j == heaviest else 1
            chart.df[of_df] = 1
            if len(parts[1]):
                is_shared = "means" in model.shared  # then it moves in the first component's whitened coordinates
                chart.mean[of_mean] = (
                    np.linalg.solve(run.roots[0, j], run.roots[0, 0]).T if is_shared else np.eye(width)
                )
            if len(parts[2]):
                chart.cov[of_cov] = directions.whitened
                for name, changes in directions.extras.items():
                    chart.extras[name] = np.zeros((count, *changes.shape[1:]))
                    chart.extras[name][of_cov] = changes
            charts.append(chart)
        return cls(model, run, charts, size)

    def changes(self, step: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return how a step changes each component's weight, mean, covariance and df, on the scales of a `Chart`."""
        steps = [(step[chart.places], chart) for chart in self.charts]
        weights = np.array([own @ chart.weight for own, chart in steps])
        means = np.array([own @ chart.mean for own, chart in steps])
        covs = np.array([own @ chart.flat_cov for own, chart in steps]).reshape(self.run.covs.shape[1:])
        return weights, means, covs, np.array([own @ chart.df for own, chart in steps])

    def moved(self, step: Floats) -> Runs:
        """Return the run after a step."""
        run, model = self.run, self.model
        of_weights, of_means, of_covs, of_df = self.changes(step)
        means = run.means + (run.roots @ of_means[..., None])[..., 0]
        if "means" in model.shared:
            means[:] = means[:, :1]
        if run.extras:
            fitted = self._moved_factors(step)
        else:
            ones = np.ones(run.weights.shape)
            fitted = model.covariances(run.covs + run.roots @ of_covs @ run.roots.mT, ones, ones, 0, {})
        df = np.minimum(run.df * np.exp(of_df), NORMAL_DF) if model.has_df else run.df
        return Runs.of(run.weights * (1 + of_weights), means, fitted.cov, df, fitted.extras)

    def _moved_factors(self, step: Floats) -> Structured:
        """Return low-rank covariances after a step. A noise variance stops at 0, and the factors are turned back."""
        loadings, noise = (
            self.run.extras[name] + [np.tensordot(step[chart.places], chart.extras[name], 1) for chart in self.charts]
            for name in ("loadings", "noise")
        )
        noise = np.maximum(noise, 0)
        covs = loadings @ loadings.mT + noise.reshape(1, self.run.size, -1, 1) * np.eye(self.run.width)
        whitened = np.linalg.solve(cholesky(covs)[0], loadings)
        loadings = loadings @ np.linalg.eigh(np.nan_to_num(whitened.mT @ whitened)).eigenvectors[..., ::-1]
        sds = 1 if self.model.structure.shares_noise else np.sqrt(covs.diagonal(axis1=2, axis2=3))[..., None]
        return Structured(covs, 0, {"loadings": with_positive_sums(loadings / sds) * sds, "noise": noise})


def _directions(model: Model, run: Runs, component: int) -> Directions:
    """Return the directions in which one component's covariance may move."""
    structure = model.structure
    if structure.has_any_correlations:
        return Directions(_symmetric_units(run.width), {})
    variances, whitening = run.covs[0, component].diagonal(), np.linalg.inv(run.roots[0, component])
    of_noise = np.full((1, run.width), variances.min()) if structure.shares_noise else np.diag(variances)
    if not structure.factors:
        return Directions(whitening * of_noise[:, None] @ whitening.T, {})

    loadings, noise = run.extras["loadings"][0, component], run.extras["noise"][0, component]
    of_noise = of_noise[np.atleast_1d(noise > 0)]  # one at 0 is held there
    of_loadings = np.eye(loadings.size).reshape(-1, *loadings.shape) * np.sqrt(variances)[:, None]
    of_loadings = np.concatenate([of_loadings, np.zeros((len(of_noise), *loadings.shape))])
    of_noise = np.concatenate([np.zeros((loadings.size, run.width)), of_noise])
    white_loadings, white_changes = whitening @ loadings, whitening @ of_loadings
    half = white_changes @ white_loadings.T
    whitened = half + half.mT + whitening * of_noise[:, None] @ whitening.T

    # Of all the rotations of the factors, the one that is reported keeps loadingsᵀ·cov⁻¹·loadings diagonal.
    half = white_loadings.T @ white_changes
    turning = (half + half.mT - white_loadings.T @ whitened @ white_loadings)[
        :, *np.tril_indices(structure.factors, -1)
    ]
    unturned = np.linalg.qr(turning, "complete").Q.T[turning.shape[1] :] if turning.size else np.eye(len(turning))
    extras = {"loadings": of_loadings, "noise": of_noise[:, 0] if structure.shares_noise else of_noise}
    extras = {name: np.tensordot(unturned, changes, 1) for name, changes in extras.items()}
    return Directions(np.tensordot(unturned, whitened, 1), extras)


@cache
def _symmetric_units(width: int) -> Floats:
    """Return the symmetric matrices that have ones at one place and its mirror, as (p(p + 1)/2, p, p)."""
    row, column = np.tril_indices(width)
    units = np.zeros((len(row), width, width))
    units[np.arange(len(row)), row, column] = units[np.arange(len(row)), column, row] = 1
    return units
