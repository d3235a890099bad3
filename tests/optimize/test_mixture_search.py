"""The search for a mixture's best maximum, against likelihoods that are written apart from the package."""

import numpy as np
import pandas as pd
import pytest
import stress_mixtures
from scipy import optimize, special, stats
from streamed import assert_agree

import thetahat as th
from thetahat.data import table as tables
from thetahat.models.streaming import posing, subsample
from thetahat.optimize.mixtures import collapse

NORMALS = th.mixture("normal", 2)
X = NORMALS(0.35, 0, 1, 0.65, 5, 1.5).sample(200, seed=1)


def beats(fit, loglik):
    """Return how far Nelder-Mead climbs above a fit, whose value it must match. `loglik` lacks the last weight."""
    start = np.array([value for name, value in fit.params.items() if name != "weight_2"])
    assert loglik(*start) == pytest.approx(fit.loglik, abs=1e-8)
    return -optimize.minimize(lambda point: -loglik(*point), start, method="Nelder-Mead").fun - fit.loglik


def test_censored_truncated_and_weighted_rows_of_unlike_families():
    rng = np.random.default_rng(0)
    life = th.mixture("weibull", "lognormal")(0.3, 1.2, 8, 0.7, 4.5, 0.2).sample(150, seed=2)
    life = life[life > 1]
    x, event, weights = np.minimum(life, 105), life < 105, rng.integers(1, 4, len(life))

    def loglik(weight, shape, scale, meanlog, sdlog):
        early, late = stats.weibull_min(shape, scale=scale), stats.lognorm(sdlog, scale=np.exp(meanlog))
        density = weight * early.pdf(x) + (1 - weight) * late.pdf(x)
        above, seen = (weight * early.sf(at) + (1 - weight) * late.sf(at) for at in (x, 1))
        return weights @ np.log(np.where(event, density, above) / seen)

    fit = th.fit(x, th.mixture("weibull", "lognormal"), event=event, truncate=(1, None), weights=weights)
    assert fit.status == "converged" and beats(fit, loglik) < 1e-7


def test_crossing_regressions_are_found_and_ordered_at_the_mean():
    rng = np.random.default_rng(3)
    x = rng.normal(10, 1, 150)
    y = np.where(rng.random(150) < 0.4, 2 * (x - 10) + 1, 10 - x) + rng.normal(0, 0.3, 150)

    def loglik(weight, a, b, c, d, sd):
        return np.log(weight * stats.norm.pdf(y, a + b * x, sd) + (1 - weight) * stats.norm.pdf(y, c + d * x, sd)).sum()

    fit = th.fit({"x": x, "y": y}, th.mixture("normal", 2, shared=["sd"]), formula="y ~ x")
    assert beats(fit, loglik) < 1e-7
    assert (fit.params["mean_1:x"], fit.params["mean_2:x"]) == pytest.approx((-1, 2), abs=0.15)


def test_a_family_of_ones_own_gives_what_the_built_in_one_does(tmp_path):
    own = th.Family("waiting", {"mean": "scale"}, (0, None), lambda x, mean: -th.math.log(mean) - x / mean)
    x = th.mixture("exponential", 2)(0.4, 1, 0.6, 30).sample(200, seed=0)
    fit = th.fit(x, th.mixture(own, 2))
    assert [*fit.params.values()] == pytest.approx([*th.fit(x, "mixture(exponential, 2)").params.values()])
    fit.save(tmp_path / "fit.json")
    np.testing.assert_array_equal(th.load(tmp_path / "fit.json", families=[own]).membership(x), fit.membership())


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 1e12), (-1, 0)])
def test_neither_ties_nor_units_make_a_component_collapse(unit, origin):
    x = np.append(X, [2.5] * 3 + [9.01, 9.011])
    plain, moved = th.fit(x, NORMALS).params, th.fit(x * unit + origin, NORMALS).params
    first = "1" if unit > 0 else "2"
    assert min(plain["sd_1"], plain["sd_2"]) > 0.5  # a collapsed one would be below 0.01
    assert moved[f"sd_{first}"] == pytest.approx(abs(unit) * plain["sd_1"], rel=1e-7)


def test_a_spike_that_is_narrower_than_rounding_hides_no_maximum(monkeypatch):
    x = np.round(NORMALS(0.33, 0.23, 0.09, 0.67, 1.65, 0.45).sample(150, seed=0), 1)
    totals = collapse.component_totals

    def rounded_otherwise(model, points, groups):  # as compiled code can, and then it finds no row in a spike
        return totals(model, points * (1 + 1e-15), groups)

    monkeypatch.setattr(collapse, "component_totals", rounded_otherwise)
    assert th.fit(x, NORMALS).params["weight_1"] == pytest.approx(0.33, abs=0.1)


def test_a_narrow_component_is_found_among_many_rows():
    x = np.append(th.normal(0, 1).sample(20_000, seed=0), th.normal(0.5, 0.002).sample(100, seed=1))
    assert th.fit(x, NORMALS).params["mean_2"] == pytest.approx(0.5, abs=0.001)


