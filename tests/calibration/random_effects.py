"""Random effects with few groups: intervals, tests, each level's effect, predictions, and pooled priors."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import RESPONSES, SLOPE, Cell, censored, missed, one_by_one, rejected

KIND = "Random effects"
SIZE = 6  # rows in a group
MAIN = {"normal": "mean", "poisson": "mean", "weibull": "scale", "bernoulli": "p"}


def trial(family, groups, spread, rng, treatment=SLOPE):
    """Return the arguments that fit a trial in which half the groups are treated, and the groups' true effects."""
    lot = np.repeat(np.arange(groups), SIZE)
    table = {"lot": lot, "treated": lot % 2, "x": rng.normal(size=len(lot))}
    effects = rng.normal(0, spread, groups)
    table["y"] = RESPONSES[family](treatment * table["treated"] + effects[lot]).sample(seed=rng)
    arguments = {"data": table, "family": family, "formula": "y ~ treated + (1 | lot)"}
    if family == "weibull":
        table["y"], table["seen"] = censored(table["y"], rng)
        arguments["event"] = "seen"
    return arguments, effects


def of_treatment(family, groups, spread, debias, rng):
    fit = th.fit(**trial(family, groups, spread, rng)[0], debias=debias)
    if fit.status not in ("converged", "boundary"):
        return None
    return {"treated": missed(fit.interval(f"{MAIN[family]}:treated"), SLOPE)}


def of_spreads_and_effects(family, spread, rng):
    arguments, effects = trial(family, 8, spread, rng)
    fit = th.fit(**arguments)
    table = fit.effects()
    rows = {"treated": np.arange(8) % 2, "lot": np.arange(8)}
    known = RESPONSES[family](SLOPE * rows["treated"] + effects)
    misses = {
        "spread": missed(fit.interval(f"{MAIN[family]}:sd(Intercept|lot)"), spread),
        "effects": missed((table["low"], table["high"]), effects),
        "a known level's mean": missed(fit.interval(lambda d: d.mean(), rows=rows), known.mean()),
    }
    new = RESPONSES[family](SLOPE * rows["treated"] + rng.normal(0, spread, (50, 8)))
    predictions = {"known": (rows, known.sample(50, rng)), "new": ({"treated": rows["treated"]}, new.sample(seed=rng))}
    for name, (at, values) in predictions.items():
        predictive = fit.predict(at)
        shares = predictive.cdf(values) - predictive.discrete * rng.random(values.shape) * predictive.pdf(values)
        misses[f"a value in a {name} level"] = abs(shares - 0.5) > 0.475
    return misses


def of_a_new_lots_quantile(spread, rng):
    fit = th.fit(**trial("normal", 8, spread, rng)[0])
    truth = th.normal(0, np.hypot(0.5, spread)).quantile(0.1)
    return {"quantile(0.1)": missed(fit.interval(lambda d: d.quantile(0.1), rows={"treated": [0]}), truth)}


def of_slopes(rng):
    lot, day = np.repeat(np.arange(8), SIZE), np.tile(np.arange(SIZE), 8)
    effects = rng.multivariate_normal([0, 0], [[0.25, 0.03], [0.03, 0.04]], 8)
    y = effects[lot, 0] + (SLOPE + effects[lot, 1]) * day + rng.normal(0, 0.5, len(lot))
    is_kept = rng.random(len(lot)) < 0.85
    fit = th.fit({"lot": lot[is_kept], "day": day[is_kept], "y": y[is_kept]}, formula="y ~ day + (day | lot)")
    return {"day": missed(fit.interval("mean:day"), SLOPE), "spread": missed(fit.interval("mean:sd(day|lot)"), 0.2)}


def of_crossed_factors(rng):
    rater, item = np.repeat(np.arange(8), SIZE), np.tile(np.arange(SIZE), 8)
    y = rng.normal(0, 0.5, 8)[rater] + rng.normal(0, 0.5, SIZE)[item] + rng.normal(0, 0.5, len(item))
    fit = th.fit({"rater": rater, "item": item, "y": y}, formula="y ~ (1 | rater) + (1 | item)")
    return {"Intercept": missed(fit.interval("mean:Intercept"), 0)}


def of_tested_treatment(family, rng):
    arguments, _ = trial(family, 8, 0.4, rng, treatment=0)
    test = th.fit(**arguments).likelihood_ratio(th.fit(**arguments | {"formula": "y ~ (1 | lot)"}))
    return {"likelihood ratio": rejected(test.pvalue)}


def of_tested_spread(family, rng):
    arguments, _ = trial(family, 30, 0, rng)
    test = th.fit(**arguments).likelihood_ratio(th.fit(**arguments | {"formula": "y ~ treated"}))
    return {"likelihood ratio": rejected(test.pvalue)}


def of_pooled_weibulls(rng):
    scales, shapes = np.exp(rng.normal(3, 0.4, 12)), np.exp(rng.normal(0.7, 0.15, 12))
    lives = th.weibull(shapes, scales).sample(SIZE, rng).ravel()
    posteriors = th.posterior(lives, "weibull", by=np.tile(np.arange(12), SIZE), prior="pooled")
    return {
        "scale": missed(posteriors.interval("scale"), scales),
        "shape": missed(posteriors.interval("shape"), shapes),
    }


def cells():
    def cell(kind, subject, groups, repeats, simulate, *arguments, **options):
        return Cell(
            kind,
            f"random effects, {subject}",
            groups * SIZE,
            repeats,
            one_by_one(partial(simulate, *arguments)),
            **options,
        )

    for family in ("normal", "poisson", "weibull"):
        name = "censored weibull" if family == "weibull" else family
        for spread, debias in ((0.5, False), (0.5, True), (0.2, False)):
            subject = f"{name} in 8 groups with a spread of {spread}{', debiased' * debias}"
            is_quick = family == "normal" and spread == 0.5
            yield cell(KIND, subject, 8, 1000, of_treatment, family, 8, spread, debias, is_quick=is_quick)
        for spread in (0.5, 0.2):
            subject = f"levels of a {name} with a spread of {spread}"
            yield cell(
                KIND, subject, 8, 300, of_spreads_and_effects, family, spread, is_discrete=spread < 0.5
            )  # near 0
        yield cell("Nested fits", f"a {name}'s treatment", 8, 600, of_tested_treatment, family)
        yield cell("Nested fits", f"a {name}'s spread", 30, 600, of_tested_spread, family)
    yield cell(KIND, "normal in 4 groups", 4, 1000, of_treatment, "normal", 4, 0.5, False)
    yield cell(KIND, "bernoulli in 30 groups", 30, 600, of_treatment, "bernoulli", 30, 1.0, False)
    yield cell(KIND, "a new lot", 8, 1000, of_a_new_lots_quantile, 0.5)
    yield cell(KIND, "unbalanced slopes", 8, 600, of_slopes)
    yield cell(KIND, "crossed", 8, 600, of_crossed_factors)
    yield cell("Pooled intervals", "pooled weibulls", 12, 100, of_pooled_weibulls)
