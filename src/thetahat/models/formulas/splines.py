"""Cubic smoothing splines, in a basis where the roughness ∫f″² is the sum of the squared coefficients.

A curve is held as a mix of B-splines, of which only four are not 0 at any x. So sums over rows cost the same however
many knots there are. See Wood, Generalized Additive Models (2017), sections 5.3 and 5.4.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels.lazy import cached_property

if TYPE_CHECKING:
    from thetahat.models.formulas.terms import Index
    from thetahat.typing import Floats, Ints

BAND = 4  # the B-splines that are not 0 at one x, and the coefficients of a cubic


@dataclass(eq=False)
class BSplines:
    """The cubic B-splines on k knots, of which there are k + 2. Beyond the knots they go on straight, or repeat.

    The knots cut the line into k + 1 *pieces*, of which the first and the last are unbounded.
    """

    knots: Floats  # (k,), ascending
    is_cyclic: bool

    @property
    def count(self) -> int:
        """The number of B-splines."""
        return len(self.knots) + 2

    @property
    def width(self) -> float:
        """The distance from the first knot to the last, which is the unit of the polynomials."""
        return float(self.knots[-1] - self.knots[0])

    @cached_property
    def anchors(self) -> Floats:
        """The knot from which each piece's polynomials are measured, as (pieces,)."""
        return np.append(self.knots[0], self.knots)

    @cached_property
    def firsts(self) -> Ints:
        """The first of the four B-splines of each piece, as (pieces,)."""
        return np.clip(np.arange(len(self.knots) + 1) - 1, 0, len(self.knots) - 2)

    @cached_property
    def polynomials(self) -> Floats:
        """The B-splines of each piece as cubics in (x − anchor)/width, with shape (pieces, B-splines, powers)."""
        gaps = np.diff(self.knots) / self.width
        before, after = np.zeros((2, 1, BAND, BAND))
        before[0, :2, :2] = [[1, -3 / gaps[0]], [0, 3 / gaps[0]]]
        after[0, 2:, :2] = [[0, -3 / gaps[-1]], [1, 3 / gaps[-1]]]
        return np.concatenate([before, self._cox_de_boor(), after])

    def _cox_de_boor(self) -> Floats:
        """Return the `polynomials` of the bounded pieces, by Cox and de Boor's recurrence in the degree."""
        pieces = len(self.knots) - 1
        padded = np.pad(self.knots, 3, mode="edge")
        nearby = padded[np.arange(pieces)[:, None] + np.arange(1, 7)]  # three knots on either side of each piece
        nearby = (nearby - self.knots[:-1, None])[..., None] / self.width
        lower = np.zeros((pieces, 1, BAND))
        lower[..., 0] = 1
        for degree in (1, 2, 3):
            left, right = nearby[:, 3 - degree : 3], nearby[:, 3 : 3 + degree]
            scaled = lower / (right - left)
            times_x = np.roll(scaled, 1, axis=2)
            lower = np.zeros((pieces, degree + 1, BAND))
            lower[:, :-1] += right * scaled - times_x
            lower[:, 1:] += times_x - left * scaled
        return lower

    def wrapped(self, x: np.ndarray) -> Floats:
        """Return the values as floats, and for a cycle moved to between the first knot and the last."""
        x = np.asarray(x, float)
        return self.knots[0] + (x - self.knots[0]) % self.width if self.is_cyclic else x

    def at(self, x: np.ndarray) -> tuple[Ints, Floats]:
        """Return the first B-spline that is not 0 at each x, and the values of all four along a last axis."""
        x = self.wrapped(x)
        pieces = np.searchsorted(self.knots, x, side="right")
        distance = ((x - self.anchors[pieces]) / self.width)[..., None]
        constant, linear, square, cube = np.moveaxis(self.polynomials[pieces], -1, 0)
        return self.firsts[pieces], constant + distance * (linear + distance * (square + distance * cube))

    def sums(self, x: Floats, weights: Floats) -> Floats:
        """Return Σ w·B(x) and Σ w·u·B(x) as (2, B-splines), where u runs from 0 at the first knot to 1 at the last."""
        x, weights = in_order(self.wrapped(x), weights)
        ends = np.concatenate([[0], np.searchsorted(x, self.knots), [len(x)]])
        sizes = np.diff(ends)
        distance = x - np.repeat(self.anchors, sizes)
        distance /= self.width
        moments, term = np.zeros((len(sizes), BAND + 1)), weights.astype(float)
        for power in range(BAND + 1):
            moments[sizes > 0, power] = np.add.reduceat(term, ends[:-1][sizes > 0])
            term *= distance
        starts = (self.anchors - self.knots[0])[:, None] / self.width
        cells = (self.firsts[:, None] + np.arange(BAND)).ravel()
        both = moments[:, :-1], moments[:, 1:] + starts * moments[:, :-1]
        return np.array([np.bincount(cells, (self.polynomials @ each[..., None]).ravel()) for each in both])

    def mixing(self, sums: Floats) -> Floats:
        """Return the basis as mixes of the B-splines, with shape (B-splines, curves), given the rows' `sums`.

        Unless it is a cycle, the first curve is the straight line with variance 1. The others are wiggles of equal
        roughness, smoothest first, whose mean squares add up to about 1. All have mean 0 over the rows, and the wiggles
        are uncorrelated with the line.
        """
        means, products = sums / sums[0].sum()
        line, wiggles = self._line_and_wiggles()
        lines = np.empty((self.count, 0))
        wiggles = wiggles - means @ wiggles
        if not self.is_cyclic:
            centre = means @ line
            spread = np.sqrt(products @ line - centre**2)
            lines = (line[:, None] - centre) / spread
            wiggles = wiggles - lines * (products @ wiggles) / spread
        axes, sizes, _ = np.linalg.svd(wiggles, full_matrices=False)
        signs = np.where(np.exp(np.linspace(0, 3, self.count)) @ axes < 0, -1, 1)  # which the SVD leaves open
        return np.hstack([lines, axes * signs * sizes * np.sqrt(self.count) / np.linalg.norm(sizes)])

    def _line_and_wiggles(self) -> tuple[Floats, Floats]:
        """Return the mixes of u, and of curves whose second derivatives are orthonormal.

        Those are integrated twice, which keeps digits among very uneven knots, as the penalty's eigenvectors do not.
        """
        gaps = np.diff(self.knots) / self.width
        two_gaps, three_gaps = (np.convolve(gaps, np.ones(count) / count) for count in (2, 3))
        gram = np.diag(2 * two_gaps / 3) + np.diag(gaps / 6, 1) + np.diag(gaps / 6, -1)  # of the hat functions
        second = np.eye(len(self.knots))[:, 1:-1]  # a natural spline is straight at its ends
        if self.is_cyclic:  # the ends agree, and so do the slopes there
            second[[0, -1]] = -two_gaps[1:-1] / (two_gaps[0] + two_gaps[-1])
        second = second @ np.linalg.inv(np.linalg.cholesky(second.T @ gram @ second)).T
        wiggles = _integrated(_integrated(second, two_gaps), three_gaps)
        line = np.append(0, np.cumsum(three_gaps))
        return line, wiggles - line[:, None] * wiggles[-1]


