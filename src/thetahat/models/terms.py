"""The formula that each part of the data adds to the log-likelihood."""

from collections.abc import Sequence

import numpy as np

from thetahat.data.sample import Sample
from thetahat.families.family import Family
from thetahat.kernels.expr import Expr, lift, symbol
from thetahat.kernels.tails import log_between

X, END, WEIGHT = symbol("x"), symbol("end"), symbol("w")


def log_probability(family: Family, kind: str, params: Sequence[Expr], columns: Sequence[str]) -> Expr:
    """Of one row of a `Part`, unweighted. `params` are the family's own, in order."""
    known = {name: symbol(name) for name in columns}
    own = family.for_row(dict(zip(family.params, params, strict=True)), known)
    arguments = [*own.values(), *map(symbol, family.known)]
    if kind == "exact":
        return lift(family.logpdf(X, *arguments))
    tails = family.require_tails("Censoring or truncation")
    if kind == "between":
        return log_between(tails(X, *arguments), tails(END, *arguments))
    return lift(tails(X, *arguments)[kind == "above"])


def weighted(outputs: Sequence[Expr], columns: Sequence[str], sign: int = 1) -> tuple[Expr, ...]:
    factor = sign * (WEIGHT if "w" in columns else lift(1))
    return tuple(factor * output for output in outputs)


def is_probability(sample: Sample) -> bool:
    return sample.support.whole or all(part.kind != "exact" for part in sample.parts)


def causes(sample: Sample, groups: np.ndarray) -> np.ndarray:
    """For groups without a maximum, what in the data is to blame, where that is plain."""
    kinds = ("exact", "above", "below", "between")
    exact, above, below, between = (
        sum((part.rows.sizes[groups] for part in sample.parts if part.kind == kind and part.sign > 0), 0 * groups)
        for kind in kinds
    )
    (least, most), (lowest, highest) = sample.typical.extremes, sample.reach
    found = {
        "Every value is censored on the same side.": (exact + between == 0) & (above * below == 0),
        "There is only one row.": sample.rows.sizes[groups] == 1,
        "All the values are equal.": (least == most)[groups],
        "One single value agrees with every row.": (lowest >= highest)[groups],
    }
    return np.select(list(found.values()), list(found), "")
