"""Intervals and predictions from peaks over a threshold. About one value in ten is a peak."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import Cell, missed

SHARE, THRESHOLD = 0.1, 50.0


def fitted(shape, rows, rng, repeats):
    """Return the fits of many samples, and the true level that has a given chance of being exceeded."""
    excess = th.generalized_pareto(shape, 2.0)
    is_peak = rng.random(rows * repeats) < SHARE
    values = THRESHOLD + np.where(is_peak, excess.sample(rows * repeats, rng), -1)
    fits = th.fit(values, "generalized_pareto", threshold=THRESHOLD, by=np.repeat(np.arange(repeats), rows))
    return fits, lambda chance: THRESHOLD + excess.quantile(1 - chance / SHARE)


def intervals(shape, rows, rng, repeats):
    fits, level = fitted(shape, rows, rng, repeats)
    errors = {"shape": missed(fits.interval("shape"), shape, fits.status)}
    errors["share"] = missed(fits.interval("share"), SHARE, fits.status)
    for period in (25, 5000):  # at the first, most of the uncertainty is the share's
        found = fits.interval(lambda d, period=period: d.return_level(period))
        errors[f"return_level({period})"] = missed(found, level(1 / period), fits.status)
    return errors


def predictions(shape, rows, rng, repeats):
    """The true chance of exceeding each predictive quantile, scaled so that its mean should be 5%."""
    fits, _ = fitted(shape, rows, rng, repeats)
    predictive, excess = fits.predict(), th.generalized_pareto(shape, 2.0)
    return {
        f"above quantile({1 - chance})": 0.05 / chance * SHARE * excess.sf(predictive.quantile(1 - chance) - THRESHOLD)
        for chance in (0.02, 0.001)
    }


def cells():
    for shape, rows in [(0.2, 300), (0.2, 1000), (-0.1, 1000)]:
        subject = f"peaks over a threshold with the shape {shape}"
        yield Cell("Intervals", subject, rows, 2000, partial(intervals, shape, rows))
        yield Cell("Predictions", subject, rows, 400, partial(predictions, shape, rows))
