"""The sufficient statistics of a regression with several responses: the products of its k terms and p responses.

The terms are taken in the coordinates of a `Basis`, and the responses as residuals from provisional coefficients. So
neither offset data nor a close fit costs digits: this is iterative refinement.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.data.matrix import Matrix
from thetahat.data.merging import alike
from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.kernels import threads
from thetahat.models.bases import bases_of
from thetahat.models.basis import GLIMPSE, Basis
from thetahat.models.layout import Block, Blocks
from thetahat.models.moments import responses

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Bools, Floats, Ints

BLOCK_CELLS, SPARSE_ROWS = 120_000, 2**17  # at a time
BLOCKS_AT_ONCE = 256  # whose products are held before they are added
LONG_SEGMENT = 2000  # rows × columns², from which a group's rows are worth a product of their own
MOST_PASSES = 3
CANCELLED = 1e-3  # squares that are left, as a share of those that were summed, which call for another pass
DOUBTFUL, COLLINEAR = 1e-7, 1e-13  # what is new in a term, as a share of its squares


@dataclass
class Patterns:
    """Sums of products, for each group and each pattern of responses that are seen. Two such tables add."""

    groups: Ints  # (patterns,), in order
    seen: Bools  # (patterns, p)
    products: Floats  # (patterns, k + p + 1, k + p + 1): of the terms, the residuals, which are 0 in gaps, and 1

    def __add__(self, other: Patterns) -> Patterns:
        groups, seen = np.append(self.groups, other.groups), np.vstack([self.seen, other.seen])
        _, first, codes = np.unique(np.column_stack([groups, seen]), axis=0, return_index=True, return_inverse=True)
        products = np.zeros((len(first), *self.products.shape[1:]))
        products[codes[: len(self.groups)]] = self.products
        products[codes[len(self.groups) :]] += other.products
        return Patterns(groups[first], seen[first], products)

    def of_group(self, group: int) -> Patterns:
        """Return one group's patterns."""
        own = slice(*np.searchsorted(self.groups, [group, group + 1]))
        return Patterns(self.groups[own], self.seen[own], self.products[own])

    def total(self, count: int, response: int | None = None) -> Floats:
        """Return each of `count` groups' products over all its rows, or over those that have one `response`."""
        chosen = slice(None) if response is None else self.seen[:, response]
        if len(self.groups) == count and response is None and self.seen.all():
            return self.products
        totals = np.zeros((count, *self.products.shape[1:]))
        np.add.at(totals, self.groups[chosen], self.products[chosen])
        return totals


class LeastSquares(NamedTuple):
    """The solution of each group's normal equations, in the coordinates of its products."""

    step: Floats  # (groups, k, p): from the provisional coefficients
    spread: Floats  # (groups, k, k): a root of the inverse of the terms' products
    squares: Floats  # (groups, p, p): of the residuals that are left
    flat: Floats  # (groups, k, k): columns that span the undetermined directions, and otherwise 0

    @property
    def flat_count(self) -> Ints:
        """How many directions each group leaves undetermined."""
        return self.flat.any(axis=1).sum(axis=1)


def least_squares(products: Floats, k: int) -> LeastSquares:
    """Solve the normal equations of (groups, k + p + 1, k + p + 1) products, whose first k columns are the terms."""
    gram, cross = products[:, :k, :k], products[:, :k, k:-1]
    lengths = np.sqrt(gram.diagonal(axis1=1, axis2=2))
    lengths = np.where(lengths > 0, lengths, 1)[..., None]
    root, flat = _inverse_root(gram / lengths / lengths.mT)
    spread = root / lengths
    explained = spread.mT @ cross
    squares = products[:, k:-1, k:-1] - explained.mT @ explained
    return LeastSquares(spread @ explained, spread, (squares + squares.mT) / 2, flat / lengths)


def _inverse_root(correlations: Floats) -> tuple[Floats, Floats]:
    """Return a root of each matrix's inverse, or of its pseudo-inverse, and the directions in which it is singular."""
    try:
        root = np.linalg.cholesky(correlations)
        if root.diagonal(axis1=1, axis2=2).min() ** 2 > DOUBTFUL:
            return np.asarray(np.linalg.inv(root).mT, float), np.zeros(root.shape)
    except np.linalg.LinAlgError:
        pass
    values, axes = np.linalg.eigh(correlations)
    is_flat = values[:, None] < COLLINEAR * values.shape[1]
    is_involved = abs(axes) > 1e-6
    return axes / np.sqrt(np.where(is_flat, np.inf, values[:, None])), axes * (is_flat & is_involved)


