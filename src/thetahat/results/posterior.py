"""`Posterior` and `Posteriors`: the posterior of the parameters, seen for one group or for all."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from thetahat.errors import DataError, FitWarning, NoPosteriorError
from thetahat.estimators import predictions
from thetahat.estimators.bayes import defaults, nuts
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.posteriors import parameter_posterior
from thetahat.families.calls import public_call, sample_shape
from thetahat.inference.estimation import require_audited
from thetahat.inference.intervals import credible, tail_shares
from thetahat.kernels import threads
from thetahat.models.problem import CHANGED, Problem
from thetahat.report import posteriors, tables, wide
from thetahat.results.base import ByKey, Number, Result, Same, Text, plain
from thetahat.results.capacity import require_holdable
from thetahat.results.estimands import OfPosterior
from thetahat.results.fit_estimates import Parameters
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.inference.intervals import Interval
    from thetahat.report.page import Page
    from thetahat.report.protocols import Quantity
    from thetahat.results.kept import Kept, Parts
    from thetahat.typing import Data, GroupIndex, Seed


class BasePosterior(Result[Number, Text, Same]):
    """All that `Posterior` and `Posteriors` share. `parameter_posterior` has the numbers of all groups."""

    def __init__(
        self,
        problem: Problem,
        parameter_posterior: ParameterPosterior,
        group_index: GroupIndex = slice(None),
        kept: Kept | None = None,
    ) -> None:
        super().__init__(problem, group_index, kept)
        self.parameter_posterior = parameter_posterior

    @property
    def status(self) -> Text:
        """The verdict: "converged", or "not_converged" for a group whose posterior is improper or unverified.

        Example:
            >>> th.posterior([1, 2, 6], "poisson").status
            'converged'
        """
        statuses = np.where(self.parameter_posterior.faults == "", "converged", "not_converged")
        return plain(statuses[self.group_index])

    @property
    def method(self) -> str:
        """How it was found: "exact", "importance sampling", "NUTS", "data augmentation" or "pooling".

        Example:
            >>> th.posterior([1, 2, 6], "poisson").method
            'exact'
        """
        return self.parameter_posterior.method

    @property
    def priors(self) -> dict[str, Any]:
        """The prior of each parameter: a distribution, or None where it is improper or not of that parameter alone.

        Example:
            >>> th.posterior([1, 2, 6], "poisson", prior={"mean": "gamma(2, 1)"}).priors["mean"].mean()
            2.0
        """
        shown = self.parameter_posterior.priors
        return {name: None if isinstance(prior, str) else prior for name, prior in shown.items()}

    @property
    def ess(self) -> Number:
        """The effective number of draws for the worst parameter. It is infinite if the posterior is exact.

        Example:
            >>> th.posterior([1, 2, 6], "poisson").ess
            inf
        """
        return self._own(self.parameter_posterior.ess)

    @property
    @public_call
    def log_evidence(self) -> Number:
        """The marginal likelihood, log ∫ p(X | θ) p(θ) dθ. It is NaN under an improper prior, and from a Markov chain.

        Example:
            >>> round(th.posterior([1], "bernoulli", prior={"p": "beta(1, 1)"}).log_evidence, 3)
            -0.693
        """
        return self._own(self.parameter_posterior.log_evidence)

    @property
    def mean(self) -> Parameters:
        """The posterior mean of each parameter. It is NaN where the draws cannot settle it.

        Example:
            >>> th.posterior([1, 2, 7], "poisson", prior={"mean": "gamma(2, 1)"}).mean
            {'mean': 3.0}
        """
        return self._moments[0]

    @property
    def sd(self) -> Parameters:
        """The posterior standard deviation of each parameter. It is NaN where the draws cannot settle it.

        Example:
            >>> round(th.posterior([1, 2, 7], "poisson", prior={"mean": "gamma(2, 1)"}).sd["mean"], 3)
            0.866
        """
        return self._moments[1]

    @cached_property
    def _moments(self) -> list[Parameters]:
        with np.errstate(all="ignore"):
            moments = self.parameter_posterior.moments()
        return [Parameters({name: self._own(values) for name, values in moment.items()}) for moment in moments]

    @public_call
    def draws(self, n: int = 4000, seed: Seed = None) -> dict[str, Floats]:
        """Draw values of the parameters from the posterior.

        Args:
            n: How many.
            seed: Without one, here or in the call of `th.posterior`, the draws are fresh each time.

        Returns:
            For each parameter, the draws along the first axis. Groups are the second.

        Example:
            >>> th.posterior([1, 2, 6], "poisson").draws(100, seed=0)["mean"].shape
            (100,)
        """
        self._require_posterior()
        is_one = isinstance(self.group_index, int)
        rng = np.random.default_rng(self.spec.seed if seed is None else seed)
        if is_one and self.problem.sample.keys is not None:  # or one seed would move all groups together
            rng = np.random.default_rng([int(rng.integers(2**63)), int(self._groups[0])])
        count = sample_shape(n, () if is_one else self._groups.shape)[0]
        drawn = self.parameter_posterior.draws(count, self._groups, rng)
        return {name: values[:, 0] for name, values in drawn.items()} if is_one else drawn

    @public_call
    def interval(self, of: Quantity, level: float = 0.95, side: str = "both", rows: Data = None) -> Interval[Number]:
        """Return the equal-tailed credible interval `(low, high)`.

        Args:
            of: A parameter's name, or a function of the distribution such as `lambda d: d.quantile(0.99)`.
            level: The posterior probability of the interval.
            side: "both", or "lower" or "upper" for a single bound.
            rows: Where a function is wanted, as for `predict`.

        Example:
            >>> [round(end, 2) for end in th.posterior([1.0, 2.0, 6.0]).interval("mean")]
            [-3.57, 9.57]
        """
        self._require_posterior()
        interval = credible(self.parameter_posterior, self.group_index, of, tail_shares(level, side), rows)
        interval.estimand = OfPosterior(of, level, side, rows, self)
        return interval

    @public_call
    def predict(self, rows: Data = None) -> AnyDistribution:
        """Return the distribution of a new value, ∫ p(x | θ) p(θ | X) dθ, with an entry for each group or row.

        Args:
            rows: A table that brings covariates, trials, exposure and groups. A regression's default is its own rows.

        Example:
            >>> round(th.posterior([1, 1], "bernoulli", prior={"p": "beta(1, 1)"}).predict().mean(), 3)
            0.75
        """
        self._require_posterior()
        if rows is None and self.spec.formulas:
            self.require_unchanged()
        conditions = predictions.place(self.problem, self.group_index, rows)
        return self._with_group_keys(predictions.predicted(self.parameter_posterior.predictive, conditions), rows)

    def distribution_at(self, conditions: predictions.Conditions) -> AnyDistribution:
        """Return `predict`, for rows that have been read and are taken one by one."""
        self._require_posterior()
        return self.parameter_posterior.marginal(conditions)

    @public_call
    def update(self, rows: Data) -> Same:
        """Return the posterior of these rows and the earlier ones together, under the same priors.

        Args:
            rows: More data, with the same columns. A pooled prior is learnt again, from all the rows.

        Example:
            >>> th.posterior([1, 2], "poisson", prior={"mean": "gamma(2, 1)"}).update([7]).mean
            {'mean': 3.0}
        """
        problem, kept = self._with_more_rows(rows)
        if kept is not None and kept.factor is not None:
            posterior = solve(kept.solvable(problem))
            posterior.problem = problem  # so that no stand-in is taken for a row
            posterior.fingerprint = problem.totals()
        else:
            posterior = solve(problem, partial(self._with_earlier_scales, problem))
        require_verified(posterior_of(problem, posterior, kept))
        return self._like_this(problem, posterior, self.group_index, kept)

    def _with_earlier_scales(self, problem: Problem, prior: Prior) -> Prior:
        assert self.parameter_posterior.terms is not None
        return defaults.with_earlier_scales(prior, self.parameter_posterior.terms, problem, self.problem)

    def to_arviz(self, n: int = 4000) -> Any:
        """Return `n` draws as one chain, for ArviZ. This needs the nuts extra.

        Example:
            >>> th.posterior([1, 2, 6], "poisson").to_arviz(100).posterior["mean"].shape  # doctest: +SKIP
            (1, 100)
        """
        return nuts.as_inference_data(self.draws(n))

    @public_call
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        """Return the numbers of the printout as plain `columns`, with `notes`.

        Args:
            quantiles: Probabilities whose predictive quantiles are added.
            interval_options: The level and side of the intervals.

        Example:
            >>> th.posterior([1, 2, 6], "poisson").table([0.9]).columns["parameter"]
            ['mean', 'predictive quantile(0.9)']
        """
        return tables.of_posterior(self, quantiles, interval_options)

    def page(
        self, table: tables.Table | None = None, interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> Page:
        """Return the printout, which has `text()` and `html()`.

        Args:
            table: What `table` gave, if it is at hand or has quantiles.
            interval_options: Those of the table.

        Example:
            >>> th.posterior({"x": [1, 2, 6]}, "poisson").page().text().splitlines()[0]
            'poisson posterior of x, n = 3'
        """
        if wide.is_summarised(self):
            return wide.posterior_summary(self, self.parameter_posterior.priors, interval_options)
        columns = (table or self.table((), interval_options)).columns
        return posteriors.posterior_page(self, columns, self.parameter_posterior.priors, interval_options)

    def require_unchanged(self) -> None:
        """Raise `DataError` if the data has changed since the call. The result refers to it without copying it."""
        then = self.parameter_posterior.fingerprint
        if then is not None and not np.array_equal(self.problem.totals(), then, equal_nan=True):
            raise DataError(CHANGED)

    def _require_posterior(self) -> None:
        if isinstance(self.group_index, int) and self.parameter_posterior.faults[self.group_index]:
            raise DataError(self.parameter_posterior.faults[self.group_index])

    @property
    def _parameter_names(self) -> list[str]:
        return [*self.mean]

    def _parts(self) -> Parts:
        from thetahat.results import keeping
        from thetahat.results.kept import Kept, Parts

        self.require_unchanged()
        with threads.one_blas_thread():
            kept = Kept(keeping.factor(self.problem, self.kept))
        return Parts(self.problem, self.parameter_posterior, self.group_index, kept)


class Posterior(BasePosterior[float, str, "Posterior"]):
    """The posterior of one sample, as `th.posterior` returns it. Print it for a summary."""

    group_index: int

    @property
    def message(self) -> str:
        """The verdict in words.

        Example:
            >>> th.posterior([1, 2, 6], "poisson").message
            'It is exact.'
        """
        if fault := self.parameter_posterior.faults[self.group_index]:
            return str(fault)
        if self.method == "exact":
            return "It is exact."
        if self.method == "pooling":
            return "Its prior was learnt from all the groups, and it allows for the uncertainty of that prior."
        return f"It was verified by {self.method}, with {self.ess:,.0f} effective draws."


class Posteriors(ByKey[Posterior], BasePosterior[Floats, NDArray[np.str_], "Posteriors"]):
    """One posterior for each group, as `th.posterior` returns it with `by`.

    Its numbers are arrays in the order of `keys()`, and `posteriors[key]` is one group's `Posterior`.
    """

    def at(self, position: int) -> Posterior:
        """Return the posterior of the group at this position of `keys()`.

        Example:
            >>> th.posterior([1, 2, 6], "poisson", by=["a", "a", "b"]).at(0).n
            2
        """
        return Posterior(self.problem, self.parameter_posterior, position, self.kept)

    @property
    def message(self) -> str:
        """How many groups have a posterior, and why the first one without has none.

        Example:
            >>> th.posterior([1, 2, 6], "poisson", by=["a", "a", "b"]).message
            'Of 2 groups: 2 converged (exact).'
        """
        has_failed = self.parameter_posterior.faults != ""
        text = f"Of {len(self):,} groups: {np.sum(~has_failed):,} converged ({self.method})."
        if has_failed.any():
            first = int(has_failed.argmax())
            text += f" In {self._key_at(first)!r}: {self.at(first).message}"
        return text


def solve(problem: Problem, rescale: Callable[[Prior], Prior] | None = None) -> ParameterPosterior:
    """Return the posterior of every group. `rescale` gives data-scaled default priors their earlier scales."""
    require_holdable(problem)
    require_audited(problem)
    with threads.one_blas_thread():
        posterior = parameter_posterior(problem, rescale)
    posterior.fingerprint = problem.totals()
    return posterior


def posterior_of(problem: Problem, posterior: ParameterPosterior, kept: Kept | None = None) -> Posterior | Posteriors:
    """Return a `Posterior`, or if the problem has groups a `Posteriors`."""
    if problem.sample.keys is None:
        return Posterior(problem, posterior, 0, kept)
    return Posteriors(problem, posterior, kept=kept)


def require_verified(result: Posterior | Posteriors) -> None:
    """Raise if a lone sample has no posterior. Among groups, warn the caller of a public call."""
    if not result.parameter_posterior.faults.any():
        return
    if isinstance(result, Posterior):
        raise NoPosteriorError(result.message)
    warnings.warn(result.message, FitWarning, stacklevel=4)
