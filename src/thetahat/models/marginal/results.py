"""What a marginal likelihood's estimator adds to the estimates, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.marginal.split import Split


class Method(StrEnum):
    """How the effects were integrated out."""

    EXACT = "exact"  # the response is Gaussian
    QUADRATURE = "quadrature"  # adaptive Gauss-Hermite
    LAPLACE = "laplace"


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """One grouped term's effects, in the units of its columns and its linear predictor.

    Given the data and the m reported parameters, a level's effects are about normal, with the mean
    `modes` + `slopes`·(parameters − estimates) and `covariances`. A level without rows has its prior.
    """

    modes: Floats  # (levels, q)
    covariances: Floats  # (levels, q, q)
    slopes: Floats  # (levels, q, m), in the order of `Estimates.params`
    root: Floats  # (q, q): root·rootᵀ is the prior's covariance


class JointPrecision(NamedTuple):
    """One triangle of the precision matrix of all grouped terms' standard normal effects, as its entries.

    Effects are numbered by term, then by effect, then by level. Times a term's `root` they are its own.
    """

    rows: Ints
    columns: Ints
    values: Floats


class Optimum(NamedTuple):
    """Where the search ended, from which the objective can be made again while the rows are there."""

    split: Split
    outer: Floats


@dataclass(frozen=True, eq=False)
class MarginalFit:
    """What one group's fit has beyond its estimates. `Estimates.marginal` has one for each group with a maximum."""

    method: Method
    nodes: int  # of the quadrature, and otherwise 1
    is_restricted: bool  # whether the spreads are REML's
    criterion: float  # what was maximized: the marginal log-likelihood, or the restricted one
    conditional_loglik: float  # of the rows alone, with all effects at their modes
    edf: Floats  # the effective degrees of freedom of each grouped term, and then of each penalty's penalised part
    effects: tuple[LevelEffects, ...] = ()  # of each grouped term
    precision: JointPrecision | None = None  # if there are several; see `joint.effect_covariances`
    optimum: Optimum | None = None  # a loaded fit has none
    prior_scales: Floats | None = None  # of each penalty, where they are not among the parameters
    for_predictions: tuple[Floats, Floats] | None = None  # the parameters and their covariance, if not the reported
