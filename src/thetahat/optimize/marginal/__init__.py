"""Maximizes a marginal likelihood, whose evaluations are few and dear, and gives the verdict on it."""
