"""Equal-tailed credible intervals: quantiles of a parameter, or of a function, under a posterior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators import predictions
from thetahat.estimators.bayes.posterior import distinct_groups, ranked
from thetahat.families.traits import Response
from thetahat.inference import targets
from thetahat.inference.intervals import vectors
from thetahat.inference.intervals.bootstrap import REPEATS
from thetahat.inference.intervals.interval import Interval, from_ends, with_open_ends, without_open_ends
from thetahat.inference.intervals.posing import Request, parameter_named
from thetahat.typing import Bools, Data, Floats, GroupIndex, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.inference.entrywise import Function
    from thetahat.inference.intervals.questions import Question
    from thetahat.optimize.estimates import Estimates

    Quantiles = Callable[[ParameterPosterior, Question, Floats], Floats]  # of a function, as (2, entries)

CELLS = 2**21  # draws × entries at a time
MANY_ENTRIES = 2000  # from which it pays to interpolate among them
ROW_DRAWS = 4000  # for a function of a vector's distribution, which takes them one at a time
PROBES = 9  # between an interval's ends, at which a function of one parameter must be monotone
SCORES = np.linspace(-5, 5, 1025)  # normal scores of one parameter, at which any other function is read
KNOT_SPACING = 16  # of those; the parameter's quantiles between the knots are interpolated


def credible(posterior: ParameterPosterior, index: GroupIndex, of: str | Function, p: Floats, rows: Data) -> Interval:
    """Return the interval of a named parameter or of a function, between its quantiles at the two probabilities `p`."""
    problem, rng = posterior.problem, np.random.default_rng(0)
    example = _one_draw(posterior, rng)
    method = f"posterior ({posterior.method})"
    if problem.spec.family.response is Response.NUMBER:
        return Request(problem, example, index, rows, partial(_answer, posterior, p, method)).interval(of)

    groups = np.atleast_1d(np.arange(len(posterior.faults))[index])
    if callable(of) and problem.covariates is not None:
        return from_ends(_at_rows(posterior, predictions.place(problem, index, rows), of, p), method)
    if callable(of):
        drawn = posterior.as_estimates(REPEATS, groups, rng)
        values = np.array([vectors.value_at(problem, drawn, draw, of) for draw in range(len(drawn.status))])
        by_draw = values.reshape(REPEATS, len(groups), *values.shape[1:])
        ends = with_open_ends(np.quantile(by_draw, p, axis=0), p)
    else:
        name = parameter_named(problem.spec.family, example.params, of, rows).name
        quantiles = posterior.quantile(name, without_open_ends(p), groups)
        ends = with_open_ends(quantiles, p, *vectors.range_of(problem, name))
    return from_ends(ends[:, 0] if isinstance(index, int) else ends, method)


def _at_rows(posterior: ParameterPosterior, at: predictions.Conditions, function: Function, p: Floats) -> Floats:
    """Return the quantiles of a function of the rows' distributions, in a regression with several responses."""
    groups, positions = distinct_groups(at)
    drawn = posterior.as_estimates(ROW_DRAWS, groups, np.random.default_rng(0))
    conditions = (replace(at, groups=draw * len(groups) + positions) for draw in range(ROW_DRAWS))
    values = [function(predictions.distribution(posterior.problem, drawn, each)) for each in conditions]
    return with_open_ends(np.quantile(np.array(values), p, axis=0), p)


def _one_draw(posterior: ParameterPosterior, rng: np.random.Generator) -> Estimates:
    """Return a draw for every group, on which a user's function can be tried."""
    return posterior.as_estimates(1, np.arange(len(posterior.faults)), rng)


def _answer(posterior: ParameterPosterior, p: Floats, method: str, question: Question) -> Interval[Floats]:
    if question.names:
        ends = posterior.quantile(question.names[0], p, question.groups)
    else:
        tail = max(p[0], 1 - p[1])  # an open end gets a stand-in
        ends = _of_function(posterior, question, np.array([tail, 1 - tail]))
    return from_ends(with_open_ends(ends, p), method)


def _of_function(posterior: ParameterPosterior, question: Question, p: Floats) -> Floats:
    """Return a function's quantiles as (2, entries), by the most exact means that applies."""
    function = question.function
    assert function is not None
    entries = np.arange(len(question.groups))
    if posterior.only_parameter:
        ends, is_monotone = _at_parameter_quantiles(posterior, question, p)
        if not is_monotone.all():
            others = entries[~is_monotone]
            ends[:, others] = _in_parts(_on_a_grid, len(SCORES), posterior, question, p, others)
        return ends
    ends = np.full((len(p), len(entries)), np.nan)
    if not question.joined_rows:
        at = _part_of(question, entries).conditions
        exact = posterior.function_quantiles(lambda d: np.asarray(function(d)), at, p)
        if exact is not None:
            return exact
        if len(entries) >= MANY_ENTRIES and _is_separable(posterior, question, entries[:2]):
            ends = posterior.interpolated_quantiles(lambda d: np.asarray(function(d)), at, p)
    others = entries[np.isnan(ends).any(axis=0)]
    if len(others):
        ends[:, others] = _in_parts(_from_draws, posterior.interval_draws, posterior, question, p, others)
    return ends


