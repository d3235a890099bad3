"""What the arguments of a fit mean for a mixture, in which a name such as `sd` stands for every component's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from thetahat.errors import DataError
from thetahat.families.domains import SUM_TOLERANCE

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.typing import Numbers

Value = TypeVar("Value")


def for_each_component(family: Family, given: Mapping[str, Value], but_last_share: bool = False) -> dict[str, Value]:
    """Return a dict by parameter with each name that lacks a number written out. A numbered name overrides those.

    `but_last_share` leaves the last weight out of "weight", since it can have no formula.
    """
    written: dict[str, Value] = {}
    for key, value in given.items():
        names = family.stands_for(key) if isinstance(key, str) else [key]
        if but_last_share and names == list(family.shares) != [key]:
            names = names[:-1]
        written |= {name: value for name in names if name == key or name not in given}
    return written


def check_shares(
    family: Family, fixed: Mapping[str, Numbers], formulas: Mapping[str, str], links: Mapping[str, str]
) -> None:
    """Refuse fixed weights that cannot sum to 1, and formulas that do not treat all the weights alike."""
    held = [name for name in family.shares if name in fixed]
    total = sum(float(fixed[name]) for name in held)
    is_complete = len(held) == len(family.shares)
    if abs(total - 1) > SUM_TOLERANCE if is_complete else total >= 1:
        requirement = "1" if is_complete else "less than 1, to leave room for the others"
        raise DataError(f"The fixed weights sum to {total:g}; they must sum to {requirement}.")

    modelled = [name for name in family.shares if name in formulas]
    if not modelled:
        return
    right_sides = {formulas[name].rpartition("~")[2].strip() for name in modelled}
    if modelled != list(family.shares[:-1]) or held or len(right_sides) > 1:
        raise DataError(
            "A formula for the weights gives the log odds of each against the last, so all but the last need the same "
            'one, and none can be fixed. Write it as {"weight": "~ x"}.'
        )
    if any(links.get(name) != "logit" for name in modelled) or "offset(" in right_sides.pop():
        raise DataError("A formula for the weights must be linear, with the logit link and no offset.")
