"""Reads the rows that a specification asks for, once its formulas and any condition in `event` are worked out."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.columns import refer_many
from thetahat.data.memory import as_table
from thetahat.data.misreadings import refuse_unused_data
from thetahat.data.reading import NO_ROWS, read
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.models.formulas import conditions, factors, predictors, responses
from thetahat.models.formulas.expression import Expression, name_of

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.data.selection import Selection
    from thetahat.models.formulas.predictors import Predictors
    from thetahat.models.specification import Specification
    from thetahat.typing import Data, Label


def selected(data: Data, spec: Specification, is_block: bool = False) -> tuple[Sample, Predictors | None]:
    """Return the checked rows, and any formulas, parsed but not yet evaluated."""
    table, selection = as_table(data), spec.selection
    if not len(table):
        raise DataError(NO_ROWS)
    compared = event_columns(selection, table)
    if compared:
        selection = _with_event_worked_out(spec, table, compared)
    if spec.formulas:
        sample, formulas = _with_formulas(table, selection, spec, compared, is_block)
    else:
        sample, formulas = read(table, selection, spec.family, None, is_block), None
        if selection.y is not None:
            refuse_unused_data(table, spec.selection, sample)
    if spec.cov == "robust" and selection.weighting is None and selection.cluster is None:
        _refuse_unexplained_weights(sample.rows)
    return sample, formulas


def event_columns(selection: Selection, table: Table) -> list[Label]:
    """Return the columns that `event` reads if it is a comparison such as "status == 2", and otherwise none."""
    condition = conditions.condition_of(selection.event, table)
    return [] if condition is None else conditions.columns_of(condition, table)


def columns_named(selection: Selection, table: Table) -> list[Label] | None:
    """Return `Selection.named_columns`, with the columns that a comparison reads in the place of its text."""
    compared = event_columns(selection, table)
    if compared:
        selection = replace(selection, event=None)
    names = selection.named_columns()
    return None if names is None else [*names, *compared]


def _with_event_worked_out(spec: Specification, table: Table, compared: list[Label]) -> Selection:
    """Return the selection with the comparison's values as `event`. The `compared` columns cannot be the response."""
    selection = spec.selection
    condition = conditions.condition_of(selection.event, table)
    assert condition is not None
    if selection.y is None and not spec.formulas:
        taken = [*compared, *_taken(replace(selection, event=None), table)]
        others = [name for name in data_columns(table) if name not in taken]
        if not others:
            raise DataError("The data has no column left to fit: name one with y.")
        selection = replace(selection, y=others[0] if len(others) == 1 else others)
    return replace(selection, event={condition.text: conditions.indicator(condition, table)})


def _taken(selection: Selection, table: Table) -> list[Label]:
    """Return the names of the columns that the arguments use."""
    references = list(selection.references(table).values())
    for role, given in (("by", selection.by), ("y", selection.y)):
        if given is not None:
            references += refer_many(table, given, role)
    return [reference.name for reference in references]


def _with_formulas(
    table: Table, selection: Selection, spec: Specification, compared: list[Label], is_block: bool
) -> tuple[Sample, Predictors]:
    """Read a regression's rows. Its response may be an expression, and a gap in a covariate may drop a row."""
    response = predictors.response_of(spec.formulas)
    _require_one_response(response, selection)
    in_response = [table.find(name) for name in factors.columns_among(response.names if response else [], table)]
    taken = {*in_response, *compared, *_taken(selection, table)}
    formulas = predictors.predictors(spec.formulas, spec.start, table, taken)
    formulas.without_intercept = spec.without_intercept

    gaps = []
    if selection.missing != "error":
        names = list(formulas.names)
        # A plain response has its gaps judged as it is read, where a blank may be an open end.
        if response is not None and name_of(response.tree) is None and selection.missing == "drop":
            names += map(str, in_response)
        gaps = factors.gaps(table, names)
    if response is not None and spec.has_several_responses:
        selection = replace(selection, y=responses.values(response, table, gaps, selection.missing == "use"))
    elif response is not None:
        weights = selection.references(table).get("w")
        values = predictors.response_values(response, table, gaps, None if weights is None else weights.numbers())
        selection = replace(selection, y=values)
    return read(table, selection, spec.family, gaps, is_block), formulas


def _require_one_response(response: Expression | None, selection: Selection) -> None:
    """The formula or `y` must name it. Both may, if they agree."""
    if response is None:
        is_named_once = selection.y is not None
    else:
        is_named_once = selection.y is None or np.asarray(selection.y).ravel().tolist() == [response.text]
    if not is_named_once:
        raise DataError('Name the response once: before the ~ of the formula, as in "y ~ x", or with y.')


def _refuse_unexplained_weights(rows: Rows) -> None:
    """Robust errors depend on what the weights mean, and fractions are seldom frequencies."""
    if "w" in rows.columns and np.any(rows["w"] != np.floor(rows["w"])):
        raise DataError(
            'With cov="robust", weights that are not whole numbers need a weighting: "sampling" for survey or '
            'propensity weights, "precision" if each row is a mean of that many values, or "frequency".'
        )
