"""What the default priors of softmax and ordinal models add to those of single predictors."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes import predictor_grams
from thetahat.estimators.bayes.priors import PredictorPrior, Prior
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.regression import RegressionModel

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood
    from thetahat.typing import Floats, Ints

LEVEL_SD = 4.18  # of the log odds in an average row: a normal that meets Jeffreys' beta(½, ½) at its 0.1% tails


def are_labels_alike(prior: Prior, model: RegressionModel) -> bool:
    """Return whether this is a softmax whose labels all have the same terms, and priors on the same ones."""
    family = model.family
    if family.levels is None or family.cuts or len(model.bases) < len(family.params):
        return False
    covered = {model.names[place] for place in prior.covered}
    terms = {tuple(basis.design.names) for basis in model.bases.values()}
    with_priors = {tuple(title in covered for title in model.titles(name)) for name in model.bases}
    return len(terms) == len(with_priors) == 1


def for_all_labels(of_one: PredictorPrior, count: int) -> PredictorPrior:
    """Return the normal of all `count` predictors of a softmax, from that of the first. It favours no label.

    If all K labels had independent coefficients, their differences from the first would be correlated by ½. Those have
    the precision 2·(I − 11ᵀ/K) times that of one difference.
    """
    mixing = np.linalg.cholesky(2 * (np.eye(count) - 1 / (count + 1))).T
    terms = of_one.root.shape[2]
    return PredictorPrior(
        places=[label * terms + place for label in range(count) for place in of_one.places],
        improper=[],
        span=slice(0, count * terms),
        root=np.kron(mixing[None], of_one.root),
        target=np.kron(mixing.sum(axis=1)[None], of_one.target),
        log_constant=count * of_one.log_constant + len(of_one.places) * np.log(mixing.diagonal()).sum(),
    )


def with_cuts(prior: Prior, model: Likelihood, groups: Ints) -> Prior:
    """Give the cuts that have no prior a normal, in their distance from `loc` at an average row.

    So the origin of a covariate has no effect. Where the formula is a curve, the cuts stay flat.
    """
    cuts, free = model.family.cuts, model.coordinates.free
    defaults = [term for term in prior.terms if term.is_default and model.names[term.places[0]] in cuts]
    if not defaults or model.curves:
        return prior
    places = [term.places[0] for term in defaults]
    distances = np.zeros((len(model.n), len(places), model.size))
    for at, place in enumerate(places):
        distances[:, at, model.offsets[free.index(model.names[place])]] = 1
    if isinstance(model, RegressionModel) and model.bases[model.family.main].size:
        distances[..., model.layout.span(0)] = -_average_row(prior, model, groups)[:, None]
    log_orderings = math.lgamma(len(cuts) + 1) if len(places) == len(cuts) else 0.0  # only one is possible
    log_constant = log_orderings - len(places) * (math.log(LEVEL_SD) + LOG_SQRT_2PI)
    normal = PredictorPrior(
        places=places,
        improper=[],
        span=slice(0, model.size),
        root=distances / LEVEL_SD,
        target=np.zeros(distances.shape[:2]),
        log_constant=np.full(len(model.n), log_constant),
    )
    others = [term for term in prior.terms if term.places[0] not in places]
    return replace(prior, terms=others, predictors=[*prior.predictors, normal])


def _average_row(prior: Prior, model: RegressionModel, groups: Ints) -> Floats:
    """Return each group's average columns of `loc`, as (groups, columns): by leverage, if its prior has found that."""
    if prior.predictors and prior.predictors[0].average_row is not None:
        return prior.predictors[0].average_row
    average = np.zeros((len(model.n), model.bases[model.family.main].size))
    gram = predictor_grams.by_weight(model, model.family.main, groups)
    average[groups] = np.nan_to_num(gram.sums / gram.weight[:, None])
    return average
