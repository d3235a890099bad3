"""Fits by maximum likelihood where that has an answer, and otherwise by the first fallback that has one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from thetahat.api.fit import fit
from thetahat.errors import DataError, FitWarning
from thetahat.models.naming import unused_name
from thetahat.report.protocols import USABLE
from thetahat.results.fit import Fit, Fits
from thetahat.sklearn.inputs import labelled, varying

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.models.specification import Prior, Texts
    from thetahat.sklearn.inputs import Table, Training

Result = TypeVar("Result", bound=Fit | Fits)


def first_usable(attempts: Iterable[Callable[[], Result]]) -> Result:
    """Return the first result that has estimates, or raise a `DataError` that says why the last has none."""
    for attempt in attempts:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            result = attempt()
        if set(np.ravel(result.status).tolist()) <= set(USABLE):
            return result
    raise DataError(result.message)


def regression(
    rows: Training, family: str | Family, formula: Texts | None, link: Texts | None, prior: Prior | None
) -> Fit:
    """Return the regression of y on the table. Without a prior, a learnt ridge steps in where there is no maximum."""
    table = varying(rows.table) if formula is None else rows.table
    formulas = "~ 1" if formula is None and not table else _with_tilde(formula or ".")
    table = table or rows.table  # which tells how many rows there are
    weights = None if rows.weights is None else _named("weights", rows.weights, table)
    attempt = partial(fit, table, family, y=_named("y", rows.y, table), formula=formulas, link=link, weights=weights)
    if prior is not None or formulas == "~ 1":
        return first_usable([partial(attempt, prior=prior)])
    is_too_wide = formula is None and _width(table) >= len(rows.y)
    return first_usable(
        [partial(attempt, prior="ridge")] if is_too_wide else [attempt, partial(attempt, prior="ridge")]
    )


def _named(name: str, values: np.ndarray, table: Table) -> Table:
    """Return a column under a name that the table lacks, since a formula's dot leaves out the column of that name."""
    return {unused_name(name, table): values}


def _with_tilde(formula: Texts) -> Texts:
    if isinstance(formula, Mapping):
        return {name: str(_with_tilde(text)) for name, text in formula.items()}
    return f"~ {formula}" if isinstance(formula, str) and "~" not in formula else formula


def _width(table: Table) -> int:
    """Return the number of slopes."""
    return len(table) + sum(len(labels.categories) - 2 for labels in labelled(table).values())
