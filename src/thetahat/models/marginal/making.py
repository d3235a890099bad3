"""Chooses the coordinates of one group's marginal likelihood, and the integral that suits its terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.formulas.gaussian_terms import GroupedTerm, Penalty
from thetahat.models.marginal import gaussian
from thetahat.models.marginal.bucketed import Bucketed
from thetahat.models.marginal.laplace import Laplace
from thetahat.models.marginal.quadrature import Quadrature
from thetahat.models.marginal.restricted import Restricted
from thetahat.models.marginal.results import Method
from thetahat.models.marginal.rows import GroupRows, terms_of, unit_of
from thetahat.models.marginal.split import Split, split_of
from thetahat.models.marginal.spreads import Spread
from thetahat.models.marginal.tilted import WithPrior
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.integral import Integral
    from thetahat.models.objective import Evaluate
    from thetahat.models.regression import RegressionModel

GLIMPSE = 2048  # rows, from which the spreads' frames are taken
COLLINEAR = 1e-12  # what is new in an effect's column, as a share of its size


def gaussian_terms(model: RegressionModel, penalties: Sequence[Penalty]) -> list[GroupedTerm | Penalty]:
    """Return all that has a learnt spread, in the order of a `Split`."""
    return [*terms_of(model), *penalties]


def is_gaussian(model: RegressionModel, params: Sequence[str]) -> bool:
    """Return whether the rows are Gaussian in the linear predictors of these parameters."""
    centre = next(iter(model.family.params))
    is_linear = set(params) == {centre} and model.links.get(centre) == "identity"
    return model.family.gaussian is not None and model.sample.is_complete and is_linear


def split_at(
    model: RegressionModel, group: int, point: Floats, penalties: Sequence[Penalty], prior: Evaluate | None = None
) -> Split:
    """Return one group's coordinates about a point of the model, with each spread in the units of its information."""
    terms, rows = terms_of(model), GroupRows.of(model, group)
    split = split_of(model, point, penalties, [each.param for each in gaussian_terms(model, penalties)])
    split = replace(split, prior=prior)
    glimpse = rows.take(np.arange(0, rows.length, 1 + rows.length // GLIMPSE))
    weights = glimpse.jets(glimpse.times(split.base), split.base).weights
    weights = abs(np.nan_to_num(weights, posinf=0, neginf=0)) * model.n[group] / glimpse.total_weight
    totals = np.einsum("aai->a", weights)  # of the information in each row coordinate
    totals[totals == 0] = 1

    grouped = []
    for term in terms:
        of_level = totals[rows.coordinate_of(term.param)] / term.count
        frame = _frame(glimpse, term)
        frame = _frame(rows, term) if frame is None else frame
        frame = np.eye(len(term.columns)) if frame is None else frame
        unit = unit_of(model, term.param, point)
        grouped.append(Spread(term.param, term.names, frame / np.sqrt(of_level), unit, np.sqrt(of_level)))
    if not penalties:
        return replace(split, grouped=tuple(grouped))

    information = (split.penalised * (glimpse.gram(weights) @ split.penalised)).sum(axis=0)
    means = np.bincount(split.owners, information) / np.bincount(split.owners)
    scales = np.where(means > 0, means, 1) ** -0.5
    spreads = (
        Spread(each.param, (each.name,), np.array([[scale]]), 1.0)
        for each, scale in zip(penalties, scales, strict=True)
    )
    return replace(
        split, grouped=tuple(grouped), penalties=tuple(spreads), penalised=split.penalised * scales[split.owners]
    )


def _frame(rows: GroupRows, term: GroupedTerm) -> Floats | None:
    """Return what makes a term's columns orthonormal, or of size 1 if it is uncorrelated. None if nothing does."""
    columns = rows.effect_columns(term, np.eye(len(term.columns))) / np.sqrt(rows.length)
    sizes = np.hypot.reduce(abs(columns), axis=1)
    if not np.all((sizes > 0) & (sizes < np.inf)):
        return None
    if not term.is_correlated:
        return np.diag(1 / sizes)
    triangle = np.asarray(np.linalg.qr(columns.T / sizes, mode="r"))
    if len(triangle) < len(sizes) or abs(triangle.diagonal()).min() < COLLINEAR:
        return None
    return np.asarray(np.linalg.inv(triangle) / sizes[:, None])


def _has_one_factor(model: RegressionModel) -> bool:
    return len({term.factor for term in model.covariates.grouped}) == 1


def has_level_moments(model: RegressionModel, params: Sequence[str]) -> bool:
    """Return whether each level's moments are sufficient, given the parameters that have effects or penalties."""
    return _has_one_factor(model) and is_gaussian(model, params) and len(model.bases) == 1 and not model.curves


def integral_of(
    model: RegressionModel, group: int, split: Split, restricted_at: Floats | None = None, nodes: int | None = None
) -> Integral:
    """Return one group's marginal likelihood.

    Args:
        model, group, split: What is integrated, and in which coordinates.
        restricted_at: For REML, an outer point with the coefficients' estimates. A Gaussian takes any.
        nodes: Of the quadrature, if that is the method. The default is a rule to start from.
    """
    params = [spread.param for spread in split.spreads]
    is_exact = is_gaussian(model, params)
    is_restricted = restricted_at is not None and split.prior is None  # a Gaussian's own REML knows no prior
    integral: Integral
    if has_level_moments(model, params):
        integral = gaussian.of_levels(model, group, split, is_restricted)
    elif model.sample.is_absent:
        make = partial(_of_rows, replace(split, prior=None), is_exact, False)
        integral = Bucketed(model, group, split, make, _method(split, is_exact), nodes)
    else:
        integral = _of_rows(split, is_exact, is_restricted, nodes, GroupRows.of(model, group), terms_of(model))
    if split.prior is not None:
        integral = WithPrior(integral, group)
    if restricted_at is None or integral.is_restricted or not split.is_coefficient.any():
        return integral
    return Restricted(integral, restricted_at)


def works_in_blocks(model: RegressionModel, penalties: Sequence[Penalty]) -> bool:
    """Return whether the marginal likelihood can be had without all the rows in memory."""
    params = [each.param for each in gaussian_terms(model, penalties)]
    return has_level_moments(model, params) or (_has_one_factor(model) and not penalties)


def _method(split: Split, is_exact: bool) -> Method:
    if is_exact:
        return Method.EXACT
    return Method.QUADRATURE if [spread.width for spread in split.spreads] == [1] else Method.LAPLACE


def _of_rows(
    split: Split, is_exact: bool, is_restricted: bool, nodes: int | None, rows: GroupRows, terms: list[GroupedTerm]
) -> Integral:
    if _method(split, is_exact) is Method.QUADRATURE:
        return Quadrature(rows, terms[0], split, nodes)
    return Laplace(rows, terms, split, is_exact, is_restricted)
