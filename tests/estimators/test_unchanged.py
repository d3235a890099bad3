"""Work that follows a fit notices changed data, and nothing else."""

import numpy as np
import pytest

import thetahat as th


@pytest.mark.parametrize("offset", [0, 1e9])
def test_compiling_after_the_fit_is_no_change_of_data(compiled, offset):
    samples = offset + np.random.default_rng(0).normal(size=(20, 10, 3))
    fits = [th.fit(rows, "multivariate_normal") for rows in samples]
    with compiled():
        means = [fit.predict().mean() for fit in fits]
    assert np.array(means) == pytest.approx(samples.mean(axis=1), rel=1e-12)


def test_a_small_change_of_one_cell_is_noticed():
    rows = np.random.default_rng(0).normal(size=(1000, 3))
    fit = th.fit(rows, "multivariate_normal")
    rows[5, 1] += 1e-4
    with pytest.raises(th.DataError, match="changed"):
        fit.predict()
