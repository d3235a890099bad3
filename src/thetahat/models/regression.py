"""The log-likelihood of a family whose parameters depend on covariates."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.data.rows import THINNING, Rows
from thetahat.data.sample import Sample
from thetahat.families.domains import REAL_LINE
from thetahat.families.family import Family, Limit
from thetahat.kernels import threads
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import Expr
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.models import guessing, terms
from thetahat.models.basis import Basis
from thetahat.models.blockwise import additive
from thetahat.models.coordinates import Coordinates, coordinates_of
from thetahat.models.formulas.predictors import Covariates
from thetahat.models.layout import Block, Layout, each_block
from thetahat.models.likelihood import Likelihood
from thetahat.models.limits import regression_limits
from thetahat.models.objective import Objective
from thetahat.models.plain import FEW_ROWS

ROWS_A_COORDINATE = 20  # that a subsample needs
FIRTH = ("bernoulli", "binomial", "poisson")  # where debias is Firth's estimate
CURVE_STEPS = 1000
NARROWEST = 1e-5  # a column's range in one group, as a share of its range over all
EDGE_ROUNDING = 1e-8  # as a share of the largest coefficient


class RegressionModel(Likelihood):
    """`links`, `bases` and `curves` are by parameter. `start` has the curves' coefficients, and any hints."""

    flat_advice = "Terms are collinear, or a level has no rows here. Drop or merge them."

    def __init__(
        self,
        family: Family,
        sample: Sample,
        covariates: Covariates,
        fixed: Mapping[str, Any],
        start: Mapping[str, float],
        links: Mapping[str, str],
        bases: Mapping[str, Basis],
        curves: Mapping[str, Any],
    ) -> None:
        self.family, self.sample, self.covariates, self.fixed, self.start = family, sample, covariates, fixed, start
        self.links, self.bases, self.curves, self.parts = links, bases, curves, sample.parts
        coefficients = tuple(covariates.predictors.coefficients) if curves else ()
        self.coordinates = coordinates = coordinates_of(
            family, fixed, (*links.items(),), (*curves.items(),), coefficients
        )
        self.layout = Layout([bases.get(name) for name in coordinates.free], len(covariates.evaluator.table))
        self.size, self.n = self.layout.size, sample.rows.n
        self.reach = np.repeat(
            np.where([name in bases for name in coordinates.free], 1e15, coordinates.reach),
            np.diff(self.layout.offsets),
        )
        self.names = [title for name in coordinates.domains for title in self.titles(name)]
        self.ranges = [
            REAL_LINE if name in bases else d.range
            for name, d in coordinates.domains.items()
            for _ in self.titles(name)
        ]
        self.offsets = self.layout.offsets[:-1]
        self.curved = [at for at, name in enumerate(self.names) if name in coordinates.domains]
        self._varying = [a for a, name in enumerate(coordinates.free) if name in bases]
        self._steady = [a for a in range(len(coordinates.columns)) if a not in self._varying]
        self.is_bounded = terms.is_probability(sample)
        self.can_spike = not (family.single_peak or self.is_bounded)
        self.single_peak = family.single_peak and not curves and len(bases) == 1 and all(p.sign > 0 for p in self.parts)
        if family.support.whole:
            self.advice = (
                "Terms that separate the outcomes, or pick out a cell with no events, do this. Merge or drop them"
            )
            self.advice += ", or pass debias=True for Firth's estimate." if family.name in FIRTH else "."
        self.edges, self.has_wide_starts = list(coordinates.edges), family.main in curves
        self.most_steps = CURVE_STEPS if curves else Objective.most_steps
        # In a limit a parameter may have another's formula.
        self._formula_of = {
            name: next(owner for owner, design in covariates.designs.items() if design is basis.design)
            for name, basis in bases.items()
        }
        self._guess: guessing.Guess | None = None

    def recipe(self) -> Callable:
        bases = {name: (self._formula_of[name], basis.on(None)) for name, basis in self.bases.items()}
        return partial(_of_block, self.family, self.fixed, self.start, self.links, bases, self.curves)

    def titles(self, name: str) -> list[str]:
        return [f"{name}:{term}" for term in self.bases[name].design.names] if name in self.bases else [name]

    def column_names(self, rows: Rows) -> tuple[str, ...]:
        return (*(name for name in rows.columns if name != "row"), *self.covariates.columns)

    def _columns(self, rows: Rows, block: Block) -> list[np.ndarray]:
        own = (column[block.rows] for name, column in rows.columns.items() if name != "row")
        return [*own, *(column[block.table_rows] for column in self.covariates.columns.values())]

    @additive
    def sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        total = np.zeros((len(points), (self.size + 1) * (self.size + 2) // 2))
        for kind, rows, sign in self.parts:
            total += self.summed(rows, _jet(self.coordinates, kind, self.column_names(rows), sign), points, groups)
        return total

    @additive
    def barrier_sums(self, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        total = super().barrier_sums(points, groups)
        for rows in (part.rows for part in self.parts if part.sign > 0):
            total += self.summed(rows, _barrier_jet(self.coordinates, self.column_names(rows)), points, groups)
        return total

    def _kernel(self, rows: Rows, outputs: tuple[Expr, ...]) -> Kernel:
        names = self.coordinates.columns
        columns = (*(names[a] for a in self._varying), *self.column_names(rows))
        return kernel_of(outputs, columns, tuple(names[a] for a in self._steady), self.coordinates.absorbing)

    def summed(self, rows: Rows, outputs: tuple[Expr, ...], points: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Like `sums`, for other rows, and other formulas in the place of the value, gradient and Hessian."""
        kernel, constants = self._kernel(rows, outputs), self.at_level(points).take(self._steady, axis=1)

        def jets(block: Block, etas: np.ndarray, job: int) -> np.ndarray:
            columns = [*(etas[a] for a in self._varying), *self._columns(rows, block)]
            return kernel.values(columns, constants[block.problems], block.ends, job)

        return self.layout.sums(rows, points, groups, jets)

    def at_rows(self, rows: Rows, block: Block, points: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """For each row of a block, its `coordinates.columns`; and its other columns."""
        at = np.hstack([self.layout.etas(block, points).T, points[block.owners, self.size :]])
        return at, dict(zip(self.column_names(rows), self._columns(rows, block), strict=True))

    def jacobian(self, block: Block) -> np.ndarray:
        """Of a row's coordinates in the model's."""
        return self.layout.jacobian(np.r_[block.table_rows])

    def jacobian_on(self, covariates: Covariates, rows: np.ndarray) -> np.ndarray:
        """Likewise, at some rows of any table."""
        out = np.zeros((len(rows), len(self.offsets), self.size))
        for a, name in enumerate(self.coordinates.free):
            basis = self.bases.get(name)
            out[:, a, self.layout.span(a)] = (
                covariates.designs[self._formula_of[name]].dense(rows).T @ basis.to_coefficients if basis else 1
            )
        return out

    def at_level(self, points: np.ndarray) -> np.ndarray:
        return np.hstack([points[:, self.offsets], points[:, self.size :]])

    def hessians(self, points: np.ndarray) -> np.ndarray:
        return self.coordinates.hessians(self.at_level(points))[
            :, [name not in self.bases for name in self.coordinates.domains]
        ]

    def log_stretch(self, points: np.ndarray) -> Any:
        return sum(
            basis.log_stretch + basis.size * np.log(self._frame(name, points)[1][:, 0])
            for name, basis in self.bases.items()
        )

    @additive
    def log_densities(self, points: np.ndarray, group: int) -> np.ndarray:
        """The value alone, at many points of one group: a block's predictors for many points are one product."""
        total, steady = np.zeros(len(points)), self.at_level(points).take(self._steady, axis=1)
        for kind, rows, sign in self.parts:
            kernel = self._kernel(rows, _jet(self.coordinates, kind, self.column_names(rows), sign)[:1])
            for block in each_block(rows, np.array([group]), 4096):
                count = int(block.ends[-1])
                stride, jacobian = max(1, 2**16 // count), self.jacobian(block)
                designs = [(self.layout.span(a), jacobian[:, a, self.layout.span(a)].T.copy()) for a in self._varying]
                tiled, begins = (
                    [np.tile(column.astype(float), stride) for column in self._columns(rows, block)],
                    count * np.arange(stride),
                )

                def work(
                    s: slice,
                    designs: list = designs,
                    tiled: list = tiled,
                    begins: np.ndarray = begins,
                    count: int = count,
                    kernel: Any = kernel,
                ) -> None:
                    etas, own = (
                        [(points[s, span] @ design).ravel() for span, design in designs],
                        begins[: s.stop - s.start],
                    )
                    total[s] += kernel.sums([*etas, *tiled], steady[s], own, own + count, job=count * len(points))[:, 0]

                threads.share(work, len(points), 5e-9 * count * len(points), most=stride)
        return total

    def gradient(self, group: int) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        """For one point at a time, with the design written out, since a sampler asks so often."""
        if self.reads_blocks:
            return super().gradient(group)
        q, blocks = len(self.offsets), []
        for kind, rows, sign in self.parts:
            kernel = self._kernel(rows, _jet(self.coordinates, kind, self.column_names(rows), sign)[: 1 + q])
            for block in each_block(rows, np.array([group]), 2**14):
                blocks.append(
                    (kernel, self.jacobian(block).swapaxes(0, 1).reshape(-1, self.size), self._columns(rows, block))
                )

        def at(point: np.ndarray) -> tuple[float, np.ndarray]:
            height, slope, steady = 0.0, np.zeros(self.size), self.at_level(point)[0, self._steady]
            for kernel, design, columns in blocks:
                jets = kernel.values(
                    [*(design @ point[0, : self.size]).reshape(q, -1)[self._varying], *columns], steady
                )
                height, slope = height + jets[0].sum(), slope + jets[1:].ravel() @ design
            return height, slope

        return at

    def parameters(
        self, params: Mapping[str, np.ndarray], groups: Any, covariates: Covariates, rows: Any
    ) -> dict[str, Any]:
        """The family's own at some rows of any table, from reported parameters for each group."""
        coordinates, at = self.coordinates, []
        for name in coordinates.free:
            if name in self.bases:
                coefficients = np.column_stack([params[title] for title in self.titles(name)])
                at.append(covariates.designs[self._formula_of[name]].times(coefficients, groups, rows))
            else:
                at.append(coordinates.working(name, params[name], dict.fromkeys(coordinates.framed, (0, 1)))[groups])
        at += [*(params[name][groups] for name in coordinates.held), *[0.0, 1.0] * len(coordinates.framed)]
        own = coordinates.parameters(at, {name: column[rows] for name, column in covariates.columns.items()})
        for name in (name for name in self.edges if name in own):  # rounding must not take a row over an edge
            titles = self.titles(name) if name in self.bases else covariates.predictors.coefficients
            rounding = EDGE_ROUNDING * np.max([abs(params[title]) for title in titles], axis=0)[groups]
            allowed = self.family.params[name].range
            inside = own[name].clip(allowed.low, allowed.high)
            own[name] = np.where(abs(inside - own[name]) <= rounding, inside, own[name])
        return own

    def thinned(self) -> RegressionModel | None:
        if self.reads_blocks:
            thin = copy.copy(self)
            thin.sample, thin.parts, thin._guess = self.sample.subsample, self.sample.subsample.parts, self.guess
            return thin
        largest = max((int(part.rows.sizes.max()) for part in self.parts if part.rows.is_large), default=0)
        if not largest or max(largest // THINNING, 1024) < ROWS_A_COORDINATE * self.size:
            return None
        self.guess  # noqa: B018  (once, for both)
        thin = copy.copy(self)
        thin.parts = [part._replace(rows=part.rows.thinned()) for part in self.parts]
        return thin

    @property
    def guess(self) -> guessing.Guess:
        self._guess = self._guess or guessing.Guess(self)
        return self._guess

    def starts(self, groups: np.ndarray) -> np.ndarray:
        return self.guess.starts(groups)

    def restarts(self, groups: np.ndarray) -> np.ndarray:
        return self.guess.restarts(groups)

    def wide_starts(self, groups: np.ndarray) -> np.ndarray:
        return self.guess.wide_starts(groups)

    def needs_restarts(self, groups: np.ndarray) -> np.ndarray:
        few = self.sample.rows.sizes[groups] <= FEW_ROWS
        return (few & (not self.family.single_peak)) | bool(self.curves)

    def _frame(self, name: str, points: np.ndarray) -> tuple[Any, np.ndarray]:
        if name not in self.coordinates.framed:
            return 0, np.ones((len(points), 1))
        at = self.size + self.coordinates.columns.index(f"origin {name}") - len(self.offsets)
        return points[:, at, None], points[:, at + 1, None]

    def values(self, points: np.ndarray) -> np.ndarray:
        """The reported parameters alone."""
        natural, columns = self.coordinates.values(self.at_level(points)), []
        for i, name in enumerate(self.coordinates.domains):
            columns.append(natural[:, i, None])
            if basis := self.bases.get(name):
                origin, unit = self._frame(name, points)
                columns[-1] = unit * (
                    points[:, self.layout.span(self.coordinates.free.index(name))] @ basis.to_coefficients.T
                )
                columns[-1][:, basis.design.unity] += origin
        return np.hstack(columns)

    def report(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = self.coordinates.report(self.at_level(points))[1]
        jacobian, row = np.zeros((len(points), len(self.names), self.size)), 0
        for i, name in enumerate(self.coordinates.domains):
            if basis := self.bases.get(name):
                span = self.layout.span(self.coordinates.free.index(name))
                jacobian[:, row : row + basis.size, span] = (
                    self._frame(name, points)[1][..., None] * basis.to_coefficients
                )
            else:
                jacobian[:, row, self.offsets] = slopes[:, i]
            row += len(self.titles(name))
        return self.values(points), jacobian

    def limits(self) -> Iterator[tuple[Limit, RegressionModel]]:
        for limit, fixed, renamed in regression_limits(self):
            if not limit.family.allows(self.sample.rows.columns):
                continue
            formulas: list[Any] = [
                {renamed[n]: v for n, v in each.items()} for each in (self.links, self.bases, self.curves)
            ]
            start = {name: self.start[name] for name in self.covariates.predictors.coefficients}
            yield limit, RegressionModel(limit.family, self.sample, self.covariates, fixed, start, *formulas)

    def lost_to_rounding(self, groups: np.ndarray) -> np.ndarray:
        """All groups share one centre and scale for each column, in which a narrow group may shrink to a point."""
        reasons, rows = np.full(len(groups), "", object), self.sample.subsample.rows
        for basis in self.bases.values() if len(self.n) > 1 else ():
            for place, column in basis.design.numeric.items():
                low, high = rows.replacing(column=column[rows["row"].astype(np.intp)].astype(float)).range_of("column")
                is_narrow = (high > low) & (high - low < NARROWEST * (high.max() - low.min()))
                reasons[is_narrow[groups]] = (
                    f"{basis.design.names[place]} varies too little in this group, beside its range over all groups, "
                    "for the search to keep its precision. Fit the group alone, or centre and scale within each group."
                )
        return reasons

    def causes(self, groups: np.ndarray) -> np.ndarray:
        causes = terms.causes(self.sample, groups)
        for name in self.coordinates.straying:
            causes = np.where(
                causes == "",
                f"Under its {self.links[name]} link, {name} may have reached the end of its range.",
                causes,
            )
        return np.where(self.sample.rows.sizes[groups] < self.size, "There are fewer rows than parameters.", causes)


def _of_block(
    family: Family, fixed: Any, start: Any, links: Any, bases: Any, curves: Any, block: Any, groups: Any = ...
) -> RegressionModel:
    fixed = {name: value[groups] if np.ndim(value) else value for name, value in fixed.items()}
    bases = {name: basis.on(block.covariates.designs[formula]) for name, (formula, basis) in bases.items()}
    return RegressionModel(family, block.sample, block.covariates, fixed, start, links, bases, curves)


def bases_of(covariates: Covariates, sample: Sample) -> dict[str, Basis]:
    stream, rows = sample.elsewhere and sample.elsewhere.stream, sample.subsample.rows
    rows_at = rows["row"] if "row" in rows.columns else np.arange(len(covariates.evaluator.table))
    bases = {param: Basis(design, rows_at, stream, param) for param, design in covariates.designs.items()}
    if not all(np.all(abs(np.log(abs(basis.to_coefficients.diagonal()))) < np.inf) for basis in bases.values()):
        covariates.evaluator.check()
    return bases


@cache
def _jet(coordinates: Coordinates, kind: str, columns: tuple[str, ...], sign: int) -> tuple[Expr, ...]:
    return terms.weighted(jet(coordinates.log_probability(kind, columns), coordinates.etas), columns, sign)


@cache
def _barrier_jet(coordinates: Coordinates, columns: tuple[str, ...]) -> tuple[Expr, ...]:
    return terms.weighted(jet(coordinates.log_distance_from_edges(), coordinates.etas), columns)
