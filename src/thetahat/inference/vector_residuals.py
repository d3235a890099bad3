"""The residuals of a regression with several responses."""

import numpy as np

from thetahat.estimators import predictions
from thetahat.families.elliptical import Elliptical
from thetahat.models.moments import responses
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Estimates
from thetahat.typing import Floats, GroupIndex


def standardized_residuals(problem: Problem, estimates: Estimates, index: GroupIndex) -> Floats:
    """Return each response's residuals over its sd, as (rows, p). A missing response has NaN."""
    conditions, rows = predictions.own_rows(problem, index)
    fitted = predictions.distribution(problem, estimates, conditions)
    assert isinstance(fitted, Elliptical)
    return (np.column_stack(responses(rows)) - fitted.loc) / np.sqrt(fitted.scatter.diagonal(axis1=-2, axis2=-1))
