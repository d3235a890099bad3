"""Regression with several responses."""

import numpy as np
import pandas as pd
from harness import Race
from scipy import stats
from sklearn.linear_model import LinearRegression

import thetahat as th


def races():
    rng, rows = np.random.default_rng(5), 500_000
    x = (rng.normal(size=(rows, 20)) + rng.normal(size=(rows, 1))) / np.sqrt(2)
    y = x @ rng.normal(size=(20, 10)) / np.sqrt(20) + rng.normal(size=(rows, 10)) + rng.normal(size=(rows, 1))
    terms, responses = [f"x{i}" for i in range(20)], [f"y{i}" for i in range(10)]
    table = pd.DataFrame(dict(zip(terms + responses, [*x.T, *y.T], strict=True)))
    formula = f"{' + '.join(responses)} ~ {' + '.join(terms)}"

    def loglik(model):
        residuals = y - model.predict(x)
        return stats.multivariate_normal(cov=residuals.T @ residuals / rows).logpdf(residuals).sum()

    yield Race(
        "Ten responses, 500,000 × 20",
        "scikit-learn",
        4,
        lambda: th.fit(table, "multivariate_normal", formula=formula),
        lambda: LinearRegression().fit(x, y),
        loglik,
    )
