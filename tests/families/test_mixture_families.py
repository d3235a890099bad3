"""`th.mixture` makes a family whose distributions are SciPy's, weighted."""

import pickle

import numpy as np
import pytest
from scipy import stats

import thetahat as th


def test_a_distribution_is_the_weighted_sum_of_scipys():
    ours = th.mixture("normal", "gamma")(0.3, -1, 2, 0.7, 3, 1.5)
    first, second, x = stats.norm(-1, 2), stats.gamma(3, scale=1.5), np.array([-30, -1, 0.5, 4, 90])
    np.testing.assert_allclose(ours.pdf(x), 0.3 * first.pdf(x) + 0.7 * second.pdf(x), rtol=1e-11)
    np.testing.assert_allclose(ours.cdf(x), 0.3 * first.cdf(x) + 0.7 * second.cdf(x), rtol=1e-11)
    np.testing.assert_allclose(ours.sf(x), 0.3 * first.sf(x) + 0.7 * second.sf(x), rtol=1e-10)
    np.testing.assert_allclose(ours.cdf(ours.quantile([1e-6, 0.4, 0.99])), [1e-6, 0.4, 0.99], rtol=1e-9)
    assert ours.mean() == pytest.approx(0.3 * -1 + 0.7 * 4.5)
    assert stats.kstest(ours.sample(2000, seed=0), ours.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("family", "name", "params"),
    [
        (th.mixture("poisson", 2), "mixture(poisson, 2)", "weight_1 mean_1 weight_2 mean_2"),
        (th.mixture("normal", 2, shared="sd"), "mixture(normal, 2, shared=[sd])", "weight_1 mean_1 weight_2 mean_2 sd"),
        (th.mixture("exponential", "rayleigh"), "mixture(exponential, rayleigh)", "weight_1 scale_1 weight_2 scale_2"),
    ],
)
def test_the_name_makes_the_family_again(family, name, params):
    assert (family.name, list(family.params)) == (name, params.split())
    assert th.families.registry.named(name) is family is pickle.loads(pickle.dumps(family))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: th.mixture("normal"), "number of its components"),
        (lambda: th.mixture("normal", 0), "from 1 to"),
        (lambda: th.mixture("normal", 2.5), "cannot use 2.5"),
        (lambda: th.mixture("normal", "poisson"), "cannot be mixed"),
        (lambda: th.mixture("bernoulli", 2), "cannot determine"),
        (lambda: th.mixture("normal", 2, shared=["scale"]), "parameter to share"),
        (lambda: th.mixture("poisson", 2)(0.5, 1, 0.6, 9), "sum to 1.1"),
        (lambda: th.fit([1, 2], "mixture(normal, 1 + 1)"), "Cannot read"),
        (lambda: th.fit([1, 2], "mixture(normal, 2)", fixed={"weight": 0.6}), "sum to 1.2"),
        (lambda: th.fit([1, 2, 3], "mixture(normal, 2)", by=[1, 2, 3], prior="pooled"), "mixture is unbounded"),
        (lambda: th.fit({"y": [1, 2], "g": [1, 2]}, "mixture(normal, 2)", formula="y ~ (1 | g)"), "mixture"),
        (lambda: th.fit([1, 2, 4]).membership(), "is for a mixture"),
    ],
)
def test_what_has_no_meaning_is_refused(make, words):
    with pytest.raises(th.DataError, match=words):
        make()
