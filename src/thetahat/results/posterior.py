"""`th.posterior` and what it returns."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.data.selection import Selection, unpacked
from thetahat.errors import DataError, FitWarning
from thetahat.estimators import predictions
from thetahat.estimators.bayes import choice, nuts
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.registry import require_audited
from thetahat.families.distribution import draws as sample_shape
from thetahat.families.distribution import public_call
from thetahat.inference.intervals import credible, tail_shares
from thetahat.kernels import threads
from thetahat.models.problem import CHANGED, Problem
from thetahat.models.specification import request
from thetahat.models.streaming.posing import pose
from thetahat.models.streaming.updating import extended
from thetahat.report import posteriors as show
from thetahat.report import tables
from thetahat.report.page import Page
from thetahat.results.base import ByKey, View, require_holdable


class NoPosteriorError(DataError):
    """The input was usable, but its posterior is improper or could not be verified."""


@public_call
def posterior(
    data: Any,
    family: Any = "normal",
    *,
    prior: Any = None,
    y: Any = None,
    formula: str | Mapping[str, str] | None = None,
    link: str | Mapping[str, str] | None = None,
    by: Any = None,
    weights: Any = None,
    weighting: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    start: Mapping[str, float] | None = None,
    event: Any = None,
    upper: Any = None,
    truncate: tuple[Any, Any] | None = None,
    resolution: Any = None,
    trials: Any = None,
    exposure: Any = None,
    missing: str = "error",
    seed: Any = None,
    debias: bool = False,
    cov: str = "model",
) -> Any:
    """The posterior of a family's parameters: a `Posterior`, or with `by` a `Posteriors`. Arguments are `th.fit`'s.

    Args:
        prior: A dict from parameter to a distribution, or its text such as "normal(0, 10)" or "flat"; a joint conjugate
            prior; or with `by`, "pooled". Parameters that are left out get defaults.
        debias, cov: Are for `th.fit`, and are refused.

    Raises:
        DataError: The input cannot be used, or the posterior is improper or could not be verified.
    """
    if debias or cov != "model":
        raise DataError("debias and cov are for fit: they have no meaning for a posterior.")
    if weighting == "sampling":
        raise DataError('A posterior has no meaning with weighting="sampling": such weights do not give a likelihood.')
    selection = Selection(y, by, weights, event, upper, truncate, trials, exposure, missing, weighting, resolution)
    data, selection = unpacked(data, selection)
    spec = request(family, selection, formula, link, fixed, start, False, "model", seed, prior)
    return _solved(pose(data, spec), None)


def _solved(posed: Problem, kept: Any) -> Any:
    require_holdable(posed)
    require_audited(posed)
    with threads.one_blas_thread():
        parameter_posterior = choice.parameter_posterior(posed, kept)
    parameter_posterior.fingerprint = posed.totals()
    if posed.sample.keys is None:
        if parameter_posterior.faults[0]:
            raise NoPosteriorError(parameter_posterior.faults[0])
        return Posterior(posed, parameter_posterior, 0)
    result = Posteriors(posed, parameter_posterior)
    if parameter_posterior.faults.any():
        warnings.warn(result.message, FitWarning, stacklevel=4)
    return result


class _Result(View):
    def __init__(
        self, problem: Problem, parameter_posterior: ParameterPosterior, index: int | slice = slice(None)
    ) -> None:
        super().__init__(problem, index)
        self.parameter_posterior = parameter_posterior

    def require_unchanged(self) -> None:
        if not np.array_equal(self.problem.totals(), self.parameter_posterior.fingerprint, equal_nan=True):
            raise DataError(CHANGED)

    @property
    def status(self) -> Any:
        """ "converged", or in a group whose posterior is improper or could not be verified, "not_converged"."""
        return self._own(np.where(self.parameter_posterior.faults == "", "converged", "not_converged"))

    @property
    def method(self) -> str:
        """ "exact", "importance sampling", "NUTS", "data augmentation" or "pooling"."""
        return self.parameter_posterior.method

    @property
    def priors(self) -> dict[str, Any]:
        """Those that were used: each a distribution, or None where it is improper or not of that parameter alone."""
        return {
            name: None if isinstance(prior, str) else prior for name, prior in self.parameter_posterior.priors.items()
        }

    @property
    def ess(self) -> Any:
        """The effective number of draws for the worst parameter; infinite if exact."""
        return self._own(self.parameter_posterior.ess)

    @property
    @public_call
    def log_evidence(self) -> Any:
        """log ∫ p(X | θ) p(θ) dθ. NaN under an improper prior, and from a Markov chain."""
        return self._own(self.parameter_posterior.log_evidence)

    @cached_property
    def _moments(self) -> list[dict[str, Any]]:
        with np.errstate(all="ignore"):
            return [
                {name: self._own(values) for name, values in each.items()}
                for each in self.parameter_posterior.moments()
            ]

    mean = property(lambda self: self._moments[0], doc="Each parameter's. NaN where the draws cannot settle it.")
    sd = property(lambda self: self._moments[1], doc="Each parameter's. NaN where the draws cannot settle it.")

    @public_call
    def draws(self, n: int = 4000, seed: Any = None) -> dict[str, np.ndarray]:
        """For each parameter n draws along the first axis. Without a seed, here or in the call, they are fresh."""
        self._require_belief()
        groups, rng = (
            np.arange(len(self.parameter_posterior.faults))[self.group_index],
            np.random.default_rng(self.spec.seed if seed is None else seed),
        )
        if self.source.keys is not None and not groups.ndim:  # or one seed would move all groups together
            rng = np.random.default_rng([int(rng.integers(2**63)), int(groups)])
        drawn = self.parameter_posterior.draws(sample_shape(n, groups.shape)[0], np.atleast_1d(groups), rng)
        return drawn if groups.ndim else {name: values[:, 0] for name, values in drawn.items()}

    @public_call
    def interval(self, of: Any, level: float = 0.95, side: str = "both", rows: Any = None) -> Any:
        """The equal-tailed credible interval `(low, high)` of a parameter, or of a function of the distribution."""
        self._require_belief()
        return credible(self.parameter_posterior, self.group_index, of, tail_shares(level, side), rows)

    @public_call
    def predict(self, rows: Any = None) -> Any:
        """The distribution of a new value, ∫ p(x | θ) p(θ | X) dθ."""
        self._require_belief()
        if rows is None and self.spec.formulas:
            self.require_unchanged()
        return self._by_group(
            self.parameter_posterior.predictive(predictions.place(self.problem, self.group_index, rows)), rows
        )

    @public_call
    def update(self, rows: Any) -> Any:
        """The posterior of these rows and the earlier ones together, under the same priors. A pooled prior is learnt
        again, from all the rows."""
        self._require_whole("update")
        self.require_unchanged()
        problem = extended(self.problem, rows)
        return _solved(problem, lambda prior: _keeping(prior, self.parameter_posterior.terms, problem, self.problem))

    def _require_belief(self) -> None:
        if isinstance(self.group_index, int) and self.parameter_posterior.faults[self.group_index]:
            raise DataError(self.parameter_posterior.faults[self.group_index])

    def to_arviz(self, n: int = 4000) -> Any:
        """The draws as one chain. Needs the nuts extra."""
        return nuts.as_inference_data(self.draws(n))

    @public_call
    def table(
        self, quantiles: Sequence[float] = (), interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> tables.Table:
        """The summary as plain columns. `quantiles` are the predictive's."""
        return tables.of_posterior(self, quantiles, interval_options)

    def page(
        self, table: tables.Table | None = None, interval_options: tables.IntervalOptions = tables.DEFAULT_INTERVALS
    ) -> Page:
        """The printout."""
        return show.posterior_page(
            self, (table or self.table((), interval_options)).columns, self.parameter_posterior.priors, interval_options
        )


