"""An A/B test: how much more often a new page sells, and whether that differs by device."""

import simulated

import thetahat as th

visits = simulated.visits()

arms = th.fit(visits, "bernoulli", y="bought", by="page")
gain = arms.contrast({"new": 1, "old": -1}, "p")
lift = arms.contrast({"new": 1, "old": -1}, "p", ratio=True)
print(f"The new page adds {gain.estimate:.2%} ({gain.low:.2%} to {gain.high:.2%}), p = {gain.pvalue():.2g}.")
print(f"That is {lift.estimate:.2f} times the sales ({lift.low:.2f} to {lift.high:.2f}).")

by_device = th.fit(visits, "bernoulli", formula="bought ~ page * device")
print(by_device.term_tests())

adjusted = th.fit(visits, "bernoulli", formula='bought ~ C(page, levels=["old", "new"]) + device')
ratios = adjusted.to_frame(exponentiate=True)
print(ratios.round(3).to_string())
print(f"The truth: an odds ratio of {simulated.ODDS_RATIO} on every device.")
