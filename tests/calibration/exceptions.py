"""The rates that are known to lie outside the band, with the reason. docs/calibration.md explains them."""

EXCEPTIONS = {}
