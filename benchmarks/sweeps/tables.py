"""Groups, regressions and comparisons, on one table."""

# ruff: noqa: B023

from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
from scipy import special

import thetahat as th
from sweeps.cases import Case, drawn, methods

COVARIATES = "a + b + c + d + region"


@cache
def table(n):
    """Correlated covariates, ragged groups with text keys, and a response of each kind."""
    rng = np.random.default_rng(6)
    z, count = rng.normal(size=(4, n)) + 2 * rng.normal(size=n), max(3, n // 50)
    sizes = rng.lognormal(0, 1.2, count)
    keys = np.array([f"store {number}" for number in rng.permutation(count)], object)
    mean = np.exp(0.5 + [0.2, -0.1, 0.05, 0] @ z)
    life, stop = mean * rng.weibull(1.7, n), rng.uniform(0, 1.2, n)
    return pd.DataFrame(
        dict(zip("abcd", z, strict=True))
        | {
            "region": rng.choice(["north", "south", "east"], n),
            "store": rng.choice(keys, n, p=sizes / sizes.sum()),
            "level": np.log(mean) + rng.standard_t(4, n),
            "amount": rng.gamma(3, mean / 3),
            "units": rng.negative_binomial(2, 2 / (2 + mean)),
            "bought": 1 * (rng.random(n) < special.expit(np.log(mean))),
            "hours": np.minimum(life, stop),
            "failed": life <= stop,
        }
    )


RESPONSES = {"normal": "level", "student_t": "level", "gamma": "amount", "poisson": "units"}
RESPONSES |= {"negative_binomial": "units", "bernoulli": "bought", "weibull": "hours"}


def fitter(verb, n, family, **more):
    return partial(verb, table(n), family, **more, **({"event": "failed"} if family == "weibull" else {}))


def groups(n):
    frame = pl.from_pandas(table(n))
    summary = pl.col("level").mean().alias("mean"), pl.col("level").std().alias("sd")
    ours = partial(th.fit, frame, y="level", by="store")
    yield Case("fit normal by group, from Polars", ours, "Polars", lambda: frame.group_by("store").agg(summary))
    peers = {"normal": ("pandas", lambda: table(n).groupby("store")["level"].agg(["mean", "std"]))}
    for family, y in RESPONSES.items():
        fit = fitter(th.fit, n, family, y=y, by="store")
        yield Case(f"fit {family} by group", fit, *peers.get(family, ()))
        untestable = {"goodness_of_fit": None} if family == "bernoulli" else {}
        yield from methods(f"{family} by group", fit, **untestable)
        yield Case(f"posterior {family} by group", fitter(th.posterior, n, family, y=y, by="store"))
    yield Case("compare by group", lambda: repr(th.compare(table(n), y="amount", by="store")))


def regressions(n):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf
    from lifelines import WeibullAFTFitter

    models = {"normal": smf.ols, "poisson": smf.poisson, "negative_binomial": smf.negativebinomial}
    models |= {"bernoulli": smf.logit, "gamma": partial(smf.glm, family=sm.families.Gamma(sm.families.links.Log()))}
    for family, y in RESPONSES.items():
        formula, peer = f"{y} ~ {COVARIATES}", ()
        if family in models:
            peer = "statsmodels", lambda: models[family](formula, table(n)).fit(disp=False)
        elif family == "weibull":
            peer = "lifelines", lambda: WeibullAFTFitter().fit(table(n), y, "failed", formula=COVARIATES)
        fit = fitter(th.fit, n, family, formula=formula)
        yield Case(f"fit {family} regression", fit, *peer)
        yield from methods(f"{family} regression", fit, table(n)[:20])
        yield Case(f"plot {family} curve", lambda: drawn(fitter(th.fit, n, family, formula=f"{y} ~ a")()))
        yield Case(f"posterior {family} regression", fitter(th.posterior, n, family, formula=formula))


def comparisons(n):
    for y, more in (("amount", {}), ("level", {}), ("units", {}), ("hours", {"event": "failed"})):
        compare = partial(th.compare, table(n), y=y, **more)
        yield Case(f"compare {y}", compare)
        yield Case(f"print compare {y}", repr, after=compare)
    yield Case("plot compare", lambda: drawn(th.compare(table(n), y="amount")))
    yield Case("compare by kfold", lambda: th.compare(table(n), y="amount", criterion="kfold"))
