"""Intervals and p-values from an estimate and its standard error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.inference import targets
from thetahat.inference.intervals.questions import Question, as_table
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates, Status

NORMAL_DF = 1e15  # SciPy's Student t takes no infinite degrees of freedom


class Pivot(NamedTuple):
    """For each quantity, (estimate − truth)/error follows Student's t."""

    estimate: np.ndarray
    error: np.ndarray
    df: np.ndarray | float = NORMAL_DF
    is_positive: np.ndarray | bool = False  # where that holds of the logarithms instead

    def bounds(self, p: np.ndarray) -> np.ndarray:
        """Return the values that the truth is below with the probabilities `p`, which is a column."""
        reach = scipy.special.stdtrit(self.df, p) * self.error
        return np.where(self.is_positive, self.estimate * np.exp(reach / self.estimate), self.estimate + reach)

    def pvalues(self) -> np.ndarray:
        """Return the two-sided p-values of 0."""
        return 2 * scipy.special.stdtr(self.df, -abs(self.estimate) / self.error)


def wald(problem: Problem, fitted: Estimates, question: Question) -> Pivot:
    """Return the estimates with their standard errors, which for a function come from the delta method."""
    if question.function is None:
        own = question.groups, question.places(fitted)
        return Pivot(as_table(fitted.params)[own], as_table(fitted.se)[own])
    steps = directions(fitted, question)
    values = moved(problem, fitted, question, np.concatenate([0 * steps[:1], steps, -steps]))
    ahead, behind = np.split(values[1:], 2)
    return Pivot(values[0], np.linalg.norm(ahead - behind, axis=0) / (2 * targets.STEP))


def directions(fitted: Estimates, question: Question) -> np.ndarray:
    """Return uncorrelated moves of `targets.STEP` standard errors, as (directions, groups asked about, parameters)."""
    groups = np.unique(question.groups)
    steps = targets.Target(groups, 0, np.add).steps(fitted.cov(groups))
    return (steps * (as_table(fitted.se)[groups] != 0)[:, None]).swapaxes(0, 1)


def moved(problem: Problem, fitted: Estimates, question: Question, steps: np.ndarray) -> np.ndarray:
    """Return the quantities after each of the `steps` from the estimates, as (steps, quantities)."""
    groups, which = np.unique(question.groups, return_inverse=True)
    table = (as_table(fitted.params)[groups] + steps).reshape(-1, len(fitted.params))
    status = np.where(np.isfinite(table).all(axis=1), Status.CONVERGED, Status.BOUNDARY + 1)
    params = dict(zip(fitted.params, table.T, strict=True))
    nearby = replace(fitted, params=params, status=status, limits=[], uncorrected=None)
    return question.read(problem, nearby, np.arange(0, len(table), len(groups))[:, None] + which)
