"""Laplace regression, which is median regression."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import Race
from sklearn.linear_model import QuantileRegressor

import thetahat as th

ROWS_FOR_PROGRAMME = 2000  # beyond which scikit-learn's linear programme takes seconds


def races():
    for rows, columns in [(100, 2), (2000, 5), (200_000, 10)]:
        yield from races_of(rows, columns)


def races_of(rows, columns):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, columns))
    y = 1 + x @ rng.normal(size=columns) + rng.laplace(size=rows)
    terms, design = [f"x{i}" for i in range(columns)], sm.add_constant(x)
    table = pd.DataFrame(x, columns=terms).assign(y=y)
    work = f"Laplace regression, {rows:,} × {columns}"

    def ours():
        return th.fit(table, "laplace", formula="y ~ " + " + ".join(terms))

    def loglik(fitted):
        return -rows * (1 + np.log(2 * abs(y - fitted).mean()))

    yield Race(work, "statsmodels", 1, ours, lambda: sm.QuantReg(y, design).fit(), lambda fit: loglik(fit.predict()))
    if rows <= ROWS_FOR_PROGRAMME:
        peer = QuantileRegressor(alpha=0)
        yield Race(work, "scikit-learn", 1, ours, lambda: peer.fit(x, y), lambda fit: loglik(fit.predict(x)))
