"""Reads the rows whose `membership` is asked for, as the mixture read its own."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.memory import as_rows
from thetahat.data.rows import Rows
from thetahat.data.selection import Selection, unpacked
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.families.registry import named
from thetahat.families.traits import Response
from thetahat.inference.membership import of_fit, of_posterior
from thetahat.inference.scoring import values_of
from thetahat.models.formulas import conditions, factors
from thetahat.models.formulas.predictors import response_of, response_values
from thetahat.models.problem import by_name
from thetahat.models.selecting import selected
from thetahat.models.specification import Specification
from thetahat.report.protocols import USABLE, is_fit, is_posterior
from thetahat.results.imputing import response_names

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.results.base import Result
    from thetahat.typing import Data, Floats, Ints


def membership(result: Result, data: Data) -> Floats:
    """Return each row's probability of each component. Without `data` the rows are the fitted ones."""
    problem, family = result.problem, result.family
    if family.components is None:
        raise DataError(f'membership is for a mixture, such as th.mixture("{family.name}", 2), not for {family.name}.')
    if isinstance(result.status, str) and result.status not in USABLE:
        raise DataError(f"There are no memberships: the status is {result.status}. {result.message}")
    if data is None:
        result.require_unchanged()
        at, rows = predictions.own_rows(problem, result.group_index)
        if family.response is Response.VECTOR:
            return _of_vectors(result, at, values_of(problem.sample, rows))
        return _of_numbers(result, at, rows)

    data, censoring = unpacked(data, Selection())
    table = as_rows([data] if isinstance(data, Real) else data, problem.names_read)
    if family.response is Response.VECTOR:
        if table.names == ["data"] and len(table) == len(problem.sample.labels) > 1:  # one row, without names
            table = as_rows(table.numbers("data")[None], ())
        values = np.column_stack([table.numbers(name) for name in response_names(problem, table)])
        return _of_vectors(result, predictions.place(problem, result.group_index, table), values)

    at = predictions.place(problem, result.group_index, table)
    rows, is_known = _observed(problem, table, censoring)
    return np.where(is_known[:, None], _of_numbers(result, at, rows), np.nan)


def _of_numbers(result: Result, at: predictions.Conditions, rows: Rows) -> Floats:
    if is_fit(result):
        return of_fit(result.problem.spec.family, result.estimates, at, rows)
    assert is_posterior(result)
    return of_posterior(result.parameter_posterior, at, rows)


def _of_vectors(result: Result, at: predictions.Conditions, values: Floats) -> Floats:
    from thetahat.families.mixtures.clusters.distribution import Clusters

    distribution = result.distribution_at(at)
    assert isinstance(distribution, Clusters)
    return distribution.membership(values)


def _observed(problem: Problem, table: Table, censoring: Selection) -> tuple[Rows, np.ndarray]:
    """Return a row for each of the table's, with its value and its censoring, and which of them have a value."""
    selection = censoring if censoring.is_incomplete else _selection_for(problem, table)
    selection = replace(selection, missing="drop")
    if not selection.is_incomplete and isinstance(selection.y, str) and table.is_numeric(selection.y):
        x = table.numbers(selection.y)
        return Rows.single({"x": x}, len(x)), ~np.isnan(x)
    reader = problem.spec.family if problem.spec.family.support.whole else named("normal")
    if reader.known:
        reader = named("poisson")
    read = selected(table, Specification(reader, selection))[0].tracked
    places: Ints = read["row"].astype(np.intp)
    source = np.zeros(len(table), np.intp)  # a row without a value borrows the first one's
    source[places] = np.arange(len(places))
    return read.take(source, np.array([0, len(table)])), np.isin(np.arange(len(table)), places)


def _selection_for(problem: Problem, table: Table) -> Selection:
    """Return the fit's response, and those of its columns of censoring and rounding that the table has too."""
    fitted, response = by_name(problem), response_of(problem.spec.formulas)
    if response is None:
        y: Hashable | dict[str, np.ndarray] = _response_column(problem, table)
    elif factors.stateful_calls(response):
        raise DataError(f"What {response.text} learnt from the fitted rows is not kept. Make a column of it to fit.")
    else:
        y = response_values(response, table, factors.gaps(table, response.names))

    condition = conditions.condition_of(fitted.event, table)
    event_names = factors.columns_among(condition.names, table) if condition else [fitted.event]
    has_event = bool(event_names) and all(name in table.names for name in event_names)
    has_resolution = not isinstance(fitted.resolution, str) or fitted.resolution in table.names
    upper = fitted.upper if fitted.upper in table.names else None
    return Selection(
        y=y,
        event=fitted.event if has_event else None,
        upper=upper,
        resolution=fitted.resolution if has_resolution and upper is None else None,
    )


def _response_column(problem: Problem, table: Table) -> Hashable:
    """Return the column that has the fitted one's name, or else the only one that plays no other part."""
    name, *other_parts = problem.names_read
    unused = [each for each in data_columns(table) if each not in other_parts]
    is_by_place = len(unused) == 1 and "data" in (name, unused[0])  # which is what an array is called
    return unused[0] if is_by_place else table.find(name)
