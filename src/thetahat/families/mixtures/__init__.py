"""Finite mixtures: families that are made of other families."""
