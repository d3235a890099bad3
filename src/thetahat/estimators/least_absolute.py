"""Laplace regression, which minimizes the absolute errors.

The kinks are rounded off, and Newton's method follows the maximum as the rounding shrinks (Madsen and Nielsen, 1993).
Each step is a sum over rows, so groups, curves and rows in blocks need nothing more. Once the rounding is narrower
than the gaps between residuals, the maximum moves in a straight line, which predicts the next one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.base import BiasCorrection, Estimator
from thetahat.models.absolute import AbsoluteErrorModel
from thetahat.models.objective import Objective, information, value_of
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import maximize
from thetahat.optimize.recorder import Recorder
from thetahat.optimize.verdict import find_maximum

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.typing import Bools, Floats, Ints

FIRST_WIDTH = 0.3  # in scales
SHRINKAGE = 0.1  # of the width, at each stage
STAGES = 7
MOST_INFLATION = 1e7  # of the scale, over the spread of most values
WILD = "A few values are so far out that rounding hides the other rows' errors. Is one a code for a missing value?"
LOST = "The search for the least absolute errors did not settle. The scale may fall to 0 in some rows."


class LeastAbsoluteErrors(Estimator):
    """The maximum of a Laplace likelihood with a formula, or its mode under a smooth prior."""

    name = "least absolute errors"

    def supports(self, spec: Specification) -> bool:
        return spec.has_absolute_errors

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        return BiasCorrection.NONE  # `fit` corrects the scale, and the coefficients are unbiased by symmetry

    def fit(self, problem: Problem) -> Estimates:
        model = problem.model
        assert isinstance(model, AbsoluteErrorModel)
        objective, rough = _first_stage(problem, model)
        recorder = Recorder(model, rough)
        estimates = recorder.result
        estimates.model = model

        groups = np.flatnonzero(rough.status == Status.CONVERGED)
        if len(groups):
            assert rough.points is not None
            inflation = _inflation(model, rough, groups)
            stages = STAGES + np.log10(inflation.clip(1, MOST_INFLATION)).astype(int)
            points, has_settled = _followed(objective, rough.points[groups], groups, stages)
            cov = np.linalg.inv(information(objective(0).sums(points, groups), model.size))
            recorder.record(groups, points, *model.report(points), cov)
            estimates.loglik[groups] = value_of(model.sums(points, groups))
            estimates.mark(groups[~has_settled], Status.NOT_CONVERGED, LOST)
            estimates.mark(groups[inflation > MOST_INFLATION], Status.NOT_CONVERGED, WILD)
        return _debiased(problem, estimates) if problem.spec.debias else estimates


def _first_stage(problem: Problem, model: AbsoluteErrorModel) -> tuple[Callable[[float], Objective], Estimates]:
    """Return what is maximized at each width of rounding, and the estimates and verdict at the first."""
    if problem.spec.prior is None:
        return model.rounded, find_maximum(model.rounded(FIRST_WIDTH))
    from thetahat.estimators.bayes import defaults, mode, penalised, priors

    prior = priors.given_prior(problem.spec.prior, model)
    if not mode.is_smooth(prior, model):
        raise DataError(mode.NOT_SMOOTH_ENOUGH)
    rough = mode.find_mode(model.rounded(FIRST_WIDTH), prior)
    rough.priors = dict(defaults.described(prior, model.names, None))
    return lambda width: penalised.Penalised(model.rounded(width), prior), rough


def _inflation(model: AbsoluteErrorModel, rough: Estimates, groups: Ints) -> Floats:
    """Return each group's scale over the spread of most values. Wild values inflate it, and the rounding with it."""
    sketch = model.sample.typical.sketch
    bulk = (sketch.quantile(0.8) - sketch.quantile(0.2))[groups]
    scale = np.exp(-rough.loglik[groups] / model.n[groups] - 1)
    return np.where(bulk > 0, scale / bulk, 1)


def _followed(
    objective: Callable[[float], Objective], points: Floats, groups: Ints, stages: Ints
) -> tuple[Floats, Bools]:
    """Return the maxima at the narrowest rounding, given those at the first, and which of them were verified.

    In the last stages a step may drown in rounding, so a maximum of one of the last three serves.
    """
    starts, points, has_settled = points.copy(), points.copy(), np.zeros(len(groups), bool)
    for stage in range(1, stages.max() + 1):
        live = np.flatnonzero(stage <= stages)
        width = FIRST_WIDTH * SHRINKAGE**stage
        model = objective(width)
        run = partial(maximize, precision=width / 3, radius=width / SHRINKAGE)  # it may move by the last width
        runs = run(model.sums, starts[None, live], groups[live], model.n, model.reach)
        found = runs.pick(0)
        starts[live] = found.points + SHRINKAGE * (found.points - points[live])
        points[live] = found.points
        has_settled[live] |= found.is_stationary & (stage > stages[live] - 3)
    return points, has_settled


def rows_for_scale(n: Floats, k: Floats) -> Floats:
    """Return the mean of the least sum of absolute errors in scales, for n rows and k coefficients of the location.

    In the limit each coefficient takes half a row. The term in √(k/n) is from simulation.
    """
    return n - k / 2 * (1 + 2 / 3 * np.sqrt(k / n))


def _debiased(problem: Problem, estimates: Estimates) -> Estimates:
    """Return the estimates with the scale corrected for the coefficients that were fitted."""
    if "scale" in problem.spec.fixed:
        return estimates
    n = problem.sample.rows.n
    scale = estimates.params["scale"] * n / rows_for_scale(n, estimates.degrees_of_freedom - 1)
    return replace(estimates, params=estimates.params | {"scale": scale}, uncorrected=estimates)
