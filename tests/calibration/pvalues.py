"""P-values of nested fits and of goodness of fit, and the noise in a KL divergence."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import (
    USABLE,
    Cell,
    censored,
    described,
    one_by_one,
    regression_grid,
    regressions,
    rejected,
    samples,
    truths,
)


def tested(large, small):
    is_usable = np.isin(large.status, USABLE) & np.isin(small.status, USABLE)
    return rejected(large.likelihood_ratio(small).pvalue)[is_usable]


def of_terms(family, design, rows, is_censored, rng, repeats):
    arguments, _ = regressions(family, design, rows, repeats, rng, is_censored)
    return {"idle terms": tested(th.fit(**arguments), th.fit(**arguments | {"formula": "y ~ x"}))}


def of_families(truth, larger, rows, rng, repeats):
    arguments = samples(truth, rows, repeats, rng)
    return {"family": tested(th.fit(**arguments | {"family": larger}), th.fit(**arguments))}


def pvalues_of_fit(fits):
    """Yield the p-values that are stated. Where few refits have an estimate, the test refuses and says so."""
    for _, fit in fits.items():
        if fit.status not in USABLE:
            continue
        try:
            yield fit.goodness_of_fit(39).pvalue
        except th.DataError as error:
            if "too few for a p-value" not in str(error):
                raise


def of_fit(truth, rows, is_censored, rng, repeats):
    arguments = samples(truth, rows, repeats, rng)
    if is_censored:
        arguments["data"], arguments["event"] = censored(arguments["data"], rng)
    return {"p-value": rejected(list(pvalues_of_fit(th.fit(**arguments))))}


def of_regression_fit(family, design, rows, is_censored, rng, repeats):
    fits = th.fit(**regressions(family, design, rows, repeats, rng, is_censored)[0])
    return {"p-value": rejected(list(pvalues_of_fit(fits)))}


def of_rounded_fit(rows, rng):
    centimetres = np.round(np.round(rng.normal(68, 3, rows)) * 2.54, 1)
    return {"p-value": rejected(th.fit(centimetres).goodness_of_fit(39).pvalue)}


def of_drift(truth, rows, rng):
    first, second = (th.fit(truth.sample(rows, rng), truth.family) for _ in range(2))
    return {"kl_noise": th.kl(first, second) > th.kl_noise(first, second)}


def cells():
    for family, design, rows, is_censored in regression_grid():
        setting, subject = (family, design, rows, is_censored), described(family, design, is_censored)
        is_discrete, is_quick = getattr(th, family).support.whole, (family, design) == ("gamma", "many levels")
        repeats = 100 if family == "negative_binomial" else 1000 if rows < 80 else 400
        yield Cell("Nested fits", subject, rows, repeats, partial(of_terms, *setting), is_discrete, is_quick)
        if design == "interacting" and rows < 100:
            yield Cell("Goodness of fit", subject, rows, 300, partial(of_regression_fit, *setting), is_discrete)
    for truth, larger in ((th.exponential(2), "weibull"), (th.poisson(4), "negative_binomial")):
        subject = f"{truth.family.name} within {larger}"
        yield Cell("Nested fits", subject, 10, 400, partial(of_families, truth, larger, 10), truth.discrete)
    for truth, fewest in truths():
        family, repeats = truth.family, 300 if truth.family.single_peak else 60
        if family.name != "bernoulli":  # it matches any frequencies
            simulate, is_quick = partial(of_fit, truth, fewest, False), family.name == "gamma"
            yield Cell("Goodness of fit", family.name, fewest, repeats, simulate, truth.discrete, is_quick)
    for rows in (20, 1000):
        yield Cell("Goodness of fit", "censored weibull", rows, 400, partial(of_fit, th.weibull(2, 1), rows, True))
    yield Cell("Goodness of fit", "inches as centimetres", 500, 400, one_by_one(partial(of_rounded_fit, 500)))
    for truth, rows in ((th.normal(0, 1), 10), (th.gamma(2, 3), 10), (th.normal(0, 1), 1000)):
        yield Cell("Noise in KL", truth.family.name, rows, 400, one_by_one(partial(of_drift, truth, rows)))
