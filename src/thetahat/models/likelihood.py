"""The models that are a log-likelihood summed over rows."""

from thetahat.models.plain import PlainModel
from thetahat.models.regression import RegressionModel

Likelihood = PlainModel | RegressionModel
