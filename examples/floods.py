"""The 100-year flood, with an honest interval."""

import simulated

import thetahat as th

floods = simulated.floods()

best = th.compare(floods, ["gev", "gumbel", "lognormal", "gamma3"], y="flow", quantiles=[0.99]).best
low, high = best.interval(lambda d: d.quantile(0.99))

# That interval takes the best family as known. The comparison's allows for the choice.
wide = th.compare(floods, ["gev", "gumbel", "lognormal", "gamma3"], y="flow").interval(lambda d: d.quantile(0.99))
gev = th.fit(floods, "gev")
gev_low, gev_high = gev.interval(lambda d: d.quantile(0.99))

print(best, end="\n\n")
print(f"100-year flood: {best.quantile(0.99):.0f}, with the 95% interval {low:.0f} to {high:.0f}")
print(f"By the GEV:     {gev.quantile(0.99):.0f}, with the 95% interval {gev_low:.0f} to {gev_high:.0f}")
print(f"Over all the close families, {wide.low:.0f} to {wide.high:.0f}")
print(f"The truth:      {simulated.FLOW.quantile(0.99):.0f}, from {simulated.FLOW}")
