"""A cell is one simulated situation. The cells of a family come from its being in the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import thetahat as th
from examples import UNIVARIATE, WITH_SHARE, known, typical

NOMINAL = 0.05
USABLE = ("converged", "boundary")


@dataclass
class Cell:
    """`simulate(rng, repeats)` gives, for each quantity, how often each sample erred: a mean of 5% is right.

    NaN stands for an answer that was not given.
    """

    kind: str
    subject: str
    rows: int
    repeats: int
    simulate: Callable
    is_discrete: bool = False  # so that it may be conservative
    is_quick: bool = False  # so that CI runs it

    @property
    def name(self):
        return f"{self.kind}: {self.subject}, n = {self.rows}"


def truths():
    """Yield a member of each family of one number, and its fewest rows: ten, or thirty for three parameters."""
    for name in UNIVARIATE + WITH_SHARE:
        truth = typical(name)
        yield truth, 10 if len(truth.params) < 3 else 30


def samples(truth, rows, repeats, rng):
    """Return the arguments that fit many samples in one call, as groups."""
    x = truth.within_support(truth.sample(rows * repeats, rng))
    return {"data": x, "family": truth.family, "by": np.repeat(np.arange(repeats), rows), **known(truth)}


def missed(interval, truth, status=None):
    """Return 1 where the interval leaves the truth out. A sample without an estimate need not have one."""
    low, high = (np.asarray(end, float) for end in interval)
    misses = np.where(np.isnan(low) | np.isnan(high), np.nan, (low > truth) | (high < truth))
    return (
        misses
        if status is None
        else misses[np.isin(status, USABLE) | ~np.isnan(misses).reshape(len(misses), -1).any(axis=1)]
    )


def rejected(pvalues):
    return np.where(np.isnan(pvalues), np.nan, np.asarray(pvalues) <= NOMINAL)


def one_by_one(simulate):
    """Turn `simulate(rng)`, which gives the errors of one sample or None, into a cell's function."""

    def repeated(rng, repeats):
        found = [each for each in (simulate(rng) for _ in range(repeats)) if each is not None]
        return {name: np.array([np.mean(each[name]) for each in found]) for name in found[0]}

    return repeated


def censored(values, rng, share=0.3):
    """Return the values cut at random times, and which were observed. The times come from another sample."""
    stops = rng.permutation(values) + np.where(rng.random(len(values)) < 2 * share, 0, np.inf)
    return np.minimum(values, stops), values <= stops


def covariates(design, rows):
    """Return columns as users have them, the right side of a formula, and a coefficient whose truth is 0."""
    rng, place = np.random.default_rng(rows), np.arange(rows)
    x, site = rng.normal(size=rows), np.where(place % 2, "b", "a")
    if design == "years":
        return {"x": x, "year": 2005 + place * 20 // rows}, "x + year", "year"
    if design == "skewed":
        return {"x": x, "size": rng.lognormal(0, 1, rows)}, "x + size", "size"
    if design == "interacting":
        return {"x": x, "year": 2005 + place * 20 // rows, "site": site}, "x + year * site", "year:site[T.b]"
    return {"x": x, "lot": place // 5, "site": site}, "x + site + C(lot)", "site[T.b]"


DESIGNS = {"years": 10, "skewed": 10, "interacting": 20, "many levels": 40}  # with their fewest rows
SLOPE = 0.3  # of x, on the link's scale
RESPONSES = {
    "normal": lambda eta: th.normal(eta, 0.5),
    "lognormal": lambda eta: th.lognormal(eta, 0.5),
    "gamma": lambda eta: th.gamma(3, np.exp(eta) / 3),
    "weibull": lambda eta: th.weibull(2, np.exp(eta)),
    "gumbel": lambda eta: th.gumbel(eta, 0.5),
    "poisson": lambda eta: th.poisson(np.exp(1.5 + eta)),
    "negative_binomial": lambda eta: th.negative_binomial(np.exp(2 + eta), 3),
    "bernoulli": lambda eta: th.bernoulli(1 / (1 + np.exp(-eta))),
}


def regressions(family, design, rows, repeats, rng, is_censored=False):
    """Return the arguments that fit many regressions in one call, and the true distribution of one sample's rows."""
    columns, right, _ = covariates(design, rows)
    truth = RESPONSES[family](SLOPE * columns["x"])
    table = {name: np.tile(column, repeats) for name, column in columns.items()}
    table |= {"y": truth.sample(repeats, rng).ravel(), "sample": np.repeat(np.arange(repeats), rows)}
    arguments = {"data": table, "family": family, "formula": f"y ~ {right}", "by": "sample"}
    if is_censored:
        table["y"], table["seen"] = censored(table["y"], rng)
        arguments["event"] = "seen"
    return arguments, truth


def regression_grid():
    """Yield the family, design, rows and censoring of each regression that is simulated."""
    for design, fewest in DESIGNS.items():
        for family in RESPONSES:
            needs_more = family in ("bernoulli", "negative_binomial")
            yield family, design, fewest * (1 + 2 * needs_more), False
        yield "weibull", design, 2 * fewest, True
    yield "weibull", "interacting", 1000, True
    yield "bernoulli", "skewed", 1000, False


def described(family, design, is_censored):
    return f"{'censored ' * is_censored}{family} regression, {design}"
