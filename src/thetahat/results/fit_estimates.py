"""The numbers that a fit holds: its estimates, their errors and its scores."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.estimators.unchanged import require_unchanged
from thetahat.inference import residuals
from thetahat.inference.intervals import Intervals
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import STATUSES, Estimates, Status
from thetahat.results.base import Number, Result, Same, Text, plain

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.results.kept import Kept
    from thetahat.typing import Floats, GroupIndex, Numbers


class Parameters(dict[str, Any]):
    """A value for each parameter: a float, or an array for groups and for vector parameters.

    Those in `derived`, such as the normal's "variance", can be looked up. They are not listed, since they are not free.
    """

    def __init__(self, values: Mapping[str, object]) -> None:
        super().__init__(values)
        self.derived: dict[str, object] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.derived:
            raise KeyError(str(unknown("parameter", name, [*self, *self.derived])))
        return self.derived[name]


class FitEstimates(Result[Number, Text, Same]):
    """The part of `Fit` and `Fits` that reads the estimates.

    Attributes:
        estimates: The arrays of all groups, whichever of them this result shows.
        log_jacobian: What takes the log-likelihood from a transformed response to its column.
    """

    def __init__(
        self, problem: Problem, estimates: Estimates, group_index: GroupIndex = slice(None), kept: Kept | None = None
    ) -> None:
        super().__init__(problem, group_index, kept)
        self.estimates = estimates
        self.log_jacobian = problem.log_jacobian  # now, while the data is as it was fitted

    @property
    def status(self) -> Text:
        """The verdict: "converged", "boundary", "no_maximum", "not_identified" or "not_converged".

        Example:
            >>> th.fit([1.0, 2.0, 6.0]).status
            'converged'
        """
        return plain(STATUSES[self.estimates.status[self.group_index]])

    @property
    def estimator(self) -> str:
        """The name of the method that found the estimates.

        Example:
            >>> th.fit([1.0, 2.0, 6.0], "gamma").estimator
            'newton'
        """
        return self.estimates.estimator

    @property
    def debiased(self) -> bool:
        """Whether the estimates were corrected for bias.

        Example:
            >>> th.fit([1.0, 2.0, 6.0], debias=True).debiased
            True
        """
        return self.spec.debias

    @cached_property
    def params(self) -> Parameters:
        """The estimates by name. A name that the printout adds, such as the normal's "variance", can be looked up too.

        Example:
            >>> th.fit([1.0, 5.0]).params
            {'mean': 3.0, 'sd': 2.0}
            >>> th.fit([1.0, 5.0]).params["variance"]
            4.0
        """
        estimates = self.estimates.params
        params = Parameters({name: self._own(values) for name, values in estimates.items()})
        with np.errstate(all="ignore"):
            for alias, (name, power) in self._aliases.items():
                params.derived[alias] = self._own(estimates[name] ** power)
        return params

    @cached_property
    def se(self) -> Parameters:
        """The standard errors by name, from the observed information. A fixed parameter's is 0.

        Example:
            >>> th.fit([1.0, 1.0, 5.0, 5.0]).se["mean"]
            1.0
        """
        errors = Parameters({name: self._own(values) for name, values in self.estimates.se.items()})
        with np.errstate(all="ignore"):
            for alias, (name, power) in self._aliases.items():
                slope = power * self.estimates.params[name] ** (power - 1)
                errors.derived[alias] = self._own(slope * self.estimates.se[name])
        return errors

    @property
    def _aliases(self) -> dict[str, tuple[str, float]]:
        """For each derived parameter, the one that it is a power of, and that power."""
        aliases = self.family.aliases.items()
        return {alias: (name, power) for alias, (name, power) in aliases if name in self.estimates.params}

    @property
    def cov(self) -> Floats:
        """The covariance of the estimates, in the order of `params`. With groups, they are the first axis.

        A matrix parameter counts by its lower triangle, row by row.

        Example:
            >>> th.fit([1.0, 1.0, 5.0, 5.0]).cov.diagonal().round(3).tolist()
            [1.0, 0.5]
        """
        with np.errstate(all="ignore"):
            return np.array(self.estimates.cov(self.group_index))

    @property
    def loglik(self) -> Number:
        """The log-likelihood at the estimates.

        For a transformed response such as log(t) it includes the Jacobian, and so is that of t itself.

        Example:
            >>> round(th.fit([1.0, 5.0]).loglik, 3)
            -4.224
        """
        return self._own(self._logliks)

    @property
    def aic(self) -> Number:
        """Akaike's criterion: 2 × the number of parameters that were estimated − 2 × `loglik`.

        Example:
            >>> round(th.fit([1.0, 5.0]).aic, 3)
            12.448
        """
        return self._own(2 * self.estimates.degrees_of_freedom - 2 * self._logliks)

    @property
    def bic(self) -> Number:
        """Schwarz's criterion: log(n) × the number of parameters that were estimated − 2 × `loglik`.

        Example:
            >>> round(th.fit([1.0, 5.0]).bic, 3)
            9.835
        """
        with np.errstate(all="ignore"):
            penalty = self.estimates.degrees_of_freedom * np.log(self.problem.sample.rows.n)
            return self._own(penalty - 2 * self._logliks)

    @property
    def edf(self) -> dict[str, Number]:
        """The effective degrees of freedom of each smooth, and of each pattern of a "ridge" or "lasso" prior.

        Example:
            >>> th.fit({"x": range(6), "y": [0.1, 0.9, 2.1, 2.9, 4.1, 4.9]}, formula="y ~ s(x)").edf.keys()
            dict_keys(['mean:s(x)'])
        """
        from thetahat.inference.shrunk_terms import shrinkage_of

        return {name: self._own(each.edf) for name, each in shrinkage_of(self.problem, self.estimates).items()}

    @property
    def _logliks(self) -> Floats:
        return self.estimates.loglik + np.nan_to_num(self.log_jacobian)

    @property
    def has_squares(self) -> bool:
        """Whether `mse` and `r2` exist, as they do for a Gaussian regression of complete data.

        Example:
            >>> th.fit([1.0, 5.0]).has_squares
            False
        """
        if self.kept is not None:
            return self.kept.squares is not None
        if self.spec.has_several_responses:
            return self.spec.prior is None and not self.problem.cross_products.has_gaps
        return bool(self.spec.formulas) and self.spec.is_normal and not self.spec.has_grouped_terms

    @property
    def mse(self) -> Number:
        """The sum of squared residuals over n, or with `debias` over n less the number of the mean's coefficients.

        Example:
            >>> round(th.fit({"x": [0, 0, 1, 1], "y": [0, 2, 4, 6]}, formula="y ~ x").mse, 3)
            1.0
        """
        mse, _ = self._squares
        return self._own(mse)

    @property
    def r2(self) -> Number:
        """The share of the squares that the formula explains. They are about the mean, or without an intercept about 0.

        Example:
            >>> round(th.fit({"x": [0, 0, 1, 1], "y": [0, 2, 4, 6]}, formula="y ~ x").r2, 3)
            0.8
        """
        _, r2 = self._squares
        return self._own(r2)

    @cached_property
    def _squares(self) -> tuple[Floats, Floats]:
        """The `mse` and `r2` of every group."""
        if self.kept is not None and self.kept.squares is not None:
            return self.kept.squares
        if not self.has_squares:
            raise AttributeError("mse and r2 are for a Gaussian regression of complete data, without random effects")
        with np.errstate(all="ignore"):
            if self.spec.has_several_responses:
                from thetahat.estimators.direct.vector_least_squares import mse_and_r2

                return mse_and_r2(self.problem)
            self.require_unchanged()
            uncorrected = self.estimates.uncorrected or self.estimates
            assert isinstance(self.problem.model, RegressionModel)
            return residuals.squares(self.problem.model, uncorrected.params, self.debiased, self._shrunk_away)

    @property
    def _shrunk_away(self) -> Numbers:
        """In each group, how many of the mean's coefficients a learnt prior leaves unestimated."""
        from thetahat.inference.shrunk_terms import shrinkage_of

        terms, found = self.problem.shrunk_terms, shrinkage_of(self.problem, self.estimates)
        return sum((len(term.places) - found[term.name].edf for term in terms if term.param == "mean"), 0.0)

    @cached_property
    def intervals(self) -> Intervals:
        """What works out the intervals and p-values. It remembers what it has found."""
        if self.kept is not None:
            return self.kept.intervals_of(self.problem, self.estimates)
        if self.estimates.marginal is not None:
            from thetahat.inference.effects.intervals import MarginalIntervals

            return MarginalIntervals(self.problem, self.estimates)
        return Intervals(self.problem, self.estimates)

    def require_unchanged(self) -> None:
        """Raise `DataError` if the data has changed since the fit, which refers to it without copying it."""
        if self.kept is None:
            require_unchanged(
                self.problem, self.intervals.fitted if self.estimates.marginal is None else self.estimates
            )

    def require_estimates(self) -> None:
        """Raise `DataError` if this is one group, and it has no estimates. Among many, such a group has NaN."""
        if isinstance(self.group_index, int) and self.estimates.status[self.group_index] > Status.BOUNDARY:
            raise DataError(f"This fit has no distribution: its status is {self.status}. {self.message}")

    def require_supremum(self) -> None:
        """Raise `DataError` unless the likelihood's height is known, which is all that intervals and tests need."""
        if not self.intervals.is_usable[self.group_index].all():
            self.require_estimates()
