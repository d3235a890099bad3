"""A design's columns as the solver sees them: centred, scaled and, where they nearly coincide, made orthogonal."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import scipy

from thetahat.data.matrix import Matrix
from thetahat.kernels.lazy import cached_property
from thetahat.models.formulas.design import Design, Sparse
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array, lil_array

    from thetahat.data.source import Passes
    from thetahat.models.problem import Problem

GLIMPSE = 2048  # rows, from which centres and scales are taken
MANY_LEVELS = 200
ILL_CONDITIONED = 1e-5  # the least eigenvalue of the columns' correlations
COLLINEAR = 1e-13  # what is new in a column, as a share of its size

Summarise: TypeAlias = Callable[[Floats], Floats]  # of a block of dense columns, as (columns, rows)
Merge: TypeAlias = Callable[[list[Floats]], Floats]  # several such summaries into one
Fold: TypeAlias = Callable[[Summarise, Merge], Floats]  # a pass over all rows


class Frame(NamedTuple):
    """What makes the multiplier of a sparse piece about 1 in size."""

    centre: float
    scale: float


class Basis:
    """The coordinates of one linear formula, in which its design is well conditioned whatever the covariates' units.

    Coordinates keep the places of the design's columns, and coefficients = `to_coefficients` · coordinates. The design
    is never copied whole. Its dense columns are written out a block of rows at a time by `fill`; times `scales`, they
    belong to the coordinates at `places`. Its sparse pieces, the factors with many levels, are given by `cells`.

    Args:
        design: The formula's columns.
        rows: The places in the table of the rows that are fitted.
        passes: Where the rows are read in blocks, the passes over them. `design` and `rows` are then a subsample's.
        param: The parameter under which each block has its own design.
    """

    shift: Floats | None = None  # times the coordinates, what centring took from a predictor that `is_level_free`

    has_many_levels = False  # whether its sparse pieces have so many columns that a square of them would be slow
    is_penalised = False  # whether a learnt prior shrinks some columns, which may then outnumber the rows

    def __init__(self, design: Design, rows: np.ndarray, passes: Passes | None = None, param: str = "") -> None:
        self.design = design
        self.size = len(design.names)
        intercept = [] if design.intercept is None else [design.intercept]
        coded = [place for piece in design.coded for place in piece.places]
        self.places = np.array([*intercept, *coded, *design.numeric], int)
        self._numeric = slice(len(intercept) + len(coded), None)  # among the dense columns
        self._centres = np.zeros(len(design.numeric))
        self._rotation: Floats | None = None

        glimpse = self._centred(rows[:: 1 + len(rows) // GLIMPSE].astype(np.intp))
        if design.unity or design.is_level_free:  # only a formula with a level can absorb a shift
            self._centres = _medians(glimpse[self._numeric])
            glimpse[self._numeric] -= self._centres[:, None]
        sizes = _typical_sizes(glimpse)
        scaled = glimpse / sizes[:, None]

        mixing = None
        if not _is_well_conditioned(scaled @ scaled.T):  # the glimpse may mislead, so look at all rows
            fold = partial(self.fold, rows) if passes is None else partial(self._fold_passes, passes, param)
            sizes = fold(_largest_entries, _largest)
            sizes[sizes == 0] = 1
            if np.isfinite(sizes).all():
                mixing = self._orthogonalise(fold, sizes, len(rows) if passes is None else int(passes.sizes.sum()))
        self.scales = 1 / sizes if mixing is None else np.ones(len(sizes))

        mixing = np.diag(self.scales) if mixing is None else mixing
        shift = self._centres @ mixing[self._numeric]
        if design.is_level_free and not design.unity:
            self.shift = np.bincount(self.places, shift, self.size).astype(float)
        self.has_many_levels = self.size - len(self.places) >= MANY_LEVELS and not self.is_penalised
        matrix = scipy.sparse.eye_array(self.size, format="lil") if self.has_many_levels else np.eye(self.size)
        matrix[self.places[:, None], self.places] = mixing
        matrix[np.array(design.unity, int)[:, None], self.places] -= shift[None].repeat(len(design.unity), axis=0)
        self._sparse_frames = [self._frame_sparse(piece, rows, matrix) for piece in design.sparse]
        if self.has_many_levels:
            self._sparse_transform = scipy.sparse.csr_array(matrix)
        else:
            self.to_coefficients = matrix

    @property
    def transform(self) -> Floats | csr_array:
        """The same as `to_coefficients`, but sparse if the basis `has_many_levels`."""
        return self._sparse_transform if self.has_many_levels else self.to_coefficients

    @cached_property
    def to_coefficients(self) -> Floats:
        """The matrix from coordinates to coefficients. With many levels it is written out only when it is needed."""
        return np.asarray(self._sparse_transform.toarray())

    def coordinates_of(self, coefficients: Floats) -> Floats:
        """Return the coordinates that give these coefficients."""
        solve = scipy.sparse.linalg.spsolve if self.has_many_levels else np.linalg.solve
        return np.asarray(solve(self.transform, coefficients))

    def __getstate__(self) -> dict[str, object]:
        """Leave out the views of the design's columns, which a pickle would store a second time."""
        return {name: value for name, value in vars(self).items() if name != "_matrix"}

    @cached_property
    def _matrix(self) -> Matrix:
        return Matrix(list(self.design.numeric.values()))

    @cached_property
    def log_stretch(self) -> float:
        """The log determinant of `to_coefficients`."""
        return float(np.linalg.slogdet(self.to_coefficients)[1])

    def on(self, design: Design) -> Basis:
        """Return the same coordinates for the design of other rows."""
        twin = copy.copy(self)
        twin.design = design
        return twin

    def has_columns_of(self, other: Basis) -> bool:
        """Return whether both come from one basis by `on`, so that on one table they have the same columns."""
        return self.scales is other.scales

    def without_rows(self) -> Basis:
        """Return the coordinates alone, which are small enough to send to a worker and put `on` its rows."""
        return self.on(Design())

    def fill(self, rows: slice | Ints, out: Floats) -> None:
        """Write the dense columns at these rows of the table into `out`, which is (columns, rows)."""
        self._fill_centred(rows, out)
        if self._rotation is not None:
            out[:] = self._rotation.T @ out

    def cells(self, rows: slice | Ints) -> Iterator[tuple[Ints, Floats]]:
        """Yield for each sparse piece the coordinate that each row touches, or −1, and its value there."""
        for piece, frame in zip(self.design.sparse, self._sparse_frames, strict=True):
            places = piece.columns.take(piece.codes[rows])
            if piece.multiplier is None:
                yield places, np.ones(len(places))
            else:
                yield places, frame.scale * (piece.multiplier[rows] - np.float64(frame.centre))

    def expanded(self, rows: Ints) -> Floats:
        """Return the columns of all coordinates, as (rows, size). It is meant for a few rows at a time."""
        dense = np.empty((len(self.places), len(rows)))
        self.fill(rows, dense)
        out = np.zeros((len(rows), self.size + 1))  # the spare column takes the cells at −1
        out[:, self.places] = dense.T * self.scales
        for places, values in self.cells(rows):
            out[np.arange(len(rows)), places] = values
        return out[:, :-1]

    def fold(self, rows: np.ndarray, summarise: Summarise, merge: Merge) -> Floats:
        """Return a summary of the centred dense columns at these rows, taken a block at a time."""
        stretches = (rows[first : first + GLIMPSE].astype(np.intp) for first in range(0, len(rows), GLIMPSE))
        summaries = (summarise(self._centred(stretch)) for stretch in stretches)
        return reduce(lambda so_far, more: merge([so_far, more]), summaries)

    def _fold_passes(self, passes: Passes, param: str, summarise: Summarise, merge: Merge) -> Floats:
        return passes.fold(partial(_fold_block, self.without_rows(), param, summarise, merge), merge)

    def _centred(self, rows: Ints) -> Floats:
        out = np.empty((len(self.places), len(rows)))
        self._fill_centred(rows, out)
        return out

    def _fill_centred(self, rows: slice | Ints, out: Floats) -> None:
        """Write the intercept, then the coded factors, then the centred numeric columns."""
        at = 0 if self.design.intercept is None else 1
        out[:at] = 1
        for piece in self.design.coded:
            own = out[at : at + len(piece.places)]
            own[:] = piece.coding.take(piece.codes[rows], axis=1)
            if piece.multiplier is not None:
                own *= piece.multiplier[rows]
            at += len(piece.places)
        self._matrix.centred(rows, self._centres, out[at:])

    def _orthogonalise(self, fold: Fold, sizes: Floats, length: int) -> Floats | None:
        """Set the rotation that makes the dense columns orthogonal, and return its coefficients; None if not needed.

        It comes from a QR factorisation, taken a block at a time. A column that the others span becomes zero: a flat
        direction, which the verdict then finds and names.
        """
        count = len(sizes)
        if _is_well_conditioned(fold(partial(_scaled_gram, sizes), _total)):
            return None
        triangle = _triangle([np.zeros((count, count)), fold(partial(_scaled_rows, sizes), _triangle)])
        norms = np.linalg.norm(triangle, axis=0)
        norms[self._numeric] += np.sqrt(length) * abs(self._centres) / sizes[self._numeric]  # as before centring
        mixing, kept = _gram_schmidt(triangle, norms)
        mixing /= sizes[:, None]
        mixing[:, kept] /= fold(partial(_largest_mixed, mixing[:, kept]), _largest)
        self._rotation = mixing * np.isin(np.arange(count), kept)
        return mixing

    def _frame_sparse(self, piece: Sparse, rows: np.ndarray, matrix: Floats | lil_array) -> Frame:
        """Choose the centre and scale of a sparse piece's multiplier, and enter them in the `transform`'s matrix.

        It can be centred only where its levels also have plain columns of their own, which absorb the shift.
        """
        if piece.multiplier is None:
            return Frame(0.0, 1.0)
        values = piece.multiplier[rows.astype(np.intp, copy=False)].astype(float)
        plain = (other for other in self.design.sparse if other.multiplier is None)
        twin = next((other for other in plain if np.array_equal(other.codes, piece.codes)), None)
        centre = 0.0
        if twin is not None and self.design.unity:
            centre = float(np.median(values[:: 1 + len(values) // GLIMPSE]))
        scale = 1 / (abs(values - centre).max() or 1)

        has_column = piece.columns >= 0
        matrix[piece.columns[has_column], piece.columns[has_column]] = scale
        if twin is not None and centre:
            has_twin = twin.columns >= 0
            matrix[twin.columns[has_column & has_twin], piece.columns[has_column & has_twin]] = -centre * scale
            baseline = piece.columns[has_column & ~has_twin]  # which is 1 less the other levels
            matrix[np.ix_(np.array(self.design.unity), baseline)] = -centre * scale
            matrix[np.ix_(twin.columns[has_twin], baseline)] = centre * scale
        return Frame(centre, scale)


def _medians(columns: Floats) -> Floats:
    """Return each column's median, or 0 if that is not finite. A sort is quicker than NumPy's own median."""
    ordered, count = np.sort(columns, axis=1), columns.shape[1]
    return finite_or_zero((ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2)


def finite_or_zero(values: Floats) -> Floats:
    """Return the values with 0 for each that is not finite."""
    return np.where(np.isfinite(values), values, 0.0)


def _typical_sizes(columns: Floats) -> Floats:
    """Return each column's largest entry, or ten times its bulk if that is less: one wild value must not set it."""
    ordered = np.sort(abs(columns), axis=1)
    largest, bulk = ordered[:, -1], 10 * ordered[:, int(0.9 * (ordered.shape[1] - 1))]
    return np.where((bulk > 0) & (bulk < largest) & (largest < np.inf), bulk, largest)


def _is_well_conditioned(gram: Floats) -> bool:
    norms = np.sqrt(gram.diagonal())
    correlation = gram / norms / norms[:, None]
    return bool(np.isfinite(correlation).all() and np.linalg.eigvalsh(correlation).min(initial=1) > ILL_CONDITIONED)


def _gram_schmidt(triangle: Floats, norms: Floats) -> tuple[Floats, list[int]]:
    """Return the matrix that takes from each column its part in the earlier ones, and the columns with a remainder."""
    mixing = np.eye(len(norms))
    kept: list[int] = []
    for column in range(len(norms)):
        own = _triangle([triangle[:, [*kept, column]]])
        if kept:
            mixing[kept, column] = -scipy.linalg.solve_triangular(own[:-1, :-1], own[:-1, -1])
        if abs(own[-1, -1]) > COLLINEAR * norms[column]:
            kept.append(column)
        else:  # so that only the columns that are really involved get named
            weights = abs(mixing[:, column])
            mixing[weights < 1e-9 * weights.max(), column] = 0
    return mixing, kept


# Summaries of a block and ways to merge them. They are sent to workers, so they are not closures.


def _fold_block(basis: Basis, param: str, summarise: Summarise, merge: Merge, block: Problem) -> Floats:
    assert block.covariates is not None
    return basis.on(block.covariates.designs[param]).fold(block.sample.rows["row"], summarise, merge)


def _largest_entries(block: Floats) -> Floats:
    return abs(block).max(axis=1)


def _largest_mixed(mixing: Floats, block: Floats) -> Floats:
    return _largest_entries(mixing.T @ block)


def _scaled_gram(sizes: Floats, block: Floats) -> Floats:
    scaled = block / sizes[:, None]
    return scaled @ scaled.T


def _scaled_rows(sizes: Floats, block: Floats) -> Floats:
    return block.T / sizes


def _total(each: list[Floats]) -> Floats:
    return reduce(np.add, each)


def _largest(each: list[Floats]) -> Floats:
    return np.max(each, axis=0)


def _triangle(each: list[Floats]) -> Floats:
    """Return the triangular factor of these matrices' rows together."""
    return np.asarray(np.linalg.qr(np.vstack(each), mode="r"))
