"""What the EM estimators of a location and a scatter matrix share: the loop, the information, and the estimates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from thetahat.data.rows import Rows
from thetahat.estimators.direct.gaussian import singularity
from thetahat.optimize.covariance import LazyCovariance
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Ints, Label, Numbers

MOST_ROUNDS = 5000
SETTLED = 1e-11  # the distance still to go, in standard deviations
ROUGH = 0.05  # the same in standard errors, for a bootstrap's refit
ROUNDING = 1e-7  # a change below this that has stopped shrinking is rounding
COLLAPSED = 1e-24  # a variance, as a share of its starting value
ONTO_TIES = "The likelihood grows without bound as the scatter shrinks onto tied rows."
UNVERIFIED = "The search stopped before it could verify a maximum. Try fewer columns, or more rows."


@dataclass
class Solution:
    """One group's estimates of a family of vectors.

    `information` works out the observed information of all the parameters in order, a matrix counting by its lower
    triangle. It is called only when errors are wanted, and must pickle: a `partial`, not a closure.
    """

    params: list[Floats]  # in the family's order
    loglik: float = np.nan
    information: Callable[[], Floats] | None = None
    status: Status = Status.CONVERGED
    message: str = ""


def iterate_em(
    update: Callable[[Floats, Floats], tuple[Floats, Floats]],
    loc: Floats,
    scatter: Floats,
    names: Sequence[Label],
    tolerance: float = SETTLED,
) -> Solution:
    """Repeat an EM update of the location (p,) and the scatter (p, p) until it settles."""
    unknown = [np.full(loc.shape, np.nan), np.full(scatter.shape, np.nan)]
    last_change, first_variances = np.inf, scatter.diagonal()
    for _ in range(MOST_ROUNDS):
        (is_singular,), (message,) = singularity(scatter[None], names)
        if is_singular or (scatter.diagonal() < COLLAPSED * first_variances).any():
            return Solution(unknown, np.inf, status=Status.NO_MAXIMUM, message=message or ONTO_TIES)
        new_loc, new_scatter = update(loc, scatter)
        whitening = np.linalg.inv(np.linalg.cholesky(scatter))
        loc_change = abs(whitening @ (new_loc - loc)).max()
        scatter_change = abs(whitening @ (new_scatter - scatter) @ whitening.T).max()
        change = max(loc_change, scatter_change)
        loc, scatter = new_loc, (new_scatter + new_scatter.T) / 2
        if has_settled(change, last_change, tolerance):
            return Solution([loc, scatter])
        last_change = change
    return Solution(unknown, status=Status.NOT_CONVERGED, message=UNVERIFIED)


def has_settled(change: float, last_change: float, tolerance: float = SETTLED) -> bool:
    """Return whether EM is within `tolerance` of its limit, from the sizes of its last two steps.

    The changes shrink geometrically, so their ratio tells how far there is still to go.
    """
    return change <= tolerance * (1 - change / last_change) or last_change <= change < ROUNDING


def gaussian_information(precision: Floats, n: Floats, weight: Floats, first: Floats, second: Floats) -> Floats:
    """Return the observed information of a Gaussian's mean and the lower triangle of its covariance.

    Every argument has a first axis of sets of rows, over which the information is summed. A set has `n` rows and a
    `precision` (p, p). With r = precision·(x − mean), its `weight`, `first` (p,) and `second` (p, p) are the weighted
    sums of 1, r and r·rᵀ.
    """
    p = precision.shape[-1]
    row, column = np.tril_indices(p)
    half_on_diagonal = np.where(row == column, 0.5, 1.0)  # an entry off the diagonal occurs twice in the matrix
    flat_precision = precision.reshape(len(n), -1)
    of_mean = np.tensordot(weight, precision, 1)

    mixed = (flat_precision.T @ first).reshape(p, p, p)
    mixed = (mixed[:, row, column] + mixed[:, column, row]) * half_on_diagonal

    excess = second - n[:, None, None] / 2 * precision
    products = (flat_precision.T @ excess.reshape(len(n), -1)).reshape(p, p, p, p)
    a, b, c, d = row[:, None], column[:, None], row, column  # entry (a, b) against entry (c, d)
    of_cov = products[b, c, d, a] + products[b, d, c, a] + products[a, c, d, b] + products[a, d, c, b]
    of_cov = of_cov * half_on_diagonal * half_on_diagonal[:, None]
    return np.block([[of_mean, mixed], [mixed.T, of_cov]])


@dataclass(eq=False)
class InverseInformation(LazyCovariance):
    """The inverse of each solution's information. It has p⁴/4 entries, so it is worked out on demand, and kept."""

    solutions: list[Solution]
    is_free: Bools  # for each entry of the parameters
    _known: dict[int, Floats] = field(default_factory=dict)

    def compute(self, groups: Ints) -> Floats:
        matrices = np.empty((len(groups), len(self.is_free), len(self.is_free)))
        for place, group in enumerate(groups.tolist()):
            if group not in self._known:
                self._known[group] = self._inverse(self.solutions[group])
            matrices[place] = self._known[group]
        return matrices

    def _inverse(self, solution: Solution) -> Floats:
        size, is_estimated = len(self.is_free), self.is_free.copy()
        if solution.information is None:
            return np.full((size, size), np.nan)
        cov = np.zeros((size, size))
        if solution.status == Status.BOUNDARY:  # the t's df, which comes first, is infinite
            is_estimated[0] = False
            cov[0] = cov[:, 0] = np.nan
        block = np.ix_(is_estimated, is_estimated)
        with np.errstate(all="ignore"):
            cov[block] = np.linalg.inv(solution.information()[block])
        return cov


