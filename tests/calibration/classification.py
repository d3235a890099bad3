"""Softmax and ordinal regressions: their intervals, p-values and posteriors."""

from functools import partial

import numpy as np
from scipy.special import softmax

import thetahat as th
from calibration.cells import SLOPE, USABLE, Cell, covariates, missed, rejected
from calibration.pvalues import pvalues_of_fit, tested

CUTS = (-1.0, 0.0, 1.2)
FEWEST_ROWS = {"categorical": 40, "ordinal": 20}
PREDICTORS = {"categorical": "p[2]", "ordinal": "loc"}  # each has the slope SLOPE in x


def truth_at(family, x):
    if family == "ordinal":
        return th.ordinal(SLOPE * x, CUTS)
    return th.categorical(softmax(np.column_stack([0 * x, 0.3 - 2 * SLOPE * x, SLOPE * x]), axis=1))


def regressions(family, design, rows, repeats, rng):
    """Return the arguments that fit many regressions in one call, as groups."""
    columns, right, _ = covariates(design, rows)
    table = {name: np.tile(column, repeats) for name, column in columns.items()}
    table["y"] = truth_at(family, columns["x"]).sample(repeats, rng).ravel()
    table["sample"] = np.repeat(np.arange(repeats), rows)
    return {"data": table, "family": family, "formula": f"y ~ {right}", "by": "sample"}


def of_intervals(verb, family, design, rows, rng, repeats):
    results = verb(**regressions(family, design, rows, repeats, rng))
    (columns, _, idle), predictor = covariates(design, rows), PREDICTORS[family]
    truths = {"slope": (f"{predictor}:x", SLOPE), "idle term": (f"{predictor}:{idle}", 0)}
    misses = {title: missed(results.interval(name), value, results.status) for title, (name, value) in truths.items()}
    first = {name: np.repeat(column[:1], repeats) for name, column in columns.items()} | {"sample": results.keys()}
    interval = results.interval(lambda d: d.pdf(1), rows=first)
    misses["one probability"] = missed(interval, truth_at(family, columns["x"]).pdf(1)[0], results.status)
    return misses


def of_terms(family, design, rows, rng, repeats):
    arguments = regressions(family, design, rows, repeats, rng)
    return {"idle terms": tested(th.fit(**arguments), th.fit(**arguments | {"formula": "y ~ x"}))}


def of_fit(family, rows, rng, repeats):
    return {"p-value": rejected(list(pvalues_of_fit(th.fit(**regressions(family, "years", rows, repeats, rng)))))}


def of_rare_labels(family, rows, rng, repeats):
    """The true chance that a new label gets a p-value of 5% or less, at the rows' own covariates."""
    arguments = regressions(family, "years", rows, repeats, rng)
    posteriors, (columns, _, _) = th.posterior(**arguments), covariates("years", rows)
    predicted = posteriors.predict(arguments["data"]).p.reshape(repeats, rows, -1)
    true = truth_at(family, columns["x"]).p
    pvalues = (predicted[..., None, :] * (predicted[..., None, :] <= predicted[..., None])).sum(axis=-1)
    alarms = (true * (pvalues <= 0.05)).sum(axis=-1).mean(axis=-1)
    return {"p-value": alarms[np.isin(posteriors.status, USABLE)]}


def cells():
    for family, fewest in FEWEST_ROWS.items():
        for design, rows in (("years", fewest), ("skewed", fewest), ("interacting", 2 * fewest), ("skewed", 1000)):
            setting, subject = (family, design, rows), f"{family} regression, {design}"
            simulate, is_quick = partial(of_intervals, th.fit, *setting), (family, design) == ("ordinal", "years")
            yield Cell("Intervals, regressions", subject, rows, 1000 if rows < 80 else 400, simulate, True, is_quick)
            yield Cell("Nested fits", subject, rows, 1000, partial(of_terms, *setting), True)
        subject = f"{family} regression, years"
        simulate = partial(of_intervals, th.posterior, family, "years", fewest)
        yield Cell("Credible intervals", subject, fewest, 300, simulate, True)
        yield Cell("Goodness of fit", subject, 2 * fewest, 300, partial(of_fit, family, 2 * fewest), True)
        yield Cell("Anomaly scores", subject, fewest, 100, partial(of_rare_labels, family, fewest), True)
