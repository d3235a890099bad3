"""Intervals under a posterior."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat import predictions
from thetahat.intervals.bootstrap import REPEATS
from thetahat.intervals.questions import Interval, Question, alias_of, posed


def credible(belief: Any, index: Any, of: Any, p: np.ndarray, rows: Any) -> Interval:
    """Equal-tailed, under a posterior."""
    problem, rng, every = belief.problem, np.random.default_rng(0), np.arange(len(belief.faults))
    example, method = belief.as_estimates(1, every, rng), f"posterior ({belief.method})"

    def opened(ends: np.ndarray) -> Interval:
        shares = p.reshape(2, *[1] * (ends.ndim - 1))
        return Interval.of(
            np.where((shares * (1 - shares) == 0) & ~np.isnan(ends), np.sign(shares - 0.5) * np.inf, ends), method
        )

    def answer(question: Question) -> Interval:
        if question.names:
            return opened(belief.quantile(question.names[0], p, question.groups))
        groups, which = np.unique(question.groups, return_inverse=True)
        count = int(np.clip(2**23 // len(which), 400, 20_000))
        values = question.read(
            problem, belief.as_estimates(count, groups, rng), len(groups) * np.arange(count)[:, None] + which
        )
        return opened(np.quantile(values, p, axis=0, method="inverted_cdf"))

    if problem.asked.family.response == "number":
        return posed(problem, example, index, of, rows, answer)
    groups = np.atleast_1d(every[index])
    if not callable(alias_of(problem, example.params, of, rows)[0]):
        ends = belief.quantile(of, p, groups)
    else:
        drawn = belief.as_estimates(REPEATS, groups, rng)
        values = np.array(
            [of(predictions.distribution(problem, drawn, predictions.Place(at))) for at in range(len(drawn.status))]
        )
        ends = np.quantile(values.reshape(REPEATS, len(groups), *values.shape[1:]), p, axis=0)
    return opened(ends[:, 0] if isinstance(index, int) else ends)
