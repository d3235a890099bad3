"""The part that each of a model's coordinates plays in a search with learnt strengths."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.penalised_basis import symmetric_mixing, treatment_factors
from thetahat.models.penalties import RIDGE, SMOOTH
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.penalties import ShrunkTerm


@dataclass(frozen=True, eq=False)
class Roles:
    """The part that each of a model's coordinates plays. Each array has places in a point.

    Attributes:
        blocks: For each strength, the span of its coordinates among `penalised`.
        is_smooth: For each block, whether it is a smooth's.
        owners: For each shrunk term, its place among the blocks.
        penalised: Those that have a learnt prior, block by block.
        nuisance: Those of dispersions without a formula, such as log sd. Their estimates must allow for what the
            coefficients have fitted, as N − 1 does.
        flat: The other coefficients.
        modelled: The names of the dispersions that have a formula.
        sides: For every coordinate, which of those it belongs to, counting from 1, or else 0.
        mixing: The symmetric matrix that takes the search's coordinates to the model's, or None if they are the same.
    """

    blocks: list[slice]
    is_smooth: Bools
    owners: Ints
    penalised: Ints
    nuisance: Ints
    flat: Ints
    modelled: tuple[str, ...]
    sides: Ints
    mixing: Floats | None

    @property
    def coefficients(self) -> Ints:
        """The flat coordinates, and then the penalised ones."""
        return np.concatenate([self.flat, self.penalised])

    def model_points(self, points: Floats) -> Floats:
        """Return the model's points, given the search's."""
        if self.mixing is None:
            return points
        size = len(self.mixing)
        return np.concatenate([points[..., :size] @ self.mixing, points[..., size:]], axis=-1)

    def mixed(self, matrices: Floats) -> Floats:
        """Take covariances from the search's coordinates to the model's, or Hessians the other way."""
        return matrices if self.mixing is None else self.mixing @ matrices @ self.mixing

    def search_gradients(self, gradients: Floats) -> Floats:
        """Take gradients from the model's coordinates to the search's."""
        return gradients if self.mixing is None else gradients @ self.mixing


def roles_of(model: Likelihood, terms: list[ShrunkTerm]) -> Roles:
    """Return the roles of a model's coordinates."""
    offsets = dict(zip(model.coordinates.free, model.offsets.tolist(), strict=True))
    sets = _sharing_a_strength(model, terms)
    places = [[offsets[terms[at].param] + terms[at].penalised for at in own] for own in sets]
    penalised = np.concatenate([each for own in places for each in own])
    ends = np.cumsum([0, *(sum(map(len, own)) for own in places)]).tolist()
    owners = np.empty(len(terms), int)
    for block, own in enumerate(sets):
        owners[own] = block

    dispersions = [name for name in offsets if _is_dispersion(model.family, name)]
    nuisance = np.array([offsets[name] for name in dispersions if name not in model.bases], int)
    flat = np.setdiff1d(np.arange(model.size), np.concatenate([penalised, nuisance]))
    modelled = tuple(name for name in dispersions if name in model.bases)
    sides = np.zeros(model.size, int)
    for side, name in enumerate(modelled, 1):
        sides[offsets[name] : offsets[name] + model.bases[name].size] = side
    differences = [np.array(own) for own in places]
    for term in (term for term in terms if term.kind == RIDGE):
        factors = treatment_factors(model.bases[term.param].design, term.penalised)
        differences += [offsets[term.param] + own for own in factors]

    blocks = list(map(slice, ends[:-1], ends[1:]))
    is_smooth = np.array([terms[own[0]].kind == SMOOTH for own in sets])
    return Roles(
        blocks, is_smooth, owners, penalised, nuisance, flat, modelled, sides, symmetric_mixing(model.size, differences)
    )


def _is_dispersion(family: Family, name: str) -> bool:
    """Return whether a parameter sets the spread or the shape of the rows, and not where they lie."""
    centres = {family.main}
    if (components := family.components) is not None:
        centres = {*components.weights, *(components.title(own.main, j) for j, own in enumerate(components.families))}
    return family.levels is None and name in family.working and name not in centres


def _sharing_a_strength(model: Likelihood, terms: list[ShrunkTerm]) -> list[list[int]]:
    """Return the terms in sets that have one strength. Only a ridge on the same columns of every label is not alone."""
    sets: dict[object, list[int]] = {}
    for at, term in enumerate(terms):
        is_of_a_label = term.kind == RIDGE and model.family.levels is not None and not model.family.cuts
        columns = tuple(model.bases[term.param].design.names[place] for place in term.penalised)
        sets.setdefault(columns if is_of_a_label else at, []).append(at)
    labels = len(model.family.levels or ())
    return [part for own in sets.values() for part in ([own] if len(own) == labels - 1 else ([at] for at in own))]