def test_units_that_never_fail_are_a_component_of_their_own():
    x = np.append(th.exponential(5).sample(60, seed=0), [200.0] * 40)
    with pytest.warns(th.FitWarning, match="Only censored rows belong to component 2"):
        fit = th.fit(x, "mixture(exponential, 2)", event=x < 200)
    assert (fit.params["weight_1"], fit.params["scale_1"]) == pytest.approx((0.6, x[:60].mean()))


def test_a_component_that_could_only_collapse_gets_advice():
    x = np.append([-1, 1, 1, *[0] * 60], np.round(th.normal(10, 3).sample(60, seed=0)))
    assert "give resolution" in th.fit(x, NORMALS).message
    assert th.fit(x, NORMALS, resolution=1).params["weight_1"] == pytest.approx(0.5, abs=0.03)


def test_a_small_far_cluster_is_found_among_many_rows():
    x = np.append(th.gumbel(0, 1).sample(20_000, seed=0), th.gumbel(40, 0.5).sample(12, seed=1))
    assert th.fit(x, "mixture(gumbel, 2)").params["weight_2"] == pytest.approx(12 / len(x), rel=1e-3)


def test_too_many_components_say_how_many_the_data_supports():
    counts = np.repeat([0, 1, 2, 7, 8, 9, 10], [10, 14, 8, 10, 15, 15, 10])
    fit, smaller = th.fit(counts, "mixture(poisson, 3)"), th.fit(counts, "mixture(poisson, 2)")
    assert fit.status == "boundary" and "supports 2 components, not 3" in fit.message
    assert (fit.loglik, fit.params["weight_3"]) == (smaller.loglik, 0)
    assert tuple(fit.interval("mean_2")) == pytest.approx(tuple(smaller.interval("mean_2")))
    assert tuple(fit.interval("mean_3")) == (0, np.inf)
    assert fit.predict().cdf(3) == pytest.approx(smaller.predict().cdf(3))
    np.testing.assert_allclose(fit.without_data().membership([4]), [[*smaller.membership([4])[0], 0]])


def test_one_supported_component_can_be_saved_and_predicts():
    fit = th.fit([4, 5, 5, 6, 5, 4, 6, 5], "mixture(poisson, 2)").without_data()
    assert fit.params["weight_1"] == 1 and fit.predict().mean() == pytest.approx(5, abs=0.1)


def test_a_component_that_runs_off_beyond_truncation_is_not_called_spare():
    x = np.append(stats.lomax.ppf((np.arange(60) + 0.5) / 60, 4), th.normal(8, 1).sample(100, seed=0))
    with pytest.warns(th.FitWarning, match="mean_1"):
        assert th.fit(x, NORMALS, truncate=(0, None)).status == "no_maximum"


def test_each_group_gets_its_own_search():
    other = NORMALS(0.8, -40, 3, 0.2, -10, 1).sample(100, seed=0)
    fits = th.fit(np.append(X, other), NORMALS, by=[0] * 200 + [1] * 100)
    assert fits.loglik == pytest.approx([th.fit(X, NORMALS).loglik, th.fit(other, NORMALS).loglik])


def test_membership_is_bayes_rule_also_for_censored_rows():
    fit = th.fit({"x": np.minimum(X, 7), "seen": X < 7}, NORMALS, y="x", event="seen")
    weight, mean, sd = (np.array([fit.params[f"{name}_{j}"] for j in (1, 2)]) for name in ("weight", "mean", "sd"))
    logs = np.log(weight) + np.array([stats.norm.logpdf(2, mean, sd), stats.norm.logsf(1, mean, sd), [np.nan] * 2])
    found = fit.membership({"x": [2, 1, np.nan], "seen": [1, 0, 1]})
    np.testing.assert_allclose(found, special.softmax(logs, axis=1), rtol=1e-10)
    np.testing.assert_allclose(fit.membership().mean(axis=0), weight, rtol=1e-7)  # EM's fixed point


@pytest.mark.parametrize("seed", [1, 3])
def test_a_search_from_the_truth_does_no_better(seed):
    _, fault, shortfall = stress_mixtures.trial(seed)
    assert fault is None and shortfall < stress_mixtures.BEATEN_BY


@pytest.mark.parametrize("arguments", [{"y": "y", "event": "seen"}, {"formula": "y ~ x"}, {"y": "y", "by": "lot"}])
def test_a_streamed_file_gives_what_memory_does(arguments, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    y, x = NORMALS(0.3, 0, 1, 0.7, 5, 1.5).sample(4000, seed=0), rng.normal(size=4000)
    frame = pd.DataFrame({"y": y + x / 2, "x": x, "seen": rng.random(4000) < 0.9, "lot": x > 0}).sort_values("y")
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=1500)
    in_memory = th.fit(frame, NORMALS, **arguments)
    monkeypatch.setattr(posing, "MOST_CELLS", 1000)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 2048)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 6000)
    streamed = th.fit(tmp_path / "rows.parquet", NORMALS, **arguments)
    assert not streamed.problem.sample.source.is_in_memory
    assert_agree(streamed, in_memory, 1e-6)
