"""A test of each term of a regression's formulas.

A term is tested after all the others, but without the interactions that contain it. These are the "type II" tests,
which depend neither on the terms' order, nor on a factor's baseline, nor on a covariate's origin.
"""
