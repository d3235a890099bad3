"""Prints the tables of docs/speed.md. Usage: run.py [SECTION[:TEXT] ...], where TEXT picks rows by name."""

import sys

import absolute
import classification
import clusters
import comparing
import estimators
import fits
import following
import growth
import inference
import processes
import random_effects
import regression
import responses
import smooths
import vectors
from harness import run

TABLES = {
    "Fits": {"plain": fits.plain, "groups": fits.groups, "censored": fits.censored, "vectors": vectors.races},
    "Regression": {
        "regression": regression.races,
        "labels": classification.races,
        "responses": responses.races,
        "absolute": absolute.races,
    },
    "Random effects": {"effects": random_effects.races},
    "Smooths, ridge and lasso": {"smooths": smooths.races},
    "Mixtures": {"clusters": clusters.races},
    "Intervals, posteriors and comparing": {
        "small": inference.small_samples,
        "bayes": inference.bayes,
        "nuts": inference.by_nuts,
        "sampled": inference.sampled,
        "pooling": inference.pooling,
        "comparing": comparing.races,
        "following": following.races,
    },
    "What follows a quick fit": {"prompt": following.limits},
    "Estimators for scikit-learn": {"sklearn": estimators.races},
    "Whole processes": {"processes": processes.races},
    "Memory and growth": {"growth": growth.limits, "lasso": smooths.limits, "cluster-growth": clusters.limits},
    "Each family that SciPy fits by a search, at 200,000 rows": {"families": fits.families},
}
SECTIONS = [name for sections in TABLES.values() for name in sections]

chosen = [argument.partition(":")[::2] for argument in sys.argv[1:] or SECTIONS]
if strange := [name for name, _ in chosen if name not in SECTIONS]:
    sys.exit(f"There is no section {strange[0]}. Choose among {', '.join(SECTIONS)}.")
for title, sections in TABLES.items():
    own = [(sections[name], text.lower()) for name, text in chosen if name in sections]
    run(title, (row for rows, text in own for row in rows() if text in row.work.lower()))
