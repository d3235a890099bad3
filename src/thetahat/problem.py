"""A request together with its data: what every verb starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from thetahat.data.columns import Reference, refer_many
from thetahat.data.memory import as_table
from thetahat.data.reading import NO_ROWS, read
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection
from thetahat.data.stacked import Stacked
from thetahat.direct.moments import moments
from thetahat.errors import DataError
from thetahat.formulas import factors, predictors
from thetahat.kernels.expr import ZERO
from thetahat.lazy import cached_property
from thetahat.model.plain import PlainModel
from thetahat.model.regression import RegressionModel, bases_of
from thetahat.model.terms import weighted
from thetahat.request import Request, by_label
from thetahat.solve.estimates import CONVERGED, Estimates

CHANGED = "The data has changed since the fit. Fit it again, or fit a copy."


@dataclass(eq=False)
class Problem:
    asked: Request
    sample: Sample
    covariates: predictors.Covariates | None = None

    def __post_init__(self) -> None:
        if self.asked.labels or (self.asked.prior is not None and self.asked.family.response == "vector"):
            self.asked = by_label(self.asked, self.sample.labels)

    @cached_property
    def model(self) -> Any:
        """Of a family of one number."""
        asked, sample = self.asked, self.sample
        sample.check(asked.family.name)
        if self.covariates is None:
            return PlainModel(asked.family, sample, asked.fixed, asked.start)
        bases, curves = bases_of(self.covariates, sample), self.covariates.predictors.curves
        return RegressionModel(
            asked.family, sample, self.covariates, asked.fixed, asked.start, asked.links, bases, curves
        )

    @cached_property
    def whole(self) -> Problem:
        """With all its rows in memory, for what cannot be done block by block. A streamed file is loaded for it."""
        if self.sample.elsewhere is None:
            return self
        learnt = self.covariates.predictors.learnt if self.covariates else None
        whole = pose(self.sample.elsewhere.reached().table(), self.asked, learnt)
        if whole.covariates:  # in the same coordinates
            whole.model = self.model.recipe()(whole)
        return whole

    def total(self, function: Callable[[Problem], Any]) -> Any:
        """Of a function that is a sum over the rows."""
        return self.sample.elsewhere.reached().total(function) if self.sample.is_absent else function(self)  # type: ignore[union-attr]

    def asking(self, **changes: Any) -> Problem:
        """Of the same data."""
        return Problem(replace(self.asked, **changes), self.sample, self.covariates)

    def totals(self) -> np.ndarray:
        """A fingerprint for results without a log-likelihood at hand."""
        if self.sample.elsewhere:
            return self.sample.rows.n
        columns = [*self.sample.rows.columns.values()]
        columns += [each.numbers() for each in self.covariates.evaluator.unchecked] if self.covariates else []
        return np.array(
            [
                np.nansum(column, dtype=float) if np.isnan(total := column.sum(dtype=float)) else total
                for column in columns
            ]
        )

    def require_unchanged(self, fitted: Estimates) -> None:
        """A fit refers to its data without copying it. The log-likelihood is its fingerprint."""
        groups = np.flatnonzero(fitted.status == CONVERGED)
        if not len(groups) or self.sample.elsewhere:  # a stream checks itself on each pass
            return
        if self.asked.family.response != "number":
            if (
                "mean" in fitted.params
                and self.asked.prior is None
                and self.asked.selection.missing != "use"
                and not self.asked.fixed
            ):
                now, then = moments(self.sample.rows).mean[groups], fitted.params["mean"][groups]
                if not np.array_equal(now, then):
                    raise DataError(CHANGED)
            return
        model, (rows, kinds) = self.model, self.sample.unified
        points = model.point_of(fitted.params) if fitted.points is None else fitted.points
        value = model.coordinates.of_any_row(kinds, model.column_names(rows))
        outputs = weighted([value, *[ZERO] * (len(model.offsets) * (len(model.offsets) + 3) // 2)], tuple(rows.columns))
        now, then = model.summed(rows, outputs, points[groups], groups)[:, 0], fitted.loglik[groups]
        if not np.all(abs(now - then) <= 1e-4 + 1e-9 * abs(then)):
            raise DataError(CHANGED)


def pose(data: Any, asked: Request, learnt: dict[str, Any] | None = None) -> Problem:
    """Of data that is read into memory."""
    sample, formulas = selected(data, asked)
    if formulas is None:
        return Problem(asked, sample)
    formulas.learnt |= learnt or {}
    return Problem(asked, sample, formulas.on(sample.table, sample.skipped))


def selected(data: Any, asked: Request, is_block: bool = False) -> tuple[Sample, predictors.Predictors | None]:
    """The checked rows, and the formulas before they have seen any."""
    if not asked.formulas:
        return read(data, asked.selection, asked.family, None, is_block), None
    table, selection, response = as_table(data), asked.selection, predictors.response_of(asked.formulas)
    if not len(table):
        raise DataError(NO_ROWS)
    if (response is None) == (selection.y is None) and (
        response is None or [response.text] != np.ravel(selection.y).tolist()
    ):
        raise DataError('Name the response once: before the ~ of the formula, as in "y ~ x", or with y.')
    named = [*selection.references(table).values()]
    for role in ("by", "y"):
        named += [] if getattr(selection, role) is None else refer_many(table, getattr(selection, role), role)
    used = [] if response is None else [table.find(name) for name in factors.columns_among(response.names, table)]
    formulas = predictors.predictors(asked.formulas, asked.start, table, {*used, *(each.name for each in named)})
    gaps = factors.gaps(table, [*formulas.names, *map(str, used)]) if selection.missing == "drop" else []
    if response is not None:
        selection = replace(selection, y=predictors.response_values(response, table, gaps))
    return read(table, selection, asked.family, gaps, is_block), formulas


def by_name(problem: Problem) -> Selection:
    """The selection as new rows must meet it: what was passed as an array comes under its argument's name."""
    asked, sample, selection = problem.asked, problem.sample, problem.asked.selection

    def named(argument: Any, title: str) -> Any:
        if argument is None or np.isscalar(argument):
            return argument
        return next(iter(argument)) if isinstance(argument, dict) else title

    low, high = selection.truncate or (None, None)
    return Selection(
        None if asked.formulas and selection.y is None else [each.name for each in sample.responses],
        [each.name for each in sample.by] or None,
        named(selection.weights, "weights"),
        named(selection.event, "event"),
        named(selection.upper, "upper"),
        selection.truncate and (named(low, "truncate's low"), named(high, "truncate's high")),
        named(selection.trials, "trials"),
        named(selection.exposure, "exposure"),
        selection.missing,
    )


