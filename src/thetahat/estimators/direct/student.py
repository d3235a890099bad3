"""The multivariate t, by EM."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy

from thetahat.data.rows import CHUNK, Rows
from thetahat.estimators.direct.elliptical import Solution, gaussian_information, iterate
from thetahat.families.vector import radial
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.models.moments import responses
from thetahat.models.terms import weighted
from thetahat.optimize.estimates import Status
from thetahat.optimize.newton import maximize

NORMAL_DF = 1e7  # beyond this the t is at its limit
NORMAL_LIMIT = "The likelihood is highest in the limit df → ∞, the multivariate_normal distribution."


def _radial_jets(distances: np.ndarray, df: float, width: int) -> np.ndarray:
    """The log density at these squared distances, and its derivatives by them and by df, to the second."""
    d = symbol("d")
    per_row = kernel_of(tuple(jet(radial(d, symbol("df"), width), [d, symbol("df")])), ("d",), ("df",))
    return per_row.values([distances], np.array([df]))


class _Cloud:
    """One group's rows about an origin, and the sums over them that a multivariate t needs."""

    def __init__(self, rows: Rows, origin: np.ndarray) -> None:
        self.x, self.w, self._at = np.array(responses(rows), float) - origin[:, None], rows.weights, b""

    def _place(self, loc: np.ndarray, scatter: np.ndarray) -> None:
        if self._at != (at := loc.tobytes() + scatter.tobytes()):
            self._at, self.deviation = at, self.x - loc[:, None]
            white = np.linalg.inv(np.linalg.cholesky(scatter)) @ self.deviation
            self.distance = np.einsum("ij,ij->j", white, white)

    def radial(self, loc: np.ndarray, scatter: np.ndarray, recipe: tuple, points: np.ndarray) -> np.ndarray:
        self._place(loc, scatter)
        rows = Rows.single({"d": self.distance, "w": self.w}, len(self.w))
        return rows.sums(kernel_of(*recipe), points, np.zeros(len(points), int))

    def reweighted(self, loc: np.ndarray, scatter: np.ndarray, df: float, factor: float) -> np.ndarray:
        """The sums of u·(1, deviation)·(1, deviation)ᵀ, where u is less for a row that is far out."""
        self._place(loc, scatter)
        u = self.w * (df + len(loc)) / (df + self.distance / factor)
        first = self.deviation @ u
        return np.block([[u.sum(), first], [first[:, None], (self.deviation * u) @ self.deviation.T]])

    def _jets(self, loc: np.ndarray, scatter: np.ndarray, df: float) -> np.ndarray:
        self._place(loc, scatter)
        return self.w * _radial_jets(self.distance, df, len(loc))

    def loglik(self, loc: np.ndarray, scatter: np.ndarray, df: float) -> float:
        return self._jets(loc, scatter, df)[0].sum() - self.w.sum() * np.linalg.slogdet(scatter)[1] / 2

    def information(self, loc: np.ndarray, scatter: np.ndarray, df: float) -> np.ndarray:
        _, by_d, _, by_dd, by_d_df, by_df_df = self._jets(loc, scatter, df)
        precision, (a, b), u = np.linalg.inv(scatter), np.tril_indices(len(loc)), -2 * by_d
        r, n = precision @ self.deviation, self.w.sum(keepdims=True)
        rest = gaussian_information(precision[None], n, u.sum(keepdims=True), (r @ u)[None], ((r * u) @ r.T)[None])
        mixed, stride = np.zeros(len(rest)), 64 * CHUNK // len(rest)
        for chunk in (slice(first, first + stride) for first in range(0, len(u), stride)):
            slopes = -np.vstack([2 * r[:, chunk], r[a, chunk] * r[b, chunk] * np.where(a == b, 1, 2)[:, None]])
            rest -= (slopes * by_dd[chunk]) @ slopes.T
            mixed -= slopes @ by_d_df[chunk]
        return np.block([[-by_df_df.sum(), mixed], [mixed[:, None], rest]])


def _of_block(group: int, origin: np.ndarray, method: Callable, arguments: tuple, block: Any) -> Any:
    rows = block.sample.rows.only(group)
    return method(_Cloud(rows, origin), *arguments) if len(rows) else 0.0


