"""B10 life, by which a tenth have failed, from 15 units, some still running."""

import simulated

import thetahat as th

units = simulated.units()


def b10(d):
    return d.quantile(0.1)


life = th.fit(units, "weibull", y="hours", event="failed", debias=True)
bound = life.interval(b10, side="lower")

# Earlier designs suggest a shape between 2 and 8.
informed = th.posterior(units, "weibull", y="hours", event="failed", prior={"shape": th.lognormal(1.4, 0.35)})
informed_bound = informed.interval(b10, side="lower")

print(life, end="\n\n")
print(f"Shape: {life.params['shape']:.2f}. The truth: {simulated.LIFE.params['shape']}")
print(f"B10:   {life.quantile(0.1):.0f} hours. The truth: {b10(simulated.LIFE):.0f}")
print(f"At 95%, B10 is above {bound.low:.0f} hours, or with the prior above {informed_bound.low:.0f}.")
