"""One group of a result: its rows, and the model of what could have been seen in them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from thetahat.data.censoring import bounds, window
from thetahat.data.rounding import as_intervals, as_recorded
from thetahat.data.rows import Rows
from thetahat.estimators import predictions
from thetahat.families.calls import generator_apart
from thetahat.families.distribution import Distribution
from thetahat.families.multivariate import AnyDistribution
from thetahat.inference.intervals import Interval
from thetahat.inference.residuals import quantile_residuals
from thetahat.report.conditions import Condition
from thetahat.report.plots.empirical import Empirical, empirical, picked
from thetahat.report.protocols import FitResult, Quantity, Result, is_fit, is_posterior
from thetahat.typing import Numbers


class View:
    """What every panel of one group draws from.

    `rivals` are other fits of the same rows. Their curves are drawn beside this one's. `conditions` are
    where a regression is asked about, a row each.
    """

    def __init__(self, result: Result, *rivals: Result, conditions: Sequence[Condition] = ()) -> None:
        assert isinstance(result.group_index, int)
        self.result, self.results = result, (result, *rivals)
        self.conditions = conditions
        self.problem, self.index = result.problem, result.group_index
        self.family = self.problem.spec.family
        self.is_posterior = is_posterior(result)
        self.discrete = self.family.support.whole
        self.name = str(self.problem.sample.responses[0].name)

    @cached_property
    def rows(self) -> Rows:
        """The group's rows as they were recorded, or a subsample of a stream's."""
        rows = as_recorded(self.problem.sample.readable().rows.only(self.index))
        if self.family.support.circular and self.problem.covariates is None:
            return rows.replacing(x=self.model(self.result).unwound(rows["x"]))
        return rows

    @cached_property
    def is_conditional(self) -> bool:
        """Whether the rows differ in their distribution."""
        columns = self.rows.columns
        is_scaled = "exposure" in columns or "precision" in columns
        return bool(self.problem.covariates or is_scaled or np.ptp(columns.get("trials", 0)))

    @cached_property
    def is_censored(self) -> bool:
        if "resolution" in self.rows.columns:  # a rounded value is drawn as it was recorded
            return bool(np.any(self.rows["x"] != self.rows["upper"]))
        return any(
            kind != "exact" and sign > 0 and rows.sizes[self.index] for kind, rows, sign in self.problem.sample.parts
        )

    @property
    def is_truncated(self) -> bool:
        return bool(self.rows.columns.keys() & {"low", "high"})

    @cached_property
    def empirical(self) -> Empirical:
        return empirical(self.rows, self.family.support)

    @cached_property
    def few(self) -> Rows:
        """Few enough to draw one by one."""
        return picked(self.rows)

    @property
    def sampled(self) -> str:
        """What a title adds if `few` is not all."""
        return f" ({len(self.few):,} rows at random)" if len(self.few) < round(self.rows.n[0]) else ""

    @property
    def exact(self) -> np.ndarray:
        return bounds(self.few, self.discrete)[0]

    @property
    def censoring_times(self) -> np.ndarray:
        """The distinct values at which some of the `few` were right-censored."""
        if not self.is_censored:
            return np.empty(0)
        exact, low, high = bounds(self.few, self.discrete)
        return np.unique(low[~exact & np.isinf(high) & np.isfinite(low)])

    @property
    def fit(self) -> FitResult:
        """The result, for the panels that only a fit has."""
        assert is_fit(self.result)
        return self.result

    def model(self, result: Result) -> Distribution:
        """Return a result's fitted or predictive distribution, where all the rows have the same one."""
        model = self.joint_model(result)
        assert isinstance(model, Distribution)
        return model

    def joint_model(self, result: Result) -> AnyDistribution:
        """Return the same as `model`, for a family that may be of vectors."""
        return result.distribution() if is_fit(result) else result.predict()

    def interval(self, of: Quantity, level: float) -> Interval:
        """Return the interval of a function of the `model`."""
        return self.result.interval(of, level)

    def of_response(self, distribution: AnyDistribution) -> Distribution:
        """Return the distribution of the one response that is drawn."""
        assert isinstance(distribution, Distribution)
        return distribution

    def of_rows(self, result: Result, rng: np.random.Generator | None = None) -> Distribution:
        """Return the distribution of each of the `few`, before truncation. With `rng`, it is that for residuals."""
        if not self.is_conditional:
            return self.model(result)
        assert is_fit(result)
        rows, covariates = self.few, result.problem.covariates
        at = predictions.Conditions(np.full(len(rows), self.index), dict(rows.known), covariates)
        if covariates:
            at.rows = rows["row"].astype(np.intp)
        fitted = result.problem, result.estimates, at
        model = predictions.distribution(*fitted) if rng is None else predictions.for_residuals(*fitted, rng)
        assert isinstance(model, Distribution)
        return model.of_positions()

    def as_seen(self, result: Result) -> Distribution:
        """Return the distributions `of_rows`, each cut down to its row's window."""
        ends = window(self.few.columns.get("low"), self.few.columns.get("high"), len(self.few), self.discrete)
        return self.within(self.of_rows(result), *(end if end.min() < end.max() else end[0] for end in ends))

    def within(self, distribution: Distribution, low: Numbers, high: Numbers) -> Distribution:
        """Return the distribution given low < X ≤ high, if the rows are truncated."""
        return distribution.given(low, high + self.discrete) if self.is_truncated else distribution

    def residuals(self, rows: Rows) -> np.ndarray:
        """Return the quantile residuals of the `few`, which `rows` has with or without their censoring."""
        rng = generator_apart(self.problem.spec.seed)
        if "resolution" in rows.columns:
            rows = rows.replacing(**as_intervals(rows.columns))
        return quantile_residuals(self.of_rows(self.result, rng), rows, rng, self.family.support.circular)
