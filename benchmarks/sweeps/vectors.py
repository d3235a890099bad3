"""Rows of numbers: covariance structures, gaps, conditioning, anomalies and several responses."""

from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.linear_model import LinearRegression

import thetahat as th
from sweeps.cases import Case, fit_and_methods, following, term_tests
from sweeps.tables import COVARIATES, table

WIDTH = 24


@cache
def sensors(n, width=WIDTH):
    """Three factors and noise, in columns whose units differ a thousandfold."""
    rng = np.random.default_rng(21)
    rows = rng.normal(size=(n, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(n, width))
    return pd.DataFrame((rows + 5) * rng.lognormal(0, 2, width)).add_prefix("s")


def with_gaps(rows, share=0.08):
    return rows.mask(np.random.default_rng(22).random(rows.shape) < share)


def first_given_second(distribution):
    return distribution.given({"s1": 1.0}).marginal("s0").quantile(0.9)


def row_methods(new):
    """What follows a fit of rows, as calls for `methods`."""
    return {
        "interval": lambda fit: fit.interval(first_given_second),
        "predict": lambda fit: fit.predict().logpdf(new),
        "pvalue": lambda fit: fit.predict().pvalue(new),
        "given": lambda fit: first_given_second(fit.predict()),
        "impute": lambda fit: fit.impute(with_gaps(new)),
    }


def structures(n):
    rows = sensors(n)
    peers = {"shrunk": LedoitWolf(), "pca(3)": PCA(3), "factor(3)": FactorAnalysis(3), "diagonal": None, "full": None}
    for structure, estimator in peers.items():
        peer = ("scikit-learn", partial(estimator.fit, rows)) if estimator else ()
        fit = partial(th.fit, rows, "multivariate_normal", structure=structure)
        yield from fit_and_methods(f"{structure} Gaussian", fit, peer, **row_methods(rows[:1000]))
    narrow = sensors(n, 6)
    fit = partial(th.fit, narrow, "multivariate_t")
    yield from fit_and_methods("multivariate_t", fit, **row_methods(narrow[:1000]))
    compare = partial(th.compare, rows, "multivariate_normal", structure=list(peers))
    yield Case("compare structures", compare)
    yield from following("compare structures", compare, print=repr)

    wide = sensors(min(n, 2000), 200)
    fit = partial(th.fit, wide, "multivariate_normal", structure="shrunk")
    peer = "scikit-learn", partial(LedoitWolf().fit, wide)
    calls = row_methods(wide[:100]) | {"unusual_columns": lambda fit: fit.predict().unusual_columns(wide[:20] * 1.5)}
    calls |= {"interval": None} if n <= 200 else {}  # which needs more rows than columns
    yield from fit_and_methods("shrunk Gaussian of 200 columns", fit, peer, **calls)


def gaps(n):
    rows = with_gaps(sensors(n, 10))
    for structure in ("full", "factor(2)", "shrunk"):
        fit = partial(th.fit, rows, "multivariate_normal", structure=structure, missing="use")
        yield from fit_and_methods(f"{structure} Gaussian with gaps", fit, **row_methods(rows[:1000]))


def responses(n):
    rows = pd.concat([sensors(n, 5), table(n)], axis=1)
    new, formula = rows[:1000], f"s0 + s1 + s2 + s3 + s4 ~ {COVARIATES}"
    gappy = pd.concat([with_gaps(sensors(n, 5)), table(n)], axis=1)
    calls = {
        "interval": lambda fit: fit.interval(first_given_second, rows=new[:1]),
        "predict": lambda fit: fit.predict(new).pvalue(new),
        "impute": lambda fit: fit.impute(gappy[:1000]),
        "term_tests": term_tests,
    }

    def least_squares():
        return LinearRegression().fit(pd.get_dummies(rows[[*"abcd", "region"]], drop_first=True), sensors(n, 5))

    fit = partial(th.fit, rows, "multivariate_normal", formula=formula)
    yield from fit_and_methods("five responses", fit, ("scikit-learn", least_squares), **calls)
    fit = partial(th.fit, gappy, "multivariate_normal", formula=formula, missing="use")
    yield from fit_and_methods("five responses with gaps", fit, **calls)
