"""The log-likelihood of a family whose parameters depend on covariates."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.rows import THINNEST, THINNING, Rows
from thetahat.families.domains import REAL_LINE
from thetahat.kernels.calculus import jet
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.lazy import cached_property
from thetahat.models import regression_densities, terms
from thetahat.models.bases import layout_of
from thetahat.models.basis import Basis
from thetahat.models.blockwise import additive
from thetahat.models.coordinates import LINEAR_REACH, Coordinates, coordinates_of
from thetahat.models.formulas import offsets
from thetahat.models.guessing import Guess
from thetahat.models.label_counts import gaps_that_can_close
from thetahat.models.layout import Block, RowJets
from thetahat.models.likelihood import Likelihood
from thetahat.models.limits import regression_limits
from thetahat.models.objective import Packed, packed_width
from thetahat.models.plain import FEW_ROWS
from thetahat.models.separation import separation_advice
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.data.censoring import Part
    from thetahat.data.sample import Sample
    from thetahat.families.family import Family
    from thetahat.families.limits import Limit
    from thetahat.kernels.expr import Expr
    from thetahat.kernels.pieces import Piece
    from thetahat.models.formulas.predictors import Covariates
    from thetahat.models.problem import Problem

ROWS_A_COORDINATE = 20  # that a subsample needs
CURVE_STEPS = 1000
NARROWEST = 1e-5  # a column's range in one group, as a share of its range over all
EDGE_ROUNDING = 1e-8  # as a share of the largest coefficient


class RegressionModel(Likelihood):
    """A family in which some parameters have linear formulas or curves.

    A kernel gives each row's derivatives in its few row coordinates, and `layout` carries them to the coefficients.
    `links`, `bases` and `curves` are by parameter. `start` has the curves' coefficients, and any hints.
    """

    flat_advice = "Terms are collinear, or a level has no rows here. Drop or merge them."

    def __init__(
        self,
        family: Family,
        sample: Sample,
        covariates: Covariates,
        fixed: Mapping[str, Numbers],
        start: Mapping[str, Numbers],
        links: Mapping[str, str],
        bases: Mapping[str, Basis],
        curves: Mapping[str, Expr],
    ) -> None:
        self.family, self.fixed, self.start = family, fixed, start
        self.sample, self.parts, self.n = sample, sample.parts, sample.rows.n
        self.covariates = covariates
        self.links, self.bases, self.curves = links, bases, curves
        formula_of_design = {id(design): name for name, design in covariates.designs.items()}
        self._formula_of = {name: formula_of_design[id(basis.design)] for name, basis in bases.items()}  # see `limits`

        coefficients = tuple(covariates.predictors.coefficients) if curves else ()
        with_offsets = covariates.predictors.with_offsets
        shifts = tuple(
            (name, offsets.column_name(own)) for name, own in self._formula_of.items() if own in with_offsets
        )
        coordinates = coordinates_of(family, fixed, tuple(links.items()), tuple(curves.items()), coefficients, shifts)
        self.coordinates = coordinates
        self.layout = layout_of([bases.get(name) for name in coordinates.free], len(covariates.evaluator.table))
        self.size, self.offsets = self.layout.size, self.layout.offsets[:-1]
        is_linear = [name in bases for name in coordinates.free]
        self.reach = np.repeat(np.where(is_linear, LINEAR_REACH, coordinates.reach), np.diff(self.layout.offsets))
        # Places in `coordinates.columns`: of the linear predictors, and of what is the same in all of a group's rows.
        self.varying = [a for a, has_formula in enumerate(is_linear) if has_formula]
        self.steady = [a for a in range(len(coordinates.columns)) if a not in self.varying]

        self.names, self.ranges = [], []
        for name, domain in coordinates.domains.items():
            titles = self.titles(name)
            self.names += titles
            self.ranges += [REAL_LINE if name in bases else domain.range] * len(titles)
        main = bases.get(family.main)
        self._shift = None if main is None else main.shift  # the cuts' coordinates are about the centred predictor
        self.shifted = () if self._shift is None else family.cuts
        self.curved = [at for at, name in enumerate(self.names) if name in coordinates.domains.keys() - self.shifted]

        self.is_bounded = terms.is_probability(sample)
        self.can_spike = not (family.single_peak or self.is_bounded)
        self.single_peak = family.single_peak and not curves and len(bases) == 1 and not terms.is_truncated(sample)
        self.edges = [*coordinates.edges, *gaps_that_can_close(self)]
        is_plain = len(self.n) == 1 and not (curves or self.edges or self.shifted or family.irregular)
        self.has_many_levels = is_plain and any(basis.has_many_levels for basis in bases.values())
        self.has_wide_starts = family.main in curves
        if curves:
            self.most_steps = CURVE_STEPS
        if family.support.whole:
            self.advice = separation_advice(family, covariates)

    # The sum.

    @additive
    def sums(self, points: Floats, groups: Ints) -> Packed:
        total = np.zeros((len(points), packed_width(self.size)))
        for part in self.parts:
            total += self.summed(part.rows, self.row_jet(part), points, groups)
        return total

    @additive
    def barrier_sums(self, points: Floats, groups: Ints) -> Packed:
        total = np.zeros((len(points), packed_width(self.size)))
        for rows in (part.rows for part in self.parts if part.sign > 0):
            total += self.summed(rows, _barrier_jet(self.coordinates, self.column_names(rows)), points, groups)
        return total

    def summed(self, rows: Rows, outputs: tuple[Expr, ...], points: Floats, groups: Ints) -> Packed:
        return self.layout.sums(rows, points, groups, self.row_jets(rows, outputs, points))

    def row_jets(self, rows: Rows, outputs: tuple[Expr, ...], points: Floats) -> RowJets:
        """Return what gives these outputs for each row of a block."""
        kernel = self.row_kernel(rows, outputs)
        constants = self.at_level(points).take(self.steady, axis=1)

        def jets(block: Block, etas: Floats, job: int) -> Floats:
            columns = [*(etas[a] for a in self.varying), *self.columns_at(rows, block)]
            return kernel.values(columns, constants[block.problems], block.ends, job)

        return jets

    @additive
    def log_densities(self, points: Floats, groups: int | Ints) -> Floats:
        return regression_densities.at_many_points(self, points, np.atleast_1d(groups))

    def pieces(self, group: int, constants: Floats) -> list[Piece]:
        return [*regression_densities.pieces(self, group, constants)]

    # Row by row.

    def row_jet(self, part: Part) -> tuple[Expr, ...]:
        """Return the formulas for the packed value, gradient and Hessian of one row, in its row coordinates."""
        return _jet(self.coordinates, part.kind, self.column_names(part.rows), part.sign)

    def row_kernel(self, rows: Rows, outputs: tuple[Expr, ...]) -> Kernel:
        """Return a kernel with the `varying` columns and then the data's, and the `steady` ones as constants."""
        names = self.coordinates.columns
        columns = (*(names[a] for a in self.varying), *self.column_names(rows))
        return kernel_of(outputs, columns, tuple(names[a] for a in self.steady), self.coordinates.absorbing)

    def column_names(self, rows: Rows) -> tuple[str, ...]:
        return (*(name for name in rows.columns if name != "row"), *self.covariates.columns)

    def columns_at(self, rows: Rows, block: Block) -> list[np.ndarray]:
        """Return a block's data, in the order of `column_names`."""
        own = [column[block.rows] for name, column in rows.columns.items() if name != "row"]
        return own + [column[block.table_rows] for column in self.covariates.columns.values()]

    def at_rows(self, rows: Rows, block: Block, points: Floats) -> tuple[Floats, dict[str, np.ndarray]]:
        at = np.hstack([self.layout.etas(block, points).T, points[block.owners, self.size :]])
        return at, dict(zip(self.column_names(rows), self.columns_at(rows, block), strict=True))

    def jacobian(self, block: Block) -> Floats:
        return self.layout.jacobian(np.r_[block.table_rows])

    def jacobian_on(self, covariates: Covariates, rows: Ints) -> Floats:
        """Return the like of `jacobian` at some rows of any table."""
        out = np.zeros((len(rows), len(self.offsets), self.size))
        for a, name in enumerate(self.coordinates.free):
            if name in self.bases:
                design = covariates.designs[self._formula_of[name]]
                out[:, a, self.layout.span(a)] = design.dense(rows).T @ self.bases[name].to_coefficients
            else:
                out[:, a, self.layout.span(a)] = 1
        if self._shift is not None:
            out[:, 0, self.layout.span(0)] -= self._shift
        return out

    def formula_of(self, name: str) -> str:
        """Return the parameter for which the user wrote the formula that this one has. In a limit they may differ."""
        return self._formula_of[name]

    def row_coordinates(
        self, params: Mapping[str, Floats], groups: Ints | int, covariates: Covariates, rows: Ints | slice | int
    ) -> list[Numbers]:
        """Return the `coordinates.columns` in the data's own units, given the arguments of `parameters`."""
        coordinates = self.coordinates
        plain_frames = dict.fromkeys(coordinates.framed, (0.0, 1.0))
        at: list[Numbers] = []
        for name in coordinates.free:
            if name in self.bases:
                coefficients = np.array([params[title] for title in self.titles(name)]).T.copy()
                at.append(covariates.designs[self._formula_of[name]].times(coefficients, groups, rows))
            else:
                at.append(coordinates.coordinate(name, params, plain_frames)[groups])
        at += [params[name][groups] for name in coordinates.held]
        return at + [constant for frame in plain_frames.values() for constant in frame]

    def parameters(
        self, params: Mapping[str, Floats], groups: Ints | int, covariates: Covariates, rows: Ints | slice | int
    ) -> dict[str, Floats]:
        """Return the family's own parameters at some rows of any table, each of which is in one of `groups`.

        `params` has the reported parameters of every group.
        """
        coordinates, at = self.coordinates, self.row_coordinates(params, groups, covariates, rows)
        own = coordinates.parameters(at, {name: column[rows] for name, column in covariates.columns.items()})

        for name in own.keys() & self.edges:  # rounding must not take a row over an edge
            titles = self.titles(name) if name in self.bases else covariates.predictors.coefficients
            rounding = EDGE_ROUNDING * np.max([abs(params[title]) for title in titles], axis=0)[groups]
            allowed = self.family.params[name].range
            inside = own[name].clip(allowed.low, allowed.high)
            own[name] = np.where(abs(inside - own[name]) <= rounding, inside, own[name])
        return own

    # From coordinates to reported parameters.

    def _span(self, name: str) -> slice:
        """Return the places in a point of a free parameter's coordinates."""
        return self.layout.span(self.coordinates.free.index(name))

    def _frame(self, name: str, points: Floats) -> tuple[Numbers, Floats]:
        """Return the origin and the unit of a linear predictor, each as (points, 1)."""
        if name not in self.coordinates.framed:
            return 0.0, np.ones((len(points), 1))
        at = self.size + self.coordinates.origin_place(name)
        return points[:, at, None], points[:, at + 1, None]

    def unit_of(self, name: str, point: Floats) -> float:
        """Return what a linear predictor moves by at this point, if its row coordinate moves by 1."""
        return float(self._frame(name, point[None])[1][0, 0])

    def at_level(self, points: Floats) -> Floats:
        return np.hstack([points[:, self.offsets], points[:, self.size :]])

    def values(self, points: Floats) -> Floats:
        natural = self.coordinates.values(self.at_level(points))
        columns = [
            self._coefficients(name, points) if name in self.bases else natural[:, i, None]
            for i, name in enumerate(self.coordinates.domains)
        ]
        values = np.vstack([each.T for each in columns]).T  # by columns, which is how priors and moments read them
        if self._shift is not None:
            values[:, -len(self.shifted) :] += points[:, self.layout.span(0)] @ self._shift[:, None]
        return values

    def _coefficients(self, name: str, points: Floats) -> Floats:
        """Return the coefficients of a parameter's linear formula, as (points, terms)."""
        basis = self.bases[name]
        origin, unit = self._frame(name, points)
        coefficients = (basis.transform @ points[:, self._span(name)].T).T
        coefficients *= unit
        coefficients[:, basis.design.unity] += origin
        return coefficients

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        _, slopes = self.coordinates.report(self.at_level(points))
        jacobian = np.zeros((len(points), len(self.names), self.size))
        row = 0
        for i, name in enumerate(self.coordinates.domains):
            if basis := self.bases.get(name):
                _, unit = self._frame(name, points)
                jacobian[:, row : row + basis.size, self._span(name)] = unit[..., None] * basis.to_coefficients
                row += basis.size
            else:
                jacobian[:, row, self.offsets] = slopes[:, i]
                row += 1
        if self._shift is not None:
            jacobian[:, -len(self.shifted) :, self.layout.span(0)] = self._shift
        return self.values(points), jacobian

    def hessians(self, points: Floats) -> Floats:
        is_curved = [name not in (*self.bases, *self.shifted) for name in self.coordinates.domains]
        return self.coordinates.hessians(self.at_level(points))[:, is_curved]

    def log_stretch(self, points: Floats) -> Numbers:
        total: Numbers = 0.0
        for name, basis in self.bases.items():
            _, unit = self._frame(name, points)
            total = total + (basis.log_stretch + basis.size * np.log(unit[:, 0]))
        return total

    # Starts.

    @cached_property
    def guess(self) -> Guess:
        """What finds the starts."""
        return Guess(self)

    def starts(self, groups: Ints) -> Floats:
        return self.guess.starts(groups)

    def restarts(self, groups: Ints) -> Floats:
        return self.guess.restarts(groups)

    def wide_starts(self, groups: Ints) -> Floats:
        return self.guess.wide_starts(groups)

    def needs_restarts(self, groups: Ints) -> Bools:
        has_few_rows = self.sample.rows.sizes[groups] <= FEW_ROWS
        return (has_few_rows & (not self.family.single_peak)) | bool(self.curves)

    # Related models.

    def thinned(self) -> RegressionModel | None:
        if self.reads_blocks:
            return self.with_parts(self.sample.subsample, self.sample.subsample.parts)
        largest = max((int(part.rows.sizes.max()) for part in self.parts if part.rows.is_large), default=0)
        if not largest or max(largest // THINNING, THINNEST) < ROWS_A_COORDINATE * self.size:
            return None
        return self.with_parts(self.sample, [part._replace(rows=part.rows.thinned()) for part in self.parts])

    def with_parts(self, sample: Sample, parts: list[Part]) -> RegressionModel:
        """Return the model of some of the rows, in the same coordinates."""
        twin = copy.copy(self)
        twin.guess = self.guess  # so that both have the same starts and frames
        twin.sample, twin.parts = sample, parts
        return twin

    def limits(self) -> Iterator[tuple[Limit, RegressionModel]]:
        """Yield each limit with its model, in which a parameter may have the formula that was written for another."""
        start = {name: self.start[name] for name in self.covariates.predictors.coefficients}
        for limit, fixed, renamed in regression_limits(self):
            if limit.family.allows(self.sample.rows.columns):
                links = {renamed[name]: link for name, link in self.links.items() if name in renamed}
                bases = {renamed[name]: basis for name, basis in self.bases.items() if name in renamed}
                curves = {renamed[name]: curve for name, curve in self.curves.items() if name in renamed}
                model = RegressionModel(limit.family, self.sample, self.covariates, fixed, start, links, bases, curves)
                yield limit, model

    def recipe(self) -> RegressionRecipe:
        bases = {name: basis.without_rows() for name, basis in self.bases.items()}
        return RegressionRecipe(self.family, self.fixed, self.start, self.links, bases, self.curves, self._formula_of)

    # Explanations of a failure.

    def lost_to_rounding(self, groups: Ints) -> np.ndarray:
        """Find groups that are so narrow in a column that its centre and scale, shared by all, make them a point."""
        reasons = np.full(len(groups), "", object)
        if len(self.n) == 1:
            return reasons
        rows = self.sample.subsample.rows
        for design in (basis.design for basis in self.bases.values()):
            for place, column in design.numeric.items():
                values = column[rows["row"].astype(np.intp)].astype(float)
                low, high = rows.replacing(column=values).range_of("column")
                is_narrow = (high > low) & (high - low < NARROWEST * (high.max() - low.min()))
                reasons[is_narrow[groups]] = (
                    f"{design.names[place]} varies too little in this group, beside its range over all groups, "
                    "for the search to keep its precision. Fit the group alone, or centre and scale within each group."
                )
        return reasons

    def causes(self, groups: Ints) -> np.ndarray:
        causes = super().causes(groups)
        if self.coordinates.straying:
            name = self.coordinates.straying[0]
            strayed = f"Under its {self.links[name]} link, {name} may have reached the end of its range."
            causes = np.where(causes == "", strayed, causes)
        return np.where(self.sample.rows.sizes[groups] < self.size, "There are fewer rows than parameters.", causes)


@dataclass(frozen=True, eq=False)
class RegressionRecipe:
    """The `Recipe` of a `RegressionModel`."""

    family: Family
    fixed: Mapping[str, Numbers]
    start: Mapping[str, Numbers]
    links: Mapping[str, str]
    bases: Mapping[str, Basis]  # without their rows
    curves: Mapping[str, Expr]
    formula_of: Mapping[str, str]  # for each basis, the name of its design among a block's covariates
    kind: type[RegressionModel] = RegressionModel

    def __call__(self, block: Problem, groups: Ints | None = None, /) -> RegressionModel:
        covariates, fixed = block.covariates, self.fixed
        assert covariates is not None
        if groups is not None:
            fixed = {name: np.take(value, groups) if np.ndim(value) else value for name, value in fixed.items()}
        bases = {name: basis.on(covariates.designs[self.formula_of[name]]) for name, basis in self.bases.items()}
        return self.kind(self.family, block.sample, covariates, fixed, self.start, self.links, bases, self.curves)


@cache
def _jet(coordinates: Coordinates, kind: str, columns: tuple[str, ...], sign: int) -> tuple[Expr, ...]:
    return terms.weighted(jet(coordinates.log_probability(kind, columns), coordinates.etas), columns, sign)


@cache
def _barrier_jet(coordinates: Coordinates, columns: tuple[str, ...]) -> tuple[Expr, ...]:
    return terms.weighted(jet(coordinates.log_distance_from_edges(), coordinates.etas), columns)
