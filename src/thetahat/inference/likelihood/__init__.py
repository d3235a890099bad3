"""The searches and corrections behind likelihood intervals and tests.

These modules share a notation. ℓ is the log-likelihood and ℓ̂ its maximum. w = 2·(ℓ̂ − ℓ) is the likelihood-ratio
statistic and r = √w its root. ψ is the quantity of interest. A model has k free coordinates, and P problems are solved
at once. Coordinates are *whitened* if the maximum is their origin and a step of 1 is about a standard error. An array
of `sums` packs a value, a gradient and a Hessian, as `Objective.sums` does.
"""
