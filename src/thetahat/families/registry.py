"""Finds a built-in family by its name, and imports it only then."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, get_args

from thetahat.errors import unknown
from thetahat.families import index

if TYPE_CHECKING:
    from thetahat.families.family import Family

HEADINGS = {name: get_args(annotation)[1] for name, annotation in index.__annotations__.items() if name[0] != "_"}
NAMES = list(HEADINGS)
MADE: dict[str, Family] = {}  # every built-in family so far, including those that are not listed
WITH_SHARE = ("zero_adjusted(", "cured(")  # how the names of the families in atoms.py begin
OTHER_NAMES = {
    "gaussian": "normal",
    "t": "student_t",
    "nbinom": "negative_binomial",
    "genextreme": "gev",
    "fisk": "loglogistic",
}


@cache
def named(name: str) -> Family:
    """Return a built-in family, or one that is made of them. Each is imported on first use."""
    if name.partition("(")[0].strip() == "mixture":
        return import_module("thetahat.families.mixing").mixture_from(name)
    if f"{name.partition('(')[0].strip()}(" in WITH_SHARE:
        return import_module("thetahat.families.atoms").from_text(name)
    if name not in NAMES:
        suggestions = [OTHER_NAMES[name.lower()]] if name.lower() in OTHER_NAMES else NAMES
        raise unknown("family", name, suggestions)
    return getattr(import_module(f"thetahat.families.catalog.{name}"), name)


def built_in(name: str, module: str = "thetahat") -> Family:
    """Return a built-in family, even one that only occurs as a limit, or inside the estimator in `module`."""
    import_module(module)
    if name not in NAMES and name not in MADE:
        for listed in NAMES:  # a limit is made when the family that has it is imported
            named(listed)
    return MADE.get(name) or named(name)
