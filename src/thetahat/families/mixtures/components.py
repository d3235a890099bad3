"""What a mixture is made of, and what its parameters are called. Mixtures of numbers and of vectors share this."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from thetahat.errors import DataError
from thetahat.families.domains import FRACTION, SUM_TOLERANCE, Domain

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.typing import Numbers

Value = TypeVar("Value")

WEIGHT = "weight"
WHOLE = replace(FRACTION, range=replace(FRACTION.range, closed=(1,)))  # the weight of a lone component


@dataclass(frozen=True)
class Components:
    """The components of a mixture, which a mixture declares as `Family.components`.

    Components are counted from 0 here, and from 1 in the names that users see.

    Attributes:
        families: The family of each component.
        shared: The parameters that have one value in all the components that have them.
    """

    families: tuple[Family, ...]
    shared: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.families)

    @property
    def text(self) -> str:
        """The mixture's name, such as "mixture(normal, 2)", from which it can be made again."""
        words = []
        for family, run in groupby(self.families):
            count = len(list(run))
            words += [family.name, str(count)] if count > 1 or len(self) == 1 else [family.name]
        if self.shared:
            words.append(f"shared=[{', '.join(self.shared)}]")
        return f"mixture({', '.join(words)})"

    @property
    def weights(self) -> tuple[str, ...]:
        """The names of the weights."""
        return tuple(self.title(WEIGHT, j) for j in range(len(self)))

    def title(self, name: str, component: int) -> str:
        """Return what a component's parameter is called in the mixture: "sd_2", or "sd" if it is shared."""
        return name if name in self.shared else f"{name}_{component + 1}"

    def stands_for(self, name: str, known: Collection[str]) -> list[str]:
        """Return the `known` parameters or their coefficients that a name without a number means, or else the name."""
        parameter, colon, term = name.partition(":")
        titles = [f"{parameter}_{j + 1}" for j in range(len(self))]
        return [title + colon + term for title in titles if title in known] or [name]

    def check_weights(self, params: Mapping[str, Numbers]) -> None:
        """Refuse the parameters of a distribution if its weights do not sum to 1."""
        total = np.asarray(sum(params[name] for name in self.weights))
        if np.any(abs(total - 1) > SUM_TOLERANCE):
            raise DataError(f"The weights of {self.text} sum to {total.flat[abs(total - 1).argmax()]:g}, not to 1.")

    def owner(self, title: str) -> tuple[str, int | None]:
        """Return a parameter's or a coefficient's name without its number, and its component, or None if it has none.

        For example "mean_2:x" gives ("mean:x", 1).
        """
        parameter, colon, term = title.partition(":")
        name, _, number = parameter.rpartition("_")
        if parameter in self.shared or not (number.isdecimal() and 1 <= int(number) <= len(self)):
            return title, None
        family = self.families[int(number) - 1]
        is_own = name == WEIGHT or name in family.params or name in family.working
        return (name + colon + term, int(number) - 1) if is_own else (title, None)

    def domains(self, of_each: list[Mapping[str, Domain]] | None = None) -> dict[str, Domain]:
        """Return the mixture's parameters: each component's weight and then its own, and last the shared ones.

        `of_each` has each component's parameters, if they are not those of its family.
        """
        numbered: dict[str, Domain] = {}
        shared: dict[str, Domain] = {}
        for j, params in enumerate(of_each or [family.params for family in self.families]):
            numbered[self.title(WEIGHT, j)] = FRACTION if len(self) > 1 else WHOLE
            for name, domain in params.items():
                (shared if name in self.shared else numbered)[self.title(name, j)] = domain
        return numbered | shared

    def params_of(self, component: int, params: Mapping[str, Value]) -> dict[str, Value]:
        """Return one component's parameters, under its family's names, from the mixture's."""
        return {name: params[self.title(name, component)] for name in self.families[component].params}

    def exchangeable(self, settings: Mapping[str, object] | None = None) -> list[list[int]]:
        """Return the sets of components that could swap places without changing the model.

        They have one family, and agree in `settings`, which maps parameters to fixed values, formulas or priors.
        """
        sets: dict[tuple[Family, str], list[int]] = {}
        for j, family in enumerate(self.families):
            owned = ((self.owner(title), setting) for title, setting in (settings or {}).items())
            own = sorted((name, repr(setting)) for (name, owner), setting in owned if owner == j)
            sets.setdefault((family, repr(own)), []).append(j)
        return list(sets.values())

    def only(self, kept: Collection[int]) -> Components:
        """Return the mixture of just these components."""
        return self.of_families(tuple(family for j, family in enumerate(self.families) if j in kept))

    def of_families(self, families: tuple[Family, ...]) -> Components:
        """Return a mixture of other families, which shares those of the shared parameters that they have."""
        shared = tuple(name for name in self.shared if any(name in family.params for family in families))
        return replace(self, families=families, shared=shared)
