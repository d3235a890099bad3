"""Regressions of labels: ours from a table and a formula, the peer's from a ready matrix."""

import numpy as np
from harness import Race
from regression import TOLERANCE, design
from sklearn.linear_model import LogisticRegression

import thetahat as th


def races():
    rng, rows, columns, labels = np.random.default_rng(15), 500_000, 20, 5
    x, table, formula, _ = design(rng, rows, columns)
    utilities = x @ rng.normal(size=(columns, labels)) / np.sqrt(columns) + rng.gumbel(size=(rows, labels))
    y = table["y"] = utilities.argmax(axis=1)
    yield Race(
        "Softmax of 5 labels, 500,000 × 20",
        "scikit-learn, L-BFGS",
        8,
        lambda: th.fit(table, "categorical", formula=formula),
        lambda: LogisticRegression(C=np.inf, tol=TOLERANCE, max_iter=1000).fit(x, y),
        lambda model: model.predict_log_proba(x)[np.arange(rows), y].sum(),
        warm_ups=2,
    )
