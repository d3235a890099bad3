"""Covariance structures: intervals, with and without gaps, anomaly scores, and tests of one against another."""

from functools import partial

import numpy as np
from scipy.linalg import block_diag

import thetahat as th
from calibration.cells import NOMINAL, USABLE, Cell, missed, one_by_one, rejected

NORMAL = "multivariate_normal"
STRUCTURES = ("diagonal", "spherical", "pca(1)", "factor(1)", "shrunk")


def truth_of(structure, width):
    """Return parameters that have the structure, in mixed units wherever it allows them."""
    units = np.ones(width) if structure in ("spherical", "pca(1)") else np.geomspace(0.1, 10, width)
    loadings = (np.linspace(0.9, 0.5, width) * units * (structure not in ("diagonal", "spherical")))[:, None]
    truth = {"mean": np.zeros(width), "cov": loadings @ loadings.T + np.diag(0.4 * units**2)}
    if "(" in structure:
        truth |= {"loadings": loadings, "noise": 0.4 * units**2 if structure == "factor(1)" else 0.4}
    return truth


def wide_cov(kind, rng, width=100):
    """Return a covariance of five factors, a chain or ten blocks, in mixed units."""
    loadings, steps = rng.normal(size=(width, 5)), np.arange(width)
    cov = {
        "factor": loadings @ loadings.T + np.diag(rng.uniform(0.5, 2, width)),
        "chain": 0.7 ** abs(steps[:, None] - steps),
        "block": block_diag(*[0.3 * np.eye(width // 10) + 0.7] * 10),
    }[kind]
    units = rng.lognormal(0, 2, width)
    return cov * np.outer(units, units)


def drawn(cov, rows, rng, gap_share=0.0):
    """Return rows, of which none is all gaps."""
    x = rng.normal(size=(rows, len(cov))) @ np.linalg.cholesky(cov).T
    is_gap = rng.random(x.shape) < gap_share
    return np.where(is_gap & ~is_gap.all(axis=1, keepdims=True), np.nan, x)


def of_intervals(structure, width, rows, gap_share, rng, repeats):
    truth = truth_of(structure, width)
    x, by = drawn(truth["cov"], rows * repeats, rng, gap_share), np.repeat(np.arange(repeats), rows)
    fits = th.fit(x, NORMAL, structure=structure, by=by, missing="use")
    is_usable, found = np.isin(fits.status, USABLE), {}
    for name, value in truth.items():
        misses = missed(fits.interval(name), value)[is_usable].reshape(is_usable.sum(), -1)
        found[name] = misses[:, np.ravel(value) != 0 if name == "cov" else slice(None)].mean(axis=1)
    return found


def of_anomalies(structure, width, rows, gap_share, rng):
    cov = truth_of(structure, width)["cov"]
    fit = th.fit(drawn(cov, rows, rng, gap_share), NORMAL, structure=structure, missing="use")
    return (
        {"p-value": rejected(fit.predict().pvalue(drawn(cov, 500, rng, gap_share)))} if fit.status in USABLE else None
    )


def of_alarms(kind, rows, rng):
    """Scaled so that the nominal rate is 5%."""
    cov = wide_cov(kind, rng)
    pvalues = th.fit(drawn(cov, rows, rng), NORMAL, structure="shrunk").predict().pvalue(drawn(cov, 2000, rng))
    return {"5%": rejected(pvalues), "1%": (pvalues < 0.01) * NOMINAL / 0.01}


def of_conditionals(structure, width, rows, gap_share, rng):
    """New rows are whole, also where the fitted ones have gaps."""
    cov = wide_cov("factor", rng, width)
    predictive = th.fit(drawn(cov, rows, rng, gap_share), NORMAL, structure=structure, missing="use").predict()
    new = drawn(cov, 300, rng)
    first = predictive.given({place: new[:, place] for place in range(1, width)}).marginal(0)
    return {
        "given the others": missed(first.quantile([0.025, 0.975]).T, new[:, 0]),
        "p-value": rejected(predictive.pvalue(new)),
    }


def of_test(smaller, larger, rows, rng):
    x = drawn(truth_of(smaller, 6)["cov"], rows, rng)
    fits = [th.fit(x, NORMAL, structure=structure) for structure in (smaller, larger)]
    return {"p-value": rejected(fits[0].likelihood_ratio(fits[1]).pvalue)}


def cells():
    for width, rows, gap_share in ((3, 15, 0.25), (3, 100, 0.3), (6, 40, 0.15)):
        simulate = partial(of_intervals, "full", width, rows, gap_share)
        yield Cell("Intervals, vectors", f"{width} columns with gaps", rows, 400, simulate)
    for structure in STRUCTURES:
        for width, rows, gap_share, repeats in ((6, 20, 0, 500), (40, 30, 0, 60), (6, 40, 0.2, 150)):
            setting, subject = (structure, width, rows, gap_share), f"{structure}, {width} columns"
            subject += " with gaps" if gap_share else ""
            is_quick = (structure, rows) == ("pca(1)", 20)
            yield Cell(
                "Intervals, structures", subject, rows, repeats, partial(of_intervals, *setting), False, is_quick
            )
            yield Cell(
                "Anomaly scores", subject, rows, 60, one_by_one(partial(of_anomalies, *setting)), False, is_quick
            )
    for kind in ("factor", "chain", "block"):
        for rows in (50, 300):
            simulate = one_by_one(partial(of_alarms, kind, rows))
            yield Cell("Anomaly scores", f"shrunk, a {kind} covariance of 100 columns", rows, 20, simulate)
    for structure, width, rows, gap_share in (
        ("shrunk", 10, 12, 0),
        ("factor(5)", 20, 25, 0),
        ("factor(5)", 20, 80, 0.3),
    ):
        simulate = one_by_one(partial(of_conditionals, structure, width, rows, gap_share))
        yield Cell("Predictions", f"{structure}, {width} columns{' with gaps' * bool(gap_share)}", rows, 40, simulate)
    for smaller, larger in (
        ("spherical", "diagonal"),
        ("diagonal", "full"),
        ("spherical", "pca(1)"),
        ("pca(1)", "pca(2)"),
    ):
        simulate = one_by_one(partial(of_test, smaller, larger, 15))
        yield Cell("Tests of structures", f"{smaller} against {larger}", 15, 600, simulate)
