"""Fits smooths, and ridge and lasso priors, with their strengths learnt, where there are no random effects.

All that is needed of the rows is the log-likelihood's gradient and Hessian, which `quadratic` holds. On that `ridge`
or `lasso` chooses the strengths and the coefficients, and `ascent` repeats this until they settle. A Gaussian needs one
pass over its rows, and any other family one for each Newton step. `search` judges one group, and `fitting`
records them all. The "nuisances" are the parameters without a formula, such as a dispersion. The "flat" coordinates are
the coefficients without a learnt prior.
"""
