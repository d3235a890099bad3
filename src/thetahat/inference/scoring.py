"""Each row's log-likelihood, under a fit that saw it or under one that did not, and the penalties that rank fits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.censoring import bounds, window
from thetahat.data.groups import Keys
from thetahat.data.rows import Rows
from thetahat.estimators import predictions
from thetahat.families.distribution import Distribution
from thetahat.families.domains import just_below
from thetahat.families.numerics import log_between
from thetahat.families.structures.kinds import FULL
from thetahat.inference.estimation import estimate
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, ReachedLimit
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.sample import Sample
    from thetahat.families.limits import Limit
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.likelihood import Recipe
    from thetahat.models.marginal.results import MarginalFit


class Spans(NamedTuple):
    """What is known of each row: low < X ≤ high, given that window_low < X ≤ window_high."""

    is_exact: Bools
    low: Floats
    high: Floats
    window_low: Floats
    window_high: Floats


def values_of(sample: Sample, rows: Rows) -> np.ndarray:
    """Return the rows' responses as a distribution takes them: numbers, labels, or (rows, columns) vectors."""
    if "x" not in rows.columns:
        return np.stack([rows[name] for name in rows.response_names], axis=-1)
    return rows["x"] if sample.levels is None else sample.levels[rows["x"].astype(np.intp)]


def regrouped(problem: Problem, rows: Rows) -> Problem:
    """Return the same problem for other rows, which were picked from its own, in any number of groups."""
    keys = Keys({"part": np.arange(len(rows.sizes))})
    return replace(problem, sample=problem.sample.with_rows(rows, keys))


def fitted_at(problem: Problem, estimates: Estimates, rows: Rows, groups: int | Ints | None = None) -> AnyDistribution:
    """Return each row's distribution: that of its own group, unless `groups` says otherwise."""
    if groups is None:
        groups = rows.owners if len(rows.sizes) > 1 else 0
    if problem.covariates is None:
        at = predictions.Conditions(groups, dict(rows.known))
    else:
        group_of_row = np.broadcast_to(groups, len(rows))
        at = predictions.Conditions(group_of_row, dict(rows.known), problem.covariates, rows["row"].astype(int))
    return predictions.distribution(problem, estimates, at)


def is_truncated(rows: Rows) -> bool:
    """Return whether the rows have a truncation window."""
    return "low" in rows.columns or "high" in rows.columns


def spans(rows: Rows, whole: bool) -> Spans:
    """Return the rows' spans. If values are `whole`, an exact x has the span from x − 1 to x."""
    window_low, window_high = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), whole)
    is_exact, low, high = bounds(rows, whole)
    low = np.where(is_exact, rows["x"] - 1.0 if whole else just_below(rows["x"]), low)
    high = np.where(is_exact, rows["x"], high)
    return Spans(is_exact, np.maximum(low, window_low), np.minimum(high, window_high), window_low, window_high)


def log_likelihoods(distribution: AnyDistribution, sample: Sample, rows: Rows) -> Floats:
    """Return each row's log-likelihood, allowing for censoring and truncation, but without its weight."""
    values = np.asarray(distribution.logpdf(values_of(sample, rows)))
    if rows.columns.keys().isdisjoint(("event", "upper", "low", "high")):
        return values
    assert isinstance(distribution, Distribution)  # vectors are never censored
    known = spans(rows, distribution.discrete)
    if not known.is_exact.all():
        values = np.where(known.is_exact, values, _log_probability_between(distribution, known.low, known.high))
    if is_truncated(rows):
        values = values - _log_probability_between(distribution, known.window_low, known.window_high)
    return values


def _log_probability_between(distribution: Distribution, low: Floats, high: Floats) -> Floats:
    at_low, at_high = zip(*distribution.log_tails(np.array([low, high])), strict=True)
    return log_between(at_low, at_high)


def penalty(problem: Problem, estimates: Estimates, criterion: str) -> Floats:
    """Return what "aic", "aicc" or "bic" adds to each group's deviance. AICc's is infinite if the rows are too few."""
    sample, structure = problem.sample, problem.spec.structure or FULL
    n, parameters, width = sample.rows.n, estimates.degrees_of_freedom, len(sample.responses)
    if criterion == "bic":
        return parameters * np.log(n)
    if criterion != "aicc":
        return parameters * 2.0
    spare_rows = n - (structure.rows_spent(width) if width > 1 else parameters + 1)  # each is exact for the Gaussian
    return np.where(spare_rows > 0, 2 * parameters * n / spare_rows, np.inf)


def design_effect(problem: Problem) -> Floats:
    """Return, for each group, by how much sampling weights inflate the variance of a sum (Kish). Otherwise it is 1."""
    rows = problem.sample.rows
    if problem.spec.selection.weighting != "sampling":
        return np.ones(len(rows.sizes))
    return problem.total(_squared_weights) / rows.n  # the weights have a mean of 1


