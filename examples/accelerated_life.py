"""Life at 60 °C, from motors that were tested hotter. They come in lots, and fail by the seal or by the winding."""

import numpy as np
import simulated
from scipy.optimize import brentq

import thetahat as th

motors, use = simulated.motors(), {"celsius": 60}

# The causes compete: for each mode, a failure by the other is censored. The slope is the activation energy in eV.
ARRHENIUS = "hours ~ I(11605 / (celsius + 273.15))"
seal = th.fit(motors, "weibull", formula=ARRHENIUS, event="mode == 'seal'")
winding = th.fit(motors, "weibull", formula=f"{ARRHENIUS} + (1 | lot)", event="mode == 'winding'")

# Without a lot in `use`, the answers are for a motor from a new lot.
bounds = {}
for mode, fit in {"seal": seal, "winding": winding}.items():
    bounds[mode] = fit.interval(lambda d: d.quantile(0.1), side="lower", rows=use).low[0]
    print(fit, end="\n\n")
    print(f"By the {mode} alone, 10% fail by {fit.quantile(0.1, use)[0]:,.0f} hours,", end=" ")
    print(f"and with 95% confidence not before {bounds[mode]:,.0f}.\n")

# A motor runs for as long as it survives both.
by_seal, by_winding = seal.distribution(use), winding.distribution(use)
b10 = brentq(lambda hours: (by_seal.sf(hours) * by_winding.sf(hours))[0] - 0.9, 1, 1e6)

rng = np.random.default_rng(0)
true_lives = simulated.motor_lives(np.full(100_000, 60), rng.normal(size=100_000), rng)
print(f"By either, 10% fail by {b10:,.0f} hours. The truth: {true_lives.min(axis=1).quantile(0.1):,.0f}")
