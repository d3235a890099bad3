"""The multivariate normal under a covariance structure, from rows with missing cells, by EM.

A round solves only for each row's gaps, so its cost does not grow with the cube of the width for each pattern.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from thetahat.data.rows import Rows
from thetahat.estimators.direct.elliptical import ROUGH, Solution, each_group, iterate_em
from thetahat.estimators.direct.structured import MaximizationStep, estimates_of_em
from thetahat.families.completion import CELLS, completed
from thetahat.families.structures.base import Structure, Structured, standardized
from thetahat.families.structures.gap_errors import Gaps
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.moments import by_pattern, responses
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Label, Numbers


class PartialRows:
    """One group's rows, about an origin. Where only each pattern's moments are kept, stand-ins have the same moments.

    A pattern's stand-ins are its mean, with the pattern's weight, and contrasts that carry its scatter.
    """

    def __init__(self, rows: Rows) -> None:
        if "moments" in rows.statistics:
            is_seen, (self.weights, values, scatter) = by_pattern(rows)
            self.contrasts, pattern = _roots(scatter)
            self.is_contrast_seen = is_seen[pattern]
        else:
            values, self.weights = np.array(responses(rows), float).T, rows.weights
            is_seen = ~np.isnan(values)
            self.contrasts, self.is_contrast_seen = values[:0], is_seen[:0]
        self.is_seen, self.n = is_seen, self.weights.sum()
        self.pair_shares = (is_seen.T * self.weights) @ is_seen / self.n
        first_seen = values[is_seen.argmax(axis=0), np.arange(values.shape[1])]  # so that a constant column is 0
        self.origin = first_seen + self.weights @ np.where(is_seen, values - first_seen, 0) / (self.weights @ is_seen)
        self.values = np.where(is_seen, values - self.origin, 0)
        self.patterns, pattern = np.unique(is_seen, axis=0, return_inverse=True)
        self.pattern_weights = np.bincount(pattern, self.weights)

    def variances(self, mean: Floats) -> Floats:
        """Return the mean square of each column's seen cells about `mean`."""
        squares = self.weights @ ((self.values - mean) * self.is_seen) ** 2 + (self.contrasts**2).sum(axis=0)
        return squares / (self.n * self.pair_shares.diagonal())

    def pairwise_cov(self, mean: Floats, means: int) -> Floats:
        """Return each pair's covariance in the rows that have both. `mean` is in the data's own coordinates."""
        deviations = (self.values - (mean - self.origin)) * self.is_seen
        products = (deviations.T * self.weights) @ deviations + self.contrasts.T @ self.contrasts
        return products / (self.n * self.pair_shares - means)

    def filled_sums(self, mean: Floats, cov: Floats) -> tuple[Floats, Floats, float]:
        """Return the sums of the filled deviations and of their products, and of the seen cells' log |cov|^½."""
        filled, log_size = completed((self.values - mean) * self.is_seen, self.is_seen, cov)
        products = (filled.T * self.weights) @ filled
        if len(self.contrasts):
            contrasts, _ = completed(self.contrasts, self.is_contrast_seen, cov)
            products += contrasts.T @ contrasts
        return self.weights @ filled, products, float(self.weights @ log_size)

    def uncertainty(self, cov: Floats) -> Floats:
        """Return the sum over the rows of the covariance of their gaps, given their seen cells."""
        width = len(cov)
        sd, correlation = standardized(cov)
        precision, total = np.linalg.inv(correlation), np.zeros(width * width)
        counts = width - self.patterns.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for some in np.array_split(alike, min(len(alike), 1 + len(alike) * count**2 // CELLS)):
                gaps = np.nonzero(~self.patterns[some])[1].reshape(len(some), count)
                places = gaps[:, :, None] * width + gaps[:, None]
                blocks = np.linalg.inv(precision.ravel()[places]) * self.pattern_weights[some, None, None]
                total += np.bincount(places.ravel(), blocks.ravel(), width * width)
        return total.reshape(width, width) * np.outer(sd, sd)

    def loglik(self, mean: Floats, cov: Floats) -> float:
        """Return the log-likelihood of the seen cells."""
        _, products, log_size = self.filled_sums(mean, cov)
        sd, correlation = standardized(cov)
        distance = np.linalg.solve(correlation, products / np.outer(sd, sd)).trace()
        return float(-log_size - distance / 2 - self.n * self.pair_shares.trace() * LOG_SQRT_2PI)


def _roots(scatters: Floats) -> tuple[Floats, np.ndarray]:
    """Return rows (rows, p) whose products add up to the scatters (patterns, p, p), and the pattern of each."""
    spread = np.flatnonzero(scatters.diagonal(axis1=1, axis2=2).any(axis=1))
    sd, correlation = standardized(scatters[spread])
    variances, axes = np.linalg.eigh(correlation)
    pattern, axis = np.nonzero(variances > 1e-14)
    rows = axes[pattern, :, axis] * np.sqrt(variances[pattern, axis, None]) * np.nan_to_num(sd[pattern])
    return rows, spread[pattern]


def fit_structured_with_gaps(
    rows: Rows,
    structure: Structure,
    fixed: Mapping[str, Numbers],
    names: Sequence[Label],
    drawn_from: Mapping[str, Floats] | None,
) -> Estimates:
    """Return each group's mean, covariance and the structure's own parameters, as `fit_normal_with_gaps` does."""
    solved, gaps = [], []
    for group in each_group(rows):
        partial = PartialRows(group)
        solved.append(_solve(partial, structure, fixed, names, drawn_from))
        gaps.append(Gaps(partial.patterns, partial.pattern_weights / partial.n, partial.pair_shares))
    estimates = estimates_of_em(solved, ["mean", "cov"], rows.n, fixed, names, gaps)
    if len(names) > 1:
        pairs = np.triu_indices(len(names), 1)
        estimates.pair_share = np.array([each.pair_shares[pairs].mean() for each in gaps]).clip(max=1)
    return estimates


def _solve(
    rows: PartialRows,
    structure: Structure,
    fixed: Mapping[str, Numbers],
    names: Sequence[Label],
    drawn_from: Mapping[str, Floats] | None,
) -> tuple[Solution, MaximizationStep]:
    is_mean_free, seen_shares = "mean" not in fixed, rows.pair_shares.diagonal()
    # Filled cells bring no chance error, so completed moments are as steady as those of more rows.
    step = MaximizationStep(structure, (rows.n - is_mean_free) / seen_shares.mean())
    if message := _why_undetermined(rows.pair_shares > 0, structure, names):
        unknown = [np.full(len(names), np.nan), np.full(rows.pair_shares.shape, np.nan)]
        return Solution(unknown, status=Status.NOT_IDENTIFIED, message=message), step
    divisor = rows.n - (is_mean_free and not structure.is_maximum_likelihood)

    damped = _Damping()

    def update(mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
        first, products, _ = rows.filled_sums(mean, cov)
        shift = is_mean_free * first / rows.n
        fitted = step((products - np.outer(shift, first)) / divisor + rows.uncertainty(cov) / rows.n)
        return mean + shift, fitted if structure.is_maximum_likelihood else damped(cov, fitted)

    if drawn_from is None:
        mean = np.zeros(len(names)) if is_mean_free else fixed["mean"] - rows.origin
        variances = rows.variances(mean)
        cov = np.diag(np.full(len(names), variances.mean()) if structure.shares_noise else variances)
        solution = iterate_em(update, mean, cov, names)
        while solution.status == Status.CONVERGED and step.has_found_better():
            solution = iterate_em(update, solution.params[0], step(step.mean_square[0]), names)
    else:
        mean, cov = drawn_from["mean"] - rows.origin, drawn_from["cov"]
        if structure.factors:
            step.fitted = Structured(cov[None], 0, {name: drawn_from[name][None] for name in structure.extras})
        solution = iterate_em(update, mean, cov, names, ROUGH / np.sqrt(rows.n))
    mean, cov = solution.params
    if solution.status == Status.CONVERGED:
        solution.loglik = rows.loglik(mean, cov)
    solution.params = [mean + rows.origin, cov]
    return solution, step


class _Damping:
    """Shortens steps that have stopped shrinking. Shrinkage chooses its target, and EM can swing between two."""

    def __init__(self) -> None:
        self.pace, self.last_size = 1.0, np.inf

    def __call__(self, cov: Floats, wanted: Floats) -> Floats:
        sd = np.sqrt(cov.diagonal())
        size = float(np.linalg.norm((wanted - cov) / np.outer(sd, sd)))
        if size >= self.last_size:
            self.pace *= 0.75
        self.last_size = size
        return cov + self.pace * (wanted - cov)


def _why_undetermined(is_pair_seen: Bools, structure: Structure, names: Sequence[Label]) -> str:
    """Return why the gaps leave the model undetermined, or nothing."""
    if not is_pair_seen.diagonal().all():
        return f"Column {names[int(is_pair_seen.diagonal().argmin())]!r} is never observed, so it has no mean."
    if structure.factors and not is_pair_seen.all():
        count, sets = scipy.sparse.csgraph.connected_components(is_pair_seen)
        if count > 1:
            return (
                f"No row has both {names[0]!r} and {names[int(np.argmax(sets != sets[0]))]!r}, and no other columns "
                "link them, so their covariance cannot be determined."
            )
    return ""
