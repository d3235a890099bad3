"""The rates that are known to lie outside the band, with the reason. docs/calibration.md explains them."""

AT_A_LIMIT = "Too wide: thirty rows seldom rule out the family's limit, which leaves an end open."
ONE_DOMINATES = "Too wide: one cluster has half the treated rows, which leaves the jackknife two degrees of freedom."
WEAK_PRIOR = "Too narrow: the default prior allows large effects, and five rows a parameter overstate a small one."
FEW_FOLDS = "Too cautious: a fold of two rows in twenty costs the refit more than is allowed for."
GENTLE_CURVE = "Too wide: a band allows for bends that the rows cannot rule out, and this curve has few."
HIDDEN_PEAK = "Too narrow: thirty rows often miss the peak."
WIDE_RIDGE = "Too narrow: with twice as many columns as rows, the prior's sd is often learnt too low."
IDLE_SMOOTH = "Too cautious: the curve's covariance allows for bends that the rows cannot rule out."

EXCEPTIONS = {
    "Terms and contrasts: normal smooth, n = 100, s(z)": IDLE_SMOOTH,
    "Anomaly scores: pca(1), 6 columns, n = 20, p-value": FEW_FOLDS,
    "Anomaly scores: shrunk, 6 columns, n = 20, p-value": FEW_FOLDS,
    "Credible intervals: categorical regression, years, n = 40, idle term": WEAK_PRIOR,
    "Credible intervals: ordinal regression, years, n = 20, idle term": WEAK_PRIOR,
    "Intervals: normal regression in 20 clusters, n = 180, treated": ONE_DOMINATES,
    "Intervals: poisson regression in 20 clusters, n = 180, treated": ONE_DOMINATES,
    "Intervals: johnson_su, n = 30, b": AT_A_LIMIT,
    "Intervals: johnson_su, n = 30, scale": AT_A_LIMIT,
    "Intervals: lognormal3, n = 30, sdlog": "Too wide, for a cause that is not known.",
    "Smooths, ridge and lasso: normal, bump, n = 30, band": HIDDEN_PEAK,
    "Smooths, ridge and lasso: normal, slight bend, n = 30, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: normal, slight bend, n = 200, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: gamma, wave, n = 100, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: gamma, wave, n = 100, a row's mean": GENTLE_CURVE,
    "Smooths, ridge and lasso: censored weibull, wave, n = 100, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: censored weibull, wave, n = 100, a row's mean": GENTLE_CURVE,
    "Smooths, ridge and lasso: normal with a smooth sd, n = 200, the sd's band": GENTLE_CURVE,
    "Smooths, ridge and lasso: s(x, period=1), n = 100, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: s(x) + (1 | lot), n = 100, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: s(x) + (1 | lot), slight bend, n = 100, band": GENTLE_CURVE,
    "Smooths, ridge and lasso: ridge, normal with 100 columns, n = 50, slopes": WIDE_RIDGE,
}
