"""`fit.interval`: chooses the method for each group, and runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat import predictions
from thetahat.errors import DataError, unknown
from thetahat.estimation import estimate
from thetahat.families.distribution import generator
from thetahat.inference import exact, profile, targets
from thetahat.inference.bias import end_power
from thetahat.inference.firth import penalised_sums
from thetahat.problem import Problem
from thetahat.resampling import replicas
from thetahat.solve import verdict
from thetahat.solve.estimates import BOUNDARY, CONVERGED, Estimates
from thetahat.solve.newton import climb

METHODS = ("exact", "r*", "profile", "wald", "bootstrap")
SIDES = {"both": (0.5, 0.5), "lower": (1.0, 0.0), "upper": (0.0, 1.0)}  # shares of the error
REPEATS = 1999
ROWS_FOR_PROFILE = 10_000  # a parameter; beyond it r* is r
ROWS_FOR_BOOTSTRAP = 500  # beyond it a smooth likelihood with a sharp end is profiled instead


class Interval(tuple):
    """`(low, high)`, which also knows its `method`."""

    method: str

    def __new__(cls, low: Any, high: Any, method: str) -> Interval:
        self = super().__new__(cls, (low, high))
        self.method = method
        return self

    @classmethod
    def of(cls, ends: Any, method: str) -> Interval:
        return cls(ends[0], ends[1], method)

    def __getnewargs__(self) -> tuple:
        return (*self, self.method)

    low = property(lambda self: self[0])
    high = property(lambda self: self[1])

    def __repr__(self) -> str:
        return f"Interval(low={self[0]!r}, high={self[1]!r}, method={self.method!r})"


def tail_shares(level: float, side: str) -> np.ndarray:
    """The probabilities that the truth is below the two ends."""
    if side not in SIDES:
        raise unknown("side", side, SIDES)
    if not (isinstance(level, float | np.floating) and (0 if side == "both" else 0.5) < level < 1):
        raise DataError(f"level is {level!r}; it must be a probability such as 0.95.")
    return np.array([(1 - level) * SIDES[side][0], 1 - (1 - level) * SIDES[side][1]])


@dataclass
class Question:
    """P quantities, each of one group: the parameters `names`, or else `function` at a place."""

    groups: np.ndarray
    names: list[str] | None = None
    function: Callable | None = None
    at: Any = None

    def read(self, problem: Problem, estimates: Estimates, groups: np.ndarray) -> np.ndarray:
        """From other estimates, whose `groups`, as (…, P), stand in for the question's."""
        if self.function is not None:
            return targets.applied(
                self.function, predictions.distribution(problem, estimates, replace(self.at, groups=groups))
            )
        return _table(estimates.params)[groups, self.places(estimates)]

    def places(self, estimates: Estimates) -> np.ndarray:
        order = {name: at for at, name in enumerate(estimates.params)}
        return np.array([order[name] for name in self.names or ()])

    def target(self, model: Any, points: np.ndarray, estimates: Estimates) -> targets.Target:
        if self.function is None:
            return targets.of_parameters(model, points, self.groups, self.places(estimates))
        return targets.of_function(model, self.function, self.at, len(self.groups))


def _table(values: Any) -> np.ndarray:
    return np.column_stack([*values.values()])


def _alias(problem: Problem, names: Any, of: Any, rows: Any) -> tuple[Any, float]:
    """The parameter that `of` is a power of."""
    aliases = {alias: rule for alias, rule in getattr(problem.asked.family, "aliases", {}).items() if rule[0] in names}
    if callable(of):
        return of, 1
    if not isinstance(of, str) or (of not in names and of not in aliases):
        raise unknown("parameter", of, [*names, *aliases])
    if rows is not None:
        raise DataError("rows has no meaning for a parameter. Ask for a function, such as lambda d: d.mean().")
    return aliases.get(of, (of, 1))


