"""One group's rows as an integral needs them: their design, and their derivatives at any linear predictors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from thetahat.kernels import jit, threads
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.lazy import cached_property
from thetahat.models import terms
from thetahat.models.layout import Block
from thetahat.models.marginal import level_loops
from thetahat.models.objective import information
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.kernels.expr import Expr
    from thetahat.models.basis import Basis
    from thetahat.models.coordinates import Coordinates
    from thetahat.models.formulas.gaussian_terms import GroupedTerm
    from thetahat.models.regression import RegressionModel

Item = TypeVar("Item")
T = TypeVar("T")

STRETCH_CELLS = 2**17  # of the design, which is written out a stretch of rows at a time
MOST_KEPT = 2**23  # cells of a design that is kept

Etas: TypeAlias = Floats | Mapping[int, Floats]  # the linear predictors, by their place among the row coordinates

_scatter_products = jit.loop(level_loops.scatter_products, "wf2 i1 f2 f2")


class RowJets(NamedTuple):
    """Each row's log-likelihood, and its derivatives in the R row coordinates."""

    values: Floats  # (rows,)
    scores: Floats  # (R, rows)
    weights: Floats  # (R, R, rows): minus the second derivatives


class GroupRows:
    """Some rows of one group, each once, with its censoring and truncation in one term."""

    def __init__(
        self, model: RegressionModel, rows: Rows, kinds: tuple[tuple[str, int], ...], table_rows: slice | Ints
    ) -> None:
        self.model, self.table_rows = model, table_rows
        self._rows, self._kinds = rows, kinds
        self.length = len(rows)
        self.width = len(model.offsets)  # R
        self.spans = [model.layout.span(a) for a in range(self.width)]
        self._block = Block(np.zeros(1, int), np.array([self.length]), slice(0, self.length), table_rows)

    @classmethod
    def of(cls, model: RegressionModel, group: int) -> GroupRows:
        """Return all the rows of a group, or those of the subsample if they are in blocks."""
        unified, kinds = model.sample.subsample.unified
        rows = unified.only(group)
        is_table = len(model.n) == 1 and len(rows) == len(model.covariates.evaluator.table)
        return cls(model, rows, kinds, slice(0, len(rows)) if is_table else rows["row"].astype(np.intp, copy=False))

    def take(self, index: slice | Ints) -> GroupRows:
        """Return some of the rows. A slice has a start and a stop, and no step."""
        columns = {name: column[index] for name, column in self._rows.columns.items()}
        rows = self._rows.single(columns, len(columns["x"]))
        return GroupRows(self.model, rows, self._kinds, _within(self.table_rows, index))

    @property
    def total_weight(self) -> float:
        """The number of rows, each counted by its frequency."""
        return float(self._rows.n[0])

    def coordinate_of(self, param: str) -> int:
        """Return the place of a parameter among the row coordinates."""
        return self.model.coordinates.free.index(param)

    # Grouped terms.

    def codes(self, term: GroupedTerm) -> Ints:
        """Return each row's level."""
        return term.codes[self.table_rows].astype(np.intp, copy=False)

    def effect_columns(self, term: GroupedTerm, frame: Floats) -> Floats:
        """Return the columns of a term's effects in the frame of its spread, as (q, rows)."""
        columns = np.empty((len(term.columns), self.length))
        for own, column in zip(columns, term.columns, strict=True):
            own[:] = 1 if column is None else column[self.table_rows]
        return frame.T @ columns if len(frame) > 1 else frame * columns

    # The design.

    def design(self) -> Floats:
        """Return the column of each of the model's k coordinates, as (k, rows). A single coordinate's is 1."""
        out = np.empty((self.model.size, self.length))
        for span, basis in zip(self.spans, self.model.layout.bases, strict=True):
            if basis is None:
                out[span] = 1
            else:
                _write_columns(basis, self.table_rows, out[span])
        return out

    def stretches(self) -> list[slice]:
        """Return stretches of rows that cover them all, each small enough to have its design written out."""
        size = max(64, STRETCH_CELLS // max(self.model.size, 8))
        return [slice(first, min(first + size, self.length)) for first in range(0, self.length, size)]

    def designs(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each stretch of rows with its design."""
        if self.length * self.model.size <= MOST_KEPT:
            return iter(self._kept_designs)
        return ((stretch, self.take(stretch).design()) for stretch in self.stretches())

    @cached_property
    def _kept_designs(self) -> list[tuple[slice, Floats]]:
        return [(stretch, self.take(stretch).design()) for stretch in self.stretches()]

    def times(self, coordinates: Floats) -> Floats:
        """Return the row coordinates, as (R, rows), from the model's."""
        etas = np.empty((self.width, self.length))
        for stretch, design in self.designs():
            for a, span in enumerate(self.spans):
                etas[a, stretch] = coordinates[span] @ design[span]
        return etas

    def transposed(self, scores: Floats) -> Floats:
        """Return the derivatives in the model's coordinates, from those (R, rows) in the row coordinates."""
        total = np.zeros(self.model.size)
        for stretch, design in self.designs():
            for a, span in enumerate(self.spans):
                total[span] += design[span] @ scores[a, stretch]
        return total

    def weighted(self, design: Floats, weights: Floats) -> Floats:
        """Return a design with each column times the weights (R, rows) of its row coordinate."""
        out = np.empty_like(design)
        for a, span in enumerate(self.spans):
            np.multiply(design[span], weights[a], out=out[span])
        return out

    def gram(self, weights: Floats) -> Floats:
        """Return Xᵀ·W·X, as (k, k), for weights of shape (R, R, rows)."""
        total = np.zeros((self.model.size, self.model.size))
        for stretch, design in self.designs():
            for a, span in enumerate(self.spans):
                total[span] += design[span] @ self.weighted(design, weights[a, :, stretch]).T
        return total

    # Derivatives.

    @cached_property
    def _columns(self) -> list[Floats]:
        return [np.ascontiguousarray(each, float) for each in self.model.columns_at(self._rows, self._block)]

    def _values(self, etas: Etas, point: Floats, third: tuple[int, ...], job: int) -> Floats:
        model = self.model
        outputs = _outputs(model.coordinates, self._kinds, model.column_names(self._rows), third)
        predictors = [etas[a].ravel() for a in model.varying]
        repeats = len(predictors[0]) // self.length
        columns = [*predictors, *(np.tile(each, repeats) if repeats > 1 else each for each in self._columns)]
        constants = model.at_level(point[None]).take(model.steady, axis=1)
        return model.row_kernel(self._rows, outputs).values(columns, constants, repeats * self._block.ends, job)

    def packed(self, etas: Etas, point: Floats, job: int = 0) -> Floats:
        """Return each row's value and derivatives, packed along the first axis.

        The linear predictors come from `etas`, and all else from the model's `point`. If those are (repeats, rows), the
        rows come that many times over. `job` is the number of rows of which these are a part.
        """
        return self._values(etas, point, (), job)

    def jets(self, etas: Etas, point: Floats, job: int = 0) -> RowJets:
        """Return the same unpacked."""
        packed = self.packed(etas, point, job)
        return RowJets(packed[0], packed[1 : 1 + self.width], -packed[hessian_places(self.width)])

    def third_derivatives(self, etas: Floats, point: Floats, among: tuple[int, ...]) -> Floats:
        """Return as (pairs, R, rows) the slopes of the second derivative in each pair a ≤ b of some row coordinates."""
        return self._values(etas, point, among, 0).reshape(-1, self.width, self.length)


def each_on_threads(function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Return a function of each item, in order, whatever the number of threads."""
    results: dict[int, T] = {}

    def work(share: slice) -> None:
        results.update({at: function(items[at]) for at in range(share.start, share.stop)})

    with threads.one_blas_thread(when=len(items) > 1):
        threads.share(work, len(items), 1e-3 * len(items), most=1)
    return [results[at] for at in range(len(items))]


def unit_of(model: RegressionModel, param: str, point: Floats) -> float:
    """Return by how much a linear predictor moves when its row coordinate moves by 1."""
    if param not in model.coordinates.framed:
        return 1.0
    return float(point[model.size + model.coordinates.origin_place(param) + 1])


def terms_of(model: RegressionModel) -> list[GroupedTerm]:
    """Return a model's grouped terms. In a limit, each is on the parameter that has taken over its formula."""
    params = {model.formula_of(name): name for name in model.bases}
    return [term.renamed(params[term.param]) for term in model.covariates.grouped]


@cache
def hessian_places(width: int) -> Ints:
    """Return where each second derivative lies among a row's packed outputs, as (R, R)."""
    return -information(np.arange((width + 1) * (width + 2) // 2, dtype=float), width).astype(np.intp)


@cache
def _outputs(
    coordinates: Coordinates, kinds: tuple[tuple[str, int], ...], columns: tuple[str, ...], third: tuple[int, ...]
) -> tuple[Expr, ...]:
    term, etas = coordinates.of_any_row(kinds, columns), coordinates.etas
    if not third:
        return terms.weighted(jet(term, etas), columns)
    seconds = [derivative(derivative(term, etas[a]), etas[b]) for a, b in combinations_with_replacement(third, 2)]
    return terms.weighted([derivative(second, eta) for second in seconds for eta in etas], columns)


def _within(outer: slice | Ints, inner: slice | Ints) -> slice | Ints:
    """Return the places that `inner` picks among those of `outer`."""
    if not isinstance(outer, slice):
        return outer[inner]
    if isinstance(inner, slice):
        return slice(outer.start + inner.start, outer.start + inner.stop)
    return outer.start + inner


def add_level_products(out: Floats, codes: Ints, left: Floats, right: Floats, job: int = 0) -> None:
    """Add to `out` (levels, A, B) each level's sum of outer products of `left` (A, rows) and `right` (B, rows)."""
    pairs = len(left) * len(right)
    loop = _scatter_products(max(job, len(codes)), pairs * (2e-6 + 4e-9 * len(codes)))
    if loop is not level_loops.scatter_products:
        loop(out.reshape(len(out), pairs), codes, np.ascontiguousarray(left), np.ascontiguousarray(right))
        return
    places = (codes * len(right) + np.arange(len(right))[:, None]).ravel()
    for a, factor in enumerate(left):
        out[:, a] += np.bincount(places, (factor * right).ravel(), len(out) * len(right)).reshape(len(out), -1)


def _write_columns(basis: Basis, rows: slice | Ints, out: Floats) -> None:
    """Write what `Basis.expanded` gives into `out`, which is (coordinates, rows)."""
    dense = np.empty((len(basis.places), out.shape[1]))
    basis.fill(rows, dense)
    if basis.design.sparse:
        out[:] = 0
    for place, scale, column in zip(basis.places, basis.scales, dense, strict=True):
        np.multiply(column, scale, out=out[place])
    for places, values in basis.cells(rows):
        with_column = np.flatnonzero(places >= 0)
        out[places[with_column], with_column] = values[with_column]
