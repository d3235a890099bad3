"""Sensor monitoring: anomalies, drift and a daily update."""

import contextlib
import tempfile

import simulated

import thetahat as th

june, july, today, sensors = simulated.june(), simulated.july(), simulated.today(), simulated.SENSORS

normal = th.fit(june, "multivariate_normal", y=sensors, missing="use")
pvalues = normal.predict().pvalue(today)
print(f"Hours with p < 0.001: {today.index[pvalues < 0.001].tolist()}. The truth: {simulated.FAULTY_HOUR}")

drift = th.kl(th.fit(july, "multivariate_normal", y=sensors, missing="use"), normal)
print(f"Drift since June: {drift:.3f} nats. The truth: {th.kl(simulated.JULY, simulated.JUNE):.3f}")

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    normal.save("state.json")
    th.load("state.json").update(today).save("state.json")
    updated = th.load("state.json")
print(f"The saved fit had {normal.n} hours, and now has {updated.n}.")
