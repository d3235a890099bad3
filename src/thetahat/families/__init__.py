"""Families of distributions, and the distributions that they make."""
