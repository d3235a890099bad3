"""Prints the tables of docs/small-samples.md, from simulation."""

from scipy import optimize

import thetahat as th

WEIBULL = th.weibull(2, 1)
# Uniform censoring times, up to the one that censors 30%
STOP = optimize.brentq(
    lambda top: WEIBULL.given(below=top).mean() * WEIBULL.cdf(top) / top + WEIBULL.sf(top) - 0.3, 1, 9
)
CENSORED = {"n": 20, "censoring": th.uniform(0, STOP)}


def rows(distribution, quantity, n=10, **options):
    quantiles = [float(quantity[9:-1])] if quantity.startswith("quantile") else []
    found = th.study(distribution, n, quantiles=quantiles, **options).rows
    label = f"{distribution!r} | {quantity} | {n}{', 30% censored' * ('censoring' in options)}"
    return label, [row for row in found if row["quantity"] == quantity]


print("| Truth | Quantity | n | Bias of the maximum | With `debias` |\n|---|---|---|--:|--:|")
for distribution, quantity, options in [
    (th.gamma(2, 3), "shape", {}),
    (WEIBULL, "shape", {}),
    (th.inverse_gaussian(1, 3), "shape", {}),
    (th.beta(2, 5), "a", {}),
    (th.beta(2, 5), "b", {}),
    (th.gumbel(0, 1), "scale", {}),
    (WEIBULL, "shape", CENSORED),
    *((d, f"quantile({p})", {}) for d in (th.gamma(2, 3), WEIBULL) for p in (0.1, 0.99)),
]:
    label, found = rows(distribution, quantity, repeats=100_000, intervals=0, **options)
    print(f"| {label} |", *(f"{row['bias'] / row['truth']:+.1%} |" for row in found), flush=True)

print("\n| Truth | Quantity | n | Default: above, below | Wald: above, below |\n|---|---|---|--:|--:|")
for distribution, quantity, options in [
    (th.gamma(2, 3), "shape", {}),
    (WEIBULL, "quantile(0.1)", {}),
    (th.gumbel(0, 1), "quantile(0.99)", {}),
    (WEIBULL, "quantile(0.1)", CENSORED),
    (th.gev(0.1, 0, 1), "quantile(0.99)", {"n": 50}),
]:
    both = [rows(distribution, quantity, repeats=10_000, intervals=10_000, method=m, **options) for m in (None, "wald")]
    print(
        f"| {both[0][0]} |",
        *(f"{row['interval_above']:.2%}, {row['interval_below']:.2%} |" for _, (row, *_) in both),
        flush=True,
    )