class LazyErrors(Mapping[str, Floats]):
    """Standard errors in the shapes of the parameters, taken from the covariance when they are first asked for."""

    def __init__(self, params: dict[str, Floats], cov: LazyCovariance) -> None:
        self._params, self._cov = params, cov

    @cached_property
    def _errors(self) -> dict[str, Floats]:
        remaining = np.sqrt([self._cov(group).diagonal() for group in range(self._cov.count)])
        errors = {}
        for name, value in self._params.items():
            entries, remaining = np.split(remaining, [count_entries(value)], axis=1)
            if value.ndim == 3:
                row, column = np.tril_indices(value.shape[-1])
                errors[name] = np.empty(value.shape)
                errors[name][:, row, column] = errors[name][:, column, row] = entries
            else:
                errors[name] = entries.reshape(value.shape)
        return errors

    def __getitem__(self, name: str) -> Floats:
        return self._errors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)


def count_entries(value: Floats) -> int:
    """Return how many distinct numbers each group has in a number, vector or symmetric matrix, as (groups, …)."""
    if value.ndim == 1:
        return 1
    p = value.shape[-1]
    return p if value.ndim == 2 else p * (p + 1) // 2


def estimates_from(solutions: list[Solution], names: Sequence[str], fixed: Mapping[str, Numbers]) -> Estimates:
    """Gather one solution for each group. `names` are the family's parameters."""
    params = {name: np.array([solution.params[i] for solution in solutions]) for i, name in enumerate(names)}
    is_free = np.repeat([name not in fixed for name in names], [count_entries(value) for value in params.values()])
    return gather(solutions, params, InverseInformation(len(solutions), solutions, is_free), int(is_free.sum()))


def gather(solutions: list[Solution], params: dict[str, Floats], cov: LazyCovariance, free: int) -> Estimates:
    """Return the groups' solutions as estimates of `params`, which have `free` free entries."""
    return Estimates(
        status=np.array([solution.status for solution in solutions]),
        params=params,
        se=LazyErrors(params, cov),
        cov=cov,
        loglik=np.array([solution.loglik for solution in solutions]),
        free=free,
        messages=np.array([solution.message for solution in solutions], object),
    )


def groups_to_solve(rows: Rows) -> list[int]:
    """Return each group's number. An empty group borrows another's, and is marked as empty afterwards."""
    has_rows = rows.sizes > 0
    return np.where(has_rows, np.arange(len(has_rows)), has_rows.argmax()).tolist()


def each_group(rows: Rows) -> Iterator[Rows]:
    """Yield the rows of each of the `groups_to_solve`."""
    return (rows.only(group) for group in groups_to_solve(rows))
