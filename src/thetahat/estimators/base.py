"""What an estimator is: a way to fit the models that it supports.

To add one, subclass `ClosedForm` (or `Estimator`, for a method of its own) in a new file, and list an instance in
`registry.ESTIMATORS`. Standard errors, `debias`, robust errors, intervals, saving and printing then work with it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from thetahat.errors import DataError, RowsNeeded
from thetahat.families.traits import Response
from thetahat.models.objective import information
from thetahat.models.plain import PlainModel
from thetahat.optimize import verdict
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.typing import Bools, Floats, Numbers

NEGLIGIBLE_STEP = 1e-4  # in standard errors: how far from the maximum rounding may leave a closed form


class BiasCorrection(Enum):
    """How `debias=True` corrects an estimator's estimates. `inference.debiasing` carries each one out."""

    NONE = auto()  # the estimates are unbiased already, or are not meant to be
    DEGREES_OF_FREEDOM = auto()  # `fit` itself divides the Gaussian's squares by N − p
    FAMILY_FORMULA = auto()  # the family's `unbiased`
    FIRTH = auto()  # the root of Firth's adjusted score
    COX_SNELL = auto()  # the bias of order 1/n, from the expected derivatives of the likelihood
    ESTIMATOR_FORMULA = auto()  # the same bias, from the estimator's `bias_of_one_row`


class Estimator(ABC):
    """A way to find the estimates of some models. It holds no data, so one instance serves every fit.

    A subclass gives `name`, `supports` and `fit`. The other members have defaults that suit a maximum-likelihood
    estimate of any family of one number.
    """

    name: ClassVar[str]  # recorded in `Estimates.estimator`

    @abstractmethod
    def supports(self, spec: Specification) -> bool:
        """Return whether this estimator can fit the model. It is asked before every fit, so it must be quick."""

    @abstractmethod
    def fit(self, problem: Problem) -> Estimates:
        """Return the estimates of every group. Sandwich errors and the bias correction are added by the caller."""

    def bias_correction(self, spec: Specification) -> BiasCorrection:
        """Return the correction that suits this estimator's estimates of the model."""
        family = spec.family
        if family.response is not Response.NUMBER:
            return BiasCorrection.ESTIMATOR_FORMULA
        if spec.formulas and family.debias_by_firth:
            return BiasCorrection.FIRTH
        if family.unbiased and not (spec.selection.is_incomplete or spec.formulas):
            return BiasCorrection.FAMILY_FORMULA
        return BiasCorrection.COX_SNELL

    def bias_of_one_row(self, params: Mapping[str, Floats], fixed: Mapping[str, Numbers]) -> dict[str, Numbers]:
        """Return n times the first-order bias of each parameter, at one group's estimates.

        Only `BiasCorrection.ESTIMATOR_FORMULA` asks for it.
        """
        raise DataError(f"debias is not available for the estimator {self.name!r}. Leave debias out.")

    def has_gaussian_intervals(self, spec: Specification) -> bool:
        """Return whether Student's t and the χ² distribution give exact intervals for a family of one number.

        They do where the values, or their logarithms, are complete and Gaussian, with a linear mean and one sd.
        """
        family = spec.family
        is_gaussian = family.gaussian is not None and family.response is Response.NUMBER
        return is_gaussian and spec.is_linear and not spec.selection.is_incomplete


class ClosedForm(Estimator):
    """An estimator that has a formula for the maximum-likelihood estimate of a family of one number.

    A subclass gives `name`, `supports` and `solve`. The log-likelihood and the standard errors come from the family's
    density. Where the formula does not give a maximum, as for degenerate data, Newton's method finds the verdict.

    Example:
        >>> import thetahat as th
        >>> class ExponentialMean(ClosedForm):
        ...     name = "exponential mean"
        ...
        ...     def supports(self, spec):
        ...         return spec.family is th.exponential and is_plain(spec)
        ...
        ...     def solve(self, problem):
        ...         rows = problem.sample.rows
        ...         return {"scale": rows.total("x") / rows.n}
        >>> ExponentialMean().fit(th.fit([1.0, 2.0, 6.0], "exponential").problem).params["scale"].round(9)
        array([3.])
    """

    @abstractmethod
    def solve(self, problem: Problem) -> Mapping[str, Floats]:
        """Return the estimate of each of the family's parameters, with one entry for each group.

        In `problem.sample.rows`, `n` is each group's total weight and `total("x")` its weighted sum of the values.
        To sum a function of them, write `rows.replacing(square=rows["x"].astype(float) ** 2).total("square")`: columns
        keep the user's dtype. Where the rows are not in memory to be read, Newton's method takes over.
        """

    def fit(self, problem: Problem) -> Estimates:
        """Return the formula's estimates, with standard errors from the observed information."""
        model = problem.model
        if model.nonsmooth or not isinstance(model, PlainModel):
            raise TypeError(f"{self.name!r} needs a `fit` of its own for a formula or a non-smooth likelihood.")
        try:
            solved = self.solve(problem)
        except RowsNeeded:  # the rows are in blocks, or summarized, and the search can work with those
            return verdict.find_maximum(model)
        groups = np.flatnonzero(model.n)
        points = model.point_of({name: solved[name] for name in model.names})[groups]
        sums = model.sums(points, groups)
        observed = information(sums, model.size)
        is_maximum = _is_maximum(sums[:, 1 : 1 + model.size], observed)

        searched = None if is_maximum.all() else verdict.find_maximum(model, groups[~is_maximum])
        recorder = Recorder(model, searched)
        groups, points = groups[is_maximum], points[is_maximum]
        values, jacobian = model.report(points)
        recorder.record(groups, points, values, jacobian, np.linalg.inv(observed[is_maximum]))
        recorder.result.status[groups] = Status.CONVERGED
        recorder.result.loglik[groups] = sums[is_maximum, 0]
        return recorder.result


def is_plain(spec: Specification) -> bool:
    """Return whether every parameter is free, and the values are complete and have one distribution in each group.

    That rules out formulas, fixed parameters, priors, censoring, truncation, rounding, trials, exposure and precision
    weights. Groups and other weights are allowed.
    """
    selection = spec.selection
    return not (spec.formulas or spec.fixed or spec.prior is not None or selection.is_incomplete or selection.brought)


def _is_maximum(score: Floats, observed: Floats) -> Bools:
    """Return where the information (groups, k, k) is positive definite and the score (groups, k) is negligible."""
    is_finite = np.isfinite(observed).all(axis=(1, 2), keepdims=True)
    curvatures, axes = np.linalg.eigh(np.where(is_finite, observed, 0))
    slopes = (score[:, None] @ axes)[:, 0]
    return np.asarray((slopes**2 < NEGLIGIBLE_STEP**2 * curvatures).all(axis=1))
