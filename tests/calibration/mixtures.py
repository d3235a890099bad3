"""Mixtures of one number: their intervals, their predictions, and the test of how many components there are."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import USABLE, Cell, censored, missed, rejected, samples
from calibration.pvalues import of_fit

NORMALS = th.mixture("normal", 2)(0.35, 0, 1, 0.65, 5, 1.5)
LIFETIMES = th.mixture("weibull", 2)(0.25, 1, 5, 0.75, 5, 100)
COUNTS = th.mixture("poisson", 2)(0.4, 1.5, 0.6, 9)


def of_intervals(truth, rows, is_censored, rng, repeats):
    arguments = samples(truth, rows, repeats, rng)
    if is_censored:
        arguments["data"], arguments["event"] = censored(arguments["data"], rng, 0.2)
    fits = th.fit(**arguments)
    found = {name: missed(fits.interval(name), value, fits.status) for name, value in truth.params.items()}
    return found | {"mean": missed(fits.interval(lambda d: d.mean()), truth.mean(), fits.status)}


def of_predictions(truth, family, rows, rng, repeats):
    fits = th.fit(**samples(truth, rows, repeats, rng) | {"family": family})
    low, high = np.moveaxis(fits.predict().quantile([0.025, 0.975]), -1, 0)
    return {"new value": (truth.cdf(low) + truth.sf(high))[np.isin(fits.status, USABLE)]}


def of_components(truth, larger, rows, rng, repeats):
    arguments = samples(truth, rows, repeats, rng)
    large, small = th.fit(**arguments | {"family": larger}), th.fit(**arguments)
    return {"components": rejected(large.likelihood_ratio(small).pvalue)[np.isin(large.status, USABLE)]}


def cells():
    for truth, rows, is_censored in ((NORMALS, 100, False), (NORMALS, 1000, False), (LIFETIMES, 150, True)):
        subject = f"{'censored ' * is_censored}{truth.family.name}"
        yield Cell("Intervals", subject, rows, 600, partial(of_intervals, truth, rows, is_censored))
    yield Cell("Intervals", COUNTS.family.name, 60, 600, partial(of_intervals, COUNTS, 60, False), True)
    for family, rows in ((NORMALS.family, 20), (NORMALS.family, 100), (th.mixture("normal", 3), 100)):
        subject = family.name if family is NORMALS.family else f"{family.name} for two components"
        yield Cell("Predictive intervals", subject, rows, 60, partial(of_predictions, NORMALS, family, rows))
    yield Cell("Goodness of fit", NORMALS.family.name, 60, 200, partial(of_fit, NORMALS, 60, False))
    for truth, larger in ((th.normal(0, 1), NORMALS.family), (th.poisson(4), COUNTS.family)):
        subject = f"{truth.family.name} within {larger.name}"
        yield Cell("Nested fits", subject, 40, 200, partial(of_components, truth, larger, 40), truth.discrete)
