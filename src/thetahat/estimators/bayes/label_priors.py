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


def with_label_defaults(prior: Prior, model: Likelihood, groups: Ints) -> Prior:
    """Return `prior`, which has the normal of each linear predictor, made to suit a family of labels."""
    if model.family.cuts:
        return _with_cuts(prior, model, groups)
    return _without_baseline(prior, model)


def _without_baseline(prior: Prior, model: Likelihood) -> Prior:
    """Join the normals of a softmax, so that the first label is treated nearly like any other.

    If all K labels had independent coefficients, their differences from the first would be correlated by ½. Those have
    the precision 2·(I − 11ᵀ/K) times that of one difference, for which the labels' own are averaged.
    """
    normals, count = prior.predictors, len(model.family.params)
    designs = {tuple(basis.design.names) for basis in model.bases.values()}
    places = [place for normal in normals for place in normal.places]
    if count == 1 or len(normals) < count or len(designs) > 1 or len(places) < model.size:
        return prior
    of_one = np.mean([normal.precision for normal in normals], axis=0)
    is_worked_out = of_one.any(axis=(1, 2))
    of_one[~is_worked_out] = np.eye(of_one.shape[1])  # a group that was not asked for
    eigenvalues, axes = np.linalg.eigh(of_one)
    root_of_one = (axes * np.sqrt(abs(eigenvalues))[:, None]).mT
    root = np.kron(np.linalg.cholesky(2 * (np.eye(count) - 1 / (count + 1))).T[None], root_of_one)
    log_stretch = sum(basis.log_stretch for basis in model.bases.values())
    joint = replace(
        normals[0],
        places=places,
        span=slice(0, model.size),
        root=root,
        target=np.hstack([np.zeros_like(normal.target) for normal in normals]),
        log_constant=np.linalg.slogdet(root).logabsdet - log_stretch - model.size * LOG_SQRT_2PI,
    )
    return replace(prior, predictors=[joint])


def _with_cuts(prior: Prior, model: Likelihood, groups: Ints) -> Prior:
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
