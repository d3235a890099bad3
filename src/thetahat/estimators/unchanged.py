"""A fit refers to its data without copying it, so work done later first checks that the data has not changed."""

from dataclasses import replace

import numpy as np

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.kernels.expr import ZERO
from thetahat.models.moments import moments
from thetahat.models.plain import PlainModel
from thetahat.models.problem import CHANGED, Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.terms import weighted
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Ints


def require_unchanged(problem: Problem, fitted: Estimates, group: int | None = None) -> None:
    """Raise a DataError unless the problem's rows still give the maximum that was `fitted` to them.

    With random effects each group is checked by itself, so `group` may spare the others.
    """
    if problem.spec.has_grouped_terms and problem.sample.source.is_in_memory:
        from thetahat.estimators.with_effects import has_same_rows

        if not all(has_same_rows(fitted, each) for each in (range(len(fitted.status)) if group is None else [group])):
            raise DataError(CHANGED)
        return
    groups = np.flatnonzero(fitted.status == Status.CONVERGED)
    if not len(groups) or not problem.sample.source.is_in_memory:  # a stream checks itself on each pass
        return
    is_unchanged = _has_same_loglik if problem.spec.family.response is Response.NUMBER else _has_same_mean
    if problem.spec.has_several_responses:
        is_unchanged = _has_same_products
    if not is_unchanged(problem, fitted, groups):
        raise DataError(CHANGED)


def _has_same_loglik(problem: Problem, fitted: Estimates, groups: Ints) -> bool:
    """Sum the log-likelihood over the rows themselves, since a model's sufficient statistics are from before."""
    model = problem.model
    rows, kinds = problem.sample.unified
    points = fitted.points
    if points is None:  # a closed form, which has no formula
        assert isinstance(model, PlainModel)
        points = model.point_of(fitted.params)
    if model.has_many_levels:  # whose Hessian must not be written out
        from thetahat.models.marginal.fixed_levels import likelihood_sums

        assert isinstance(model, RegressionModel)
        return bool(np.isclose(likelihood_sums(model, points[0]).value, fitted.loglik[0], 1e-9, 1e-4))
    log_probability = model.coordinates.of_any_row(kinds, model.column_names(rows))
    size = len(model.offsets)
    no_derivatives = [ZERO] * (size + size * (size + 1) // 2)
    outputs = weighted([log_probability, *no_derivatives], tuple(rows.columns))
    now = model.summed(rows, outputs, points[groups], groups)[:, 0]
    then = fitted.loglik[groups]
    return bool(np.all(abs(now - then) <= 1e-4 + 1e-9 * abs(then)))


def _has_same_mean(problem: Problem, fitted: Estimates, groups: Ints) -> bool:
    """Compare a vector's sample mean with its estimate. Where the two need not agree, there is no cheap check."""
    spec = problem.spec
    is_sample_mean = spec.prior is None and spec.selection.missing != "use" and not spec.fixed
    if "mean" not in fitted.params or not is_sample_mean:
        return True
    now = moments(problem.sample.rows).mean[groups]
    then = fitted.params["mean"][groups]
    rounding = 1e-9 * fitted.se["mean"][groups] + 1e-14 * abs(then)  # the sum may since have been compiled
    return bool(np.all(abs(now - then) <= rounding))


def _has_same_products(problem: Problem, fitted: Estimates, groups: Ints) -> bool:
    """Sum a regression's products again, and compare them with those that the problem has kept."""
    then, now = problem.cross_products, replace(problem).cross_products
    if then.patterns.products.shape != now.patterns.products.shape or not np.array_equal(then.origin, now.origin):
        return False
    pairs = (then.patterns.products, now.patterns.products), (then.provisional, now.provisional)
    return all(np.allclose(old, new, rtol=1e-9, atol=1e-12 * abs(old).max()) for old, new in pairs)
