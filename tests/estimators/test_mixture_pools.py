"""A mixture of many rows predicts from a pool of a few, where that changes nothing."""

import numpy as np
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.estimators.bayes import mixture_draws
from thetahat.optimize.mixtures.pool import Cells, pool_of


def two_shops():
    """The second has a component far narrower than a coarse pool's cells."""
    rng = np.random.default_rng(0)
    wide = np.append(rng.normal(0, 1, 600), rng.normal(5, 1, 600))
    narrow = np.append(rng.normal(0, 1, 1140), rng.normal(0.5, 0.01, 60))
    return {"size": np.append(wide, narrow), "shop": np.repeat([0, 1], 1200)}


def test_pairs_keep_three_moments_and_the_extremes():
    x = np.random.default_rng(1).lognormal(size=3000).round(2) + 0.01
    model = th.fit(x, "lognormal").problem.model
    with np.errstate(all="ignore"):
        rows = pool_of(model, np.array([0]), cells=Cells(16, in_pairs=True)).model.sample.rows
    assert len(rows) < 250 and (rows["x"].min(), rows["x"].max()) == (x.min(), x.max())
    assert_allclose([rows["w"] @ rows["x"] ** power for power in range(4)], [np.sum(x**power) for power in range(4)])


def test_the_predictive_is_that_of_all_rows(monkeypatch):
    verdicts, pool_agrees = [], mixture_draws.pool_agrees

    def noted(posterior, *others):
        verdicts.append((posterior.group, pool_agrees(posterior, *others)))
        return verdicts[-1][1]

    def densities():
        fits = th.fit(two_shops(), th.mixture("normal", 2), y="size", by="shop")
        return fits.predict().logpdf(np.array([-4, 0, 0.48, 0.5, 0.53, 2.5, 4])[:, None])

    monkeypatch.setattr(mixture_draws, "pool_agrees", noted)
    from_pools = densities()
    assert (0, False) not in verdicts and (1, False) in verdicts
    monkeypatch.setattr(mixture_draws, "POOL_CELLS", ())
    assert_allclose(from_pools, densities(), atol=0.02)
