"""The built-in families: one file each, and one line in index.py."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, get_args

from thetahat.errors import unknown
from thetahat.families.catalog import index
from thetahat.families.traits import Response

if TYPE_CHECKING:
    from thetahat.families.family import Family

_HEADINGS = {name: get_args(annotation)[1] for name, annotation in index.__annotations__.items() if name[0] != "_"}
NAMES = list(_HEADINGS)
KINDS = {
    heading: [name for name in NAMES if _HEADINGS[name] == heading] for heading in dict.fromkeys(_HEADINGS.values())
}
OTHER_NAMES = {
    "gaussian": "normal",
    "t": "student_t",
    "nbinom": "negative_binomial",
    "genextreme": "gev",
    "fisk": "loglogistic",
}


@cache
def named(name: str) -> Family:
    """Return a built-in family. Each is imported on first use."""
    if name not in NAMES:
        suggestions = [OTHER_NAMES[name.lower()]] if name.lower() in OTHER_NAMES else NAMES
        raise unknown("family", name, suggestions)
    return getattr(import_module(f"{__name__}.{name}"), name)


def of_measurements() -> list[Family]:
    """Return the continuous families of one number, other than those of angles."""
    return [family for family in _of_numbers() if not (family.support.whole or family.support.circular)]


def of_counts() -> list[Family]:
    """Return the families of counts."""
    return [family for family in _of_numbers() if family.support.whole]


def of_vectors() -> list[Family]:
    """Return the families of rows of several numbers."""
    return [named(name) for name in KINDS["Multivariate"]]


def _of_numbers() -> list[Family]:
    return [family for family in map(named, NAMES) if family.response is Response.NUMBER]
