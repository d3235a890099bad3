"""Smooths, ridge and lasso: the band of a curve, the intervals of coefficients, and predictions."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import RESPONSES, SLOPE, USABLE, Cell, censored, missed, one_by_one

KIND = "Smooths, ridge and lasso"
CURVES = {
    "wave": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 1.5 * np.exp(-60 * (x - 0.4) ** 2) - 0.5,
    "slight bend": lambda x: 0.8 * x**2,
}
NEW_ROWS = 40


def fitted(family, table, formula, rng, **arguments):
    """Return the fit, with a Weibull's response censored, or None if it has no estimates."""
    if family == "weibull":
        table["y"], table["seen"] = censored(table["y"], rng)
        arguments["event"] = "seen"
    fit = th.fit(table, family, formula=formula, **arguments)
    return fit if fit.status in USABLE else None


def band_misses(fit, term, x, truth):
    """Return where a band leaves out the true curve, which is taken about its mean over the rows."""
    band = fit.smooths(at=x).query("term == @term")
    return missed((band["low"], band["high"]), truth - truth.mean())


def prediction_misses(fit, rows, truth, rng):
    predictive, values = fit.predict(rows), truth.sample(seed=rng)
    shares = predictive.cdf(values) - predictive.discrete * rng.random(len(values)) * predictive.pdf(values)
    return abs(shares - 0.5) > 0.475


def of_a_curve(family, curve, rows, rng):
    x, z = rng.random(rows), rng.normal(size=rows)
    eta = CURVES[curve](x) + SLOPE * z
    fit = fitted(family, {"x": x, "z": z, "y": RESPONSES[family](eta).sample(seed=rng)}, "y ~ s(x) + z", rng)
    if fit is None:
        return None
    main, new = fit.family.main, {"x": x[:NEW_ROWS], "z": z[:NEW_ROWS]}
    truth = RESPONSES[family](eta[:NEW_ROWS])
    return {
        "band": band_misses(fit, f"{main}:s(x)", x, CURVES[curve](x)),
        "z": missed(fit.interval(f"{main}:z"), SLOPE),
        "a row's mean": missed(fit.interval(lambda d: d.mean(), rows=new), truth.mean()),
        "a new value": prediction_misses(fit, new, truth, rng),
    }


def of_a_smooth_sd(rows, rng):
    x = rng.random(rows)
    mean, log_sd = CURVES["wave"](x), np.cos(5 * x) / 2 - 1
    truth = th.normal(mean, np.exp(log_sd))
    fit = fitted("normal", {"x": x, "y": truth.sample(seed=rng)}, {"mean": "y ~ s(x)", "sd": "~ s(x)"}, rng)
    if fit is None:
        return None
    return {
        "the mean's band": band_misses(fit, "mean:s(x)", x, mean),
        "the sd's band": band_misses(fit, "sd:s(x)", x, log_sd),
        "a new value": prediction_misses(fit, {"x": x[:NEW_ROWS]}, truth[:NEW_ROWS], rng),
    }


def of_a_term(term, name, curve, rows, rng):
    """Simulate a curve with a cycle's term, or with one for each level of g, or beside the random effects of lots."""
    x, lot = rng.random(rows), np.arange(rows) % 10
    y = CURVES[curve](x) + rng.normal(0, 0.5, rows) + ("lot" in term) * rng.normal(0, 0.5, 10)[lot]
    fit = fitted("normal", {"x": x, "lot": lot, "g": lot % 2 == 0, "y": y}, f"y ~ {term}", rng)
    return None if fit is None else {"band": band_misses(fit, f"mean:{name}", x, CURVES[curve](x))}


def of_a_prior(prior, family, rows, columns, rng):
    """Simulate correlated columns. A ridge's true slopes are normal, and all but five of a lasso's are 0."""
    x = (rng.normal(size=(rows + NEW_ROWS, columns)) + 0.5 * rng.normal(size=(rows + NEW_ROWS, 1))) / np.hypot(1, 0.5)
    slopes = rng.normal(0, 0.7 / np.sqrt(columns), columns)
    if prior == "lasso":
        slopes = np.where(np.arange(columns) < 5, rng.normal(0, 0.3, columns), 0)
    table = {f"x{j}": column for j, column in enumerate(x.T)}
    seen, new = ({name: column[part] for name, column in table.items()} for part in np.s_[:rows, rows:])
    seen["y"] = RESPONSES[family](x[:rows] @ slopes).sample(seed=rng)
    fit = fitted(family, seen, "y ~ " + " + ".join(table), rng, prior=prior)
    if fit is None:
        return None
    ends = np.transpose([fit.interval(f"{fit.family.main}:x{j}") for j in range(5)])
    return {
        "slopes": missed(ends, slopes[:5]),
        "a new value": prediction_misses(fit, new, RESPONSES[family](x[rows:] @ slopes), rng),
    }


def cells():
    def cell(subject, rows, repeats, simulate, *arguments, **options):
        return Cell(KIND, subject, rows, repeats, one_by_one(partial(simulate, *arguments)), **options)

    for curve in CURVES:
        for rows in (30, 200):
            is_quick = (curve, rows) == ("bump", 200)
            yield cell(f"normal, {curve}", rows, 200, of_a_curve, "normal", curve, rows, is_quick=is_quick)
    for family, rows in (("poisson", 100), ("bernoulli", 400), ("gamma", 100), ("weibull", 100)):
        yield cell(f"{'censored ' * (family == 'weibull')}{family}, wave", rows, 120, of_a_curve, family, "wave", rows)
    yield cell("normal with a smooth sd", 200, 100, of_a_smooth_sd, 200)
    for term, name in (("s(x, period=1)",) * 2, ("g + s(x, by=g)", "s(x):g[True]"), ("s(x) + (1 | lot)", "s(x)")):
        yield cell(term, 100, 150, of_a_term, term, name, "wave", 100)
    yield cell("s(x) + (1 | lot), slight bend", 100, 150, of_a_term, "s(x) + (1 | lot)", "s(x)", "slight bend", 100)
    for prior in ("ridge", "lasso"):
        for family, rows, columns in (("normal", 100, 20), ("normal", 50, 100), ("poisson", 100, 20)):
            yield cell(f"{prior}, {family} with {columns} columns", rows, 200, of_a_prior, prior, family, rows, columns)
