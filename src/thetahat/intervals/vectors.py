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
    """Exact for Gaussian means and for shares, and otherwise Wald's
    for a parameter and the bootstrap for a function."""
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
            return Interval.of(exact.student(value, error * np.sqrt(n / (n - 1)), n - 1, p), "exact")
    if method not in (None, "wald"):
        raise DataError(f"{of} of {name} has only the wald interval.")
    return Interval.of(value + scipy.special.ndtri(p) * error, "wald")
