"""The old home of `estimators.posteriors`."""

from thetahat.estimators.posteriors import is_quick, may_be_conjugate, parameter_posterior, prior_of

__all__ = ["is_quick", "may_be_conjugate", "parameter_posterior", "prior_of"]
