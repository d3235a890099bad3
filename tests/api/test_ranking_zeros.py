"""`compare` on amounts with exact zeros, and its short lists."""

import numpy as np
import pytest

import thetahat as th
from thetahat.families.short_lists import SHORT_LISTS

TRUTH = th.zero_adjusted("lognormal")(6, 1.3, 0.8)
COSTS = TRUTH.sample(1500, seed=1)


@pytest.mark.parametrize("costs", [COSTS, COSTS / 1e6, COSTS.round(2), COSTS.round()])
def test_many_zeros_get_families_with_a_probability_there(costs):
    result = th.compare(costs)
    assert result.ranking[0] == "zero_adjusted(lognormal)"
    assert "tweedie" in result.ranking and "exponential" not in result.ranking
    assert result.best.quantile(0.995) == pytest.approx(np.quantile(costs, 0.995), rel=0.25)


def test_a_listed_density_is_ranked_against_a_mass_only_on_a_common_measure():
    families = ["zero_adjusted(gamma)", "exponential"]
    result = th.compare(COSTS, families)
    assert result.ranking == families[:1] and "exponential" not in result
    with pytest.raises(KeyError, match="cannot be ranked"):
        result["exponential"]
    assert {*th.compare(COSTS[COSTS > 0], families).ranking} == {*families}
    assert th.compare(COSTS, families, resolution=1).ranking == families


def test_zeros_that_rounding_explains_leave_the_plain_family_first():
    x = th.exponential(0.5).sample(500, seed=0).round(1)
    assert th.compare(x, ["exponential", "zero_adjusted(exponential)"]).ranking[0] == "exponential"


def test_a_stray_zero_is_not_a_share():
    assert "tweedie" not in th.compare(np.append(COSTS[COSTS > 0][:100], 0)).ranking


def test_amounts_with_exposure_get_the_tweedie():
    assert th.compare(COSTS, exposure=np.linspace(1, 2, len(COSTS))).ranking == ["tweedie"]


@pytest.mark.parametrize("kind", SHORT_LISTS)
def test_short_lists(kind):
    flows = th.gev(0.1, 300, 80).sample(80, seed=1).round()
    assert sorted(th.compare(flows, kind)) == sorted(SHORT_LISTS[kind])
    assert th.compare(COSTS, kind).ranking[0] == "zero_adjusted(lognormal)"
