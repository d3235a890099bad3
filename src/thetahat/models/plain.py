"""The log-likelihood of a family without covariates, for every group of a sample at once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.data.absent import Absent
from thetahat.data.censoring import Part
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.families.domains import wrapped
from thetahat.families.family import Family, Limit
from thetahat.families.sketch import Sketch
from thetahat.families.transforms import guesses
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.expr import Expr
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.lazy import cached_property
from thetahat.models import terms
from thetahat.models.blockwise import additive
from thetahat.models.coordinates import SIDES, Coordinates, coordinates_of
from thetahat.models.layout import Block
from thetahat.models.likelihood import Likelihood
from thetahat.models.limits import limits_of
from thetahat.models.summaries import summarised, summary_of

RESTARTS = 12
FEW_ROWS = 50  # up to here a likelihood that can have several peaks often does


def scattered(column: int) -> np.ndarray:
    """For each restart a share between 0 and 1, spread evenly, and unrelated from column to column."""
    return (0.5 + np.arange(1, RESTARTS + 1) * np.sqrt((2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)[column % 11])) % 1


class PlainModel(Likelihood):
    def __init__(
        self,
        family: Family,
        sample: Sample,
        fixed: Mapping[str, Any],
        hints: Mapping[str, float] | None = None,
        with_terms: bool = True,
    ) -> None:
        self.family, self.sample, self.fixed, self.hints = family, sample, fixed, hints
        self.single_peak = family.single_peak and all(part.sign > 0 for part in sample.parts)
        self.is_bounded = terms.is_probability(sample)
        self.can_spike = not (family.single_peak or self.is_bounded)
        self.names, self.n = list(family.params), sample.rows.n
        nonsmooth = {name: d.corner for name, d in family.params.items() if d.corner and name not in fixed}
        self.coordinates, self._corners = held_by(family, fixed), list(nonsmooth.values())
        self.size, self.reach = len(self.coordinates.free), self.coordinates.reach
        self.nonsmooth = [self.names.index(name) for name in nonsmooth]  # held too, in the columns after the free ones
        self.ranges, self.offsets = [d.range for d in family.params.values()], np.arange(self.size)
        self.curved = slice(None)
        self.probes = [10.0 if statistic == "median" else 0.01 for statistic in nonsmooth.values()]
        self._terms = [self._term(part) for part in sample.parts if with_terms]
        self.is_summarised = family.support.whole or any("anchor" in part.rows.columns for _, part in self._terms)

    def recipe(self) -> Callable:
        return partial(_of_block, self.family, self.fixed, self.hints)

    @cached_property
    def reads_blocks(self) -> bool:
        return any(isinstance(part.rows, Absent) for _, part in self._terms)

    @property
    def _sketch(self) -> Sketch:
        return self.sample.typical.sketch

    @cached_property
    def frames(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {name: self._frame(name) for name in self.coordinates.framed}

    @cached_property
    def _blank(self) -> np.ndarray:
        """For each group, a point with its constants in place."""
        constants = [*map(self._corner, self._corners), *self.fixed.values(), *sum(self.frames.values(), ())]
        blank = np.zeros((len(self.n), self.size + len(constants)))
        for column, values in enumerate(constants, self.size):
            blank[:, column] = values
        return blank

    def _frame(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        side = SIDES.get(self.coordinates.domains[name].role)
        return self._sketch.median if side is None else self.sample.reach[side > 0], self._sketch.spread

    def _corner(self, statistic: str) -> np.ndarray:
        if statistic != "median":
            return self.sample.reach[statistic == "max"]
        medians = self.sample.typical.medians()
        return self.stream.medians(medians, self.n) if self.reads_blocks else medians

    def _term(self, part: Part) -> tuple[Kernel, Part]:
        """Shrinks the rows where it can: counts to a frequency table, others to sufficient statistics."""
        is_absent = isinstance(part.rows, Absent)
        if self.family.support.whole:
            part = part if is_absent else part._replace(rows=part.rows.tallied())
        elif summary := summary_of(self.coordinates, part.kind, tuple(part.rows.columns), part.sign):
            rows = (
                part.rows.statistics.get(summary[0])
                if is_absent
                else summarised(part.rows, summary[0], self._sketch.median)
            )
            if rows is not None:
                return summary[1], part._replace(rows=rows)
        return _row_kernel(self.coordinates, part.kind, tuple(part.rows.columns), part.sign), part

    @additive
    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        sums = [part.rows.sums(kernel, points, groups) for kernel, part in self._terms]
        return sum(sums[1:], sums[0]) if sums else np.zeros((len(points), (self.size + 1) * (self.size + 2) // 2))

    def column_names(self, rows: Rows) -> tuple[str, ...]:
        return tuple(rows.columns)

    def summed(self, rows: Rows, outputs: tuple[Expr, ...], points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Like `sums`, for other rows and formulas."""
        return rows.sums(kernel_of(outputs, tuple(rows.columns), self.coordinates.columns), points, groups)

    def at_rows(self, rows: Rows, block: Block, points: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """For each row of a block, its `coordinates.columns`; and its other columns."""
        return points[block.owners], {name: column[block.rows] for name, column in rows.columns.items()}

    def values(self, points: np.ndarray) -> np.ndarray:
        """The reported parameters alone, with angles left unwrapped."""
        return self.coordinates.values(points)

    def at_level(self, points: np.ndarray) -> np.ndarray:
        """`coordinates.columns`, where only parameters without a linear formula matter."""
        return points

    def hessians(self, points: np.ndarray) -> np.ndarray:
        """Of the reported parameters at the places `curved`, in the coordinates at `offsets`."""
        return self.coordinates.hessians(points)

    def log_stretch(self, points: np.ndarray) -> float:
        """The log determinant of the linear formulas' coefficients in their coordinates."""
        return 0.0

    @additive
    def log_densities(self, points: np.ndarray, group: int) -> np.ndarray:
        """The value alone, at many points of one group."""
        total, groups = np.zeros(len(points)), np.full(len(points), group)
        for kernel, part in self._terms:
            total += part.rows.sums(kernel.first, points, groups)[:, 0]
        return total

    def point_of(self, params: Mapping[str, Any]) -> np.ndarray:
        """For each group."""
        coordinates, points = self.coordinates, self._blank.copy()
        form = coordinates.form
        values = dict(zip(coordinates.domains, form.from_own(**params) if form else params.values(), strict=True))
        for column, name in enumerate(coordinates.free):
            points[:, column] = coordinates.working(name, values[name], self.frames)
        return points

    def jacobian(self, block: Block) -> None:
        """Of a row's coordinates in the model's: they are the same."""

    def resting(self, values: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, at_rest = values.copy(), np.zeros(values.shape, bool)
        for at, domain in enumerate(self.family.params.values()):
            if domain.role in SIDES:
                at_rest[:, at] = abs(jacobian[:, at]).max(axis=1, initial=0) < 1e-6 * self._sketch.spread.max()
            for end in domain.range.closed:
                near = abs(values[:, at] - end) < 1e-9
                values[near, at], at_rest[near, at] = end, True
        return values, at_rest

    def thinned(self) -> PlainModel | None:
        if self.reads_blocks:
            thin = PlainModel(self.family, self.sample.subsample, self.fixed, self.hints)
            thin.frames, thin._blank = self.frames, self._blank
            return thin
        if not any(part.rows.is_large for _, part in self._terms):
            return None
        self._starts  # noqa: B018  (once, for both)
        thin = copy.copy(self)
        thin._terms = []
        for kernel, part in self._terms:
            if part.rows.is_large:
                part = part._replace(rows=part.rows.thinned())
                kernel = _row_kernel(self.coordinates, part.kind, tuple(part.rows.columns), part.sign)
            thin._terms.append((kernel, part))
        return thin

    def needs_restarts(self, groups: np.ndarray) -> np.ndarray:
        return (self.sample.rows.sizes[groups] <= FEW_ROWS) | (self.n[groups] <= FEW_ROWS) | bool(self.fixed)

    @cached_property
    def _starts(self) -> np.ndarray:
        guessed = [dict(zip(self.names, guess, strict=True)) for guess in guesses(self.family, self._sketch)]
        if self.hints:
            form, hinted = self.family.form, guessed[0] | dict(self.hints)
            if form and not self.hints.keys() <= set(self.names):
                working = dict(zip(form.params, form.from_own(**guessed[0]), strict=True)) | dict(self.hints)
                hinted = dict(zip(self.names, form.to_own(**working), strict=True))
            guessed.append(hinted)
        starts = np.array([*map(self.point_of, guessed)])
        free = starts[..., : self.size]
        free[~np.isfinite(free)] = 0
        return starts

    def starts(self, groups: np.ndarray) -> np.ndarray:
        return self._starts.take(groups, axis=1)

    def restarts(self, groups: np.ndarray) -> np.ndarray:
        """Scattered about the first start, with locations on the data. The last are wide enough to hold any data."""
        starts = np.repeat(self._starts[:1, groups], RESTARTS, axis=0)
        for column, name in enumerate(self.coordinates.free):
            domain = self.coordinates.domains[name]
            shares = scattered(column)
            if domain.role == "location":
                origin, unit = (values[groups] for values in self.frames[name])
                starts[..., column] = [(self._sketch.quantile(p)[groups] - origin) / unit for p in shares]
            else:
                shifts = (
                    np.sinh(5 * shares - 2.5)
                    if domain.link == "identity" and domain.role == "shape"
                    else 4.5 * shares - 3
                )
                if domain.role == "scale":
                    shifts[-2:] = 3, 10
                starts[..., column] += shifts[:, None]
        return starts

    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = self.coordinates.report(points)
        for at, domain in enumerate(self.family.params.values()):
            if domain.range.circular:
                values[:, at] = wrapped(values[:, at])
        return values, jacobian

    def nonsmooth_units(self, groups: np.ndarray) -> np.ndarray | None:
        return None if self.sample.is_complete or not self.nonsmooth else self._sketch.sd[groups]

    def nonsmooth_se(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """From the slope of the likelihood at an end point, and from the scores' variance at a kink."""
        total, count = self._corner_scores(points, groups), len(self.nonsmooth)
        return np.maximum(total[:, :count] ** 2, total[:, count:]) ** -0.5

    @additive
    def _corner_scores(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        coordinates, total = self.coordinates, np.zeros((len(points), 2 * len(self.nonsmooth)))
        for kind, rows, sign in self.sample.parts:
            value = coordinates.log_probability(kind, tuple(rows.columns))
            scores = [derivative(value, coordinates.params[at]) for at in self.nonsmooth]
            outputs = terms.weighted([*scores, *(score * score for score in scores)], tuple(rows.columns), sign)
            total += self.summed(rows, outputs, points, groups)
        return total

    def limits(self) -> Iterator[tuple[Limit, PlainModel]]:
        for limit, fixed in limits_of(self.family, self.fixed, self.coordinates.free):
            if limit.family.allows(self.sample.rows.columns):
                yield limit, PlainModel(limit.family, self.sample, fixed)

    def causes(self, groups: np.ndarray) -> np.ndarray:
        return terms.causes(self.sample, groups)


def _of_block(family: Family, fixed: Mapping[str, Any], hints: Any, block: Any, groups: Any = None) -> PlainModel:
    return PlainModel(family, block.sample, fixed, hints)


def held_by(family: Family, fixed: Mapping[str, Any]) -> Coordinates:
    """The coordinates in which corners, and then the fixed parameters, are constants."""
    return coordinates_of(
        family, (*(name for name, d in family.params.items() if d.corner and name not in fixed), *fixed)
    )


@cache
def _row_kernel(coordinates: Coordinates, kind: str, columns: tuple[str, ...], sign: int) -> Kernel:
    value = coordinates.log_probability(kind, columns)
    return kernel_of(terms.weighted(jet(value, coordinates.etas), columns, sign), columns, coordinates.columns)
