"""From estimates to distributions, for the groups or for rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.data.columns import Reference, refer
from thetahat.data.labels import plainly, spelt_out
from thetahat.data.memory import as_rows
from thetahat.data.selection import ALLOWED
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families.distribution import Distribution, Patchwork
from thetahat.families.domains import ABOVE_ZERO
from thetahat.families.parametric import Parametric
from thetahat.families.vector import VectorFamily
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status


@dataclass
class Conditions:
    """Where a distribution is wanted: a group or a group for each row, and what those rows bring."""

    groups: Any
    known: dict[str, Any] = field(default_factory=dict)  # trials, exposure and precision
    covariates: Any = None
    rows: Any = None  # in the covariates' table
    is_checked: bool = False  # or need not be, as for the components of a predictive


def place(problem: Problem, index: Any, rows: Any) -> Conditions:
    """Without `rows`, a regression's are its own."""
    sample, roles = problem.sample, problem.spec.selection.brought
    if rows is None and problem.covariates is not None:
        return own_rows(problem, index)[0]
    if rows is None:
        return Conditions(np.arange(len(sample.rows.n))[index], {role: _usual(role, sample, index) for role in roles})
    table = as_rows(rows, problem.names_read)
    if not len(table):
        raise DataError("There are no new rows.")
    groups = _groups_of(table, sample) if isinstance(index, slice) else index
    known = {role: _brought(role, given, table) for role, given in roles.items()}
    if problem.covariates is None:
        return Conditions(groups, known)
    covariates = problem.covariates.predictors.on(table)
    covariates.evaluator.check()
    return Conditions(np.broadcast_to(groups, len(table)), known, covariates, slice(None))


def own_rows(problem: Problem, index: int | slice) -> tuple[Conditions, Any]:
    """The fitted rows, in the order that the data had them: their place, and their columns."""
    problem = problem.whole
    rows = problem.sample.tracked
    picked = np.arange(len(rows)) if isinstance(index, slice) else np.arange(rows.starts[index], rows.ends[index])
    picked = picked[np.argsort(rows["row"][picked], kind="stable")]
    groups = rows.owners[picked] if isinstance(index, slice) else np.full(len(picked), index)
    rows = rows.take(picked, np.array([0, len(picked)]))
    at = groups if isinstance(index, slice) or problem.covariates else index
    return Conditions(at, rows.known, problem.covariates, rows["row"].astype(np.intp)), rows


def distribution(problem: Problem, estimates: Estimates, at: Conditions) -> Any:
    """Groups without an estimate get NaN."""
    family, estimates = problem.spec.family, estimates.uncorrected or estimates
    if isinstance(family, VectorFamily):
        return family.make(_usable(estimates, at.groups), problem.sample.labels)
    return _univariate(family, estimates, at)


def _usable(estimates: Estimates, groups: Any) -> dict[str, Any]:
    failed, params = estimates.status[groups] > Status.BOUNDARY, {}
    for name, values in estimates.params.items():
        params[name] = np.where(
            np.reshape(failed, (*np.shape(failed), *[1] * (values.ndim - 1))), np.nan, values[groups]
        )
    return {name: value if value.ndim else float(value) for name, value in params.items()}


def _univariate(family: Any, estimates: Estimates, at: Conditions) -> Distribution:
    options, choice = [], np.zeros(np.shape(at.groups), int)
    for limit, reached, theirs in estimates.limits:
        if reached[at.groups].any():
            options.append(_univariate(limit.family, theirs, at))
            choice[reached[at.groups]] = len(options)
    if len(options) == 1 and choice.all():
        return options[0]
    if at.covariates is None:
        params = _usable(estimates, at.groups)
    else:
        params = estimates.model.parameters(_usable(estimates, slice(None)), at.groups, at.covariates, at.rows)
    params = family.for_row(params, at.known)
    own = {name: np.where(choice > 0, np.nan, value) for name, value in params.items()} if options else params
    interior = Parametric(family, own | at.known)
    if at.covariates and np.ndim(at.groups) == 1 and not at.is_checked:
        require_allowed(family, params, (estimates.status[at.groups] <= Status.BOUNDARY) & (choice == 0))
    return Patchwork(params, [interior, *options], choice) if options else interior


def require_allowed(family: Any, params: dict[str, np.ndarray], rows: Any, when: str = "") -> None:
    """A curve, or an identity link, can leave a parameter's range."""
    for name, values in params.items():
        if (outside := ~family.params[name].range.contains(values) & ~np.isinf(values) & (values != 0) & rows).any():
            row, allowed = int(outside.argmax()), family.params[name].range
            raise DataError(f"In row {row} the formula gives {name} = {values[row]:g}{when}; it must be {allowed}.")


def _usual(role: str, sample: Any, index: Any) -> Any:
    """Without rows: an exposure or precision of 1, or the trials if the data has but one number of them."""
    if role != "trials":
        return 1.0
    least, most = sample.rows.range_of(role)
    if np.any(least[index] < most[index]):
        raise DataError("The trials differ from row to row. Pass rows that have the trials column.")
    return least[index]


def _brought(role: str, argument: Any, table: Table) -> np.ndarray:
    """What was passed as an array or a number is looked for under the argument's name."""
    if role == "precision":
        return _precision(argument if isinstance(argument, str) else "weights", table)
    is_number = isinstance(argument, int | float | np.number)
    name = argument if isinstance(argument, str) or (is_number and role not in table.names) else role
    reference = refer(table, name, role, may_be_number=True)
    values = reference.numbers()
    reference.require(values, *ALLOWED[role], None)
    return values


def _precision(name: str, table: Table) -> np.ndarray:
    """A new row without a weight is a single value."""
    if name not in table.names:
        return np.ones(len(table))
    reference = Reference(table, name)
    values = reference.numbers()
    reference.require(values, ABOVE_ZERO, " for the weight of a new row", None)
    return values.astype(float)


def _groups_of(table: Table, sample: Any) -> np.ndarray:
    references = [Reference(table, table.find(name)) for name in sample.keys.columns]
    columns = [spelt_out(table, reference.name).tolist() for reference in references]
    keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    groups = np.array([sample.keys.position(key) for key in keys], np.intp)
    for row in np.flatnonzero(groups < 0).tolist():
        key = keys[row]
        groups[row] = sample.keys.position(tuple(map(plainly, key)) if columns[1:] else plainly(key))
        if groups[row] < 0:
            raise DataError(f"Column {references[0].name!r}, {table.locate(row)}: the group {key!r} was not fitted.")
    return groups
