"""The multivariate t, by ECME (Liu and Rubin, 1995).

Each round maximizes the likelihood over df and a common factor of the scatter. It then weights each row by how close
to the centre it lies, and takes the weighted mean and covariance.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from thetahat.data.rows import CHUNK, Rows
from thetahat.data.sample import Sample
from thetahat.data.source import Passes
from thetahat.estimators.direct.elliptical import (
    ROUGH,
    Solution,
    estimates_from,
    gaussian_information,
    groups_to_solve,
    iterate_em,
)
from thetahat.families.elliptical import radial
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import Expr, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.models.moments import responses
from thetahat.models.objective import Packed
from thetahat.models.problem import Problem
from thetahat.models.terms import weighted
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import maximize
from thetahat.typing import Floats, Ints, Label, Numbers

FIRST_DF = 5.0
LARGEST_FIRST_LOG_DF = 7.0  # beyond it the likelihood is too flat for a search to start on
LOG_REACH = 40.0
NORMAL_DF = 1e7  # beyond this the t is at its limit
ENDLESS_DF = 1e100  # stands for that limit in formulas
NORMAL_LIMIT = "The likelihood is highest in the limit df → ∞, the multivariate_normal distribution."

Constraint = Callable[[Floats], Floats]  # from a mean square to the best scatter matrix of some structure


class RadialDerivatives(NamedTuple):
    """The log density of a standard t at squared distances d, with its derivatives by d and by df."""

    value: Floats
    by_d: Floats
    by_df: Floats
    by_d_d: Floats
    by_d_df: Floats
    by_df_df: Floats


def radial_derivatives(distances: Floats, df: float, width: int, weights: Floats | float = 1.0) -> RadialDerivatives:
    """Return the log density and its derivatives at each squared distance in `width` dimensions, times its weight."""
    d_symbol, df_symbol = symbol("d"), symbol("df")
    outputs = jet(radial(d_symbol, df_symbol, width), [d_symbol, df_symbol])
    values = kernel_of(tuple(outputs), ("d",), ("df",)).values([distances], np.array([df]))
    return RadialDerivatives(*(weights * values))


class CentredRows:
    """Some rows of one group, measured from an origin, and the sums over them that a multivariate t needs."""

    def __init__(self, rows: Rows, origin: Floats) -> None:
        self.x = np.array(responses(rows), float) - origin[:, None]  # (p, rows)
        self.weights = rows.weights
        self._last: tuple[bytes, Floats, Floats] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": None}

    def _deviations(self, loc: Floats, scatter: Floats) -> tuple[Floats, Floats]:
        """Return x − loc and its squared Mahalanobis distance. A round asks for the same ones many times."""
        key = loc.tobytes() + scatter.tobytes()
        if self._last is None or self._last[0] != key:
            deviation = self.x - loc[:, None]
            whitened = np.linalg.inv(np.linalg.cholesky(scatter)) @ deviation
            self._last = key, deviation, np.einsum("ij,ij->j", whitened, whitened)
        return self._last[1:]

    def radial_sums(
        self, loc: Floats, scatter: Floats, outputs: tuple[Expr, ...], coordinates: tuple[str, ...], points: Floats
    ) -> Packed:
        """Return the sums of `outputs`, which are formulas in the squared distance, at points of the `coordinates`."""
        _, distance = self._deviations(loc, scatter)
        rows = Rows.single({"d": distance, "w": self.weights}, len(distance))
        return rows.sums(kernel_of(outputs, ("d", "w"), coordinates), points, np.zeros(len(points), int))

    def reweighted_moments(self, loc: Floats, scatter: Floats, df: float, factor: float) -> Floats:
        """Return the sums of u·(1, deviation)·(1, deviation)ᵀ, where the EM weight u is less for a row far out."""
        deviation, distance = self._deviations(loc, scatter)
        u = self.weights * (df + len(loc)) / (df + distance / factor)
        first = deviation @ u
        return np.block([[u.sum(), first], [first[:, None], (deviation * u) @ deviation.T]])

    def loglik(self, loc: Floats, scatter: Floats, df: float) -> float:
        _, distance = self._deviations(loc, scatter)
        standard = radial_derivatives(distance, df, len(loc), self.weights).value.sum()
        return standard - self.weights.sum() * np.linalg.slogdet(scatter).logabsdet / 2

    def information(self, loc: Floats, scatter: Floats, df: float) -> Floats:
        """Return the observed information of df, the location, and the scatter's lower triangle.

        It is a Gaussian's for the reweighted rows, less what the weights' own dependence on the parameters takes away.
        """
        deviation, distance = self._deviations(loc, scatter)
        density = radial_derivatives(distance, df, len(loc), self.weights)
        precision = np.asarray(np.linalg.inv(scatter), float)
        u, r = -2 * density.by_d, precision @ deviation
        n = self.weights.sum(keepdims=True)
        of_rest = gaussian_information(precision[None], n, u.sum(keepdims=True), (r @ u)[None], ((r * u) @ r.T)[None])

        row, column = np.tril_indices(len(loc))
        occurrences = np.where(row == column, 1, 2)[:, None]
        mixed = np.zeros(len(of_rest))
        stride = 64 * CHUNK // len(of_rest)
        for first in range(0, len(u), stride):
            chunk = slice(first, first + stride)
            distance_slopes = -np.vstack([2 * r[:, chunk], r[row, chunk] * r[column, chunk] * occurrences])
            of_rest -= (distance_slopes * density.by_d_d[chunk]) @ distance_slopes.T
            mixed -= distance_slopes @ density.by_d_df[chunk]
        return np.block([[-density.by_df_df.sum(), mixed], [mixed[:, None], of_rest]])


@dataclass
class _Group:
    """All the rows of one group, in memory or in a stream."""

    passes: Passes | None  # None in memory
    number: int
    origin: Floats
    at_hand: CentredRows  # all the rows, or a stream's subsample

    def total(self, of_rows: Callable[[CentredRows], Floats]) -> Floats:
        """Return a sum over the rows, block by block if they are streamed."""
        if self.passes is None:
            return of_rows(self.at_hand)
        return np.asarray(self.passes.total(partial(_of_block, self.number, self.origin, of_rows)))


def _of_block(group: int, origin: Floats, of_rows: Callable[[CentredRows], Floats], block: Problem) -> Floats | float:
    rows = block.sample.rows.only(group)
    return of_rows(CentredRows(rows, origin)) if len(rows) else 0.0


class _Update:
    """One round of ECME. It remembers `log_df` from each round to the next."""

    def __init__(self, group: _Group, n: Floats, fixed: Mapping[str, Floats], constrain: Constraint) -> None:
        self.group, self.n, self.fixed, self.constrain = group, n, fixed, constrain
        self.log_df = float(np.log(fixed.get("df", FIRST_DF)))

        p = len(group.origin)
        symbols = {"df": symbol("log df"), "scatter": symbol("log factor")}
        self.free = [name for name in symbols if name not in fixed]
        self.order = self.free + [name for name in symbols if name in fixed]  # a point has its constants last
        self.coordinates = tuple(symbols[name].tag for name in self.order)
        log_df, log_factor = symbols.values()
        log_density = radial(symbol("d") / m.exp(log_factor), m.exp(log_df), p) - p / 2 * log_factor
        self.outputs = weighted(jet(log_density, [symbols[name] for name in self.free]), "w")

    def __call__(self, loc: Floats, scatter: Floats) -> tuple[Floats, Floats]:
        self.log_df, log_factor = self._best_df_and_factor(loc, scatter)
        sums = self.group.total(
            methodcaller("reweighted_moments", loc, scatter, np.exp(self.log_df), np.exp(log_factor))
        )
        weight, first, second = sums[0, 0], sums[0, 1:], sums[1:, 1:]
        shift = np.zeros(len(loc)) if "loc" in self.fixed else first / weight
        return loc + shift, self.fixed.get("scatter", self.constrain(second / weight - np.outer(shift, shift)))

    def _best_df_and_factor(self, loc: Floats, scatter: Floats) -> tuple[float, float]:
        """Return the logarithms of the df, and of the multiple of the scatter, that maximize the likelihood."""

        def sums(points: Floats, groups: Ints) -> Packed:
            return self.group.total(methodcaller("radial_sums", loc, scatter, self.outputs, self.coordinates, points))

        start = {"df": self.log_df if "df" in self.fixed else min(self.log_df, LARGEST_FIRST_LOG_DF), "scatter": 0.0}
        starts = np.array([[[start[name] for name in self.order]]])
        runs = maximize(sums, starts, np.zeros(1, int), self.n, np.full(len(self.free), LOG_REACH))
        best = dict(zip(self.order, runs.points[0, 0], strict=True))
        return best["df"], best["scatter"]


def fit_multivariate_t(
    sample: Sample, fixed: Mapping[str, Numbers], drawn_from: Mapping[str, Floats] | None
) -> Estimates:
    """Return each group's df, location and scatter. `drawn_from` is as in a `Problem`."""
    held = {name: np.asarray(value) for name, value in fixed.items()}
    groups = groups_to_solve(sample.rows)
    solutions = [solve_group(sample, group, held, sample.labels, drawn_from=drawn_from) for group in groups]
    return estimates_from(solutions, ["df", "loc", "scatter"], fixed)


