"""Amounts with exact zeros in a comparison: when they have their own families, and which others cannot join those."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from thetahat.data.censoring import bounds
from thetahat.data.rounding import as_recorded
from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.atoms import zero_adjusted
from thetahat.families.family import Family
from thetahat.families.short_lists import POSITIVE_PARTS
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification

# Fewer zeros than this, in number and as a share, are more likely codes or values below a limit.
MANY_ZEROS, LARGE_SHARE = 5, 0.1
NOT_RANKED = "It has no probability of exactly 0, and its density there cannot be ranked against one."


def are_zero(rows: Rows) -> np.ndarray:
    """Return which rows are exactly 0, and not censored there."""
    return (rows["x"] == 0) & bounds(rows, False)[0]


def are_many(problem: Problem) -> bool:
    """Return whether the values are positive amounts with many exact zeros."""
    rows = as_recorded(problem.sample.subsample.rows)
    is_exact, _, _ = bounds(rows, False)
    if np.any(rows["x"][is_exact] < 0) or not np.any(rows["x"] > 0):
        return False
    zeros = rows.weights[are_zero(rows)].sum()
    return bool(zeros >= MANY_ZEROS or (zeros > 1 and zeros >= LARGE_SHARE * rows.n.sum()))


def of_amounts(positive_parts: Iterable[str] = POSITIVE_PARTS) -> list[Family]:
    """Return the families for amounts with exact zeros: the Tweedie, and each of the named ones that can take zeros."""
    families = [catalog.named("tweedie")]
    for name in positive_parts:
        with suppress(DataError):
            families.append(zero_adjusted(name))
    return families


def not_comparable(specs: Mapping[str, Specification], pilot: Problem | None) -> dict[str, str]:
    """Return why each plain density cannot be ranked, if others give exact zeros a probability.

    A density changes with the units and a probability does not, so the units would decide the ranking. Rounded values
    are no trouble, since every family gives them probabilities.
    """
    if pilot is None or not any(spec.family.support.atom == 0 for spec in specs.values()):
        return {}
    if not are_zero(pilot.sample.subsample.rows).any():
        return {}
    return {
        name: NOT_RANKED
        for name, spec in specs.items()
        if not spec.family.support.has_mass_at_low and spec.selection.resolution is None
    }
