"""`th.study`: how an estimator behaves, by simulation."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.data.progress import tracked
from thetahat.data.selection import Selection
from thetahat.errors import DataError, FitWarning, unknown
from thetahat.estimators.predictions import Conditions
from thetahat.estimators.registry import estimate
from thetahat.families.catalog.categorical import categorical
from thetahat.families.distribution import floats, generator, public_call
from thetahat.families.domains import COUNTS, wrapped
from thetahat.inference import bias, targets
from thetahat.inference.intervals import METHODS, tail_shares
from thetahat.models.problem import Problem, pose
from thetahat.models.specification import Specification, request
from thetahat.optimize.estimates import Status
from thetahat.report.fits import entries
from thetahat.report.page import Grid, Page, number
from thetahat.results.fit import Fits

BATCH_ROWS = 2**19
COVERED = 2000  # samples that get intervals unless asked otherwise, since those cost more than fits
ESTIMATORS = ("maximum likelihood", "debiased")
GAPS = {
    "failed": "the samples had no finite estimate, and are left out.",
    "uncorrected": 'the estimates could not be corrected for bias, and count as "debiased" unchanged.',
    "no_interval": "the intervals that were sought could not be found, and are left out of the coverage.",
}


def study(
    distribution: Any,
    n: int | Sequence[int],
    repeats: int = 10_000,
    *,
    quantiles: float | Sequence[float] = (),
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
        censoring: The time at which units are right-censored, or the distribution of those times.
        level, method: Of the intervals.
        intervals: How many of the samples get intervals. The default is 2,000.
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
    if censoring is not None and ((stop := _stops(censoring, 1, generator(0))).ndim > 1 or np.isnan(stop).any()):
        raise DataError(f"censoring is {censoring!r}; it must be one time, or one distribution of times.")
    known: dict[str, Any] = {name: float(distribution.arguments[name]) for name in family.known}
    selection = Selection(by="sample", event=None if censoring is None else "event", **known)
    spec = request(family, selection, None, None, None, None, False, "model", None)
    setup = _Setup(distribution, spec, floats(quantiles).ravel().tolist(), censoring, level, method)
    *sizes, repeats = map(int, counts)
    covered, rng = min(repeats, int(COVERED if intervals is None else intervals)), generator(seed)
    batches = [
        (size, min(step, repeats - first), max(0, covered - first))
        for size in dict.fromkeys(sizes)
        for step in [max(1, BATCH_ROWS // size)]
        for first in range(0, repeats, step)
    ]
    found: dict[int, list[dict]] = {}
    with np.errstate(all="ignore"), warnings.catch_warnings(record=True, action="always", category=FitWarning) as told:
        for size, count, with_intervals in tracked(batches, len(batches), "Simulating"):
            found.setdefault(size, []).append(setup.batch(size, count, min(count, with_intervals), rng))
        rows = [row for size in found for row in setup.summary(size, found[size], rng)]
    remarks = [f"There are no debiased rows: {setup.refusal}"] * bool(setup.refusal)
    remarks += dict.fromkeys(f"In some samples: {warning.message}" for warning in told)
    return Study(distribution, repeats, level, rows, covered, remarks)


def _stops(censoring: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    return (
        floats(censoring.sample(count, rng)) if hasattr(censoring, "sample") else floats([censoring]).repeat(count, 0)
    )


@dataclass
class _Setup:
    truth: Any
    spec: Specification
    quantiles: list[float]
    censoring: Any
    level: float
    method: str | None
    refusal: str = ""  # why there is no correction

    def __post_init__(self) -> None:
        family, quantiles = self.spec.family, {f"quantile({p})": self.truth.quantile(p) for p in self.quantiles}
        self.truths = {
            name: float(floats(v)) for name, v in (self._quantities(self.truth.params, 0) | quantiles).items()
        }
        self.angles = [*quantiles] * family.support.circular
        if family.response == "number":
            self.angles += [name for name, domain in family.params.items() if domain.range.circular]

    def _data(self, size: int, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        family = self.spec.family
        source = family(**self.truth.params) if family.response == "labels" else self.truth  # of the labels' codes
        x = source.sample(size * count, rng)
        if family.response == "vector":
            data = {f"x{i}": column for i, column in enumerate(x.T)}
        else:
            data = {"x": source.within_support(x)}
        if self.censoring is not None:
            stops = _stops(self.censoring, len(x), rng)
            data = {"x": np.minimum(data["x"], stops), "event": data["x"] <= stops}
        return data | {"sample": np.repeat(np.arange(count), size)}

    def problem(self, data: dict[str, np.ndarray]) -> Problem:
        problem = pose(data, self.spec)
        if problem.sample.levels is not None:  # reading keeps only the labels that occur
            rows = problem.sample.rows.replacing(x=floats(data["x"]))
            problem.sample = replace(problem.sample, rows=rows, levels=self.truth.levels)
        return problem

    def _fits(self, problem: Problem) -> dict[str, Fits]:
        """By estimator. A corrected fit keeps the maximum that it started from, which saves a second search."""
        debiased = problem.with_changes(debias=True)
        try:
            corrected = None if self.refusal else estimate(debiased)
        except DataError as error:  # if the correction is not the cause, the plain fit raises it again
            corrected, self.refusal = None, str(error)
        plain = {ESTIMATORS[0]: Fits(problem, (corrected and corrected.uncorrected) or estimate(problem))}
        return plain | ({ESTIMATORS[1]: Fits(debiased, corrected)} if corrected else {})

    def _quantities(self, params: dict[str, Any], leading: int) -> dict[str, Any]:
        labels = list(getattr(self.truth, "levels", range(max(map(np.size, self.truth.params.values())))))
        values = {name: value for name, value, _ in entries(params, params, labels, leading)}
        return values | {
            alias: values[name] ** power for alias, (name, power) in getattr(self.spec.family, "aliases", {}).items()
        }

    @public_call
    def batch(self, size: int, count: int, covered: int, rng: np.random.Generator) -> dict[Any, dict[str, np.ndarray]]:
        data = self._data(size, count, rng)
        found: dict[str, dict[str, Any]] = {"uncorrected": {}}
        for estimator, fits in self._fits(self.problem(data)).items():
            usable, caveats = np.where(fits.estimates.status <= Status.BOUNDARY, 1, np.nan), fits.estimates.caveats
            found[estimator] = {name: usable * value for name, value in self._quantities(fits.params, 1).items()}
            found[estimator] |= {f"quantile({p})": fits.quantile(p) for p in self.quantiles}
            found["uncorrected"][estimator] = np.zeros(count, bool) if caveats is None else caveats.astype(bool)
        if covered:
            problem = self.problem({name: column[: size * covered] for name, column in data.items()})
            fits = Fits(problem, estimate(problem))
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

    @public_call
    def _theory(self, size: int, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
        """The bias and variance of maximum likelihood to order 1/n."""
        truth, family = self.truth, self.spec.family
        if family.response != "number" or any(domain.corner for domain in family.params.values()):
            return {}
        large = 4000  # stands for the censoring; bias and variance then scale as 1/n
        model = self.problem(self._data(large, 1, rng)).model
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
                model, function, Conditions(0, {role: truth.arguments[role] for role in family.known}), 1
            )
            gradient = target.jet(points, target.steps(first.cov))[1][0]
            variance = gradient @ first.cov[0] @ gradient * large / size
            shift = bias.of_function(target, points, first)[0] * large / size
            theory[name] = (0 * variance + (abs(shift) > 1e-4 * variance**0.5) * shift, variance)
        return theory

    def summary(self, size: int, batches: list[dict], rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        theory = self._theory(size, rng)

        def joined(kind: str, name: str) -> np.ndarray:
            return np.concatenate([np.empty(0), *(batch[kind][name] for batch in batches if kind in batch)])

        for name, truth in self.truths.items():
            low, high = joined("low", name) - truth, joined("high", name) - truth
            is_given = ~np.isnan(low) & ~np.isnan(high)
            if name in self.angles:  # both ends turn together; an open interval becomes NaN, and so misses nothing
                middle, half = wrapped((low + high) / 2), (high - low) / 2
                low, high = middle - half, middle + half
            given = np.float64(is_given.sum())
            above, below = np.sum(low[is_given] > 0) / given, np.sum(high[is_given] < 0) / given
            coverage = 1 - above - below
            for estimator in ESTIMATORS[: 1 if self.refusal else 2]:
                estimates = joined(estimator, name)
                is_finite = np.isfinite(estimates)
                errors = wrapped(estimates[is_finite] - truth) if name in self.angles else estimates[is_finite] - truth
                count = np.float64(len(errors))
                mean, square = errors.sum() / count, (errors**2).sum() / count
                expected = theory.get(name, (np.nan, np.nan)) if estimator == ESTIMATORS[0] else (0.0, np.nan)
                if self.spec.family.name in ("normal", "multivariate_normal") and self.censoring is None:
                    expected = self._gaussian_theory(size, estimator).get(name, expected)
                yield {
                    "n": size, "quantity": name, "estimator": estimator, "truth": truth, "mean": truth + mean,
                    "bias": mean, "bias_se": _error(errors), "bias_theory": expected[0],
                    "variance": (square - mean**2) * count / (count - 1), "variance_se": _error((errors - mean) ** 2),
                    "variance_theory": expected[1],
                    "rmse": square**0.5, "rmse_se": _error(errors**2) / (2 * square**0.5),
                    "coverage": coverage, "coverage_se": (coverage * (1 - coverage) / given) ** 0.5,
                    "interval_above": above, "interval_below": below, "failed": 1 - count / len(estimates),
                    "uncorrected": joined("uncorrected", estimator)[is_finite].sum() / count,
                    "no_interval": 1 - given / len(low),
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
    intervals: int = 0  # how many samples of each size got them
    remarks: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        """What the table leaves out. The shares of each row are its `failed`, `uncorrected` and `no_interval`."""
        notes = [*self.remarks]
        for column, what in GAPS.items():
            if shares := [row[column] for row in self.rows if row[column] > 0]:
                notes.append(f"Up to {100 * max(shares):.3g}% of {what}")
        return notes

    def columns(self) -> dict[str, list[Any]]:
        return {name: [row[name] for row in self.rows] for name in self.rows[0]}

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.columns())

    def plot(self) -> Any:
        """Bias, error and coverage against the sample size, as a Matplotlib figure."""
        from thetahat.report.plots.study import study_figure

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
        legend = "± is the Monte Carlo error. Theory is to order 1/n, or for a Gaussian exact."
        if self.intervals:
            legend += (
                f" Coverage is of the {100 * self.level:g}% intervals of {self.intervals:,} samples,"
                " which debias leaves alone."
            )
        notes = [legend, *self.notes]
        return Page(
            f"Study of {self.distribution!r}", f"{self.repeats:,} samples of each size", [Grid(header, cells, 2)], notes
        )

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()
