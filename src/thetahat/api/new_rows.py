"""Reads data as a model would have read its own, and finds each row's log-likelihood under it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.api.pairing import distribution_of
from thetahat.data.memory import as_table
from thetahat.data.reading import read
from thetahat.data.sample import Sample
from thetahat.data.selection import ROLES, Selection, unpacked
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.labelled import are_names
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.families.traits import Response
from thetahat.inference import scoring
from thetahat.models.problem import Problem, pose_in_memory
from thetahat.results.fit import Fit, Fits
from thetahat.typing import Column, Data, Floats

PROBABILITIES = "These values add up to 1, as probabilities do. For their distribution, pass th.categorical(p)."


class Scored(NamedTuple):
    """Each row's log-likelihood, the rows, and the distribution that they were scored under."""

    log_likelihoods: Floats
    sample: Sample
    distribution: AnyDistribution


def scored(data: Data, q: object) -> Scored:
    """Score the rows of `data` under a fit or a distribution."""
    if isinstance(q, Fits):
        raise DataError("Data is set against one fit at a time. Take fits[key].")
    data, own = unpacked(data, Selection())
    table = as_table(data)
    selection = q.spec.selection if isinstance(q, Fit) else Selection()
    has_columns = _has_columns(table, q)
    needs_columns = selection.is_incomplete or selection.brought.keys() & {"exposure", "precision", "threshold"}
    if isinstance(q, Fit) and (has_columns or q.spec.formulas or needs_columns):
        problem, distribution = _as_fitted(table, q, _selection_like(q, own, has_columns))
        sample = problem.sample
        jacobian = np.nansum(problem.log_jacobian) / sample.rows.n.sum()  # of a response such as log(t), for a row
    else:
        distribution, jacobian = distribution_of(q), 0.0
        if own.is_incomplete:
            sample = read(table, own, catalog.named("normal"))
        elif isinstance(q, Fit) and selection.missing == "use":
            sample = read(table, Selection(missing="use"), q.family)
        else:
            sample = _plain_values(table, distribution, has_columns)
        if distribution.shape not in ((), (len(sample.rows),)):
            raise DataError(f"q has the shape {distribution.shape}; it must be one distribution, or one for each row.")

    values = scoring.log_likelihoods(distribution, sample, sample.rows)
    if np.isnan(values).any() or (sample.responses[1:] and selection.missing != "use"):
        replace(sample, support=catalog.named("normal").support).check("a cross-entropy")
    seen = scoring.values_of(sample, sample.rows)
    is_ruled_out = getattr(distribution, "discrete", False) and np.isinf(values).any()
    if is_ruled_out and seen.dtype.kind == "f" and are_probabilities(seen[:, None]):
        raise DataError(PROBABILITIES)
    return Scored(values + jacobian, sample, distribution)


def read_as(table: Table, like: str, y: Column | None = None) -> Sample:
    """Read any labels or any finite numbers, as the family named `like` does.

    A value that a model rules out is no error here. It is infinitely unlikely.
    """
    sample = read(table, Selection(y), catalog.named(like))
    sample.check("an entropy")
    return sample


def are_probabilities(x: np.ndarray) -> bool:
    """Return whether a column, or each row of several, looks like the probabilities of one distribution."""
    if x.min() < 0 or len(x) < 2 or np.all(x == np.round(x)):
        return False
    return bool(np.all(abs(x.sum(axis=0 if x.shape[1] == 1 else 1) - 1) < 0.015))  # they may have two decimals


def _has_columns(table: Table, q: object) -> bool:
    """Return whether the table's columns are to be matched by name, and not taken together as the values."""
    if len(data_columns(table)) < 2:
        return False
    if are_names(table.names):
        return True
    if not isinstance(q, Fit) or q.spec.selection.y is None:
        return False
    labels = q.problem.sample.labels  # a fit can pick numbered columns too
    return {type(label) for label in labels} == {int} and {*labels} <= {*table.names}


def _selection_like(fit: Fit, own: Selection, has_columns: bool) -> Selection:
    """Return the fit's selection as it applies to new rows. `own` is what SciPy's CensoredData says of them."""
    selection = fit.spec.selection
    if own.is_incomplete:
        return replace(selection, y=own.y, upper=own.upper, event=None)
    if not has_columns and (selection.event is not None or selection.upper is not None):
        raise DataError("The fit is of censored rows: pass their columns, or for exact values fit.distribution().")
    if fit.spec.formulas:
        return selection
    return replace(selection, y=[each.name for each in fit.problem.sample.responses] if has_columns else None)


def _plain_values(table: Table, distribution: AnyDistribution, has_columns: bool) -> Sample:
    """Read exact values of the kind that a distribution takes."""
    if not isinstance(distribution, Multivariate):
        return read_as(table, "categorical" if hasattr(distribution, "levels") else "normal")
    columns = distribution.columns
    by_name = has_columns and columns and (are_names(columns) or {*columns} == {*table.names})
    return read_as(table, "multivariate_normal", columns if by_name else None)


def _as_fitted(table: Table, fit: Fit, selection: Selection) -> tuple[Problem, AnyDistribution]:
    """Return the problem of rows read with the fit's own arguments, and their distributions."""
    fit.require_estimates()
    spec, covariates = fit.spec, fit.problem.covariates
    for role in (role for role in ROLES if role not in ("by", "cluster")):
        given = getattr(selection, role)
        columns = given if isinstance(given, list | tuple) and role in ("y", "truncate") else [given]
        if any(np.ndim(column) for column in columns):
            raise DataError(
                f"The fit's {role} was an array, so new rows cannot bring theirs. Fit with its name, "
                "or for plain values use fit.distribution()."
            )
    problem = pose_in_memory(table, replace(spec, selection=replace(selection, by=None, cluster=None)))
    sample = problem.sample
    if spec.family.response is Response.LABELS:
        return problem, fit.distribution()
    if covariates is not None:
        problem.covariates = covariates.predictors.on(table, sample.skipped)
        problem.covariates.evaluator.check()
    return problem, scoring.fitted_at(problem, fit.estimates, sample.rows, fit.group_index)
