"""Sets two models against each other: the same groups, rows, columns and kind of values."""

from __future__ import annotations

import ast

import numpy as np

from thetahat.data.columns import refer
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.families import catalog
from thetahat.families.distribution import Distribution
from thetahat.families.labelled import are_names
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.families.peaks import Tail
from thetahat.inference import divergences
from thetahat.models.formulas.predictors import response_of
from thetahat.results.fit import Fit, Fits

Model = Fit | Fits | Distribution | Multivariate


def distribution_of(model: object) -> AnyDistribution:
    """Return a distribution as it is, or that of a fit."""
    if not isinstance(model, Model):
        raise DataError(
            f"q is a {type(model).__name__}; it must be a distribution such as th.gamma(2, 3), or a fit. "
            "For probabilities, write th.categorical(q)."
        )
    distribution = model.distribution() if isinstance(model, Fit | Fits) else model
    if isinstance(distribution, Tail):
        raise DataError("This model is known only above its threshold. For the peaks alone, use given(above=...).")
    return distribution


def paired(p: object, q: object) -> tuple[AnyDistribution, AnyDistribution]:
    """Return the two models' distributions in shapes that broadcast, or refuse those that cannot be compared."""
    if isinstance(p, Fit | Fits) and isinstance(q, Fit | Fits):
        q = _in_step(p, q)
    first, second = distribution_of(p), distribution_of(q)
    if _measure(first) != _measure(second):
        raise DataError(f"p is {_measure(first)} and q is {_measure(second)}, which cannot be set against each other.")
    if isinstance(first, Multivariate) and isinstance(second, Multivariate):
        _require_same_columns(first, second)
    try:
        np.broadcast_shapes(first.shape, second.shape)
    except ValueError:
        raise DataError(f"p has the shape {first.shape} and q has {second.shape}, which do not broadcast.") from None
    return first, second


def _require_same_columns(p: Multivariate, q: Multivariate) -> None:
    have_names = are_names(p.columns) and are_names(q.columns)
    have_same_numbers = {*(p.columns or [0])} == {*(q.columns or ())}
    if p.width != q.width or ((have_names or have_same_numbers) and p.columns != q.columns):
        ours, theirs = p.columns or p.width, q.columns or q.width
        raise DataError(f"p and q must have the same columns in the same order, not {ours} and {theirs}.")


def _measure(distribution: AnyDistribution) -> str:
    """Return in words what the distribution's density is of."""
    if getattr(distribution, "has_exact_zeros", False):
        return divergences.Measure.WITH_ZEROS
    if hasattr(distribution, "family"):
        return divergences.measure(distribution.family)
    return divergences.measure(catalog.named("poisson" if distribution.discrete else "normal"))


def _in_step(p: Fit | Fits, q: Fit | Fits) -> Model:
    """Return q at the groups, or at the rows, that p's distributions are for."""
    groups = _matching_groups(p, q) if isinstance(p, Fits) and isinstance(q, Fits) else q.group_index
    ours, theirs = response_of(p.spec.formulas), response_of(q.spec.formulas)
    if ours and theirs and ours.names == theirs.names and ast.dump(ours.tree) != ast.dump(theirs.tree):
        raise DataError(f"p is of {ours.text} and q of {theirs.text}, which cannot be set against each other.")
    if isinstance(groups, slice) or (q.spec.formulas and not p.spec.formulas):
        return q
    q.require_estimates()
    if not p.spec.formulas:
        return predictions.distribution(q.problem, q.estimates, predictions.without_rows(q.problem, groups))

    # p's own rows, with what q needs of them
    at, sample = predictions.own_rows(p.problem, p.group_index)[0], p.problem.whole.sample
    at.groups = groups[at.groups] if isinstance(groups, np.ndarray) else np.full(np.shape(at.groups), groups)
    at.covariates = q.problem.covariates.predictors.on(sample.table, sample.skipped) if q.problem.covariates else None
    at.known = {
        role: at.known[role] if role in at.known else refer(sample.table, given, role, True).numbers()[at.rows]
        for role, given in q.spec.selection.brought.items()
    }
    return predictions.distribution(q.problem, q.estimates, at)


def _matching_groups(p: Fits, q: Fits) -> np.ndarray:
    """Return the place among q's groups of each of p's."""
    keys = q.problem.sample.keys
    assert keys is not None
    places = np.array([keys.position(key) for key in p])
    if len(p) != len(q) or places.min() < 0:
        raise DataError("The two fits have different groups. Take them one at a time, with fits[key].")
    return places
