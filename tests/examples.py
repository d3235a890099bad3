"""Parameters for any registered family, from its domains alone."""

import numpy as np

import thetahat as th
from thetahat.families import catalog

UNIVARIATE = [name for name in catalog.NAMES if catalog.named(name).response == "number"]
WITH_SHARE = ["zero_adjusted(gamma)", "zero_adjusted(negative_binomial)"]  # which the harness takes too
TRIALS = 12

# The practical ranges of shapes, which their domain does not tell.
WIDE = {
    ("gev", "shape"): (-0.9, 1.5),
    ("generalized_pareto", "shape"): (-0.9, 2),
    ("skew_normal", "shape"): (-20, 20),
    ("tweedie", "power"): (1.1, 1.98),
    ("pearson3", "skew"): (-1.9, 1.9),
    ("log_pearson3", "skew"): (-1.9, 1.9),
}


def typical(name):
    """A well-behaved member of the family."""
    family, values = getattr(th, name), {}
    for at, (param, domain) in enumerate(family.params.items()):
        low, high = WIDE.get((name, param), (-1, 2))
        by_link = {"identity": low + 0.45 * (high - low), "log": 3.3 - 0.5 * at, "logit": domain.range.low + 0.3}
        values[param] = 1.5 + at if domain.role == "location" else by_link[domain.link]
    return family(**values, **dict.fromkeys(family.known, TRIALS))


def anywhere(name, rng):
    """A member from the family's whole practical range."""
    family, values = getattr(th, name), {}
    for param, domain in family.params.items():
        if domain.link == "identity":
            values[param] = rng.uniform(*WIDE.get((name, param), (-3, 3)))
        elif (name, param) in WIDE:
            values[param] = rng.uniform(*WIDE[name, param])
        elif domain.link == "logit":
            values[param] = 1 / (1 + np.exp(rng.uniform(-4, 4)))
        else:
            is_spread = param in ("sdlog", "scale") and domain.role == "shape"
            values[param] = np.exp(rng.uniform(*np.log((0.02, 3) if is_spread else (0.3, 50))))
    if name == "uniform":
        values = dict(zip(values, sorted(values.values()), strict=True))
    return family(**values, **{known: rng.integers(2, 60) for known in family.known})


def has_units(family):
    return not (family.support.whole or family.support.circular) and family.support.high == np.inf


def has_origin(family):
    return has_units(family) and family.support.low == -np.inf


def known(distribution):
    return {name: float(distribution.arguments[name]) for name in distribution.family.known}
