"""Chooses each term's test, and gathers them in a table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError, RowsNeeded
from thetahat.inference.effects.intervals import MarginalIntervals
from thetahat.inference.estimation import estimate
from thetahat.inference.intervals import Intervals, Question
from thetahat.inference.likelihood_ratio import Nested, likelihood_ratio
from thetahat.inference.shrunk_terms import Shrinkage, shrinkage_of
from thetahat.inference.terms import joint
from thetahat.inference.terms.joint import Test, untested
from thetahat.inference.terms.listing import Term, terms_of, without
from thetahat.optimize.estimates import Status

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, GroupIndex, Ints, Label


def term_tests(intervals: Intervals, index: GroupIndex, has_rows: bool) -> dict[Label, np.ndarray | list]:
    """Return the columns of `Fit.term_tests`: a row for each term, and for all groups one group after another."""
    problem = intervals.problem
    terms = terms_of(problem) if problem.covariates else []
    if not terms:
        raise DataError("This fit has no terms to test. They come from a linear formula, such as y ~ x + C(g).")
    tester = _Tester(intervals, index, terms, has_rows)
    by_term = [tester.tests(term) for term in terms]
    tests = [test for of_group in zip(*by_term, strict=True) for test in of_group]

    columns: dict[Label, np.ndarray | list] = {"term": [term.name for term in terms] * len(tester.groups)}
    columns |= {title: np.array(column) for title, column in zip(Test._fields, zip(*tests, strict=True), strict=True)}
    if isinstance(index, int) or problem.sample.keys is None:
        return columns
    keys = problem.sample.keys.columns.items()
    return {
        f"{name} (group)" if name in columns else name: np.repeat(each, len(terms)) for name, each in keys
    } | columns


@dataclass
class _Tester:
    """Tests the terms of one fit, in one group or in all."""

    intervals: Intervals
    index: GroupIndex
    terms: list[Term]
    has_rows: bool

    @cached_property
    def groups(self) -> Ints:
        return np.atleast_1d(np.arange(len(self.intervals.reported.status))[self.index])

    def tests(self, term: Term) -> list[Test]:
        """Return the term's test in each group."""
        containing = [other for other in self.terms if other.contains(term)]
        if term.name in self._alone:
            method = "as its coefficient"
            return [Test(1, scipy.special.ndtri(p / 2) ** 2, p, method) for p in self._alone[term.name]]
        if self._can_refit:
            small, large = without(self.intervals.problem, [term, *containing]), self._without(containing)
            if small is not None and large is not None:
                return self._by_likelihood_ratio(_fitted(small), large)
        held = [name for other in containing for name in other.coefficients]
        return [self._from_estimates(term, held, group) for group in self.groups.tolist()]

    @cached_property
    def _alone(self) -> dict[str, Floats]:
        """The p-values, by group, of the terms that are one coefficient in no interaction: those of the fit's table."""
        intervals = self.intervals
        if intervals.is_gaussian_exact or intervals.reported.marginal or intervals.problem.spec.has_several_responses:
            return {}  # for which the joint test is that of the table
        terms = [term for term in self.terms if len(term.coefficients) == 1]
        terms = [term for term in terms if not any(other.contains(term) for other in self.terms)]
        if not terms:
            return {}
        question = Question(self.groups.repeat(len(terms)), [term.coefficients[0] for term in terms] * len(self.groups))
        try:
            pvalues = intervals.pvalues(question).reshape(len(self.groups), -1)
        except RowsNeeded:
            return {}
        return {term.name: pvalues[:, at] for at, term in enumerate(terms)}

    @property
    def _can_refit(self) -> bool:
        """Whether a likelihood-ratio test is to be had, and is better than Wald's.

        A mixture's components could swap places in a refit, and then the term would be dropped from the wrong one.
        """
        intervals, spec = self.intervals, self.intervals.problem.spec
        is_trusted = spec.cov != "robust" and not intervals.reported.marginal and spec.family.components is None
        return self.has_rows and is_trusted and not intervals.is_gaussian_exact

    def _without(self, terms: list[Term]) -> Intervals | None:
        problem = self.intervals.problem
        if not terms and problem.whole is problem and not problem.spec.debias:
            return self.intervals
        smaller = without(problem, terms)
        return None if smaller is None else _fitted(smaller)

    def _by_likelihood_ratio(self, small: Intervals, large: Intervals) -> list[Test]:
        pair = Nested(small, self.index), Nested(large, self.index)
        if np.array_equal(pair[0].parameters, pair[1].parameters):
            return [untested(0, "the other terms span it")] * len(self.groups)
        columns = np.broadcast_arrays(self.groups, *likelihood_ratio(*pair))[1:]
        return [Test(df, statistic, p, "likelihood ratio") for statistic, df, p in zip(*columns, strict=True)]

    def _from_estimates(self, term: Term, held: list[str], group: int) -> Test:
        intervals, count = self.intervals, len(term.coefficients)
        if intervals.reported.status[group] > Status.BOUNDARY:
            return untested(count, "there is no estimate")
        if not isinstance(intervals, MarginalIntervals):
            return joint.wald_test(intervals, group, term.coefficients, held)
        if term.curve is not None:
            return joint.smooth_test(intervals, group, term, self._shrinkage[term.name].edf[group])
        if not self._shrunk.isdisjoint([*term.coefficients, *held]):
            return untested(count, "its coefficients are shrunk")
        return joint.satterthwaite_test(intervals, group, term.coefficients, held)

    @cached_property
    def _shrinkage(self) -> dict[str, Shrinkage]:
        return shrinkage_of(self.intervals.problem, self.intervals.reported)

    @cached_property
    def _shrunk(self) -> set[str]:
        """The coefficients under "ridge" or "lasso"."""
        problem = self.intervals.problem
        return {problem.model.titles(term.param)[place] for term in problem.shrunk_terms for place in term.places}


def _fitted(problem: Problem) -> Intervals:
    return Intervals(problem, estimate(problem))
