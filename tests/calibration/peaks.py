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


def rounded_intervals(rows, rng, repeats):
    """The values are whole numbers, as the threshold is, and a step is a third of the tail's scale."""
    excess, start = th.generalized_pareto(0.15, 3.0), THRESHOLD - 1
    values = np.round(np.where(rng.random(rows * repeats) < SHARE, start + excess.sample(rows * repeats, rng), 0))
    fits = th.fit(values, "generalized_pareto", threshold=THRESHOLD, by=np.repeat(np.arange(repeats), rows))
    level = start + excess.quantile(1 - 1 / (5000 * SHARE))
    return {
        "shape": missed(fits.interval("shape"), 0.15, fits.status),
        "return_level(5000)": missed(fits.interval(lambda d: d.return_level(5000)), level, fits.status),
    }


def predictions(shape, rows, rng, repeats):
    """The true chance of exceeding each predictive quantile, scaled so that its mean should be 5%."""
    fits, _ = fitted(shape, rows, rng, repeats)
    predictive, excess = fits.predict(), th.generalized_pareto(shape, 2.0)
    return {
        f"above quantile({1 - chance})": 0.05 / chance * SHARE * excess.sf(predictive.quantile(1 - chance) - THRESHOLD)
        for chance in (0.02, 0.001)
    }


def cells():
    yield Cell("Intervals", "rounded peaks over a threshold", 2000, 1000, partial(rounded_intervals, 2000))
    for shape, rows in [(0.2, 300), (0.2, 1000), (-0.1, 1000)]:
        subject = f"peaks over a threshold with the shape {shape}"
        yield Cell("Intervals", subject, rows, 2000, partial(intervals, shape, rows))
        yield Cell("Predictions", subject, rows, 400, partial(predictions, shape, rows))
