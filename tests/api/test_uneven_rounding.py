"""`compare` on rounded values that keep to no single grid. The Laplace wins on ties unless the rounding is found."""

import numpy as np
import pytest

import thetahat as th

FAMILIES = ["normal", "laplace"]


def with_extra_digits(rng):
    return np.append(rng.normal(7.4, 0.1, 450).round(1), rng.normal(7.4, 0.1, 50).round(2))


def logarithms(rng):
    return np.log(rng.normal(74, 1, 500).round())


@pytest.mark.parametrize(("draw", "sd"), [(with_extra_digits, 0.1), (logarithms, 1 / 74)])
def test_heaps_show_the_step(draw, sd):
    for seed in range(4):
        best = th.compare(draw(np.random.default_rng(seed)), FAMILIES).best
        assert best.family.name == "normal"
        assert best.params["sd"] == pytest.approx(sd, rel=0.12)


@pytest.mark.parametrize("digits", [3, 15])
def test_each_group_is_ranked_as_it_would_be_alone(digits):
    rng = np.random.default_rng(0)
    groups = [
        rng.normal(7.4, 0.1, 500).round(1),
        rng.normal(170, 1, 500).round(),
        rng.normal(2, 0.1, 500).round(digits),
    ]
    y, g = np.append(np.nan, groups), np.append(0, np.repeat([0, 1, 2], 500))
    order = rng.permutation(len(y))
    together = th.compare({"y": y[order], "g": g[order]}, FAMILIES, y="y", by="g", missing="drop")
    alone = [th.compare(values, FAMILIES) for values in groups]
    assert [each.ranking[0] for each in alone] == ["normal"] * 3
    assert "its own step" in " ".join(str(together).split())
    assert list(together.to_frame().reset_index().query("rank == 1").family) == ["normal"] * 3
    ends = together.interval(lambda d: d.quantile(0.9))
    expected = [tuple(each.interval(lambda d: d.quantile(0.9))) for each in alone]
    np.testing.assert_allclose(np.transpose([ends.low, ends.high]), expected, rtol=1e-4)


def test_a_floor_and_a_ceiling_are_not_rounding():
    values = np.clip(np.random.default_rng(0).normal(50, 60, 300), 1, 100)
    assert th.compare(values, FAMILIES)["normal"].loglik == pytest.approx(th.fit(values).loglik)


@pytest.mark.parametrize(("sd", "is_of_counts"), [(8.5, False), (13, True)])
def test_counts_are_preferred_only_if_they_vary_like_counts(sd, is_of_counts):
    values = th.normal(170, sd).quantile((np.arange(30) + 0.5) / 30).round()
    assert th.compare(values).best.family.support.whole == is_of_counts
