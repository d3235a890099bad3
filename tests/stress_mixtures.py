"""Fits seeded random mixtures, and has an independent search from the truth try to beat each answer.

    python tests/stress_mixtures.py [FITS [FIRST_SEED]]

A fault is a crash, a leaked warning, components out of order, or a component that has collapsed. A miss is a fit whose
likelihood is lower than SciPy's L-BFGS reaches from the true parameters, with SciPy's own densities. The run fails on
any fault, or if more than 5% of the fits miss.
"""

import multiprocessing
import sys
import warnings
from collections import Counter

import numpy as np
from scipy import optimize, special, stats

import thetahat as th
from thetahat.kernels import threads

BEATEN_BY, MOST_MISSES = 1e-3, 0.05
FEWEST_ROWS = 4  # of a component of the rival's; with fewer its peak may be spurious

# SciPy's distribution for a place and a log width, both on a scale on which components are about 1 wide.
KINDS = {
    "normal": lambda place, width: stats.norm(place, np.exp(width)),
    "logistic": lambda place, width: stats.logistic(place, np.exp(width) / 2),
    "lognormal": lambda place, width: stats.lognorm(np.exp(width) / 4, scale=np.exp(place / 4)),
    "weibull": lambda place, width: stats.weibull_min(5 / np.exp(width), scale=np.exp(place / 4)),
    "gamma": lambda place, width: stats.gamma(16 / np.exp(2 * width), scale=np.exp(place / 4 + 2 * width) / 16),
    "poisson": lambda place, _: stats.poisson((1 + place / 2) ** 2),
}
POSITIVE = ("lognormal", "weibull", "gamma")


def problem(seed):
    """Return the components' families, the truth as (3, components), a sample, and which rows were observed."""
    rng = np.random.default_rng(seed)
    name = str(rng.choice(["normal", *KINDS]))
    count = int(rng.integers(2, 11 if name == "normal" else 5))
    names = rng.choice(POSITIVE, count).tolist() if name in POSITIVE and rng.random() < 0.3 else [name] * count
    weights = rng.dirichlet(np.full(count, 2.0))
    truth = np.array([np.log(weights), np.cumsum(rng.uniform(1.5, 7, count)), rng.normal(0, 0.4, count)])
    sizes = rng.multinomial(int(50 * count * 30 ** rng.random()), weights)
    draws = [KINDS[each](*truth[1:, j]).rvs(sizes[j], random_state=rng) for j, each in enumerate(names)]
    x = rng.permutation(np.concatenate(draws)).astype(float)
    stops = rng.permutation(x) if name in POSITIVE and rng.random() < 0.4 else np.inf
    stops = np.where(rng.random(len(x)) < 0.5, stops, np.inf)
    return names, truth, np.minimum(x, stops), x <= stops


def rival(names, truth, x, event):
    """Return the log-likelihood that a search from the truth reaches, or minus infinity if a component dwindles."""

    def terms(own, name):
        each = KINDS[name](*own)
        found = (each.logpmf if name == "poisson" else each.logpdf)(x)
        found[~event] = each.logsf(x[~event])
        return np.maximum(found, -1e4)

    def loss(flat):
        point = flat.reshape(truth.shape)
        log_weights = special.log_softmax(point[0])
        joint = log_weights[:, None] + [terms(point[1:, j], name) for j, name in enumerate(names)]
        memberships = special.softmax(joint, axis=0)
        gradient = np.zeros(truth.shape)
        gradient[0] = memberships.sum(axis=1) - len(x) * np.exp(log_weights)
        for j, name in enumerate(names):
            for i, step in enumerate(1e-6 * np.eye(2)):
                slopes = (terms(point[1:, j] + step, name) - terms(point[1:, j] - step, name)) / 2e-6
                gradient[1 + i, j] = memberships[j] @ slopes
        return -special.logsumexp(joint, axis=0).sum() / len(x), -gradient.ravel() / len(x)

    found = optimize.minimize(loss, truth.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 60})
    log_weights, _, widths = found.x.reshape(truth.shape)
    is_sound = special.softmax(log_weights).min() * len(x) > FEWEST_ROWS and widths.min() > -2.5
    return -found.fun * len(x) if is_sound else -np.inf


def trial(seed):
    """Return the fit's status, its fault if it has one, and by how much the rival beats it."""
    names, truth, x, event = problem(seed)
    unit = 1.0 if names[0] == "poisson" else 10.0 ** np.random.default_rng(seed).uniform(-9, 9)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", th.FitWarning)
        try:
            fit = th.fit(x * unit, th.mixture(*names), event=None if event.all() else event)
            is_usable = fit.status in ("converged", "boundary")
            fault = fault_of(fit, names) if is_usable else None
        except Exception as error:
            return "crashed", f"{type(error).__name__}: {error}", 0.0
    ours = fit.loglik + event.sum() * np.log(unit) if is_usable else -np.inf
    with np.errstate(all="ignore"):
        return fit.status, fault, np.nan_to_num(rival(names, truth, x, event) - ours)


def fault_of(fit, names):
    if fit.n < 500 and len(names) < 4:  # the printout's intervals are slow otherwise
        repr(fit)
    rows = fit.membership().sum(axis=0)
    if not np.isclose(rows.sum(), fit.n):
        return "the memberships do not add up"
    if fit.status != "converged":
        return None
    families = [getattr(th, name) for name in names]
    parts = [each(*(fit.params[f"{name}_{j + 1}"] for name in each.params)) for j, each in enumerate(families)]
    for name in set(names):
        medians = [part.quantile(0.5) for part, own in zip(parts, names, strict=True) if own == name]
        if medians != sorted(medians):
            return "the components are out of order"
    spreads = [
        np.ptp(part.quantile([0.25, 0.75])) / (part.quantile(0.5) if names[0] in POSITIVE else 1) for part in parts
    ]
    return "a component has collapsed" if names[0] != "poisson" and min(spreads) < 1e-3 * np.median(spreads) else None


def _task(seed):
    threads.count = 1
    return seed, *trial(seed)


def main(fits=400, first=0):
    statuses, faults, misses = Counter(), 0, 0
    with multiprocessing.Pool() as pool:
        for seed, status, fault, shortfall in pool.imap_unordered(_task, range(int(first), int(first) + int(fits))):
            statuses[status] += 1
            faults += fault is not None
            misses += shortfall > BEATEN_BY
            if fault or shortfall > BEATEN_BY:
                print(f"seed {seed}: {fault or f'{status}, {shortfall:.3g} below the rival'}", flush=True)
    print(f"{fits} mixtures, {faults} faults, {misses} misses: {dict(statuses)}")
    return int(faults > 0 or misses > MOST_MISSES * int(fits))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
