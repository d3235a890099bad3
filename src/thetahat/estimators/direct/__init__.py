"""Estimates that need no search, or that are found in matrix form: the Gaussian and the vector families."""
