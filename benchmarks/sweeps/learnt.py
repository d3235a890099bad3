"""Learnt priors: random effects, smooths, ridge and lasso."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV

import thetahat as th
from sweeps.cases import fit_and_methods, term_tests


def responses_at(eta, rng):
    """Return a column of each kind, with this predictor."""
    life = np.exp(eta) * rng.weibull(2, len(eta))
    return {
        "level": eta + rng.normal(0, 0.7, len(eta)),
        "bought": 1 * (rng.random(len(eta)) < special.expit(eta)),
        "units": rng.poisson(np.exp(eta)),
        "hours": np.minimum(life, 2.5),
        "failed": life < 2.5,
    }


@cache
def visits(n):
    """Ragged subjects with text keys, crossed with a few raters, and two curved covariates."""
    rng, subjects, raters = np.random.default_rng(26), max(10, n // 25), max(6, n // 2000)
    sizes = rng.lognormal(0, 0.7, subjects)
    subject, rater = rng.choice(subjects, n, p=sizes / sizes.sum()), rng.integers(0, raters, n)
    x, age, hour = rng.normal(size=n), rng.gamma(4, 10, n), rng.uniform(0, 24, n)
    eta = 0.2 + (0.4 + rng.normal(0, 0.3, subjects)[subject]) * x + rng.normal(0, 0.6, subjects)[subject]
    eta += rng.normal(0, 0.3, raters)[rater] + 0.5 * np.sin(age / 15) + 0.3 * np.cos(hour * np.pi / 12)
    names = np.array([f"subject {number}" for number in range(subjects)], object)
    columns = {"subject": names[subject], "rater": rater, "x": x, "age": age, "hour": hour}
    return pd.DataFrame(columns | responses_at(eta, rng))


def by_gpboost(rows, likelihood, y, factors):
    import gpboost

    model = gpboost.GPModel(group_data=rows[factors], likelihood=likelihood)
    return model.fit(y=1.0 * rows[y], X=np.column_stack([np.ones(len(rows)), rows["x"]]))


def effects(n):
    import mixedlm_rs

    rows = visits(n)
    slopes = "mixedlm-rs", lambda: mixedlm_rs.mixedlm("level ~ x", rows, groups=rows["subject"], re_formula="~x").fit()

    def gpboost(*arguments):
        return "GPBoost", partial(by_gpboost, rows, *arguments)

    crossed = "x + (1 | subject) + (1 | rater)"
    for family, formula, peer in (
        ("normal", "level ~ x + (x | subject)", slopes),
        ("normal", f"level ~ {crossed}", gpboost("gaussian", "level", ["subject", "rater"])),
        ("bernoulli", "bought ~ x + (1 | subject)", gpboost("bernoulli_logit", "bought", ["subject"])),
        ("poisson", "units ~ x + (x | subject)", ()),
        ("poisson", f"units ~ {crossed}", gpboost("poisson", "units", ["subject", "rater"])),
        ("weibull", "hours ~ x + (1 | subject)", ()),
    ):
        fit = partial(th.fit, rows, family, formula=formula, event="failed" if family == "weibull" else None)
        calls = {"interval": lambda fit: fit.interval(lambda d: d.mean(), rows={"x": [1.0]}), "term_tests": term_tests}
        label = f"{family} `{formula.replace('|', '¦')}`"  # a bar would end the table's cell
        yield from fit_and_methods(label, fit, peer, rows[:20], effects=lambda fit: fit.effects(), **calls)


def smooths(n):
    from mgcv_rust import Gam

    rows, curves = visits(n), "s(age) + s(hour, period=24)"
    peer = "mgcv-rust", lambda: Gam().fit(rows[["age", "hour"]].to_numpy(), rows["level"].to_numpy())
    for label, family, formula, theirs in (
        ("normal smooths", "normal", f"level ~ {curves}", peer),
        ("bernoulli smooths", "bernoulli", f"bought ~ x + {curves}", ()),
        ("smooths of mean and sd", "normal", {"mean": f"level ~ {curves}", "sd": "~ s(x)"}, ()),
        ("a smooth with random intercepts", "normal", "level ~ s(age) + (1 | subject)", ()),
    ):
        fit = partial(th.fit, rows, family, formula=formula)
        yield from fit_and_methods(
            label, fit, theirs, rows[:5], smooths=lambda fit: fit.smooths(), term_tests=term_tests
        )


def shrinkage(n):
    rng, width = np.random.default_rng(27), 60
    x = pd.DataFrame(rng.normal(size=(n, width)) + rng.normal(size=(n, 1))).add_prefix("x")
    y = responses_at(x.iloc[:, :6].to_numpy() @ rng.normal(0, 0.5, 6), rng)
    for family, response, prior, estimator in (
        ("normal", "level", "ridge", RidgeCV(np.logspace(-3, 5, 50))),
        ("normal", "level", "lasso", LassoCV()),
        ("bernoulli", "bought", "ridge", LogisticRegressionCV()),
        ("bernoulli", "bought", "lasso", LogisticRegressionCV(l1_ratios=[1], solver="saga")),
    ):
        fit = partial(th.fit, x.assign(y=y[response]), family, formula="y ~ .", prior=prior)
        peer = "scikit-learn", partial(estimator.fit, x, y[response])
        yield from fit_and_methods(f"{family} {prior}", fit, peer, x[:5])
