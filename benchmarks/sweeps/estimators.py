"""The estimators for scikit-learn, each beside the nearest of its own: a fit, and then a prediction for every row."""

from functools import partial

import numpy as np
from estimators import fit_and_predict
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import GammaRegressor, LinearRegression, LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sweeps.cases import Case, following
from sweeps.labels import answers
from sweeps.mixtures import clustered
from thetahat.sklearn import Classifier, Density, Regressor

TOLERANCE = {"tol": 1e-8, "max_iter": 1000}


def beside(data, ours, peer, method, x, y):
    name = type(peer[-1] if hasattr(peer, "steps") else peer).__name__
    ours_call, theirs = (partial(fit_and_predict, each, method, x, y) for each in (ours, peer))
    return Case(f"{' '.join(str(ours).split())} on {data}", ours_call, name, theirs)


def estimators(n):
    rows = answers(n)
    x, mixed, points = rows[[*"abcd"]].to_numpy(), rows[[*"abcd", "region"]], clustered(n).to_numpy()
    level, amount, bought, choice = (rows[name].to_numpy() for name in ("level", "amount", "bought", "choice"))
    coder = make_column_transformer((OneHotEncoder(drop="first"), ["region"]), remainder="passthrough")
    logistic, three = LogisticRegression(C=np.inf, **TOLERANCE), GaussianMixture(3, tol=1e-6, random_state=0)
    for arguments in (
        ("an array", Regressor(), LinearRegression(), "predict", x, level),
        ("a table with text", Regressor(), make_pipeline(coder, LinearRegression()), "predict", mixed, level),
        ("an array", Regressor("gamma"), GammaRegressor(alpha=0, **TOLERANCE), "predict", x, amount),
        ("an array", Regressor(prior="ridge"), RidgeCV(np.logspace(-3, 5, 50)), "predict", x, level),
        ("two classes", Classifier(), logistic, "predict_proba", x, bought),
        ("four classes of text", Classifier(), logistic, "predict_proba", x, choice),
        ("four classes", Classifier("gaussian"), QuadraticDiscriminantAnalysis(), "predict_proba", x, choice),
        ("four classes", Classifier("gaussian", structure="diagonal"), GaussianNB(), "predict_proba", x, choice),
        ("an array", Density(), GaussianMixture(init_params="random"), "score_samples", x, None),
        ("an array", Density("mixture(multivariate_normal, 3)"), three, "score_samples", points, None),
    ):
        yield beside(*arguments)
    for model, y in ((Regressor("gamma"), amount), (Classifier(), choice)):
        call = lambda fitted: fitted.predict_distribution(x[:1000]).sample(seed=0)  # noqa: E731
        yield from following(str(model), partial(model.fit, x, y), predict_distribution=call)


def separated(_):
    """Real data whose classes are separated, so that the classifier learns a ridge, as the peer does."""
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV())
    for load in (datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits):
        yield beside(load.__name__.removeprefix("load_"), Classifier(), peer, "predict_proba", *load(return_X_y=True))
