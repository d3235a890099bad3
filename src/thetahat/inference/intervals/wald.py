"""Wald's intervals and p-values, from an estimate and its standard error."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.inference import targets
from thetahat.inference.intervals.questions import Question, as_table
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Numbers

if TYPE_CHECKING:
    from thetahat.models.problem import Problem

NORMAL_DF = 1e15  # SciPy's Student t takes no infinite degrees of freedom


class Pivot(NamedTuple):
    """For each quantity, (estimate − truth)/error follows Student's t."""

    estimate: Floats
    error: Floats
    df: Numbers = NORMAL_DF
    on_log_scale: Bools | bool = False  # where that holds of the logarithms instead

    def bounds(self, p: Floats) -> Floats:
        """Return the values that the truth is below with the probabilities `p`, which is a column."""
        margin = scipy.special.stdtrit(self.df, p) * self.error
        return np.where(self.on_log_scale, self.estimate * np.exp(margin / self.estimate), self.estimate + margin)

    def pvalues(self) -> Floats:
        """Return the two-sided p-values of each quantity's being 0."""
        return 2 * scipy.special.stdtr(self.df, -abs(self.estimate) / self.error)


def wald(problem: Problem, fitted: Estimates, question: Question) -> Pivot:
    """Return the estimates with their standard errors, which for a function come from the delta method."""
    if question.function is None:
        return Pivot(question.value(problem, fitted), question.errors(fitted))
    steps = parameter_steps(fitted, question)
    values = after_steps(problem, fitted, question, np.concatenate([0 * steps[:1], steps, -steps]))
    ahead, behind = np.split(values[1:], 2)
    return Pivot(values[0], np.linalg.norm(ahead - behind, axis=0) / (2 * targets.STEP))


def parameter_steps(fitted: Estimates, question: Question) -> Floats:
    """Return uncorrelated moves of `targets.STEP` standard errors, as (directions, groups asked about, parameters)."""
    groups = np.unique(question.groups)
    is_free = as_table(fitted.se)[groups] != 0
    return (targets.uncorrelated_steps(fitted.cov(groups)) * is_free[:, None]).swapaxes(0, 1)


def after_steps(problem: Problem, fitted: Estimates, question: Question, steps: Floats) -> Floats:
    """Return the quantities after each of the `steps` from the estimates, as (steps, quantities)."""
    groups, which = np.unique(question.groups, return_inverse=True)
    table = (as_table(fitted.params)[groups] + steps).reshape(-1, len(fitted.params))
    status = np.where(np.isfinite(table).all(axis=1), Status.CONVERGED, Status.NO_MAXIMUM)
    params = dict(zip(fitted.params, table.T, strict=True))
    moved = replace(fitted, params=params, status=status, limits=[], uncorrected=None)
    first_of_step = np.arange(0, len(table), len(groups))
    return question.read(problem, moved, first_of_step[:, None] + which)