def knots_of(problem: Problem) -> dict[str, Any]:
    """What an update keeps of all that the formulas have learnt. Levels may grow."""
    learnt = problem.covariates.predictors.learnt if problem.covariates else {}
    return {key: value for key, value in learnt.items() if not key.endswith(" levels")}


def as_named(problem: Problem, more: Any = None) -> Stacked:
    """The columns in use, under the names of `by_name`, followed by those of `more` rows."""
    asked, sample, selection = problem.asked, problem.sample, by_name(problem)
    old = {each.name: each for each in (*(sample.responses if selection.y else ()), *sample.by)}
    low, high = selection.truncate or (None, None)
    for role, reference in asked.selection.references(sample.table).items():
        name = {"w": selection.weights, "low": low, "high": high}.get(role, getattr(selection, role, None))
        old |= {} if role in ("trials", "exposure", "low", "high") and isinstance(name, Real) else {name: reference}
    if problem.covariates:
        response = predictors.response_of(asked.formulas)
        names = [*problem.covariates.predictors.names, *(response.names if response else ())]
        for name in factors.columns_among(names, sample.table):
            old[name] = Reference(sample.table, sample.table.find(name))
    return Stacked(old, as_table({name: np.zeros(0) for name in old} if more is None else more))


def extended(problem: Problem, rows: Any) -> Problem:
    """The same request, of the old rows and then the new, in memory. Splines keep their knots."""
    sample = problem.sample
    reread = sample.track() if sample.track else sample.rows  # grouped rows are a copy, which misses changes
    if not all(np.array_equal(column, reread[name], equal_nan=True) for name, column in sample.rows.columns.items()):
        raise DataError(CHANGED)
    table = as_named(problem, rows)
    more = pose(table, replace(problem.asked, selection=by_name(problem)), knots_of(problem))
    more.sample.check(more.asked.family.name, more.asked.selection.missing == "use")  # while rows can be located
    if more.covariates:
        more.covariates.evaluator.check()
    table.let_go()
    return more
