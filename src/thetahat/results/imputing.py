"""Fills the gaps in a table from a fit or a posterior, and tells a prediction from an imputation."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from thetahat.data.columns import either
from thetahat.data.memory import as_rows
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.families import filling
from thetahat.families.labelled import are_names
from thetahat.families.multivariate import Multivariate
from thetahat.families.traits import Response
from thetahat.models.formulas import factors, predictors, responses

if TYPE_CHECKING:
    from thetahat.families.filling import Rows
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.problem import Problem
    from thetahat.typing import Bools, Data, Floats, GroupIndex, Ints

CELLS = 2**22  # of the rows' own matrices, at a time
FEWEST_APART = 64  # rows, from which a group is worth a distribution of its own


class Imputer(Protocol):
    """What is needed of a fit or a posterior."""

    problem: Problem

    @property
    def group_index(self) -> GroupIndex: ...

    def distribution_at(self, conditions: predictions.Conditions) -> AnyDistribution: ...


class Imputed(NamedTuple):
    """The model's columns of a table, filled."""

    names: list[Hashable]  # as the table spells them
    values: Floats  # (rows, columns)
    was_gap: Bools


def impute(result: Imputer, rows: Rows) -> Rows:
    """Return a user's table with its gaps filled."""
    if isinstance(rows, str | os.PathLike) or hasattr(rows, "locate"):
        raise DataError("impute takes a table in memory or on Dask. For a file, use thetahat predict --impute.")
    table = as_rows(rows, result.problem.names_read)
    if table.names == ["data"] and len(table) == len(result.problem.sample.labels) > 1:  # one row, without names
        table = as_rows(table.numbers("data")[None], ())
    return filling.with_gaps_filled(rows, *imputed(result, table))


def require_vectors(problem: Problem) -> None:
    """Refuse a model in which a row has no other cells to go by."""
    family = problem.spec.family
    if family.response is not Response.VECTOR or family.on_simplex:
        raise DataError(
            f"impute fills a row's gaps from its other cells, so it is for the multivariate normal and t, not for "
            f"{family.name}. Use predict."
        )
    if not responses.are_columns(predictors.response_of(problem.spec.formulas)):
        raise DataError("impute fills columns, but a response is an expression. Make a column of it, and fit that.")


def imputed(result: Imputer, table: Table) -> Imputed:
    """Return the model's columns of a table, with conditional means in their gaps, unless a row lacks a covariate."""
    names = response_names(result.problem, table)
    values = np.empty((len(table), len(names)))
    for place, name in enumerate(names):
        values[:, place] = table.numbers(name)
        if (is_infinite := np.isinf(values[:, place])).any():
            where = table.locate(int(is_infinite.argmax()))
            raise DataError(f"Column {name!r}, {where}: nothing follows from an infinite value.")
    was_gap = np.isnan(values)
    is_wanted, problem = was_gap.any(axis=1), result.problem
    formulas = problem.covariates.predictors if problem.covariates else None
    lacks_covariate = either(*factors.gaps(table, formulas.names)) if formulas else None
    if lacks_covariate is not None:
        is_wanted &= ~lacks_covariate
    if is_wanted.any():
        conditions = predictions.place(replace(problem, covariates=None), result.group_index, table)
        if formulas:
            conditions.covariates = formulas.on(table, lacks_covariate)
            conditions.covariates.evaluator.check()
        for some, at in _parts(conditions, np.flatnonzero(is_wanted), len(names)):
            distribution = result.distribution_at(at)
            assert isinstance(distribution, Multivariate)
            values[some] = distribution.filled(values[some])
    return Imputed(names, values, was_gap)


def _parts(at: predictions.Conditions, rows: Ints, width: int) -> Iterator[tuple[Ints, predictions.Conditions]]:
    """Yield some of these rows at a time, with their conditions. A large group comes alone, as it has one matrix."""
    groups = np.asarray(at.groups)[rows] if np.ndim(at.groups) else np.full(len(rows), at.groups)
    is_large = np.bincount(groups)[groups] >= FEWEST_APART
    large = np.flatnonzero(is_large)[np.argsort(groups[is_large], kind="stable")]
    small = np.flatnonzero(~is_large)
    for part in np.split(large, np.flatnonzero(np.diff(groups[large])) + 1) if len(large) else ():
        yield rows[part], _of_rows(at, rows[part], int(groups[part[0]]))
    for part in np.array_split(small, 1 + len(small) * width**2 // CELLS) if len(small) else ():
        yield rows[part], _of_rows(at, rows[part], groups[part])


def _of_rows(at: predictions.Conditions, rows: Ints, groups: int | Ints) -> predictions.Conditions:
    """Return the conditions of some rows. Trials and weights change no conditional mean."""
    return predictions.Conditions(groups, {}, at.covariates, rows)


def response_names(problem: Problem, table: Table) -> list[Hashable]:
    """Return the table's columns for the model's, by name, or in order if either side has only places."""
    labels, names = problem.sample.labels, data_columns(table)
    keys = problem.sample.keys.columns if problem.sample.keys else {}
    others = [name for name in names if name not in keys]
    is_by_place = not (problem.covariates or (are_names(labels) and are_names(names))) and len(others) == len(labels)
    return others if is_by_place else [table.find(label) for label in labels]


def has_partial_rows(problem: Problem, rows: Data) -> bool:
    """Return whether some of these rows have both values and gaps in the model's columns."""
    table = as_rows(rows, problem.names_read)
    try:
        is_gap = np.isnan([table.numbers(name) for name in response_names(problem, table)])
    except DataError:  # they need not have those columns
        return False
    return bool((is_gap.any(axis=0) & ~is_gap.all(axis=0)).any())
