"""What every kind of posterior offers, for all groups at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from thetahat import predictions
from thetahat.bayes import importance
from thetahat.families.mixture import Mixture
from thetahat.problem import Problem
from thetahat.solve.estimates import CONVERGED, NO_ROWS, NOT_CONVERGED, Estimates

IMPROPER = "The posterior is improper: these rows do not make up for the improper prior on {}. Give that a proper one."
COMPONENTS = 2048  # of a predictive


class Belief(ABC):
    """Arrays have a first axis of groups. A group with a fault has NaN for everything."""

    method = "exact"
    priors: dict[str, Any]  # as they are shown
    faults: np.ndarray
    problem: Problem
    fingerprint: Any = None  # of the data
    terms: Any = None  # the `Prior`, for a family of one number

    @classmethod
    def restored(cls, **state: Any) -> Any:
        """From what was worked out earlier, without the rows."""
        belief = object.__new__(cls)
        vars(belief).update(state)
        return belief

    @property
    def ess(self) -> np.ndarray:
        return np.where(self.faults == "", np.inf, np.nan)

    @cached_property
    @abstractmethod
    def log_evidence(self) -> np.ndarray: ...

    @abstractmethod
    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each parameter's mean, and its sd."""

    @abstractmethod
    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Of equal weight, as (count, groups, …)."""

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """As (probabilities, groups, …)."""
        return np.quantile(self.draws(20_000, groups, np.random.default_rng(0))[name], p, axis=0)

    def as_estimates(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> Estimates:
        """Draw i of groups[j] as the estimates of a group i·len(groups) + j."""
        params = {name: value.reshape(-1, *value.shape[2:]) for name, value in self.draws(count, groups, rng).items()}
        status = np.tile(np.where(self.faults[groups] == "", CONVERGED, NOT_CONVERGED), count)
        model = self.problem.model if self.problem.covariates else None
        return Estimates(status, params, {}, np.zeros, np.empty(0), 0, model=model)

    def predictive(self, at: predictions.Place) -> Any:
        groups, which = np.unique(at.groups, return_inverse=True)
        count = int(np.clip(2**24 // len(groups), 256, COMPONENTS))
        drawn, which = self.as_estimates(count, groups, np.random.default_rng(0)), which.reshape(np.shape(at.groups))
        shape = np.broadcast_shapes(which.shape, *map(np.shape, at.known.values()))

        def component(draws: np.ndarray) -> Any:
            place = predictions.Place(draws * len(groups) + which, at.known, at.covariates, at.rows, is_checked=True)
            return predictions.distribution(self.problem, drawn, place)

        return Mixture(component, count, shape)


@dataclass
class Cloud(Belief):
    """Weighted draws of the reported parameters: for each group an array of (draws, parameters), and the weights."""

    problem: Problem
    priors: dict[str, Any]
    faults: np.ndarray
    names: list[str]
    values: list[np.ndarray]
    weights: list[np.ndarray]
    sizes: np.ndarray
    masses: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    method: str

    ess = property(lambda self: self.sizes)

    @classmethod
    def empty(cls, problem: Problem, priors: dict[str, Any], names: list[str], method: str = "") -> Self:
        """With no group recorded yet."""
        count, blank = len(problem.sample.rows.n), np.full((1, len(names)), np.nan)
        return cls(
            problem,
            priors,
            faults=np.full(count, NO_ROWS, object),
            names=names,
            values=[blank] * count,
            weights=[np.ones(1)] * count,
            sizes=np.full(count, np.nan),
            masses=np.full(count, np.nan),
            means=blank.repeat(count, axis=0),
            sds=blank.repeat(count, axis=0),
            method=method,
        )

    def record(self, group: int, drawn: Any, values_at: Callable[[np.ndarray], np.ndarray], is_proper: bool) -> None:
        """Keeps the `drawn` points that have any weight. Only a proper prior gives an evidence."""
        kept = drawn.weights > 1e-14
        values, weights = values_at(drawn.points.T.compress(kept, axis=1).T), drawn.weights[kept]
        weights /= weights.sum()
        self.values[group], self.weights[group], self.faults[group], self.sizes[group] = values, weights, "", drawn.ess
        self.means[group], self.sds[group] = np.transpose([importance.moments(x, weights) for x in values.T])
        self.masses[group] = drawn.log_mass if is_proper else np.nan

    @cached_property
    def log_evidence(self) -> np.ndarray:
        return self.masses

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return dict(zip(self.names, self.means.T, strict=True)), dict(zip(self.names, self.sds.T, strict=True))

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        picked = np.stack([resampled(self.values[g], self.weights[g], count, rng) for g in groups], axis=1)
        return dict(zip(self.names, np.moveaxis(picked, -1, 0), strict=True))

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        at = self.names.index(name)
        return np.array(
            [np.quantile(self.values[g][:, at], p, weights=self.weights[g], method="inverted_cdf") for g in groups]
        ).T


def resampled(values: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly along the cumulative weight, in the order of the last parameter that varies, and then shuffled."""
    order = np.argsort(values[:, np.flatnonzero(np.append(True, values[0, 1:] != values[-1, 1:]))[-1]])
    picked = np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + rng.random()) / count)
    return values[order[rng.permutation(picked.clip(max=len(order) - 1))]]
