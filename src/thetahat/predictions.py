"""From estimates to distributions, for the groups or for new rows."""

from typing import Any

import numpy as np

from thetahat.data.columns import Reference, refer
from thetahat.data.memory import as_table
from thetahat.data.sample import ALLOWED, Sample
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families.distribution import Distribution, Patchwork
from thetahat.families.parametric import Parametric
from thetahat.families.vector import VectorFamily
from thetahat.request import Request
from thetahat.solve.estimates import BOUNDARY, Estimates


def distribution(asked: Request, sample: Sample, estimates: Estimates, index: Any, rows: Any) -> Any:
    """Groups without an estimate get NaN."""
    table = None if rows is None else as_table(rows)
    if table is not None and isinstance(index, slice):
        index = _groups_of(table, sample)
    if isinstance(asked.family, VectorFamily):
        return asked.family.make(_usable(estimates, index), sample.labels)
    known = {
        role: _known(role, argument, table, sample, index)
        for role, argument in (("trials", asked.selection.trials), ("exposure", asked.selection.exposure))
        if argument is not None
    }
    return _at(asked.family, estimates, index, known)


def _usable(estimates: Estimates, index: Any) -> dict[str, Any]:
    factor = np.where(estimates.status[index] > BOUNDARY, np.nan, 1.0)
    params = {name: (values[index].T * factor).T for name, values in estimates.params.items()}
    return {name: value if value.ndim else float(value) for name, value in params.items()}


def _at(family: Any, estimates: Estimates, index: Any, known: dict[str, Any]) -> Distribution:
    params = _usable(estimates, index)
    if "exposure" in known:
        params["mean"] = params["mean"] * known["exposure"]
    options, choice = [], np.zeros(np.shape(estimates.status[index]), int)
    for limit, reached, theirs in estimates.limits:
        if reached[index].any():
            options.append(_at(limit.family, theirs, index, known))
            choice[reached[index]] = len(options)
    if not choice.ndim and options:
        return options[0]
    own = {name: np.where(choice > 0, np.nan, value) for name, value in params.items()} if options else params
    interior = Parametric(family, own | known)
    return Patchwork(params, [interior, *options], choice) if options else interior


def _known(role: str, argument: Any, table: Table | None, sample: Sample, index: Any) -> Any:
    """Trials or exposure: the new rows' own. Without rows, an exposure of 1, or the trials if the data has but one."""
    if table is None:
        if role == "exposure":
            return 1.0
        least, most = sample.rows.replacing(x=sample.rows[role]).extremes
        if np.any(least[index] < most[index]):
            raise DataError("The trials differ from row to row. Pass rows that have the trials column.")
        return least[index]
    is_number = isinstance(argument, int | float | np.number)
    name = argument if isinstance(argument, str) or (is_number and role not in table.names) else role
    reference = refer(table, name, role, may_be_number=True)
    values = reference.numbers()
    reference.require(values, *ALLOWED[role], None)
    return values


def _groups_of(table: Table, sample: Any) -> np.ndarray:
    references = [Reference(table, table.find(name)) for name in sample.keys.columns]
    labels = [reference.table.labels(reference.name) for reference in references]
    columns = [np.array([*levels.tolist(), None], object)[codes].tolist() for codes, levels in labels]
    keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    groups = np.array([sample.keys.positions.get(key, -1) for key in keys], np.intp)
    if (groups < 0).any():
        row = int(groups.argmin())
        raise DataError(f"Column {references[0].name!r}, {table.locate(row)}: the group {keys[row]!r} was not fitted.")
    return groups
