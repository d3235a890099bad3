"""Splits a regression's coordinates into those that are searched and those that are integrated out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels.lazy import cached_property
from thetahat.models.marginal.rows import unit_of
from thetahat.models.marginal.spreads import Spread
from thetahat.models.penalised_basis import symmetric_mixing, treatment_factors
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.formulas.gaussian_terms import Penalty
    from thetahat.models.objective import Evaluate
    from thetahat.models.regression import RegressionModel

INSIDE = 0.3  # a spread's coordinate that is small, and yet clear of 0


@dataclass(frozen=True, eq=False)
class Split:
    """The coordinates of one group's marginal likelihood. Only its `prior` may refer to rows.

    The model's k coordinates are `base` + `free`·β + `penalised`·(σ·v), where v is standard normal and each of its r
    entries takes the σ of its penalty. An *outer point* is β followed by the coordinates of each of the `spreads`:
    first the grouped terms', and then the penalties'.
    """

    base: Floats  # (columns,): a point of the model, with its constants
    free: Floats  # (k, f)
    is_coefficient: Bools  # (f,): the entries of β that REML integrates out
    penalised: Floats  # (k, r)
    owners: Ints  # (r,): the place of each one's penalty among the penalties
    is_smooth: Bools  # for each penalty, whether it is a smooth's
    grouped: tuple[Spread, ...] = ()
    penalties: tuple[Spread, ...] = ()
    prior: Evaluate | None = None  # the log density, at the model's points, of any prior that is not learnt

    @property
    def spreads(self) -> tuple[Spread, ...]:
        """The spreads of all the terms."""
        return self.grouped + self.penalties

    @cached_property
    def spans(self) -> list[slice]:
        """The places of each spread's coordinates in an outer point."""
        ends = np.cumsum([self.free.shape[1], *(spread.size for spread in self.spreads)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @property
    def size(self) -> int:
        """The length of an outer point."""
        return self.free.shape[1] + sum(spread.size for spread in self.spreads)

    def sigmas(self, outer: Floats) -> Floats:
        """Return the σ of each penalised direction, as (r,). It is the sinh of its penalty's coordinate."""
        return np.asarray(np.sinh(outer[self.size - len(self.penalties) :])[self.owners])

    def off_zero(self, outer: Floats) -> Floats:
        """Return the point with each spread that is 0 moved inside, where it has a gradient."""
        moved = outer.copy()
        for spread, span in zip(self.spreads, self.spans, strict=True):
            diagonal = moved[span][: spread.width]
            diagonal[diagonal == 0] = INSIDE
        return moved

    def following(self, other: Split, outer: Floats) -> tuple[Split, Floats]:
        """Return this split with its frames turned to the principal axes of another's point, and about that point."""
        spreads, coordinates = [], [np.zeros(self.free.shape[1])]
        for own, theirs, span in zip(self.spreads, other.spreads, self.spans, strict=True):
            root = np.linalg.solve(own.frame, theirs.frame @ theirs.root(outer[span]).value)
            axes = np.linalg.svd(root).U if own.size > own.width else np.eye(own.width)
            spreads.append(replace(own, frame=own.frame @ axes))
            coordinates.append(own.coordinates(np.diag(INSIDE**2 + ((axes.T @ root) ** 2).sum(axis=1))))
        grouped, penalties = tuple(spreads[: len(self.grouped)]), tuple(spreads[len(self.grouped) :])
        return replace(self, grouped=grouped, penalties=penalties), np.concatenate(coordinates)

    def point(self, outer: Floats, v: Floats | None = None) -> Floats:
        """Return the model's point, as (columns,). Without `v`, the penalised directions are at 0."""
        point = self.base.copy()
        point[: len(self.free)] += self.free @ outer[: self.free.shape[1]]
        if v is not None:
            point[: len(self.free)] += self.penalised @ (self.sigmas(outer) * v)
        return point


def split_of(model: RegressionModel, point: Floats, penalties: Sequence[Penalty], params: Sequence[str]) -> Split:
    """Return the split without its spreads, in which the penalised directions are those of the penalties' own σ.

    Args:
        model: The regression.
        point: A point of the model, which gives the constants, and `base` apart from what is penalised.
        penalties: Each must be on a parameter with a linear formula.
        params: The parameters whose unpenalised coefficients REML integrates out.
    """
    places, differences = [], []
    for each in penalties:
        first = model.layout.span(model.coordinates.free.index(each.param)).start
        places.append(first + each.places)
        differences += [first + own for own in treatment_factors(model.bases[each.param].design, each.places)]
    penalised = np.concatenate([np.zeros(0, int), *places])
    owners = np.repeat(np.arange(len(penalties)), [len(own) for own in places]).astype(int)
    units = np.array([unit_of(model, each.param, point) for each in penalties])
    base, identity = point.copy(), np.eye(model.size)
    base[penalised] = 0
    mixing = symmetric_mixing(model.size, differences)
    directions = (identity if mixing is None else mixing)[:, penalised]

    is_coefficient = np.zeros(model.size, bool)
    for a, name in enumerate(model.coordinates.free):
        is_level = name in model.shifted and model.family.main in params  # the cuts stand for an intercept
        is_coefficient[model.layout.span(a)] = is_level or name in params
    is_smooth = np.array([each.is_smooth for each in penalties], bool)
    free = np.delete(np.arange(model.size), penalised)
    return Split(base, identity[:, free], is_coefficient[free], directions / units[owners], owners, is_smooth)
