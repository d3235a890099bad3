"""A fit's table with its coefficients as ratios: of odds, of rates, of means or of times."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.models.formulas.predictors import response_of
from thetahat.models.penalties import SMOOTH
from thetahat.report.tables import Columns, Table

if TYPE_CHECKING:
    from thetahat.report.protocols import FitResult

LOGARITHMIC_LINKS = ("log", "logit", "cloglog")
LOGARITHM = re.compile(r"(np\.|numpy\.)?log\(([^()]|\([^()]*\))*\)")


def exponentiated(fit: FitResult, table: Table) -> Table:
    """Return the table with exp(name) in the place of each coefficient on a logarithmic scale.

    Its error is the delta method's, and its p-value stays as it is, now for a ratio of 1.
    """
    names = _logarithmic(fit)
    if not names:
        raise DataError(
            "exponentiate is for coefficients on a logarithmic scale, as under a log or logit link. This fit has none."
        )
    columns = _by_rows(table, names) if isinstance(fit.group_index, int) else _by_columns(table, names)
    return Table(columns, [*table.notes, "Each exp(…) is a ratio, or for an intercept the baseline."])


def _logarithmic(fit: FitResult) -> set[str]:
    """Return the coefficients of a logarithm: by their link, or as the location of log(y)."""
    spec = fit.problem.spec
    if not spec.links or spec.family.response is not Response.NUMBER:
        return set()
    response = response_of(spec.formulas)
    has_log_response = response is not None and LOGARITHM.fullmatch(response.text) is not None
    names = set()
    for param, link in spec.shown_links.items():
        is_location = link == "identity" and param in spec.family.mains and spec.family.working[param].link == link
        if link in LOGARITHMIC_LINKS or (is_location and (has_log_response or spec.family.support.low == 0)):
            names.update(fit.problem.model.titles(param))
    of_smooths = (term for term in fit.problem.shrunk_terms if term.kind == SMOOTH)
    return names - {fit.problem.model.titles(term.param)[place] for term in of_smooths for place in term.places}


def _by_rows(table: Table, names: set[str]) -> Columns:
    columns = dict(table.columns)
    is_ratio = np.array([name in names for name in columns["parameter"]])
    for title in ("estimate", "low", "high"):
        columns[title] = np.where(is_ratio, np.exp(columns[title]), columns[title])
    columns["se"] = np.where(is_ratio, columns["estimate"], 1) * np.asarray(columns["se"])
    columns["parameter"] = [f"exp({name})" if name in names else name for name in columns["parameter"]]
    return columns


def _by_columns(table: Table, names: set[str]) -> Columns:
    changed = {}
    for name in names:
        ratios = np.exp(table.columns[name])
        changed[name] = f"exp({name})", ratios
        changed[f"se({name})"] = f"se(exp({name}))", ratios * np.asarray(table.columns[f"se({name})"])
        for end in {f"low({name})", f"high({name})"} & table.columns.keys():
            changed[end] = end.replace(name, f"exp({name})"), np.exp(table.columns[end])
    return dict(changed.get(str(title), (title, column)) for title, column in table.columns.items())
