"""`Likelihood`: an objective that is a log-likelihood summed over rows, which is what inference asks for."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from thetahat.models import terms
from thetahat.models.label_counts import lacking_labels
from thetahat.models.objective import Objective, Packed
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.data.source import Passes
    from thetahat.families.domains import Range
    from thetahat.families.family import Family
    from thetahat.families.limits import Limit
    from thetahat.kernels.expr import Expr
    from thetahat.kernels.pieces import Piece
    from thetahat.models.basis import Basis
    from thetahat.models.coordinates import Coordinates
    from thetahat.models.layout import Block
    from thetahat.models.problem import Problem

T = TypeVar("T")


class Recipe(Protocol):
    """Makes a model again for other rows, in the same coordinates. It holds no rows, so it can be sent to a worker."""

    def __call__(self, block: Problem, groups: Ints | None = None, /) -> Likelihood:
        """Return the model of a block's rows. `groups` are the groups that the block has, if not all."""


class Likelihood(Objective):
    """The log-likelihood of a family of one number, for every group of a sample at once.

    Each row's term depends on a few *row coordinates*, one for each free parameter, which `coordinates` defines. In a
    `PlainModel` they are the model's own coordinates. In a `RegressionModel` some are linear predictors, each made of
    many of the model's coordinates. The methods here hide that difference, so that sandwich errors, bias corrections
    and priors are written once for both.

    Shapes below use P points, k = `size` coordinates and q row coordinates.
    """

    family: Family
    sample: Sample
    fixed: Mapping[str, Numbers]  # the parameters that the user holds, each a number or one for each group
    coordinates: Coordinates
    ranges: list[Range]  # of the reported parameters
    offsets: Ints  # (q,): the place of each row coordinate's first coordinate in a point
    curved: slice | list[int]  # the places in `names` of the parameters that are not linear in the coordinates
    shifted: tuple[str, ...] = ()  # the cuts, where they are linear in the main formula's coordinates too

    # By the name of the parameter that has the formula. A plain model has none.
    links: Mapping[str, str] = MappingProxyType({})
    bases: Mapping[str, Basis] = MappingProxyType({})  # of linear formulas
    curves: Mapping[str, Expr] = MappingProxyType({})  # nonlinear formulas

    @property
    def is_smooth(self) -> bool:
        """Whether the likelihood has no corner in a free parameter, as profiles and corrections for bias need."""
        return all(name in self.fixed for name, domain in self.family.params.items() if domain.corner)

    def titles(self, name: str) -> list[str]:
        """Return the reported names that stand for a parameter: its coefficients' if it has a linear formula."""
        if name not in self.bases:
            return [name]
        return [f"{name}:{term}" for term in self.bases[name].design.names]

    # From coordinates to reported parameters.

    @abstractmethod
    def values(self, points: Floats) -> Floats:
        """Return the reported parameters, as (P, names). Unlike `report`, this leaves angles unwrapped."""

    @abstractmethod
    def hessians(self, points: Floats) -> Floats:
        """Return the Hessians of the `curved` parameters in the coordinates at `offsets`, as (P, curved, q, q)."""

    @abstractmethod
    def log_stretch(self, points: Floats) -> Numbers:
        """Return the log determinant of the Jacobian of the linear formulas' coefficients in their coordinates."""

    @abstractmethod
    def at_level(self, points: Floats) -> Floats:
        """Return `coordinates.columns` at each point. Only parameters without a linear formula are right there."""

    # Row by row.

    @abstractmethod
    def column_names(self, rows: Rows) -> tuple[str, ...]:
        """Return the names of the data columns that a formula for one of these rows may use."""

    @abstractmethod
    def summed(self, rows: Rows, outputs: tuple[Expr, ...], points: Floats, groups: Ints) -> Packed:
        """Return the like of `sums` for other rows, with `outputs` for a row's value, gradient and Hessian."""

    @abstractmethod
    def at_rows(self, rows: Rows, block: Block, points: Floats) -> tuple[Floats, dict[str, np.ndarray]]:
        """Return the `coordinates.columns` of each row of a block, as (rows, columns), and its data by name."""

    @abstractmethod
    def jacobian(self, block: Block) -> Floats | None:
        """Return the Jacobian of the row coordinates in the model's, as (rows, q, k), or None if they are the same."""

    # For samplers, which need no Hessian.

    @abstractmethod
    def log_densities(self, points: Floats, groups: int | Ints) -> Floats:
        """Return the log-likelihood alone, at many points of one group, or at equally many of each group in turn."""

    @abstractmethod
    def pieces(self, group: int, constants: Floats) -> list[Piece]:
        """Return one group's log-likelihood at points that have these constants. The model must not read blocks."""

    # Related models.

    @abstractmethod
    def thinned(self) -> Likelihood | None:
        """Return the model of a weighted subsample, in the same coordinates, or None if there are few rows."""

    @abstractmethod
    def limits(self) -> Iterator[tuple[Limit, Likelihood]]:
        """Yield each limiting family that can be reached, with its model of the same data."""

    @abstractmethod
    def recipe(self) -> Recipe:
        """Return what makes this model again for other rows."""

    @property
    def mixture(self) -> Likelihood | None:
        return None if self.family.components is None else self

    def causes(self, groups: Ints) -> np.ndarray:
        if self.family.levels is not None:
            return lacking_labels(self, groups)
        return terms.causes(self.sample, groups)

    # Rows that are not in memory.

    @property
    def stream(self) -> Passes:
        """The passes over the blocks of rows. Raises `RowsNeeded` if they are gone."""
        passes = self.sample.source.passes()
        assert passes is not None
        return passes

    @property
    def reads_blocks(self) -> bool:
        """Whether each evaluation takes a pass over rows that are not in memory."""
        return self.sample.is_absent

    def apart(self, groups: Ints) -> Bools | None:
        return self.stream.is_small[groups] if self.reads_blocks else None

    def where_they_lie(self, function: Callable[[Likelihood, Ints], T], groups: Ints) -> list[T]:
        return self.stream.each_bucket(partial(_on_bucket, self.recipe(), function), groups)


def _on_bucket(recipe: Recipe, function: Callable[[Likelihood, Ints], T], bucket: Problem, groups: Ints) -> T:
    return function(recipe(bucket, groups), groups)