def _integrated(mixes: Floats, areas: Floats) -> Floats:
    """Return the integrals of splines as mixes of the B-splines of the next degree, given each one's area."""
    return np.vstack([np.zeros(mixes.shape[1]), np.cumsum(mixes * areas[:, None], axis=0)])


def in_order(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the values in ascending order, with their weights."""
    if np.all(x[1:] >= x[:-1]):
        return x, weights
    order = np.argsort(x)
    return x[order], weights[order]


@dataclass(eq=False)
class Spline:
    """The columns of one smooth, as a `Term`. By a factor, each level has its own set of B-splines."""

    places: Ints  # (columns,)
    splines: BSplines
    mixing: Floats  # (levels × B-splines, columns)
    x: np.ndarray  # (rows,)
    codes: np.ndarray | None = None  # (rows,): each row's level
    multiplier: np.ndarray | None = None  # (rows,)

    def band(self, rows: Index) -> tuple[Ints, Floats]:
        """Return for each row the first of its four rows of `mixing`, and their values along a last axis."""
        first, values = self.splines.at(self.x[rows])
        if self.codes is not None:
            first = first + self.splines.count * self.codes[rows].astype(np.intp)
        if self.multiplier is not None:
            values = values * np.asarray(self.multiplier[rows])[..., None]
        return first, values

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        first, values = self.band(rows)
        mixes = coefficients[:, self.places] @ self.mixing.T
        return np.asarray(sum(mixes[groups, first + j] * values[..., j] for j in range(BAND)))

    def columns(self, rows: slice | np.ndarray) -> Floats:
        """Return the columns written out, as (columns, rows)."""
        first, values = self.band(rows)
        splines = np.zeros((len(first), len(self.mixing)))
        np.put_along_axis(splines, first[:, None] + np.arange(BAND), values, axis=1)
        return self.mixing.T @ splines.T

    def write(self, out: np.ndarray, rows: np.ndarray) -> None:
        out[self.places] = self.columns(rows)
