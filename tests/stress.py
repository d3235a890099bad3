"""Fits seeded random problems, and has an independent search try to beat each answer.

    python tests/stress.py [FITS [FIRST_SEED [FAMILY]]]

A fault is a crash, a leaked warning, or a `converged` fit that the search beats with another interior maximum. The
search is SciPy's Nelder-Mead from several starts. It shares only the families' formulas with the package, and
test_families.py holds those to SciPy's.
"""

import multiprocessing
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
from scipy import optimize, special

import thetahat as th
from examples import UNIVARIATE, WITH_SHARE, anywhere, has_origin, has_units, known
from thetahat.kernels import threads
from thetahat.kernels.expr import lift, symbol
from thetahat.kernels.kernel import Kernel

BEATEN_BY = 1e-4
COMB = 0.05  # within this of a power of 1, a Tweedie's teeth match values by chance, and fits do not seek such peaks


def problem(name, seed):
    """The truth, its sample in standard units, the events, and the unit and origin that the package sees it in."""
    rng = np.random.default_rng(seed)
    truth = anywhere(name, rng)
    family, n = truth.family, int(5 * 2000 ** (rng.random() ** 1.5))
    x, event = truth.sample(n, rng), np.ones(n, bool)
    if family.support.atom == np.inf:  # those that never fail are censored when the study ends
        end = truth.quantile(rng.uniform(0.5, 1) * truth.cdf(1e300))
        x, event = np.minimum(x, end), x <= end
    if not family.support.whole:
        least = family.support.low if truth.has_exact_zeros else np.nextafter(family.support.low, 1)
        x = np.clip(x, max(least, -1e100), min(np.nextafter(family.support.high, 0), 1e100))
    if not family.support.circular and rng.random() < 0.5:
        share = rng.uniform(0, 0.8)
        if rng.random() < 0.5:
            stops = np.quantile(x, 1 - share, method="lower")
        else:
            stops = np.quantile(x, rng.beta(max(1 - share, 0.01) * 2, share * 2 + 1e-3, n), method="lower")
        x, event = np.minimum(x, stops), event & (x <= stops)
    unit = 10.0 ** rng.uniform(-9, 9) if has_units(family) else 1.0
    origin = unit * rng.choice([0, 1, -1]) * 10 ** rng.uniform(0, 7) if has_origin(family) else 0.0
    seen = x * unit + origin
    return truth, (seen - origin) / unit, event, unit, seen


@cache
def kernels(family):
    x, params = symbol("x"), [*family.params, *family.known]
    arguments = [x, *map(symbol, params)]
    return [Kernel([lift(f)], ["x"], params) for f in (family.logpdf(*arguments), family.tails(*arguments)[1])]


def rival(truth, x, event, rng):
    """Yields the log-likelihood at each interior maximum that the search finds."""
    family, extra = truth.family, list(known(truth).values())
    links = np.array([domain.link for domain in family.params.values()])
    positive, share = links == "log", links == "logit"
    lows = np.array([domain.range.low for domain in family.params.values()])
    censored = x[~event & ((x > family.support.low) | family.support.has_mass_at_low)]
    tallies = [np.unique(values, return_counts=True) for values in (x[event], censored)]

    def loss(free):
        params = np.append(np.where(positive, np.exp(free), np.where(share, lows + special.expit(free), free)), extra)
        parts = zip(kernels(family), tallies, strict=True)
        total = sum(kernel.values([values], params)[0] @ counts for kernel, (values, counts) in parts if len(values))
        return -total if np.isfinite(total) else 1e300

    true = np.array(list(truth.params.values()))
    centre = np.where(positive, np.log(true), np.where(share, special.logit(true - lows), true))
    for attempt in range(1 if len(x) > 500 else 3 if family.single_peak else 6):
        start = centre + (attempt > 0) * rng.normal(size=len(centre))
        for _ in range(2 if loss(start) < 1e300 else 0):  # once more from the end, as a collapsed simplex needs
            simplex = start + 0.1 * np.eye(len(start) + 1, len(start), -1)
            options = {"initial_simplex": simplex, "xatol": 1e-6, "fatol": 1e-7, "maxfev": 150 * len(start)}
            found = optimize.minimize(loss, start, method="Nelder-Mead", options=options)
            start = found.x
        if loss(start) < 1e300:
            yield -found.fun, start, lambda at=start: is_interior(loss, at, family)


