"""The multivariate t, by EM."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.data.rows import CHUNK, Rows
from thetahat.direct.elliptical import Solution, gaussian_information, iterate
from thetahat.direct.moments import responses
from thetahat.families.vector import radial
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.model.terms import weighted
from thetahat.solve.estimates import BOUNDARY, CONVERGED
from thetahat.solve.newton import climb

NORMAL_DF = 1e7  # beyond this the t is at its limit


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
        d = symbol("d")
        per_row = kernel_of(tuple(jet(radial(d, symbol("df"), len(loc)), [d, symbol("df")])), ("d",), ("df",))
        return self.w * per_row.values([self.distance], np.array([df]))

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
        top = climb(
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
    solution.params = [df if solution.status == CONVERGED else fixed.get("df", np.nan), loc + origin, scatter]
    if solution.status != CONVERGED:
        return solution
    if df > NORMAL_DF and "df" not in fixed:
        solution.params[0], solution.status, df = np.inf, BOUNDARY, 1e100
        solution.message = "The likelihood is highest in the limit df → ∞, the multivariate_normal distribution."
    solution.loglik = total(_Cloud.loglik, loc, scatter, df)
    solution.information = lambda: total(_Cloud.information, loc, scatter, df)
    return solution
