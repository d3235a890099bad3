"""What comes from a posterior: credible intervals, predictions, anomaly scores and joint draws.

Where the truth's own tails give a prediction's chance of error, that chance stands in for a simulated new value.
"""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import (
    NOMINAL,
    USABLE,
    Cell,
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
from calibration.intervals import vector_truth
from examples import known
from thetahat.families.domains import just_below

FAR = 1e-3


def outside(truth, low, high):
    return truth.cdf(just_below(low) - truth.discrete) + truth.sf(high)


def of_family(truth, rows, rng, repeats):
    posteriors = th.posterior(**samples(truth, rows, repeats, rng))
    low, high = posteriors.predict().quantile([0.025, 0.975])[np.isin(posteriors.status, USABLE)].T
    if truth.family.support.circular:
        low, high = truth.unwound(low), truth.unwound(high)
        return {"95%": np.where(low < high, outside(truth, low, high), truth.cdf(low) - truth.cdf(high))}
    return {"95%": outside(truth, low, high)}


def of_far_tail(truth, rows, rng, repeats):
    """Scaled so that the nominal rate is 5%."""
    high = th.fit(**samples(truth, rows, repeats, rng)).predict().quantile(1 - FAR)
    return {f"{FAR:g}": truth.sf(high) * NOMINAL / FAR}


def of_regression(family, design, rows, is_censored, rng):
    arguments, truth = regressions(family, design, rows, 1, rng, is_censored)
    fit, some = th.fit(**arguments | {"by": None}), np.linspace(0, rows - 1, 4).astype(int)
    if fit.status not in USABLE:
        return None
    new = {name: column[some] for name, column in covariates(design, rows)[0].items()}
    return {"95%": outside(truth[some], *fit.predict(new).quantile([0.025, 0.975]).T)}


def of_prior(truth, rows, rng, repeats):
    """With truths drawn from the prior, a credible interval covers exactly."""
    family, prior = truth.family, {}
    for name, value in truth.params.items():
        by_link = {"identity": th.normal(value, 0.2), "log": th.lognormal(np.log(abs(value)), 0.3)}
        if value > 1:  # between two ends, but no probability
            by_link["logit"] = th.uniform(value - 0.1, value + 0.3)
        prior[name] = by_link.get(family.params[name].link) or th.beta(20 * value, 20 * (1 - value))
    drawn = {name: each.sample(repeats, rng) for name, each in prior.items()}
    members = family(**drawn, **known(truth))
    x = members.within_support(members.sample(rows, rng)).T.ravel()
    found = th.posterior(x, family, by=np.repeat(np.arange(repeats), rows), prior=prior, **known(truth))
    return {"parameters": np.mean([missed(found.interval(name), drawn[name], found.status) for name in drawn], axis=0)}


def pooled(family, groups, spread, rng):
    effects = rng.normal(0, spread, groups)
    name, truth = {
        "normal": ("mean", th.normal(effects, 1)),
        "poisson": ("mean", th.poisson(3 * np.exp(effects))),
        "exponential": ("scale", th.exponential(np.exp(effects))),
        "bernoulli": ("p", th.bernoulli(1 / (1 + np.exp(-2 * effects)))),
    }[family]
    found = th.posterior(truth.sample(5, rng).T.ravel(), family, by=np.repeat(np.arange(groups), 5), prior="pooled")
    return {name: missed(found.interval(name), truth.params[name])}


def of_anomalies(rows, has_gaps, rng):
    truth = vector_truth(th.multivariate_normal)
    old, new = truth.sample(rows, rng), truth.sample(200, rng)
    if has_gaps:
        old[::4, 0], new[::2, 1] = np.nan, np.nan
    fit = th.fit(old, "multivariate_normal", missing="use" if has_gaps else "error")
    return {"p-value": rejected(fit.predict().pvalue(new))}


def of_difference(rows, rng):
    trial = {"arm": ["a", "b"], "k": rng.binomial(rows, [0.3, 0.35])}
    p = th.posterior(trial, "binomial", y="k", trials=rows, by="arm").draws(2000, rng)["p"]
    return {"difference": missed(np.quantile(p[:, 1] - p[:, 0], [0.025, 0.975]), 0.05)}


def of_total(family, rows, rng):
    """Of five new rows for each old one."""
    arguments, truth = regressions(family, "years", rows, 1, rng)
    new = {name: np.tile(column, 5) for name, column in covariates("years", rows)[0].items()}
    totals = th.fit(**arguments | {"by": None}).predict(new).sample(1000, rng).sum(axis=1)
    return {"total": missed(np.quantile(totals, [0.025, 0.975]), truth.sample((200, 5), rng).sum(axis=(1, 2)))}


def cells():
    for truth, fewest in truths():
        name = truth.family.name
        simulate, is_quick = partial(of_family, truth, fewest), name in ("gamma", "poisson")
        is_discrete = truth.discrete or truth.has_exact_zeros  # no value is below a lower end of 0
        yield Cell("Predictive intervals", name, fewest, 100, simulate, is_discrete, is_quick)
        yield Cell("Credible intervals", name, fewest, 200, partial(of_prior, truth, fewest))
    for truth in (
        th.normal(0, 1),
        th.lognormal(0, 1),
        th.exponential(1),
        th.weibull(2, 1),
        th.gamma(3, 1),
        th.gumbel(0, 1),
    ):
        yield Cell("Predictive far tails", truth.family.name, 20, 1000, partial(of_far_tail, truth, 20))
    for family, design, rows, is_censored in regression_grid():
        if family != "bernoulli":  # whose interval is 0 to 1
            simulate = one_by_one(partial(of_regression, family, design, rows, is_censored))
            subject, is_discrete = described(family, design, is_censored), getattr(th, family).support.whole
            repeats = 1000 if "normal" in family else 40
            yield Cell("Predictive intervals, regressions", subject, rows, repeats, simulate, is_discrete)
    for family in ("normal", "poisson", "exponential", "bernoulli"):
        for groups, spread in ((8, 0.5), (50, 0.2), (50, 0.7)):
            simulate, subject = (
                one_by_one(partial(pooled, family, groups, spread)),
                f"{groups} {family} groups, sd {spread}",
            )
            is_discrete, is_quick = getattr(th, family).support.whole, (family, spread) == ("normal", 0.2)
            yield Cell("Pooled intervals", subject, 5 * groups, 200, simulate, is_discrete, is_quick)
    for rows, has_gaps in ((10, False), (100, False), (20, True)):
        simulate, subject = one_by_one(partial(of_anomalies, rows, has_gaps)), "with gaps" if has_gaps else "complete"
        yield Cell("Anomaly scores", subject, rows, 100 if has_gaps else 600, simulate, is_quick=rows == 10)
    for rows in (30, 1000):
        simulate = one_by_one(partial(of_difference, rows))
        yield Cell("Joint draws", "two arms", rows, 2000, simulate, True, is_quick=rows == 30)
    for family in ("normal", "poisson", "gamma"):
        simulate = one_by_one(partial(of_total, family, 20))
        yield Cell("Joint draws", f"a {family} regression's new rows", 20, 300, simulate, family == "poisson")
