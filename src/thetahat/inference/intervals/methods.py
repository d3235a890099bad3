"""Chooses the method for each quantity, and runs it. Intervals, printouts and p-values all come through here."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.estimators.base import BiasCorrection
from thetahat.estimators.registry import choose_estimator
from thetahat.estimators.supported import supported_mixtures
from thetahat.estimators.unchanged import require_unchanged
from thetahat.families.traits import Response
from thetahat.inference import clustered, robust
from thetahat.inference.estimation import estimate
from thetahat.inference.exactness import ExactTheory, exact_theory
from thetahat.inference.intervals import absolute, closed_forms, clusters, large, mixtures, structured, vectors
from thetahat.inference.intervals.bootstrap import bootstrap
from thetahat.inference.intervals.interval import Interval
from thetahat.inference.intervals.likelihood import LikelihoodIntervals, has_supremum
from thetahat.inference.intervals.posing import Request, parameter_named
from thetahat.inference.intervals.questions import Bounds, Question, as_table
from thetahat.inference.intervals.wald import Pivot, wald
from thetahat.models.specification import refuse_if_robust
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Data, Floats, GroupIndex

if TYPE_CHECKING:
    from thetahat.inference.entrywise import Function
    from thetahat.inference.intervals.responses import ResponseIntervals
    from thetahat.models.problem import Problem

METHODS = ("exact", "r*", "profile", "wald", "bootstrap")  # that a user can ask for
ROWS_FOR_PROFILE = 10_000  # a parameter; beyond it r* is r


class Route(Enum):
    """How a smooth likelihood answers about one quantity by default. A pivot's value is the name that users see."""

    LIKELIHOOD = auto()
    DETERMINED = auto()  # the likelihood, in a fit whose other parameters have no estimate
    WALD = "wald"
    ADJUSTED_WALD = "adjusted wald"
    ROBUST = "robust t"


