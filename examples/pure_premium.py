"""The expected yearly cost of a policy, by age and by each of 300 districts, from costs that are mostly 0."""

import simulated

import thetahat as th

costs, quotes = simulated.costs(), simulated.quotes()

fit = th.fit(costs, "tweedie", formula="cost ~ C(age) + C(district)", exposure="years")
premium = fit.distribution(quotes).mean()

print(f"{(costs.cost == 0).mean():.0%} of {len(costs):,} policies cost nothing.")
print(f"The power: {fit.params['power']:.3f} ± {fit.se['power']:.3f}. The truth: {simulated.POWER}", end="\n\n")
print(quotes.assign(premium=premium.round(), truth=simulated.premium(quotes).round()))
