"""A design's columns as the solver sees them: centred, scaled and, where they nearly coincide, made orthogonal."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy

from thetahat.data.matrix import Matrix
from thetahat.kernels.lazy import cached_property
from thetahat.models.formulas.design import Design, Sparse

GLIMPSE = 2048  # rows, from which centres and scales are taken
ILL_CONDITIONED = 1e-5  # the least eigenvalue of the columns' correlations
COLLINEAR = 1e-13  # what is new in a column, as a share of its size


class Basis:
    """Coordinates keep the places of the design's columns; coefficients = `to_coefficients` · coordinates.

    The dense ones, at `places`, are a block's rows times `scales`.
    """

    def __init__(self, design: Design, rows: np.ndarray, stream: Any = None, param: str = "") -> None:
        """With a `stream`, the rows are a subsample, and each of its blocks has a design for `param`."""

        def over(function: Callable[[np.ndarray], Any], merge: Callable[[list], Any]) -> Any:
            if stream is None:
                return self._folded(function, merge, rows)
            return stream.fold(partial(_of_block, self.on(None), param, function, merge), merge)

        self.design, self.size = design, len(design.names)
        self._matrix = Matrix(list(design.numeric.values()))
        first = [] if design.intercept is None else [design.intercept]
        self.places = np.array([*first, *(at for piece in design.coded for at in piece.places), *design.numeric], int)
        self._numeric = slice(len(self.places) - len(design.numeric), None)
        self.centres = np.zeros(len(design.numeric))
        self._rotation: np.ndarray | None = None

        glimpse = self._raw(rows[:: 1 + len(rows) // GLIMPSE].astype(np.intp))
        if design.unity:
            self.centres = np.nan_to_num(np.median(glimpse[self._numeric], axis=1), posinf=0, neginf=0)
            glimpse[self._numeric] -= self.centres[:, None]
        reach, mixing = abs(glimpse).max(axis=1, initial=0), None
        bulk = 10 * np.quantile(abs(glimpse), 0.9, axis=1, method="lower")  # one wild value must not set the scale
        reach = np.where((bulk > 0) & (bulk < reach) & (reach < np.inf), bulk, reach)
        if not _is_well_conditioned(glimpse / reach[:, None]):
            reach = over(lambda block: abs(block).max(axis=1), _largest)
            reach[reach == 0] = 1
            if np.isfinite(reach).all():
                mixing = self._orthogonalise(over, reach, len(rows) if stream is None else stream.sizes.sum())
        self.scales = 1 / reach if mixing is None else np.ones(len(reach))

        self.to_coefficients = np.eye(self.size)
        self.to_coefficients[np.ix_(self.places, self.places)] = np.diag(self.scales) if mixing is None else mixing
        self.to_coefficients[design.unity] -= self.centres @ self.to_coefficients[self.places[self._numeric]]
        self._sparse_frames = [self._sparse_frame(piece, rows) for piece in design.sparse]

    def on(self, design: Design | None) -> Basis:
        """The same coordinates, for other rows' design. With None it holds no rows, and can be sent to them."""
        twin: Any = copy.copy(self)
        twin.design, twin._matrix = design, design and Matrix(list(design.numeric.values()))
        return twin

    @cached_property
    def log_stretch(self) -> float:
        return float(np.linalg.slogdet(self.to_coefficients)[1])

    def _sparse_frame(self, piece: Sparse, rows: np.ndarray) -> tuple[float, float]:
        """The centre and scale of its multiplier. It can be centred where the levels have columns of their own."""
        if piece.multiplier is None:
            return 0.0, 1.0
        values = piece.multiplier[rows.astype(np.intp, copy=False)].astype(float)
        plain = (other for other in self.design.sparse if other.multiplier is None)
        twin = next((other for other in plain if np.array_equal(other.codes, piece.codes)), None)
        centre = (
            0.0 if twin is None or not self.design.unity else float(np.median(values[:: 1 + len(values) // GLIMPSE]))
        )
        scale = 1 / (abs(values - centre).max() or 1)
        for code in np.flatnonzero(piece.columns >= 0):
            own = self.to_coefficients[:, piece.columns[code]]
            own *= scale
            if twin is not None and twin.columns[code] >= 0:
                own[twin.columns[code]] -= centre * scale
            elif twin is not None:  # the baseline is 1 less the other levels
                own[self.design.unity] -= centre * scale
                own[twin.columns[twin.columns >= 0]] += centre * scale
        return centre, scale

    def _raw(self, rows: Any, out: Any = None) -> np.ndarray:
        out = np.empty((len(self.places), len(rows))) if out is None else out
        at = int(self.design.intercept is not None)
        out[:at] = 1
        for piece in self.design.coded:
            own, at = out[at : at + len(piece.places)], at + len(piece.places)
            own[:] = piece.coding.take(piece.codes[rows], axis=1)
            if piece.multiplier is not None:
                own *= piece.multiplier[rows]
        self._matrix.centred(rows, self.centres, out[at:])
        return out

    def fill(self, rows: slice | np.ndarray, out: np.ndarray) -> None:
        """The dense columns at these rows of the table, one in each row of `out`."""
        self._raw(rows, out)
        if self._rotation is not None:
            out[:] = self._rotation.T @ out

    def _folded(self, function: Callable[[np.ndarray], Any], merge: Callable[[list], Any], rows: np.ndarray) -> Any:
        blocks = (self._raw(rows[first : first + GLIMPSE].astype(np.intp)) for first in range(0, len(rows), GLIMPSE))
        return reduce(lambda *two: merge([*two]), map(function, blocks))

    def _orthogonalise(self, over: Callable, reach: np.ndarray, length: int) -> np.ndarray | None:
        """By QR, a block at a time. A column that the others span becomes zero: a flat direction, which the verdict
        then finds and names."""
        count = len(reach)
        if _is_well_conditioned(None, over(lambda block: (z := block / reach[:, None]) @ z.T, sum)):
            return None
        r = _triangle([np.zeros((count, count)), over(lambda block: block.T / reach, _triangle)])
        size = np.linalg.norm(r, axis=0)
        size[self._numeric] += np.sqrt(length) * abs(self.centres) / reach[self._numeric]
        mixing = np.eye(count)
        kept: list[int] = []
        for column in range(count):
            own: Any = np.linalg.qr(r[:, [*kept, column]], mode="r")
            earlier = scipy.linalg.solve_triangular(own[:-1, :-1], own[:-1, -1]) if kept else np.zeros(0)
            mixing[kept, column] = -earlier
            if abs(own[-1, -1]) > COLLINEAR * size[column]:
                kept.append(column)
            else:
                mixing[abs(mixing[:, column]) < 1e-9 * abs(mixing[:, column]).max(), column] = 0
        mixing /= reach[:, None]
        mixing[:, kept] /= over(lambda block: abs(mixing[:, kept].T @ block).max(axis=1), _largest)
        self._rotation = mixing * np.isin(np.arange(count), kept)
        return mixing

    def cells(self, rows: slice | np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each sparse piece, the place that each row touches, or −1, and its value there."""
        for piece, (centre, scale) in zip(self.design.sparse, self._sparse_frames, strict=True):
            places = piece.columns.take(piece.codes[rows])
            yield (
                places,
                np.ones(len(places))
                if piece.multiplier is None
                else scale * (piece.multiplier[rows] - np.float64(centre)),
            )

    def expanded(self, rows: np.ndarray) -> np.ndarray:
        """All the coordinates' columns, as (rows, size). For a few rows at a time."""
        block, out = np.empty((len(self.places), len(rows))), np.zeros((len(rows), self.size + 1))
        self.fill(rows, block)
        out[:, self.places] = block.T * self.scales
        for places, values in self.cells(rows):
            out[np.arange(len(rows)), places] = values
        return out[:, :-1]


def _of_block(basis: Basis, param: str, function: Callable, merge: Callable, block: Any) -> Any:
    return basis.on(block.covariates.designs[param])._folded(function, merge, block.sample.rows["row"])


def _largest(each: list[np.ndarray]) -> np.ndarray:
    return np.max(each, axis=0)


def _triangle(each: list[np.ndarray]) -> Any:
    return np.linalg.qr(np.vstack(each), mode="r")


def _is_well_conditioned(columns: Any, gram: Any = None) -> bool:
    gram = columns @ columns.T if gram is None else gram
    size = np.sqrt(gram.diagonal())
    correlation = gram / size / size[:, None]
    return bool(np.isfinite(correlation).all() and np.linalg.eigvalsh(correlation).min(initial=1) > ILL_CONDITIONED)
