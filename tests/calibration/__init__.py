"""Simulates each kind of probability that thetahat states. `make calibrate` runs it."""
