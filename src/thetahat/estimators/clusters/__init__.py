"""Mixtures of normals and of t's, in any dimension, by EM and Newton's method.

`expectation` and `model` are the two steps of EM, `ascent` repeats them, `search` looks for the best maximum from the
`starts`, and `fitting` and `errors` make the estimates. The rest of the library enters through `estimator`.
"""