def student(
    rows: Rows, fixed: Mapping[str, Any], names: Sequence[Hashable], stream: Any = None, group: int = 0
) -> Solution:
    """Each round maximises over df and a common factor of the scatter, then reweights the rows.

    With a `stream` the rows are a subsample of its `group`, to start from.
    """
    origin, p = np.array([np.median(x[:: 1 + len(rows) // 1000]) for x in responses(rows)], float), len(names)
    near = _Cloud(rows, origin)

    def total(method: Callable, *arguments: Any) -> Any:
        return (
            stream.total(partial(_of_block, group, origin, method, arguments)) if stream else method(near, *arguments)
        )

    d, log_df, log_factor = map(symbol, ("d", "log df", "log factor"))
    free = [eta for eta, name in ((log_df, "df"), (log_factor, "scatter")) if name not in fixed]
    point = {log_df: np.log(fixed.get("df", 5.0)), log_factor: 0.0}
    order = [*free, *(eta for eta in point if eta.tag not in {each.tag for each in free})]
    value = radial(d / m.exp(log_factor), m.exp(log_df), p) - p / 2 * log_factor
    recipe = weighted(jet(value, free), "w"), ("d", "w"), tuple(eta.tag for eta in order)

    def update(loc: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = [min(point[eta], 7 if "df" not in fixed else np.inf) if eta is log_df else 0 for eta in order]
        top = maximize(
            lambda points, _: total(_Cloud.radial, loc, scatter, recipe, points),
            np.array([[start]]),
            np.zeros(1, int),
            rows.n,
            np.full(len(free), 40.0),
        )
        point.update(zip(order, top.points[0, 0], strict=True))
        sums = total(_Cloud.reweighted, loc, scatter, np.exp(point[log_df]), np.exp(point[log_factor]))
        shift = 0 * loc if "loc" in fixed else sums[0, 1:] / sums[0, 0]
        return loc + shift, fixed.get("scatter", sums[1:, 1:] / sums[0, 0] - np.outer(shift, shift))

    loc = fixed.get("loc", origin) - origin
    solution = iterate(update, loc, fixed.get("scatter", (near.x * near.w) @ near.x.T / near.w.sum()), names)
    (loc, scatter), df = solution.params, fixed.get("df", np.exp(point[log_df]))
    solution.params = [df if solution.status == Status.CONVERGED else fixed.get("df", np.nan), loc + origin, scatter]
    if solution.status != Status.CONVERGED:
        return solution
    if df > NORMAL_DF and "df" not in fixed:
        solution.params[0], solution.status, df = np.inf, Status.BOUNDARY, 1e100
        solution.message = NORMAL_LIMIT
    solution.loglik = total(_Cloud.loglik, loc, scatter, df)
    solution.information = lambda: total(_Cloud.information, loc, scatter, df)
    return solution


def bias(params: Mapping[str, np.ndarray], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Cox and Snell's for one row. By symmetry the location has none, and the scatter's is a multiple of itself."""
    of_df, share = _standard_bias(float(params["df"]), len(params["loc"]), fixed)
    return {"df": of_df, "loc": 0 * params["loc"], "scatter": share * params["scatter"]}


def _standard_bias(df: float, p: int, fixed: Mapping[str, Any]) -> np.ndarray:
    """Of df and σ, where the scatter is σ·I + E with a traceless E, at σ = 1, E = 0 and a location of 0.

    With the information K, it is K⁻¹·E ∇(score·K⁻¹·score₀ + ½ tr K⁻¹·Hessian). K is a multiple of the identity for the
    location, and for E, so the expectation is over the squared distance q alone.
    """
    q = np.exp(np.linspace(-60, 15 + min(60 / df, 120), 8000))
    height, slope = _radial_jets(q, df, p)[:2]
    weights = scipy.special.softmax(height + p / 2 * np.log(q))
    shapes, traceless = p * (p + 1) / 2 - 1, q**2 * (1 - 1 / p)
    for_loc = 0 if "loc" in fixed else p / (weights @ (4 * slope**2 * q))
    for_shape = 0 if "scatter" in fixed or p == 1 else shapes / (weights @ (slope**2 * traceless))

    def jets(df: float, s: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The score and Hessian in df and σ, and the terms of the other parameters."""
        d = q / s
        _, by_d, by_df, by_dd, by_d_df, by_df_df = _radial_jets(d, df, p)
        mixed, by_ss = -by_d_df * d / s, (by_dd * d**2 + 2 * by_d * d + p / 2) / s**2
        others = for_loc * (4 * by_d * slope * d + (2 * by_dd * d + p * by_d) / s)
        others += for_shape / s**2 * ((by_d * slope + by_dd / (2 * s**2)) * traceless + shapes * (by_d * d / p + 1 / 4))
        return np.array([by_df, -(by_d * d + p / 2) / s]), np.array([[by_df_df, mixed], [mixed, by_ss]]), others

    score, free, cov = jets(df, 1)[0], np.flatnonzero(["df" not in fixed, "scatter" not in fixed]), np.zeros((2, 2))
    cov[np.ix_(free, free)] = np.linalg.inv((score[free] * weights) @ score[free].T)

    def expected(at: np.ndarray) -> float:
        own, hessian, others = jets(*at)
        return weights @ (others + (own * (cov @ score)).sum(axis=0) + np.tensordot(cov, hessian) / 2)

    at = np.array([df, 1])
    return cov @ [(expected(at + step) - expected(at - step)) / (2 * step.sum()) for step in 1e-4 * np.diag(at)]
