"""The E step (Dempster, Laird and Rubin, 1977): from a batch of mixtures to weighted moments of the rows.

All of it is in each component's own *whitened* coordinates, z = root⁻¹·(x − mean), so that no digits are lost to units,
to offsets, or to a narrow component far from the others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from thetahat.estimators.clusters import loops
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.direct.student import RadialDerivatives
from thetahat.families.elliptical import radial
from thetahat.kernels import jit, threads
from thetahat.kernels.cache import Compiled
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.kernels.lazy import cached_property
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.typing import Bools, Floats, Ints, Numbers

Result = TypeVar("Result")

CELLS = 2**18  # runs × components × columns × rows, that NumPy takes at a time
MOST_OVERLAP_CELLS = 2**20

_sum_rows = jit.loop(loops.sum_rows, "wf1 wf4 wf2 wf3 wf1 f2 f1 i2 f2 f3 f4")


@dataclass(eq=False)
class Sums:
    """Sums over rows, for each run. Below, r is a row's membership, and u the t's weight, which is 1 for a normal.

    Attributes:
        loglik: (runs,).
        moments: (runs, k, p + 1, p + 1): Σ weight·r·u·(1, z)(1, z)ᵀ, as expected given the cells that are seen.
        n: (runs, k): Σ weight·r.
        distinct: (runs, k): Σ r.
        df_slope, df_curvature: The derivatives by log df of the log-likelihood, with the memberships held.
    """

    loglik: Floats
    moments: Floats
    n: Floats
    distinct: Floats
    df_slope: Floats
    df_curvature: Floats

    @classmethod
    def zeros(cls, runs: Runs) -> Sums:
        """Return the sums over no rows."""
        shape, height = runs.weights.shape, runs.width + 1
        return cls(np.zeros(len(runs)), np.zeros((*shape, height, height)), *np.zeros((4, *shape)))

    def __add__(self, other: Sums) -> Sums:
        return Sums(*(value + vars(other)[name] for name, value in vars(self).items()))

    def take(self, runs: Ints | Bools | list[int]) -> Sums:
        """Return the sums of these runs."""
        return Sums(*(value[runs] for value in vars(self).values()))


class Gaps(NamedTuple):
    """Some rows that each lack the same number m of cells."""

    rows: Ints
    patterns: Ints  # (patterns, m): the columns that are missing
    pattern_of_row: Ints


class Expected(NamedTuple):
    """What the E step knows of each row."""

    z: Floats  # (runs, k, p, rows), with each gap at its conditional mean
    shares: Floats  # (runs, k, rows): the memberships
    log_shares: Floats
    log_density: Floats  # (runs, rows)
    u: Numbers  # (runs, k, rows), or 1
    radial: RadialDerivatives | None  # of a t, each as (runs, k, rows)
    whitening: Floats  # (runs, k, p, p)
    gap_covs: list[Floats]  # for each of the `gaps`: their conditional covariances (runs, k, patterns, m, m)


@dataclass(eq=False)
class Points:
    """Weighted rows in memory.

    Attributes:
        x: (p, rows), with NaN in the gaps.
        weights: (rows,).
        has_gaps: Whether any cell may be missing.
        job_rows: How many rows the whole fit has, which decides whether compiling pays.
    """

    x: Floats
    weights: Floats
    has_gaps: bool = False
    job_rows: int = 0

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Ints | Bools | slice) -> Points:
        """Return these rows."""
        return replace(self, x=np.ascontiguousarray(self.x[:, rows]), weights=self.weights[rows])

    def total(self, function: Callable[[Points], Result]) -> Result:
        """Return a sum over the rows, as `AllRows.total` does."""
        return function(self)

    def fold(self, function: Callable[[Points], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Return a function of the rows, as `AllRows.fold` does. There is nothing to merge."""
        return function(self)

    def chunks(self, cells_of_a_row: int) -> Iterator[Points]:
        """Yield the rows in stretches of a size that suits NumPy."""
        stride = max(CELLS // cells_of_a_row, 256)
        if len(self) <= stride:
            yield self
            return
        if stride not in self._chunks:  # they are kept for the sake of their `gaps`
            self._chunks.clear()
            self._chunks[stride] = [self.take(slice(first, first + stride)) for first in range(0, len(self), stride)]
        yield from self._chunks[stride]

    @cached_property
    def _chunks(self) -> dict[int, list[Points]]:
        return {}

    @cached_property
    def seen(self) -> Bools:
        """Which cells the rows have, as (p, rows)."""
        return ~np.isnan(self.x)

    @cached_property
    def cells(self) -> Numbers:
        """How many cells each row has."""
        return self.seen.sum(axis=0, dtype=float) if self.has_gaps else float(len(self.x))

    @cached_property
    def gaps(self) -> list[Gaps]:
        """The rows that have gaps, by their number."""
        if not self.has_gaps:
            return []
        counts, found = len(self.x) - np.count_nonzero(self.seen, axis=0), []
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            missing = np.nonzero(~self.seen[:, rows].T)[1].reshape(len(rows), count)
            keys = np.ascontiguousarray(missing).view(f"V{missing.itemsize * count}").ravel()
            _, examples, pattern_of_row = np.unique(keys, return_index=True, return_inverse=True)
            found.append(Gaps(rows, missing[examples], pattern_of_row))
        return found

    # The E step.

    def sums(self, runs: Runs, spans: Ints | None = None) -> Sums:
        """Return each run's sums over all the rows, or over those from spans[run, 0] to spans[run, 1]."""
        rows = len(self) if spans is None else int((spans[:, 1] - spans[:, 0]).mean())
        if loop := self._loop(runs, rows):
            return self._by_loop(loop, runs, spans)
        if spans is None:
            return self.sums_by_numpy(runs)
        firsts = np.flatnonzero(np.diff(spans[:, 0], prepend=-1))  # runs with one span lie next to each other
        parts = [
            self.take(slice(*spans[own[0]])).sums_by_numpy(runs.take(own))
            for own in np.split(np.arange(len(runs)), firsts[1:])
        ]
        return Sums(*(np.concatenate(each) for each in zip(*(vars(part).values() for part in parts), strict=True)))

    def log_densities(self, run: Runs) -> Floats:
        """Return each row's log density under a lone run."""
        if loop := self._loop(run, len(self)):
            densities = np.empty(len(self))
            self._by_loop(loop, run, densities=densities)
            return densities
        return np.concatenate([chunk.expected(run).log_density[0] for chunk in self.chunks(run.means.size)])

    def sums_and_overlaps(self, run: Runs) -> tuple[Sums, Floats] | None:
        """Return a lone run's sums and the `overlaps` of `loops.add_overlaps`, or None if the loop does not serve."""
        pairs, terms = run.size * (run.size - 1) // 2, (run.width + 1) * (run.width + 2) // 2
        loop = self._loop(run, len(self)) if pairs * terms**2 <= MOST_OVERLAP_CELLS else None
        if loop is None:
            return None
        overlaps = np.zeros((pairs, terms, terms))
        return self._by_loop(loop, run, overlaps=overlaps), overlaps

    def expected(self, runs: Runs) -> Expected:
        """Return the E step's numbers for each row."""
        whitening = np.asarray(np.linalg.inv(runs.roots) if runs.width > 1 else 1 / runs.roots, float)
        deviations = self.x - runs.means[..., None]
        log_sizes = runs.log_sizes()[..., None]
        gap_covs: list[Floats] = []
        if self.gaps:
            extra_sizes, gap_covs = self._fill_gaps(deviations, whitening)
            log_sizes = log_sizes + extra_sizes
        z = whitening @ deviations if runs.width > 1 else whitening * deviations
        distances = np.einsum("rkpi,rkpi->rki", z, z)

        u: Numbers = 1.0
        of_t = None
        if np.isinf(runs.df).all():
            standard = -0.5 * distances - self.cells * LOG_SQRT_2PI
        else:
            of_t = RadialDerivatives(*_radial_kernel()(distances, self.cells, runs.df[..., None]))
            standard, u = of_t.value, -2 * of_t.by_d
        log_shares = standard + (np.log(runs.weights)[..., None] - log_sizes)
        top = log_shares.max(axis=1, keepdims=True)
        log_shares -= top
        shares = np.exp(np.maximum(log_shares, loops.LEAST_LOG_SHARE)) * (log_shares > loops.LEAST_LOG_SHARE)
        total = shares.sum(axis=1, keepdims=True)
        shares /= total
        log_total = np.log(total)
        return Expected(z, shares, log_shares - log_total, (top + log_total)[:, 0], u, of_t, whitening, gap_covs)

    def summed(self, runs: Runs, expected: Expected) -> Sums:
        """Return the sums of what `expected` gave."""
        sums, z = Sums.zeros(runs), expected.z
        weights = expected.shares * self.weights
        sums.loglik = expected.log_density @ self.weights
        sums.n, sums.distinct = weights.sum(axis=2), expected.shares.sum(axis=2)
        reweighted = weights if expected.radial is None else weights * expected.u
        weighted_z = z * reweighted[:, :, None]
        sums.moments[..., 0, 0] = reweighted.sum(axis=2)
        sums.moments[..., 0, 1:] = sums.moments[..., 1:, 0] = weighted_z.sum(axis=3)
        sums.moments[..., 1:, 1:] = weighted_z @ z.mT
        if self.gaps:
            spread = self._spread_in_gaps(weights, expected.gap_covs)
            sums.moments[..., 1:, 1:] += expected.whitening @ spread @ expected.whitening.mT
        if expected.radial is not None:
            sums.df_slope = runs.df * (weights * expected.radial.by_df).sum(axis=2)
            sums.df_curvature = runs.df**2 * (weights * expected.radial.by_df_df).sum(axis=2) + sums.df_slope
        return sums

    def sums_by_numpy(self, runs: Runs) -> Sums:
        """Return `sums` without the compiled loop."""
        first, *others = (chunk.summed(runs, chunk.expected(runs)) for chunk in self.chunks(runs.means.size))
        return sum(others, first)

    def _fill_gaps(self, deviations: Floats, whitening: Floats) -> tuple[Floats, list[Floats]]:
        """Fill the gaps of `deviations` with conditional means. Return what that adds to log |cov|^½, and `gap_covs`.

        With the precision K, the missing cells m have the covariance K[m, m]⁻¹, and the mean −K[m, m]⁻¹·K[m, o]·seen.
        """
        deviations[:, :, ~self.seen] = 0
        precision = whitening.mT @ whitening
        pulls = precision @ deviations
        extra_sizes, gap_covs = np.zeros((*deviations.shape[:2], len(self))), []
        for rows, patterns, pattern_of_row in self.gaps:
            blocks = precision[:, :, patterns[:, :, None], patterns[:, None, :]]
            covs, log_determinants = _inverses(blocks)
            missing = patterns[pattern_of_row]
            own_pulls = pulls[:, :, missing, rows[:, None]]
            means = -np.einsum("rkiab,rkib->rkia", covs[:, :, pattern_of_row], own_pulls)
            deviations[:, :, missing, rows[:, None]] = means
            extra_sizes[..., rows] = log_determinants[..., pattern_of_row] / 2
            gap_covs.append(covs)
        return extra_sizes, gap_covs

    def _spread_in_gaps(self, weights: Floats, gap_covs: list[Floats]) -> Floats:
        """Return the gaps' conditional covariances, summed with `weights` (runs, k, rows), as (runs, k, p, p)."""
        width, count = len(self.x), weights[..., 0].size
        components = np.arange(count).reshape(*weights.shape[:2], 1)
        spread = np.zeros(count * width**2)
        for (rows, patterns, pattern_of_row), covs in zip(self.gaps, gap_covs, strict=True):
            bins = components * len(patterns) + pattern_of_row
            totals = np.bincount(bins.ravel(), weights[..., rows].ravel()).reshape(covs.shape[:3])
            cells = components[..., None, None] * width**2 + patterns[:, :, None] * width + patterns[:, None, :]
            spread += np.bincount(cells.ravel(), (covs * totals[..., None, None]).ravel(), len(spread))
        return spread.reshape(*weights.shape[:2], width, width)

    def _loop(self, runs: Runs, rows: int) -> Compiled | None:
        """Return the compiled loop, if it serves these runs and is worth compiling."""
        if self.has_gaps or runs.df[0, 0] < np.inf:
            return None
        loop = _sum_rows(self.job_rows, 4e-9 * rows * runs.weights.size * (runs.width + 3))
        return None if loop is loops.sum_rows else loop

    def _by_loop(
        self,
        loop: Compiled,
        runs: Runs,
        spans: Ints | None = None,
        overlaps: Floats | None = None,
        densities: Floats | None = None,
    ) -> Sums:
        sums = Sums.zeros(runs)
        spans = np.full((len(runs), 2), (0, len(self))) if spans is None else spans
        levels = np.log(runs.weights) - runs.log_sizes() - runs.width * LOG_SQRT_2PI
        inputs = [np.ascontiguousarray(each) for each in (spans, levels, runs.means, runs.roots)]
        optional = (
            np.empty((0, 0, 0)) if overlaps is None else overlaps,
            np.empty(0) if densities is None else densities,
        )

        def work(some: slice) -> None:
            outputs = sums.loglik[some], sums.moments[some], sums.distinct[some]
            loop(*outputs, *optional, self.x, self.weights, *(each[some] for each in inputs))

        rows = int((spans[:, 1] - spans[:, 0]).sum())
        threads.share(work, len(runs), rows * runs.size * (1e-9 + 3e-11 * runs.width**2))
        sums.n = sums.moments[..., 0, 0]
        return sums


@cache
def _radial_kernel() -> Kernel:
    """Return the kernel of the `RadialDerivatives`, from the squared distance, the number of cells and the df."""
    distance, cells, df = symbol("d"), symbol("p"), symbol("df")
    return kernel_of(tuple(jet(radial(distance, df, cells), [distance, df])), ("d", "p"), ("df",))


def _inverses(blocks: Floats) -> tuple[Floats, Floats]:
    """Return the inverses and log determinants of very many small, positive definite matrices, by sweeping them all."""
    swept = np.moveaxis(blocks, (-2, -1), (0, 1)).copy()
    log_determinants = np.zeros(blocks.shape[:-2])
    for a in range(len(swept)):
        pivot, row = swept[a, a].copy(), swept[a].copy()
        log_determinants += np.log(pivot)
        swept -= row[:, None] * (row / pivot)
        swept[a] = swept[:, a] = row / pivot
        swept[a, a] = -1 / pivot
    return -np.moveaxis(swept, (0, 1), (-2, -1)), log_determinants
