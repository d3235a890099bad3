"""Fits without covariates."""

import numpy as np
import polars as pl
import surpyval
from harness import Race
from iminuit import Minuit
from iminuit.cost import UnbinnedNLL
from numba_stats import t as numba_t
from scipy import stats

import thetahat as th


def against_scipy(work, goal, x, family, peer, **held):
    label = "SciPy" + "".join(f", `{name}={value}`" for name, value in held.items())
    return Race(
        work, label, goal, lambda: th.fit(x, family), lambda: peer.fit(x, **held), lambda p: peer.logpdf(x, *p).sum()
    )


def minuit_t(x):
    minuit = Minuit(UnbinnedNLL(x, numba_t.logpdf, log=True), df=5, loc=np.median(x), scale=x.std())
    minuit.limits["df", "scale"] = (1e-6, None)
    return minuit.migrad().hesse()


def against_minuit(work, goal, x):
    ours = lambda: th.fit(x, "student_t")  # noqa: E731
    return Race(work, "iminuit", goal, ours, lambda: minuit_t(x), lambda m: stats.t.logpdf(x, *m.values).sum())


def plain():
    rng = np.random.default_rng(1)
    x = rng.normal(50, 3, 20_000_000)
    series = pl.Series(x)
    yield Race("Normal, 2·10⁷ rows", "Polars", 2.5, lambda: th.fit(x), lambda: (series.mean(), series.std()))
    x = rng.normal(size=(10**6, 50)) @ rng.normal(size=(50, 50))
    ours = lambda: th.fit(x, "multivariate_normal")  # noqa: E731
    yield Race("Multivariate normal, 10⁶ × 50", "`numpy.cov`", 2.5, ours, lambda: np.cov(x, rowvar=False))
    yield against_scipy("Gamma, 10⁶", 2, rng.gamma(2.5, 3, 10**6), "gamma", stats.gamma, floc=0)
    yield against_scipy("Weibull, 10⁶", 100, 40 * rng.weibull(1.7, 10**6), "weibull", stats.weibull_min, floc=0)
    yield against_minuit("Student t, 10⁶", 50, 3 + 2 * rng.standard_t(4, 10**6))
    yield against_scipy("GEV, 10⁶", 300, th.gev(0.15, 30, 6).sample(10**6, rng), "gev", stats.genextreme)
    yield against_scipy("Weibull, 100 rows", 10, 40 * rng.weibull(1.7, 100), "weibull", stats.weibull_min, floc=0)
    yield against_minuit("Student t, 100 rows", 2, 3 + 2 * rng.standard_t(4, 100))
    yield against_scipy("Normal, 100 rows", 0.25, rng.normal(50, 3, 100), "normal", stats.norm)


def groups():
    rng = np.random.default_rng(2)
    table = pl.DataFrame({"g": rng.permutation(np.repeat(np.arange(10**5), 50)), "x": rng.normal(50, 3, 5 * 10**6)})
    summary = pl.col("x").mean().alias("mean"), pl.col("x").std().alias("sd")
    ours = lambda: th.fit(table, y="x", by="g")  # noqa: E731
    yield Race("Normal, 10⁵ shuffled groups of 50", "Polars", 2, ours, lambda: table.group_by("g").agg(summary))
    x = 3 + 2 * rng.standard_t(4, (20_000, 100))
    table = {"g": np.repeat(np.arange(20_000), 100), "x": x.ravel()}
    yield Race(
        "Student t, 20,000 groups of 100",
        "a loop of iminuit",
        100,
        lambda: th.fit(table, "student_t", y="x", by="g"),
        lambda: [minuit_t(row) for row in x[:200]],
        lambda fits: sum(stats.t.logpdf(row, *m.values).sum() for row, m in zip(x, fits, strict=False)),
        peer_scale=100,
        ours_loglik=lambda fits: fits.loglik[:200].sum(),
    )


def censored():
    rng = np.random.default_rng(3)
    for n, label, goal in ((100, "100 rows", 25), (10**6, "10⁶", 50)):
        life, stop = 40 * rng.weibull(1.7, n), rng.uniform(0, 120, n)
        x, event = np.minimum(life, stop), (life <= stop).astype(int)

        def loglik(model, x=x, event=event):
            fitted = stats.weibull_min(model.params[1], scale=model.params[0])
            return np.where(event, fitted.logpdf(x), fitted.logsf(x)).sum()

        yield Race(
            f"Censored Weibull, {label}",
            "SurPyval",
            goal,
            lambda x=x, event=event: th.fit(x, "weibull", event=event),
            lambda x=x, event=event: surpyval.Weibull.fit(x=x, c=1 - event),
            loglik,
        )


def families():
    """Each family that SciPy fits by a search, with the arguments that make SciPy's model the same as ours."""
    at_zero = {"floc": 0}
    cases = [
        (th.student_t(4, 3, 2), {}),
        (th.cauchy(3, 2), {}),
        (th.logistic(3, 2), {}),
        (th.skew_normal(4, 3, 2), {}),
        (th.johnson_su(-1, 1.5, 3, 2), {}),
        (th.inverse_gamma(3, 2), at_zero),
        (th.weibull(1.7, 40), at_zero),
        (th.half_cauchy(2), at_zero),
        (th.loglogistic(3, 2), at_zero),
        (th.lomax(3, 2), at_zero),
        (th.burr(2, 3, 2), at_zero),
        (th.generalized_gamma(1, 0.5, 0.7), at_zero),
        (th.gompertz(0.1, 0.01), at_zero),
        (th.nakagami(2, 3), at_zero),
        (th.rice(3, 2), at_zero),
        (th.weibull3(2.5, 10, 5), {}),
        (th.gamma3(4, 2, 5), {}),
        (th.lognormal3(1, 0.5, 5), {}),
        (th.gumbel(3, 2), {}),
        (th.gev(0.15, 30, 6), {}),
        (th.generalized_pareto(0.2, 2), at_zero),
    ]
    for truth, held in cases:
        name, x = truth.family.name, truth.sample(200_000, seed=4)
        yield against_scipy(name, 20, x, name, truth.to_scipy().dist, **held)
