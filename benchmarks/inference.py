"""Intervals, studies and posteriors."""

from functools import partial

import numpy as np
import surpyval
from harness import Race
from scipy import special, stats

import thetahat as th


def small_samples():
    x = th.weibull(1.7, 40).sample(100, seed=0)
    fit, model = th.fit(x, "weibull"), surpyval.Weibull.fit(x)

    def afresh():
        """SurPyval keeps the searches that it has done."""
        vars(model).pop("_lr_searches_kept", None)
        return model

    ours = lambda: fit.interval(lambda d: d.quantile(0.1))  # noqa: E731
    yield Race(
        "Interval of Weibull B10, 100 rows",
        "SurPyval, likelihood ratio",
        5,
        ours,
        lambda: afresh().quantile_cb(0.1, method="lr"),
    )
    yield Race(
        "Interval of the Weibull shape, 100 rows",
        "SurPyval, likelihood ratio",
        5,
        lambda: fit.interval("shape"),
        lambda: afresh().param_cb("beta", method="lr"),
    )
    samples = th.gamma(2, 3).sample((2000, 10), seed=0)
    yield Race(
        "Study of 100,000 gamma samples of 10",
        "a loop of SciPy fits, `floc=0`",
        20,
        lambda: th.study(th.gamma(2, 3), 10, 100_000),
        lambda: [stats.gamma.fit(row, floc=0) for row in samples],
        peer_scale=50,
    )


def against_pymc(work, ours, build, goal=10):
    """Times are for 4,000 effective draws of the worst parameter. The peer's compiling is not counted."""
    import arviz
    import nutpie
    import pymc

    with pymc.Model() as model:
        build(pymc)
    compiled = nutpie.compile_pymc_model(model)
    sample = lambda: nutpie.sample(compiled, draws=4000, chains=2, seed=1, progress_bar=False)  # noqa: E731
    ess = float(arviz.ess(sample()).to_array().min())
    return Race(work, "PyMC with nutpie", goal, ours, sample, peer_scale=4000 / ess, ours_scale=4000 / ours().ess)


def bayes():
    rng = np.random.default_rng(5)
    x, prior = (
        th.student_t(4, 3, 2).sample(200, seed=0),
        {"df": "gamma(2, 10)", "loc": "normal(0, 10)", "scale": "half_normal(10)"},
    )

    def student(pm):
        pm.StudentT(
            "x", pm.Gamma("df", 2, 0.1), mu=pm.Normal("loc", 0, 10), sigma=pm.HalfNormal("scale", 10), observed=x
        )

    yield against_pymc("Student t posterior, 200 rows", lambda: th.posterior(x, "student_t", prior=prior), student)
    z = rng.normal(size=(1000, 10))
    table = {f"z{i}": column for i, column in enumerate(z.T)} | {
        "y": rng.random(1000) < special.expit(z @ rng.normal(0, 0.4, 10))
    }
    normals = {"p:Intercept": "normal(0, 2.5)", "p:*": "normal(0, 2.5)"}

    def logistic(pm):
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2.5) + z @ pm.Normal("b", 0, 2.5, shape=10), observed=table["y"])

    yield against_pymc(
        "Logistic posterior, 1,000 × 10",
        lambda: th.posterior(table, "bernoulli", formula="y ~ .", prior=normals),
        logistic,
    )


def by_nuts():
    """Five rows a coefficient, under a prior with a sharp peak and heavy tails, defeat importance sampling."""
    rng = np.random.default_rng(7)
    z = rng.normal(size=(300, 60))
    table = {f"z{i}": column for i, column in enumerate(z.T)}
    table["y"] = rng.random(300) < special.expit(z[:, :5] @ rng.normal(0, 1, 5))
    prior = {"p:Intercept": "normal(0, 2.5)", "p:*": "student_t(3, 0, 0.1)"}

    def ours():
        found = th.posterior(table, "bernoulli", formula="y ~ .", prior=prior)
        assert found.method == "NUTS"
        return found

    def logistic(pm):
        slopes = pm.StudentT("b", 3, mu=0, sigma=0.1, shape=60)
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2.5) + z @ slopes, observed=table["y"])

    yield against_pymc("Sparse logistic posterior by NUTS, 300 × 60", ours, logistic, goal=1)


def sampled():
    def of_groups(truth, count, rows):
        return truth.sample(count * rows, seed=0), np.repeat(np.arange(count), rows)

    for truth, count, rows in [(th.weibull(1.7, 40), 1000, 20), (th.gamma(2, 3), 250, 3)]:
        family, (x, by) = truth.family.name, of_groups(truth, count, rows)
        some = x.reshape(count, rows)[:50]
        works = {
            "Posteriors": (lambda x, family=family, **by: th.posterior(x, family, **by), 2),
            "Predictive quantiles": (
                lambda x, family=family, **by: th.fit(x, family, **by).predict().quantile(0.95),
                4,
            ),
        }
        for name, (work, goal) in works.items():
            yield Race(
                f"{name} of {count:,} `{family}` groups of {rows}",
                "a loop of our own",
                goal,
                partial(work, x, by=by),
                lambda work=work, some=some: [work(own) for own in some],
                peer_scale=count / len(some),
                warm_ups=1,
            )

    rng = np.random.default_rng(8)
    z = rng.normal(size=(3000, 4))
    table = {f"z{i}": column for i, column in enumerate(z.T)}
    table["y"] = (z @ rng.normal(0, 0.5, (4, 20)) + rng.gumbel(size=(3000, 20))).argmax(axis=1).astype(str)
    yield Race(
        "Softmax posterior of 20 labels, 3,000 × 4",
        "our fit",
        0.1,
        lambda: th.posterior(table, "categorical", formula="y ~ ."),
        lambda: th.fit(table, "categorical", formula="y ~ ."),
        warm_ups=1,
    )


def pooling():
    rng = np.random.default_rng(6)
    sku = np.repeat(np.arange(10**5), rng.integers(3, 30, 10**5))
    sales = {"sku": sku, "units": rng.poisson(rng.gamma(1.5, 3, 10**5)[sku])}
    ours = lambda: th.posterior(sales, "poisson", y="units", by="sku", prior="pooled").predict()  # noqa: E731
    mean, size = ours().params.values()

    def budget():
        for _ in range(5):
            th.fit(sales, "poisson", y="units", by="sku")
        stats.nbinom.ppf(0.95, size, size / (size + mean))

    yield Race(
        "Pooled quantiles of 10⁵ Poisson groups",
        "5 of our `by` fits, and one SciPy quantile call",
        1,
        lambda: ours().quantile(0.95),
        budget,
    )