def _keeping(prior: Any, earlier: Any, problem: Problem, before: Problem) -> Any:
    """Data-scaled defaults stay as they were, in the groups and for the parameters that there were."""
    keys, names, old_names = problem.sample.keys, problem.model.names, before.model.names
    was = (
        np.array([before.sample.keys.position(key) for key in keys.listed])
        if keys and before.sample.keys
        else np.zeros(1, int)
    )

    def mixed(new: Any, old: Any) -> Any:
        return np.where(was >= 0, old[was], new) if np.ndim(old) else old

    terms = []
    for term in prior.terms:
        if term.is_default and term.distribution is not None and names[term.places[0]] in old_names:
            old = earlier.on(old_names.index(names[term.places[0]]))
            if old.kind != term.kind:
                raise DataError(f"The saved model is damaged: it lacks the prior of {names[term.places[0]]}.")
            params = {
                name: mixed(value, old.distribution.params[name]) for name, value in term.distribution.params.items()
            }
            term = replace(
                term,
                distribution=predictions.Parametric(term.distribution.family, params),
                origin=mixed(term.origin, old.origin),
            )
        terms.append(term)
    return replace(prior, terms=terms)


class Posterior(_Result):
    """The posterior of one sample."""

    @property
    def message(self) -> str:
        if fault := self.parameter_posterior.faults[self.group_index]:
            return str(fault)
        if self.method == "exact":
            return "It is exact."
        if self.method == "pooling":
            return "Its prior was learnt from all the groups, and it allows for the uncertainty of that prior."
        return f"It was verified by {self.method}, with {self.ess:,.0f} effective draws."


class Posteriors(ByKey, _Result):
    """One for each group. Results are arrays in the order of `keys()`, and `posteriors[key]` is a `Posterior`."""

    def _at(self, index: int) -> Posterior:
        return Posterior(self.problem, self.parameter_posterior, index)

    @property
    def message(self) -> str:
        failed = self.parameter_posterior.faults != ""
        text = f"Of {len(self):,} groups: {np.sum(~failed):,} converged ({self.method})."
        return text + (
            f" In {self._keys.subset([failed.argmax()]).listed[0]!r}: {self._at(int(failed.argmax())).message}"
            if failed.any()
            else ""
        )
