"""What a fit says of its smooths, and of its coefficients under "ridge" or "lasso": their edf, and the curves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.with_effects import branches
from thetahat.inference.effects.table import frame_of
from thetahat.inference.effects.uncertainty import multipliers
from thetahat.models.formulas import smooths
from thetahat.models.penalties import SMOOTH
from thetahat.typing import Floats, GroupIndex

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from thetahat.inference.effects.intervals import MarginalIntervals
    from thetahat.inference.effects.uncertainty import Uncertainty
    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates

COLUMNS = ("term", "x", "estimate", "se", "low", "high")
POINTS = 100  # of a curve, unless the user gives them


class Shrinkage(NamedTuple):
    """How far one term is shrunk, in each group. A group without estimates has NaN."""

    edf: Floats  # its effective degrees of freedom, with a smooth's unpenalised line
    prior_scale: Floats  # the sd of its normal prior, or the scale of a lasso's Laplace prior


def shrinkage_of(problem: Problem, estimates: Estimates) -> dict[str, Shrinkage]:
    """Return the `Shrinkage` of each of the problem's shrunk terms, by name."""
    terms, count = problem.shrunk_terms, len(estimates.status)
    penalised = [at for at, term in enumerate(terms) if len(term.penalised)]
    edf, scales = np.full((2, len(terms), count), np.nan)
    for branch in branches(estimates) if terms else ():
        for group in np.flatnonzero(branch.groups).tolist():
            fit = branch.fit(group)
            edf[:, group] = [len(term.places) - len(term.penalised) for term in terms]
            edf[penalised, group] += fit.edf[len(fit.effects) :]
            if fit.prior_scales is not None:
                scales[penalised, group] = fit.prior_scales
    return {
        term.name: Shrinkage(own_edf, estimates.params.get(term.spread_name, own_scales))
        for term, own_edf, own_scales in zip(terms, edf, scales, strict=True)
    }


class Band(NamedTuple):
    """One curve of a smooth at some values of its covariate, on the scale of its parameter's link."""

    param: str
    curve: smooths.Curve
    x: Floats
    estimate: Floats
    se: Floats
    low: Floats
    high: Floats

    def columns(self) -> dict[str, np.ndarray]:
        """Return it as the `COLUMNS` of a table."""
        term = np.full(len(self.x), f"{self.param}:{self.curve.name}", object)
        return dict(zip(COLUMNS, (term, self.x, self.estimate, self.se, self.low, self.high), strict=True))


def bands_frame(intervals: MarginalIntervals, index: GroupIndex, p: Floats, at: ArrayLike | None) -> pd.DataFrame:
    """Return the table of `Fit.smooths`."""
    if all(term.kind != SMOOTH for term in intervals.problem.shrunk_terms):
        raise DataError("This fit has no smooth. Add one to a formula, as in y ~ s(x).")
    where = POINTS if at is None else _checked(at)
    return frame_of(intervals, index, COLUMNS, lambda each: map(Band.columns, bands(each, p, where)))


def _checked(at: ArrayLike) -> Floats:
    values = np.atleast_1d(at)
    if values.ndim > 1 or values.dtype.kind not in "iuf" or not (len(values) and np.isfinite(values).all()):
        raise DataError("at must be a list of finite numbers: the covariate's values at which the curves are wanted.")
    return values.astype(float)


def bands(uncertainty: Uncertainty, p: Floats, at: int | Floats) -> Iterator[Band]:
    """Yield each curve of one group, with the bounds that it is below with the two probabilities `p`.

    `at` has the covariate's values, or says how many to spread over those that were fitted.
    """
    summary, model = uncertainty.restricted, uncertainty.branch.model
    predictors = model.covariates.predictors
    for name, basis in model.bases.items():
        param, titles = model.formula_of(name), model.titles(name)
        for curve in smooths.curves_of(predictors.linear[param], basis.design.names):
            spline = smooths.curve_at(curve, basis.design.names, predictors.learnt, at)
            places = summary.places([titles[place] for place in curve.places])
            gradients = np.zeros((len(spline.x), len(summary.names)))
            gradients[:, places] = spline.columns(slice(None)).T
            estimate, variances = gradients @ summary.values, np.vecdot(gradients @ summary.cov, gradients)
            low, high = estimate + multipliers(uncertainty.variances.references(gradients, variances), p[:, None])
            yield Band(param, curve, spline.x, estimate, np.sqrt(variances), low, high)
