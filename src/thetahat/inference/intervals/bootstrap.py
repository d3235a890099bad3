"""The parametric bootstrap: intervals from refits of samples that are drawn from the fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.families.calls import generator
from thetahat.inference.estimation import estimate
from thetahat.inference.resampling import near_their_truth, replicas
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.inference.intervals.questions import Question
    from thetahat.models.problem import Problem

REPEATS = 1999
ENOUGH_ROWS = 1000  # by which a pivot's distribution has settled
COLLINEAR = 1e-10  # a ridge, for parameters that a structure or a sum ties together


def bootstrap(problem: Problem, fitted: Estimates, question: Question, p: Floats, *, pivotal: bool) -> Floats:
    """Return percentiles of the refits' quantities as bounds. `p` is a column.

    The `pivotal` form first reflects each refit's error about the estimate, scaled by the ratio of their standard
    errors. That is the bootstrap-t, which is exact for families of location and scale.
    """
    rng = generator(problem.spec.seed)
    template = _with_enough_rows(problem) if pivotal else problem.whole
    bounds = np.full((len(p), len(question.groups)), np.nan)
    groups = np.unique(question.groups)
    for group in groups[fitted.status[groups] <= Status.BOUNDARY].tolist():
        is_own = question.groups == group
        values = []
        for batch, refits in refitted(template, fitted, group, rng):
            if pivotal:
                refits = _reflected(problem, refits, fitted, group)
            usable = np.flatnonzero(refits.status <= Status.BOUNDARY)
            stand_ins = usable[:, None].repeat(len(question.groups), axis=1)
            values.append(question.read(batch, refits, stand_ins)[:, is_own])
        bounds[:, is_own] = percentiles(np.concatenate(values), p[:, 0])
    return bounds


def refitted(
    problem: Problem, fitted: Estimates, group: int, rng: np.random.Generator
) -> Iterator[tuple[Problem, Estimates]]:
    """Yield batches of samples like the group's, with their fits. Each sample is a group of its batch."""
    for batch in replicas(problem, fitted, group, REPEATS, rng, "A bootstrap"):
        yield batch, estimate(near_their_truth(batch, fitted, group))


def percentiles(values: Floats, p: Floats) -> Floats:
    """Return quantiles along the first axis, that of the refits. They are NaN unless half the refits have a value."""
    if len(values) < REPEATS / 2:
        return np.full((len(p), *values.shape[1:]), np.nan)
    return np.quantile(values, p, axis=0, method="inverted_cdf")


def bca_bounds(values: Floats, estimate: Floats, parameters: Floats | None, n: float, p: Floats) -> Floats:
    """Return Efron's (1987) BCa bounds, widened by Student's t as Hesterberg (2015) does, as (p, *one value's shape).

    `values` has the quantity in each refit, and `n` counts the rows. `parameters` is (refits, entries), or None if
    they outnumber the refits.
    """
    flat, centre = values.reshape(len(values), -1), np.ravel(estimate)
    share_below = (flat < centre).mean(axis=0) + (flat == centre).mean(axis=0) / 2
    bias = scipy.special.ndtri(share_below.clip(1 / len(flat), 1 - 1 / len(flat)))
    acceleration = _acceleration(flat - centre, parameters)
    df = max(n - 1, 1)
    z = bias + scipy.special.stdtrit(df, p.clip(1e-9, 1 - 1e-9))[:, None] * np.sqrt(n / df)
    levels = scipy.special.ndtr(bias + z / np.maximum(1 - acceleration * z, 1e-3))
    ranks = np.round(levels * (len(flat) - 1)).astype(int)
    return np.take_along_axis(np.sort(flat, axis=0), ranks, axis=0).reshape(len(p), *values.shape[1:])


def _acceleration(errors: Floats, parameters: Floats | None) -> Floats:
    """Return a sixth of the skewness of the part of each quantity's error that is linear in the parameters."""
    linear = np.nan_to_num(errors, posinf=0, neginf=0)
    linear = linear - linear.mean(axis=0)
    if parameters is not None:
        varying = parameters[:, np.isfinite(parameters).all(axis=0) & (parameters != parameters[0]).any(axis=0)]
        scaled = (varying - varying.mean(axis=0)) / (varying.std(axis=0) * np.sqrt(len(varying)))
        correlations = scaled.T @ scaled + COLLINEAR * np.eye(scaled.shape[1])
        linear = scaled @ np.linalg.solve(correlations, scaled.T @ linear)
    return np.nan_to_num((linear**3).mean(axis=0) / linear.std(axis=0) ** 3) / 6


def _with_enough_rows(problem: Problem) -> Problem:
    """Return a problem with at most about `ENOUGH_ROWS` rows a group, to draw samples like."""
    rows = problem.sample.rows
    if not rows.columns.keys() <= {"x", "w"}:
        return _thinned(problem.whole)
    # The rows differ only in their value, which is drawn anew, so one weighted row stands for each group.
    count = len(rows.n)
    columns = {"x": np.zeros(count), "w": np.minimum(rows.n, ENOUGH_ROWS)}
    stand_ins = Rows(columns, np.arange(count + 1)).replacing(row=np.arange(count))
    return replace(problem, sample=problem.sample.with_rows(stand_ins, problem.sample.keys))


def _thinned(problem: Problem) -> Problem:
    """Return the problem with about `ENOUGH_ROWS` rows a group, picked evenly by weight."""
    rows = problem.sample.tracked
    if rows.n.max() <= ENOUGH_ROWS:
        return problem
    shares = np.minimum(ENOUGH_ROWS / rows.n, 1)[rows.owners]
    counts = np.diff(np.round(np.cumsum(rows.weights * shares)), prepend=0)
    return replace(problem, sample=replace(problem.sample, rows=rows.replacing(w=counts).where(counts > 0)))


def _reflected(problem: Problem, refits: Estimates, fitted: Estimates, group: int) -> Estimates:
    """Return the truths for which the group's estimates would have each refit's error, in standard errors."""
    params = {}
    for (name, refit), allowed in zip(refits.params.items(), problem.model.ranges, strict=True):
        original = fitted.params[name][group]
        error_ratio = np.nan_to_num(fitted.se[name][group] / refits.se[name])
        if allowed.low == 0:  # on the log scale
            params[name] = original * (original / refit) ** (error_ratio * refit / original)
        else:
            params[name] = original - error_ratio * (refit - original)
    status = np.where(refits.status == Status.CONVERGED, Status.CONVERGED, Status.NO_MAXIMUM)
    return replace(refits, params=params, status=status, limits=[])
