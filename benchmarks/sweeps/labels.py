"""Softmax, ordinal and Laplace regressions."""

from functools import cache, partial

import numpy as np
import pandas as pd

import thetahat as th
from sweeps.cases import fit_and_methods, term_tests
from sweeps.tables import COVARIATES, table


@cache
def answers(n):
    """The common table, with a choice among labels of unequal frequency and a grade."""
    rng, rows = np.random.default_rng(23), table(n)
    appeal = rows[[*"abcd"]].to_numpy() @ rng.normal(0, 0.2, (4, 4)) + [0, 0.5, -0.5, 1] + rng.gumbel(size=(n, 4))
    choice = np.array(["bus", "car", "cycle", "walk"])[appeal.argmax(axis=1)]
    return rows.assign(choice=choice, grade=np.digitize(0.4 * rows["a"] + rng.logistic(size=n), [-2, -0.5, 0.4, 2]))


def labels(n):
    from sklearn.linear_model import LogisticRegression
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    rows = answers(n)

    def columns():
        return pd.get_dummies(rows[[*"abcd", "region"]], drop_first=True, dtype=float)

    softmax = "scikit-learn", lambda: LogisticRegression(C=np.inf, tol=1e-8).fit(columns(), rows["choice"])
    ordinal = "statsmodels", lambda: OrderedModel(rows["grade"], columns(), distr="logit").fit(method="bfgs", disp=0)
    for family, y, label, peer in (("categorical", "choice", "car", softmax), ("ordinal", "grade", 2, ordinal)):
        yield from fit_and_methods(
            f"{family} regression",
            partial(th.fit, rows, family, formula=f"{y} ~ {COVARIATES}"),
            peer,
            interval=lambda fit, label=label: fit.interval(lambda d: d.pdf(label), rows=rows[:5]),
            predict=lambda fit: fit.predict(rows[:1000]).to_frame(),
            term_tests=term_tests,
        )


def medians(n):
    import statsmodels.formula.api as smf

    rows, formula = table(n), f"level ~ {COVARIATES}"
    peer = "statsmodels", lambda: smf.quantreg(formula, rows).fit()
    fit = partial(th.fit, rows, "laplace", formula=formula)
    yield from fit_and_methods("laplace regression", fit, peer, rows[:5], term_tests=term_tests)
