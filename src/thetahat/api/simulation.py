"""The samples of a study, their fits, and what theory expects of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.predictions import Conditions
from thetahat.families.calls import floats, public_call
from thetahat.families.distribution import Distribution
from thetahat.families.traits import Gaussian, Response
from thetahat.inference import bias, targets
from thetahat.inference.estimation import estimate
from thetahat.models.plain import PlainModel
from thetahat.models.problem import Problem, pose_in_memory
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Status
from thetahat.report.entries import flattened
from thetahat.results.fit import Fits
from thetahat.typing import Bools, Floats, Numbers

PLAIN, DEBIASED = "maximum likelihood", "debiased"
LARGE = 4000  # rows that stand for the censoring in theory; bias and variance then scale as 1/n
Censoring = float | Distribution | None


class Moments(NamedTuple):
    """The bias and variance that theory gives an estimator."""

    bias: float = np.nan
    variance: float = np.nan


@dataclass
class Batch:
    """What many samples of one size gave. Each array has an entry for each sample, and NaN for a failure."""

    estimates: dict[str, dict[str, Floats]] = field(default_factory=dict)  # by estimator, and then by quantity
    is_uncorrected: dict[str, Bools] = field(default_factory=dict)  # by estimator
    low: dict[str, Floats] = field(default_factory=dict)  # by quantity, for the samples that got intervals
    high: dict[str, Floats] = field(default_factory=dict)


def stops(censoring: Censoring, count: int, rng: np.random.Generator) -> Floats:
    """Return the times at which `count` units would be censored."""
    if isinstance(censoring, Distribution):
        return floats(censoring.sample(count, rng))
    return floats([censoring]).repeat(count, 0)


@dataclass
class Simulation:
    """Draws samples from `truth`, and fits them all at once as the groups of one problem."""

    truth: Any  # a distribution of any kind, which has its family's parameters
    spec: Specification
    quantiles: list[float]
    censoring: Censoring
    level: float
    method: str | None
    refusal: str = ""  # why there is no correction

    @property
    def truths(self) -> dict[str, float]:
        """The true value of each quantity that is studied."""
        values = self._quantities(self.truth.params, 0)
        values |= {f"quantile({p})": self.truth.quantile(p) for p in self.quantiles}
        return {name: float(floats(value)) for name, value in values.items()}

    def is_angle(self, name: str) -> bool:
        """Return whether a quantity's errors go round the circle."""
        family = self.spec.family
        if name in family.params:
            return family.params[name].range.circular
        return family.support.circular

    @public_call
    def batch(self, size: int, count: int, with_intervals: int, rng: np.random.Generator) -> Batch:
        """Fit `count` samples of `size` rows, and find the intervals of the first `with_intervals`."""
        data, batch = self._data(size, count, rng), Batch()
        for estimator, fits in self._fits(self._problem(data)).items():
            is_usable, caveats = fits.estimates.status <= Status.BOUNDARY, fits.estimates.caveats
            estimates = self._quantities(fits.params, 1)
            estimates = {name: np.where(is_usable, values, np.nan) for name, values in estimates.items()}
            batch.estimates[estimator] = estimates | {f"quantile({p})": fits.quantile(p) for p in self.quantiles}
            batch.is_uncorrected[estimator] = np.zeros(count, bool) if caveats is None else caveats.astype(bool)
        if with_intervals:
            problem = self._problem({name: column[: size * with_intervals] for name, column in data.items()})
            batch.low, batch.high = self._intervals(Fits(problem, estimate(problem)))
        return batch

    @public_call
    def theory(self, size: int, rng: np.random.Generator) -> dict[str, dict[str, Moments]]:
        """Return the moments by estimator and quantity: exact for a Gaussian, and otherwise to order 1/n."""
        plain = self._first_order(size, rng)
        debiased = dict.fromkeys(self.truths, Moments(bias=0.0))
        if self.spec.family.gaussian == Gaussian.VALUES and self.censoring is None:
            plain |= self._gaussian_theory(size, (size - 1) / size)
            debiased |= self._gaussian_theory(size, 1)
        return {PLAIN: plain, DEBIASED: debiased}

    def _data(self, size: int, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the columns of `count` samples, one after the other."""
        family = self.spec.family
        source: Any = family(**self.truth.params) if family.response == Response.LABELS else self.truth  # of codes
        x = source.sample(size * count, rng)
        if family.response == Response.VECTOR:
            data = {f"x{i}": column for i, column in enumerate(x.T)}
        else:
            data = {"x": source.within_support(x)}
        if self.censoring is not None:
            times = stops(self.censoring, len(x), rng)
            data = {"x": np.minimum(data["x"], times), "event": data["x"] <= times}
        return data | {"sample": np.repeat(np.arange(count), size)}

    def _problem(self, data: dict[str, np.ndarray]) -> Problem:
        problem = pose_in_memory(data, self.spec)
        if problem.sample.levels is not None:  # reading keeps only the labels that occur
            rows = problem.sample.rows.replacing(x=floats(data["x"]))
            problem.sample = replace(problem.sample, rows=rows, levels=self.truth.levels)
        return problem

    def _fits(self, problem: Problem) -> dict[str, Fits]:
        """Return the fits by estimator. A corrected fit keeps its maximum, which saves a second search."""
        debiased, corrected = problem.with_changes(debias=True), None
        if not self.refusal:
            try:
                corrected = estimate(debiased)
            except DataError as error:  # if the correction is not the cause, the plain fit raises it again
                self.refusal = str(error)
        if corrected is None:
            return {PLAIN: Fits(problem, estimate(problem))}
        return {PLAIN: Fits(problem, corrected.uncorrected or estimate(problem)), DEBIASED: Fits(debiased, corrected)}

    def _intervals(self, fits: Fits) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Return the low ends and the high ends, by quantity."""
        of_params = {name: fits.interval(name, self.level, method=self.method) for name in fits.params}
        low = self._quantities({name: interval.low for name, interval in of_params.items()}, 1)
        high = self._quantities({name: interval.high for name, interval in of_params.items()}, 1)
        for p in self.quantiles:
            name = f"quantile({p})"
            low[name], high[name] = np.array(fits.interval(methodcaller("quantile", p), self.level, method=self.method))
        return low, high

    def _quantities(self, params: Mapping[str, Numbers], leading: int) -> dict[str, Floats]:
        """Return each entry of the parameters, and their aliases such as the variance."""
        width = max(np.size(value) for value in self.truth.params.values())
        values = flattened(params, list(getattr(self.truth, "levels", range(width))), leading)
        return values | {alias: values[name] ** power for alias, (name, power) in self.spec.family.aliases.items()}

    def _gaussian_theory(self, size: int, factor: float) -> dict[str, Moments]:
        """Return the exact moments where the covariance's estimate is `factor` times the unbiased one."""
        params = self.truth.params
        cov = params["cov"] if "cov" in params else np.array([[params["sd"] ** 2]])
        variance = cov.diagonal()
        biases = {"mean": np.zeros(len(cov)), "cov": (factor - 1) * cov}
        variances = {"mean": variance / size, "cov": factor**2 * (np.outer(variance, variance) + cov**2) / (size - 1)}
        flat_biases, flat_variances = flattened(biases, range(len(cov))), flattened(variances, range(len(cov)))
        moments = {name: Moments(float(value), float(flat_variances[name])) for name, value in flat_biases.items()}
        if "cov" in params:
            return moments
        sd, share = params["sd"], bias.sd_shortfall(size - 1)
        of_sd = Moments(sd * (factor**0.5 * share - 1), factor * sd**2 * (1 - share**2))
        return {"mean": moments["mean[0]"], "variance": moments["cov[0, 0]"], "sd": of_sd}

    def _first_order(self, size: int, rng: np.random.Generator) -> dict[str, Moments]:
        """Return the moments of maximum likelihood to order 1/n (Cox and Snell, 1968), where it is smooth."""
        truth, family = self.truth, self.spec.family
        if family.response != Response.NUMBER or any(domain.corner for domain in family.params.values()):
            return {}
        model = self._problem(self._data(LARGE, 1, rng)).model
        assert isinstance(model, PlainModel)
        points = model.point_of(truth.params)
        first = bias.first_order(model, points, np.arange(1))
        functions: dict[str, Callable[[Distribution], Numbers]] = {
            name: partial(self._quantity, name) for name in self._quantities(truth.params, 0)
        }
        if not truth.discrete:
            functions |= {f"quantile({p})": methodcaller("quantile", p) for p in self.quantiles}
        conditions = Conditions(0, {role: truth.arguments[role] for role in family.known})
        theory = {}
        for name, function in functions.items():
            target = targets.of_function(model, function, conditions, 1)
            gradient = target.jet(points, target.steps(first.cov))[1][0]
            variance = gradient @ first.cov[0] @ gradient * LARGE / size
            shift = bias.of_function(target, points, first)[0] * LARGE / size
            is_rounding = abs(shift) <= 1e-4 * variance**0.5
            theory[name] = Moments(np.nan if np.isnan(variance) else 0.0 if is_rounding else shift, variance)
        return theory

    def _quantity(self, name: str, distribution: Distribution) -> Floats:
        return self._quantities(distribution.params, 2)[name]
