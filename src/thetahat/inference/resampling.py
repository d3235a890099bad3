"""The parametric bootstrap: the same study many times over, as one sample with a group for each time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from thetahat.data import rounding
from thetahat.data.censoring import window
from thetahat.data.groups import Keys
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.modes import with_learnt_prior
from thetahat.estimators.predictions import Conditions
from thetahat.families.distribution import Distribution
from thetahat.families.multivariate import AnyDistribution
from thetahat.families.traits import Response
from thetahat.inference.censoring_times import likely_stops, right_censored
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import COARSE, maximize
from thetahat.optimize.recorder import Recorder

MOST_ROWS = 2**21  # at a time


def replicas(
    problem: Problem, fitted: Estimates, group: int, repeats: int, rng: np.random.Generator, purpose: str
) -> Iterator[Problem]:
    """Yield batches of samples from one group's fit, with its covariates, truncation, censoring, rounding and gaps.

    The batches have `repeats` groups in all. `purpose` names the caller in a refusal.
    """
    conditions, rows = _unweighted_rows(problem, group, purpose)
    n = len(rows)
    original = Sample(rows, problem.sample.support)
    is_censored = right_censored(original, purpose) is not None

    design = rows.replacing(event=None, upper=None, row=rows["row"] if problem.covariates else None)
    spec = replace(with_learnt_prior(problem).spec, debias=False, cov="model")
    batch_size = max(1, MOST_ROWS // n)
    for done in range(0, repeats, batch_size):
        count = min(repeats - done, batch_size)
        distribution = _of_what_is_seen(problem, fitted, conditions, rows, count, rng)
        columns = _drawn(distribution, spec.family.response, rows, count, rng)
        if is_censored:
            stops = likely_stops(original, rng.random((count, n)))
            assert stops is not None
            columns = {"x": np.minimum(columns["x"], stops.ravel()), "event": columns["x"] <= stops.ravel()}
        if "resolution" in rows.columns:
            columns = _rounded_like(rows, columns, count)
        batch = design.take(np.tile(np.arange(n), count), n * np.arange(count + 1)).replacing(**columns)
        sample = problem.sample.with_rows(batch, Keys({"replica": np.arange(count)}))
        yield Problem(spec, sample, problem.covariates)


def _of_what_is_seen(
    problem: Problem, fitted: Estimates, conditions: Conditions, rows: Rows, count: int, rng: np.random.Generator
) -> AnyDistribution:
    """Return the rows' distributions within their windows. Each of `count` samples has random effects of its own."""
    distribution: AnyDistribution
    if problem.spec.has_grouped_terms:
        from thetahat.estimators.with_effects import redrawn

        distribution = redrawn(fitted, conditions, count, rng)
    else:
        distribution = predictions.distribution(problem, fitted, conditions)
    if rows.columns.keys().isdisjoint(("low", "high")):
        return distribution
    assert isinstance(distribution, Distribution)
    is_whole = problem.sample.support.whole
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), is_whole)
    return distribution.given(first, last + 1 if is_whole else last)


def near_their_truth(batch: Problem, fitted: Estimates, group: int) -> Problem:
    """Return a batch of `replicas` whose refits may climb from the fit that they were drawn from."""
    return replace(batch, drawn_from={name: values[group] for name, values in fitted.params.items()})


def climbed_from_truth(batch: Problem, fitted: Estimates, group: int) -> Estimates | None:
    """Return the peaks of a mixture of one number that lie uphill of its truth, or None if that is no regular one.

    A sample in which the climb finds no peak is left `NOT_CONVERGED`, for the whole search.
    """
    spec = batch.spec
    is_plain = spec.prior is None and not (spec.has_penalties or spec.has_grouped_terms)
    if spec.family.components is None or not is_plain or fitted.points is None:
        return None
    if fitted.status[group] != Status.CONVERGED or not fitted.likelihood.is_smooth:
        return None
    groups = np.arange(len(batch.sample.rows.n))
    model = fitted.likelihood.recipe()(batch, np.full(len(groups), group))
    starts = fitted.points[np.full((1, len(groups)), group)]
    runs = maximize(model.sums, starts, groups, model.n, model.reach, precision=COARSE).pick(0)
    recorder, peaks = Recorder(model), np.flatnonzero(runs.is_peak & ~runs.frail)
    recorder.values[peaks], _ = model.report(runs.points[peaks])
    recorder.result.status[peaks] = Status.CONVERGED
    return recorder.result


def require_repeatable(problem: Problem, group: int, purpose: str) -> None:
    """Refuse weights that do not say how often each of a group's rows occurred."""
    if problem.spec.selection.weighting == "sampling":
        raise DataError(f'{purpose} draws new rows, and weighting="sampling" does not tell how they were sampled.')
    if "w" in problem.sample.rows.columns:
        weights = problem.whole.sample.rows.only(group)["w"]
        if np.any(weights != np.round(weights)):
            raise DataError(f"{purpose} draws new rows, so it needs weights that are whole numbers.")


def _unweighted_rows(problem: Problem, group: int, purpose: str) -> tuple[Conditions, Rows]:
    """Return a group's rows and their conditions, with each row repeated as often as its weight says."""
    require_repeatable(problem, group, purpose)
    conditions, rows = predictions.own_rows(problem, group)
    rows = rounding.as_recorded(rows)
    if "w" not in rows.columns:
        return conditions, rows
    repeated = np.repeat(np.arange(len(rows)), rows["w"].astype(np.intp))
    rows = rows.take(repeated, np.array([0, len(repeated)])).replacing(w=None)
    groups = np.full(len(rows), group) if conditions.covariates else group
    return Conditions(groups, dict(rows.known), conditions.covariates, rows["row"].astype(np.intp)), rows


def _drawn(
    distribution: AnyDistribution, response: Response, rows: Rows, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the response columns of `count` samples like `rows`, one sample after another."""
    size = (count, len(rows))[: 2 - len(distribution.shape)]  # the axes that the distribution lacks
    if response is Response.LABELS:
        p = distribution.params["p"]
        return {"x": rng.choice(np.shape(p)[-1], size, p=p).ravel()}
    if isinstance(distribution, Distribution):
        distribution = distribution.of_positions()
    values = np.asarray(distribution.sample(size, rng))
    if isinstance(distribution, Distribution):
        return {"x": np.ravel(distribution.within_support(values))}
    return {
        name: np.where(np.isnan(rows[name]), np.nan, values[..., column]).ravel()  # with the same gaps
        for column, name in enumerate(rows.response_names)
    }


def _rounded_like(recorded: Rows, drawn: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    """Return `count` samples as intervals, with their observed values rounded as the `recorded` ones were."""
    step = np.tile(recorded["resolution"], count)
    nearest = rounding.rounded(drawn["x"], step, np.tile(rounding.grid_points(recorded), count))
    x = np.where(drawn.get("event", True), nearest, drawn["x"])
    intervals = rounding.as_intervals(drawn | {"x": x, "resolution": step})
    return {"x": intervals["x"], "upper": intervals["upper"]}


def in_batches(repeats: int, cells: int) -> list[int]:
    """Return how many samples of so many cells to draw at a time."""
    size = max(1, MOST_ROWS // cells)
    return [min(size, repeats - done) for done in range(0, repeats, size)]