@dataclass(eq=False)
class Intervals:
    """The confidence intervals and p-values of one call's groups, whose estimates as shown are `reported`.

    A `method` is one of `METHODS`, or None for the best that applies. That is an exact interval if one is known,
    otherwise a pivotal bootstrap if the likelihood is not smooth, and otherwise each quantity's `Route`.
    """

    problem: Problem
    reported: Estimates

    def __getstate__(self) -> dict[str, object]:
        """Leave out the searches' cache. `fitted` stays, since it cannot be found again without the rows."""
        return {name: value for name, value in vars(self).items() if name != "likelihood"}

    @cached_property
    def fitted(self) -> Estimates:
        """The estimates at the maximum: debias changes no interval."""
        spec, uncorrected = self.problem.spec, self.reported.uncorrected
        # A Gaussian's distributions keep the divisor N − p, so its `uncorrected` estimates are not at the maximum.
        if uncorrected and choose_estimator(spec).bias_correction(spec) is not BiasCorrection.DEGREES_OF_FREEDOM:
            return uncorrected
        return estimate(self.problem.with_changes(debias=False)) if spec.debias else self.reported

    @cached_property
    def is_usable(self) -> Bools:
        """The groups that have intervals. A fit without a maximum can still bound its parameters."""
        spec = self.problem.spec
        is_smooth = spec.family.response is Response.NUMBER and not spec.family.irregular and spec.prior is None
        return has_supremum(self.reported) if is_smooth else self.reported.status <= Status.BOUNDARY

    @cached_property
    def likelihood(self) -> LikelihoodIntervals:
        """The methods that search the likelihood."""
        return LikelihoodIntervals(self.problem, self.reported, self.fitted)

    @cached_property
    def responses(self) -> ResponseIntervals:
        """The methods of a regression with several responses."""
        from thetahat.inference.intervals.responses import ResponseIntervals

        return ResponseIntervals(self.problem, self.fitted, _robust_widths)

    def of(self, index: GroupIndex, of: str | Function, p: Floats, rows: Data, method: str | None) -> Interval:
        """Return the interval of a parameter's name or of a function, in the shape that its estimate has."""
        problem = self.problem
        if problem.spec.family.response is Response.NUMBER:
            return Request(problem, self.reported, index, rows, partial(self.answer, p=p, method=method)).interval(of)
        if problem.spec.has_several_responses:
            return self.responses.of(index, of, p, rows, method)
        kind = structured if problem.spec.has_structured_matrix else clusters if problem.spec.has_clusters else vectors
        if callable(of):
            return kind.of_function(problem, self.fitted, index, of, p, method)
        name = parameter_named(problem.spec.family, self.reported.params, of, rows).name
        return kind.of_parameter(problem, self.fitted, index, name, p, method)

    def answer(self, question: Question, p: Floats, method: str | None) -> Interval[Floats]:
        """Return the ends that the truth is below with the two probabilities `p`, as flat arrays."""
        if method is not None and method not in METHODS:
            raise unknown("method", method, METHODS)
        is_asked = (p > 0) & (p < 1)  # a one-sided interval has only one end to find
        is_usable = self.is_usable[question.groups]
        ends = np.full((2, len(is_usable)), np.nan)
        ends[is_asked], names = self.bounds(question, p[is_asked, None], method)

        is_open = np.isnan(ends)  # by default, an end that could not be found excludes nothing
        if method is not None:
            is_open &= ~is_asked[:, None] & ~np.isnan(ends[::-1])
        ends = np.where(is_open, [[-np.inf], [np.inf]], ends)
        low, high = np.where(is_usable, ends, np.nan)
        if question.names:
            least, most = self._ranges(question)
            low = np.where(low == -np.inf, least, low)
            high = np.where(high == np.inf, most, high)
        distinct_names = dict.fromkeys(np.broadcast_to(names, len(low))[is_usable])
        return Interval(low, high, ", ".join(distinct_names))

    def bounds(self, question: Question, p: Floats, method: str | None) -> Bounds:
        """Return the values that the truth is below with the probabilities `p`, a column without 0 or 1."""
        if self._smaller:
            return mixtures.bounds(self._smaller, partial(self._bounds, p=p, method=method), question, p, method)
        return self._bounds(question, p, method)

    @cached_property
    def _smaller(self) -> list[mixtures.Smaller]:
        """The mixtures that groups with spare components came to."""
        found = supported_mixtures(self.problem, self.fitted) if self.problem.spec.family.components else []
        return [mixtures.Smaller(each, Intervals(each.problem, each.estimates)) for each in found]

    def _bounds(self, question: Question, p: Floats, method: str | None) -> Bounds:
        problem, is_robust = self.problem, self.problem.spec.cov == "robust"
        if method == "wald":
            return self._wald_bounds(question, p)
        if method is not None:
            refuse_if_robust(problem.spec, f"The {method} interval", "Leave method out.")
        if method in (None, "exact") and not is_robust:
            exact = closed_forms.exact_bounds(problem, self.fitted, question, p)
            if exact is not None:
                return Bounds(exact, "exact")
            if method == "exact":
                raise DataError("No exact interval is known for this quantity. Leave method out.")

        require_unchanged(problem, self.fitted)
        if method == "bootstrap":
            return Bounds(bootstrap(problem, self.fitted, question, p, pivotal=False), "bootstrap")
        if not (problem.model.is_smooth or is_robust):
            return self._nonsmooth_bounds(question, p, method)
        if method is not None:
            return self.likelihood.bounds(question, p, corrects=np.full(len(question.groups), method == "r*"))
        return self._routed_bounds(question, p)

    def pvalues(self, question: Question, method: str | None = None) -> Floats:
        """Return the two-sided p-values of coefficients' being 0, by the methods that `bounds` takes for them."""
        if self._smaller:
            return mixtures.pvalues(self._smaller, partial(self._pvalues, method=method), question, method)
        return self._pvalues(question, method)

    def _pvalues(self, question: Question, method: str | None) -> Floats:
        if method == "wald":
            return self._wald(question).pvalues()
        if self.is_gaussian_exact:
            return closed_forms.student(self.problem, self.fitted, question).pvalues()
        if self.problem.spec.has_absolute_errors and self.problem.spec.cov == "model":
            return absolute.pivot(self.problem, self.fitted, question).pvalues()
        require_unchanged(self.problem, self.fitted)
        pvalues = np.full(len(question.groups), np.nan)
        for route, is_own in self._routes(question).items():
            part = question.only(is_own)
            if likelihood := self._likelihood_of(route):
                pvalues[is_own] = likelihood.pvalues(part, self._corrects(part))
            else:
                pvalues[is_own] = self._pivot(route, part).pvalues()
        return np.where(self.is_usable[question.groups], np.nan_to_num(pvalues, nan=1), np.nan)

    @property
    def is_gaussian_exact(self) -> bool:
        """Whether the parameters have the exact intervals and tests of a Gaussian linear model, which need no rows."""
        return exact_theory(self.problem.spec) is ExactTheory.GAUSSIAN_LINEAR and self.problem.spec.cov == "model"

    def _nonsmooth_bounds(self, question: Question, p: Floats, method: str | None) -> Bounds:
        problem, family = self.problem, self.problem.spec.family
        if method is not None:
            raise DataError(f"The {method} interval needs a smooth likelihood, which {family.name} lacks.")
        if problem.spec.has_absolute_errors and not absolute.is_bootstrapped(problem, question):
            return Bounds(absolute.bounds(problem, self.fitted, question, p), absolute.METHOD)
        if family.components is not None:  # each refit would take a whole search
            return mixtures.nonsmooth_bounds(family, question, self._wald(question), p)
        estimates_an_end = any(domain.corner in ("min", "max") for domain in family.params.values())
        if not estimates_an_end and large.is_large(problem.model, question.groups).all():  # a median is then Gaussian
            return self._wald_bounds(question, p)
        try:
            return Bounds(bootstrap(problem, self.fitted, question, p, pivotal=True), "pivotal bootstrap")
        except DataError:  # these rows cannot be drawn again
            return self._wald_bounds(question, p)

    def _routed_bounds(self, question: Question, p: Floats) -> Bounds:
        values = np.empty((len(p), len(question.groups)))
        names = np.empty(len(question.groups), object)
        for route, is_own in self._routes(question).items():
            part = question.only(is_own)
            if likelihood := self._likelihood_of(route):
                values[:, is_own], names[is_own] = likelihood.bounds(part, p, self._corrects(part))
            else:
                values[:, is_own], names[is_own] = self._pivot(route, part).bounds(p), route.value
        return Bounds(values, names)

    # The choice of route.

    def _routes(self, question: Question) -> dict[Route, Bools]:
        """Return which quantities take each route. Those of one function all take the same."""
        model = self.problem.model
        if self.problem.spec.cov == "robust":
            return {Route.ROBUST: np.ones(len(question.groups), bool)}
        routes = np.full(len(question.groups), Route.LIKELIHOOD, object)
        has_failed = (self.reported.status > Status.BOUNDARY)[question.groups]
        if question.names and has_failed.any() and self.fitted.points is not None:
            routes[has_failed & np.isfinite(self._wald(question).error)] = Route.DETERMINED

        is_large = large.is_large(model, question.groups)
        if model.size and is_large.any():
            is_coefficient = question.are_coefficients(model)
            is_too_costly = is_large & ~large.is_affordable(model, question, is_coefficient)
            routes[is_too_costly] = Route.ADJUSTED_WALD
            is_screened = is_large & (~is_too_costly | (model.size <= large.MOST_SCREENED))
            routes[self._is_wald_as_good(question, is_screened, is_coefficient)] = Route.WALD
            has_only_firth = (self.fitted.status > self.reported.status)[question.groups]
            routes[is_large & has_only_firth & ~large.can_search_with_firth(model, question.groups)] = Route.WALD
        return {route: is_own for route in Route if (is_own := routes == route).any()}

    def _is_wald_as_good(self, question: Question, is_screened: Bools, is_coefficient: Bools) -> Bools:
        """Return those of the screened quantities whose Wald interval is the likelihood's, near enough."""
        model = self.problem.model
        if question.function is not None and model.family.support.whole:  # it may move in jumps
            return np.zeros_like(is_screened)
        is_good = is_screened & np.isfinite(self._wald(question).error)
        if not is_good.any():
            return is_good
        is_tried = is_good.copy() if question.names else np.ones_like(is_good)
        target = self.likelihood.target(question.only(is_tried))
        is_good[is_tried] &= large.is_quadratic(model, self.likelihood.optimum.points, target, is_coefficient[is_tried])
        is_good &= ~self.likelihood.is_sharp[question.groups]
        if question.function is not None:
            is_good[:] = is_good[self.is_usable[question.groups]].all()
        return is_good

    # The routes through the likelihood.

    def _likelihood_of(self, route: Route) -> LikelihoodIntervals | None:
        if route is Route.DETERMINED:
            return self.likelihood.determined()
        return self.likelihood if route is Route.LIKELIHOOD else None

    def _corrects(self, question: Question) -> Bools:
        """Return the quantities for which a correction of r can matter."""
        model = self.problem.model
        is_sharp = self.likelihood.is_sharp[question.groups]
        return is_sharp | (model.n[question.groups] <= ROWS_FOR_PROFILE * model.size)

    # The routes through a standard error.

    def _pivot(self, route: Route, question: Question) -> Pivot:
        pivot = self._wald(question)
        if route is Route.WALD:
            return pivot
        if question.names:
            least, most = self._ranges(question)
            pivot = pivot._replace(on_log_scale=(least == 0) & (most == np.inf) & (pivot.estimate > 0))
        if route is Route.ROBUST and self.problem.spec.has_absolute_errors:
            return absolute.robust_pivot(self.problem, question, pivot)
        if route is Route.ROBUST:
            is_clustered = self.problem.spec.selection.cluster is not None
            return self._clustered(question, pivot) if is_clustered else self._robust(question, pivot)
        return large.adjusted(self.problem.model, self.likelihood.optimum.points, question, pivot)

    def robust_pivot(self, question: Question) -> Pivot:
        """Return the sandwich's pivot, widened for a small sample."""
        return self._pivot(Route.ROBUST, question)

    def _robust(self, question: Question, pivot: Pivot) -> Pivot:
        """Widen the sandwich's pivot for a small sample: by the jackknife if it can be had, or as Student's t does."""
        model, searched = self.problem.model, self.likelihood.searched
        n = model.n[question.groups]
        df = np.maximum(n - model.size + 1, 1)
        error = pivot.error * np.sqrt(n / df)
        is_converged = searched.status == Status.CONVERGED
        if robust.can_leave_out_rows(model) and is_converged[question.groups].any():
            assert searched.points is not None
            maxima = np.where(is_converged[:, None], searched.points, np.nan)
            is_sampled = self.problem.spec.selection.weighting == "sampling"
            target = question.target(model, maxima, searched)
            widening, jackknife_df = robust.jackknife(model, maxima, target, is_sampled)
            error = np.where(np.isfinite(widening), pivot.error * widening, error)
            df = np.fmin(df, jackknife_df)
        return pivot._replace(error=error, df=df)

    def _clustered(self, question: Question, pivot: Pivot) -> Pivot:
        """Allow for few clusters: by the jackknife if it can be had, or else by Student's t."""
        model, searched = self.problem.model, self.likelihood.searched
        counts = clustered.counts_of(model)[question.groups]
        pivot = pivot._replace(df=counts.astype(float) - 1)
        is_converged = searched.status == Status.CONVERGED
        widening, df = np.full((2, len(counts)), np.nan)
        if clustered.can_leave_out(model, counts, len(counts)) and is_converged[question.groups].any():
            assert searched.points is not None
            maxima = np.where(is_converged[:, None], searched.points, np.nan)
            widening, df = clustered.jackknife(model, maxima, question.target(model, maxima, searched))
        error = pivot.error * widening
        if not np.isfinite(error).all():
            completed = wald(self.problem, self._with_unseen_variance, question).error
            error = np.where(np.isfinite(error), error, np.maximum(completed, pivot.error))
        return pivot._replace(error=error, df=np.fmin(pivot.df, df))

    @cached_property
    def _with_unseen_variance(self) -> Estimates:
        return clustered.with_unseen_variance(self.problem.model, self.fitted)

    def _wald(self, question: Question) -> Pivot:
        has_only_firth = (self.fitted.status > self.reported.status).any()
        return wald(self.problem, self.reported if has_only_firth else self.fitted, question)

    def _wald_bounds(self, question: Question, p: Floats) -> Bounds:
        return Bounds(self._wald(question).bounds(p), "wald")

    def _ranges(self, question: Question) -> Floats:
        """Return the least and the greatest value that each parameter can have, as (2, quantities)."""
        family = self.problem.spec.family
        domains = family.working | family.params
        ranges = {name: (d.range.low, d.range.high) for name, d in domains.items() if not d.range.circular}
        return np.transpose([ranges.get(name, (-np.inf, np.inf)) for name in question.names or ()])


def _robust_widths(problem: Problem) -> tuple[Floats, Floats]:
    """Return how much a robust fit widens each parameter's standard error, and the df, as (groups, parameters)."""
    estimates = estimate(problem)
    errors = as_table(estimates.se)
    groups = np.repeat(np.arange(len(errors)), errors.shape[1])
    pivot = Intervals(problem, estimates).robust_pivot(Question(groups, [*estimates.params] * len(errors)))
    return pivot.error.reshape(errors.shape) / errors, np.reshape(pivot.df, errors.shape)
