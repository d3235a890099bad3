"""`th.study`: how an estimator behaves, by simulation."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from thetahat.api.simulation import DEBIASED, PLAIN, Batch, Censoring, Moments, Simulation, stops
from thetahat.data.progress import tracked
from thetahat.data.selection import Selection
from thetahat.errors import DataError, FitWarning, unknown
from thetahat.families.calls import floats, generator
from thetahat.families.catalog.categorical import categorical
from thetahat.families.domains import COUNTS, wrapped
from thetahat.families.multivariate import AnyDistribution
from thetahat.families.parametric import Parametric
from thetahat.inference.intervals import METHODS, tail_shares
from thetahat.models.specifying import specify
from thetahat.results.study import Study, StudyRow
from thetahat.typing import Floats, Seed

BATCH_ROWS = 2**19
COVERED = 2000  # samples that get intervals unless asked otherwise, since those cost more than fits


def study(
    distribution: AnyDistribution,
    n: int | Sequence[int],
    repeats: int = 10_000,
    *,
    quantiles: float | Sequence[float] = (),
    censoring: Censoring = None,
    level: float = 0.95,
    method: str | None = None,
    intervals: int | None = None,
    seed: Seed = None,
) -> Study:
    """Simulate the bias, variance, error and interval coverage of fitting a distribution's family to its samples.

    Args:
        distribution: The truth, such as `th.gamma(2, 3)`.
        n: One sample size or several.
        repeats: Samples of each size.
        quantiles: Probabilities whose quantiles are studied beside the parameters.
        censoring: The time at which units are right-censored, or the distribution of those times.
        level, method: Of the intervals.
        intervals: How many of the samples get intervals. The default is 2,000.
        seed: For the samples. Without one the study is reproducible too.

    Returns:
        A table with a row for each sample size, quantity and estimator.

    Example:
        >>> import thetahat as th
        >>> table = th.study(th.normal(0, 2), n=10, repeats=500).to_frame()
        >>> table.query("quantity == 'variance'").bias_theory.round(2).tolist()
        [-0.4, 0.0]
    """
    family = categorical if hasattr(distribution, "levels") else getattr(distribution, "family", None)
    if family is None or distribution.shape:
        raise DataError("A study needs one distribution of a family, such as th.gamma(2, 3).")
    counts = floats([*np.ravel(n), repeats])
    if len(counts) < 2 or not (COUNTS.contains(counts) & (counts >= 2)).all():
        raise DataError("n and repeats must be whole numbers of at least 2.")
    if not (intervals is None or COUNTS.contains(floats(intervals))):
        raise DataError(f"intervals is {intervals!r}; it must be {COUNTS}.")
    tail_shares(level, "both")
    if method is not None and method not in METHODS:
        raise unknown("method", method, METHODS)
    if censoring is not None and ((stop := stops(censoring, 1, generator(0))).ndim > 1 or np.isnan(stop).any()):
        raise DataError(f"censoring is {censoring!r}; it must be one time, or one distribution of times.")

    if censoring is None and family.support.atom == np.inf:
        raise DataError(f"A study of {family.name} needs censoring, since some units never fail.")
    selection = Selection(by="sample", event=None if censoring is None else "event")
    if isinstance(distribution, Parametric) and "trials" in family.known:
        selection.trials = float(distribution.arguments["trials"])
    levels = floats(quantiles).ravel().tolist()
    simulation = Simulation(distribution, specify(family, selection), levels, censoring, level, method)
    *sizes, repeats = map(int, counts)
    covered = min(repeats, int(COVERED if intervals is None else intervals))

    rng = generator(seed)
    with np.errstate(all="ignore"), warnings.catch_warnings(record=True, action="always", category=FitWarning) as told:
        batches = _batches(simulation, sizes, repeats, covered, rng)
        rows = [row for size, own in batches.items() for row in _summary(simulation, size, own, rng)]
    remarks = [f"There are no debiased rows: {simulation.refusal}"] if simulation.refusal else []
    remarks += dict.fromkeys(f"In some samples: {warning.message}" for warning in told)
    return Study(distribution, repeats, level, rows, covered, remarks)


def _batches(
    simulation: Simulation, sizes: list[int], repeats: int, covered: int, rng: np.random.Generator
) -> dict[int, list[Batch]]:
    """Simulate `repeats` samples of each size, about `BATCH_ROWS` rows at a time. The first `covered` get intervals."""
    jobs = []
    for size in dict.fromkeys(sizes):
        step = max(1, BATCH_ROWS // size)
        jobs += [(size, first, min(step, repeats - first)) for first in range(0, repeats, step)]
    batches: dict[int, list[Batch]] = {size: [] for size in sizes}
    for size, first, count in tracked(jobs, len(jobs), "Simulating"):
        with_intervals = min(count, max(0, covered - first))
        batches[size].append(simulation.batch(size, count, with_intervals, rng))
    return batches


def _summary(simulation: Simulation, size: int, batches: list[Batch], rng: np.random.Generator) -> Iterator[StudyRow]:
    """Yield a row for each quantity and estimator."""
    theory = simulation.theory(size, rng)
    for name, truth in simulation.truths.items():
        is_angle = simulation.is_angle(name)
        low = np.concatenate([batch.low.get(name, np.empty(0)) for batch in batches])
        high = np.concatenate([batch.high.get(name, np.empty(0)) for batch in batches])
        coverage = _coverage(low - truth, high - truth, is_angle)
        no_interval = coverage.pop("no_interval")  # which is the last column
        for estimator in (PLAIN,) if simulation.refusal else (PLAIN, DEBIASED):
            estimates = np.concatenate([batch.estimates[estimator][name] for batch in batches])
            is_uncorrected = np.concatenate([batch.is_uncorrected[estimator] for batch in batches])
            is_finite = np.isfinite(estimates)
            errors, count = estimates[is_finite] - truth, np.float64(is_finite.sum())
            expected = theory[estimator].get(name, Moments())
            yield {
                "n": size,
                "quantity": name,
                "estimator": estimator,
                "truth": truth,
                **_moments(truth, wrapped(errors) if is_angle else errors, expected),
                **coverage,
                "failed": 1 - count / len(estimates),
                "uncorrected": is_uncorrected[is_finite].sum() / count,
                "no_interval": no_interval,
            }


def _moments(truth: float, errors: Floats, expected: Moments) -> dict[str, float]:
    """Return the bias, variance and root mean squared error, each with its Monte Carlo error."""
    count = np.float64(len(errors))
    mean, square = errors.sum() / count, (errors**2).sum() / count
    return {
        "mean": truth + mean,
        "bias": mean,
        "bias_se": _error(errors),
        "bias_theory": expected.bias,
        "variance": (square - mean**2) * count / (count - 1),
        "variance_se": _error((errors - mean) ** 2),
        "variance_theory": expected.variance,
        "rmse": square**0.5,
        "rmse_se": _error(errors**2) / (2 * square**0.5),
    }


def _coverage(low: Floats, high: Floats, is_angle: bool) -> dict[str, float]:
    """Return how often the intervals hold the truth, from their ends' distances from it."""
    is_given = ~np.isnan(low) & ~np.isnan(high)
    if is_angle:  # both ends turn together; an open interval becomes NaN, and so misses nothing
        middle, half = wrapped((low + high) / 2), (high - low) / 2
        low, high = middle - half, middle + half
    given = np.float64(is_given.sum())
    above = np.sum(low[is_given] > 0) / given
    below = np.sum(high[is_given] < 0) / given
    coverage = 1 - above - below
    return {
        "coverage": coverage,
        "coverage_se": (coverage * (1 - coverage) / given) ** 0.5,
        "interval_above": above,
        "interval_below": below,
        "no_interval": 1 - given / len(low),
    }


def _error(values: np.ndarray) -> float:
    """Return the Monte Carlo standard error of their mean."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan
