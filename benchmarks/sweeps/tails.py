"""Exact zeros, cured shares, thresholds, grids and reports."""

# ruff: noqa: B023

from functools import cache, partial

import numpy as np
import xarray as xr
from scipy import stats

import thetahat as th
from sweeps.cases import Case, fit_and_methods, following, reported, term_tests
from sweeps.tables import COVARIATES, table

DAYS = 400  # in each cell of a grid


@cache
def policies(n):
    """The common table, with a cost that is often 0, a life that often has no end, and daily rain."""
    rng, rows = np.random.default_rng(28), table(n)
    claims = rng.poisson(np.exp(0.15 * rows["a"] - 0.3))
    life = np.where(rng.random(n) < 0.6, np.inf, 300 * rng.weibull(1.6, n))
    stop = rng.uniform(400, 1200, n)
    more = {"cost": rng.gamma(1.5 * claims, 400), "days": np.minimum(life, stop), "broke": life < stop}
    return rows.assign(**more, rain=20 * rng.pareto(6, n))


def zeros(n):
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    rows = policies(n)
    glum = GeneralizedLinearRegressor(family=TweedieDistribution(1.4), formula=f"cost ~ {COVARIATES}", drop_first=True)
    for family, y, more in (
        ("tweedie", "cost", {}),
        ("zero_adjusted(gamma)", "cost", {}),
        ("zero_adjusted(negative_binomial)", "units", {}),
        ("cured(weibull)", "days", {"event": "broke"}),
    ):
        yield from fit_and_methods(family, partial(th.fit, rows, family, y=y, **more))
        fit = partial(th.fit, rows, family, formula=f"{y} ~ {COVARIATES}", **more)
        yield from fit_and_methods(f"{family} regression", fit, rows=rows[:5], term_tests=term_tests)
    fit = partial(th.fit, rows, "tweedie", formula=f"cost ~ {COVARIATES}", fixed={"power": 1.4})
    yield Case("fit tweedie regression at a fixed power", fit, "glum", partial(glum.fit, rows))
    compare = partial(th.compare, rows, y="cost")
    yield Case("compare costs", compare)
    yield from following("compare costs", compare, print=repr, report=reported())


def return_level(distribution):
    return distribution.return_level(100, per_year=365)


def thresholds(n):
    rows = policies(n)
    rain, threshold = rows["rain"].to_numpy(), rows["rain"].quantile(0.7 if n < 1000 else 0.95)
    peer = "SciPy", lambda: stats.genpareto.fit(rain[rain > threshold] - threshold, floc=0)
    for label, more, theirs, new in (
        ("peaks", {"y": "rain"}, peer, None),
        ("peaks with a trend", {"formula": "rain ~ a"}, (), rows[:1]),
    ):
        yield from fit_and_methods(
            label,
            partial(th.fit, rows, "generalized_pareto", threshold=threshold, **more),
            theirs,
            interval=lambda fit: fit.interval(return_level, rows=new),
            predict=lambda fit: return_level(fit.predict(new)),
            report=reported(new),
        )


def grids(n):
    """A grid has about four times as many values as the section has rows."""
    side = max(2, round(np.sqrt(4 * n / DAYS)))
    values = np.random.default_rng(29).gumbel(30, 8, (DAYS, side, side))
    values[:, 0, 0] = np.nan
    grid = xr.DataArray(values, dims=["day", "lat", "lon"], coords={"lat": range(side), "lon": range(side)})
    calls = {
        "print": repr,
        "return_level": lambda cells: cells.return_level([10, 100]).compute(),
        "interval": lambda cells: [end.compute() for end in cells.interval(lambda d: d.return_level(100))],
        "to_dataset": lambda cells: cells.to_dataset().compute(),
    }
    for label, data, family, more in (
        ("gev grid", grid, "gev", {}),
        ("grid of peaks", grid, "generalized_pareto", {"threshold": 40}),
        ("gev grid on Dask", grid.chunk(lat=max(1, side // 4)), "gev", {}),
    ):

        def fit():
            cells = th.fit(data, family, dim="day", **more)
            cells.status.compute()
            return cells

        peer = ("a loop of SciPy fits", partial(stats.genextreme.fit, values[:, 1, 1]), side**2 - 1) if not more else ()
        yield Case(f"fit {label}", fit, *peer)
        yield from following(label, fit, **calls)


def reports(n):
    rows = table(n)
    for label, family, more, at in (
        ("gamma", "gamma", {"y": "amount"}, None),
        ("weibull regression", "weibull", {"formula": "hours ~ a + region", "event": "failed"}, rows[:2]),
        ("poisson by region", "poisson", {"y": "units", "by": "region"}, None),
        ("a smooth", "normal", {"formula": "level ~ s(a)"}, rows[:2]),
        ("random intercepts", "normal", {"formula": "level ~ a + (1 | store)"}, rows[["a"]][:2]),
    ):
        yield from following(label, partial(th.fit, rows, family, **more), report=reported(at))
