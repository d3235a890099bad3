from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, stats

import thetahat as th


def by_quadrature(low, high):
    """Anderson and Darling's integral, with each row spread evenly from low to high."""

    def integrand(t):
        spread = np.where(low < high, np.clip((t - low) / np.where(low < high, high - low, 1), 0, 1), t >= low)
        return (spread.mean() - t) ** 2 / (t * (1 - t))

    cuts = np.unique([0, *low, *high, 1])
    return len(low) * sum(integrate.quad(integrand, a, b)[0] for a, b in pairwise(cuts))


def test_statistic_and_pvalue_equal_scipys():
    x = np.random.default_rng(0).standard_t(9, 80)
    found = th.fit(x).goodness_of_fit(3999)
    u, i = stats.norm.cdf(np.sort(x), x.mean(), x.std()), np.arange(1, 81)
    assert found.statistic == pytest.approx(-80 - np.mean((2 * i - 1) * np.log(u * (1 - u[::-1]))))
    assert found.pvalue == pytest.approx(stats.goodness_of_fit(stats.norm, x, rng=1).pvalue, abs=0.04)
    assert (found.method, found.repeats) == ("Anderson-Darling", 3999)


def test_counts_are_spread_over_their_probability():
    x = np.random.default_rng(1).poisson(2.2, 60)
    expected = by_quadrature(stats.poisson.cdf(x - 1, x.mean()), stats.poisson.cdf(x, x.mean()))
    assert th.fit(x, "poisson").goodness_of_fit(9).statistic == pytest.approx(expected, rel=1e-6)
    values, counts = np.unique(x, return_counts=True)
    assert th.fit(values, "poisson", weights=counts).goodness_of_fit(9).statistic == pytest.approx(expected, rel=1e-6)


def test_censored_and_truncated_rows():
    rng = np.random.default_rng(2)
    x = 1 + rng.gamma(2, 2, 40)
    stop = rng.uniform(3, 9, 40)
    x, seen = np.minimum(x, stop), x <= stop
    fit = th.fit(x, "weibull", event=seen, truncate=(1, None))
    frozen = fit.distribution().to_scipy()
    u = 1 - frozen.sf(x) / frozen.sf(1)
    assert fit.goodness_of_fit(9).statistic == pytest.approx(by_quadrature(u, np.where(seen, u, 1)), rel=1e-6)


def studies(rng, wrong):
    z, noise = rng.normal(size=300), rng.exponential(size=300)
    life = np.exp(2 * rng.normal(size=300)) + 0.5 if wrong else 3 * noise**0.7
    yield th.fit(np.minimum(life, 4), "weibull", event=life < 4)
    yield th.fit(life[life > 0.3], "weibull", truncate=(0.3, None))
    yield th.fit(rng.poisson(3 * (noise if wrong else 1), 300), "poisson")
    yield th.fit({"z": z, "y": z + (noise if wrong else rng.normal(size=300))}, formula="y ~ z")
    counts = rng.poisson(np.exp(1 + z / 2) * (noise if wrong else 1))
    yield th.fit({"z": z, "y": counts}, "poisson", formula="y ~ z")
    yield th.fit(rng.standard_t(2 if wrong else 1e9, (300, 3)), "multivariate_normal")
    shares = np.exp(rng.standard_t(2, (300, 3))) if wrong else rng.gamma(2, size=(300, 3))
    yield th.fit(shares / shares.sum(axis=1, keepdims=True), "dirichlet")
    yield th.fit(rng.beta(3, 3, 300) if wrong else rng.random(300), "uniform")
    yield th.fit(3 + (noise if wrong else z / 4), "von_mises")
    chance = stats.norm.cdf(z + z * z - 1) if wrong else stats.logistic.cdf(z)
    yield th.fit({"z": z, "y": rng.random(300) < chance}, "bernoulli", formula="y ~ z")


@pytest.mark.parametrize("wrong", [False, True])
def test_tells_right_models_from_wrong_ones(wrong):
    pvalues = np.array([fit.goodness_of_fit(49).pvalue for fit in studies(np.random.default_rng(4), wrong)])
    assert np.all(pvalues == 0.02) if wrong else np.sum(pvalues <= 0.04) <= 1


def test_pvalues_of_true_models_are_uniform():
    x = np.random.default_rng(5).normal(size=4000)
    found = th.fit(x, by=np.repeat(np.arange(200), 20)).goodness_of_fit(49)
    assert abs(found.pvalue.mean() - 0.51) < 0.06 and abs(np.mean(found.pvalue <= 0.1) - 0.1) < 0.06
    assert np.any(np.diff(found.pvalue[found.statistic.argsort()]) > 0)  # each has draws of its own


def test_a_group_gets_the_answer_that_it_gets_alone():
    x = np.append(np.random.default_rng(6).gamma(2, size=60), [1, 1, 1])
    with pytest.warns(th.FitWarning):
        fits = th.fit(x, "gamma", by=[0, 1] * 30 + [2] * 3)
    found, alone = fits.goodness_of_fit(99), th.fit(x[1:60:2], "gamma").goodness_of_fit(99)
    assert (found.statistic[1], found.pvalue[1]) == pytest.approx(alone[:2]) and np.isnan(found.pvalue[2])


def test_angles_may_be_given_in_any_turn():
    x = np.random.default_rng(8).vonmises(0, 2, 50)
    turned = (th.fit(each, "von_mises").goodness_of_fit(1).statistic for each in (x, (x + 3) % (2 * np.pi)))
    assert next(turned) == pytest.approx(next(turned))


def test_a_huge_frequency_table_is_not_written_out():
    x = np.arange(25)
    counts = np.random.default_rng(7).multinomial(10**10, stats.poisson.pmf(x, 3))
    assert th.fit(x, "poisson", weights=counts).goodness_of_fit(49).pvalue > 0.02
    counts[0] += 10**6
    assert th.fit(x, "poisson", weights=counts).goodness_of_fit(49).pvalue == 0.02


def test_refusals():
    x = np.arange(1.0, 9)
    for fit, repeats, cause in [
        (th.fit(x, "gamma", upper=x + 1), 9, "interval censoring"),
        (th.fit(x, "gamma", weights=x / 3), 9, "whole numbers"),
        (th.fit(x > 3, "bernoulli"), 9, "any frequencies"),
        (th.fit(x), 0, "repeats"),
    ]:
        with pytest.raises(th.DataError, match=cause):
            fit.goodness_of_fit(repeats)
    fit = th.fit(x, "gamma")
    x[0] = 5
    with pytest.raises(th.DataError, match="changed"):
        fit.goodness_of_fit()


def test_rounding_is_no_misfit():
    rng = np.random.default_rng(0)
    x = np.round(2 * rng.normal(20, 1, (20, 200))) / 2
    pvalues = th.fit(x.ravel(), by=np.repeat(np.arange(20), 200)).goodness_of_fit(39).pvalue
    assert 0.3 < pvalues.mean() < 0.7
    assert th.fit(np.round(rng.gamma(2, 2, 200))).goodness_of_fit(39).pvalue < 0.05