@dataclass(eq=False)
class CrossProducts:
    """The products of a problem's rows, and the coordinates that they are in."""

    basis: Basis  # without its rows
    unity: list[int]  # the terms that add up to 1
    origin: Floats  # (p,): taken from the responses, and given back to those terms
    provisional: Floats  # (groups, k, p), in the basis' coordinates
    patterns: Patterns

    @property
    def has_gaps(self) -> bool:
        """Whether any row lacks a response."""
        return not self.patterns.seen.all()

    @property
    def products(self) -> Floats:
        """Each group's products, as (groups, k + p + 1, k + p + 1)."""
        return self.patterns.total(len(self.provisional))

    def coefficients(self, step: Floats, groups: int | slice = slice(None)) -> Floats:
        """Return the coefficients of the terms, as (…, k, p), that lie a `step` from the provisional ones."""
        coefficients = self.basis.to_coefficients @ (self.provisional[groups] + step)
        coefficients[..., self.unity, :] += self.origin
        return coefficients

    def marginal_fit(self) -> tuple[Floats, Floats]:
        """Fit each response by itself. Return the steps (groups, k, p), and the squares that are left (groups, p)."""
        count, k, p = self.provisional.shape
        if not self.has_gaps:
            fit = least_squares(self.products, k)
            return fit.step, fit.squares.diagonal(axis1=1, axis2=2)
        fits = [least_squares(self.patterns.total(count, j), k) for j in range(p)]
        steps = np.stack([fit.step[..., j] for j, fit in enumerate(fits)], axis=-1)
        return steps, np.stack([fit.squares[:, j, j] for j, fit in enumerate(fits)], axis=-1)

    def raw_squares(self, about_mean: bool) -> Floats:
        """Return the responses' own squares, as (groups, p): about their mean, or about 0. It is for complete rows."""
        count, _, p = self.provisional.shape
        origin = np.broadcast_to(0 if about_mean else self.origin, (count, 1, p))
        mixing = np.concatenate([self.provisional, np.broadcast_to(np.eye(p), (count, p, p)), origin], axis=1)
        sums = self.products @ mixing
        squares = (mixing * sums).sum(axis=1)
        return squares - sums[:, -1] ** 2 / self.products[:, -1, -1:] if about_mean else squares


def cross_products(problem: Problem) -> CrossProducts:
    """Sum the products in one pass over the rows, or in more if much cancels. Bad values raise a `DataError`."""
    sample, covariates = problem.sample, problem.covariates
    assert covariates is not None
    basis, unity = bases_of(covariates, sample)["mean"], covariates.designs["mean"].unity
    count, k, p = len(sample.rows.n), basis.size, len(sample.labels)
    origin = _typical_row(problem) if unity else np.zeros(p)
    basis, provisional = basis.without_rows(), np.zeros((count, k, p))

    for _ in range(MOST_PASSES):
        patterns = problem.total(partial(_patterns_of, basis, origin, provisional))
        if not np.isfinite(patterns.products).all():
            sample.check_for(problem.spec.family, gaps=problem.spec.selection.missing == "use")
            covariates.evaluator.check()
            raise DataError("The data is too large for its covariance to be held in floating point. Change its units.")
        found = CrossProducts(basis, unity, origin, provisional, patterns)
        step, squares = found.marginal_fit()
        summed = found.products.diagonal(axis1=1, axis2=2)[:, k:-1]
        if not np.any((squares < CANCELLED * summed) & (sample.rows.sizes > k)[:, None]):
            break
        provisional = provisional + step
    return found


