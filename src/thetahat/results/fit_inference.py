"""What is inferred from a fit: distributions, intervals, predictions and tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast, overload

import numpy as np

from thetahat.errors import DataError, RowsNeeded
from thetahat.estimators import predictions
from thetahat.families.calls import generator_apart, public_call
from thetahat.families.distribution import Distribution
from thetahat.families.periods import return_probability
from thetahat.families.traits import Response
from thetahat.inference.intervals import credible, tail_shares
from thetahat.inference.likelihood_ratio import LikelihoodRatio, Nested, likelihood_ratio
from thetahat.inference.quantiles import debiased_quantile
from thetahat.inference.residuals import quantile_residuals
from thetahat.inference.vector_residuals import standardized_residuals
from thetahat.kernels import threads
from thetahat.models.specification import refuse_if_robust
from thetahat.results.base import Number, Same, Text
from thetahat.results.estimands import OfFit, require_robust_rows
from thetahat.results.fit_estimates import FitEstimates

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.inference.effects.intervals import MarginalIntervals
    from thetahat.inference.goodness import Goodness
    from thetahat.inference.intervals import Interval
    from thetahat.report.protocols import Quantity
    from thetahat.typing import Data, Floats, Numbers, Seed


class FitInference(FitEstimates[Number, Text, Same]):
    """The part of `Fit` and `Fits` that answers questions."""

    _posterior: ParameterPosterior | None = None  # once it has been asked for

    @public_call
    def distribution(self, rows: Data = None) -> AnyDistribution:
        """Return the distribution at the estimates. Unlike `predict`, it takes them to be the truth.

        Args:
            rows: A table that brings covariates, trials, exposure and groups. A regression's default is its own rows.

        Returns:
            A distribution with an entry for each group or row.

        Example:
            >>> round(th.fit([1.0, 5.0]).distribution().cdf(5), 3)
            0.841
        """
        self.require_estimates()
        if rows is None and self.spec.formulas:
            self.require_unchanged()
        conditions = predictions.place(self.problem, self.group_index, rows)
        return self._with_group_keys(predictions.distribution(self.problem, self.estimates, conditions), rows)

    def distribution_at(self, conditions: predictions.Conditions) -> AnyDistribution:
        """Return `distribution`, for rows that have been read."""
        self.require_estimates()
        return predictions.distribution(self.problem, self.estimates, conditions)

    @public_call
    def predict(self, rows: Data = None) -> AnyDistribution:
        """Return the distribution of a new value, which allows for the uncertainty of the parameters.

        Args:
            rows: As for `distribution`.

        Returns:
            The posterior predictive under the fit's priors, or the default ones. For a Gaussian it is Student's t.

        Example:
            >>> round(th.fit([1.0, 2.0, 6.0]).predict().quantile(0.9), 2)
            8.76
        """
        self.require_estimates()
        conditions = predictions.place(self.problem, self.group_index, rows)
        return self._with_group_keys(predictions.predicted(self.predictor.predictive, conditions), rows)

    @property
    def predictor(self) -> ParameterPosterior | MarginalIntervals:
        """What gives `predict` its distributions. Reading it raises a `DataError` if there can be none."""
        return self.parameter_posterior if self.estimates.marginal is None else self._marginal_intervals

    @property
    def _marginal_intervals(self) -> MarginalIntervals:
        return cast("MarginalIntervals", self.intervals)

    @public_call
    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return each level's random effects, with their uncertainty.

        Args:
            level: The probability that an interval covers the level's true effect.

        Returns:
            A row for each effect of each level: its `parameter`, `factor`, `level` and `effect`, then `estimate`, `se`,
            `low` and `high`. Effects add to the coefficients, on the scale of the link. With `by`, the keys come first.

        Example:
            >>> rows = {"lot": [*"aabbcc"], "y": [1.0, 2.0, 5.0, 6.0, 9.0, 10.0]}
            >>> th.fit(rows, formula="y ~ (1 | lot)").effects()["estimate"].round(2).tolist()[::2]
            [-3.91, 3.91]
        """
        from thetahat.inference.effects.table import effects_frame

        if not self.spec.has_grouped_terms:
            raise DataError("This fit has no random effects. Add some to a formula, as in y ~ x + (1 | g).")
        self.require_estimates()
        with threads.one_blas_thread():
            return effects_frame(self._marginal_intervals, self.group_index, tail_shares(level, "both"))

    @public_call
    def smooths(self, at: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """Return the curve of each smooth, with its band.

        Args:
            at: Values of the covariate. The default is 100 even ones across those that were fitted.
            level: The share of the true curve that the band should cover.

        Returns:
            A row for each point of each curve: `term`, `x`, `estimate`, `se`, `low` and `high`. A curve adds to the
            other terms, on the scale of the link. With `by`, the keys come first.

        Example:
            >>> rows = {"x": range(9), "y": [16.2, 8.9, 4.1, 0.8, 0.1, 1.2, 3.9, 9.1, 15.9]}
            >>> th.fit(rows, formula="y ~ s(x)").smooths(at=[0, 4])["estimate"].round().tolist()
            [9.0, -7.0]
        """
        from thetahat.inference.shrunk_terms import bands_frame

        self.require_estimates()
        with threads.one_blas_thread():
            return bands_frame(self._marginal_intervals, self.group_index, tail_shares(level, "both"), at)

    @property
    def parameter_posterior(self) -> ParameterPosterior:
        """The posterior that `predict` uses, and under a prior `interval`. It is worked out when first read."""
        if self._posterior is None:
            self._posterior = self._find_posterior()
        return self._posterior

    def _find_posterior(self) -> ParameterPosterior:
        from thetahat.estimators.posteriors import posterior_of_fit

        self.require_unchanged()
        with threads.one_blas_thread():
            posterior: ParameterPosterior
            if self.spec.has_structured_matrix:
                from thetahat.estimators.bayes.structured import structured_posterior

                posterior = structured_posterior(self.problem, self.intervals.fitted)
            elif self.spec.has_clusters:
                from thetahat.estimators.clusters.predictive import clusters_posterior

                posterior = clusters_posterior(self.problem, self.estimates)
            elif self.kept is None:
                posterior = posterior_of_fit(self.problem, self.estimates, self._groups)
            else:
                posterior = self.kept.posterior_of(self.problem, self._groups)
        if isinstance(self.group_index, int) and posterior.faults[self.group_index]:
            raise DataError(posterior.faults[self.group_index])
        return posterior

    @overload
    def quantile(self, p: float) -> Number: ...

    @overload
    def quantile(self, p: float, rows: Data) -> Number | Floats: ...

    @overload
    def quantile(self, p: Sequence[float] | Floats, rows: Data = None) -> Floats: ...

    @public_call
    def quantile(self, p: float | Sequence[float] | Floats, rows: Data = None) -> Numbers:
        """Return a quantile of the fitted distribution. With `debias`, each is corrected by its own bias.

        Args:
            p: The probability below it. A list of probabilities adds a last axis.
            rows: As for `distribution`.

        Returns:
            One value for each group or row.

        Example:
            >>> round(th.fit([1.0, 5.0]).quantile(0.975), 2)
            6.92
        """
        if np.ndim(p):
            return np.stack([self.quantile(each, rows) for each in np.asarray(p).tolist()], axis=-1)
        self.require_estimates()
        conditions = predictions.place(self.problem, self.group_index, rows)
        if self.debiased and self.estimates.marginal is None:  # REML's estimates need no further correction
            return debiased_quantile(self.problem, self.estimates, conditions, np.asarray(p).item())
        return predictions.distribution(self.problem, self.estimates, conditions).quantile(p)

    @public_call
    def return_level(self, years: ArrayLike, per_year: float = 1, rows: Data = None) -> Numbers:
        """Return the level that is exceeded once in so many years, on average.

        Args:
            years: The return period. A list adds a last axis.
            per_year: How many of the fitted values there are in a year: 1 for annual maxima, 365.25 for daily values.
            rows: As for `distribution`.

        Example:
            >>> round(th.fit([1.0, 5.0]).return_level(40), 2)
            6.92
        """
        return self.quantile(return_probability(years, per_year).tolist(), rows)

    @public_call
    def interval(
        self, of: Quantity, level: float = 0.95, side: str = "both", rows: Data = None, method: str | None = None
    ) -> Interval[Number]:
        """Return a confidence interval, or under a prior a credible one.

        Args:
            of: A parameter's name, or a function of the distribution such as `lambda d: d.quantile(0.99)`.
            level: The probability that the interval covers the truth.
            side: "both", or "lower" or "upper" for a single bound.
            rows: Where a function is wanted, as for `distribution`.
            method: "wald", "profile" or "bootstrap". The default is exact where possible, and otherwise "r*".

        Returns:
            `(low, high)`, which also has `method`, `estimate`, `se` and `pvalue(value)`. An end that the data cannot
            close is infinite.

        Example:
            >>> interval = th.fit([1.0, 2.0, 6.0]).interval("mean")
            >>> round(interval.low, 2), round(interval.high, 2), interval.method
            (-3.57, 9.57, 'exact')
        """
        try:
            interval = self._interval(of, level, side, rows, method)
        except RowsNeeded as lack:
            is_at_own_rows = callable(of) and rows is None and self.spec.formulas
            if self.kept is None or method == "wald" or is_at_own_rows:
                raise
            raise RowsNeeded(f'{lack} The interval with method="wald" needs no rows.') from None
        interval.estimand = OfFit(of, level, side, rows, self, method)
        return interval

    @property
    def has_credible_intervals(self) -> bool:
        """Whether `interval` comes from a sampled or exact posterior, as under any prior that was not learnt."""
        return self.spec.prior is not None and self.estimates.marginal is None

    def _interval(self, of: Quantity, level: float, side: str, rows: Data, method: str | None) -> Interval[Number]:
        self.require_supremum()
        if self.has_credible_intervals and method is None:
            return credible(self.parameter_posterior, self.group_index, of, tail_shares(level, side), rows)
        if self.has_credible_intervals and method != "wald":
            raise DataError(
                'Under a prior the interval is the posterior\'s, or with method="wald" its normal approximation.'
            )
        return self.intervals.of(self.group_index, of, tail_shares(level, side), rows, method)

    @public_call
    def term_tests(self) -> pd.DataFrame:
        """Test each term of the formulas: after all the others, but without the interactions that contain it.

        Returns:
            A row for each `term`, with its `df`, `statistic`, `pvalue` and `method`. With `by`, the keys come first.

        Example:
            >>> fit = th.fit({"g": [*"aabbcc"], "y": [1.0, 2.0, 5.0, 6.0, 9.0, 10.0]}, formula="y ~ g")
            >>> fit.term_tests().round(4).iloc[0].to_dict()
            {'term': 'mean:g', 'df': 2, 'statistic': 64.0, 'pvalue': 0.0035, 'method': 'F'}
        """
        import pandas as pd

        from thetahat.inference.terms.choosing import term_tests

        if self.has_credible_intervals:
            raise DataError(
                "term_tests is for maximum likelihood, not for a fit with a prior. Use interval or contrast."
            )
        self.require_supremum()
        self.require_unchanged()
        require_robust_rows(self)
        with threads.one_blas_thread():
            return pd.DataFrame(term_tests(self.intervals, self.group_index, has_rows=self.kept is None))

    @public_call
    def residuals(self, seed: Seed = None) -> Floats:
        """Return the quantile residuals (Dunn and Smyth, 1996), which are standard normal if the model is right.

        Args:
            seed: For counts, censored values and random effects, whose residuals are randomised.

        Returns:
            One for each row that was fitted, in their order. Several responses each have a column.

        Example:
            >>> th.fit([1.0, 5.0]).residuals().round(3).tolist()
            [-1.0, 1.0]
        """
        self.require_estimates()
        if self.spec.has_several_responses:
            self.require_unchanged()
            return standardized_residuals(self.problem, self.estimates, self.group_index)
        if self.family.response is not Response.NUMBER and not self.spec.family.cuts:  # which give labels an order
            raise DataError(f"Quantile residuals are for families of one number, not for {self.family.name}.")
        self.require_unchanged()
        conditions, rows = predictions.own_rows(self.problem, self.group_index)
        rng = generator_apart(self.spec.seed if seed is None else seed)
        fitted = predictions.for_residuals(self.problem, self.estimates, conditions, rng)
        assert isinstance(fitted, Distribution)
        return quantile_residuals(fitted.of_positions(), rows, rng, self.family.support.circular)

    @public_call
    def goodness_of_fit(self, repeats: int = 999) -> Goodness:
        """Test the family against the data, by Anderson and Darling's statistic, or for labels by their residuals.

        Args:
            repeats: How many samples are drawn from the fit and refitted, so that the p-value allows for the fitting.

        Returns:
            The `statistic` and its `pvalue`. A small p-value speaks against the family.

        Example:
            >>> values = th.exponential(1).sample(100, seed=0)
            >>> th.fit(values, "normal").goodness_of_fit(99).pvalue
            0.01
        """
        from thetahat.inference.goodness import goodness_of_fit

        self.require_estimates()
        return goodness_of_fit(self.problem.whole, self.intervals.fitted, self.group_index, repeats)

    @public_call
    def likelihood_ratio(self, other: FitInference[Number, Text, Same]) -> LikelihoodRatio:
        """Test the smaller of two nested fits of the same rows against the larger.

        Args:
            other: The other fit, which may be the smaller or the larger.

        Returns:
            `(statistic, df, pvalue)`. A small p-value speaks for the larger model.

        Example:
            >>> values = [1.0, 2.0, 6.0]
            >>> test = th.fit(values).likelihood_ratio(th.fit(values, fixed={"mean": 0}))
            >>> print(f"{test.statistic:.2f}")
            3.22
        """
        is_one = isinstance(self.group_index, int)
        if not isinstance(other, FitInference) or isinstance(other.group_index, int) != is_one:
            raise DataError("A likelihood-ratio test needs another fit of the same kind.")
        smaller, larger = sorted((self, other), key=lambda fit: fit.estimates.degrees_of_freedom[fit.group_index].sum())
        for fit in (smaller, larger):
            fit.require_supremum()
            if fit.spec.prior is not None:
                raise DataError("A likelihood-ratio test is for maximum likelihood, not for fits with a prior.")
            refuse_if_robust(fit.spec, "A likelihood-ratio test", "Use interval or term_tests.")
            if np.any(fit.intervals.fitted.status > fit.estimates.status):
                raise DataError(
                    "Under separation Firth's likelihood is penalised, and cannot be compared. Use interval."
                )
        return likelihood_ratio(
            Nested(smaller.intervals, smaller.group_index), Nested(larger.intervals, larger.group_index)
        )
