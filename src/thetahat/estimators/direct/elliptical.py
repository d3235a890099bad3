"""The multivariate normal from rows with gaps, and what it shares with the t: EM, then the observed information."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from thetahat.estimators.direct.gaussian import singularity
from thetahat.families.vector import restricted
from thetahat.kernels import math as m
from thetahat.models.moments import Moments
from thetahat.optimize.estimates import Estimates, Status

MOST_ROUNDS = 5000
SETTLED = 1e-11  # the distance still to go, in standard deviations


@dataclass
class Solution:
    """One group's. The information is of all the parameters in order, each matrix by its lower triangle."""

    params: list[Any]
    loglik: float = np.nan
    information: Callable[[], np.ndarray] | None = None
    status: int = Status.CONVERGED
    message: str = ""


def iterate(update: Callable, loc: np.ndarray, scatter: np.ndarray, names: Sequence[Hashable]) -> Solution:
    """Repeats an EM update. Its changes shrink geometrically, which tells how far there is still to go."""
    last, first = np.inf, scatter.diagonal()
    for _ in range(MOST_ROUNDS):
        (singular,), (message,) = singularity(scatter[None], names)
        if singular or (scatter.diagonal() < 1e-24 * first).any():
            message = message or "The likelihood grows without bound as the scatter shrinks onto tied rows."
            return Solution([loc * np.nan, scatter * np.nan], np.inf, None, Status.NO_MAXIMUM, message)
        new_loc, new_scatter = update(loc, scatter)
        white = np.linalg.inv(np.linalg.cholesky(scatter))
        change = max(abs(white @ (new_loc - loc)).max(), abs(white @ (new_scatter - scatter) @ white.T).max())
        loc, scatter = new_loc, (new_scatter + new_scatter.T) / 2
        if change <= SETTLED * (1 - change / last) or last <= change < 1e-7:
            return Solution([loc, scatter])
        last = change
    message = "The search stopped before it could verify a maximum. Try fewer columns, or more rows."
    return Solution([loc * np.nan, scatter * np.nan], np.nan, None, Status.NOT_CONVERGED, message)


def gaussian_information(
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


def normal_with_gaps(seen: np.ndarray, cells: Moments, fixed: Mapping[str, Any], names: Sequence[Hashable]) -> Solution:
    n, p = cells.n, len(names)
    together = (seen.T * n) @ seen
    if "cov" not in fixed and not together.all():
        i, j = divmod(int(together.argmin()), p)
        i, j = (together.diagonal().argmin(),) * 2 if not together.diagonal().all() else (i, j)
        cause = f"Column {names[i]!r} is never observed" if i == j else f"No row has both {names[i]!r} and {names[j]!r}"
        params = [np.full(p, np.nan), np.full((p, p), np.nan)]
        return Solution(
            params, np.nan, None, Status.NOT_IDENTIFIED, f"{cause}, so the covariance cannot be determined."
        )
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
    solution = iterate(update, loc, fixed.get("cov", np.diag(variances)), names)
    loc, cov = solution.params
    if solution.status == Status.CONVERGED:
        precision, first, second = residuals(loc, cov)
        log_size = n @ (np.linalg.slogdet(restricted(cov, seen))[1] / 2 + seen.sum(axis=1) * m.LOG_SQRT_2PI)
        solution.loglik = -log_size - (second * cov).sum() / 2
        solution.information = lambda: gaussian_information(precision, n, n, first, second)
    solution.params = [loc + origin, cov]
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
        if solution.status == Status.BOUNDARY:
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
