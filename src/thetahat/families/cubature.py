"""The average of a smooth function over thousands of weighted draws, from its values at a few points.

The draws of q coordinates are whitened, and the function is interpolated on a fixed sparse grid by a polynomial. That
polynomial's average needs only the draws' moments, so each grid point gets a weight, and no shape is assumed of the
draws. The polynomial's highest terms show whether it can be trusted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from thetahat.typing import Floats, Ints

# A grid of degree d takes the first d + 1 of these. They make its error small in the next three degrees too.
ABSCISSAS = np.array([0, math.sqrt(3), -math.sqrt(3), 3, -3, 1, -1, 4.2, -4.2])
DEGREES = (4, 6, 8)
MOST_POINTS = 220  # of a grid; with more it saves little
# The size of the highest terms, as a share of the function's standard deviation, up to which a rule is trusted.
# The error is far below it, while the Monte Carlo error of 2,048 draws is 0.022.
TOLERANCE = 0.02
SECOND_HIGHEST = 0.6  # how much the terms one degree below the highest count, lest those vanish by chance
ROUNDING = 1e-13  # relative

Monomial: TypeAlias = tuple[int, ...]  # the coordinates that are multiplied: (0, 0, 2) is z₀²·z₂


def degrees_for(dimension: int) -> list[int]:
    """Return the degrees of the grids that are worth trying in so many coordinates."""
    return [degree for degree in DEGREES if dimension and math.comb(dimension + degree, degree) <= MOST_POINTS]


@cache
def _monomials(coordinates: range, degree: int) -> list[Monomial]:
    """Return those of at most this degree, the lowest first."""
    return [each for own in range(degree + 1) for each in combinations_with_replacement(coordinates, own)]


class Grid(NamedTuple):
    """As many points as there are monomials of some degree or less. The first is the origin."""

    points: Floats  # (q, points)
    places: dict[Monomial, int]
    to_powers: Floats  # from a polynomial's values at the points to its coefficients
    hermite: Floats  # (points, terms): the orthonormal Hermite polynomials at the points
    to_hermite: Floats  # its inverse
    roughness: Floats  # (terms,): how much each of those counts as a highest term


@cache
def grid_of(dimension: int, degree: int) -> Grid:
    """Return the grid in which a monomial's powers pick the abscissas of one point."""
    monomials = _monomials(range(dimension), degree)
    powers = np.array([[each.count(j) for each in monomials] for j in range(dimension)])
    points = ABSCISSAS[powers]
    norms = np.sqrt([math.factorial(power) for power in range(degree + 1)])
    of_abscissas = np.polynomial.hermite_e.hermevander(ABSCISSAS, degree) / norms
    hermite = of_abscissas[powers[:, :, None], powers[:, None]].prod(axis=0)
    vandermonde = (points[:, :, None] ** powers[:, None]).prod(axis=0)
    degrees = powers.sum(axis=0)
    roughness = (degrees == degree) + SECOND_HIGHEST * (degrees == degree - 1)
    places = {each: place for place, each in enumerate(monomials)}
    return Grid(points, places, np.linalg.inv(vandermonde), hermite, np.linalg.inv(hermite), roughness)


class Rules(NamedTuple):
    """A rule for each of several sets of draws, along the first axis.

    Its nodes are the grid's points, and then the draws that are least and greatest in each whitened coordinate. Those
    *sentinels* are not averaged. They show what the function does beyond the grid.
    """

    frames: Floats  # (sets, q, 1 + q): each coordinate as a sum of 1 and the whitened ones
    weights: Floats  # (sets, points), of either sign
    sentinels: Floats  # (sets, q, 2q)
    sentinel_weights: Floats  # (sets, 2q), halfway to the usual weight in logs, as a light one stands for a whole tail
    abnormality: Floats  # (sets,): 1 for normal draws, and more as their highest moments exceed a normal's

    @classmethod
    def empty(cls, count: int, grid: Grid) -> Rules:
        """Return room for so many rules."""
        q, points = grid.points.shape
        return cls(*(np.empty((count, *shape)) for shape in [(q, 1 + q), (points,), (q, 2 * q), (2 * q,), ()]))

    def take(self, index: Ints) -> Rules:
        """Return some of the rules."""
        return Rules(*(each[index] for each in self))

    def put(self, index: Ints | slice, rules: Rules) -> None:
        """Overwrite some of the rules."""
        for ours, theirs in zip(self, rules, strict=True):
            ours[index] = theirs

    def nodes(self, grid: Grid) -> list[Floats]:
        """Return each coordinate at the nodes, as (nodes, sets)."""
        q, points = grid.points.shape
        nodes = np.empty((q, points + 2 * q, len(self.frames)))
        np.matmul(np.vstack([np.ones(points), grid.points]).T, self.frames.transpose(1, 2, 0), out=nodes[:, :points])
        nodes[:, points:] = self.sentinels.transpose(1, 2, 0)
        return list(nodes)

    def average(self, grid: Grid, values: Floats) -> tuple[Floats, Floats]:
        """Return the averages of functions with these values at the nodes, and the doubt of each.

        `values` is (nodes, functions), for one rule or for one rule each. An average is trusted below a doubt of 1.
        """
        points = len(grid.places)
        changes = values - values[0]
        mean_change = (self.weights.T * changes[:points]).sum(axis=0)
        squares = np.square(grid.to_hermite[1:] @ changes[:points])
        roughness = np.sqrt(grid.roughness[1:] ** 2 @ squares) * self.abnormality
        from_one_draw = (self.sentinel_weights.T * abs(changes[points:] - mean_change)).max(axis=0)
        allowed = TOLERANCE * np.sqrt(squares.sum(axis=0)) + ROUNDING * abs(values[0]) + np.finfo(float).tiny
        doubt = np.maximum(roughness, from_one_draw) / allowed
        return values[0] + mean_change, np.where(np.isfinite(allowed), doubt, np.inf)  # the squares can overflow


