"""Closed forms of the Kullback-Leibler divergence that several families share.

Each takes the parameters of P and then those of Q, and returns KL(P ‖ Q). A transform of x changes no divergence, so
the families of powers of a gamma variable all use `gamma_kl`.
"""

import numpy as np
import scipy

from thetahat.typing import Floats


def ratio_kl(ratio: Floats) -> Floats:
    """Return the divergence between two exponentials, whose means have this ratio."""
    return ratio - 1 - np.log(ratio)


def normal_kl(mean: Floats, sd: Floats, other_mean: Floats, other_sd: Floats) -> Floats:
    """Return the divergence between two normals."""
    return (ratio_kl((sd / other_sd) ** 2) + ((mean - other_mean) / other_sd) ** 2) / 2


def gamma_kl(shape: Floats, other_shape: Floats, scale_ratio: Floats) -> Floats:
    """Return the divergence between two gammas, where `scale_ratio` is P's scale over Q's."""
    digamma, gammaln = scipy.special.digamma, scipy.special.gammaln
    from_shapes = (shape - other_shape) * digamma(shape) - gammaln(shape) + gammaln(other_shape)
    return from_shapes - other_shape * np.log(scale_ratio) + shape * (scale_ratio - 1)


def bernoulli_kl(p: Floats, other_p: Floats) -> Floats:
    """Return the divergence between two single trials."""
    return scipy.special.rel_entr(p, other_p) + scipy.special.rel_entr(1 - p, 1 - other_p)


def dirichlet_cross_entropy(alpha: Floats, other_alpha: Floats) -> Floats:
    """Return −E log q(X) for two Dirichlet distributions, whose shapes lie along the last axis."""
    mean_log = scipy.special.digamma(alpha) - scipy.special.digamma(alpha.sum(axis=-1, keepdims=True))
    return -log_normaliser(other_alpha) - ((other_alpha - 1) * mean_log).sum(axis=-1)


def log_normaliser(alpha: Floats) -> Floats:
    """Return the logarithm of the constant in a Dirichlet density, whose shapes lie along the last axis."""
    return scipy.special.gammaln(alpha.sum(axis=-1)) - scipy.special.gammaln(alpha).sum(axis=-1)
