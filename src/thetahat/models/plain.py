"""The log-likelihood of a family without covariates, for every group of a sample at once."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.absent import Absent
from thetahat.data.censoring import Part
from thetahat.data.peaks import with_zeros_merged
from thetahat.families.domains import wrapped
from thetahat.families.limits import Extent, Limit
from thetahat.families.transforms import guesses
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.lazy import cached_property
from thetahat.kernels.many_points import sums_at_points
from thetahat.kernels.pieces import Piece
from thetahat.models import terms
from thetahat.models.blockwise import additive
from thetahat.models.coordinates import LINEAR_REACH, SIDES, Coordinates, coordinates_of
from thetahat.models.label_counts import gaps_that_can_close
from thetahat.models.likelihood import Likelihood
from thetahat.models.limits import limits_of
from thetahat.models.objective import Packed, packed_width
from thetahat.models.restarts import RESTARTS, scattered, shifts_of
from thetahat.models.summaries import summarised, summary_of
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.families.family import Family
    from thetahat.families.sketch import Sketch
    from thetahat.kernels.expr import Expr
    from thetahat.models.layout import Block
    from thetahat.models.problem import Problem

FEW_ROWS = 50  # up to here a likelihood that can have several peaks often does


class Summand(NamedTuple):
    """One part of the likelihood, ready to be summed."""

    kernel: Kernel  # gives the packed value, gradient and Hessian of one of the part's rows
    part: Part  # whose rows may be a frequency table, or sufficient statistics


class PlainModel(Likelihood):
    """A family whose parameters are the same in every row of a group.

    A point has a coordinate for each smooth, free parameter. Its constants are the non-smooth parameters, the fixed
    ones, and the origin and unit of each framed one.

    Args:
        family: A family of one number.
        sample: The rows.
        fixed: The values of the parameters that are held.
        hints: The user's starting values for some parameters.
        with_terms: False for a model that is only asked for starts, which spares a pass over the rows.
    """

    has_plain_peaks = True

    def __init__(
        self,
        family: Family,
        sample: Sample,
        fixed: Mapping[str, Numbers],
        hints: Mapping[str, Numbers] | None = None,
        with_terms: bool = True,
    ) -> None:
        self.family = family
        self.sample = sample
        self.fixed = fixed
        self.hints = hints
        self.n = sample.rows.n
        self.names = list(family.params)
        self.ranges = [domain.range for domain in family.params.values()]

        self.coordinates = held_by(family, fixed)
        self.size = len(self.coordinates.free)
        self.reach = self.coordinates.reach
        self.offsets = np.arange(self.size)
        self.curved = slice(None)

        self._peaks_at = _nonsmooth(family, fixed)
        self.nonsmooth = [self.names.index(name) for name in self._peaks_at]
        self.probes = [10.0 if statistic == "median" else 0.01 for statistic in self._peaks_at.values()]

        self.single_peak = family.single_peak and not terms.is_truncated(sample)
        self.is_bounded = terms.is_probability(sample)
        self.can_spike = not (family.single_peak or self.is_bounded)

        self.approachable = [limit for limit in family.limits if limit.approach]
        if not self.single_peak:
            self.is_stretched = self.reach == LINEAR_REACH
        self.edges = gaps_that_can_close(self)
        self.summands = [self._summand(part) for part in sample.parts] if with_terms else []
        self.is_summarised = family.support.whole or any("anchor" in part.rows.columns for _, part in self.summands)

    @property
    def _sketch(self) -> Sketch:
        return self.sample.typical.sketch

    # The sum.

    def _summand(self, part: Part) -> Summand:
        """Shrink a part's rows where that is possible: counts to a frequency table, others to sufficient statistics."""
        is_absent = isinstance(part.rows, Absent)
        if self.family.support.whole:
            return self._row_by_row(part if is_absent else part._replace(rows=part.rows.tallied()))
        if "threshold" in part.rows.columns and not is_absent:  # most rows are below it
            return self._row_by_row(part._replace(rows=with_zeros_merged(part.rows)))
        summary = summary_of(self.coordinates, part.kind, tuple(part.rows.columns), part.sign)
        if summary is None:
            return self._row_by_row(part)
        if is_absent:
            sums = part.rows.statistics.get(summary.statistics)
        else:
            sums = summarised(part.rows, summary.statistics, self._sketch.median)
        return self._row_by_row(part) if sums is None else Summand(summary.kernel, part._replace(rows=sums))

    def _row_by_row(self, part: Part) -> Summand:
        if part.sign < 0 and "w" in part.rows.columns and not isinstance(part.rows, Absent):
            part = Part(part.kind, part.rows.replacing(w=-part.rows.weights))  # shares the kernel of censored rows
        return Summand(_row_kernel(self.coordinates, part.kind, tuple(part.rows.columns), part.sign), part)

    @cached_property
    def _lacks_rows(self) -> bool:
        return any(isinstance(part.rows, Absent) for _, part in self.summands)

    @property
    def reads_blocks(self) -> bool:
        return self._lacks_rows

    @additive
    def sums(self, points: Floats, groups: Ints) -> Packed:
        each = [part.rows.sums(kernel, points, groups) for kernel, part in self.summands]
        return sum(each[1:], each[0]) if each else np.zeros((len(points), packed_width(self.size)))

    def barrier_sums(self, points: Floats, groups: Ints) -> Packed:
        barrier = tuple(jet(self.coordinates.log_distance_from_edges(), self.coordinates.etas))
        return self.n[groups, None] * kernel_of(barrier, self.coordinates.columns, ()).at(points)

    @additive
    def log_densities(self, points: Floats, groups: int | Ints) -> Floats:
        total, groups = np.zeros(len(points)), np.atleast_1d(groups)
        for kernel, (_, rows, _) in self.summands:
            total += sums_at_points(kernel, [*rows.columns.values()], points, rows.starts[groups], rows.ends[groups])
        return total

    def pieces(self, group: int, constants: Floats) -> list[Piece]:
        pieces = []
        for kernel, (_, rows, _) in self.summands:
            columns = np.array(
                [column[rows.starts[group] : rows.ends[group]] for column in rows.columns.values()], float
            )
            with_gradient = kernel_of(kernel.outputs[: 1 + self.size], *kernel.signature)
            pieces.append(Piece(with_gradient, columns, (), self.offsets, constants))
        return pieces

    def column_names(self, rows: Rows) -> tuple[str, ...]:
        return tuple(rows.columns)

    def summed(self, rows: Rows, outputs: tuple[Expr, ...], points: Floats, groups: Ints) -> Packed:
        return rows.sums(kernel_of(outputs, tuple(rows.columns), self.coordinates.columns), points, groups)

    def at_rows(self, rows: Rows, block: Block, points: Floats) -> tuple[Floats, dict[str, np.ndarray]]:
        return points[block.owners], {name: column[block.rows] for name, column in rows.columns.items()}

    def jacobian(self, block: Block) -> None:
        return None

    # Between points and parameters.

    @cached_property
    def frames(self) -> dict[str, tuple[Floats, Floats]]:
        """Each group's origin and unit, for each framed parameter. An end of the support starts from the data's."""
        frames = {}
        for name in self.coordinates.framed:
            side = SIDES.get(self.coordinates.domains[name].role)
            origin = self._sketch.median if side is None else self.sample.reach[side > 0]
            frames[name] = origin, self._sketch.spread
        return frames

    @cached_property
    def blank_points(self) -> Floats:
        """For each group, a point with its constants in place and its coordinates at 0."""
        constants: list[Numbers] = [self._statistic(statistic) for statistic in self._peaks_at.values()]
        constants += self.fixed.values()
        for frame in self.frames.values():
            constants += frame
        points = np.zeros((len(self.n), self.size + len(constants)))
        for column, values in enumerate(constants, self.size):
            points[:, column] = values
        return points

    def point_of(self, params: Mapping[str, Numbers]) -> Floats:
        """Return each group's point at which the family's own parameters have these values."""
        coordinates, form = self.coordinates, self.coordinates.form
        working = form.from_own(**params) if form else params.values()
        values = dict(zip(coordinates.domains, working, strict=True))
        points = self.blank_points.copy()
        for column, name in enumerate(coordinates.free):
            points[:, column] = coordinates.coordinate(name, values, self.frames)
        return points

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        values, jacobian = self.coordinates.report(points)
        for at, allowed in enumerate(self.ranges):
            if allowed.circular:
                values[:, at] = wrapped(values[:, at])
        return values, jacobian

    def values(self, points: Floats) -> Floats:
        return self.coordinates.values(points)

    def hessians(self, points: Floats) -> Floats:
        return self.coordinates.hessians(points)

    def log_stretch(self, points: Floats) -> float:
        return 0.0

    def at_level(self, points: Floats) -> Floats:
        return points

    def resting(self, values: Floats, jacobian: Floats) -> tuple[Floats, Bools]:
        values, is_at_rest = values.copy(), np.zeros(values.shape, bool)
        for at, domain in enumerate(self.family.params.values()):
            if domain.role in SIDES:  # it rests against the data, where its coordinate no longer moves it
                is_at_rest[:, at] = abs(jacobian[:, at]).max(axis=1, initial=0) < 1e-6 * self._sketch.spread.max()
            for end in domain.range.closed:
                is_near = abs(values[:, at] - end) < 1e-9
                values[is_near, at] = end
                is_at_rest[is_near, at] = True
        return values, is_at_rest

    # Starts.

    @cached_property
    def all_starts(self) -> Floats:
        """The family's guesses and then the user's, for every group, as (starts, groups, columns)."""
        guessed = [dict(zip(self.names, guess, strict=True)) for guess in guesses(self.family, self._sketch)]
        if self.hints:
            guessed.append(self._hinted(guessed[0], self.hints))
        starts = np.array([self.point_of(params) for params in guessed])
        free = starts[..., : self.size]
        free[~np.isfinite(free)] = 0
        return starts

    def _hinted(self, guess: Mapping[str, Numbers], hints: Mapping[str, Numbers]) -> dict[str, Numbers]:
        """Return a guess with the hints in it, which may be of the parameters of the family's form."""
        form = self.family.form
        if form is None or hints.keys() <= set(self.names):
            return {**guess, **hints}
        working = dict(zip(form.params, form.from_own(**guess), strict=True))
        return dict(zip(self.names, form.to_own(**{**working, **hints}), strict=True))

    def starts(self, groups: Ints) -> Floats:
        return self.all_starts.take(groups, axis=1)

    def needs_restarts(self, groups: Ints) -> Bools:
        has_few_rows = (self.sample.rows.sizes[groups] <= FEW_ROWS) | (self.n[groups] <= FEW_ROWS)
        return has_few_rows | bool(self.fixed)

    def restarts(self, groups: Ints) -> Floats:
        """Return starts scattered about the first one, with locations at quantiles of the data."""
        starts = np.repeat(self.all_starts[:1, groups], RESTARTS, axis=0)
        for column, name in enumerate(self.coordinates.free):
            domain, shares = self.coordinates.domains[name], scattered(column)
            if domain.role == "location":
                origin, unit = (values[groups] for values in self.frames[name])
                starts[..., column] = [(self._sketch.quantile(p)[groups] - origin) / unit for p in shares]
            else:
                starts[..., column] += shifts_of(domain, shares)[:, None]
        return starts

    # Non-smooth parameters.

    def _statistic(self, statistic: str) -> Floats:
        """Return each group's "min", "max" or "median"."""
        if statistic != "median":
            lowest, highest = self.sample.reach
            return highest if statistic == "max" else lowest
        medians = self.sample.typical.medians()
        return self.stream.medians(medians, self.n) if self.reads_blocks else medians

    def nonsmooth_units(self, groups: Ints) -> Floats | None:
        return None if self.sample.is_complete or not self.nonsmooth else self._sketch.sd[groups]

    def nonsmooth_se(self, points: Floats, groups: Ints) -> Floats:
        """Return errors from the likelihood's slope at an end of the support, or the scores' variance at a kink."""
        slope, variance = np.hsplit(self._nonsmooth_scores(points, groups), 2)
        return np.maximum(slope**2, variance) ** -0.5

    @additive
    def _nonsmooth_scores(self, points: Floats, groups: Ints) -> Floats:
        """Return the sums of the non-smooth parameters' scores, and then of their squares."""
        total = np.zeros((len(points), 2 * len(self.nonsmooth)))
        for kind, rows, sign in self.sample.parts:
            columns = tuple(rows.columns)
            value = self.coordinates.log_probability(kind, columns)
            scores = [derivative(value, self.coordinates.params[at]) for at in self.nonsmooth]
            squares = [score * score for score in scores]
            total += self.summed(rows, terms.weighted(scores + squares, columns, sign), points, groups)
        return total

    # Related models.

    def thinned(self) -> PlainModel | None:
        if self.reads_blocks:
            thin = PlainModel(self.family, self.sample.subsample, self.fixed, self.hints)
            thin.frames, thin.blank_points = self.frames, self.blank_points
            return thin
        if not any(part.rows.is_large for _, part in self.summands):
            return None
        starts = self.all_starts  # worked out once, with the frames, for both models
        thin = copy.copy(self)
        thin.all_starts = starts
        thin.summands = [self._thinned(summand) for summand in self.summands]
        return thin

    def _thinned(self, summand: Summand) -> Summand:
        part = summand.part
        return self._row_by_row(part._replace(rows=part.rows.thinned())) if part.rows.is_large else summand

    def limits(self) -> Iterator[tuple[Limit, PlainModel]]:
        for limit, fixed in limits_of(self.family, self.fixed, self.coordinates.free):
            if limit.family.allows(self.sample.rows.columns):
                yield limit, PlainModel(limit.family, self.sample, fixed)

    @cached_property
    def _extent(self) -> Extent:
        rows = self.sample.typical
        lightest = np.minimum(rows.range_of("w")[0], 1) if "w" in rows.columns else 1
        return Extent(*self.sample.reach, self.n / lightest)

    def distances_to_limits(self, points: Floats, groups: Ints) -> list[Floats]:
        extent, params = Extent(*(each[groups] for each in self._extent)), self.values(points).T
        return [limit.approach.distance(extent, *params) for limit in self.approachable if limit.approach]

    def near_limit(self, limit: Limit, theirs: Mapping[str, Floats], distance: float) -> Floats:
        assert limit.approach
        params = limit.approach.path(self._extent, distance, *theirs.values())
        return self.point_of(dict(zip(self.names, params, strict=True)))

    def identity(self) -> Hashable | None:
        if self.hints or any(np.ndim(value) for value in self.fixed.values()):
            return None
        return self.family, id(self.sample), tuple((name, float(value)) for name, value in self.fixed.items())

    def recipe(self) -> PlainRecipe:
        return PlainRecipe(self.family, self.fixed, self.hints)


@dataclass(frozen=True, eq=False)
class PlainRecipe:
    """The `Recipe` of a `PlainModel`."""

    family: Family
    fixed: Mapping[str, Numbers]
    hints: Mapping[str, Numbers] | None

    def __call__(self, block: Problem, groups: Ints | None = None, /) -> PlainModel:
        return PlainModel(self.family, block.sample, self.fixed, self.hints)


def held_by(family: Family, fixed: Mapping[str, Numbers]) -> Coordinates:
    """Return the coordinates in which the non-smooth parameters, and then the fixed ones, are constants."""
    return coordinates_of(family, (*_nonsmooth(family, fixed), *fixed))


def _nonsmooth(family: Family, fixed: Mapping[str, Numbers]) -> dict[str, str]:
    """Return for each free, non-smooth parameter the statistic at which the likelihood of complete data peaks."""
    return {name: domain.corner for name, domain in family.params.items() if domain.corner and name not in fixed}


@cache
def _row_kernel(coordinates: Coordinates, kind: str, columns: tuple[str, ...], sign: int) -> Kernel:
    value = coordinates.log_probability(kind, columns)
    return kernel_of(terms.weighted(jet(value, coordinates.etas), columns, sign), columns, coordinates.columns)
