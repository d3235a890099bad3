"""What the sweep times. A section yields its cases for a number of rows; each is run before the next is made."""

# ruff: noqa: B023

import io
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from processes import COMPARE_SCRIPT, FIT_SCRIPT, process
from scipy import special, stats

import thetahat as th

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from examples import UNIVARIATE, known, typical

PEER_VALUES = 20_000  # SciPy's ufuncs cannot be stopped, so they are timed on this many
COVARIATES = "a + b + c + d + region"


class Case(NamedTuple):
    work: str
    ours: Callable[[], Any]
    peer: str = ""
    theirs: Callable[[], Any] | None = None
    peer_scale: float = 1.0


def in_scipy(truth):
    try:
        return truth.to_scipy()
    except NotImplementedError:
        return None


def scipy_fit(truth, data):
    frozen, family = in_scipy(truth), truth.family
    if frozen is None or truth.discrete:
        return ()
    held = {"floc": 0} if family.support.low == 0 else {}
    held |= {"fscale": 1} if family.support.high == 1 or family.support.circular else {}
    return "SciPy", lambda: frozen.dist.fit(data, **held)


def each_family(n):
    for name in UNIVARIATE:
        truth = typical(name)
        yield name, truth, truth.sample(n, 1), known(truth)


def fits(n):
    for name, truth, x, more in each_family(n):
        yield Case(f"fit {name}", partial(th.fit, x, name, **more), *scipy_fit(truth, x))
    rng = np.random.default_rng(2)
    shares, labels = rng.dirichlet([2, 3, 4, 1], n), rng.choice(["north", "south", "east"], n)
    x = (rng.normal(size=(n, 8)) + rng.normal(size=(n, 1))) / np.sqrt(rng.chisquare(5, (n, 1)))
    gappy = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    yield Case("fit dirichlet", lambda: th.fit(shares, "dirichlet"))
    yield Case("fit categorical", lambda: th.fit(labels, "categorical"), "pandas", pd.Series(labels).value_counts)
    yield Case("fit multivariate_normal", lambda: th.fit(x, "multivariate_normal"), "NumPy", lambda: np.cov(x.T))
    yield Case("fit multivariate_normal with gaps", lambda: th.fit(gappy, "multivariate_normal", missing="use"))
    yield Case("fit multivariate_t", lambda: th.fit(x, "multivariate_t"))


def misfits(n):
    """Each family on data from another, where many end at a limit."""
    rng = np.random.default_rng(3)
    for shape, x in (("skewed", rng.gamma(2.5, 3, n)), ("left-skewed", 100 - rng.gamma(4, 2, n))):
        for name in UNIVARIATE:
            if not ((truth := typical(name)).discrete or name in ("beta", "von_mises")):
                yield Case(f"fit {name} to {shape} data", partial(th.fit, x, name), *scipy_fit(truth, x))


def censored(n):
    for name, truth, life, more in each_family(n):
        if name not in ("von_mises", "bernoulli"):
            stop = truth.quantile(np.random.default_rng(4).uniform(0.02, 0.38, min(n, 1000)))
            stop = np.resize(stop, n)
            x, event = np.minimum(life, stop), life <= stop
            peer = scipy_fit(truth, stats.CensoredData.right_censored(x, ~event))
            yield Case(f"fit {name}, 80% censored", partial(th.fit, x, name, event=event, **more), *peer)


def distributions(n):
    share, p = min(n, PEER_VALUES), np.random.default_rng(5).random(n)
    for name, truth, x, _ in each_family(n):
        frozen = in_scipy(truth)
        calls = [("logpdf", "logpmf" if truth.discrete else "logpdf", x), ("cdf", "cdf", x), ("quantile", "ppf", p)]
        for ours, theirs, values in calls:
            peer = ("SciPy", partial(getattr(frozen, theirs), values[:share]), n / share) if frozen else ()
            yield Case(f"{name}.{ours}", partial(getattr(truth, ours), values), *peer)
        peer = ("SciPy", partial(frozen.rvs, share, np.random.default_rng(0)), n / share) if frozen else ()
        yield Case(f"{name}.sample", partial(truth.sample, n), *peer)
        if n <= 100:
            yield Case(f"{name}.variance", truth.variance, *(("SciPy", frozen.var) if frozen else ()))
            yield Case(f"entropy of {name}", partial(th.entropy, truth), *(("SciPy", frozen.entropy) if frozen else ()))


def drawn(result):
    from matplotlib import pyplot

    figure = result.plot()
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def saved(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save(f"{folder}/result.json")
        return th.load(f"{folder}/result.json")


def upper_quantile(distribution):
    return distribution.quantile(0.9)


def methods(label, fit, rows=None):
    """Each fits afresh, since a result keeps what it has worked out."""
    yield Case(f"print {label}", lambda: repr(fit()))
    yield Case(f"interval of a quantile of {label}", lambda: fit().interval(upper_quantile, rows=rows))
    yield Case(f"predict {label}", lambda: fit().predict(rows).quantile(0.9))
    if "bernoulli" not in label or rows is not None:  # which otherwise matches any frequencies
        yield Case(f"goodness_of_fit {label}", lambda: fit().goodness_of_fit(99))
    yield Case(f"plot {label}", lambda: drawn(fit()))
    yield Case(f"save {label}", lambda: saved(fit()))


def results(n):
    for name, _, x, more in each_family(n):
        yield from methods(name, partial(th.fit, x, name, **more))
        yield Case(f"posterior {name}", lambda: repr(th.posterior(x, name, **more)))
        yield Case(f"debias {name}", lambda: th.fit(x, name, debias=True, **more))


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
        yield from methods(f"{family} by group", fit)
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
        yield Case(f"print compare {y}", lambda: repr(compare()))
    yield Case("plot compare", lambda: drawn(th.compare(table(n), y="amount")))
    yield Case("compare by kfold", lambda: th.compare(table(n), y="amount", criterion="kfold"))


def commands(n):
    with tempfile.TemporaryDirectory() as folder:
        file, model = f"{folder}/table.csv", f"{folder}/model.json"
        pl.from_pandas(table(n)).rename({"amount": "x"}).write_csv(file)
        scripts = {"fit FILE --y x --family gamma": FIT_SCRIPT, "compare FILE --y x": COMPARE_SCRIPT}
        for command in (
            *scripts,
            "fit FILE --y x --family gamma --by store",
            "fit FILE --y hours --event failed --family weibull --quantile 0.1",
            "fit FILE --formula units~a+b+region --family poisson --save MODEL",
            "predict MODEL FILE --output OUTPUT",
            "posterior FILE --y x --family gamma",
            "fit FILE --y x --family gamma --report REPORT",
        ):
            paths = {"FILE": file, "MODEL": model, "OUTPUT": f"{folder}/out.csv", "REPORT": f"{folder}/report.html"}
            ours = process("-m", "thetahat", *(paths.get(word, word) for word in command.split()))
            peer = ("pandas and SciPy", process("-c", scripts[command], file)) if command in scripts else ()
            if "--save" in command:  # in full, since the next one needs the model
                ours()
            yield Case(f"`thetahat {command}`", ours, *peer)


SECTIONS = {
    each.__name__: each
    for each in (fits, misfits, censored, distributions, results, groups, regressions, comparisons, commands)
}
