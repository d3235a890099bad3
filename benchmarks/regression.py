"""Fits with covariates: ours from a table and a formula, the peers' from a ready matrix."""

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor, TweedieDistribution
from harness import Race, timed
from lifelines import WeibullAFTFitter
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import thetahat as th

TOLERANCE = 1e-8  # scikit-learn's default stops short of the maximum


def design(rng, n, p):
    """Covariates that correlate at about 0.5, as real ones do."""
    x = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    table = pd.DataFrame({f"x{i}": column for i, column in enumerate(x.T)})
    return x, table, "y ~ " + " + ".join(table.columns), 0.3 + x @ (rng.normal(size=p) / np.sqrt(p))


def against_fastest(work, goal, family, table, formula, x, peers, loglik):
    y = table["y"].to_numpy()
    name = min(peers, key=lambda name: timed(lambda: peers[name].fit(x, y), 1)[0])
    return Race(
        work,
        name,
        goal,
        lambda: th.fit(table, family, formula=formula),
        lambda: peers[name].fit(x, y),
        lambda model: loglik(y, model.predict_proba(x)[:, 1] if hasattr(model, "classes_") else model.predict(x)).sum(),
    )


def glum(family, **options):
    return {"glum": GeneralizedLinearRegressor(family=family, alpha=0, **options)}


def tweedie(rng, power=1.5):
    """glum gives no likelihood, so its means are scored at the dispersion that suits them best."""
    x, table, formula, eta = design(rng, 500_000, 20)
    y = table["y"] = th.tweedie(np.exp(eta), 6, power).sample(seed=rng)  # about two thirds are 0
    peer = GeneralizedLinearRegressor(family=TweedieDistribution(power), alpha=0)

    def loglik(model):
        means = {"y": y, "eta": np.log(model.predict(x))}
        return th.fit(means, "tweedie", formula="y ~ offset(eta)", fixed={"power": power}).loglik

    ours = lambda: th.fit(table, "tweedie", formula=formula, fixed={"power": power})  # noqa: E731
    return Race("Tweedie at a fixed power, 500,000 × 20", "glum", 1.5, ours, lambda: peer.fit(x, y), loglik)


def races():
    rng, solvers = np.random.default_rng(4), ("lbfgs", "newton-cholesky")
    x, table, formula, eta = design(rng, 10**6, 20)

    table["y"] = eta + rng.normal(size=len(x))
    gaussian = lambda y, mean: stats.norm(mean, np.std(y - mean)).logpdf(y)  # noqa: E731
    yield against_fastest("Least squares, 10⁶ × 20", 3, "normal", table, formula, x, glum("normal"), gaussian)

    table["y"] = 1.0 * (rng.random(len(x)) < special.expit(eta))
    peers = glum("binomial") | {
        f"scikit-learn, {s}": LogisticRegression(C=np.inf, solver=s, tol=TOLERANCE) for s in solvers
    }
    yield against_fastest("Logistic, 10⁶ × 20", 5, "bernoulli", table, formula, x, peers, stats.bernoulli.logpmf)

    table["y"] = 1.0 * rng.poisson(np.exp(eta))
    peers = glum("poisson") | {
        f"scikit-learn, {s}": PoissonRegressor(alpha=0, solver=s, tol=TOLERANCE) for s in solvers
    }
    yield against_fastest("Poisson, 10⁶ × 20", 5, "poisson", table, formula, x, peers, stats.poisson.logpmf)

    yield tweedie(np.random.default_rng(5))

    level = rng.integers(0, 1000, len(x))
    x = table[["x0", "x1", "x2"]].assign(g=pd.Categorical(level))
    table = x.assign(y=1.0 * rng.poisson(np.exp(0.3 * x["x0"] + rng.normal(0, 0.5, 1000)[level])))
    peers, formula = glum("poisson", drop_first=True), "y ~ x0 + x1 + x2 + g"
    yield against_fastest(
        "Poisson, 10⁶ with 1,000 levels", 1, "poisson", table, formula, x, peers, stats.poisson.logpmf
    )

    x, table, formula, eta = design(rng, 10**5, 10)
    life, stop = np.exp(eta) * rng.weibull(1.7, len(x)), rng.uniform(0, 6, len(x))
    table = table.assign(y=np.minimum(life, stop), failed=life <= stop)
    yield Race(
        "Censored Weibull, 10⁵ × 10",
        "lifelines",
        10,
        lambda: th.fit(table, "weibull", formula=formula, event="failed"),
        lambda: WeibullAFTFitter().fit(table, "y", "failed"),
        lambda model: model.log_likelihood_,
    )
