"""A request together with its data: what every verb starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from thetahat.data.columns import Reference, refer_many
from thetahat.data.memory import as_table
from thetahat.data.reading import read
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection
from thetahat.data.stacked import Stacked
from thetahat.direct.moments import moments
from thetahat.errors import DataError
from thetahat.formulas import factors, predictors
from thetahat.kernels.expr import ZERO
from thetahat.model.plain import PlainModel
from thetahat.model.regression import RegressionModel, bases_of
from thetahat.model.terms import weighted
from thetahat.request import Request
from thetahat.solve.estimates import CONVERGED, Estimates

CHANGED = "The data has changed since the fit. Fit it again, or fit a copy."


@dataclass(eq=False)
class Problem:
    asked: Request
    sample: Sample
    covariates: predictors.Covariates | None = None

    @cached_property
    def model(self) -> Any:
        """Of a family of one number."""
        asked, sample = self.asked, self.sample
        sample.check(asked.family.name)
        if self.covariates is None:
            return PlainModel(asked.family, sample, asked.fixed, asked.start)
        bases, curves = bases_of(self.covariates, sample.rows), self.covariates.predictors.curves
        return RegressionModel(
            asked.family, sample, self.covariates, asked.fixed, asked.start, asked.links, bases, curves
        )

    def asking(self, **changes: Any) -> Problem:
        """Of the same data."""
        return Problem(replace(self.asked, **changes), self.sample, self.covariates)

    def totals(self) -> np.ndarray:
        """A fingerprint for results without a log-likelihood at hand."""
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
        if not len(groups):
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
    if not asked.formulas:
        return Problem(asked, read(data, asked.selection, asked.family))
    table, selection, response = as_table(data), asked.selection, predictors.response_of(asked.formulas)
    if not len(table):
        raise DataError("The data has no rows.")
    if (response is None) == (selection.y is None) and (
        response is None or [response.text] != np.ravel(selection.y).tolist()
    ):
        raise DataError('Name the response once: before the ~ of the formula, as in "y ~ x", or with y.')
    named = [*selection.references(table).values()]
    for role in ("by", "y"):
        named += [] if getattr(selection, role) is None else refer_many(table, getattr(selection, role), role)
    used = [] if response is None else [table.find(name) for name in factors.columns_among(response.names, table)]
    formulas = predictors.predictors(asked.formulas, asked.start, table, {*used, *(each.name for each in named)})
    formulas.learnt |= learnt or {}
    gaps = factors.gaps(table, [*formulas.names, *map(str, used)]) if selection.missing == "drop" else []
    if response is not None:
        selection = replace(selection, y=predictors.response_values(response, table, gaps))
    sample = read(table, selection, asked.family, gaps)
    return Problem(asked, sample, formulas.on(table, sample.skipped))


def extended(problem: Problem, rows: Any) -> Problem:
    """The same request, of the old rows and then the new. What was passed as an array must come under its argument's
    name. Splines keep their knots."""
    asked, sample, selection = problem.asked, problem.sample, problem.asked.selection
    reread = sample.track() if sample.track else sample.rows  # grouped rows are a copy, which misses changes
    if not all(np.array_equal(column, reread[name], equal_nan=True) for name, column in sample.rows.columns.items()):
        raise DataError(CHANGED)
    new, named = as_table(rows), dict[str, Any]()
    old = {
        each.name: each
        for each in (*sample.responses, *sample.by)
        if each.table is sample.table or not asked.formulas or selection.y is not None or each in sample.by
    }
    for role, reference in selection.references(sample.table).items():
        argument = {
            "w": selection.weights,
            "low": (selection.truncate or [0])[0],
            "high": (selection.truncate or [0])[-1],
        }.get(role, getattr(selection, role, None))
        is_number = role in ("trials", "exposure", "low", "high") and isinstance(argument, Real)
        old |= {} if is_number else {reference.name: reference}
        named[role] = argument if is_number else reference.name
    if problem.covariates:
        response = predictors.response_of(asked.formulas)
        names = [*problem.covariates.predictors.names, *(response.names if response else ())]
        old |= {
            name: Reference(sample.table, sample.table.find(name))
            for name in factors.columns_among(names, sample.table)
        }
    selection = Selection(
        None if asked.formulas and selection.y is None else [each.name for each in sample.responses],
        [each.name for each in sample.by] or None,
        named.get("w"),
        named.get("event"),
        named.get("upper"),
        selection.truncate and (named.get("low"), named.get("high")),
        named.get("trials"),
        named.get("exposure"),
        selection.missing,
    )
    learnt = problem.covariates.predictors.learnt if problem.covariates else {}
    return pose(
        Stacked(old, new),
        replace(asked, selection=selection),
        {key: value for key, value in learnt.items() if not key.endswith(" levels")},
    )
