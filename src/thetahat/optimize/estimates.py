"""What an estimator returns: plain arrays, with one entry for each group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.likelihood import Likelihood
from thetahat.optimize.covariance import Covariance, NoCovariance
from thetahat.typing import Bools, Floats, Ints, Numbers, Objects

if TYPE_CHECKING:
    from thetahat.families.limits import Limit
    from thetahat.models.marginal.results import MarginalFit
    from thetahat.models.objective import Objective


class Status(IntEnum):
    """The verdict on one group's fit, from best to worst. Up to `BOUNDARY` the estimates can be used."""

    CONVERGED = 0
    BOUNDARY = 1
    NO_MAXIMUM = 2
    NOT_IDENTIFIED = 3
    NOT_CONVERGED = 4


STATUSES = np.array([status.name.lower() for status in Status])  # the words that users see, by `Status`
NO_ROWS = "No rows are left: each has a missing value or a weight of 0."


class ReachedLimit(NamedTuple):
    """A limiting family in which some groups have their highest likelihood."""

    limit: Limit
    groups: Bools  # a mask over all groups
    estimates: Estimates  # of the limiting family's own parameters


class Bias(NamedTuple):
    """The bias of order 1/n of each group's estimates. It is NaN in a group that has no correction."""

    of_coordinates: Floats  # (groups, k)
    cov: Floats  # (groups, k, k): of the coordinates, from the expected information
    of_parameters: Floats  # (groups, names)
    reasons: Objects  # why a group has no correction, or ""


@dataclass(slots=True)
class Estimates:
    """The estimates of every group, with their uncertainty and a verdict. The first axis of each array is the group."""

    status: Ints  # values of `Status`
    params: dict[str, Floats]
    se: Mapping[str, Floats]
    cov: Covariance
    loglik: Floats
    free: int  # the nominal number of parameters; see `degrees_of_freedom`
    messages: Objects | None = None  # why a group did not simply converge, or ""

    # Where an objective was searched: that objective, and each group's optimum in its coordinates.
    model: Objective | None = None
    points: Floats | None = None

    # After a correction for bias.
    uncorrected: Estimates | None = None  # the estimates that distributions use, if not these
    bias: Bias | None = None
    caveats: Objects | None = None  # why a group was not corrected, or ""

    priors: dict[str, object] | None = None  # of a posterior mode, as they are shown
    marginal: list[MarginalFit | None] | None = None  # for each group, where a prior was learnt
    limits: list[ReachedLimit] = field(default_factory=list)
    unestimated: Floats | None = None  # how many of the `free` parameters were not really estimated; None means 0
    pair_share: Floats | None = None  # under a structure with gaps: the share of the rows that a pair of columns has
    estimator: str = ""  # the name of the estimator that gave them

    @classmethod
    def of_values(cls, status: Ints, params: dict[str, Floats], model: Objective | None = None) -> Estimates:
        """Return estimates with just what a distribution needs: no errors, covariance or log-likelihood."""
        return cls(status, params, {}, NoCovariance(), np.empty(0), 0, model=model)

    @property
    def likelihood(self) -> Likelihood:
        """The `model`, for a caller who knows that it is a sum over rows."""
        assert isinstance(self.model, Likelihood)
        return self.model

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """The number of parameters that each group really estimated, which is what AIC and tests must count.

        A collinear column, a level without rows, or a coefficient that a penalty holds at 0 does not count. One that
        a penalty shrinks counts as a fraction.
        """
        nominal = np.full(len(self.status), self.free)
        return nominal if self.unestimated is None else nominal - self.unestimated

    def discount(self, groups: Ints | Bools | int, counts: Numbers | Ints) -> None:
        """Record how many of the `free` parameters these groups did not estimate."""
        if self.unestimated is None:
            self.unestimated = np.zeros(len(self.status))
        self.unestimated[groups] = counts

    def mark(self, groups: Ints | Bools | int, status: Status | Ints, message: str | np.ndarray) -> None:
        """Give these groups a status and the message that explains it: one for all, or one each."""
        if self.messages is None:
            self.messages = np.full(len(self.status), "", object)
        self.status[groups] = status
        self.messages[groups] = message
