"""Priors, the mode under them, and posteriors."""
