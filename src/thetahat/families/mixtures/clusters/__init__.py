"""Mixtures of multivariate normals and of multivariate t's: the family, its distributions, and their p-values."""
