"""The shortcuts for many rows and many groups change no answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.estimators.bayes import nuts
from thetahat.optimize import surrogate

RNG = np.random.default_rng(0)
Z = RNG.normal(size=12_000)
TABLE = {"z": Z, "life": np.exp(0.3 * Z) * RNG.weibull(1.7, len(Z)), "count": RNG.poisson(np.exp(2 + 0.3 * Z))}
TABLE["rare"] = np.isin(np.arange(len(Z)), [5, 700, 9000])


def with_and_without(monkeypatch, call):
    quick = call()
    monkeypatch.setattr(surrogate, "MANY_ROWS", np.inf)
    return quick, call()


@pytest.mark.parametrize(
    ("family", "formula", "of"),
    [
        ("weibull", "life ~ z", lambda d: d.quantile(0.1)),
        ("poisson", "count ~ z", lambda d: d.quantile(0.9)),
        ("bernoulli", "rare ~ z", lambda d: d.mean()),  # far from quadratic, so that the surrogate is dropped
    ],
)
def test_intervals_are_those_of_all_rows(monkeypatch, family, formula, of):
    fit = th.fit(TABLE, family, formula=formula)
    quick, plain = with_and_without(monkeypatch, lambda: fit.interval(of, rows={"z": [-2, 0.5]}))
    assert_allclose(quick, plain, rtol=1e-4)


def test_a_posterior_is_that_of_all_rows(monkeypatch, compiled):
    prior = {"shape": "gamma(2, 1)", "scale": "gamma(2, 1)"}
    with compiled():
        quick, plain = with_and_without(monkeypatch, lambda: th.posterior(TABLE["life"], "weibull", prior=prior))
    assert quick.log_evidence == pytest.approx(plain.log_evidence, abs=1e-3)
    for name, sd in plain.sd.items():
        assert (quick.mean[name], quick.sd[name]) == pytest.approx((plain.mean[name], sd), abs=0.005 * sd)


def test_nuts_is_given_up_once_it_keeps_failing(monkeypatch):
    tried = []
    monkeypatch.setattr(nuts, "sample", lambda *arguments: tried.append(arguments) or (None, 0.0, "it did not mix"))
    by = np.append(np.arange(1, 8), np.zeros(30, int))
    with pytest.warns(th.FitWarning, match="did not mix|given up"):
        found = th.posterior(TABLE["life"][: len(by)], "weibull", by=by)
    assert found.status.tolist() == ["converged"] + ["not_converged"] * 7
    assert len(tried) == 5


def test_a_few_overdispersed_counts_have_a_posterior():
    assert th.posterior([0, 5, 1], "negative_binomial").method == "importance sampling"


def test_an_array_in_the_function_keeps_its_place_while_other_groups_finish():
    sizes = np.arange(5, 17)
    fits, p = th.fit(TABLE["life"][: sizes.sum()], "weibull", by=np.repeat(sizes, sizes)), sizes / 20
    alone = [fits[size].interval(lambda d, size=size: d.quantile(size / 20)) for size in sizes]
    assert_allclose(np.transpose(fits.interval(lambda d: d.quantile(p))), alone, rtol=1e-3)
    assert_allclose(np.array(fits.interval(lambda d: d.quantile(0.25)))[:, 0], alone[0], rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_all_rows_decide_between_a_limit_and_a_peak_beside_it(seed):
    """The lognormal beats its normal limit exactly where the skew is positive, whatever a subsample's is."""
    x = np.random.default_rng(seed).normal(size=6000)
    for values in (x, -x):
        assert th.fit(values, "lognormal3").status == ("converged" if stats.skew(values) > 0 else "boundary")


def test_a_surrogate_that_runs_away_is_dropped():
    x = np.random.default_rng(2).standard_t(60, 6000)
    assert th.posterior(x, "student_t").mean["loc"] == pytest.approx(x.mean(), abs=0.005)