def _typical_row(problem: Problem) -> Floats:
    """Return a value of each response, less any offset, that is among the others."""
    assert problem.covariates is not None
    rows, offset = problem.sample.subsample.rows, problem.covariates.designs["mean"].offset
    some = slice(None, None, 1 + 8 * len(rows) // GLIMPSE)
    glimpse = np.array([column[some] for column in responses(rows)], float)
    if offset is not None:
        glimpse -= offset[rows["row"][some].astype(np.intp)]
    in_order = np.sort(glimpse, axis=1)  # with the gaps last
    middles = np.sum(~np.isnan(glimpse), axis=1) // 2
    return np.nan_to_num(in_order[np.arange(len(glimpse)), middles], posinf=0, neginf=0)


def _patterns_of(basis: Basis, origin: Floats, provisional: Floats, problem: Problem) -> Patterns:
    """Return the products of rows in memory."""
    assert problem.covariates is not None
    rows = problem.sample.rows
    in_order = len(rows) == len(problem.covariates.evaluator.table) and len(rows.sizes) == 1
    groups = np.flatnonzero(rows.sizes)
    seen, sets = np.ones((len(groups), len(origin)), bool), groups
    if problem.spec.selection.missing == "use":
        is_gap = np.isnan(responses(rows))
        codes, examples = alike(Rows({"pattern": np.packbits(is_gap, axis=0).T}, rows.starts), ["pattern"])
        groups, seen, sets = rows.owners[examples], ~is_gap[:, examples].T, np.arange(len(examples))
        rows, in_order = Rows.grouped(rows.columns, codes, len(examples)), in_order and len(examples) == 1

    summer = _Summer(basis.on(problem.covariates.designs["mean"]), rows, origin, provisional[groups], seen)
    return Patterns(groups, seen, summer.products(Blocks(rows, sets, summer.block_size, in_order)))


class _Summer:
    """Sums the products of some sets of rows, each with its `provisional` coefficients and the responses it has `seen`.

    A block is written as its dense terms, its residuals and 1. Factors of many levels are added as sparse columns.
    """

    def __init__(self, basis: Basis, rows: Rows, origin: Floats, provisional: Floats, seen: Bools) -> None:
        self._basis, self._rows, self._origin, self._provisional, self._seen = basis, rows, origin, provisional, seen
        self._responses = Matrix(responses(rows))
        self._terms = len(basis.places)
        self._width = self._terms + len(origin) + 1
        self._size = basis.size + len(origin) + 1
        self._is_sparse = bool(basis.design.sparse)
        self._places = np.append(basis.places, np.arange(basis.size, self._size))  # of the written columns
        self.block_size = SPARSE_ROWS if self._is_sparse else 8 + max(BLOCK_CELLS // self._width, 8 * self._width)

    def products(self, blocks: Blocks) -> Floats:
        """Return each set's products. Threads take whole blocks, which are added in order."""
        side = self._size if self._is_sparse else self._width
        totals = np.zeros((len(self._seen), side, side))
        stride = 1 if self._is_sparse else BLOCKS_AT_ONCE
        with threads.one_blas_thread(when=blocks.count > 1):
            for first in range(0, blocks.count, stride):
                some = [blocks.at(number) for number in range(first, min(first + stride, blocks.count))]
                for block, products in zip(some, self._of_blocks(some), strict=True):
                    totals[block.problems[0] : block.problems[-1] + 1] += products
        if not self._is_sparse:
            order = np.argsort(self._places)
            totals = totals[:, order[:, None], order]
        scales = np.ones(self._size)
        scales[self._basis.places] = self._basis.scales
        return totals * scales * scales[:, None]

    def _of_blocks(self, blocks: list[Block]) -> list[Floats]:
        found = [np.empty(0)] * len(blocks)

        def work(share: slice) -> None:
            buffer = self._responses.buffer(self._terms + 1, max(block.length for block in blocks))
            for number in range(share.start, share.stop):
                columns = buffer[:, : blocks[number].length]
                self._write(blocks[number], columns)
                found[number] = self._multiplied(blocks[number], columns)

        threads.share(work, len(blocks), 1e-10 * self._width**2 * sum(block.length for block in blocks))
        return found

    def _write(self, block: Block, columns: Floats) -> None:
        """Write a block's columns, as (width, rows)."""
        basis, residuals = self._basis, columns[self._terms : -1]
        basis.fill(block.table_rows, columns[: self._terms])
        self._responses.centred(block.rows, self._origin, residuals)
        columns[-1] = 1
        if basis.design.offset is not None:
            residuals -= basis.design.offset[block.table_rows]
        if self._provisional[block.problems].any():
            residuals -= self._fitted(block, columns[: self._terms])
        if not self._seen[block.problems].all():
            residuals[~self._seen[block.owners].T] = 0

    def _fitted(self, block: Block, terms: Floats) -> Floats:
        """Return the provisional means of a block's rows, as (p, rows)."""
        basis = self._basis
        of_dense = self._provisional[block.problems][:, basis.places] * basis.scales[:, None]
        if len(of_dense) == 1:
            fitted = of_dense[0].T @ terms
        else:
            fitted = np.einsum("rkp,kr->pr", of_dense[block.owners - block.problems[0]], terms)
        for places, values in basis.cells(block.table_rows):
            fitted += self._provisional[block.owners, places].T * (values * (places >= 0))
        return fitted

    def _multiplied(self, block: Block, columns: Floats) -> Floats:
        """Return the weighted products of each segment of a block."""
        roots = np.sqrt(self._rows["w"][block.rows], dtype=float) if "w" in self._rows.columns else None
        if roots is not None:
            columns *= roots
        segments = [slice(begin, end) for begin, end in zip([0, *block.ends[:-1]], block.ends, strict=True)]
        if self._is_sparse:
            matrix = self._with_sparse_terms(block, columns, 1.0 if roots is None else roots)
            return np.array([(matrix[own].T @ matrix[own]).toarray() for own in segments])
        if len(segments) > 1 and block.length * self._width**2 < LONG_SEGMENT * len(segments):
            return block.sum(columns.T[:, None] * columns.T[..., None])
        return np.array([columns[:, own] @ columns[:, own].T for own in segments])

    def _with_sparse_terms(self, block: Block, columns: Floats, roots: Floats | float) -> scipy.sparse.csr_array:
        """Return all of a block's columns in their places, as (rows, k + p + 1)."""
        places, values = [np.broadcast_to(self._places[:, None], columns.shape)], [columns]
        for cells, entries in self._basis.cells(block.table_rows):
            places.append(np.maximum(cells, 0)[None])
            values.append((entries * roots * (cells >= 0))[None])
        indices, data = np.vstack(places).T, np.vstack(values).T
        starts = np.arange(block.length + 1) * data.shape[1]
        return scipy.sparse.csr_array((data.ravel(), indices.ravel(), starts), (block.length, self._size))
