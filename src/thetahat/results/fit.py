"""`Fit` and `Fits`: one set of estimates, seen for one group or for all."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from thetahat.errors import DataError, FitWarning, unknown
from thetahat.estimators import predictions
from thetahat.estimators.registry import estimate, with_prior
from thetahat.families.distribution import generator_apart, public_call
from thetahat.inference import residuals as checks
from thetahat.inference.intervals import Intervals, credible, tail_shares
from thetahat.inference.likelihood_ratio import LikelihoodRatio, Nested, likelihood_ratio
from thetahat.inference.quantiles import debiased_quantile
from thetahat.kernels import threads
from thetahat.models.problem import Problem
from thetahat.models.streaming.updating import extended
from thetahat.optimize.estimates import STATUSES, Estimates, Status
from thetahat.report import fits as show
from thetahat.report import tables
from thetahat.report.page import Page
from thetahat.report.posteriors import prior_notes
from thetahat.report.symbols import printable
from thetahat.results.base import ByKey, View, require_holdable

T = TypeVar("T")
SAMPLED_AT_ONCE = 25  # parameters; a table does not wait for a larger posterior to be sampled
UNSAMPLED = "The intervals are left out, since this posterior is slow to sample. `interval` works them out."


def solved(problem: Problem) -> Fit | Fits:
    require_holdable(problem)
    estimates = estimate(problem)
    result = Fit(problem, estimates, 0) if problem.sample.keys is None else Fits(problem, estimates)
    has_failed = estimates.messages is not None and estimates.status.max() > Status.BOUNDARY
    if has_failed or (estimates.caveats is not None and any(estimates.caveats)):
        warnings.warn(result.message, FitWarning, stacklevel=4)
    return result


class Parameters(dict[str, Any]):
    """Values by parameter. Those in `derived` can be looked up, but are not listed, since they are not free."""

    derived: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        if name not in self.derived:
            raise KeyError(str(unknown("parameter", name, [*self, *self.derived])))
        return self.derived[name]


class _Result(View):
    def __init__(self, problem: Problem, estimates: Estimates, index: int | slice = slice(None)) -> None:
        super().__init__(problem, index)
        self.estimates = estimates
        self.log_jacobian = problem.log_jacobian  # now, while the data is as it was fitted

    @property
    def debiased(self) -> bool:
        return self.spec.debias

    @property
    def status(self) -> Any:
        """ "converged", "boundary", "no_maximum", "not_identified" or "not_converged"."""
        found = STATUSES[self.estimates.status[self.group_index]]
        return found if found.ndim else found.item()

    @cached_property
    def params(self) -> dict[str, Any]:
        """The estimates. A name that the printout adds, such as the normal's "variance", can be looked up too."""
        params = Parameters({name: self._own(values) for name, values in self.estimates.params.items()})
        with np.errstate(all="ignore"):
            derived = {alias: self.estimates.params[name] ** power for alias, (name, power) in self._aliases.items()}
        params.derived = {alias: self._own(values) for alias, values in derived.items()}
        return params

    @property
    def _aliases(self) -> dict[str, tuple[str, float]]:
        aliases = getattr(self.family, "aliases", {})
        return {alias: rule for alias, rule in aliases.items() if rule[0] in self.estimates.params}

    @cached_property
    def se(self) -> dict[str, Any]:
        """Standard errors, from the observed information. A fixed parameter's is 0."""
        errors = Parameters({name: self._own(values) for name, values in self.estimates.se.items()})
        errors.derived = {}
        for alias, (name, power) in self._aliases.items():
            with np.errstate(all="ignore"):
                slope = power * self.estimates.params[name] ** (power - 1)
                errors.derived[alias] = self._own(slope * self.estimates.se[name])
        return errors

    @property
    def cov(self) -> np.ndarray:
        """Of the estimates, in the order of `params`. A matrix parameter counts by its lower triangle, row by row."""
        with np.errstate(all="ignore"):
            return np.array(self.estimates.cov(self.group_index))

    @property
    def loglik(self) -> Any:
        """For a transformed response such as log(t) it includes the Jacobian, and so is that of t itself."""
        return self._own(self.estimates.loglik + np.nan_to_num(self.log_jacobian))

    @property
    def aic(self) -> Any:
        return 2 * self._own(self.estimates.degrees_of_freedom) - 2 * self.loglik

    @property
    def bic(self) -> Any:
        with np.errstate(all="ignore"):
            return self._own(self.estimates.degrees_of_freedom * np.log(self.source.rows.n)) - 2 * self.loglik

    @property
    def has_squares(self) -> bool:
        """Whether `mse` and `r2` exist: for a Gaussian regression of complete data."""
        return bool(self.spec.formulas) and self.spec.is_normal

    @cached_property
    def _squares(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.has_squares:
            raise AttributeError("mse and r2 are for a Gaussian regression of complete data")
        with np.errstate(all="ignore"):
            self.require_unchanged()
            return checks.squares(
                self.problem.model, (self.estimates.uncorrected or self.estimates).params, self.debiased
            )

    @property
    def mse(self) -> Any:
        """The squared residuals over n, or with `debias` over n less the number of the mean's coefficients."""
        return self._own(self._squares[0])

    @property
    def r2(self) -> Any:
        """The share of the squares that the formula explains. They are taken from the mean, or without an intercept
        from 0."""
        return self._own(self._squares[1])

    def require_unchanged(self) -> None:
        self.problem.require_unchanged(self.intervals.fitted)

    def require_estimates(self) -> None:
        if isinstance(self.group_index, int) and self.estimates.status[self.group_index] > Status.BOUNDARY:
            raise DataError(f"This fit has no distribution: its status is {self.status}. {self.message}")  # type: ignore[attr-defined]

    def _require_supremum(self) -> None:
        """Intervals and tests need only the likelihood's height, which a fit without estimates may have too."""
        if not self.intervals.is_usable[self.group_index].all():
            self.require_estimates()

    @public_call
    def distribution(self, rows: Any = None) -> Any:
        """At the estimates. `rows` brings covariates, trials and exposure; a regression's default to its own rows."""
        self.require_estimates()
        if rows is None and self.spec.formulas:
            self.require_unchanged()
        at = predictions.place(self.problem, self.group_index, rows)
        return self._by_group(predictions.distribution(self.problem, self.estimates, at), rows)

    @public_call
    def residuals(self, seed: Any = None) -> np.ndarray:
        """Quantile residuals of the rows that were fitted, in their order: standard normal if the model is right."""
        self.require_estimates()
        if self.family.response != "number":
            raise DataError(f"Quantile residuals are for families of one number, not for {self.family.name}.")
        self.require_unchanged()
        at, rows = predictions.own_rows(self.problem, self.group_index)
        fitted = predictions.distribution(self.problem, self.estimates, at)
        rng = generator_apart(self.spec.seed if seed is None else seed)
        return checks.quantile_residuals(fitted, rows, rng, self.spec.family.support.circular)

    @public_call
    def likelihood_ratio(self, other: Any) -> LikelihoodRatio:
        """Tests the smaller of two nested fits of the same rows against the larger: `(statistic, df, pvalue)`."""
        if not isinstance(other, Fit if isinstance(self, Fit) else Fits):
            raise DataError("A likelihood-ratio test needs another fit of the same kind.")
        smaller, larger = sorted((self, other), key=lambda fit: fit.estimates.degrees_of_freedom[fit.group_index].sum())
        for fit in (smaller, larger):
            fit._require_supremum()
            if fit.spec.prior is not None:
                raise DataError("A likelihood-ratio test is for maximum likelihood, not for fits with a prior.")
            if fit.spec.cov == "robust":
                raise DataError('A likelihood-ratio test trusts the family, which cov="robust" does not. Use interval.')
            if np.any(fit.intervals.fitted.status > fit.estimates.status):
                raise DataError(
                    "Under separation Firth's likelihood is penalised, and cannot be compared. Use interval."
                )
        return likelihood_ratio(*(Nested(fit.intervals, fit.group_index) for fit in (smaller, larger)))

    @public_call
    def quantile(self, p: Any, rows: Any = None) -> Any:
        """One value for each group or row; a list of probabilities adds a last axis. `debias` corrects each."""
        if np.ndim(p):
            return np.stack([self.quantile(each, rows) for each in p], axis=-1)
        self.require_estimates()
        at = predictions.place(self.problem, self.group_index, rows)
        if self.debiased:
            return debiased_quantile(self.problem, self.estimates, at, p)
        return predictions.distribution(self.problem, self.estimates, at).quantile(p)

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.problem, self.estimates)

    @public_call
    def interval(
        self, of: Any, level: float = 0.95, side: str = "both", rows: Any = None, method: str | None = None
    ) -> Any:
        """A confidence interval `(low, high)`, which names its `method`. An end that the data cannot close is infinite.

        Args:
            of: A parameter's name, or a function of the distribution such as `lambda d: d.quantile(0.99)`.
            side: "both", or "lower" or "upper" for a single bound.
            rows: Where a function is wanted, as for `distribution`.
            method: "wald", "profile" or "bootstrap". The default is exact where possible, and otherwise "r*".
        """
        self._require_supremum()
        if self.spec.prior is not None and method is None:
            return credible(self.parameter_posterior, self.group_index, of, tail_shares(level, side), rows)
        if self.spec.prior is not None and method != "wald":
            raise DataError(
                'Under a prior the interval is the posterior\'s, or with method="wald" its normal approximation.'
            )
        return self.intervals.of(self.group_index, of, tail_shares(level, side), rows, method)

    def or_wald(self, answer: Callable[[str | None], T]) -> T:
        """Return a table's `answer(method)`. A loaded fit may lack the rows for the default method."""
        return answer(None)

    def table_interval(self, of: Any, interval_options: tables.IntervalOptions) -> Any:
        return self.or_wald(lambda method: self.interval(of, *interval_options, method=method))

    def _or_wald(self, answer: Callable[[str | None], T]) -> T:
        return self.or_wald(answer)

    def _table_interval(self, of: Any, interval_options: tables.IntervalOptions) -> Any:
        return self.table_interval(of, interval_options)

    def _posterior_lack(self, group: int) -> str:
        return self.posterior_lack(group)

    def posterior_lack(self, group: int) -> str:
        """Return why a table under a prior has no intervals, or nothing if it has."""
        from thetahat.estimators.bayes.choice import is_quick

        try:
            with threads.one_blas_thread():
                is_slow = self.estimates.free > SAMPLED_AT_ONCE and not is_quick(with_prior(self.problem), group)
            if is_slow:
                return UNSAMPLED
            self.parameter_posterior  # noqa: B018
        except DataError as error:
            return f"There are no intervals. {error}"
        return ""

    @public_call
    def goodness_of_fit(self, repeats: int = 999) -> Any:
        """Tests the family against the data. Its `pvalue` allows for the fitting, by refitting `repeats` samples."""
        from thetahat.inference.goodness import goodness_of_fit

        self.require_estimates()
        return goodness_of_fit(self.problem.whole, self.intervals.fitted, self.group_index, repeats)

    @cached_property
    def parameter_posterior(self) -> Any:
        from thetahat.estimators.bayes.choice import parameter_posterior

        self.require_unchanged()
        problem, index = self.problem, self.group_index
        with threads.one_blas_thread():
            found = parameter_posterior(problem, groups=np.arange(len(self.estimates.status))[index].reshape(-1))
        if isinstance(index, int) and found.faults[index]:
            raise DataError(found.faults[index])
        return found

    @public_call
    def predict(self, rows: Any = None) -> Any:
        """The distribution of a new value, with the parameters' uncertainty: the posterior predictive under the fit's
        priors or the defaults. For a Gaussian it is Student's t."""
        self.require_estimates()
        at = predictions.place(self.problem, self.group_index, rows)
        return self._by_group(self.parameter_posterior.predictive(at), rows)

    @public_call
    def update(self, rows: Any) -> Any:
        """The fit of these rows and the earlier ones together."""
        self._require_whole("update")
        self.require_unchanged()
        return solved(extended(self.problem, rows))

    @public_call
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        """The same as plain columns, with notes."""
        return (tables.of_fit if isinstance(self.group_index, int) else tables.of_groups)(
            self, quantiles, interval_options
        )

    @public_call
    def page(
        self, table: tables.Table | None = None, interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> Page:
        """The printout."""
        columns, notes = table or self.table((), interval_options)
        notes = [*notes, *prior_notes(self.estimates.priors or {}), *show.fit_notes(self)]
        return (
            show.fit_page(self, columns, notes, interval_options)
            if isinstance(self.group_index, int)
            else show.groups_page(self, "fit", columns, notes)
        )


class Fit(_Result):
    """The fit of one sample."""

    group_index: int

    @property
    def message(self) -> str:
        """The verdict in words."""
        messages = self.estimates.messages
        caveats = self.estimates.caveats
        verdict = (messages is not None and messages[self.group_index]) or "The maximum was verified."
        return printable(verdict if caveats is None else f"{verdict} {caveats[self.group_index]}".strip())


class Fits(ByKey, _Result):
    """One fit for each group. Results are arrays in the order of `keys()`, and `fits[key]` is a `Fit`."""

    def _at(self, index: int) -> Fit:
        return Fit(self.problem, self.estimates, index)

    @property
    def message(self) -> str:
        """How many groups have each status, and why the first one without an estimate has none."""
        status = self.estimates.status
        counts = Counter(dict(zip(STATUSES, np.bincount(status).tolist(), strict=False)))
        text = f"Of {len(self):,} groups: {', '.join(f'{count:,} {name}' for name, count in (+counts).items())}."
        if status.max() > Status.BOUNDARY:
            first = int(np.argmax(status > Status.BOUNDARY))
            key = self._keys.subset([first]).listed[0]
            text += f" In {key!r}: {Fit(self.problem, self.estimates, first).message}"
        if (caveats := self.estimates.caveats) is not None and (count := np.count_nonzero(caveats)):
            text += f" {count:,} could not be corrected for bias; their own messages say why."
        return text
