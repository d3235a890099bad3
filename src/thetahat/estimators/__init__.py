"""The ways to estimate a model, and the ordered list from which one is chosen."""
