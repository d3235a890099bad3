"""The list of estimators: who wins, and that a new one needs only its own class and a line in the list."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.estimators import posteriors, registry
from thetahat.estimators.base import ClosedForm, is_plain

RNG = np.random.default_rng(0)
TABLE = {"y": RNG.gamma(3, 2, 60), "x": RNG.normal(size=60), "g": np.arange(60) % 3}
VECTORS = RNG.standard_t(4, (80, 2))
GAPS = np.where(np.arange(160).reshape(80, 2) % 7 == 0, np.nan, VECTORS)
SHARES = RNG.dirichlet([2, 3, 4], 30)
LABELS = list("aabbbc")

WINNERS = [
    ("normal", TABLE["y"], "normal", {}),
    ("least squares", TABLE, "normal", {"formula": "y ~ x"}),
    ("multivariate normal", VECTORS, "multivariate_normal", {}),
    ("categorical", LABELS, "categorical", {}),
    ("normal with gaps", GAPS, "multivariate_normal", {"missing": "use"}),
    ("multivariate t", VECTORS, "multivariate_t", {}),
    ("structured normal", GAPS, "multivariate_normal", {"structure": "shrunk", "missing": "use"}),
    ("structured t", VECTORS, "multivariate_t", {"structure": "diagonal"}),
    ("dirichlet", SHARES, "dirichlet", {}),
    ("vector least squares", TABLE, "multivariate_normal", {"formula": "y + x ~ g"}),
    ("marginal likelihood", TABLE, "gamma", {"formula": "y ~ x + (1 | g)"}),
    ("penalised likelihood", TABLE, "gamma", {"formula": "y ~ s(x)"}),
    ("mixture EM", np.vstack([VECTORS, VECTORS[::-1] + 20]), "mixture(multivariate_normal, 2)", {}),
    ("normal mixture", np.r_[TABLE["x"], TABLE["x"] + 9], "mixture(normal, 2)", {}),
    ("least absolute errors", TABLE, "laplace", {"formula": "y ~ x"}),
    ("posterior mode", TABLE["y"], "normal", {"prior": {"mean": "normal(0, 10)"}}),
    ("vector posterior mode", LABELS, "categorical", {"prior": th.dirichlet([2, 2, 2])}),
    ("vector posterior mode", SHARES, "dirichlet", {"prior": {"alpha": "gamma(2, 2)"}}),
    ("newton", TABLE["y"], "gamma", {}),
    ("newton", TABLE["y"], "normal", {"truncate": (0, None)}),
    ("newton", TABLE, "normal", {"formula": "y ~ x", "fixed": {"sd": 3}}),
]


@pytest.mark.parametrize(("name", "data", "family", "arguments"), WINNERS)
def test_the_winner_is_recorded_and_its_errors_can_be_copied(name, data, family, arguments):
    estimates = th.fit(data, family, **arguments).estimates
    assert estimates.estimator == name
    errors = estimates.cov, estimates.se
    for cov, se in (pickle.loads(pickle.dumps(errors)), copy.deepcopy(errors)):
        np.testing.assert_array_equal(cov(0), estimates.cov(0))
        np.testing.assert_equal(dict(se), dict(estimates.se))


def test_every_estimator_has_a_name_of_its_own_and_is_tested():
    assert sorted(each.name for each in registry.ESTIMATORS) == sorted({name for name, *_ in WINNERS})


def test_the_list_imports_no_arithmetic_that_a_plain_fit_does_without():
    lazy = ["bayes.mode", "direct.least_squares", "direct.gaps", "direct.student_bias", "direct.dirichlet"]
    code = f"""
