"""Intervals from parametric refits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.estimators.registry import estimate
from thetahat.families.distribution import generator
from thetahat.inference.intervals.questions import Question
from thetahat.inference.resampling import replicas
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

REPEATS, ENOUGH_ROWS = 1999, 1000


def refitted(problem: Problem, fitted: Estimates, group: int, rng: Any) -> Iterator[tuple[Problem, Estimates]]:
    """Batches of samples like the group's, with their fits."""
    for replica in replicas(problem, fitted, group, REPEATS, rng, "A bootstrap"):
        yield replica, estimate(replica)


def percentiles(values: Any, p: np.ndarray) -> np.ndarray:
    """NaN unless half the refits have a value."""
    if len(values) < REPEATS / 2:
        return np.full((len(p), *np.shape(values)[1:]), np.nan)
    return np.quantile(values, p, axis=0, method="inverted_cdf")


def accelerated(values: np.ndarray, estimate: Any, refits: np.ndarray, n: float, p: np.ndarray) -> np.ndarray:
    """Return Efron's (1987) BCa bounds, widened by Student's t as Hesterberg (2015) does, as (p, *one value's shape).

    `values` has a quantity for each refit, and `refits` their parameters, in which its skew is measured.
    """
    flat, centre = values.reshape(len(values), -1), np.ravel(estimate)
    below = (flat < centre).mean(axis=0) + (flat == centre).mean(axis=0) / 2
    bias = scipy.special.ndtri(below.clip(1 / len(flat), 1 - 1 / len(flat)))
    terms = refits[:, np.isfinite(refits).all(axis=0)]
    terms = np.nan_to_num((terms - terms.mean(axis=0)) / terms.std(axis=0), posinf=0, neginf=0)
    linear = terms @ np.linalg.lstsq(terms, np.nan_to_num(flat - centre, posinf=0, neginf=0))[0]
    acceleration = np.nan_to_num((linear**3).mean(axis=0) / linear.std(axis=0) ** 3) / 6
    z = bias + scipy.special.stdtrit(max(n - 1, 1), p.clip(1e-9, 1 - 1e-9))[:, None] * np.sqrt(n / max(n - 1, 1))
    shares = scipy.special.ndtr(bias + z / np.maximum(1 - acceleration * z, 1e-3))
    ranks = np.round(shares * (len(flat) - 1)).astype(int)
    return np.take_along_axis(np.sort(flat, axis=0), ranks, axis=0).reshape(len(p), *values.shape[1:])


def bootstrap(problem: Problem, fitted: Estimates, question: Question, p: np.ndarray, pivotal: bool) -> np.ndarray:
    """Percentiles of refits. The pivotal form first reflects each refit's error about the estimate, scaled by the
    ratio of their standard errors, which is exact for families of location and scale."""
    bounds, rng = np.full((len(p), len(question.groups)), np.nan), generator(problem.spec.seed)
    drawn, groups = _bounded(problem) if pivotal else problem.whole, np.unique(question.groups)
    for group in groups[fitted.status[groups] <= Status.BOUNDARY].tolist():
        found, own = [], question.groups == group
        for replica, plain in refitted(drawn, fitted, group, rng):
            refits = _reflected(problem, plain, fitted, group) if pivotal else plain
            usable = np.flatnonzero(refits.status <= Status.BOUNDARY)
            found.append(question.read(replica, refits, usable[:, None] + 0 * question.groups)[:, own])
        bounds[:, own] = percentiles(np.concatenate(found), p[:, 0])
    return bounds


def _bounded(problem: Problem) -> Problem:
    """A pivot's distribution has settled by `ENOUGH_ROWS`. Where rows differ only in their value, none is needed."""
    rows = problem.sample.rows
    if not rows.columns.keys() <= {"x", "w"}:
        return _thinned(problem.whole)
    counts = Rows({"x": np.zeros(len(rows.n)), "w": np.minimum(rows.n, ENOUGH_ROWS)}, np.arange(len(rows.n) + 1))
    counts = counts.replacing(row=np.arange(len(rows.n)))
    return replace(problem, sample=replace(problem.sample, rows=counts, elsewhere=None))


def _thinned(problem: Problem) -> Problem:
    """Return the problem with about `ENOUGH_ROWS` rows a group, picked evenly by weight."""
    rows = problem.sample.tracked
    if rows.n.max() <= ENOUGH_ROWS:
        return problem
    shares = np.minimum(ENOUGH_ROWS / rows.n, 1)[rows.owners]
    counts = np.diff(np.round(np.cumsum(rows.weights * shares)), prepend=0)
    return replace(problem, sample=replace(problem.sample, rows=rows.replacing(w=counts).where(counts > 0)))


def _reflected(problem: Problem, refits: Estimates, fitted: Estimates, group: int) -> Estimates:
    params, ranges = {}, problem.model.ranges
    for (name, theirs), allowed in zip(refits.params.items(), ranges, strict=True):
        ours, ratio = fitted.params[name][group], np.nan_to_num(fitted.se[name][group] / refits.se[name])
        params[name] = (
            ours * (ours / theirs) ** (ratio * theirs / ours) if allowed.low == 0 else ours - ratio * (theirs - ours)
        )
    return replace(
        refits,
        params=params,
        status=np.where(refits.status == Status.CONVERGED, Status.CONVERGED, Status.BOUNDARY + 1),
        limits=[],
    )