def _at_parameter_quantiles(posterior: ParameterPosterior, question: Question, p: Floats) -> tuple[Floats, Bools]:
    """Return the function at the only parameter's quantiles, and where it is monotone, which makes those its own."""
    far_tail = p[0] / 1000
    least, low, high, most = _parameter_quantiles(posterior, question, np.array([far_tail, *p, 1 - far_tail]))
    values = _at_only_parameter(posterior, question, np.vstack([least, np.linspace(low, high, PROBES), most]))
    steps, rounding = np.diff(values, axis=0), 1e-12 * abs(values[1:])
    rises, falls = (steps > rounding).any(axis=0), (steps < -rounding).any(axis=0)
    return np.sort(values[[1, -2]], axis=0), np.asarray(~(rises & falls))


def _on_a_grid(posterior: ParameterPosterior, question: Question, p: Floats) -> Floats:
    """Return the quantiles of a function of the only parameter that both rises and falls."""
    knots = _parameter_quantiles(posterior, question, scipy.special.ndtr(SCORES[::KNOT_SPACING]))
    between = np.linspace(knots[:-1], knots[1:], KNOT_SPACING, endpoint=False, axis=1)
    values = _at_only_parameter(posterior, question, np.vstack([*between, knots[-1]]))
    return np.quantile(values, p, axis=0, weights=np.exp(-(SCORES**2) / 2), method="inverted_cdf")


def _from_draws(posterior: ParameterPosterior, question: Question, p: Floats) -> Floats:
    draws = posterior.even_draws(posterior.interval_draws, np.unique(question.groups))
    values = _at_parameters(posterior, question, draws)
    return ranked(np.array(values.T, float, order="C"), p)


def _parameter_quantiles(posterior: ParameterPosterior, question: Question, levels: Floats) -> Floats:
    """Return the only parameter's quantiles, as (levels, the question's distinct groups)."""
    assert posterior.only_parameter is not None
    return posterior.quantile(posterior.only_parameter, levels, np.unique(question.groups))


def _at_parameters(posterior: ParameterPosterior, question: Question, params: dict[str, Floats]) -> Floats:
    """Return the function as (values, entries), at parameters that are (values, the question's distinct groups)."""
    groups, which = np.unique(question.groups, return_inverse=True)
    count = len(next(iter(params.values())))
    stand_ins = len(groups) * np.arange(count)[:, None] + which
    return question.read(posterior.problem, posterior.estimates_at(params, groups), stand_ins)


def _at_only_parameter(posterior: ParameterPosterior, question: Question, values: Floats) -> Floats:
    spec = posterior.problem.spec
    params = {name: spec.fixed.get(name, values) + np.zeros(values.shape) for name in spec.family.params}
    return _at_parameters(posterior, question, params)


def _in_parts(
    quantiles: Quantiles, depth: int, posterior: ParameterPosterior, question: Question, p: Floats, entries: Ints
) -> Floats:
    """Run a method that holds `depth` values for each entry, on so many `entries` at a time as fit in memory."""
    parts = np.array_split(entries, 1 + depth * len(entries) // CELLS)
    if depth * len(question.groups) <= CELLS or not _is_separable(posterior, question, parts[0]):
        return quantiles(posterior, question, p)[:, entries]
    return np.hstack([quantiles(posterior, _part_of(question, part), p) for part in parts])


def _is_separable(posterior: ParameterPosterior, question: Question, entries: Ints) -> bool:
    """Return whether some entries can be read by themselves. A user's function may hold an array with one for each."""
    if question.joined_rows:
        return False
    example = _one_draw(posterior, np.random.default_rng(0))
    together = question.value(posterior.problem, example)
    try:
        apart = _part_of(question, entries).value(posterior.problem, example)
        return np.allclose(apart, together[entries], rtol=1e-9, atol=0, equal_nan=True)
    except (ValueError, IndexError):
        return False


def _part_of(question: Question, entries: Ints) -> Question:
    """Return the question about some entries of a function, with conditions that have an entry for each."""
    at, count, groups = question.conditions, len(question.groups), question.groups[entries]
    known: dict[str, Numbers] = {name: np.broadcast_to(value, count)[entries] for name, value in at.known.items()}
    rows = at.rows if at.covariates is None else targets.table_rows(at, count)[entries]
    return replace(question, groups=groups, at=replace(at, groups=groups, known=known, rows=rows))
