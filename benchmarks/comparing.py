"""Ranking and goodness of fit. Run on its own, it prints the calibration: comparing.py [RANKINGS [TESTS]]."""

import sys
import warnings
from pathlib import Path

import numpy as np
from harness import Race
from scipy import stats

import thetahat as th
from thetahat.families import catalog

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from examples import known, typical

OF_COUNTS = [family.name for family in catalog.of_counts()]
OF_MEASUREMENTS = [family.name for family in catalog.of_measurements()]

REAL = {"normal": "norm", "student_t": "t", "cauchy": "cauchy", "logistic": "logistic", "laplace": "laplace"}
REAL |= {"skew_normal": "skewnorm", "gumbel": "gumbel_r", "gev": "genextreme"}
POSITIVE = {"lognormal": "lognorm", "exponential": "expon", "gamma": "gamma", "inverse_gamma": "invgamma"}
POSITIVE |= {"inverse_gaussian": "invgauss", "weibull": "weibull_min", "rayleigh": "rayleigh", "burr": "burr12"}
POSITIVE |= {"loglogistic": "fisk", "lomax": "lomax", "nakagami": "nakagami", "generalized_pareto": "genpareto"}
FAMILIES = [*REAL, *POSITIVE]
PEERS = [(name, {}) for name in REAL.values()] + [(name, {"floc": 0}) for name in POSITIVE.values()]


def scipy_logliks(x, named=PEERS):
    peers = [(getattr(stats, name), held) for name, held in named]
    return sum(-peer.nnlf(peer.fit(x, **held), x) for peer, held in peers)


def races():
    rng = np.random.default_rng(7)
    x = rng.gamma(2.5, 3, 10**4)
    yield Race(
        "Ranking 20 families, 10⁴ rows",
        "a loop of SciPy fits",
        20,
        lambda: th.compare(x, FAMILIES),
        lambda: scipy_logliks(x),
        float,
        ours_loglik=lambda result: sum(result[name].loglik for name in result),
    )
    yield Race(
        "Ranking 20 families, `johnson_su` among them, 10⁴ rows",
        "a loop of SciPy fits",
        20,
        lambda: th.compare(x, [*FAMILIES[:-1], "johnson_su"]),
        lambda: scipy_logliks(x, [*PEERS[:-1], ("johnsonsu", {})]),
    )
    losses = np.random.default_rng(0).lognormal(8, 1.3, 3000)
    claims = losses[losses > 1000][:1200]
    yield Race(
        "Default `compare` of 1,200 truncated, censored claims",
        "our own of complete data",
        0.2,
        lambda: th.compare(np.minimum(claims, 50_000), event=claims < 50_000, truncate=(1000, None)),
        lambda: th.compare(claims),
    )
    few = 40 * rng.weibull(1.7, 100)
    yield Race(
        "Weibull goodness of fit, 100 rows, 999 refits",
        "`scipy.stats.goodness_of_fit`",
        100,
        lambda: th.fit(few, "weibull").goodness_of_fit(999),
        lambda: stats.goodness_of_fit(stats.weibull_min, few, known_params={"loc": 0}, n_mc_samples=999, rng=0),
    )


def true_models(runs, n=50):
    """Fits of the right family, with a group for each run."""
    rng, by = np.random.default_rng(8), np.repeat(np.arange(runs), n)
    for truth in (th.normal(0, 1), th.weibull(1.7, 40), th.gamma(2, 3), th.gev(0.1, 30, 6), th.poisson(3)):
        yield truth.family.name, th.fit(truth.sample(runs * n, rng), truth.family, by=by)
    life, stop, z = rng.weibull(1.7, runs * n), rng.uniform(0, 2, runs * n), rng.normal(size=runs * n)
    yield "weibull, 44% censored", th.fit(np.minimum(life, stop), "weibull", event=life <= stop, by=by)
    seen = th.weibull(1.7, 1).given(above=0.5).sample(runs * n, rng)
    yield "weibull, truncated", th.fit(seen, "weibull", truncate=(0.5, None), by=by)
    yield "normal regression", th.fit({"y": z + rng.normal(size=runs * n), "z": z}, formula="y ~ z", by=by)
    yield "multivariate_normal, 3 columns", th.fit(rng.normal(size=(runs * n, 3)), "multivariate_normal", by=by)


def calibration(rankings=200, tests=4000):
    warnings.simplefilter("ignore", th.FitWarning)
    for title, fits in true_models(tests) if tests else ():
        pvalues = fits.goodness_of_fit(99).pvalue
        pvalues = pvalues[~np.isnan(pvalues)]
        print(f"{title}: rejected at the 5% level in {np.mean(pvalues <= 0.05):.1%} of {len(pvalues)}", flush=True)
    for seed, name in enumerate([*OF_COUNTS, *OF_MEASUREMENTS] if rankings else ()):
        truth, by = typical(name), np.repeat(np.arange(rankings), 2000)
        table = th.compare(truth.sample(len(by), seed), by=by, **known(truth)).to_frame()
        near = np.sum(table["delta"][table["family"] == name] <= 10)
        print(f"{truth}: within 10 AICc of the best in {near} of {rankings}", flush=True)


if __name__ == "__main__":
    calibration(*map(int, sys.argv[1:]))
