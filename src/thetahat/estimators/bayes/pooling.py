"""Learns from the groups together which conjugate prior they share, and how sure that is.

The prior is conjugate, so each group's parameters integrate out in closed form. That leaves a posterior of only the
prior's few parameters, which `hyperposterior` samples. The evidence of each kind of family has its own module.
A family without such a prior has random effects instead: see `pooled_effects`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import conjugate, pooled_formulas, pooled_shares, pooled_vectors
from thetahat.families.catalog.dirichlet import dirichlet
from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
from thetahat.families.traits import Conjugate, Gaussian, Response
from thetahat.models.label_counts import counts_of
from thetahat.models.moments import Moments, moments
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.problem import Problem

FEWEST_GROUPS, MOST_LABELS = 3, 30
NOTHING_TO_LEARN = 'prior="pooled" has nothing to learn from: every outcome is the same.'
UNAVAILABLE = (
    'prior="pooled" is for families of one number, for multivariate_normal without fixed values or missing cells, and '
    f"for categorical with up to {MOST_LABELS} labels."
)
WITH_FORMULA = 'prior="pooled" is not available with a formula. Give it random effects instead, as in y ~ x + (x | g).'

# A conjugate prior as the data that it is worth, or a group's own data in that form. It has "counts", such as successes
# and failures or events and exposure; or for a Gaussian "n", "mean", "scatter" and "df".
Statistics: TypeAlias = dict[str, Floats]
LearntPrior: TypeAlias = "Mapping[str, AnyDistribution] | NormalInverseGamma | NormalInverseWishart"


class Hierarchy(NamedTuple):
    """What was learnt of the prior, and from what."""

    prior: LearntPrior  # the one that stands best for the draws, in a form that a user could have passed
    draws: Statistics  # of the prior, along the first axis
    groups: Statistics  # with a first axis of groups
    ess: float  # the effective number of draws


def pooled(problem: Problem) -> LearntPrior:
    """Return one prior for all the groups, in the form that a user could have passed."""
    if is_conjugate(problem):
        return learn(problem).prior
    from thetahat.estimators import pooled_effects

    return pooled_effects.learn(problem)


def is_conjugate(problem: Problem) -> bool:
    """Return whether the groups can share a conjugate prior, and not just random effects. Raise if they can neither."""
    spec, sample, family = problem.spec, problem.sample, problem.spec.family
    if spec.formulas:
        raise DataError(WITH_FORMULA)
    if sample.keys is None or np.count_nonzero(sample.rows.n) < FEWEST_GROUPS:
        raise DataError(f'prior="pooled" learns from groups: it needs by, and at least {FEWEST_GROUPS} of them.')
    if conjugate.has_conjugate_likelihood(problem):
        return True
    is_plain = not (spec.fixed or spec.selection.is_incomplete or spec.selection.missing == "use")
    has_few_labels = family.response is Response.LABELS and len(sample.labels) <= MOST_LABELS
    if is_plain and (family.gaussian is Gaussian.VALUES or has_few_labels):
        return True
    if family.response is not Response.NUMBER or family.levels is not None:
        raise DataError(UNAVAILABLE)
    if spec.fixed.keys() >= family.params.keys():
        raise DataError('prior="pooled" has nothing to learn: every parameter is fixed.')
    return False


def learn(problem: Problem) -> Hierarchy:
    """Return the posterior of the prior that the groups share, where that `is_conjugate`."""
    family = problem.spec.family
    if conjugate.has_conjugate_likelihood(problem):
        return _of_one_parameter(problem)
    problem.sample.check(family.name)
    return _of_gaussians(problem) if family.gaussian is Gaussian.VALUES else _of_labels(problem)


def _of_one_parameter(problem: Problem) -> Hierarchy:
    """Learn a beta, gamma or inverse gamma prior, as the two counts that `conjugate` describes."""
    family = problem.spec.family
    events, rest = conjugate.data_counts(problem)  # the rest is failures, exposure or time
    if not (events.any() and rest.any()):
        raise DataError(NOTHING_TO_LEARN)
    counts = np.column_stack([events, rest]).astype(float)
    if family.conjugate is Conjugate.BETA:
        priors, ess = pooled_shares.learn(counts)
    else:
        has_data = (events > 0) | (rest > 0)
        if family.conjugate is Conjugate.GAMMA:  # the exposure is given, so it tells what a group is worth
            typical_events = float(np.median(rest[has_data] * events.sum() / rest.sum()))
        else:
            typical_events = max(float(np.median(events[has_data])), 1)
        priors, ess = pooled_formulas.learn_rates(events[has_data].astype(float), rest[has_data], typical_events)
    (name,) = family.params
    return Hierarchy({name: conjugate.from_counts(family, *priors[0])}, {"counts": priors[1:]}, {"counts": counts}, ess)


def _of_labels(problem: Problem) -> Hierarchy:
    """Learn a Dirichlet prior."""
    counts = counts_of(problem.sample.rows, len(problem.sample.labels)).astype(float)
    alphas, ess = pooled_shares.learn(counts)
    return Hierarchy({"p": dirichlet(alphas[0])}, {"counts": alphas[1:]}, {"counts": counts}, ess)


def _of_gaussians(problem: Problem) -> Hierarchy:
    """Learn a normal-inverse-gamma prior, or for vectors a normal-inverse-Wishart."""
    data = Moments(*map(np.nan_to_num, moments(problem.sample.rows)))  # a group without rows has NaN
    with_rows = Moments(*(each[data.n > 0] for each in data))
    summary: LearntPrior
    if problem.spec.family.response is Response.NUMBER:
        (kappa, mean, scale), df, ess = pooled_formulas.learn_normals(with_rows)
        summary = NormalInverseGamma(mean[0, 0], kappa[0], df[0] / 2, scale[0, 0, 0] / 2)
    else:
        (kappa, mean, scale), df, ess = pooled_vectors.learn(with_rows, problem.sample.labels)
        summary = NormalInverseWishart(mean[0], kappa[0], df[0], scale[0])
    draws = {"n": kappa[1:], "mean": mean[1:], "scatter": scale[1:], "df": df[1:]}
    groups = {"n": data.n, "mean": data.mean, "scatter": data.scatter, "df": data.n}
    return Hierarchy(summary, draws, groups, ess)