def is_interior(loss, at, family):
    """By differences: the Hessian is definite, and Newton's step is short. At a corner no smoothness is asked."""
    if abs(at).max() > 20:  # a spike that only rounding has stopped
        return False
    if family is th.tweedie and special.expit(at[-1]) < COMB:
        return False
    if any(domain.corner for domain in family.params.values()):
        return len(set(at.round(9))) == len(at) and not _is_closing(loss, at, family)
    return _is_peak(loss, at, 1e-4) and all(_profile_falls(loss, at, i, h) for i in range(len(at)) for h in (-1, 1))


def _is_closing(loss, at, family):
    """Whether two ends are closing in on equal values: a spike, at whose foot the search has stopped."""
    if [domain.corner for domain in family.params.values()] != ["min", "max"]:
        return False
    lows = np.linspace(*at, 21)[:-2]
    return any(loss(np.array([low, low + np.ptp(at) / 10])) < loss(at) - 1 for low in lows)


def _profile_falls(loss, at, i, sign):
    """Differences can take a narrow, gently rising ridge for a peak."""
    if len(at) == 1:
        return True
    held, rest = at[i] + 0.02 * sign, np.delete(at, i)
    options = {"xatol": 1e-10, "fatol": 1e-13, "maxfev": 5000}
    for _ in range(3):
        found = optimize.minimize(lambda r: loss(np.insert(r, i, held)), rest, method="Nelder-Mead", options=options)
        rest = found.x
    return found.fun > loss(at) - 1e-9


def _is_peak(loss, at, h):
    axes = h * np.eye(len(at))
    gradient = np.array([loss(at + a / 10) - loss(at - a / 10) for a in axes]) / (h / 5)
    corners = ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1))
    hessian = np.array([[sum(s * loss(at + i * a + j * b) for i, j, s in corners) for a in axes] for b in axes])
    hessian /= 4 * h * h
    if not np.all(abs(hessian) < 1e100) or np.linalg.eigvalsh(hessian)[0] < 1e-4:
        return False
    step = np.linalg.solve(hessian, gradient)
    return abs(step).max() < 1e-2 and step @ gradient < 1e-4


def trial(name, seed):
    """The fit's status, and its fault if it has one."""
    with np.errstate(all="ignore"):
        truth, x, event, unit, seen = problem(name, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", th.FitWarning)
        try:
            fit = th.fit(seen, name, event=None if event.all() else event, **known(truth))
            repr(fit)
            if fit.status in ("converged", "boundary") and np.isnan(fit.quantile(0.5)):
                return fit.status, "the median is NaN"
        except Exception as error:
            return "crashed", f"{type(error).__name__}: {error}"
    densities = np.sum(event & (x != truth.family.support.atom))
    ours = fit.loglik + densities * np.log(unit) if fit.status in ("converged", "boundary") else -np.inf
    if fit.status == "no_maximum" and np.isfinite(fit.loglik):  # the supremum, at infinity
        ours = fit.loglik + densities * np.log(unit)
    with np.errstate(all="ignore"):
        for loglik, at, verify in rival(truth, x, event, np.random.default_rng(seed)):
            if loglik > ours + BEATEN_BY * (1 + 1e-3 * len(x)) and verify() and fit.status != "not_identified":
                return fit.status, f"{fit.status} at {ours:.6f}, but {at} has {loglik:.6f} (n = {len(x)})"
    return fit.status, None


def _task(case):
    threads.count = 1
    return case, *trial(*case)


def main(fits=20_000, first=0, only=None):
    names = only.split(",") if only else [*UNIVARIATE, *WITH_SHARE, "cured(weibull)"]
    cases = sorted((names[seed % len(names)], seed) for seed in range(int(first), int(first) + int(fits)))
    statuses, faults = Counter(), 0
    with multiprocessing.Pool() as pool:
        for (name, seed), status, fault in pool.imap_unordered(_task, cases, chunksize=20):
            statuses[status] += 1
            faults += fault is not None
            if fault or status == "not_converged":
                print(f"{name}, seed {seed}: {fault or status}", flush=True)
    print(f"{len(cases)} fits, {faults} faults: {dict(statuses)}")
    return int(faults > 0 or statuses["not_converged"] >= 0.001 * len(cases))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
