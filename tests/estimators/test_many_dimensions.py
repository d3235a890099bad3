"""Importance sampling of dozens of coordinates takes light tails where it may, and heavy ones where it must."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from thetahat.estimators.bayes import importance, proposals

K = 40
LEVELS = np.array([0.01, 0.5, 0.99])


def sampled(shapes):
    """Sample the logarithms of independent gammas from their normal approximation. The less a shape, the more skew."""
    with np.errstate(all="ignore"):
        return importance.sample(
            lambda x: x @ shapes - np.exp(x).sum(axis=1), np.log([shapes]), np.diag(1 / shapes)[None], 0
        )


@pytest.mark.parametrize(("last_shape", "has_light_tails"), [(40, True), (0.7, False)])
def test_quantiles_and_the_integral_are_right(last_shape, has_light_tails):
    shapes = np.append(np.full(K - 1, 40.0), last_shape)
    drawn = sampled(shapes)
    assert drawn.is_reliable
    assert (drawn.proposal.df > proposals.DF) == has_light_tails
    assert drawn.log_mass == pytest.approx(special.gammaln(shapes).sum(), abs=0.03)
    ends = np.quantile(drawn.points, LEVELS, axis=0, weights=drawn.weights, method="inverted_cdf")
    errors = stats.gamma(shapes).cdf(np.exp(ends)) - LEVELS[:, None]
    assert_allclose(errors / np.sqrt(LEVELS * (1 - LEVELS) / importance.ENOUGH)[:, None], 0, atol=4)
