"""Checks that a call's arguments have a meaning together. None is ever ignored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.data.sample import Selection
from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.families.family import Family
from thetahat.families.vector import VectorFamily

MISSING = ("error", "drop", "use")


@dataclass(slots=True)
class Request:
    family: Any
    selection: Selection
    fixed: dict[str, Any]
    start: dict[str, Any]
    debias: bool


def request(family: Any, selection: Selection, fixed: Any, start: Any, debias: bool) -> Request:
    family = resolve(family)
    _check_selection(family, selection)
    if start and isinstance(family, VectorFamily):
        raise DataError(f"start has no meaning for {family.name}.")
    if debias and (family.name not in ("normal", "multivariate_normal") or selection.is_incomplete):
        raise DataError("debias is available for the normal and multivariate normal, with complete data.")
    return Request(family, selection, _values(family, fixed, "fixed"), _values(family, start, "start"), debias)


def resolve(family: Any) -> Any:
    if isinstance(family, Family | VectorFamily):
        return family
    if not isinstance(family, str):
        raise DataError(f"family is {family!r}; it must be a name such as 'gamma', or a family such as th.gamma.")
    return catalog.named(family)


def _check_selection(family: Any, selection: Selection) -> None:
    if selection.missing not in MISSING:
        raise unknown("value of missing", selection.missing, MISSING)
    if selection.missing == "use" and family.name != "multivariate_normal":
        raise DataError(f'missing="use" is for multivariate_normal. For {family.name}, pass missing="drop".')
    if selection.trials is None and family.known:
        raise DataError(f"{family.name} needs trials: a number or a column.")
    if selection.trials is not None and not family.known:
        raise DataError(f"trials has no meaning for {family.name}; it is for binomial and beta_binomial.")
    if selection.exposure is not None and not (family.support.whole and "mean" in family.params):
        raise DataError(f"exposure has no meaning for {family.name}; it multiplies the mean of a count.")
    if selection.is_incomplete:
        if family.response != "number" or family.support.circular:
            raise DataError(f"event, upper and truncate have no meaning for {family.name}: its values have no order.")
        if selection.event is not None and selection.upper is not None:
            raise DataError("Give event or upper, not both. In upper, infinity marks a value that is above y.")


def _values(family: Any, given: Any, argument: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise DataError(f"{argument} must be a dict from parameter to value.")
    aliases, values = getattr(family, "aliases", {}), {}
    for name, value in given.items():
        if name not in family.params and name not in aliases:
            raise unknown(f"parameter of {family.name}", name, [*family.params, *aliases])
        name, power = aliases.get(name, (name, 1))
        if name in values:
            raise DataError(f"{argument} gives {name} twice.")
        values[name] = family.checked(name, value) ** (1 / power)
        if isinstance(family, Family) and np.ndim(values[name]):
            raise DataError(f"{name} in {argument} must be one number.")
    return values
