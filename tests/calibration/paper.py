"""The tests of a table for a paper: of terms, of contrasts, and of functions."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import RESPONSES, SLOPE, USABLE, Cell, missed, one_by_one, rejected

KIND = "Terms and contrasts"
BETWEEN_LEVELS = {"g[T.c]": 1, "g[T.b]": -1}


def tables(rows, repeats, rng):
    """Return many samples of a covariate that matters, an idle factor g of four levels, and lots of five rows."""
    place = np.arange(rows * repeats)
    x, g = rng.normal(size=len(place)), np.array([*"abcd"])[place % 4]
    return {"x": x, "g": g, "lot": place % rows // 5, "sample": place // rows}


def idle(fits, terms):
    """Return how often each of these terms, whose truth is 0, is rejected."""
    tests, is_usable = fits.term_tests(), np.isin(fits.status, USABLE)
    return {term: rejected(tests.pvalue[tests.term.str.partition(":")[2] == term])[is_usable] for term in terms}


def of_terms(family, rows, has_lots, formula, arguments, rng, repeats):
    table = tables(rows, repeats, rng)
    eta = SLOPE * table["x"] + has_lots * 0.5 * rng.normal(size=(repeats, rows))[table["sample"], table["lot"]]
    if family == "categorical":
        table["y"] = (eta[:, None] * [0, 1, -1] + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)
    else:
        table["y"] = RESPONSES[family](eta).sample(seed=rng)
    fits = th.fit(table, family, formula=formula, by="sample", **arguments)
    prefix = next(name for name in fits.params if name.endswith(":g[T.b]")).partition(":")[0]
    weights = {f"{prefix}:{name}": weight for name, weight in BETWEEN_LEVELS.items()}
    pvalues = [fit.contrast(weights).pvalue() for _, fit in fits.items() if fit.status in USABLE]
    return idle(fits, ["g", "x:g"] if "*" in formula else ["g"]) | {"contrast": rejected(pvalues)}


def of_smooth(family, rows, rng, repeats):
    table = tables(rows, repeats, rng) | {"z": rng.random(rows * repeats)}
    table["y"] = RESPONSES[family](SLOPE * table["x"]).sample(seed=rng)
    return idle(th.fit(table, family, formula="y ~ x + s(z)", by="sample"), ["s(z)"])


def of_groups(first, second, sizes, of, rng):
    """The two truths have the same value of the quantity."""
    values = np.concatenate([first.sample(sizes[0], rng), second.sample(sizes[1], rng)])
    fits = th.fit(values, first.family, by=np.repeat(["a", "b"], sizes))
    errors = {"difference": missed(fits.contrast({"b": 1, "a": -1}, of), 0)}
    if first.family.support.low == 0:
        errors["ratio"] = missed(fits.contrast({"b": 1, "a": -1}, of, ratio=True), 1)
    return errors


def of_quantile(truth, rows, rng, repeats):
    fits = th.fit(truth.sample(rows * repeats, rng), truth.family, by=np.arange(rows * repeats) // rows)
    return {"quantile": rejected(fits.interval(lambda d: d.quantile(0.9)).pvalue(truth.quantile(0.9)))}


def cells():
    for subject, family, rows, has_lots, formula, arguments in (
        ("gamma", "gamma", 20, False, "y ~ x * g", {}),
        ("poisson", "poisson", 20, False, "y ~ x * g", {}),
        ("softmax", "categorical", 80, False, "y ~ x + g", {}),
        ("robust poisson", "poisson", 40, False, "y ~ x * g", {"cov": "robust"}),
        ("robust gamma", "gamma", 200, False, "y ~ x * g", {"cov": "robust"}),
        ("clustered poisson", "poisson", 60, True, "y ~ x + g", {"cluster": "lot"}),
        ("normal with lots", "normal", 40, True, "y ~ x * g + (1 | lot)", {}),
    ):
        simulate = partial(of_terms, family, rows, has_lots, formula, arguments)
        yield Cell(KIND, subject, rows, 500, simulate, is_discrete=family in ("poisson", "categorical"))
    for family in ("normal", "poisson"):
        yield Cell(KIND, f"{family} smooth", 100, 400, partial(of_smooth, family, 100), family == "poisson")
    for first, second, sizes, of in (
        (th.normal(0, 1), th.normal(0, 3), (10, 5), "mean"),
        (th.gamma(2, 3), th.gamma(6, 1), (20, 20), lambda d: d.mean()),
        (th.bernoulli(0.1), th.bernoulli(0.1), (500, 1000), "p"),
        (th.poisson(1), th.poisson(1), (10, 20), "mean"),
    ):
        simulate = one_by_one(partial(of_groups, first, second, sizes, of))
        yield Cell(KIND, f"two {first.family.name} groups", sum(sizes), 500, simulate, first.discrete)
    yield Cell(KIND, "p-value of a weibull quantile", 10, 1000, partial(of_quantile, th.weibull(2, 1), 10))
