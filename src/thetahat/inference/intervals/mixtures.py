"""The intervals of a mixture whose likelihood is not regular: it has spare components, or kinks.

A group with spare components gets the intervals and p-values of the mixture without them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from thetahat.estimators.supported import Supported
from thetahat.families.family import Family
from thetahat.inference.intervals.questions import Bounds, Question
from thetahat.inference.intervals.wald import Pivot
from thetahat.typing import Floats


class Answers(Protocol):
    """What is needed of `Intervals`."""

    def bounds(self, question: Question, p: Floats, method: str | None) -> Bounds: ...
    def pvalues(self, question: Question, method: str | None = None) -> Floats: ...


class Smaller(NamedTuple):
    """A smaller mixture, with what answers questions about it."""

    mixture: Supported
    intervals: Answers


def bounds(
    smaller: Sequence[Smaller],
    of_whole: Callable[[Question], Bounds],
    question: Question,
    p: Floats,
    method: str | None,
) -> Bounds:
    """Return each quantity's bounds from its group's own mixture. A spare component's are NaN, which is open."""
    values = np.full((len(p), len(question.groups)), np.nan)
    methods = np.full(len(question.groups), "", object)
    is_left = np.ones(len(question.groups), bool)

    def record(is_own: np.ndarray, found: Bounds) -> None:
        among = slice(None) if question.names else is_own  # a function is asked of all its entries at once
        values[:, is_own] = found.values[:, among]
        methods[is_own] = np.broadcast_to(np.asarray(found.methods, object), found.values.shape[1])[among]

    for mixture, intervals in smaller:
        is_left &= ~mixture.groups[question.groups]
        is_own, translated = _translated(question, mixture)
        if is_own.any():
            record(is_own, intervals.bounds(translated, p, method))
    if is_left.any():
        record(is_left, of_whole(question.only(is_left) if question.names else question))
    any_method = next(filter(None, methods), method or "profile")
    return Bounds(values, np.where(methods == "", any_method, methods))


def pvalues(
    smaller: Sequence[Smaller], of_whole: Callable[[Question], Floats], question: Question, method: str | None
) -> Floats:
    """Return each coefficient's p-value from its group's own mixture. A spare component's is NaN."""
    found = np.full(len(question.groups), np.nan)
    is_left = np.ones(len(question.groups), bool)
    for mixture, intervals in smaller:
        is_left &= ~mixture.groups[question.groups]
        is_own, translated = _translated(question, mixture)
        if is_own.any():
            found[is_own] = intervals.pvalues(translated, method)
    if is_left.any():
        found[is_left] = of_whole(question.only(is_left))
    return found


def nonsmooth_bounds(family: Family, question: Question, pivot: Pivot, p: Floats) -> Bounds:
    """Return Wald's bounds. An end of a component's support has an exponential error, and gets that law's tails."""
    ends = [name for name, domain in family.params.items() if domain.corner in ("min", "max")]
    of_ends = pivot.estimate + pivot.error * np.where(p < 0.5, np.log(p), -np.log1p(-p))
    return Bounds(np.where(np.isin(question.names or "", ends), of_ends, pivot.bounds(p)), "wald")


def _translated(question: Question, mixture: Supported) -> tuple[np.ndarray, Question]:
    """Return which quantities a smaller mixture answers for, and the question in its words."""
    is_own = mixture.groups[question.groups]
    if question.names is None:
        return is_own, question
    is_own = is_own & np.isin(question.names, list(mixture.names))
    names = [mixture.names[name] for name, is_in in zip(question.names, is_own, strict=True) if is_in]
    return is_own, Question(question.groups[is_own], names)
