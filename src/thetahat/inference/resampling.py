"""Imagines the same study many times over, as one sample with a group for each time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.data import rounding
from thetahat.data.censoring import window
from thetahat.data.groups import Keys
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.registry import with_prior
from thetahat.inference.censoring_times import right_censored, stop_distribution, stops_at
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates

MOST_ROWS = 2**21  # at a time


def replicas(
    problem: Problem, fitted: Estimates, group: int, repeats: int, rng: np.random.Generator, purpose: str
) -> Iterator[Problem]:
    """Batches of samples from one group's fit, with its covariates, truncation, censoring, rounding and gaps."""
    if problem.spec.selection.weighting == "sampling":
        raise DataError(f'{purpose} draws new rows, and weighting="sampling" does not tell how they were sampled.')
    at, rows = predictions.own_rows(problem, group)
    rows = rounding.as_recorded(rows)
    if "w" in rows.columns:
        if np.any(rows["w"] != np.round(rows["w"])):
            raise DataError(f"{purpose} draws new rows, so it needs weights that are whole numbers.")
        repeated = np.repeat(np.arange(len(rows)), rows["w"].astype(np.intp))
        rows = rows.take(repeated, np.array([0, len(repeated)])).replacing(w=None)
        at = replace(
            at,
            groups=group + 0 * repeated if at.covariates else group,
            known={role: rows[role] for role in at.known},
            rows=at.rows[repeated],
        )
    own, n = Sample(rows, problem.sample.support), len(rows)
    hidden, model = right_censored(own, purpose), predictions.distribution(problem, fitted, at)
    if rows.columns.keys() & {"low", "high"}:
        whole = own.support.whole
        low, high = window(rows.columns.get("low"), rows.columns.get("high"), n, whole)
        model = model.given(low, high + whole)
    kept = rows.replacing(event=None, upper=None, row=rows["row"] if problem.covariates else None)
    spec = replace(with_prior(problem).spec, debias=False, cov="model")
    for first in range(0, repeats, max(1, MOST_ROWS // n)):
        count = min(repeats - first, max(1, MOST_ROWS // n))
        columns = _drawn(model, rows, (count,) if model.shape else (count, n), rng)
        if hidden is not None:
            stops = _stops(own, hidden, count, rng).ravel()
            columns = {"x": np.minimum(columns["x"], stops), "event": columns["x"] <= stops}
        if "resolution" in rows.columns:
            columns = _rounded_like(rows, columns, count)
        many = kept.take(np.tile(np.arange(n), count), n * np.arange(count + 1)).replacing(**columns)
        sample = replace(
            problem.sample, rows=many, keys=Keys({"replica": np.arange(count)}), track=None, is_checked=True
        )
        yield Problem(spec, sample, problem.covariates)


def _drawn(model: Any, rows: Rows, size: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
    if hasattr(model, "levels"):
        return {"x": rng.choice(len(model.levels), size, p=model.params["p"]).ravel()}
    values = model.sample(size, rng)
    if "x" in rows.columns:
        return {"x": model.within_support(values).ravel()}
    return {f"x{i}": (values[..., i] + 0 * rows[f"x{i}"]).ravel() for i in range(values.shape[-1])}  # with the gaps


def _rounded_like(recorded: Rows, drawn: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    """Return `count` samples as intervals, with their observed values rounded as the `recorded` ones were."""
    step = np.tile(recorded["resolution"], count)
    nearest = rounding.rounded(drawn["x"], step, np.tile(rounding.grid_points(recorded), count))
    x = np.where(drawn.get("event", True), nearest, drawn["x"])
    intervals = rounding.as_intervals(drawn | {"x": x, "resolution": step})
    return {"x": intervals["x"], "upper": intervals["upper"]}


def _stops(sample: Sample, hidden: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A censored unit keeps its time. One that failed would have been censored at some later time."""
    ordered, reached = stop_distribution(sample, hidden)
    x = sample.rows["x"] - 1.0 * (hidden & (sample.support.whole and "upper" in sample.rows.columns))
    passed = np.append(0, reached)[np.searchsorted(ordered["x"], x)]
    shares = passed + (1 - passed) * rng.random((count, len(x)))
    return np.where(hidden, x, stops_at(ordered, reached, np.zeros(1, int), shares))
