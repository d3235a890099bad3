"""What the best fit of a comparison allows for."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

TRUTH = th.gev(0.1, 300, 80)
FAMILIES = ["gev", "gumbel", "lognormal"]


def flood(distribution):
    return distribution.quantile(0.99)


def test_a_rival_adds_the_interval_that_its_likelihood_leaves():
    result = th.compare(th.lognormal(0, 0.5).sample(80, seed=1), ["lognormal", "gamma", "uniform"])
    best, rival = (result[name] for name in result.ranking[:2])
    level = stats.chi2.cdf(stats.chi2.ppf(0.95, 1) - 2 * (best.loglik - rival.loglik), 1)
    ends = np.array([best.interval(flood), rival.interval(flood, float(level))])
    assert result.best.interval(flood) == result.interval(flood) == pytest.approx((ends.min(), ends.max()))
    assert result.best.interval(flood) != best.interval(flood)
    assert result.best.interval(flood, 0.975, "upper") == pytest.approx((-np.inf, ends.max()))
    row = result.best.table([0.99]).columns
    assert (row["low"][-1], row["high"][-1]) == pytest.approx((ends.min(), ends.max()))


def test_parameters_take_the_family_as_given(tmp_path):
    result = th.compare(TRUTH.sample(60, seed=2), ["gumbel", "lognormal"])
    own, name = result[result.ranking[0]], next(iter(result.best.params))
    assert result.best.interval(name) == own.interval(name)
    assert result.best.interval(lambda d: d.params[name]) == pytest.approx(own.interval(name), rel=1e-3)
    result.best.save(tmp_path / "best.json")
    assert th.load(tmp_path / "best.json").params == own.params
    with pytest.raises(th.DataError, match="function"):
        result.interval(name)


def test_the_interval_covers_although_a_simpler_family_often_wins():
    result = th.compare(TRUTH.sample(40 * 60, seed=3), FAMILIES, by=np.arange(40 * 60) // 60)
    low, high = result.interval(flood)
    alone = np.array([result[names[0]][key].interval(flood) for key, names in result.ranking.items()])
    assert np.mean((low < flood(TRUTH)) & (flood(TRUTH) < high)) > 0.85 > np.mean(flood(TRUTH) < alone[:, 1])
    assert (low[3], high[3]) == result.group(3).best.interval(flood)


def test_a_family_that_hides_negative_values_does_not_open_the_interval():
    x = th.gamma(1.5, 2).given(above=1).sample(60, seed=4)
    result = th.compare(x, ["weibull", "exponential", "logistic"], truncate=(1, None))
    assert result["logistic"].distribution().cdf(0) > 0.1 and "logistic" in result.close[1:]
    assert result.best.interval(lambda d: d.mean()).low > 0


def test_a_log_link_multiplies_the_values_in_every_family():
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 1, 80)
    table = {"x": x, "y": np.exp(3 * x + 0.4 * rng.normal(size=80)), "k": rng.geometric(1 / (1 + np.exp(x))) - 1}
    result = th.compare(table, ["lognormal", "normal"], formula="y ~ x", link="log")
    assert result["lognormal"].params["meanlog:x"] == pytest.approx(np.polyfit(x, np.log(table["y"]), 1)[0])
    assert result["normal"].links == {"mean": "log"}
    geometric = th.compare(table, ["geometric", "poisson"], formula="k ~ x", link="log")["geometric"]
    assert np.diff(np.log(geometric.distribution({"x": [0, 1, 2]}).mean()), 2) == pytest.approx(0, abs=1e-9)
