"""Claim sizes above a deductible and capped at a limit, and claim counts per year insured."""

import simulated

import thetahat as th

claims, policies, renewals = simulated.claims(), simulated.policies(), simulated.renewals()

sizes = th.compare(claims, y="loss", event="below_limit", truncate=("deductible", None), quantiles=[0.995])

print(sizes, end="\n\n")
print(f"The 1-in-200 loss: {sizes.best.quantile(0.995):,.0f}, from {sizes.best.distribution()}")
print(f"The truth:         {simulated.LOSS.quantile(0.995):,.0f}, from {simulated.LOSS}", end="\n\n")

counts = th.fit(policies, "negative_binomial", formula="claims ~ C(age)", exposure="years")
expected = counts.distribution(renewals).mean()

print(renewals.assign(expected_claims=expected.round(3), truth=renewals.age.map(simulated.CLAIM_RATE)))