import sys, types, importlib.util
package = types.ModuleType("thetahat")  # without the package's own imports
package.__path__ = importlib.util.find_spec("thetahat").submodule_search_locations
sys.modules["thetahat"] = package
import thetahat.estimators.registry
print([name for name in {lazy} if "thetahat.estimators." + name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


class ExponentialMean(ClosedForm):
    name = "exponential mean"

    def supports(self, spec):
        return spec.family is th.exponential and is_plain(spec)

    def solve(self, problem):
        rows = problem.sample.rows
        return {"scale": rows.total("x") / rows.n}


class WrongMean(ExponentialMean):
    def solve(self, problem):
        return {"scale": super().solve(problem)["scale"] * [1, 1.1, np.nan]}


def add(monkeypatch, estimator):
    monkeypatch.setattr(registry, "ESTIMATORS", [estimator, *registry.ESTIMATORS])


@pytest.mark.parametrize("arguments", [{}, {"debias": True}, {"cov": "robust"}, {"weights": "g"}])
def test_a_new_closed_form_gets_everything_else(monkeypatch, tmp_path, arguments):
    searched = th.fit(TABLE, "exponential", y="y", **arguments)
    add(monkeypatch, ExponentialMean())
    fit = th.fit(TABLE, "exponential", y="y", **arguments)
    assert (searched.estimates.estimator, fit.estimates.estimator) == ("newton", "exponential mean")
    assert str(fit) == str(searched)
    assert_allclose(fit.cov, searched.cov)
    assert_allclose(fit.quantile(0.9), searched.quantile(0.9))
    assert_allclose(fit.interval("scale"), searched.interval("scale"))
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert loaded.params == fit.params
    assert registry.choose_estimator(loaded.spec).name == "exponential mean"


def test_a_closed_form_leaves_what_is_not_plain_to_the_others(monkeypatch):
    add(monkeypatch, ExponentialMean())
    for arguments in ({"event": TABLE["g"] > 0}, {"prior": {"scale": "gamma(2, 2)"}}, {"fixed": {"scale": 2}}):
        assert th.fit(TABLE["y"], "exponential", **arguments).estimates.estimator != "exponential mean"


def test_a_formula_that_misses_the_maximum_is_not_trusted(monkeypatch):
    add(monkeypatch, WrongMean())
    fits = th.fit(TABLE, "exponential", y="y", by="g")
    assert_allclose(fits.params["scale"], [TABLE["y"][group::3].mean() for group in range(3)])
    assert list(fits.status) == ["converged"] * 3


def test_a_closed_form_keeps_the_verdict_on_degenerate_data(monkeypatch):
    with pytest.warns(th.FitWarning):
        searched = th.fit([0.0, 0.0], "exponential")
    add(monkeypatch, ExponentialMean())
    with pytest.warns(th.FitWarning):
        fit = th.fit([0.0, 0.0], "exponential")
    assert (fit.status, fit.message) == (searched.status, searched.message)


@pytest.mark.parametrize(
    ("method", "data", "family", "arguments"),
    [
        (posteriors.ConjugateScalar, TABLE["y"], "exponential", {}),
        (posteriors.Sampling, TABLE["y"], "exponential", {"prior": {"scale": "lognormal(1, 1)"}}),
        (posteriors.GaussianLinear, TABLE, "lognormal", {"formula": "y ~ x"}),
        (posteriors.DirichletShares, LABELS, "categorical", {}),
        (posteriors.Wishart, VECTORS, "multivariate_normal", {}),
        (posteriors.DataAugmentation, GAPS, "multivariate_normal", {"missing": "use"}),
        (posteriors.VectorSampling, SHARES, "dirichlet", {}),
        (posteriors.Pooling, TABLE, "exponential", {"y": "y", "by": "g", "prior": "pooled"}),
    ],
)
def test_each_posterior_has_its_method(method, data, family, arguments):
    request = posteriors.PosteriorRequest(th.fit(data, family, **arguments).problem, None, slice(None), True)
    assert type(posteriors.choose_method(request)) is method


def test_a_closed_form_works_from_the_totals_of_a_saved_model(monkeypatch, tmp_path):
    add(monkeypatch, ExponentialMean())
    th.fit({"y": TABLE["y"][:40]}, "exponential").save(tmp_path / "fit.json")
    updated = th.load(tmp_path / "fit.json").update({"y": TABLE["y"][40:]})
    assert updated.estimates.estimator == "exponential mean"
    assert updated.params["scale"] == pytest.approx(TABLE["y"].mean())


class RayleighScale(ClosedForm):
    name = "rayleigh scale"

    def supports(self, spec):
        return spec.family is th.rayleigh and is_plain(spec)

    def solve(self, problem):
        rows = problem.sample.rows
        return {"scale": np.sqrt(rows.replacing(square=rows["x"] ** 2).total("square") / (2 * rows.n))}


def test_a_closed_form_that_reads_the_rows_gives_way_without_them(monkeypatch):
    add(monkeypatch, RayleighScale())
    updated = th.fit({"y": TABLE["y"][:40]}, "rayleigh").without_data().update({"y": TABLE["y"][40:]})
    assert updated.params["scale"] == pytest.approx(np.sqrt(np.mean(TABLE["y"] ** 2) / 2))
