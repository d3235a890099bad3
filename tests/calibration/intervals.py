"""Confidence intervals: of parameters, quantiles and totals, printed ones, and those after a ranking."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import (
    SLOPE,
    USABLE,
    Cell,
    censored,
    covariates,
    described,
    missed,
    one_by_one,
    regression_grid,
    regressions,
    rejected,
    samples,
    truths,
)
from thetahat.families import catalog
from thetahat.families.domains import DomainKind, wrapped

QUICK = ("gamma", "weibull", "gev", "poisson")


def of_family(truth, rows, is_censored, rng, repeats):
    arguments = samples(truth, rows, repeats, rng)
    if is_censored:
        arguments["data"], arguments["event"] = censored(arguments["data"], rng)
    fits, misses = th.fit(**arguments), {}
    quantities = {name: (name, value) for name, value in truth.params.items()}
    quantities["quantile(0.9)"] = lambda d: d.quantile(0.9), truth.quantile(0.9)
    for name, (of, value) in quantities.items():
        if truth.family.support.circular and name != "kappa":  # on the turn that the estimate is on
            value = value + (
                fits.params["loc"] - wrapped(fits.params["loc"] - truth.params["loc"]) - truth.params["loc"]
            )
        misses[name] = missed(fits.interval(of), value, fits.status)
    return misses


def of_cured(rows, rng, repeats):
    truth = th.cured("weibull")(2, 1, 0.4)
    lives, stops = truth.sample(rows * repeats, rng), rng.uniform(0.5, 4, rows * repeats)
    fits = th.fit(np.minimum(lives, stops), truth.family, event=lives <= stops, by=np.repeat(np.arange(repeats), rows))
    misses = {name: missed(fits.interval(name), value, fits.status) for name, value in truth.params.items()}
    return misses | {"sf(1)": missed(fits.interval(lambda d: d.sf(1)), truth.sf(1), fits.status)}


def of_amounts(name, rows, rng, repeats):
    x = np.tile(covariates("skewed", rows)[0]["x"], repeats)
    mean = np.exp(SLOPE * x)
    truth = th.tweedie(mean, 2, 1.5) if name == "tweedie" else th.zero_adjusted("gamma")(2, mean / 2, 0.4)
    table = {"x": x, "y": truth.sample(seed=rng), "sample": np.repeat(np.arange(repeats), rows)}
    fits, last = th.fit(table, name, formula="y ~ x", by="sample"), [*truth.params][-1]
    return {
        "slope": missed(fits.interval("mean:x"), SLOPE, fits.status),
        last: missed(fits.interval(last), truth.params[last], fits.status),
    }


def vector_truth(family):
    values = {
        DomainKind.VECTOR: [1.0, -2.0, 0.5],
        DomainKind.COVARIANCE: [[1, 0.6, 0], [0.6, 4, -0.5], [0, -0.5, 0.25]],
        DomainKind.SCALAR: 5.0,
        DomainKind.POSITIVE_VECTOR: [2.0, 0.7, 5.0],
        DomainKind.SIMPLEX: [0.2, 0.3, 0.5],
    }
    return family(**{name: values[domain.kind] for name, domain in family.params.items()})


def of_vectors(truth, family, rows, rng, repeats):
    fits = th.fit(truth.sample(rows * repeats, rng), family, by=np.repeat(np.arange(repeats), rows))
    found = {name: missed(fits.interval(name), value, fits.status) for name, value in truth.params.items()}
    return {name: misses.reshape(len(misses), -1).mean(axis=1) for name, misses in found.items()}


def of_correlation(rows, rng):
    def correlation(d):
        return d.params["cov"][0, 1] / np.sqrt(d.params["cov"][0, 0] * d.params["cov"][1, 1])

    truth = vector_truth(th.multivariate_normal)
    fit = th.fit(truth.sample(rows, rng), "multivariate_normal")
    return {"correlation": missed(fit.interval(correlation), correlation(truth))}


def of_regression(family, design, rows, is_censored, rng, repeats):
    arguments, truth = regressions(family, design, rows, repeats, rng, is_censored)
    fits, (columns, _, idle) = th.fit(**arguments), covariates(design, rows)
    main, last = fits.family.main, [*fits.params][-1]
    misses = {
        "slope": missed(fits.interval(f"{main}:x"), SLOPE, fits.status),
        "idle term": missed(fits.interval(f"{main}:{idle}"), 0, fits.status),
    }
    if ":" not in last:
        misses[last] = missed(fits.interval(last), truth.params[last], fits.status)
    first = {name: np.repeat(column[:1], repeats) for name, column in columns.items()} | {"sample": fits.keys()}
    of = (lambda d: d.mean()) if truth.discrete else (lambda d: d.quantile(0.1))
    misses["one row"] = missed(fits.interval(of, rows=first), of(truth)[0], fits.status)
    return misses


def printed(family, design, rows, is_censored, rng):
    """Also checks that the p-value and the interval beside it agree: NaN if they do not."""
    arguments, truth = regressions(family, design, rows, 1, rng, is_censored)
    fit, (columns, _, idle) = th.fit(**arguments | {"by": None}), covariates(design, rows)
    if fit.status not in USABLE:
        return None
    row = fit.to_frame().set_index("parameter").loc[f"{fit.family.main}:{idle}"]
    miss = missed((row.low, row.high), 0)
    agrees = rejected(row.pvalue) == miss or abs(row.pvalue - 0.05) < 0.001
    total = missed(fit.interval(lambda d: d.mean().sum(), rows=columns), truth.mean().sum())
    return {"p-value": rejected(row.pvalue) if agrees else np.nan, "total": total}


def robust(design, rows, weighting, rng, repeats):
    """The noise grows with |x|, which the model does not know."""
    arguments, _ = regressions("normal", design, rows, repeats, rng)
    table = arguments["data"]
    table["y"] = SLOPE * table["x"] + (0.5 + abs(table["x"])) * rng.normal(size=rows * repeats)
    options = {"weights": rng.lognormal(0, 0.7, rows * repeats), "weighting": weighting} if weighting else {}
    fits = th.fit(**arguments, cov="robust", **options)
    return {"slope": missed(fits.interval("mean:x"), SLOPE)}


def of_precise_means(rows, rng, repeats):
    counts = rng.integers(1, 30, rows * repeats)
    x = th.gamma(2 * counts, 3 / counts).sample(seed=rng)
    fits = th.fit(x, "gamma", weights=counts, weighting="precision", by=np.repeat(np.arange(repeats), rows))
    return {"shape": missed(fits.interval("shape"), 2), "mean": missed(fits.interval(lambda d: d.mean()), 6)}


def of_rounded(rows, rng, repeats):
    x = np.round(th.normal(7.43, 0.1).sample(rows * repeats, rng), 1)
    fits = th.fit(x, resolution=0.1, by=np.repeat(np.arange(repeats), rows))
    return {"mean": missed(fits.interval("mean"), 7.43), "sd": missed(fits.interval("sd"), 0.1)}


def after_ranking(truth, families, p, rows, rng):
    best = th.compare(truth.sample(rows, rng), families).best
    return {f"quantile({p})": missed(best.interval(lambda d: d.quantile(p)), truth.quantile(p))}


def cells():
    for truth, fewest in truths():
        family = truth.family
        is_cheap = family.single_peak and not family.irregular and len(family.params) < 3
        is_bootstrapped = any(domain.corner for domain in family.params.values())
        sizes = {10: 3000, 100: 2000, 1000: 1000} if is_cheap else {fewest: 500, 100: 400, 1000: 300}
        for rows, repeats in ({fewest: 400} if is_bootstrapped else sizes).items():
            simulate, is_quick = partial(of_family, truth, rows, False), rows == fewest and family.name in QUICK
            yield Cell("Intervals", family.name, rows, repeats, simulate, truth.discrete, is_quick)
        if is_cheap and not (truth.discrete or family.support.circular):
            simulate = partial(of_family, truth, 20, True)
            yield Cell("Intervals, censored", family.name, 20, 2000, simulate, is_quick=family.name == "weibull")
    for rows in (40, 200):
        yield Cell("Intervals, censored", "cured(weibull)", rows, 500, partial(of_cured, rows))
    for name in ("tweedie", "zero_adjusted(gamma)"):
        yield Cell("Intervals, regressions", f"{name}, with exact zeros", 60, 500, partial(of_amounts, name, 60))
    for family in map(catalog.named, catalog.NAMES):
        for rows in (10 * len(family.params), 100) if family.response != "number" and family is not th.ordinal else ():
            simulate, repeats = partial(of_vectors, vector_truth(family), family, rows), 100
            repeats = repeats if "df" in family.params else 2000
            if family.response == "vector" or rows > 10:  # with fewer, some samples lack a label
                yield Cell("Intervals, vectors", family.name, rows, repeats, simulate, family.response == "labels")
    yield Cell("Intervals, vectors", "multivariate_normal", 15, 200, one_by_one(partial(of_correlation, 15)))
    for family, design, rows, is_censored in regression_grid():
        setting, subject = (family, design, rows, is_censored), described(family, design, is_censored)
        is_discrete, is_quick = getattr(th, family).support.whole, (family, design) == ("weibull", "interacting")
        repeats = 1000 if rows < 80 else 400
        yield Cell("Intervals, regressions", subject, rows, repeats, partial(of_regression, *setting), is_discrete)
        if design in ("years", "interacting") and family in ("lognormal", "weibull", "gamma", "poisson") and rows < 100:
            simulate = one_by_one(partial(printed, *setting))
            yield Cell(
                "Printed p-values, totals", subject, rows, 250, simulate, is_discrete, is_quick and not is_censored
            )
    for rows in (10, 30, 300):
        for weighting in (None, "sampling"):
            subject = f"robust errors, {weighting or 'no'} weights"
            yield Cell(
                "Intervals, weights and rounding", subject, rows, 2000, partial(robust, "years", rows, weighting)
            )
        yield Cell("Intervals, weights and rounding", "precision weights", rows, 2000, partial(of_precise_means, rows))
        yield Cell("Intervals, weights and rounding", "rounded values", rows, 2000, partial(of_rounded, rows))
    floods, lives = ["gev", "gumbel", "lognormal", "gamma3"], ["weibull", "lognormal", "gamma", "loglogistic"]
    for truth, families, p in ((th.gev(0.1, 300, 80), floods, 0.99), (th.weibull(2, 100), lives, 0.05)):
        for rows in (20, 60):
            simulate = one_by_one(partial(after_ranking, truth, families, p, rows))
            yield Cell("Intervals after compare", truth.family.name, rows, 300, simulate)
