"""The estimators for scikit-learn, against its own checks and its own models."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import thetahat as th
from thetahat.sklearn import Classifier, Density, Regressor

rng = np.random.default_rng(0)
X, WEIGHTS, SITE = rng.normal(size=(120, 3)), rng.uniform(0.5, 3, 120), rng.choice([*"abc"], 120)
Y = X @ [1, 0.5, 0] + (SITE == "b") + rng.normal(size=120)
LABELS = np.array(["10", "9", "z"])[np.digitize(Y, [-0.5, 1])]
TABLE = pd.DataFrame({"dose (mg)": X[:, 0], "y": X[:, 1], "site": SITE})


@pytest.mark.parametrize("estimator", [Regressor(), Classifier(), Classifier("gaussian"), Density()], ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40


def test_importing_thetahat_does_not_import_scikit_learn():
    script = "import sys, thetahat; thetahat.fit([1.0, 2.0]); print('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("ours", "peer", "y", "method"),
    [
        (Regressor(), LinearRegression(), Y, "predict"),
        (Regressor("poisson"), PoissonRegressor(alpha=0, tol=1e-10), np.round(np.exp(Y / 2)), "predict"),
        (Classifier(), LogisticRegression(C=np.inf, tol=1e-10), LABELS, "predict_proba"),
        (Classifier("gaussian", structure="diagonal"), GaussianNB(var_smoothing=0), LABELS, "predict_proba"),
    ],
)
def test_the_answer_is_maximum_likelihood(ours, peer, y, method):
    expected = getattr(peer.fit(X, y, WEIGHTS), method)(X)
    for rows in (X, scipy.sparse.csr_array(X), pd.DataFrame(X)):
        assert getattr(ours.fit(rows, y, WEIGHTS), method)(rows) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("table", [TABLE, pl.DataFrame(TABLE.to_dict("list"))], ids=["pandas", "polars"])
def test_text_columns_are_factors_and_distributions_are_those_of_fit(table):
    expected = th.fit(TABLE.assign(response=Y), formula="response ~ .").predict(TABLE).quantile([0.1, 0.9])
    assert Regressor().fit(table, Y).predict_distribution(table).quantile([0.1, 0.9]) == pytest.approx(expected)


def test_a_new_label_is_taken_as_the_commonest_with_a_warning():
    model = Regressor().fit(TABLE, Y)
    with pytest.warns(th.FitWarning, match="site"):
        found = model.predict(TABLE.assign(site="new"))
    assert found == pytest.approx(model.predict(TABLE.assign(site=TABLE.site.mode()[0])))


def test_changing_the_data_after_the_fit_changes_nothing():
    rows, y = X.copy(order="F"), Y.copy()
    model = Regressor("logistic").fit(rows, y)
    rows[:], y[:] = 0, 0
    assert model.fit_.interval("loc:x0").low > 0.5


def test_regressions_without_a_maximum_predict_well():
    full = np.column_stack([X, OneHotEncoder().fit_transform(SITE[:, None]).toarray(), np.ones(len(X))])
    assert cross_val_score(Regressor(), full, Y).mean() > cross_val_score(LinearRegression(), full, Y).mean() - 0.01
    assert Regressor().fit(X[:60], X[:60, 0]).predict(X[60:]) == pytest.approx(X[60:, 0], abs=1e-5)
    wide = Y[:, None] + 3 * np.random.default_rng(1).normal(size=(120, 100))
    ours, peer = (
        each.fit(wide[:60], Y[:60]).score(wide[60:], Y[60:]) for each in (Regressor(), RidgeCV([1, 100, 1e3]))
    )
    assert ours > peer - 0.03


def test_classes_without_a_maximum_are_predicted_well():
    assert cross_val_score(Classifier(), *load_iris(return_X_y=True), cv=3).mean() > 0.95
    assert cross_val_score(Classifier("gaussian"), *load_digits(return_X_y=True), cv=3).mean() > 0.93


@pytest.mark.parametrize("model", ["softmax", "gaussian"])
def test_a_classifiers_distribution_is_near_its_probabilities(model):
    classifier = Classifier(model).fit(TABLE, LABELS)
    frame = classifier.predict_distribution(TABLE[:20]).to_frame()
    assert [*frame] == [*classifier.classes_]
    assert frame.to_numpy() == pytest.approx(classifier.predict_proba(TABLE[:20]), abs=0.06)


def test_a_density_is_the_gaussians_times_the_labels_shares():
    density, numbers = Density().fit(TABLE), X[:, :2]
    gaussian = scipy.stats.multivariate_normal(numbers.mean(axis=0), np.cov(numbers.T, bias=True))
    shares = (TABLE.site.map(TABLE.site.value_counts()) + 0.5) / (len(TABLE) + 2)
    assert density.score_samples(TABLE) == pytest.approx(gaussian.logpdf(numbers) + np.log(shares.to_numpy()))
    drawn = density.sample(4000, random_state=0)
    assert [drawn.y.std(), np.mean(drawn.site == "a")] == pytest.approx([TABLE.y.std(), np.mean(SITE == "a")], rel=0.07)


def test_a_search_finds_the_family_that_made_the_rows():
    rows = np.vstack([X[:, :2], X[:, 1:] + 6])[np.random.default_rng(2).permutation(240)]
    families = ["multivariate_normal", "mixture(multivariate_normal, 2)"]
    search = GridSearchCV(make_pipeline(StandardScaler(), Density()), {"density__family": families}, cv=2).fit(rows)
    assert search.best_params_ == {"density__family": families[1]}


@pytest.mark.parametrize(
    "arguments", [{"model": "lda"}, {"structure": "shrunk"}, {"model": "gaussian", "prior": "ridge"}]
)
def test_arguments_without_a_meaning_are_refused(arguments):
    with pytest.raises(th.DataError, match=[*arguments][-1]):
        Classifier(**arguments).fit(X, LABELS)


def test_a_new_label_of_a_random_effect_is_a_new_level():
    table = pd.DataFrame({"x": X[:, 0], "site": SITE})
    model, new = Regressor(formula="x + (1 | site)").fit(table, Y), table[:2].assign(site=["d", "b"])
    expected = th.fit(table.assign(y=Y), formula="y ~ x + (1 | site)").predict(new)
    assert model.predict(new) == pytest.approx(expected.mean(), abs=0.02)
    assert model.predict_distribution(new).quantile(0.9) == pytest.approx(expected.quantile(0.9))
