"""The conditions at which a regression is asked about, such as the temperature of use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.labels import spelt_out
from thetahat.data.memory import as_rows
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.models.problem import Problem, by_name
from thetahat.report.page import number

if TYPE_CHECKING:
    from thetahat.data.table import Table
    from thetahat.typing import Data, Label

Condition = dict["Label", np.ndarray]  # columns of new rows. With no columns, it is the only condition that there is.


def read(problem: Problem, at: Data) -> Condition:
    """Return the columns of `at` that the model's distribution depends on. A dict may have no others."""
    if at is None:
        return {}
    names: list[Label] = [*problem.covariates.predictors.names] if problem.covariates else []
    names += [given if isinstance(given, str) else role for role, given in by_name(problem).brought.items()]
    if not names:
        raise DataError("at has no meaning without a formula: every row has the same distribution.")
    table = as_rows(at, names)
    used = [name for name in table.names if name in names]
    unused = [name for name in table.names if name not in names]
    if not used or (unused and isinstance(at, Mapping)):
        listed = ", ".join(map(str, dict.fromkeys(names)))
        raise DataError(f"at gives {unused[0]!r}, which is not a covariate of the model. It reads: {listed}.")
    try:
        predictions.place(problem, 0, table)
    except DataError as error:  # which would otherwise seem to be about the data
        raise DataError(f"at must give a value for each covariate. {error}") from None
    return {name: values_of(table, name) for name in used}


def has_only_numbers(table: Table, name: Label) -> bool:
    """Return whether a column can be read as numbers. A file's may only look so, as the doses 10, 20 and none do."""
    if not table.is_numeric(name):
        return False
    try:
        table.numbers(name)
    except DataError:
        return False
    return True


def values_of(table: Table, name: Label) -> np.ndarray:
    """Return a column's numbers, or its labels."""
    is_number = has_only_numbers(table, name) and not table.is_logical(name)
    return table.numbers(name) if is_number else spelt_out(table, name)


def count(conditions: Condition) -> int:
    """Return the number of rows."""
    return max(map(len, conditions.values()), default=1)


def row(conditions: Condition, place: int) -> Condition:
    """Return one of the rows."""
    return {name: values[place : place + 1] for name, values in conditions.items()}


def in_words(condition: Condition) -> str:
    """Return one row as text, such as "temp = 40, volts = 12"."""
    return ", ".join(f"{name} = {number(values.tolist()[0])}" for name, values in condition.items())


def extrapolations(problem: Problem, conditions: Condition) -> list[str]:
    """Return a sentence for each covariate that is asked about outside the values that were fitted."""
    if problem.covariates is None or problem.sample.is_absent:
        return []
    table, sentences = problem.covariates.evaluator.table, []
    for name, values in conditions.items():
        is_grouping = name in problem.covariates.predictors.grouping_names
        if is_grouping or name not in problem.covariates.predictors.names or values.dtype.kind not in "iuf":
            continue
        if not has_only_numbers(table, name):
            continue
        fitted = table.numbers(name)
        least, most = np.nanmin(fitted), np.nanmax(fitted)
        outside = values[(values < least) | (values > most)]
        if len(outside):
            sentences.append(
                f"The data has {name} from {number(least)} to {number(most)}. The answer at {number(outside[0])} "
                "holds only if the formula still does there, which the data cannot show."
            )
    return sentences