def rules_for(coordinates: Sequence[Floats], weights: Floats, grid: Grid) -> Rules:
    """Return the rules of some sets of draws.

    Each argument is (sets, draws), or (1, draws) if all sets share it. It is quickest with shared coordinates first.
    """
    q, count = len(coordinates), max(len(each) for each in (*coordinates, weights))
    rules = Rules.empty(count, grid)
    whitened = _whitened(coordinates, weights, rules.frames)
    rules.weights[:] = _moments(whitened, weights, grid, count) @ grid.to_powers
    rules.abnormality[:] = 1 + np.linalg.norm(rules.weights @ (grid.hermite * grid.roughness), axis=1)

    extremes = np.empty((count, 2 * q), np.intp)
    for j, each in enumerate(whitened):
        extremes[:, j], extremes[:, q + j] = each.argmin(axis=1), each.argmax(axis=1)
    for j, each in enumerate(coordinates):
        rules.sentinels[:, j] = np.take_along_axis(each, extremes, axis=1)
    rules.sentinel_weights[:] = np.sqrt(np.take_along_axis(weights, extremes, axis=1) / weights.shape[1])
    return rules


def _whitened(coordinates: Sequence[Floats], weights: Floats, frames: Floats) -> list[Floats]:
    """Return the coordinates made orthonormal by Gram and Schmidt's method, and fill `frames` with the way back."""
    frames[:] = 0
    basis = [np.ones((1, weights.shape[1]))]
    for j, values in enumerate(coordinates):
        if all(len(each) == 1 for each in (*basis, weights)):  # then all the projections are two matrix products
            shared = np.vstack(basis)
            frames[:, j, : j + 1] = slopes = values @ (shared * weights).T
            residuals = slopes @ shared
            np.subtract(values, residuals, out=residuals)
        else:
            residuals = values
            for i, each in enumerate(basis):
                frames[:, j, i] = slope = np.vecdot(residuals, each * weights)
                residuals = residuals - slope[:, None] * each
        frames[:, j, j + 1] = sd = np.sqrt(np.vecdot(residuals * weights, residuals))
        residuals *= np.where(sd > ROUNDING * abs(values[:, 0]), 1 / sd, 0)[:, None]
        basis.append(residuals)
    return basis[1:]


def _moments(whitened: Sequence[Floats], weights: Floats, grid: Grid, count: int) -> Floats:
    """Return the weighted means of the grid's monomials, as (sets, monomials).

    Each is the product of a monomial in the coordinates that all sets share and one in the others, so that only the
    latter are written out for every set.
    """
    q, degree = len(whitened), len(next(reversed(grid.places)))
    shared_count = sum(len(each) == 1 for each in whitened)
    shared: dict[Monomial, Floats] = {(): np.ones(weights.shape[1])}
    for monomial in _monomials(range(shared_count), degree)[1:]:
        shared[monomial] = shared[monomial[:-1]] * whitened[monomial[-1]][0]
    shared_rows = np.array([*shared.values()])
    moments = np.empty((count, len(grid.places)))

    def fill(own: Monomial, weighted: Floats) -> None:
        partners = _monomials(range(shared_count), degree - len(own))
        moments[:, [grid.places[each + own] for each in partners]] = weighted @ shared_rows[: len(partners)].T
        if len(own) < degree:
            for j in range(own[-1] if own else shared_count, q):
                may_overwrite = bool(own) and j == q - 1  # nothing reads it again
                fill((*own, j), np.multiply(weighted, whitened[j], out=weighted if may_overwrite else None))

    fill((), weights)
    return moments
