"""The rates that are known to lie outside the band, with the reason. docs/calibration.md explains them."""

AT_A_LIMIT = "Too wide: thirty rows seldom rule out the family's limit, which leaves an end open."

EXCEPTIONS = {
    "Intervals: johnson_su, n = 30, b": AT_A_LIMIT,
    "Intervals: johnson_su, n = 30, scale": AT_A_LIMIT,
    "Intervals: lognormal3, n = 30, sdlog": "Too wide, for a cause that is not known.",
}