def _asked(problem: Problem, example: Estimates, index: Any, of: Any, rows: Any, answer: Callable) -> Interval:
    """Poses the question, and gives the answer the shape that the quantity has at the `example`."""
    of, power = _alias(problem, example.params, of, rows)
    if callable(of):
        at = predictions.place(problem, index, rows)
        shape = np.broadcast_shapes(
            np.shape(at.groups), np.shape(of(predictions.distribution(problem, example, replace(at, is_checked=True))))
        )
        if len(shape) > 1:
            raise DataError("The function must give one number for each group or row.")
        question = Question(np.broadcast_to(at.groups, shape or 1), function=of, at=at)
    else:
        groups = np.arange(len(example.status))[index]
        shape, question = groups.shape, Question(np.atleast_1d(groups), [of] * groups.size)
    found = answer(question)
    low, high = found
    domain = problem.asked.family.params.get(of)
    if domain and not domain.range.circular:  # an open end is the end of the range
        low, high = (
            np.where(low == -np.inf, domain.range.low, low),
            np.where(high == np.inf, domain.range.high, high),
        )
    low, high = (np.copysign(abs(end) ** power, end) for end in (low, high))
    return Interval(low, high, found.method) if shape else Interval(low.item(), high.item(), found.method)


def credible(belief: Any, index: Any, of: Any, p: np.ndarray, rows: Any) -> Interval:
    """Equal-tailed, under a posterior."""
    problem, rng, every = belief.problem, np.random.default_rng(0), np.arange(len(belief.faults))
    example, method = belief.as_estimates(1, every, rng), f"posterior ({belief.method})"

    def opened(ends: np.ndarray) -> Interval:
        shares = p.reshape(2, *[1] * (ends.ndim - 1))
        return Interval.of(
            np.where((shares * (1 - shares) == 0) & ~np.isnan(ends), np.sign(shares - 0.5) * np.inf, ends), method
        )

    def answer(question: Question) -> Interval:
        if question.names:
            return opened(belief.quantile(question.names[0], p, question.groups))
        groups, which = np.unique(question.groups, return_inverse=True)
        count = int(np.clip(2**23 // len(which), 400, 20_000))
        values = question.read(
            problem, belief.as_estimates(count, groups, rng), len(groups) * np.arange(count)[:, None] + which
        )
        return opened(np.quantile(values, p, axis=0, method="inverted_cdf"))

    if problem.asked.family.response == "number":
        return _asked(problem, example, index, of, rows, answer)
    groups = np.atleast_1d(every[index])
    if not callable(_alias(problem, example.params, of, rows)[0]):
        ends = belief.quantile(of, p, groups)
    else:
        drawn = belief.as_estimates(REPEATS, groups, rng)
        values = np.array(
            [of(predictions.distribution(problem, drawn, predictions.Place(at))) for at in range(len(drawn.status))]
        )
        ends = np.quantile(values.reshape(REPEATS, len(groups), *values.shape[1:]), p, axis=0)
    return opened(ends[:, 0] if isinstance(index, int) else ends)


@dataclass(eq=False)
class Intervals:
    """Of one call's groups. Bounds are arrays of (probabilities, P)."""

    problem: Problem
    reported: Estimates

    @cached_property
    def fitted(self) -> Estimates:
        """At the maximum: debias changes no interval."""
        asked = self.problem.asked
        return estimate(self.problem.asking(debias=False)) if asked.debias else self.reported

    @cached_property
    def _searched(self) -> Estimates:
        return self.fitted if self.fitted.model else verdict.estimate(self.problem.model)

    def of(self, index: Any, of: Any, p: np.ndarray, rows: Any, method: str | None) -> Interval:
        """For a parameter's name or a function, in the shape that the estimate has."""
        if self.problem.asked.family.response != "number":
            _alias(self.problem, self.reported.params, of, rows)
            return of_vector(self.problem, self.fitted, index, of, p, method)
        return _asked(self.problem, self.reported, index, of, rows, lambda question: self.answer(question, p, method))

    def answer(self, question: Question, p: np.ndarray, method: str | None) -> Interval:
        if method is not None and method not in METHODS:
            raise unknown("method", method, METHODS)
        closed = p[(p > 0) & (p < 1)][:, None]
        bounds, name = self._bounds(question, closed, method)
        bounds = np.where(self.reported.status[question.groups] <= BOUNDARY, bounds, np.nan)
        unbounded = np.where(np.isnan(bounds[0]), np.nan, np.inf)
        return Interval(bounds[0] if p[0] > 0 else -unbounded, bounds[-1] if p[1] < 1 else unbounded, name)

    def _bounds(self, question: Question, p: np.ndarray, method: str | None) -> tuple[np.ndarray, str]:
        asked, sample = self.problem.asked, self.problem.sample
        if asked.cov == "robust" and method not in (None, "wald"):
            raise DataError(f'The {method} interval trusts the family, which cov="robust" does not. Use wald.')
        if method == "wald" or asked.cov == "robust":
            return self._wald(question, p), "wald"
        if method in (None, "exact") and (bounds := self._exact(question, p)) is not None:
            return bounds, "exact"
        if method == "exact":
            raise DataError("No exact interval is known for this quantity. Leave method out.")
        self.problem.require_unchanged(self.fitted)
        if method == "bootstrap":
            return self._bootstrap(question, p, np.unique(question.groups), pivotal=False), "bootstrap"
        model, fitted = self.problem.model, self._searched
        if model.corners:
            if method:
                raise DataError(f"The {method} interval needs a smooth likelihood, which {asked.family.name} lacks.")
            try:
                return self._bootstrap(question, p, np.unique(question.groups), pivotal=True), "pivotal bootstrap"
            except DataError:  # these rows cannot be drawn again
                return self._wald(question, p), "wald"
        is_smooth = fitted.status == CONVERGED
        is_sharp = is_smooth & (end_power(model, self._summit.points) <= 2)
        is_small = sample.rows.n <= ROWS_FOR_PROFILE * model.size
        modified = is_smooth & ~is_sharp & (method == "r*" or (method is None and is_small))
        bounds, modified = self._profile(question, p, modified)
        names = np.where(
            modified,
            "r*",
            np.where((self.reported.status == CONVERGED) & (fitted.status > BOUNDARY), "penalised profile", "profile"),
        ).astype(object)
        redo = np.intersect1d(question.groups, np.flatnonzero(is_sharp & (sample.rows.n <= ROWS_FOR_BOOTSTRAP)))
        if method is None and len(redo):
            try:
                drawn = self._bootstrap(question, p, redo, pivotal=True)
                names[question.groups[np.isfinite(drawn[0])]] = "pivotal bootstrap"
                bounds = np.where(np.isfinite(drawn), drawn, bounds)
            except DataError:
                pass
        return bounds, ", ".join(
            dict.fromkeys(names[question.groups][self.reported.status[question.groups] <= BOUNDARY])
        )

    def _wald(self, question: Question, p: np.ndarray) -> np.ndarray:
        fitted, z = self.fitted if self.fitted.status.max() <= BOUNDARY else self.reported, scipy.special.ndtri(p)
        if question.function is None:
            own = question.groups, question.places(fitted)
            return _table(fitted.params)[own] + z * _table(fitted.se)[own]
        groups, which = np.unique(question.groups, return_inverse=True)
        values, cov = _table(fitted.params)[groups], fitted.cov(groups)
        steps = targets.Target(groups, 0, np.add).steps(cov) * (_table(fitted.se)[groups] != 0)[:, None]
        moved = (values + np.concatenate([0 * steps[:, :1], steps, -steps], axis=1).swapaxes(0, 1)).reshape(
            -1, values.shape[1]
        )
        status = np.where(np.isfinite(moved).all(axis=1), CONVERGED, BOUNDARY + 1)
        nearby = replace(
            fitted, params=dict(zip(fitted.params, moved.T, strict=True)), status=status, limits=[], plugged=None
        )
        found = question.read(self.problem, nearby, np.arange(0, len(moved), len(groups))[:, None] + which)
        up, down = np.split(found[1:], 2)
        return found[0] + z * np.linalg.norm(up - down, axis=0) / (2 * targets.STEP)

    def _exact(self, question: Question, p: np.ndarray) -> np.ndarray | None:
        asked, rows, groups = self.problem.asked, self.problem.sample.rows, question.groups
        if asked.fixed or asked.selection.is_incomplete:
            return None
        if asked.family.name in ("normal", "lognormal"):
            centre = next(iter(asked.family.params))
            is_linear = not asked.formulas or ([*asked.formulas] == [centre] and asked.links == {centre: "identity"})
            return self._gaussian(question, p) if is_linear else None
        formula = exact.BY_FAMILY.get(asked.family.name)
        if formula is None or asked.formulas:
            return None
        self.problem.require_unchanged(self.fitted)
        total, size = (
            rows.total("x")[groups],
            next((rows.total(role) for role in ("trials", "exposure") if role in rows.columns), rows.n)[groups],
        )
        if question.function is None:
            return formula(total, size, p)
        # Any function of one parameter ranges over that parameter's interval.
        low, high = formula(total, size, np.array([[min(p.min(), 1 - p.max())], [max(p.max(), 1 - p.min())]]))
        values = np.linspace(low, high, 65)
        each = replace(
            self.fitted,
            params={next(iter(asked.family.params)): values.ravel()},
            status=np.where(np.isnan(values), BOUNDARY + 1, 0).ravel(),
            limits=[],
        )
        found = question.read(self.problem, each, np.arange(values.size).reshape(values.shape))
        return np.where(p < 0.5, found.min(axis=0), found.max(axis=0))

    def _gaussian(self, question: Question, p: np.ndarray) -> np.ndarray | None:
        fitted, groups, n = self.fitted, question.groups, self.problem.sample.rows.n[question.groups]
        df, (centre, spread) = n - fitted.free + 1, self.problem.asked.family.params
        widen = np.sqrt(n / df)
        s = fitted.params[spread][groups] * widen
        if question.function is None:
            own = groups, question.places(fitted)
            return np.where(
                np.array(question.names) == spread,
                exact.sd(s, df, p),
                exact.student(_table(fitted.params)[own], _table(fitted.se)[own] * widen, df, p),
            )
        mean, above = self._wald(replace(question, function=lambda d: d.params[centre]), scipy.special.ndtr([[0], [1]]))
        family, function = self.problem.asked.family, question.function

        def of(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
            return targets.applied(
                function,
                predictions.Parametric(family, dict(zip(family.params, np.broadcast_arrays(mean, sd), strict=True))),
            )

        error = s / np.sqrt(n) if question.at.covariates is None else (above - mean) * widen
        return exact.of_gaussian(of, mean, s, error, df, p)

    @cached_property
    def _summit(self) -> profile.Summit:
        model, fitted, reported = self.problem.model, self._searched, self.reported
        rescued = (reported.status == CONVERGED) & (fitted.status > BOUNDARY)
        points = np.full(model.starts(np.arange(1)).shape[2], np.nan) * np.ones((len(model.n), 1))
        for source, groups in ((fitted, fitted.status == CONVERGED), (reported, rescued)):
            if groups.any():
                points[groups] = source.points[groups]  # type: ignore[index]
        if len(at_limit := np.flatnonzero(fitted.status == BOUNDARY)):  # start from some way towards the limit
            runs = climb(model.sums, model.starts(at_limit), at_limit, model.n, model.reach, most_steps=4)
            points[at_limit] = runs.highest(
                np.where(runs.value <= fitted.loglik[at_limit] + 1e-6, runs.value, -np.inf)
            ).points
        height = np.where(rescued, reported.loglik, fitted.loglik)
        return profile.Summit(points, height, penalised_sums(model, rescued) if rescued.any() else model.sums)

    def _profile(self, question: Question, p: np.ndarray, modified: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also returns the groups in which r* was used."""
        model, summit = self.problem.model, self._summit
        source = self.reported if (self._searched.status > self.reported.status).any() else self._searched
        estimates = question.read(self.problem, source, question.groups[None])[0]
        if not model.size:
            return estimates + 0 * p, modified
        target, z = question.target(model, summit.points, self._searched), abs(scipy.special.ndtri(p[0, 0]))
        if question.function is not None and model.family.support.whole and np.all(np.nan_to_num(estimates) % 1 == 0):
            return profile.over_region(model, summit, target, np.sign(p[:, 0] - 0.5), z), modified & False
        bounds = profile.ends(model, summit, target, np.sign(p[:, 0] - 0.5), z, modified)
        is_fixed = np.isin(question.names or "", [*self.problem.asked.fixed])
        is_reached = np.isinf(estimates) & (np.sign(estimates) == np.sign(p - 0.5))
        return np.where(is_fixed | is_reached, estimates, bounds), modified

    def _bootstrap(self, question: Question, p: np.ndarray, groups: np.ndarray, pivotal: bool) -> np.ndarray:
        """Percentiles of refits. The pivotal form first reflects each refit's error about the estimate, scaled by the
        ratio of their standard errors, which is exact for families of location and scale."""
        problem, fitted, bounds = self.problem, self.fitted, np.full((len(p), len(question.groups)), np.nan)
        rng = generator(problem.asked.seed)
        for group in groups[fitted.status[groups] <= BOUNDARY].tolist():
            found = []
            for replica in replicas(problem, fitted, group, REPEATS, rng, "A bootstrap"):
                refits = estimate(replica)
                refits = _reflected(problem, refits, fitted, group) if pivotal else refits
                usable = np.flatnonzero(refits.status <= BOUNDARY)
                found.append(
                    question.read(replica, refits, usable[:, None] + 0 * question.groups)[:, question.groups == group]
                )
            values = np.concatenate(found)
            if len(values) >= REPEATS / 2:
                bounds[:, question.groups == group] = np.quantile(values, p[:, 0], axis=0, method="inverted_cdf")
        return bounds


def _reflected(problem: Problem, refits: Estimates, fitted: Estimates, group: int) -> Estimates:
    params, ranges = {}, problem.model.ranges
    for (name, theirs), allowed in zip(refits.params.items(), ranges, strict=True):
        ours, ratio = fitted.params[name][group], np.nan_to_num(fitted.se[name][group] / refits.se[name])
        params[name] = (
            ours * (ours / theirs) ** (ratio * theirs / ours) if allowed.low == 0 else ours - ratio * (theirs - ours)
        )
    return replace(
        refits, params=params, status=np.where(refits.status == CONVERGED, CONVERGED, BOUNDARY + 1), limits=[]
    )


def of_vector(problem: Problem, fitted: Estimates, index: Any, of: Any, p: np.ndarray, method: str | None) -> Interval:
    """For the families whose parameters are vectors: exact for Gaussian means and for shares, and otherwise Wald's
    for a parameter and the bootstrap for a function."""
    n, name = problem.sample.rows.n[index], problem.asked.family.name
    if callable(of):
        if method not in (None, "bootstrap") or not isinstance(index, int):
            raise DataError(f"A function of {name} has only the bootstrap interval, for one group at a time.")
        values, rng = [], generator(problem.asked.seed)
        for replica in replicas(problem, fitted, index, REPEATS, rng, "A bootstrap"):
            refits = estimate(replica)
            usable = np.flatnonzero(refits.status <= BOUNDARY)
            values += [of(predictions.distribution(replica, refits, predictions.Place(at))) for at in usable]
        low, high = np.quantile(values, p, axis=0)
        return Interval(low if p[0] else -np.inf, high if p[1] < 1 else np.inf, "bootstrap")
    value, error = fitted.params[of][index], fitted.se[of][index]
    n, p = np.reshape(n, (*np.shape(n), *[1] * (value.ndim - np.ndim(n)))), p.reshape(2, *[1] * value.ndim)
    if method in (None, "exact") and not problem.asked.fixed and problem.asked.selection.missing != "use":
        if name == "categorical":
            return Interval.of(np.where(p * (1 - p) == 0, p, exact.share(np.round(n * value, 9), n, p)), "exact")
        if name == "multivariate_normal" and of == "mean":
            return Interval.of(exact.student(value, error * np.sqrt(n / (n - 1)), n - 1, p), "exact")
    if method not in (None, "wald"):
        raise DataError(f"{of} of {name} has only the wald interval.")
    return Interval.of(value + scipy.special.ndtri(p) * error, "wald")
