"""The formula that each part of the data adds to the log-likelihood, and what the parts alone say of a fit."""

from collections.abc import Sequence

import numpy as np

from thetahat.data.sample import Sample
from thetahat.families.family import Family
from thetahat.kernels.expr import Expr, lift, symbol
from thetahat.kernels.tails import log_between
from thetahat.typing import Ints

X, END, WEIGHT = symbol("x"), symbol("end"), symbol("w")
COVARIATE = "column "  # begins the symbol of a column that a curve reads, or of an offset


def log_probability(family: Family, kind: str, params: Sequence[Expr], columns: Sequence[str]) -> Expr:
    """Return the unweighted term of one row of a `Part` of this kind. `params` are the family's own, in order."""
    known = {name: symbol(name) for name in columns}
    own = family.for_row(dict(zip(family.params, params, strict=True)), known)
    arguments = [*own.values(), *map(symbol, family.known)]
    if kind == "exact":
        return lift(family.logpdf(X, *arguments))
    tails = family.require_tails("Censoring or truncation")
    if kind == "between":
        return log_between(tails(X, *arguments), tails(END, *arguments))
    log_below, log_above = tails(X, *arguments)
    return lift(log_above if kind == "above" else log_below)


def weighted(outputs: Sequence[Expr], columns: Sequence[str], sign: int = 1) -> tuple[Expr, ...]:
    """Return the outputs times `sign`, and times the row's weight if `columns` has one."""
    factor = sign * (WEIGHT if "w" in columns else lift(1))
    return tuple(factor * output for output in outputs)


def is_probability(sample: Sample) -> bool:
    """Return whether the likelihood has no densities in it, and so is at most 1."""
    return sample.support.whole or all(part.kind != "exact" for part in sample.parts)


def is_truncated(sample: Sample) -> bool:
    """Return whether the likelihood is divided by the probability of being seen at all."""
    return any(part.sign < 0 for part in sample.parts)


def causes(sample: Sample, groups: Ints) -> np.ndarray:
    """Return for each group without a maximum what in the data is to blame, where that is plain, or else ""."""

    def has(kind: str) -> np.ndarray:
        counts = [part.rows.sizes[groups] for part in sample.parts if part.kind == kind and part.sign > 0]
        return sum(counts, np.zeros_like(groups)) > 0

    is_bounded_on_both_sides = has("exact") | has("between") | (has("above") & has("below"))
    least, most = sample.typical.extremes
    lowest, highest = sample.reach
    applies = {
        "Every value is censored on the same side.": ~is_bounded_on_both_sides,
        "There is only one row.": sample.rows.sizes[groups] == 1,
        "All the values are equal.": (least == most)[groups],
        "One single value agrees with every row.": (lowest >= highest)[groups],
    }
    return np.select(list(applies.values()), list(applies), "")
