"""Each row's log-likelihood, under a fit that saw it or under one that did not."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.data.censoring import bounds, window
from thetahat.data.groups import Keys
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.estimators import predictions
from thetahat.estimators.registry import estimate
from thetahat.families.numerics import log_between
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates


def values_of(sample: Sample, rows: Rows) -> np.ndarray:
    """The responses, as a distribution takes them."""
    if "x" not in rows.columns:
        return np.stack([rows[f"x{i}"] for i in range(len(sample.responses))], axis=-1)
    return rows["x"] if sample.levels is None else sample.levels[rows["x"].astype(np.intp)]


def regrouped(problem: Problem, rows: Rows) -> Problem:
    """The same question, of rows picked from its own."""
    keys = Keys({"part": np.arange(len(rows.sizes))})
    return replace(problem, sample=replace(problem.sample, rows=rows, keys=keys, track=None, is_checked=True))


def fitted_at(problem: Problem, estimates: Estimates, rows: Rows, groups: Any = None) -> Any:
    """Each row's distribution: that of its own group, unless `groups` says otherwise."""
    if groups is None:
        groups = rows.owners if len(rows.sizes) > 1 else 0
    known = rows.known
    at = predictions.Conditions(groups, known)
    if problem.covariates is not None:
        at = predictions.Conditions(
            np.broadcast_to(groups, len(rows)), known, problem.covariates, rows["row"].astype(int)
        )
    return predictions.distribution(problem, estimates, at)


def spans(rows: Rows, whole: bool) -> tuple[np.ndarray, ...]:
    """Which rows are exact; the ends of what is known, low < X ≤ high; and those of the truncation window."""
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), whole)
    exact, low, high = bounds(rows, whole)
    low, high = np.where(exact, rows["x"] - 1.0 * whole, low), np.where(exact, rows["x"], high)
    return exact, np.maximum(low, first), np.minimum(high, last), first, last


def log_likelihoods(distribution: Any, sample: Sample, rows: Rows) -> np.ndarray:
    """Without the weights."""
    values = distribution.logpdf(values_of(sample, rows))
    if rows.columns.keys().isdisjoint(("event", "upper", "low", "high")):
        return values
    exact, low, high, first, last = spans(rows, distribution.discrete)

    def within(*ends: np.ndarray) -> np.ndarray:
        return log_between(*zip(*distribution.log_tails(np.array(ends)), strict=True))

    values = values if exact.all() else np.where(exact, values, within(low, high))
    return values - within(first, last) if rows.columns.keys() & {"low", "high"} else values


def penalty(sample: Sample, estimates: Estimates, criterion: str) -> np.ndarray:
    """Return what "aic", "aicc" or "bic" adds to each group's deviance. It is infinite if the rows are too few."""
    n, free, width = sample.rows.n, estimates.degrees_of_freedom, len(sample.responses)
    if criterion != "aicc":
        return free * (np.log(n) if criterion == "bic" else 2.0)
    spare = n - (width + 2 if width > 1 else free + 1)  # each is exact for the Gaussian
    return np.where(spare > 0, 2 * free * n / spare, np.inf)


def design_effect(problem: Problem) -> np.ndarray:
    """Return, for each group, by how much sampling weights inflate the variance of a sum (Kish). Otherwise it is 1."""
    rows = problem.sample.rows
    if problem.spec.selection.weighting != "sampling":
        return np.ones(len(rows.sizes))
    return problem.total(_squared_weights) / rows.n  # the weights have a mean of 1


def _squared_weights(block: Problem) -> np.ndarray:
    return block.sample.rows.total("w")


class Scorer:
    """A fit's log-likelihood for each row of a block. One that `travels` holds no rows, and can go to a worker."""

    def __init__(self, problem: Problem, estimates: Estimates, travels: bool) -> None:
        self.spec, self._travels = replace(problem.spec, prior=None), travels
        self._covariates: Any = problem.covariates and (
            problem.covariates.predictors if travels else problem.covariates
        )
        self.estimates = _remodelled(estimates, lambda model: model.recipe()) if travels else estimates

    def __call__(self, block: Problem) -> np.ndarray:
        sample, covariates, estimates = block.sample, self._covariates, self.estimates
        if self._travels and covariates:
            covariates = covariates.on(sample.table, sample.skipped)
            estimates = _remodelled(estimates, lambda recipe: recipe(Problem(self.spec, sample, covariates)))
        return log_likelihoods(
            fitted_at(Problem(self.spec, sample, covariates), estimates, sample.rows), sample, sample.rows
        )


def _remodelled(estimates: Estimates, change: Any) -> Estimates:
    """With only what a distribution needs, and each model changed."""
    limits = [(limit, reached, _remodelled(theirs, change)) for limit, reached, theirs in estimates.limits]
    model = change(estimates.model) if callable(estimates.model) or hasattr(estimates.model, "bases") else None
    return Estimates(estimates.status, estimates.params, {}, np.zeros, estimates.loglik, 0, model=model, limits=limits)


class Folds:
    """Deals each group's rows into folds. If weights `are_repeats`, a row is dealt as often as it occurred."""

    def __init__(self, rows: Rows, count: int, rng: np.random.Generator, are_repeats: bool) -> None:
        self._all, weights, groups = rows, rows.weights, rows.owners
        repeats = np.maximum(np.floor(weights) - 1, 0) * are_repeats
        held = rng.multinomial(repeats.astype(np.int64), np.full(count, 1 / count)).astype(float)
        shuffled = np.lexsort((rng.random(len(rows)), groups))
        held[shuffled, np.arange(len(rows)) % count] += (weights - repeats)[shuffled]
        kept = (weights[:, None] - held).T
        fold, self._trained = np.nonzero(kept > 1e-12 * weights)
        self._starts = np.searchsorted(
            fold * len(rows.sizes) + groups[self._trained], np.arange(count * len(rows.sizes) + 1)
        )
        self._weights = kept[fold, self._trained] if "w" in rows.columns else None
        self._tested, fold = np.nonzero(held)
        self._fits = fold * len(rows.sizes) + groups[self._tested]
        self.rows = Rows({"w": held[self._tested, fold]}, np.searchsorted(self._tested, rows.starts))

    def train(self, problem: Problem) -> tuple[Problem, Estimates]:
        """Every fold of every group, as one batch. A group that the problem leaves empty stays so."""
        rows = self._all.take(self._trained, self._starts).replacing(w=self._weights)
        is_posed = problem.sample.rows.sizes[self._all.owners] > 0
        training = regrouped(problem, rows.where(is_posed[self._trained]))
        return training, estimate(training)

    def test(self, problem: Problem, trained: tuple[Problem, Estimates]) -> np.ndarray:
        """For each of `rows`, its log-likelihood under the fit that left it out."""
        rows = self._all.take(self._tested, self.rows.starts)
        return log_likelihoods(fitted_at(*trained, rows, self._fits), problem.sample, rows)
