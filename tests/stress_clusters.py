"""Fits seeded random mixtures of multivariate normals and t's, with awkward sizes, units, ties, weights and gaps.

    python tests/stress_clusters.py [FITS [FIRST_SEED]]

A fault is a crash, a leaked warning, a fit that does not converge, a log-likelihood that its own distribution does not
give, a missing standard error, or a maximum that is below the truth's likelihood.
"""

import sys
import warnings
from collections import Counter

import numpy as np

import thetahat as th

STRUCTURES = ("full", "full", "full", "diagonal", "spherical", "pca(1)", "factor(1)", "shrunk")


def truth_of(rng, structure, is_shared):
    size, width = rng.integers(1, 5), rng.integers(3 if "(" in structure else 1, 7)
    noise = rng.lognormal(0, 0.5, (size, 1 if structure in ("spherical", "pca(1)") else width, 1))
    factors = {"diagonal": 0, "spherical": 0, "pca(1)": 1, "factor(1)": 1}.get(structure, width)
    loadings = rng.normal(size=(size, width, factors))
    covs = loadings @ loadings.mT + noise * np.eye(width)
    means, weights = rng.uniform(1, 6) * rng.normal(size=(size, width)), rng.dirichlet(np.full(size, 3.0))
    df = [rng.uniform(1, 10)] if rng.random() < 0.3 else []
    params = [[weights[j] / weights.sum(), *df, means[j], covs[0 if is_shared else j]] for j in range(size)]
    family = th.mixture("multivariate_t" if df else "multivariate_normal", size)
    return family(*(value for own in params for value in own))


def problem(seed):
    """Return the arguments of a fit, and the log-likelihood that it must reach."""
    rng = np.random.default_rng(seed)
    structure, is_shared = rng.choice(STRUCTURES).item(), rng.random() < 0.25
    truth = truth_of(rng, structure, is_shared)
    x = truth.sample(int(6 * 600 ** rng.random()), rng)
    is_rounded, has_gaps = rng.random() < 0.15, rng.random() < 0.3
    x = np.round(x) if is_rounded else x
    if has_gaps:
        x[:, 1:][rng.random(x[:, 1:].shape) < 0.2] = np.nan
    weights = rng.choice([np.ones(len(x)), np.ones(len(x)), rng.integers(1, 4, len(x)), rng.uniform(0, 2, len(x))])
    units = 10 ** rng.uniform(-9, 9, 1 if structure in ("spherical", "pca(1)") else truth.width)
    seen = (x + rng.choice([0, 1e5])) * units

    single = truth.family.components.families[0]
    size = len(truth.parts) + int(rng.choice([0, 0, 1]))
    family = th.mixture(single, size, shared=list(single.params)[-1:] if is_shared else [])
    has_rows = len(x) * truth.weights.min() > 6 * (truth.width + 1)  # so that the truth is no collapsed maximum
    mark = weights @ (truth.logpdf(x) - (~np.isnan(x) * np.log(units)).sum(axis=1))
    has_maximum = not (is_rounded and single is th.multivariate_t)  # which can be a spike on tied rows
    arguments = {"data": seen, "family": family, "weights": weights, "structure": structure}
    return arguments | {
        "missing": "use"
    } if has_gaps else arguments, mark if has_rows and has_maximum and structure != "shrunk" else None


def fault_of(fit, arguments, mark):
    repr(fit)
    if fit.status not in ("converged", "boundary"):
        return fit.status if fit.status == "not_converged" or mark is not None else None
    x, weights = arguments["data"], arguments["weights"]
    if not np.isclose(weights @ fit.distribution().logpdf(x), fit.loglik, rtol=1e-7, atol=1e-3):
        return "the log-likelihood is not that of the distribution"
    if fit.status == "converged" and not all(np.isfinite(error).all() for error in fit.se.values()):
        return "a standard error is missing"
    if np.isnan(fit.predict().pvalue(x[:3])).any():
        return "a p-value is NaN"
    return f"{mark - fit.loglik:.3g} below the truth" if mark is not None and fit.loglik < mark - 1e-3 else None


def trial(seed):
    """Return the fit's status, and its fault if it has one."""
    arguments, mark = problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", th.FitWarning)
        try:
            fit = th.fit(**arguments)
            return fit.status, fault_of(fit, arguments, mark)
        except Exception as error:
            return "crashed", f"{type(error).__name__}: {error}"


def main(fits=1000, first=0):
    statuses, faults = Counter(), 0
    for seed in range(first, first + fits):
        status, fault = trial(seed)
        statuses[status] += 1
        if fault:
            faults += 1
            print(f"seed {seed}: {fault}", flush=True)
    print(f"{fits} fits of mixtures of rows, {faults} faults: {dict(statuses)}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
