"""The multivariate normal from rows with gaps, and the multivariate t: EM, then the observed information."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from thetahat.data.memory import factorize
from thetahat.data.rows import CHUNK, Rows
from thetahat.direct.gaussian import singularity
from thetahat.direct.moments import Moments, moments, responses
from thetahat.families.vector import radial, restricted
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.model.terms import weighted
from thetahat.solve.estimates import BOUNDARY, CONVERGED, NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED, Estimates
from thetahat.solve.newton import climb

MOST_ROUNDS = 5000
SETTLED = 1e-11  # the distance still to go, in standard deviations
NORMAL_DF = 1e7  # beyond this the t is at its limit


@dataclass
class Solution:
    """One group's. The information is of all the parameters in order, each matrix by its lower triangle."""

    params: list[Any]
    loglik: float = np.nan
    information: Callable[[], np.ndarray] | None = None
    status: int = CONVERGED
    message: str = ""


def _iterate(update: Callable, loc: np.ndarray, scatter: np.ndarray, names: Sequence[Hashable]) -> Solution:
    """Repeats an EM update. Its changes shrink geometrically, which tells how far there is still to go."""
    last, first = np.inf, scatter.diagonal()
    for _ in range(MOST_ROUNDS):
        (singular,), (message,) = singularity(scatter[None], names)
        if singular or (scatter.diagonal() < 1e-24 * first).any():
            message = message or "The likelihood grows without bound as the scatter shrinks onto tied rows."
            return Solution([loc * np.nan, scatter * np.nan], np.inf, None, NO_MAXIMUM, message)
        new_loc, new_scatter = update(loc, scatter)
        white = np.linalg.inv(np.linalg.cholesky(scatter))
        change = max(abs(white @ (new_loc - loc)).max(), abs(white @ (new_scatter - scatter) @ white.T).max())
        loc, scatter = new_loc, (new_scatter + new_scatter.T) / 2
        if change <= SETTLED * (1 - change / last) or last <= change < 1e-7:
            return Solution([loc, scatter])
        last = change
    message = "The search stopped before it could verify a maximum. Try fewer columns, or more rows."
    return Solution([loc * np.nan, scatter * np.nan], np.nan, None, NOT_CONVERGED, message)


def _information(
    precision: np.ndarray, n: np.ndarray, weight: np.ndarray, first: np.ndarray, second: np.ndarray
) -> Any:
    """Of a Gaussian's mean and covariance, summed over a leading axis. With r = precision·(x − mean), `weight`,
    `first` and `second` are the weighted sums of 1, r and r·rᵀ."""
    p = precision.shape[-1]
    a, b = np.tril_indices(p)
    half, flat = np.where(a == b, 0.5, 1.0), precision.reshape(len(n), -1)
    mixed = (flat.T @ first).reshape(p, p, p)
    mixed = (mixed[:, a, b] + mixed[:, b, a]) * half
    t = (flat.T @ (second - n[:, None, None] / 2 * precision).reshape(len(n), -1)).reshape(p, p, p, p)
    a, b, c, d = a[:, None], b[:, None], a, b
    spread = (t[b, c, d, a] + t[b, d, c, a] + t[a, c, d, b] + t[a, d, c, b]) * half * half[:, None]
    return np.block([[np.tensordot(weight, precision, 1), mixed], [mixed.T, spread]])


def by_pattern(rows: Rows) -> tuple[np.ndarray, Moments]:
    """For one group: each pattern of observed cells, and the moments of its rows, which are sufficient."""
    names = [name for name in rows.columns if name[0] == "x"]
    gaps, codes = np.array([np.isnan(rows[name]) for name in names]), np.zeros(len(rows), np.int64)
    for byte in np.packbits(gaps, axis=0):
        codes = factorize(codes * 256 + byte)[0]
    codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    filled = {name: np.where(gap, 0, rows[name]) for name, gap in zip(names, gaps, strict=True)}
    example = np.empty(codes.max() + 1, np.intp)
    example[codes] = np.arange(len(codes))
    return ~gaps[:, example].T, moments(Rows.grouped(rows.columns | filled, codes, len(example)))


