"""The models that are a log-likelihood summed over rows."""

from thetahat.model.plain import PlainModel
from thetahat.model.regression import RegressionModel

Likelihood = PlainModel | RegressionModel
