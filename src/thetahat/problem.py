"""A request together with its data: what every verb starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.data.columns import refer_many
from thetahat.data.memory import as_table
from thetahat.data.reading import read
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.formulas import factors, predictors
from thetahat.kernels.expr import ZERO
from thetahat.model.plain import PlainModel
from thetahat.model.regression import RegressionModel, bases_of
from thetahat.model.terms import weighted
from thetahat.request import Request
from thetahat.solve.estimates import CONVERGED, Estimates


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

    def require_unchanged(self, fitted: Estimates) -> None:
        """A fit refers to its data without copying it. The log-likelihood is its fingerprint."""
        groups = np.flatnonzero(fitted.status == CONVERGED)
        if self.asked.family.response != "number" or not len(groups):
            return
        model, (rows, kinds) = self.model, self.sample.unified
        points = model.point_of(fitted.params) if fitted.points is None else fitted.points
        value = model.coordinates.of_any_row(kinds, model.column_names(rows))
        outputs = weighted([value, *[ZERO] * (len(model.offsets) * (len(model.offsets) + 3) // 2)], tuple(rows.columns))
        now, then = model.summed(rows, outputs, points[groups], groups)[:, 0], fitted.loglik[groups]
        if not np.all(abs(now - then) <= 1e-4 + 1e-9 * abs(then)):
            raise DataError("The data has changed since the fit. Fit it again, or fit a copy.")


def pose(data: Any, asked: Request) -> Problem:
    if not asked.formulas:
        return Problem(asked, read(data, asked.selection, asked.family))
    table, selection, response = as_table(data), asked.selection, predictors.response_of(asked.formulas)
    if not len(table):
        raise DataError("The data has no rows.")
    if (response is None) == (selection.y is None) and (response is None or response.text != str(selection.y)):
        raise DataError('Name the response once: before the ~ of the formula, as in "y ~ x", or with y.')
    named = [*selection.references(table).values()]
    for role in ("by", "y"):
        named += [] if getattr(selection, role) is None else refer_many(table, getattr(selection, role), role)
    used = [] if response is None else [table.find(name) for name in factors.columns_among(response.names, table)]
    formulas = predictors.predictors(asked.formulas, asked.start, table, {*used, *(each.name for each in named)})
    gaps = factors.gaps(table, [*formulas.names, *map(str, used)]) if selection.missing == "drop" else []
    if response is not None:
        selection = replace(selection, y=predictors.response_values(response, table, gaps))
    sample = read(table, selection, asked.family, gaps)
    return Problem(asked, sample, formulas.on(table, sample.skipped))
