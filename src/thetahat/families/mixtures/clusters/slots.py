"""The parameters that a fit of a mixture of normals or t's reports, and the part that each one plays."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from thetahat.families.mixtures.components import WEIGHT, Components

if TYPE_CHECKING:
    from thetahat.families.structures.base import Structure
    from thetahat.typing import Ints

Role: TypeAlias = Literal["weights", "means", "covs", "df"]  # what a parameter does, whatever its family calls it

ROLES: dict[str, Role] = {
    WEIGHT: "weights",
    "df": "df",
    "mean": "means",
    "loc": "means",
    "cov": "covs",
    "scatter": "covs",
    "sd": "covs",
}


class Slot(NamedTuple):
    """One reported parameter."""

    title: str  # such as "mean_2"
    role: str  # a `Role`, or the name of one of the structure's own parameters
    component: int  # 0 if it is shared
    shape: tuple[int, ...]

    @property
    def entries(self) -> tuple[Ints, ...]:
        """The index that takes its distinct entries from one value. A covariance counts by its lower triangle."""
        return np.tril_indices(self.shape[0]) if self.role == "covs" else ()

    @property
    def size(self) -> int:
        """The number of its distinct entries."""
        return self.shape[0] * (self.shape[0] + 1) // 2 if self.role == "covs" else int(np.prod(self.shape))


def slots_of(components: Components | None, structure: Structure | None, width: int) -> list[Slot]:
    """Return a mixture's parameters. A structure's own follow their matrix, and are shared if it is."""
    assert components is not None
    names = [WEIGHT, *components.families[0].params]
    shapes = {name: {"means": (width,), "covs": (width, width)}.get(ROLES[name], ()) for name in names}
    if structure is not None:
        shapes |= structure.extra_shapes(width)
        if names[-1] in components.shared:
            components = replace(components, shared=components.shared + structure.extras)

    own = [(name, j) for j in range(len(components)) for name in shapes if name not in components.shared]
    shared = [(name, 0) for name in components.shared]
    return [Slot(components.title(name, j), ROLES.get(name, name), j, shapes[name]) for name, j in own + shared]
