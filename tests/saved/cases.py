"""One model of each kind. `python tests/saved/cases.py` saves those that have no file yet: a file is never rewritten,
since every later release must open it."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import thetahat as th

HERE = Path(__file__).parent


def rows(n, seed):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(1, 5, n), np.resize(["007", "7a", "=b"], n)
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "site": np.resize([1, 2], n),
            "y": 1 + 2 * x + (g == "007") + rng.normal(size=n),
            "life": 3 * rng.weibull(2, n),
            "seen": rng.random(n) < 0.8,
            "count": rng.poisson(x),
            "hits": rng.binomial(6, x / 6),
            "trials": 6,
            "even": np.resize([2, 3, 3, 2, 4], n),
            "w": rng.integers(1, 4, n),
            "gappy": np.where(rng.random(n) < 0.2, np.nan, x + rng.normal(size=n)),
            "curve": 5 * x / (2 + x) + 0.1 * rng.normal(size=n),
        }
    )


OLD, NEW = rows(48, 1), rows(12, 2)
CASES = {
    "normal": (th.fit, "normal", {"y": "y", "debias": True}),
    "gamma": (th.fit, "gamma", {"y": "life", "debias": True}),
    "censored": (th.fit, "weibull", {"y": "life", "event": "seen", "truncate": (0.01, None), "cov": "robust"}),
    "limit": (th.fit, "negative_binomial", {"y": "even"}),
    "groups": (th.fit, "binomial", {"y": "hits", "trials": "trials", "by": ["g", "site"]}),
    "mode": (th.fit, "poisson", {"y": "count", "prior": {"mean": th.gamma(2, 1)}}),
    "categorical": (th.fit, "categorical", {"y": "g", "weights": "w"}),
    "vectors": (th.fit, "multivariate_normal", {"y": ["x", "y"]}),
    "linear": (th.fit, "normal", {"formula": "y ~ bs(x, df=4, extrapolation='extend') + C(g)", "weights": "w"}),
    "counts": (th.fit, "poisson", {"formula": "count ~ poly(x, 2) + g", "exposure": "w", "debias": True}),
    "spread": (th.fit, "gamma", {"formula": {"mean": "life ~ scale(x)", "shape": "~ C(site)"}, "debias": True}),
    "curve": (th.fit, "normal", {"formula": "curve ~ top * x / (half + x)", "start": {"top": 4, "half": 1}}),
    "pooled": (th.posterior, "poisson", {"y": "count", "by": "g", "prior": "pooled"}),
    "bayes_linear": (th.posterior, "normal", {"formula": "y ~ x", "prior": th.normal_inverse_gamma(0, 0.1, 2, 1)}),
    "draws": (th.posterior, "gamma", {"y": "life", "prior": {"scale": th.normal(1, 2).given(above=0.1)}}),
    "gaps": (th.posterior, "multivariate_normal", {"y": ["gappy", "y"], "missing": "use"}),
}


def made(name, data=OLD):
    verb, family, arguments = CASES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", th.FitWarning)
        return verb(data, family, **arguments)


def values(model):
    """Some numbers that depend on most of a model."""
    is_fit = hasattr(model, "params")
    found = [*(model.params if is_fit else model.mean).values(), *(model.se if is_fit else model.sd).values(), model.n]
    response = {"labels": NEW["g"], "vector": NEW.fillna(2.0), "number": 3}[model.family.response]
    found.append(model.predict(NEW).logpdf(response))
    if is_fit:
        found += [model.aic, model.cov, model.distribution(NEW).logpdf(response)]
        found += [model.quantile(0.9, NEW)] if model.family.response == "number" else []
    return np.hstack([np.ravel(each) for each in found])


def thinned(model):
    """With few draws, so that its file is small."""
    with np.errstate(all="ignore"):
        parameter_posterior = model.parameter_posterior
    if hasattr(parameter_posterior, "weights"):
        parameter_posterior.values = [each[::256] for each in parameter_posterior.values]
        parameter_posterior.weights = [each[::256] / each[::256].sum() for each in parameter_posterior.weights]
    if hasattr(parameter_posterior, "covs"):
        parameter_posterior.means, parameter_posterior.covs = (
            parameter_posterior.means[::256],
            parameter_posterior.covs[::256],
        )
    return model


if __name__ == "__main__":
    for name in CASES:
        if not (path := HERE / f"{name}.json").exists():
            (model := thinned(made(name))).save(path)
            (HERE / f"{name}.values").write_text(json.dumps(values(model).tolist()) + "\n")
