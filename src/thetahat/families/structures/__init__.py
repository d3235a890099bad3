"""Covariance structures: the shapes that a covariance matrix can be held to, and how each is fitted to moments.

`parsing.parse_structure` makes one from its text. `base` has the interface, and `kinds` the structures themselves.
"""
