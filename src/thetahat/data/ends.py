"""Checks rows that come with limits: censoring, rounding, truncation or a number of trials."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.columns import Reference, all_within
from thetahat.data.selection import EXTENDED_LINE
from thetahat.families.domains import REAL_LINE

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.typing import Bools


class _Known(NamedTuple):
    """What is known of each row's value."""

    least: np.ndarray
    most: np.ndarray
    is_exact: Bools | np.bool_


def check_ends(
    response: Reference,
    references: dict[str, Reference],
    recorded: np.ndarray,
    columns: dict[str, np.ndarray],
    family: Family,
    skipped: Bools | None,
) -> None:
    """Refuse a row unless it allows some value that is in the support, and that could have been seen.

    Messages show the `recorded` values, which differ from the column "x" where they were rounded.
    """
    support = family.support
    if "low" in columns and "high" in columns:
        is_empty = columns["high"] < columns["low"] if support.whole else columns["high"] <= columns["low"]
        references["high"].refuse(is_empty, columns["high"], "above the low end", skipped)
    least, most, is_exact = _checked_censoring(response, references, recorded, columns, family, skipped)

    needs_room = ~(is_exact | support.whole)  # a censored continuous value cannot be at the end itself
    for role, name in (("trials", "the number of trials"), ("high", "the high end of truncate")):
        if role in columns:
            is_beyond = (least > columns[role]) | (needs_room & (least == columns[role]))
            response.refuse(is_beyond, recorded, f"at most {name}, and below it if censored", skipped)
    if support.whole and support.high < np.inf:
        requirement = f"below {support.high:g} if censored for {family.name}"
        response.refuse(least > support.high, columns["x"], requirement, skipped)
    if "low" in columns:
        is_before = (most < columns["low"]) | (needs_room & (most == columns["low"]))
        response.refuse(is_before, recorded, "at least the low end of truncate", skipped)


def _checked_censoring(
    response: Reference,
    references: dict[str, Reference],
    recorded: np.ndarray,
    columns: dict[str, np.ndarray],
    family: Family,
    skipped: Bools | None,
) -> _Known:
    """Return what each row says of its value, having refused rows that allow none in the support."""
    x, support = columns["x"], family.support
    in_support = f"{support} for {family.name}"

    def require_in_support(is_exact: Bools) -> None:
        """A censored row may start below the support."""
        if not all_within(x, support):
            is_allowed = support.contains(x) | (~is_exact & (x <= support.low))
            response.refuse(~is_allowed, recorded, in_support, skipped)

    if "upper" in columns:
        upper = columns["upper"]
        response.require(x, EXTENDED_LINE, "", skipped)
        if "upper" in references:
            references["upper"].refuse(upper < x, upper, f"at least the value of {response.name!r}", skipped)
        is_exact = upper == x
        require_in_support(is_exact)
        ends_too_soon = ~is_exact & (upper < support.low if support.has_mass_at_low else upper <= support.low)
        if "resolution" in columns:
            response.refuse(ends_too_soon, recorded, in_support, skipped)
        requirement = f"above {support.low:g} for {family.name}"
        references.get("upper", response).refuse(ends_too_soon, upper, requirement, skipped)
        return _Known(x, upper, is_exact)

    if "event" in columns:
        is_exact = columns["event"] != 0
        response.require(x, REAL_LINE, "", skipped)
        require_in_support(is_exact)
        least = np.where(is_exact, x, x + 1.0) if support.whole else x
        most = np.where(is_exact, x, np.inf) if "low" in columns else x  # a copy, and only `low` is held against it
        return _Known(least, most, is_exact)

    return _Known(x, x, np.True_)
