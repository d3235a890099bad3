"""The 95% intervals and p-values of a small fit's parameters. They need the rows, so the file keeps them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.inference.intervals import Intervals, Question, tail_shares
from thetahat.inference.intervals.closed_forms import is_gaussian_linear
from thetahat.inference.intervals.large import is_large
from thetahat.report.tables import DEFAULT_INTERVALS
from thetahat.results.saving.nodes import Node, numbers, texts

TAILS = tail_shares(*DEFAULT_INTERVALS)[:, None]


class Kept(NamedTuple):
    """For each parameter of one fit."""

    bounds: np.ndarray  # (2, parameters)
    methods: np.ndarray
    pvalues: np.ndarray


@dataclass(eq=False)
class KeptIntervals(Intervals):
    """Answers from what was kept where it can, and otherwise as any fit does."""

    kept: Kept

    def bounds(self, question: Question, p: np.ndarray, method: str | None) -> tuple[np.ndarray, np.ndarray | str]:
        if method is not None or question.names is None or not np.array_equal(p, TAILS):
            return super().bounds(question, p, method)
        places = question.places(self.reported)
        return self.kept.bounds[:, places], self.kept.methods[places]

    def pvalues(self, question: Question, method: str | None = None) -> np.ndarray:
        if method is not None:
            return super().pvalues(question, method)
        return self.kept.pvalues[question.places(self.reported)]


def write_intervals(intervals: Intervals, group: int) -> dict[str, Any] | None:
    """Return the fields, or None for a fit that does not need them or would be slow to give them."""
    if not _is_worth_keeping(intervals, group):
        return None
    names = [*intervals.reported.params]
    question = Question(np.full(len(names), group), names)
    is_tested = question.are_coefficients(intervals.problem.model)
    pvalues = np.full(len(names), np.nan)
    try:
        bounds, methods = intervals.bounds(question, TAILS, None)
        if is_tested.any():
            pvalues[is_tested] = intervals.pvalues(question.only(is_tested))
    except DataError:  # the rows are no longer at hand
        return None
    methods = np.broadcast_to(methods, len(names))
    return {"bounds": numbers(bounds), "methods": texts(methods), "pvalues": numbers(pvalues)}


def _is_worth_keeping(intervals: Intervals, group: int) -> bool:
    problem, spec = intervals.problem, intervals.problem.spec
    if spec.family.response != "number" or spec.prior is not None or not intervals.is_usable[group]:
        return False
    if is_gaussian_linear(problem) and spec.cov == "model":  # exact without the rows
        return False
    return not (problem.model.nonsmooth or is_large(problem.model, np.array([group]))[0])


def read_intervals(node: Node, count: int) -> Kept:
    """Return those of `count` parameters."""
    pvalues = node["pvalues"].numbers(count)
    node["pvalues"].require(~((pvalues < 0) | (pvalues > 1)), "probabilities")
    return Kept(node["bounds"].numbers(2, count), node["methods"].texts(count), pvalues)
