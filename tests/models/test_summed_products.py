"""Many rows have their logarithms summed through products, which must cost no digits."""

import math

import numpy as np
import pytest
from scipy import optimize, special

import thetahat as th
from thetahat.data.rows import Rows
from thetahat.models.summaries import FEWEST_MULTIPLIED, LOG_RATIO, summarised

ROWS = FEWEST_MULTIPLIED + 5


@pytest.mark.parametrize("spread", [1e-12, 1e-5, 0.08, 3, 17, 80])
@pytest.mark.parametrize("anchor", [3e-150, 7.0])
def test_the_sum_of_logarithms_keeps_its_digits(spread, anchor):
    x = anchor * np.exp(spread * np.random.default_rng(0).normal(size=ROWS))
    with np.errstate(all="ignore"):
        logs = np.where(x > anchor / 2, np.log1p((x - anchor) / anchor), np.log(x / anchor))
        sums = summarised(Rows.single({"x": x}, ROWS), (LOG_RATIO,), np.array([anchor]))
    assert sums["sum 0"][0] == pytest.approx(math.fsum(logs), rel=0, abs=np.finfo(float).eps * abs(logs).sum())


def test_a_gamma_fit_solves_its_likelihood_equation():
    x = np.random.default_rng(1).gamma(2.5, 3, ROWS)
    gap = np.log(x.mean()) - np.log(x).mean()
    shape = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - gap, 1, 9)
    assert th.fit(x, "gamma").params == pytest.approx({"shape": shape, "scale": x.mean() / shape}, rel=1e-10)
