"""The fixed order of a mixture's components: by their medians, among those that could swap places."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.domains import wrapped
from thetahat.families.parametric import Parametric

if TYPE_CHECKING:
    from thetahat.families.mixtures.components import Components
    from thetahat.typing import Floats, Ints

TIE = 1e-9  # medians that differ by this share of an interquartile range are equal


def order_of(components: Components, sets: Sequence[Sequence[int]], arguments: Mapping[str, Floats]) -> Ints:
    """Return for each of P mixtures the component that belongs in each place, as (P, components).

    Equal medians are ordered by the mean of counts, and by the upper quartile of measurements.

    Args:
        components: Of the mixture.
        sets: The components that may swap places, from `Components.exchangeable`.
        arguments: The mixtures' parameters and known arguments, each of shape (P,).
    """
    count = len(arguments[components.weights[0]])
    order = np.tile(np.arange(len(components)), (count, 1))
    for members in (np.array(each) for each in sets if len(each) > 1):
        family = components.families[members[0]]
        params = {
            name: np.column_stack([arguments[components.title(name, j)] for j in members]) for name in family.params
        }
        known = {name: arguments[name][:, None] for name in family.known}
        order[:, members] = members[np.lexsort(_keys(Parametric(family, params | known))[::-1], axis=1)]
    return order


def _keys(each: Parametric) -> list[Floats]:
    """Return what sorts an array (P, members) of distributions along its rows, the foremost key first."""
    family = each.family
    if family.support.circular:
        return [wrapped(each.arguments["loc"])]
    if family.tails is None:  # a user's family without a median
        return [each.arguments[name] for name in sorted(family.params, key=lambda name: name != family.main)]
    median = each.inverse_cdf(np.full(each.shape, 0.5))
    if each.discrete:
        return [median, each.first_moment()]
    upper_quartile = each.inverse_cdf(np.full(each.shape, 0.75))
    step = TIE * (upper_quartile - median).min(axis=1, keepdims=True)
    return [np.where(step > 0, np.round((median - median[:, :1]) / step), median), upper_quartile]
