"""Writes a posterior: the numbers of a closed form, or weighted draws. `posterior_readers` reads it back."""

from collections.abc import Sequence

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes.augmentation import AugmentedPosterior
from thetahat.estimators.bayes.conjugate import ScalarPosterior
from thetahat.estimators.bayes.linear import LinearPosterior
from thetahat.estimators.bayes.many_levels import SparseLinearPosterior, SparseNormalPosterior
from thetahat.estimators.bayes.matrix_normal import MatrixNormalPosterior
from thetahat.estimators.bayes.pooled import PooledPosterior
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.bayes.priors import Prior
from thetahat.estimators.bayes.regression_augmentation import DrawnRegressionPosterior
from thetahat.estimators.bayes.shares import DirichletPosterior
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.estimators.bayes.wishart import WishartPosterior
from thetahat.families.parametric import Parametric
from thetahat.results.saving import regression_posteriors
from thetahat.results.saving.document import MOST_BYTES
from thetahat.results.saving.many_levels import write_root
from thetahat.results.saving.nodes import Fields, Json, numbers, texts
from thetahat.results.saving.specifications import write_priors
from thetahat.typing import Floats, Ints, Numbers

PACKED_BYTES = 32 / 3  # of a float in base 64
MOST_AUGMENTED = 2**22  # numbers; beyond them the draws are thinned


def has_too_many_draws(posterior: ParameterPosterior, groups: Ints) -> bool:
    """Return whether these groups' draws and weights would overfill a file."""
    if not isinstance(posterior, WeightedDraws):
        return False
    cells = sum(posterior.values[group].size + len(posterior.values[group]) for group in groups)
    return cells * PACKED_BYTES > MOST_BYTES


def write_posterior(posterior: ParameterPosterior, pick: slice, with_priors: bool) -> Fields:
    """Return the posterior of the groups that are picked. A fit's is written without the priors and the evidence."""
    if isinstance(posterior, PooledPosterior):
        return write_posterior(posterior.summary, pick, with_priors) | {"pooled": _write_pooled(posterior, pick)}
    if has_too_many_draws(posterior, np.arange(len(posterior.faults))[pick]):
        raise DataError(f"The draws are too many: a saved model may have {MOST_BYTES:,} bytes. Save fewer groups.")
    kind, arrays = _arrays_by_group(posterior)
    content: Fields = {"kind": kind, "faults": texts(posterior.faults[pick])}
    if with_priors:
        content["priors"] = write_priors(posterior.priors)
        content["scaled_priors"] = _write_scaled_priors(posterior.terms, pick)
        content["log_evidence"] = numbers(posterior.log_evidence[pick])
    content |= {name: numbers(values[pick]) for name, values in arrays.items()}

    if isinstance(posterior, SparseLinearPosterior | SparseNormalPosterior):
        content["root"] = write_root(posterior.root)
    if isinstance(posterior, WeightedDraws):
        content["method"] = posterior.method
        content |= _write_draws(posterior.values[pick], posterior.weights[pick])
        if posterior.node_sets is not None:
            nodes = [posterior.nodes_of(group) for group in range(len(posterior.faults))[pick]]
            content["nodes"] = _write_draws([each.values for each in nodes], [each.weights for each in nodes])
    if isinstance(posterior, AugmentedPosterior):
        stride = 1 + (posterior.covs[:, pick].size - 1) // MOST_AUGMENTED
        content["mean_draws"] = numbers(posterior.means[::stride, pick])
        content["cov_draws"] = numbers(posterior.covs[::stride, pick])
    return content


def _arrays_by_group(posterior: ParameterPosterior) -> tuple[str, dict[str, Floats]]:
    """Return the posterior's kind, and those of its arrays whose first axis is the groups'."""
    match posterior:
        case ScalarPosterior():
            first, second = posterior.posterior.params.values()
            return "conjugate", {"first": np.asarray(first), "second": np.asarray(second)}
        case DirichletPosterior():
            return "dirichlet", {"alpha": posterior.alpha}
        case SparseNormalPosterior():
            return "sparse normal", {"centre": posterior.centre[None]}
        case SparseLinearPosterior():
            return "sparse linear", {"centre": posterior.centre, "df": posterior.df, "scale": posterior.scale}
        case LinearPosterior():
            location = {"centre": posterior.centre, "spread": posterior.spread}
            return "linear", location | {"df": posterior.df, "scale": posterior.scale}
        case WishartPosterior():
            kappa, mean, scale = posterior.posterior
            arrays = {"kappa": kappa, "mean": mean, "scale": scale, "df": posterior.df}
            if isinstance(posterior, AugmentedPosterior):
                return "augmented", arrays | {"ess": posterior.sizes}
            return "wishart", arrays
        case MatrixNormalPosterior() | DrawnRegressionPosterior():
            return regression_posteriors.arrays_of(posterior)
        case WeightedDraws():
            return "draws", {"ess": posterior.sizes, "mean": posterior.means, "sd": posterior.sds}
    raise DataError(f"The saved format has no place for a {type(posterior).__name__}.")


def _write_draws(values: Sequence[Floats], weights: Sequence[Floats]) -> Fields:
    """Return each group's (draws, parameters) and their weights, group after group."""
    return {
        "counts": numbers([len(each) for each in weights]),
        "draws": numbers(np.vstack(values)),
        "weights": numbers(np.hstack(weights)),
    }


def _write_pooled(posterior: PooledPosterior, pick: slice) -> Fields:
    return {
        "prior_draws": {name: numbers(values) for name, values in posterior.prior_draws.items()},
        "statistics": {name: numbers(values[pick]) for name, values in posterior.statistics.items()},
        "learnt_from": posterior.learnt_from,
        "ess": numbers(posterior.effective_draws),
    }


def _write_scaled_priors(prior: Prior | None, pick: slice) -> Json:
    """Return the default priors, which an update keeps as the first data scaled them."""

    def picked(values: Numbers) -> Json:
        return numbers(np.asarray(values)[pick] if np.ndim(values) else values)

    return [
        {
            "place": term.places[0],
            "family": term.distribution.family.name,
            "params": {name: picked(values) for name, values in term.distribution.params.items()},
            "origin": picked(term.origin),
        }
        for term in (prior.terms if prior else [])
        if term.is_default and isinstance(term.distribution, Parametric)
    ]