def normal_with_gaps(seen: np.ndarray, cells: Moments, fixed: Mapping[str, Any], names: Sequence[Hashable]) -> Solution:
    n, p = cells.n, len(names)
    together = (seen.T * n) @ seen
    if "cov" not in fixed and not together.all():
        i, j = divmod(int(together.argmin()), p)
        i, j = (together.diagonal().argmin(),) * 2 if not together.diagonal().all() else (i, j)
        cause = f"Column {names[i]!r} is never observed" if i == j else f"No row has both {names[i]!r} and {names[j]!r}"
        params = [np.full(p, np.nan), np.full((p, p), np.nan)]
        return Solution(params, np.nan, None, NOT_IDENTIFIED, f"{cause}, so the covariance cannot be determined.")
    pairs, origin = seen[:, None] & seen[..., None], n @ cells.mean / together.diagonal()
    cells = cells._replace(mean=cells.mean - origin)

    def residuals(loc: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        precision = np.linalg.inv(restricted(cov, seen)) * pairs
        first = n[:, None] * (precision @ (cells.mean - loc)[..., None])[..., 0]
        return precision, first, precision @ (cells.about(loc) * pairs) @ precision

    def update(loc: np.ndarray, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision, first, second = residuals(loc, cov)
        shift = 0 * loc if "mean" in fixed else cov @ first.sum(axis=0) / n.sum()
        growth = cov @ (second.sum(axis=0) - np.tensordot(n, precision, 1)) @ cov / n.sum() - np.outer(shift, shift)
        return loc + shift, cov if "cov" in fixed else cov + growth

    loc = fixed.get("mean", origin) - origin
    variances = (cells.about(loc) * pairs).sum(axis=0).diagonal() / together.diagonal()
    solution = _iterate(update, loc, fixed.get("cov", np.diag(variances)), names)
    loc, cov = solution.params
    if solution.status == CONVERGED:
        precision, first, second = residuals(loc, cov)
        log_size = n @ (np.linalg.slogdet(restricted(cov, seen))[1] / 2 + seen.sum(axis=1) * m.LOG_SQRT_2PI)
        solution.loglik = -log_size - (second * cov).sum() / 2
        solution.information = lambda: _information(precision, n, n, first, second)
    solution.params = [loc + origin, cov]
    return solution


def student(rows: Rows, fixed: Mapping[str, Any], names: Sequence[Hashable]) -> Solution:
    """Each round maximises over df and a common factor of the scatter, then reweights the rows."""
    x, p = np.array(responses(rows), float), len(names)
    origin, w = np.median(x[:, :: 1 + len(rows) // 1000], axis=1), rows.columns.get("w", np.ones(len(rows))) * 1.0
    x -= origin[:, None]
    d, log_df, log_factor = map(symbol, ("d", "log df", "log factor"))
    free = [eta for eta, name in ((log_df, "df"), (log_factor, "scatter")) if name not in fixed]
    point = {log_df: np.log(fixed.get("df", 5.0)), log_factor: 0.0}
    order = [*free, *(eta for eta in point if eta.tag not in {each.tag for each in free})]
    value = radial(d / m.exp(log_factor), m.exp(log_df), p) - p / 2 * log_factor
    kernel = kernel_of(weighted(jet(value, free), "w"), ("d", "w"), tuple(eta.tag for eta in order))

    def distances(loc: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        deviation = x - loc[:, None]
        white = np.linalg.inv(np.linalg.cholesky(scatter)) @ deviation
        return deviation, np.einsum("ij,ij->j", white, white)

    def update(loc: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        deviation, distance = distances(loc, scatter)
        sums = Rows.single({"d": distance, "w": w}, len(w)).sums
        start = np.array(
            [[[min(point[eta], 7 if "df" not in fixed else np.inf) if eta is log_df else 0 for eta in order]]]
        )
        top = climb(lambda *at: sums(kernel, *at), start, np.zeros(1, int), rows.n, np.full(len(free), 40.0))
        point.update(zip(order, top.points[0, 0], strict=True))
        df = np.exp(point[log_df])
        u = w * (df + p) / (df + distance / np.exp(point[log_factor]))
        shift = 0 * loc if "loc" in fixed else deviation @ u / u.sum()
        return loc + shift, fixed.get("scatter", (deviation * u) @ deviation.T / u.sum() - np.outer(shift, shift))

    loc = fixed.get("loc", origin) - origin
    solution = _iterate(update, loc, fixed.get("scatter", (x * w) @ x.T / w.sum()), names)
    (loc, scatter), df = solution.params, fixed.get("df", np.exp(point[log_df]))
    solution.params = [df if solution.status == CONVERGED else fixed.get("df", np.nan), loc + origin, scatter]
    if solution.status != CONVERGED:
        return solution
    if df > NORMAL_DF and "df" not in fixed:
        solution.params[0], solution.status, df = np.inf, BOUNDARY, 1e100
        solution.message = "The likelihood is highest in the limit df → ∞, the multivariate_normal distribution."
    deviation, distance = distances(loc, scatter)
    per_row = kernel_of(tuple(jet(radial(d, symbol("df"), p), [d, symbol("df")])), ("d",), ("df",))
    height, by_d, _, by_dd, by_d_df, by_df_df = w * per_row.values([distance], np.array([df]))
    solution.loglik = height.sum() - w.sum() * np.linalg.slogdet(scatter)[1] / 2

    def information() -> np.ndarray:
        precision, (a, b), u = np.linalg.inv(scatter), np.tril_indices(p), -2 * by_d
        r = precision @ deviation
        rest = _information(precision[None], rows.n, u.sum(keepdims=True), (r @ u)[None], ((r * u) @ r.T)[None])
        mixed, stride = np.zeros(len(rest)), 64 * CHUNK // len(rest)
        for chunk in (slice(first, first + stride) for first in range(0, len(w), stride)):
            slopes = -np.vstack([2 * r[:, chunk], r[a, chunk] * r[b, chunk] * np.where(a == b, 1, 2)[:, None]])
            rest -= (slopes * by_dd[chunk]) @ slopes.T
            mixed -= slopes @ by_d_df[chunk]
        return np.block([[-by_df_df.sum(), mixed], [mixed[:, None], rest]])

    solution.information = information
    return solution


class _Errors(Mapping):
    """Standard errors, worked out when first asked for: the information has p⁴/4 entries."""

    def __init__(self, params: dict[str, np.ndarray], cov: Callable[[int], np.ndarray]) -> None:
        self._params, self._cov = params, cov

    @cached_property
    def _errors(self) -> dict[str, np.ndarray]:
        count = len(next(iter(self._params.values())))
        flat, errors = np.sqrt([self._cov(group).diagonal() for group in range(count)]), {}
        for name, value in self._params.items():
            own, flat = np.split(flat, [_entries(value)], axis=1)
            errors[name] = np.empty(value.shape) if value.ndim == 3 else own.reshape(value.shape)
            if value.ndim == 3:
                a, b = np.tril_indices(value.shape[-1])
                errors[name][:, a, b] = errors[name][:, b, a] = own
        return errors

    def __getitem__(self, name: str) -> np.ndarray:
        return self._errors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)


def _entries(value: np.ndarray) -> int:
    p = value.shape[-1]
    return (1, p, p * (p + 1) // 2)[value.ndim - 1]


def gathered(solutions: list[Solution], names: Sequence[str], fixed: Mapping[str, Any]) -> Estimates:
    params = {name: np.array([solution.params[i] for solution in solutions]) for i, name in enumerate(names)}
    is_free = np.repeat([name not in fixed for name in names], [_entries(value) for value in params.values()])

    @cache
    def cov(group: int) -> np.ndarray:
        solution, out, used = solutions[group], np.zeros((len(is_free),) * 2), is_free.copy()
        if solution.information is None:
            return out * np.nan
        if solution.status == BOUNDARY:
            used[0], out[0], out[:, 0] = False, np.nan, np.nan
        with np.errstate(all="ignore"):
            out[np.ix_(used, used)] = np.linalg.inv(solution.information()[np.ix_(used, used)])
        return out

    return Estimates(
        np.array([solution.status for solution in solutions]),
        params,
        _Errors(params, cov),
        lambda groups: np.vectorize(cov, signature="()->(m,m)")(np.arange(len(solutions))[groups]),
        np.array([solution.loglik for solution in solutions]),
        int(is_free.sum()),
        np.array([solution.message for solution in solutions], object),
    )
