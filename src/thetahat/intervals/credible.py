"""Intervals under a posterior."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat import predictions
from thetahat.intervals.bootstrap import REPEATS
from thetahat.intervals.questions import Interval, Question, alias_of, posed
from thetahat.intervals.vectors import opened, range_of


def credible(belief: Any, index: Any, of: Any, p: np.ndarray, rows: Any) -> Interval:
    """Equal-tailed, under a posterior."""
    problem, rng, every = belief.problem, np.random.default_rng(0), np.arange(len(belief.faults))
    example, method = belief.as_estimates(1, every, rng), f"posterior ({belief.method})"

    def answer(question: Question) -> Interval:
        if question.names:
            return Interval.of(opened(belief.quantile(question.names[0], p, question.groups), p), method)
        groups, which = np.unique(question.groups, return_inverse=True)
        count = int(np.clip(2**23 // len(which), 400, 20_000))
        values = question.read(
            problem, belief.as_estimates(count, groups, rng), len(groups) * np.arange(count)[:, None] + which
        )
        return Interval.of(opened(np.quantile(values, p, axis=0, method="inverted_cdf"), p), method)

    if problem.asked.family.response == "number":
        return posed(problem, example, index, of, rows, answer)
    groups = np.atleast_1d(every[index])
    if not callable(alias_of(problem, example.params, of, rows)[0]):
        ends = opened(belief.quantile(of, np.where(p * (1 - p) == 0, 0.5, p), groups), p, *range_of(problem, of))
    else:
        drawn = belief.as_estimates(REPEATS, groups, rng)
        values = np.array(
            [of(predictions.distribution(problem, drawn, predictions.Place(at))) for at in range(len(drawn.status))]
        )
        ends = opened(np.quantile(values.reshape(REPEATS, len(groups), *values.shape[1:]), p, axis=0), p)
    return Interval.of(ends[:, 0] if isinstance(index, int) else ends, method)
