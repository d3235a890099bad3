"""Chooses the method for each quantity, and runs it. Intervals, printouts and p-values all come through here."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.estimators.registry import estimate, is_gaussian
from thetahat.inference import robust
from thetahat.inference.intervals import closed_forms, large
from thetahat.inference.intervals.bootstrap import bootstrap
from thetahat.inference.intervals.likelihood import LikelihoodIntervals, has_supremum
from thetahat.inference.intervals.questions import Interval, Question, alias_of, posed
from thetahat.inference.intervals.vectors import of_vector
from thetahat.inference.intervals.wald import Pivot, wald
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

METHODS = ("exact", "r*", "profile", "wald", "bootstrap")
ROWS_FOR_PROFILE = 10_000  # a parameter; beyond it r* is r


class Route(Enum):
    """How a smooth likelihood answers about one quantity."""

    LIKELIHOOD = auto()
    DETERMINED = auto()  # the likelihood, in a fit whose other parameters have no estimate
    WALD = "wald"
    ADJUSTED_WALD = "adjusted wald"
    ROBUST = "robust t"


@dataclass(eq=False)
class Intervals:
    """Of one call's groups. Bounds are arrays of (probabilities, quantities)."""

    problem: Problem
    reported: Estimates

    def __getstate__(self) -> dict[str, object]:
        """Leave out the searches' cache. `fitted` stays, since it cannot be found again without the rows."""
        return {name: value for name, value in vars(self).items() if name != "likelihood"}

    @cached_property
    def fitted(self) -> Estimates:
        """At the maximum: debias changes no interval."""
        if self.reported.uncorrected and not is_gaussian(self.problem):
            return self.reported.uncorrected
        return estimate(self.problem.with_changes(debias=False)) if self.problem.spec.debias else self.reported

    @cached_property
    def is_usable(self) -> np.ndarray:
        """The groups that have intervals. A fit without a maximum can still bound its parameters."""
        spec = self.problem.spec
        is_smooth = spec.family.response == "number" and not (spec.family.irregular or spec.prior is not None)
        return has_supremum(self.reported) if is_smooth else self.reported.status <= Status.BOUNDARY

    @cached_property
    def likelihood(self) -> LikelihoodIntervals:
        return LikelihoodIntervals(self.problem, self.reported, self.fitted)

    def of(self, index: Any, of: Any, p: np.ndarray, rows: Any, method: str | None) -> Interval:
        """For a parameter's name or a function, in the shape that the estimate has."""
        if self.problem.spec.family.response != "number":
            alias_of(self.problem, self.reported.params, of, rows)
            return of_vector(self.problem, self.fitted, index, of, p, method)
        return posed(self.problem, self.reported, index, of, rows, lambda question: self.answer(question, p, method))

    def answer(self, question: Question, p: np.ndarray, method: str | None) -> Interval:
        """Return the ends that the truth is below with the two probabilities `p`, as flat arrays."""
        if method is not None and method not in METHODS:
            raise unknown("method", method, METHODS)
        is_closed = (p > 0) & (p < 1)
        is_usable = self.is_usable[question.groups]
        ends = np.full((2, len(is_usable)), np.nan)
        ends[is_closed], names = self.bounds(question, p[is_closed, None], method)
        is_open = np.isnan(ends) & ~is_closed[:, None] & ~np.isnan(ends[::-1])
        if method is None:  # an end that could not be found excludes nothing
            is_open = np.isnan(ends)
        low, high = np.where(is_usable, np.where(is_open, [[-np.inf], [np.inf]], ends), np.nan)
        if question.names:
            least, most = self._ranges(question)
            low, high = np.where(low == -np.inf, least, low), np.where(high == np.inf, most, high)
        return Interval(low, high, ", ".join(dict.fromkeys(np.broadcast_to(names, len(low))[is_usable])))

    def pvalues(self, question: Question, method: str | None = None) -> np.ndarray:
        """Return the two-sided p-values of coefficients' being 0, by the methods that `answer` takes for them."""
        if method == "wald":
            return self._wald(question).pvalues()
        if closed_forms.is_gaussian_linear(self.problem) and self.problem.spec.cov == "model":
            return closed_forms.student(self.problem, self.fitted, question).pvalues()
        pvalues = np.full(len(question.groups), np.nan)
        for route, own in self._routes(question).items():
            part = question.only(own)
            if likelihood := self._likelihood_of(route):
                pvalues[own] = likelihood.pvalues(part, self._corrects(part))
            else:
                pvalues[own] = self._pivot(route, part).pvalues()
        return np.where(self.is_usable[question.groups], np.nan_to_num(pvalues, nan=1), np.nan)

    def bounds(self, question: Question, p: np.ndarray, method: str | None) -> tuple[np.ndarray, np.ndarray | str]:
        """Return the bounds, and the name of the method for each quantity or for all."""
        problem, is_robust = self.problem, self.problem.spec.cov == "robust"
        if method == "wald":
            return self._wald(question).bounds(p), "wald"
        if is_robust and method is not None:
            raise DataError(f'The {method} interval trusts the family, which cov="robust" does not. Leave method out.')
        if method in (None, "exact") and not is_robust:
            if (bounds := closed_forms.exact_bounds(problem, self.fitted, question, p)) is not None:
                return bounds, "exact"
            if method:
                raise DataError("No exact interval is known for this quantity. Leave method out.")
        if method == "bootstrap" or problem.model.nonsmooth:
            return self._bootstrap(question, p, method)
        if method:
            problem.require_unchanged(self.fitted)
            return self.likelihood.bounds(question, p, np.full(len(question.groups), method == "r*"))
        bounds, names = np.empty((len(p), len(question.groups))), np.empty(len(question.groups), object)
        for route, own in self._routes(question).items():
            part = question.only(own)
            if likelihood := self._likelihood_of(route):
                bounds[:, own], names[own] = likelihood.bounds(part, p, self._corrects(part))
            else:
                bounds[:, own], names[own] = self._pivot(route, part).bounds(p), route.value
        return bounds, names

    def _likelihood_of(self, route: Route) -> LikelihoodIntervals | None:
        if route is Route.DETERMINED:
            return self.likelihood.determined()
        return self.likelihood if route is Route.LIKELIHOOD else None

    def _routes(self, question: Question) -> dict[Route, np.ndarray]:
        """Return which quantities take each route. Those of one function all take the same."""
        self.problem.require_unchanged(self.fitted)
        routes = np.full(len(question.groups), Route.LIKELIHOOD, object)
        if self.problem.spec.cov == "robust":
            routes[:] = Route.ROBUST
        else:
            has_failed = (self.reported.status > Status.BOUNDARY)[question.groups]
            if question.names and has_failed.any() and self.fitted.points is not None:
                routes[has_failed & np.isfinite(self._wald(question).error)] = Route.DETERMINED
            if self.problem.model.size and (is_large := large.is_large(self.problem.model, question.groups)).any():
                self._reroute_large(question, routes, is_large)
        return {route: own for route in Route if (own := routes == route).any()}

    def _reroute_large(self, question: Question, routes: np.ndarray, is_large: np.ndarray) -> None:
        model = self.problem.model
        is_coefficient = question.are_coefficients(model)
        is_costly = is_large & ~large.is_affordable(model, question, is_coefficient)
        routes[is_costly] = Route.ADJUSTED_WALD
        if question.function is not None and model.family.support.whole:  # it may move in jumps
            return
        is_screened = is_large & (~is_costly | (model.size <= large.MOST_SCREENED))
        is_quadratic = is_screened & np.isfinite(self._wald(question).error)
        if not is_quadratic.any():
            return
        tried = is_quadratic.copy() if question.names else np.ones(len(routes), bool)
        points, target = self.likelihood.optimum.points, self.likelihood.target(question.only(tried))
        is_quadratic[tried] &= large.is_quadratic(model, points, target, is_coefficient[tried])
        is_quadratic &= ~self.likelihood.is_sharp[question.groups]
        if question.function is not None:
            is_quadratic[:] = is_quadratic[self.is_usable[question.groups]].all()
        routes[is_quadratic] = Route.WALD

    def _corrects(self, question: Question) -> np.ndarray:
        model = self.problem.model
        is_sharp = self.likelihood.is_sharp[question.groups]
        return is_sharp | (model.n[question.groups] <= ROWS_FOR_PROFILE * model.size)

    def _pivot(self, route: Route, question: Question) -> Pivot:
        pivot, model = self._wald(question), self.problem.model
        if route is Route.WALD:
            return pivot
        if question.names:
            least, most = self._ranges(question)
            pivot = pivot._replace(is_positive=(least == 0) & (most == np.inf) & (pivot.estimate > 0))
        if route is Route.ROBUST:
            return self._robust(question, pivot)
        return large.adjusted(model, self.likelihood.optimum.points, question, pivot)

    def _robust(self, question: Question, pivot: Pivot) -> Pivot:
        model, fitted = self.problem.model, self.likelihood.searched
        n = model.n[question.groups]
        df = np.maximum(n - model.size + 1, 1)
        error = pivot.error * np.sqrt(n / df)
        if robust.can_leave_out_rows(model) and (fitted.status[question.groups] == Status.CONVERGED).any():
            is_sampled = self.problem.spec.selection.weighting == "sampling"
            points = np.where((fitted.status == Status.CONVERGED)[:, None], fitted.points, np.nan)  # type: ignore[arg-type]
            widening, own_df = robust.jackknife(model, points, question.target(model, points, fitted), is_sampled)
            is_found = np.isfinite(widening)
            error, df = np.where(is_found, pivot.error * widening, error), np.fmin(df, own_df)
        return pivot._replace(error=error, df=df)

    def _wald(self, question: Question) -> Pivot:
        is_rescued = (self.fitted.status > self.reported.status).any()
        return wald(self.problem, self.reported if is_rescued else self.fitted, question)

    def _bootstrap(self, question: Question, p: np.ndarray, method: str | None) -> tuple[np.ndarray, str]:
        problem = self.problem
        problem.require_unchanged(self.fitted)
        if method == "bootstrap":
            return bootstrap(problem, self.fitted, question, p, pivotal=False), "bootstrap"
        if method:
            raise DataError(f"The {method} interval needs a smooth likelihood, which {problem.spec.family.name} lacks.")
        has_end = any(domain.corner in ("min", "max") for domain in problem.spec.family.params.values())
        if not has_end and large.is_large(problem.model, question.groups).all():  # a median is then Gaussian
            return self._wald(question).bounds(p), "wald"
        try:
            return bootstrap(problem, self.fitted, question, p, pivotal=True), "pivotal bootstrap"
        except DataError:  # these rows cannot be drawn again
            return self._wald(question).bounds(p), "wald"

    def _ranges(self, question: Question) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of each parameter's range."""
        family = self.problem.spec.family
        domains = family.working | family.params
        ranges = {name: domain.range for name, domain in domains.items() if not domain.range.circular}
        ends = [
            (ranges[name].low, ranges[name].high) if name in ranges else (-np.inf, np.inf)
            for name in self.reported.params
        ]
        return tuple(np.transpose(ends)[:, question.places(self.reported)])
