"""The built-in families: one file each, and one entry in this list."""

from functools import cache
from importlib import import_module
from typing import Any

from thetahat.errors import unknown

KINDS = {
    "Real line": ["normal", "student_t", "cauchy", "logistic", "laplace", "skew_normal", "johnson_su"],
    "Positive": [
        "lognormal",
        "exponential",
        "gamma",
        "inverse_gamma",
        "inverse_gaussian",
        "weibull",
        "rayleigh",
        "half_normal",
        "half_cauchy",
        "loglogistic",
        "lomax",
        "pareto",
        "burr",
        "generalized_gamma",
        "gompertz",
        "nakagami",
        "rice",
    ],
    "With a threshold": ["weibull3", "gamma3", "lognormal3"],
    "Extremes": ["gumbel", "gev", "generalized_pareto"],
    "Bounded, circular": ["beta", "uniform", "von_mises"],
    "Counts": [
        "bernoulli",
        "binomial",
        "beta_binomial",
        "poisson",
        "negative_binomial",
        "geometric",
        "zero_inflated_poisson",
        "zero_inflated_negative_binomial",
    ],
    "Labels": ["categorical"],
    "Multivariate": ["multivariate_normal", "multivariate_t", "dirichlet"],
}
NAMES = [name for names in KINDS.values() for name in names]
OTHER_NAMES = {
    "gaussian": "normal",
    "t": "student_t",
    "nbinom": "negative_binomial",
    "genextreme": "gev",
    "fisk": "loglogistic",
}


@cache
def named(name: str) -> Any:
    """A built-in family. Each is imported on first use."""
    if name not in NAMES:
        raise unknown("family", name, [OTHER_NAMES[name.lower()]] if name.lower() in OTHER_NAMES else NAMES)
    return getattr(import_module(f"{__name__}.{name}"), name)
