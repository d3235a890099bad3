"""`th.study`: how an estimator behaves, by simulation."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.errors import DataError, FitWarning
from thetahat.families.distribution import floats, generator
from thetahat.families.domains import COUNTS
from thetahat.fitting import fit
from thetahat.inference import bias, targets
from thetahat.predictions import Place
from thetahat.show.fits import entries
from thetahat.show.page import Grid, Page, number

BATCH_ROWS = 2**19
COVERED = 2000  # samples that get intervals unless asked otherwise, since those cost more than fits
ESTIMATORS = ("maximum likelihood", "debiased")


def study(
    distribution: Any,
    n: int | Sequence[int],
    repeats: int = 10_000,
    *,
    quantiles: Sequence[float] = (),
    censoring: Any = None,
    level: float = 0.95,
    method: str | None = None,
    intervals: int | None = None,
    seed: Any = None,
) -> Study:
    """Simulates the bias, variance, error and interval coverage of fitting a distribution's family to its samples.

    Args:
        distribution: The truth, such as `th.gamma(2, 3)`.
        n: One sample size or several.
        repeats: Samples of each size.
        quantiles: Probabilities whose quantiles are studied beside the parameters.
        censoring: The distribution of the times at which units are right-censored.
        level, method: Of the intervals.
        intervals: How many of the samples get intervals. The default is 2,000.
    """
    if not hasattr(distribution, "family") or distribution.shape:
        raise DataError("A study needs one distribution of a family, such as th.gamma(2, 3).")
    sizes, covered = np.atleast_1d(n).tolist(), min(repeats, COVERED if intervals is None else intervals)
    if not (sizes and COUNTS.contains(floats([*sizes, repeats, covered])).all() and min(*sizes, repeats) >= 2):
        raise DataError("n and repeats must be whole numbers of at least 2.")
    setup, rng = _Setup(distribution, list(quantiles), censoring, level, method), generator(seed)
    batches = [
        (size, min(step, repeats - first), max(0, covered - first))
        for size in map(int, sizes)
        for step in [max(1, BATCH_ROWS // size)]
        for first in range(0, int(repeats), step)
    ]
    found: dict[int, list[dict]] = {}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=FitWarning):
        for size, count, with_intervals in _with_progress(batches):
            found.setdefault(size, []).append(setup.batch(size, count, min(count, with_intervals), rng))
        return Study(
            distribution, int(repeats), level, [row for size in found for row in setup.summary(size, found[size], rng)]
        )


def _with_progress(batches: list) -> Iterator:
    if len(batches) < 3 or not sys.stderr.isatty():
        return iter(batches)
    from rich.console import Console
    from rich.progress import track

    return iter(track(batches, "Simulating", console=Console(stderr=True), transient=True))


@dataclass
class _Setup:
    truth: Any
    quantiles: list[float]
    censoring: Any
    level: float
    method: str | None

    def _data(self, size: int, count: int, rng: np.random.Generator) -> dict[str, Any]:
        x = self.truth.sample(size * count, rng)
        x = self.truth.within_support(x) if self.truth.family.response == "number" else x
        data = {"data": x, "by": np.repeat(np.arange(count), size)}
        if self.censoring is not None:
            stops = self.censoring.sample(len(x), rng)
            data |= {"data": np.minimum(x, stops), "event": x <= stops}
        return data

    def _fit(self, data: dict[str, Any], debias: bool) -> Any:
        known: dict[str, Any] = {name: float(self.truth._values[name]) for name in self.truth.family.known}
        return fit(family=self.truth.family, debias=debias, **data, **known)

    def _quantities(self, params: dict[str, Any], leading: int) -> dict[str, Any]:
        labels = list(range(np.shape([*params.values()][-1])[-1] if self.truth.family.response != "number" else 0))
        values = {name: value for name, value, _ in entries(params, params, labels, leading)}
        return values | {
            alias: values[name] ** power for alias, (name, power) in getattr(self.truth.family, "aliases", {}).items()
        }

    def batch(self, size: int, count: int, covered: int, rng: np.random.Generator) -> dict[Any, dict[str, np.ndarray]]:
        data = self._data(size, count, rng)
        found: dict[str, dict[str, Any]] = {}
        for estimator in ESTIMATORS:
            try:
                fits = self._fit(data, debias=estimator == "debiased")
            except DataError:
                if found:  # this family has no correction
                    break
                raise
            usable = np.where(fits._estimates.status <= 1, 1, np.nan)
            found[estimator] = {name: usable * value for name, value in self._quantities(fits.params, 1).items()}
            found[estimator] |= {f"quantile({p})": fits.quantile(p) for p in self.quantiles}
        if covered:
            fits = self._fit({name: column[: size * covered] for name, column in data.items()}, debias=False)
            bounds = {name: fits.interval(name, self.level, method=self.method) for name in fits.params}
            own = {
                f"quantile({p})": fits.interval(lambda d, p=p: d.quantile(p), self.level, method=self.method)
                for p in self.quantiles
            }
            for at, end in enumerate(("low", "high")):
                found[end] = self._quantities({name: pair[at] for name, pair in bounds.items()}, 1) | {
                    name: pair[at] for name, pair in own.items()
                }
        return found

    def _gaussian_theory(self, size: int, estimator: str) -> dict[str, tuple[float, float]]:
        """Exact."""
        params, factor = self.truth.params, (size - 1) / size if estimator == ESTIMATORS[0] else 1
        cov = params["cov"] if "cov" in params else np.array([[params["sd"] ** 2]])
        variance = cov.diagonal()
        biases = {"mean": 0 * variance, "cov": (factor - 1) * cov}
        variances = {"mean": variance / size, "cov": factor**2 * (np.outer(variance, variance) + cov**2) / (size - 1)}
        if "cov" in params:
            return {name: (shift, spread) for name, shift, spread in entries(biases, variances, [*range(len(cov))])}
        sd, share = params["sd"], bias.sd_shortfall(size - 1)
        theory = {
            name: (biases[own].item(), variances[own].item()) for name, own in (("mean", "mean"), ("variance", "cov"))
        }
        return theory | {"sd": (sd * (factor**0.5 * share - 1), factor * sd**2 * (1 - share**2))}

    def _theory(self, size: int, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
        """The bias and variance of maximum likelihood to order 1/n."""
        truth, family = self.truth, self.truth.family
        if family.response != "number" or any(domain.corner for domain in family.params.values()):
            return {}
        large = 4000  # stands for the censoring; bias and variance then scale as 1/n
        model = self._fit(self._data(large, 1, rng), debias=False)._problem.model
        points = model.point_of(truth.params)
        first = bias.first_order(model, points, np.arange(1))
        functions = {
            name: (lambda d, name=name: self._quantities(d.params, 2)[name])
            for name in self._quantities(truth.params, 0)
        }
        functions |= {f"quantile({p})": (lambda d, p=p: d.quantile(p)) for p in self.quantiles if not truth.discrete}
        theory = {}
        for name, function in functions.items():
            target = targets.of_function(
                model, function, Place(0, {role: truth._values[role] for role in family.known}), 1
            )
            gradient = target.jet(points, target.steps(first.cov))[1][0]
            variance = gradient @ first.cov[0] @ gradient * large / size
            shift = bias.of_function(target, points, first)[0] * large / size
            theory[name] = (0 * variance + (abs(shift) > 1e-4 * variance**0.5) * shift, variance)
        return theory

    def summary(self, size: int, batches: list[dict], rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        truths = self._quantities(self.truth.params, 0) | {
            f"quantile({p})": self.truth.quantile(p) for p in self.quantiles
        }
        theory = self._theory(size, rng)

        def joined(kind: str, name: str) -> np.ndarray:
            return np.concatenate([np.empty(0), *(batch[kind][name] for batch in batches if kind in batch)])

        for name, truth in truths.items():
            low, high = joined("low", name), joined("high", name)
            given = np.float64(np.sum(~np.isnan(low) & ~np.isnan(high)))
            above, below = (
                np.sum((low > truth) & ~np.isnan(high)) / given,
                np.sum((high < truth) & ~np.isnan(low)) / given,
            )
            coverage = 1 - above - below
            for estimator in (each for each in ESTIMATORS if each in batches[0]):
                estimates = joined(estimator, name)
                errors = estimates[np.isfinite(estimates)] - truth
                count = np.float64(len(errors))
                mean, square = errors.sum() / count, (errors**2).sum() / count
                expected = theory.get(name, (np.nan, np.nan)) if estimator == ESTIMATORS[0] else (0.0, np.nan)
                if self.truth.family.name in ("normal", "multivariate_normal") and self.censoring is None:
                    expected = self._gaussian_theory(size, estimator).get(name, expected)
                yield {
                    "n": size, "quantity": name, "estimator": estimator, "truth": float(truth), "mean": truth + mean,
                    "bias": mean, "bias_se": _error(errors), "bias_theory": expected[0],
                    "variance": (square - mean**2) * count / (count - 1), "variance_se": _error((errors - mean) ** 2),
                    "variance_theory": expected[1],
                    "rmse": square**0.5, "rmse_se": _error(errors**2) / (2 * square**0.5),
                    "coverage": coverage, "coverage_se": (coverage * (1 - coverage) / given) ** 0.5,
                    "interval_above": above, "interval_below": below, "failed": 1 - count / len(estimates),
                }  # fmt: skip


def _error(values: np.ndarray) -> float:
    """The Monte Carlo standard error of their mean."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