def _squared_weights(block: Problem) -> Floats:
    return block.sample.rows.total("w")


class Scorer:
    """A fit's log-likelihood for each row of a block. One that `travels` holds no rows, and can go to a worker."""

    def __init__(self, problem: Problem, estimates: Estimates, travels: bool) -> None:
        covariates = problem.covariates
        self._spec = replace(problem.spec, prior=None)
        self._covariates = None if travels else covariates
        self._predictors = covariates.predictors if travels and covariates else None
        self._estimates = _Portable.of(estimates) if travels else estimates

    def __call__(self, block: Problem) -> Floats:
        sample = block.sample
        covariates = self._predictors.on(sample.table, sample.skipped) if self._predictors else self._covariates
        problem = Problem(self._spec, sample, covariates)
        estimates = self._estimates.on(problem) if isinstance(self._estimates, _Portable) else self._estimates
        return log_likelihoods(fitted_at(problem, estimates, sample.rows), sample, sample.rows)


@dataclass
class _Portable:
    """What distributions need of some estimates, with a recipe in place of a regression's model and its rows."""

    status: Ints
    params: dict[str, Floats]
    recipe: Recipe | None
    limits: list[tuple[Limit, Bools, _Portable]]
    marginal: list[MarginalFit | None] | None

    @classmethod
    def of(cls, estimates: Estimates) -> _Portable:
        recipe = estimates.model.recipe() if isinstance(estimates.model, RegressionModel) else None
        limits = [(limit, groups, cls.of(own)) for limit, groups, own in estimates.limits]
        return cls(estimates.status, estimates.params, recipe, limits, estimates.marginal)

    def on(self, block: Problem) -> Estimates:
        """Return the estimates with a model of the block's rows."""
        estimates = Estimates.of_values(self.status, self.params, self.recipe(block) if self.recipe else None)
        estimates.marginal = self.marginal
        estimates.limits = [ReachedLimit(limit, groups, own.on(block)) for limit, groups, own in self.limits]
        return estimates


class Folds:
    """Deals each group's rows into `count` folds, for cross-validation.

    If weights `are_repeats`, a row is dealt as often as it occurred, so it can be in several folds. All the training
    sets are fitted as one batch, in which fold f of group g is the group f·groups + g.

    Attributes:
        rows: An entry for each row and fold that holds it out, by group, with the weight that is held out.
    """

    def __init__(self, rows: Rows, count: int, rng: np.random.Generator, are_repeats: bool) -> None:
        self._all = rows
        groups = len(rows.sizes)
        held_out = _dealt(rows, count, rng, are_repeats)

        kept = (rows.weights[:, None] - held_out).T
        training_fold, self._training_rows = np.nonzero(kept > 1e-12 * rows.weights)
        training_group = training_fold * groups + rows.owners[self._training_rows]
        self._training_starts = np.searchsorted(training_group, np.arange(count * groups + 1))
        self._training_weights = kept[training_fold, self._training_rows] if "w" in rows.columns else None

        self._test_rows, test_fold = np.nonzero(held_out)
        self._fit_of_test_row = test_fold * groups + rows.owners[self._test_rows]
        self.rows = Rows({"w": held_out[self._test_rows, test_fold]}, np.searchsorted(self._test_rows, rows.starts))

    def train(self, problem: Problem) -> tuple[Problem, Estimates]:
        """Return the batch of training sets, and its estimates. A group that the problem leaves empty stays so."""
        rows = self._all.take(self._training_rows, self._training_starts).replacing(w=self._training_weights)
        is_posed = problem.sample.rows.sizes[self._all.owners] > 0
        training = regrouped(problem, rows.where(is_posed[self._training_rows]))
        return training, estimate(training)

    def test(self, problem: Problem, trained: tuple[Problem, Estimates]) -> Floats:
        """Return, for each of `rows`, its log-likelihood under the fit that left it out."""
        training, estimates = trained
        rows = self._all.take(self._test_rows, self.rows.starts)
        return log_likelihoods(fitted_at(training, estimates, rows, self._fit_of_test_row), problem.sample, rows)


def _dealt(rows: Rows, count: int, rng: np.random.Generator, are_repeats: bool) -> Floats:
    """Return the weight of each row that each fold holds out, as (rows, folds).

    The rows go round the folds in a random order. Any further repeats of a row are dealt independently.
    """
    repeats = np.maximum(np.floor(rows.weights) - 1, 0) if are_repeats else np.zeros(len(rows))
    held_out = rng.multinomial(repeats.astype(np.int64), np.full(count, 1 / count)).astype(float)
    shuffled = np.lexsort((rng.random(len(rows)), rows.owners))
    held_out[shuffled, np.arange(len(rows)) % count] += (rows.weights - repeats)[shuffled]
    return held_out
