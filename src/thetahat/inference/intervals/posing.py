"""Turns the arguments of `interval` into a `Question`, and gives the answer the shape that the user expects."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.estimators import predictions
from thetahat.inference import entrywise
from thetahat.inference.entrywise import Function
from thetahat.inference.intervals.interval import Interval, from_ends
from thetahat.inference.intervals.questions import Question
from thetahat.typing import Data, Floats, GroupIndex

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.families.family import Family
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates


class Parameter(NamedTuple):
    """A power of a parameter, which is what an alias stands for: a variance is the sd to the power 2."""

    name: str
    power: float = 1


def parameter_named(family: Family, names: Collection[str], given: object, rows: Data) -> Parameter:
    """Return the parameter among `names` that the user means, or raise a `DataError`."""
    aliases = {alias: Parameter(name, power) for alias, (name, power) in family.aliases.items() if name in names}
    if not isinstance(given, str) or (given not in names and given not in aliases):
        raise unknown("parameter", given, [*names, *aliases])
    if rows is not None:
        raise DataError("rows has no meaning for a parameter. Ask for a function, such as lambda d: d.mean().")
    return aliases.get(given, Parameter(given))


@dataclass
class Request:
    """A call of `interval`, for a family of one number.

    Attributes:
        example: Any estimates of the problem. A function is tried on them, to learn the shape of its value.
        index, rows: The groups and the new rows that are asked about.
        answer: Gives the intervals of a question's quantities, with flat arrays as ends.
    """

    problem: Problem
    example: Estimates
    index: GroupIndex
    rows: Data
    answer: Callable[[Question], Interval[Floats]]

    def interval(self, of: str | Function) -> Interval:
        """Return the interval of a parameter or a function, in the shape that its estimate has."""
        return self._of_function(of) if callable(of) else self._of_parameter(of)

    def _of_parameter(self, given: str) -> Interval:
        family = self.problem.spec.family
        name, power = parameter_named(family, self.example.params, given, self.rows)
        groups = np.arange(len(self.example.status))[self.index]
        found = self.answer(Question(np.atleast_1d(groups), [name] * groups.size))
        low, high = found
        domain = family.params.get(name)
        if domain and not domain.range.circular:  # an open end is the end of the range
            low = np.where(low == -np.inf, domain.range.low, low)
            high = np.where(high == np.inf, domain.range.high, high)
        low, high = (np.copysign(abs(end) ** power, end) for end in (low, high))
        return _shaped(Interval(low, high, found.method), groups.shape)

    def _of_function(self, function: Function) -> Interval:
        at = predictions.place(self.problem, self.index, self.rows)
        distribution = predictions.univariate(self.problem, self.example, replace(at, is_checked=True))
        output = function(distribution)
        value = np.asarray(output)
        if value.dtype.kind not in "biuf":
            raise DataError(f"The function gave a {type(output).__name__}; it must give a number, as d.mean() does.")

        if value.ndim == 2 and value.shape[:1] == distribution.shape:  # as d.quantile([0.1, 0.9]) gives
            columns = [self._of_function(partial(_column, function, j)) for j in range(value.shape[1])]
            return from_ends(np.stack(columns, axis=-1), columns[0].method)
        if value.ndim > 1:
            raise DataError("The function must give one number for each group or row.")

        if not entrywise.combines_entries(function, distribution, value.astype(float)):
            shape = np.broadcast_shapes(np.shape(at.groups), value.shape)
            vectorised = entrywise.Vectorised(function, has_rows=bool(np.prod(distribution.shape) > 1))
            question = Question(np.broadcast_to(at.groups, shape or 1), function=vectorised, at=at)
            return _shaped(self.answer(question), shape)
        if not isinstance(self.index, int):
            raise DataError(
                "The function combines several groups, as a sum or a ratio of them does, but each group has its own "
                "interval. Fit the groups with one formula, such as y ~ C(group), and pass rows."
            )
        groups = np.full(value.shape or 1, self.index)
        question = Question(groups, function=function, at=at, joined_rows=distribution.shape[0])
        return _shaped(self.answer(question), value.shape)


def _column(function: Function, column: int, distribution: Distribution) -> Floats:
    return np.asarray(function(distribution))[..., column]


def _shaped(interval: Interval[Floats], shape: tuple[int, ...]) -> Interval:
    """Return the interval with floats as its ends if the quantity is a single number."""
    return interval if shape else Interval(interval.low.item(), interval.high.item(), interval.method)
