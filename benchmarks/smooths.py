"""Smooths, and ridge and lasso priors, each with its strength learnt. mgcv's row needs R with that package."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Limit, Race, timed
from regression import design
from sklearn.linear_model import LassoCV, RidgeCV

import thetahat as th

SMOOTHS = "y ~ s(a) + s(b) + s(c) + s(d)"
BAM = f"""
suppressMessages(library(mgcv)); rows <- read.csv(commandArgs(TRUE)[1])
timed <- function(cores) system.time(fit <<- bam({SMOOTHS}, poisson, rows, discrete = TRUE, nthreads = cores))[3]
seconds <- sapply(c(1, 2, 1, 2), timed)
cat(min(seconds), sum(dpois(rows$y, predict(fit, type = "response"), log = TRUE)))
"""


def four_curves(rng, rows):
    """Return the covariates and the sum of Gu and Wahba's four test functions, the last of which is 0."""
    a, b, c, d = rng.random((4, rows))
    total = 2 * np.sin(np.pi * a) + np.exp(2 * b) + 0.2 * c**11 * (10 * (1 - c)) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    return {"a": a, "b": b, "c": c, "d": d}, total


def gaussian_loglik(residuals):
    return -len(residuals) / 2 * (np.log(2 * np.pi * np.mean(residuals**2)) + 1)


def bam(table):
    """Return the seconds that R takes for the fit alone, and its log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(table).to_csv(path := Path(folder, "rows.csv"), index=False)
        output = subprocess.run(
            ["Rscript", "-e", BAM.strip().replace("\n", ";"), path], capture_output=True, check=True
        )
    return map(float, output.stdout.split())


def races():
    from mgcv_rust import Gam

    rng = np.random.default_rng(17)
    table, total = four_curves(rng, 200_000)
    x, y = np.column_stack([*table.values()]), total + rng.normal(0, 2, len(total))
    yield Race(
        "Four smooths, Gaussian, 200,000 rows",
        "mgcv-rust",
        8,
        lambda: th.fit(table | {"y": y}, formula=SMOOTHS),
        lambda: Gam().fit(x, y),
        lambda model: gaussian_loglik(y - model.predict(x)),
    )
    counts = table | {"y": rng.poisson(np.exp(total / 7))}
    if shutil.which("Rscript"):
        yield Race(
            "Four smooths, Poisson, 200,000 rows",
            "mgcv's discretised bam",
            5,
            lambda: th.fit(counts, "poisson", formula=SMOOTHS),
            lambda: bam(counts),
            lambda loglik: loglik,
            peer_times_itself=True,
        )

    x, table, formula, _ = design(rng, 10_000, 200)
    y = table["y"] = x[:, :20] @ rng.normal(0, 0.2, 20) + rng.normal(size=len(x))
    for name, peer, goal, estimator in (
        ("Ridge", "scikit-learn RidgeCV, 50 strengths", 10, RidgeCV(np.logspace(-3, 5, 50))),
        ("Lasso", "scikit-learn LassoCV", 2, LassoCV()),
    ):
        yield Race(
            f"{name} with a learnt strength, 10⁴ × 200",
            peer,
            goal,
            lambda name=name: th.fit(table, formula=formula, prior=name.lower()),
            lambda estimator=estimator: estimator.fit(x, y),
        )


def limits():
    x, table, formula, _ = design(np.random.default_rng(17), 10_000, 200)
    table["y"] = x[:, :20].sum(axis=1) / 5 + np.random.default_rng(0).normal(size=len(x))

    def fit_and_predict():
        return th.fit(table, formula=formula, prior="lasso").predict(table[:3]).quantile(0.9)

    yield Limit(
        "A lasso's fit and its `predict` of three rows, 10⁴ × 200", 0.5, " s", lambda: timed(fit_and_predict, 2)[0]
    )
