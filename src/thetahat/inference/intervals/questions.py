"""What an interval is asked about, and the shape of its answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.estimators import predictions
from thetahat.inference import entrywise, targets
from thetahat.inference.intervals.interval import Interval, from_ends
from thetahat.models.likelihood import Likelihood
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates

@dataclass
class Question:
    """P quantities, each of one group: the parameters `names`, or else `function` at a place."""

    groups: np.ndarray
    names: list[str] | None = None
    function: Callable | None = None
    at: Any = None
    joined: int = 0  # the number of rows, if the function combines them

    def read(self, problem: Problem, estimates: Estimates, groups: np.ndarray) -> np.ndarray:
        """From other estimates, whose `groups`, as (…, P), stand in for the question's."""
        if self.function is not None and self.joined:
            at = replace(self.at, groups=groups[..., :1].repeat(self.joined, axis=-1), is_checked=True)
            return entrywise.row_by_row(self.function, predictions.distribution(problem, estimates, at))
        if self.function is not None:
            return self.function(predictions.distribution(problem, estimates, replace(self.at, groups=groups)))
        return as_table(estimates.params)[groups, self.places(estimates)]

    def only(self, chosen: np.ndarray) -> Question:
        """Return the question about the quantities in a mask. Those of a function cannot be parted."""
        if chosen.all():
            return self
        assert self.names is not None
        return Question(self.groups[chosen], np.array(self.names, object)[chosen].tolist())

    def are_coefficients(self, model: Likelihood) -> np.ndarray:
        """Return which quantities are coefficients of a formula."""
        if self.names is None or not isinstance(model, RegressionModel):
            return np.zeros(len(self.groups), bool)
        linear = (title for name in model.bases for title in model.titles(name))
        coefficients = {*linear, *model.covariates.predictors.coefficients}
        return np.array([name in coefficients for name in self.names])

    def places(self, estimates: Estimates) -> np.ndarray:
        order = {name: at for at, name in enumerate(estimates.params)}
        return np.array([order[name] for name in self.names or ()])

    def target(self, model: Any, points: np.ndarray, estimates: Estimates) -> targets.Target:
        if self.function is None:
            return targets.of_parameters(model, points, self.groups, self.places(estimates))
        if self.joined:
            return targets.of_joined_rows(model, self.function, self.at, self.joined, self.groups)
        return targets.of_function(model, self.function, self.at, len(self.groups))


def as_table(values: Any) -> np.ndarray:
    return np.column_stack([*values.values()])


def alias_of(problem: Problem, names: Any, of: Any, rows: Any) -> tuple[Any, float]:
    """The parameter that `of` is a power of."""
    aliases = {alias: rule for alias, rule in getattr(problem.spec.family, "aliases", {}).items() if rule[0] in names}
    if callable(of):
        return of, 1
    if not isinstance(of, str) or (of not in names and of not in aliases):
        raise unknown("parameter", of, [*names, *aliases])
    if rows is not None:
        raise DataError("rows has no meaning for a parameter. Ask for a function, such as lambda d: d.mean().")
    return aliases.get(of, (of, 1))


def _combines(function: Callable, distribution: Any, value: np.ndarray) -> bool:
    """Whether a group's or row's quantity depends on the others, as in a sum or a ratio."""
    if (count := int(np.prod(distribution.shape))) == 1:
        return False
    try:
        values = np.broadcast_to(value, count)
        alone = {at: np.asarray(function(distribution[at : at + 1]), float) for at in entrywise.telling(values)}
    except (ValueError, IndexError):
        return True
    return not all(entrywise.agrees(single, values, at, 1e-6) for at, single in alone.items())


def posed(problem: Problem, example: Estimates, index: Any, of: Any, rows: Any, answer: Callable) -> Interval:
    """Poses the question, and gives the answer the shape that the quantity has at the `example`."""
    of, power = alias_of(problem, example.params, of, rows)
    if callable(of):
        at = predictions.place(problem, index, rows)
        distribution = predictions.distribution(problem, example, replace(at, is_checked=True))
        value = of(distribution)
        if np.asarray(value).dtype.kind not in "biuf":
            raise DataError(f"The function gave a {type(value).__name__}; it must give a number, as d.mean() does.")
        if np.ndim(value) == 2 and np.shape(value)[:1] == distribution.shape:  # as d.quantile([0.1, 0.9]) gives
            columns = [
                posed(problem, example, index, lambda d, j=j: of(d)[..., j], rows, answer)
                for j in range(np.shape(value)[1])
            ]
            return from_ends(np.stack(columns, axis=-1), columns[0].method)
        if np.ndim(value) > 1:
            raise DataError("The function must give one number for each group or row.")
        if not _combines(of, distribution, np.asarray(value, float)):
            shape = np.broadcast_shapes(np.shape(at.groups), np.shape(value))
            checked = entrywise.Checked(of, has_rows=bool(np.prod(distribution.shape) > 1))
            question = Question(np.broadcast_to(at.groups, shape or 1), function=checked, at=at)
        elif isinstance(index, int):
            shape = np.shape(value)
            question = Question(np.full(shape or 1, index), function=of, at=at, joined=distribution.shape[0])
        else:
            raise DataError(
                "The function combines several groups, as a sum or a ratio of them does, but each group has its own "
                "interval. Fit the groups with one formula, such as y ~ C(group), and pass rows."
            )
    else:
        groups = np.arange(len(example.status))[index]
        shape, question = groups.shape, Question(np.atleast_1d(groups), [of] * groups.size)
    found = answer(question)
    low, high = found
    domain = problem.spec.family.params.get(of)
    if domain and not domain.range.circular:  # an open end is the end of the range
        low, high = (
            np.where(low == -np.inf, domain.range.low, low),
            np.where(high == np.inf, domain.range.high, high),
        )
    low, high = (np.copysign(abs(end) ** power, end) for end in (low, high))
    return Interval(low, high, found.method) if shape else Interval(low.item(), high.item(), found.method)