def solve_group(
    sample: Sample,
    number: int,
    fixed: Mapping[str, Floats],
    names: Sequence[Label],
    constrain: Constraint = np.asarray,
    drawn_from: Mapping[str, Floats] | None = None,
) -> Solution:
    """Return one group's solution, from the medians and the mean squares about them unless it was `drawn_from`."""
    rows = sample.subsample.rows.only(number)
    every = 1 + len(rows) // 1000
    origin = np.array([np.median(column[::every]) for column in responses(rows)], float)
    centred = CentredRows(rows, origin)
    group = _Group(sample.source.passes(), number, origin, centred)

    update = _Update(group, rows.n, fixed, constrain)
    if drawn_from is None:
        mean_square = constrain((centred.x * centred.weights) @ centred.x.T / centred.weights.sum())
        solution = iterate_em(update, fixed.get("loc", origin) - origin, fixed.get("scatter", mean_square), names)
    else:
        tolerance = ROUGH / np.sqrt(rows.n[0])
        solution = iterate_em(update, drawn_from["loc"] - origin, drawn_from["scatter"], names, tolerance)
    loc, scatter = solution.params
    if solution.status != Status.CONVERGED:
        solution.params = [np.asarray(fixed.get("df", np.nan)), loc + origin, scatter]
        return solution

    df = reported_df = float(fixed.get("df", np.exp(update.log_df)))
    if df > NORMAL_DF and "df" not in fixed:
        df, reported_df = ENDLESS_DF, np.inf
        solution.status, solution.message = Status.BOUNDARY, NORMAL_LIMIT
    solution.params = [np.asarray(reported_df), loc + origin, scatter]
    solution.loglik = float(group.total(methodcaller("loglik", loc, scatter, df)))
    solution.information = partial(group.total, methodcaller("information", loc, scatter, df))
    return solution
