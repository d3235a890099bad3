"""What follows a fit: distribution functions, predictions, tests and intervals."""

from functools import partial

import numpy as np
from harness import Limit, Race, timed
from scipy import stats

import thetahat as th


def first(rows, count):
    return {name: column[:count] for name, column in rows.items()}


def distribution_functions():
    pairs = [
        (th.gamma(2.5, 3), stats.gamma(2.5, scale=3)),
        (th.student_t(4.3, 0, 1), stats.t(4.3)),
        (th.beta(2.5, 3.5), stats.beta(2.5, 3.5)),
        (th.gamma(500, 3), stats.gamma(500, scale=3)),
    ]
    for ours, theirs in pairs:
        x = ours.sample(200_000, seed=0)
        yield Race(
            f"`cdf` of {ours}, 200,000 values", "SciPy", 1, lambda d=ours, x=x: d.cdf(x), lambda d=theirs, x=x: d.cdf(x)
        )


def predictive_quantiles(rng):
    rows = {name: rng.normal(size=2000) for name in "abc"}
    rows["y"] = rows["a"] + 2 * rows["b"] + rng.standard_t(4, 2000)
    fit, new = th.fit(rows, "student_t", formula="y ~ a + b + c"), first(rows, 1000)
    yield Race(
        "Two predictive quantiles, 1,000 rows of a Student t regression",
        "NumPy, 2,048 draws a row",
        2,
        lambda: fit.predict(new).quantile([0.05, 0.95]),
        lambda: np.quantile(new["a"][:, None] + rng.standard_t(4, (1000, 2048)), [0.05, 0.95], axis=1),
        warm_ups=1,
    )


def of_many_counts(rng, n=68_000):
    rows = {name: rng.normal(size=n) for name in "abcd"}
    rows |= {"g": rng.choice([*"abcdefghijklm"], n), "years": rng.uniform(0.1, 1, n)}
    rows["y"] = rng.poisson(rng.gamma(2, 0.5, n) * rows["years"] * np.exp(0.3 * rows["a"] - 1))

    def fit():
        return th.fit(rows, "negative_binomial", formula="y ~ a + b + c + d + g", exposure="years")

    works = {
        "predictive means of 5,000": lambda: fit().predict(first(rows, 5000)).mean(),
        "`goodness_of_fit(99)`": lambda: fit().goodness_of_fit(99),
    }
    for name, work in works.items():
        yield Race(
            f"Negative binomial regression of 68,000 rows, and {name}", "our fit alone", 0.1, work, fit, warm_ups=1
        )


def predictions(rng, n=50_000):
    rows = {"x": rng.normal(size=n), "lot": rng.integers(0, 1000, n)}
    rows["count"] = rng.poisson(np.exp(0.5 * rows["x"] + rng.normal(0, 0.4, 1000)[rows["lot"]]))
    rows["amount"] = rng.gamma(3, np.exp(np.sin(2 * rows["x"])))
    sizes = rng.normal(4 * rng.integers(0, 2, n))
    for name, fit, new in (
        ("Poisson random intercepts", lambda: th.fit(rows, "poisson", formula="count ~ x + (1 | lot)"), rows),
        ("A gamma smooth", lambda: th.fit(rows, "gamma", formula="amount ~ s(x)"), rows),
        ("Three normals where two would do", lambda: th.fit(sizes, th.mixture("normal", 3)), None),
    ):
        yield Race(
            f"{name}, 50,000 rows, and a predictive quantile{' of each' if new else ''}",
            "our fit alone",
            0.1,
            lambda fit=fit, new=new: fit().predict(new).quantile(0.9),
            fit,
            warm_ups=1,
        )


def of_many_groups(rng, groups=100_000):
    by = np.repeat(np.arange(groups), 5)
    for family, x in {"poisson": rng.poisson(3, len(by)), "normal": rng.normal(size=len(by))}.items():
        posteriors = partial(th.posterior, x, family, by=by)
        yield Race(
            f"`{family}` posteriors of 100,000 groups, and the interval of a probability",
            "our posteriors alone",
            0.1,
            lambda posteriors=posteriors: posteriors().interval(lambda d: d.sf(2)),
            posteriors,
        )
    yield Race(
        "`normal` posteriors of 100,000 groups, and the interval of the chance of a range",
        "our posteriors alone",
        0.1,
        lambda: posteriors().interval(lambda d: d.cdf(1) - d.cdf(-1)),
        posteriors,
        warm_ups=1,
    )


def races():
    yield from distribution_functions()
    for rows in (predictive_quantiles, of_many_counts, predictions, of_many_groups):
        yield from rows(np.random.default_rng(0))


def limits():
    """What follows a quick fit may take half a second."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50_000, 2)) @ rng.normal(size=(2, 10)) + rng.normal(size=(50_000, 10))
    gappy = np.where(rng.random(x.shape) < 0.08, np.nan, x)
    clusters = x[:150, :4] + 12 * rng.integers(0, 3, (150, 1))
    lines = {"x": x[:150, 0], "y": x[:150, 0] + rng.normal(size=150) + 5 * (rng.random(150) < 0.3)}
    factors = th.fit(x[:1000], "multivariate_normal", structure="factor(2)")
    works = {
        "a function's interval, for two factors of 1,000 × 10": partial(
            factors.interval, lambda d: d.given({1: 1.0}).marginal(0).quantile(0.9)
        )
    }
    for name, fit in {
        "a Gaussian of 50,000 × 10 with gaps": th.fit(gappy, "multivariate_normal", missing="use"),
        "three Gaussians of 150 × 4": th.fit(clusters, "mixture(multivariate_normal, 3)"),
        "a mixture of two lines of 150 rows": th.fit(lines, "mixture(normal, 2)", formula="y ~ x"),
    }.items():
        works[f"`goodness_of_fit(99)` of {name}"] = partial(fit.goodness_of_fit, 99)
    for name, work in works.items():
        yield Limit(f"Time of {name}", 0.5, " s", lambda work=work: timed(work, 1)[0])
