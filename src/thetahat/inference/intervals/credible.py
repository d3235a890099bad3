"""Intervals under a posterior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from thetahat.estimators import predictions
from thetahat.inference.intervals.bootstrap import REPEATS
from thetahat.inference.intervals.interval import from_ends
from thetahat.inference.intervals.questions import Interval, Question, alias_of, posed
from thetahat.inference.intervals.vectors import opened, range_of

CELLS = 2**21  # draws × entries at a time
PROBES = 9  # between an interval's ends, at which a function of one parameter must be monotone
SCORES = np.linspace(-5, 5, 1025)  # normal scores of one parameter, at which any other function is read
KNOT_SPACING = 16  # of those; the parameter's quantiles between the knots are interpolated


def credible(parameter_posterior: Any, index: Any, of: Any, p: np.ndarray, rows: Any) -> Interval:
    """Equal-tailed, under a posterior."""
    problem, rng, every = (
        parameter_posterior.problem,
        np.random.default_rng(0),
        np.arange(len(parameter_posterior.faults)),
    )
    example, method = parameter_posterior.as_estimates(1, every, rng), f"posterior ({parameter_posterior.method})"

    def answer(question: Question) -> Interval:
        if question.names:
            return from_ends(opened(parameter_posterior.quantile(question.names[0], p, question.groups), p), method)
        return from_ends(opened(_of_function(parameter_posterior, question, p), p), method)

    if problem.spec.family.response == "number":
        return posed(problem, example, index, of, rows, answer)
    groups = np.atleast_1d(every[index])
    if not callable(alias_of(problem, example.params, of, rows)[0]):
        ends = opened(
            parameter_posterior.quantile(of, np.where(p * (1 - p) == 0, 0.5, p), groups), p, *range_of(problem, of)
        )
    else:
        drawn = parameter_posterior.as_estimates(REPEATS, groups, rng)
        values = np.array(
            [
                of(predictions.distribution(problem, drawn, predictions.Conditions(at)))
                for at in range(len(drawn.status))
            ]
        )
        ends = opened(np.quantile(values.reshape(REPEATS, len(groups), *values.shape[1:]), p, axis=0), p)
    return from_ends(ends[:, 0] if isinstance(index, int) else ends, method)


def _of_function(parameter_posterior: Any, question: Question, p: np.ndarray) -> np.ndarray:
    """The posterior quantiles of a function, as (2, entries). An open end has a stand-in."""
    tail = max(p[0], 1 - p[1])
    p, entries = np.array([tail, 1 - tail]), np.arange(len(question.groups))
    if parameter_posterior.only_parameter:
        ends, is_monotone = _at_the_ends(parameter_posterior, question, p)
        if not is_monotone.all():
            others = entries[~is_monotone]
            ends[:, others] = _in_parts(_on_a_grid, len(SCORES), parameter_posterior, question, p, others)
        return ends
    if not question.joined:
        ends = parameter_posterior.function_quantiles(question.function, _place_of(question, entries), p)
        if ends is not None:
            return ends
    return _in_parts(_from_draws, parameter_posterior.interval_draws, parameter_posterior, question, p, entries)


def _read(parameter_posterior: Any, question: Question, params: dict[str, np.ndarray]) -> np.ndarray:
    """The function at values of the parameters, which are (values, distinct groups), as (values, entries)."""
    groups, which = np.unique(question.groups, return_inverse=True)
    count = len(next(iter(params.values())))
    places = len(groups) * np.arange(count)[:, None] + which
    return question.read(parameter_posterior.problem, parameter_posterior.estimates_at(params, groups), places)


def _read_one(parameter_posterior: Any, question: Question, values: np.ndarray) -> np.ndarray:
    """The same for values of the only free parameter."""
    spec = parameter_posterior.problem.spec
    params = {name: spec.fixed.get(name, values) + np.zeros(values.shape) for name in spec.family.params}
    return _read(parameter_posterior, question, params)


def _at_the_ends(parameter_posterior: Any, question: Question, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The function at the only parameter's quantiles, and whether it is monotone, which makes those its own."""
    beyond = p[0] / 1000
    levels = np.array([beyond, *p, 1 - beyond])
    least, low, high, most = parameter_posterior.quantile(
        parameter_posterior.only_parameter, levels, np.unique(question.groups)
    )
    values = _read_one(parameter_posterior, question, np.vstack([least, np.linspace(low, high, PROBES), most]))
    steps, rounding = np.diff(values, axis=0), 1e-12 * abs(values[1:])
    turns = (steps > rounding).any(axis=0) & (steps < -rounding).any(axis=0)
    return np.sort(values[[1, -2]], axis=0), np.asarray(~turns)


def _on_a_grid(parameter_posterior: Any, question: Question, p: np.ndarray) -> np.ndarray:
    """For a function of the only parameter that rises and falls."""
    levels = scipy.special.ndtr(SCORES[::KNOT_SPACING])
    knots = parameter_posterior.quantile(parameter_posterior.only_parameter, levels, np.unique(question.groups))
    between = np.linspace(knots[:-1], knots[1:], KNOT_SPACING, endpoint=False, axis=1)
    values = _read_one(parameter_posterior, question, np.vstack([*between, knots[-1]]))
    return np.quantile(values, p, axis=0, weights=np.exp(-(SCORES**2) / 2), method="inverted_cdf")


def _from_draws(parameter_posterior: Any, question: Question, p: np.ndarray) -> np.ndarray:
    values = _read(
        parameter_posterior,
        question,
        parameter_posterior.even_draws(parameter_posterior.interval_draws, np.unique(question.groups)),
    )
    return np.quantile(values.T.copy(), p, axis=1, method="inverted_cdf", overwrite_input=True)


def _in_parts(
    method: Callable, depth: int, parameter_posterior: Any, question: Question, p: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    """Runs a method that holds `depth` values for each entry, on so many `entries` at a time as fit in memory."""
    parts = np.array_split(entries, 1 + depth * len(entries) // CELLS)
    if depth * len(question.groups) <= CELLS or not _is_separable(parameter_posterior, question, parts[0]):
        return method(parameter_posterior, question, p)[:, entries]
    return np.hstack([method(parameter_posterior, _part_of(question, part), p) for part in parts])


def _is_separable(parameter_posterior: Any, question: Question, some: np.ndarray) -> bool:
    """Whether some entries can be read by themselves. A user's function may hold an array with a value for each."""
    if question.joined:
        return False
    example = parameter_posterior.as_estimates(1, np.arange(len(parameter_posterior.faults)), np.random.default_rng(0))
    whole, part = question.read(parameter_posterior.problem, example, question.groups[None]), _part_of(question, some)
    try:
        return np.allclose(
            part.read(parameter_posterior.problem, example, part.groups[None]), whole[:, some], 1e-9, 0, True
        )
    except (ValueError, IndexError):
        return False


def _part_of(question: Question, entries: np.ndarray) -> Question:
    return replace(question, groups=question.groups[entries], at=_place_of(question, entries))


def _place_of(question: Question, entries: np.ndarray) -> predictions.Conditions:
    at, count = question.at, len(question.groups)
    known = {name: np.broadcast_to(value, count)[entries] for name, value in at.known.items()}
    rows = None
    if at.covariates is not None:
        rows = np.broadcast_to(np.arange(len(at.covariates.evaluator.table))[at.rows], count)[entries]
    return replace(at, groups=question.groups[entries], known=known, rows=rows)
