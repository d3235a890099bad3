"""The marginal likelihood of a regression in which some coefficients have a Gaussian prior with a learnt spread."""
