"""Gaussians in many dimensions: structured covariances, and the printout of a wide fit."""

import numpy as np
from harness import Race
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import FactorAnalysis

import thetahat as th


def of_factors(rng, rows, columns, factors=5):
    common = rng.normal(size=(rows, factors)) @ rng.normal(size=(factors, columns))
    return common + rng.normal(size=(rows, columns)) * rng.uniform(0.5, 2, columns)


def races():
    rng = np.random.default_rng(15)
    x = of_factors(rng, 10**5, 100)
    yield Race(
        "Five factors, 10⁵ × 100",
        "scikit-learn `FactorAnalysis`",
        20,
        lambda: th.fit(x, "multivariate_normal", structure="factor(5)").se["noise"],
        lambda: FactorAnalysis(5).fit(x),
        lambda model: model.score_samples(x).sum(),
        ours_loglik=lambda _: th.fit(x, "multivariate_normal", structure="factor(5)").loglik,
        warm_ups=2,
    )
    yield Race(
        "Shrunk covariance, 10⁵ × 100",
        "scikit-learn `LedoitWolf`",
        2,
        lambda: th.fit(x, "multivariate_normal", structure="shrunk").se["cov"],
        lambda: LedoitWolf().fit(x),
        warm_ups=2,
    )
    wide = of_factors(rng, 1000, 300)
    yield Race(
        "Fitting and printing a Gaussian of 300 columns",
        "our own fit alone",
        0.2,
        lambda: str(th.fit(wide, "multivariate_normal")),
        lambda: th.fit(wide, "multivariate_normal"),
    )
