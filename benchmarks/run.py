"""Prints the table of docs/speed.md. Usage: run.py [SECTION[:TEXT] ...], where TEXT picks rows by name."""

import sys

import comparing
import fits
import inference
import regression
from harness import run

SECTIONS = {
    "plain": fits.plain,
    "groups": fits.groups,
    "censored": fits.censored,
    "families": fits.families,
    "regression": regression.races,
    "small": inference.small_samples,
    "bayes": inference.bayes,
    "pooling": inference.pooling,
    "comparing": comparing.races,
}

print("| Work | Peer | Peer's time | Ours | Ratio | Goal | |\n|---|---|--:|--:|--:|--:|---|")
for argument in sys.argv[1:] or SECTIONS:
    section, _, pattern = argument.partition(":")
    run(SECTIONS[section](), pattern)
