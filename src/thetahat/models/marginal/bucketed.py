"""The marginal likelihood of one grouping factor, for rows that are not in memory.

The levels are independent, so the likelihood is a sum over buckets of whole levels. Each evaluation is one pass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from thetahat.models.marginal import conditioning, quadrature
from thetahat.models.marginal.integral import Conditional, Evaluation, Integral, LevelModes
from thetahat.models.marginal.results import JointPrecision, Method
from thetahat.models.marginal.rows import GroupRows, terms_of
from thetahat.models.objective import gradient_of, information
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.formulas.gaussian_terms import GroupedTerm
    from thetahat.models.marginal.split import Split
    from thetahat.models.problem import Problem
    from thetahat.models.regression import RegressionModel, RegressionRecipe

T = TypeVar("T")


class _Bucket(NamedTuple):
    """One bucket's integral, in which its levels are numbered from 0."""

    integral: Integral
    levels: Ints  # their numbers among all


class Bucketed(Integral):
    """The sum of the integrals that `make(nodes, rows, terms)` gives for the buckets. Nothing may be penalised."""

    def __init__(
        self,
        model: RegressionModel,
        group: int,
        split: Split,
        make: Callable[[int | None, GroupRows, list[GroupedTerm]], Integral],
        method: Method,
        nodes: int | None,
    ) -> None:
        self._model, self._group, self._make = model, group, make
        self.split, self.method, self.is_orthogonal = split, method, method is Method.EXACT
        self.nodes = (nodes or quadrature.FIRST_NODES[False]) if method is Method.QUADRATURE else 1
        self._last: tuple[bytes, Evaluation] = b"", Evaluation.impossible(0)

    def _each(self, function: Callable[[_Bucket], T]) -> list[T]:
        """Return a function of each bucket that has rows of the group."""
        make = partial(self._make, self.nodes)
        return self._model.stream.total_by_level(partial(_on_bucket, self._model.recipe(), self._group, make, function))

    def evaluate(self, outer: Floats) -> Evaluation:
        if self._last[0] != outer.tobytes():
            sums, size = np.sum(self._each(partial(_sums, outer)), axis=0), len(outer)
            self._last = outer.tobytes(), Evaluation(sums[0], gradient_of(sums, size), -information(sums, size))
        return self._last[1]

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        assert at.hessian is not None
        return at.hessian

    def information(self, outer: Floats) -> Floats:
        return np.asarray(np.sum(self._each(partial(_information, outer)), axis=0))

    def start(self) -> Floats:
        return np.asarray(np.median(self._each(_start), axis=0))

    def refined(self) -> Bucketed | None:
        nodes = quadrature.finer_than(self.nodes) if self.method is Method.QUADRATURE else None
        return None if nodes is None else Bucketed(self._model, self._group, self.split, self._make, self.method, nodes)

    def conditional(self, outer: Floats) -> Conditional:
        present, parts, informations = zip(*self._each(partial(_conditional, outer)), strict=True)
        count, coefficients = self._model.covariates.grouped[0].count, self.split.free[:, self.split.is_coefficient]
        of_terms = zip(*(part.levels for part in parts), strict=True)
        levels = tuple(_gathered(own, np.concatenate(present), count) for own in of_terms)
        total = coefficients @ np.sum(informations, axis=0) @ coefficients.T
        return parts[0]._replace(
            doubt=parts[0].doubt,
            edf=conditioning.effective_degrees_of_freedom(self.split, outer, total, levels),
            loglik=sum(part.loglik for part in parts),
            conditional_loglik=sum(part.conditional_loglik for part in parts),
            levels=levels,
            precision=_precision(parts, present, count) if len(levels) > 1 else None,
        )


def _gathered(parts: tuple[LevelModes, ...], present: Ints, count: int) -> LevelModes:
    """Return one term's effects at all its levels. Those that no bucket has keep their prior."""
    whole = LevelModes(*(np.zeros((count, *field.shape[1:])) for field in parts[0]))
    whole.covariances[:] = np.eye(whole.modes.shape[1])
    for field, pieces in zip(whole, zip(*parts, strict=True), strict=True):
        field[present] = np.concatenate(pieces)
    return whole


def _precision(parts: tuple[Conditional, ...], present: tuple[Ints, ...], count: int) -> JointPrecision:
    """Return the buckets' precisions as one, with the effects numbered among all levels."""
    firsts = count * np.arange(sum(each.modes.shape[1] for each in parts[0].levels))[:, None]
    absent = (firsts + np.setdiff1d(np.arange(count), np.concatenate(present))).ravel()
    entries = [(absent, absent, np.ones(len(absent)))]
    for part, levels in zip(parts, present, strict=True):
        assert part.precision is not None
        numbers = (firsts + levels).ravel()
        entries.append((numbers[part.precision.rows], numbers[part.precision.columns], part.precision.values))
    return JointPrecision(*map(np.concatenate, zip(*entries, strict=True)))


# What is done with each bucket. These are sent to workers, so they are not closures.


def _on_bucket(
    recipe: RegressionRecipe,
    group: int,
    make: Callable[[GroupRows, list[GroupedTerm]], Integral],
    function: Callable[[_Bucket], T],
    bucket: Problem,
) -> list[T]:
    if not bucket.sample.rows.sizes[group]:
        return []
    model = recipe(bucket)
    rows, terms = GroupRows.of(model, group), terms_of(model)
    levels = np.unique(rows.codes(terms[0]))
    codes = np.searchsorted(levels, terms[0].codes)
    return [function(_Bucket(make(rows, [replace(term, count=len(levels), codes=codes) for term in terms]), levels))]


def _sums(outer: Floats, bucket: _Bucket) -> Floats:
    return bucket.integral.sums(outer)


def _information(outer: Floats, bucket: _Bucket) -> Floats:
    return bucket.integral.information(outer)


def _start(bucket: _Bucket) -> Floats:
    return bucket.integral.start()


def _conditional(outer: Floats, bucket: _Bucket) -> tuple[Ints, Conditional, Floats]:
    return bucket.levels, bucket.integral.conditional(outer), bucket.integral.information(outer)
