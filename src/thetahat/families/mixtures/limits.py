"""The mixtures that another tends to: as a weight falls to 0, or as one component tends to a limit of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from thetahat.families.limits import Limit, Rule
from thetahat.families.mixtures.components import WEIGHT, Components

if TYPE_CHECKING:
    from thetahat.families.family import Family

Maker: TypeAlias = Callable[[Components], "Family"]  # `mixing.mixture_of`


def without(components: Components, kept: Collection[int], maker: Maker) -> Limit:
    """Return the limit in which only the `kept` components have any weight. The others' parameters are NaN."""
    smaller, places = components.only(kept), sorted(kept)
    rules: dict[str, Rule] = {}
    for j, family in enumerate(components.families):
        for name in dict.fromkeys([WEIGHT, *family.params, *family.working]):
            if j in kept:
                rules[components.title(name, j)] = smaller.title(name, places.index(j))
            else:
                rules.setdefault(components.title(name, j), 0.0 if name == WEIGHT else np.nan)
    limit = Limit(maker(smaller), None, None, **rules)
    limit.vanishing = frozenset(name for name, rule in rules.items() if not isinstance(rule, str))
    return limit


class Limits(Sequence[Limit]):
    """A mixture's limits, which are made on first use, since each is a mixture with limits of its own."""

    def __init__(self, components: Components, maker: Maker) -> None:
        self._components, self._maker = components, maker

    @cached_property
    def _listed(self) -> list[Limit]:
        return list(_limits_of(self._components, self._maker))

    def __len__(self) -> int:
        return len(self._listed)

    def __getitem__(self, index: int) -> Limit:  # type: ignore[override]
        return self._listed[index]


def _limits_of(components: Components, maker: Maker) -> Iterator[Limit]:
    """Yield the limits without one component, and then those in which one component is at a limit of its family."""
    count = len(components)
    for dropped in reversed(range(count) if count > 1 else ()):
        yield without(components, set(range(count)) - {dropped}, maker)
    for j, family in enumerate(components.families):
        for limit in family.limits:
            keeps_shared = all(limit.params.get(name, name) == name for name in components.shared)
            gains_shared = any(name in limit.family.params and name not in family.params for name in components.shared)
            if keeps_shared and not gains_shared:
                yield _with_component_at(components, j, limit, maker)


def _with_component_at(components: Components, component: int, limit: Limit, maker: Maker) -> Limit:
    families = list(components.families)
    families[component] = limit.family
    other = components.of_families(tuple(families))
    theirs = maker(other)

    def their_title(name: str) -> str:
        return other.title(name, component)

    rules: dict[str, Rule] = {name: name for name in theirs.params | theirs.working}
    rules = {name: rule for name, rule in rules.items() if components.owner(name)[1] != component}
    rules[components.weights[component]] = components.weights[component]
    places = [list(theirs.params).index(their_title(name)) for name in limit.family.params]
    for name, rule in limit.params.items():
        if isinstance(rule, str):
            rule = their_title(rule)
        elif callable(rule):
            rule = partial(_of_component, rule, places)
        rules[components.title(name, component)] = rule
    holding = {their_title(name): value for name, value in limit.holding.items()}
    shapes = {components.title(name, component): their_title(heir) for name, heir in limit.shapes.items()}
    return Limit(theirs, holding, shapes, **rules)


def _of_component(rule: Callable[..., np.ndarray], places: Sequence[int], *params: np.ndarray) -> np.ndarray:
    """Apply a component's rule to its own among a mixture's parameters."""
    return rule(*(params[place] for place in places))
