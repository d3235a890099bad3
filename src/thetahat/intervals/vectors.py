"""Intervals for the families whose parameters are vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from thetahat import predictions
from thetahat.errors import DataError
from thetahat.families.distribution import generator
from thetahat.inference import exact
from thetahat.intervals.bootstrap import percentiles, refitted
from thetahat.intervals.questions import Interval
from thetahat.problem import Problem
from thetahat.solve.estimates import BOUNDARY, Estimates


def of_vector(problem: Problem, fitted: Estimates, index: Any, of: Any, p: np.ndarray, method: str | None) -> Interval:
    """Exact for Gaussian means and for shares, and otherwise Wald's for a parameter, on the log scale where an entry
    is positive, and the bootstrap for a function."""
    n, name = problem.sample.rows.n[index], problem.asked.family.name
    if callable(of):
        if method not in (None, "bootstrap") or not isinstance(index, int):
            raise DataError(f"A function of {name} has only the bootstrap interval, for one group at a time.")
        values, rng = [], generator(problem.asked.seed)
        for replica, refits in refitted(problem, fitted, index, rng):
            usable = np.flatnonzero(refits.status <= BOUNDARY)
            values += [of(predictions.distribution(replica, refits, predictions.Place(at))) for at in usable]
        low, high = percentiles(values, p)
        return Interval(low if p[0] else -np.inf, high if p[1] < 1 else np.inf, "bootstrap")
    value, error = fitted.params[of][index], fitted.se[of][index]
    n, p = np.reshape(n, (*np.shape(n), *[1] * (value.ndim - np.ndim(n)))), p.reshape(2, *[1] * value.ndim)
    if method in (None, "exact") and not problem.asked.fixed and problem.asked.selection.missing != "use":
        if name == "categorical":
            return Interval.of(np.where(p * (1 - p) == 0, p, exact.share(np.round(n * value, 9), n, p)), "exact")
        if name == "multivariate_normal" and of == "mean":
            return Interval.of(opened(exact.student(value, error * np.sqrt(n / (n - 1)), n - 1, p), p), "exact")
    if method not in (None, "wald"):
        raise DataError(f"{of} of {name} has only the wald interval.")
    (low, high), reach = range_of(problem, of), scipy.special.ndtri(np.where(p * (1 - p) == 0, 0.5, p)) * error
    is_positive = (low == 0) & (high == np.inf)
    ends = np.where(is_positive, value * np.exp(reach / np.where(is_positive, value, np.inf)), value + reach)
    return Interval.of(opened(ends, p, low, high), "wald")


def range_of(problem: Problem, name: str) -> tuple[Any, float]:
    """The ends of the range of each of a parameter's entries."""
    kind = problem.asked.family.params[name]
    if kind == "covariance":
        return np.where(np.eye(len(problem.sample.labels)), 0, -np.inf), np.inf
    return -np.inf if kind == "vector" else 0.0, 1.0 if kind == "shares" else np.inf


def opened(ends: np.ndarray, p: np.ndarray, low: Any = -np.inf, high: float = np.inf) -> np.ndarray:
    """Within the range, and with the open end of a one-sided interval at the range's."""
    shares = p.reshape(2, *[1] * (ends.ndim - 1))
    is_open = (shares * (1 - shares) == 0) & ~np.isnan(ends)
    return np.where(is_open, np.copysign(np.inf, shares - 0.5), ends).clip(low, high)
