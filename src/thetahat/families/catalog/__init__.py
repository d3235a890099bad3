"""The built-in families: one file each, and one line in families/index.py."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.families.registry import HEADINGS, NAMES, named
from thetahat.families.traits import Response

if TYPE_CHECKING:
    from thetahat.families.family import Family

__all__ = ["KINDS", "NAMES", "named", "of_counts", "of_measurements", "of_vectors"]

KINDS = {heading: [name for name in NAMES if HEADINGS[name] == heading] for heading in dict.fromkeys(HEADINGS.values())}


def of_measurements() -> list[Family]:
    """Return the continuous families of one number, other than those of angles and of amounts with exact zeros."""
    return [family for family in _of_numbers() if not (family.support.has_mass_at_low or family.support.circular)]


def of_counts() -> list[Family]:
    """Return the families of counts."""
    return [family for family in _of_numbers() if family.support.whole]


def of_vectors() -> list[Family]:
    """Return the families of rows of several numbers."""
    return [named(name) for name in KINDS["Multivariate"]]


def _of_numbers() -> list[Family]:
    return [family for family in map(named, NAMES) if family.response is Response.NUMBER]