@dataclass(repr=False)
class Study:
    """A row for each sample size, quantity and estimator. Columns that end in `_se` are Monte Carlo errors."""

    distribution: Any
    repeats: int
    level: float
    rows: list[dict[str, Any]]

    def columns(self) -> dict[str, list[Any]]:
        return {name: [row[name] for row in self.rows] for name in self.rows[0]}

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.columns())

    def plot(self) -> Any:
        """Bias, error and coverage against the sample size, as a Matplotlib figure."""
        from thetahat.plots.study import study_figure

        return study_figure(self.rows, self.level, repr(self.distribution))

    def page(self) -> Page:
        def cell(row: dict[str, Any], name: str) -> str:
            error = f" ± {number(row[f'{name}_se'], 2)}" if f"{name}_se" in row else ""
            return "" if np.isnan(row[name]) else number(row[name], 4) + error

        shown = ["truth", "bias", "bias_theory", "variance", "variance_theory", "rmse", "coverage"]
        cells = [
            [row["quantity"], row["estimator"], row["n"], *(cell(row, name) for name in shown)] for row in self.rows
        ]
        header = ["quantity", "estimator", "n", *(name.rpartition("_")[2] for name in shown)]
        notes = [
            "± is the Monte Carlo error. Theory is to order 1/n, or for a Gaussian exact. "
            f"Coverage is of {self.level:.0%} intervals, "
            "which debias leaves alone."
        ]
        if failed := max(row["failed"] for row in self.rows):
            notes.append(f"Up to {failed:.2%} of the samples had no finite estimate, and are left out.")
        return Page(
            f"Study of {self.distribution!r}", f"{self.repeats:,} samples of each size", [Grid(header, cells, 2)], notes
        )

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()
