"""The estimators for scikit-learn beside its own, from the same array: a fit, and then a prediction for every row."""

from functools import partial

import numpy as np
from harness import Race
from regression import TOLERANCE
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture

from thetahat.sklearn import Classifier, Density, Regressor


def fit_and_predict(estimator, method, x, y):
    return getattr(estimator.fit(x, y), method)(x)


def races():
    for rows, columns in ((200, 5), (200_000, 20)):
        rng = np.random.default_rng(18)
        x = rng.normal(size=(rows, columns))
        utilities = x @ rng.normal(size=(columns, 3)) / np.sqrt(columns) + rng.gumbel(size=(rows, 3))
        labels = utilities.argmax(axis=1)
        for ours, peer, method, y in (
            (Regressor(), LinearRegression(), "predict", utilities[:, 0].copy()),
            (Classifier(), LogisticRegression(C=np.inf, tol=TOLERANCE, max_iter=1000), "predict_proba", labels),
            (Classifier("gaussian"), QuadraticDiscriminantAnalysis(), "predict_proba", labels),
            (Density(), GaussianMixture(init_params="random"), "score_samples", None),
        ):
            calls = (partial(fit_and_predict, each, method, x, y) for each in (ours, peer))
            yield Race(
                f"{ours}, {rows:,} × {columns}", type(peer).__name__, 1, *calls, warm_ups=8 if rows < 1000 else 1
            )
