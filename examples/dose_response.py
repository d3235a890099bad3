"""A dose-response curve whose noise grows with the dose."""

import simulated

import thetahat as th

assay = simulated.assay()

curve = th.fit(
    assay,
    "normal",
    formula={"mean": "od ~ top / (1 + (ec50 / dose) ** h)", "sd": "~ dose"},
    start={"top": 2, "ec50": 4, "h": 1},
)
band = curve.predict({"dose": [5]}).quantile([0.025, 0.975])[0]

print(curve, end="\n\n")
print(f"The truth: {simulated.CURVE}")
print(f"95% of new readings at dose 5: {band.round(3)}")
print(f"The truth:                     {simulated.response(5).quantile([0.025, 0.975]).round(3)}")
