"""`fit.interval`: chooses the method for each group, and runs it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat import predictions
from thetahat.errors import DataError, unknown
from thetahat.estimation import estimate, is_gaussian
from thetahat.inference import exact, profile, targets
from thetahat.inference.bias import end_power
from thetahat.inference.firth import penalised_sums
from thetahat.intervals.bootstrap import bootstrap
from thetahat.intervals.questions import Interval, Question, alias_of, as_table, posed
from thetahat.intervals.vectors import of_vector
from thetahat.problem import Problem
from thetahat.solve import verdict
from thetahat.solve.estimates import BOUNDARY, CONVERGED, Estimates
from thetahat.solve.newton import climb

METHODS = ("exact", "r*", "profile", "wald", "bootstrap")
ROWS_FOR_PROFILE = 10_000  # a parameter; beyond it r* is r
ROWS_FOR_BOOTSTRAP = 500  # beyond it a smooth likelihood with a sharp end is profiled instead


@dataclass(eq=False)
class Intervals:
    """Of one call's groups. Bounds are arrays of (probabilities, P)."""

    problem: Problem
    reported: Estimates

    @cached_property
    def fitted(self) -> Estimates:
        """At the maximum: debias changes no interval."""
        if self.reported.plugged and not is_gaussian(self.problem):
            return self.reported.plugged
        return estimate(self.problem.asking(debias=False)) if self.problem.asked.debias else self.reported

    @cached_property
    def _searched(self) -> Estimates:
        return self.fitted if self.fitted.model else verdict.estimate(self.problem.model)

    def of(self, index: Any, of: Any, p: np.ndarray, rows: Any, method: str | None) -> Interval:
        """For a parameter's name or a function, in the shape that the estimate has."""
        if self.problem.asked.family.response != "number":
            alias_of(self.problem, self.reported.params, of, rows)
            return of_vector(self.problem, self.fitted, index, of, p, method)
        return posed(self.problem, self.reported, index, of, rows, lambda question: self.answer(question, p, method))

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
            return bootstrap(
                self.problem, self.fitted, question, p, np.unique(question.groups), pivotal=False
            ), "bootstrap"
        model, fitted = self.problem.model, self._searched
        if model.corners:
            if method:
                raise DataError(f"The {method} interval needs a smooth likelihood, which {asked.family.name} lacks.")
            try:
                return bootstrap(
                    self.problem, self.fitted, question, p, np.unique(question.groups), pivotal=True
                ), "pivotal bootstrap"
            except DataError:  # these rows cannot be drawn again
                return self._wald(question, p), "wald"
        is_smooth = fitted.status == CONVERGED
        is_sharp = is_smooth & (end_power(model, self._summit.points) <= 2)
        is_small = (sample.rows.n <= ROWS_FOR_PROFILE * model.size) & (not sample.is_absent)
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
                drawn = bootstrap(self.problem, self.fitted, question, p, redo, pivotal=True)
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
            return as_table(fitted.params)[own] + z * as_table(fitted.se)[own]
        groups, which = np.unique(question.groups, return_inverse=True)
        values, cov = as_table(fitted.params)[groups], fitted.cov(groups)
        steps = targets.Target(groups, 0, np.add).steps(cov) * (as_table(fitted.se)[groups] != 0)[:, None]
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
        if asked.fixed or asked.selection.is_incomplete or (question.joined and asked.formulas):
            return None
        if asked.family.name in ("normal", "lognormal"):
            return self._gaussian(question, p) if asked.is_linear else None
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
                exact.student(as_table(fitted.params)[own], as_table(fitted.se)[own] * widen, df, p),
            )
        mean, above = self._wald(replace(question, function=lambda d: d.params[centre]), scipy.special.ndtr([[0], [1]]))
        family, function = self.problem.asked.family, question.function

        def of(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
            params = dict(zip(family.params, np.broadcast_arrays(mean, sd), strict=True))
            return function(predictions.Parametric(family, params))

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
        sides, jumps = np.sign(p[:, 0] - 0.5), question.function is not None and model.family.support.whole
        is_whole = jumps & (estimates % 1 == 0)  # a count's quantile, or a probability of 0 or 1
        if jumps and np.all(is_whole | ~np.isfinite(estimates)):
            return profile.over_region(model, summit, target, sides, z), modified & False
        bounds, modified = profile.ends(model, summit, target, sides, z, modified)
        if is_whole.any():
            bounds = np.where(is_whole, profile.over_region(model, summit, target, sides, z), bounds)
        is_fixed = np.isin(question.names or "", [*self.problem.asked.fixed])
        is_reached = np.isinf(estimates) & (np.sign(estimates) == np.sign(p - 0.5))
        return np.where(is_fixed | is_reached, estimates, bounds), modified
