"""What was asked for: the family, the columns, the formulas and the priors."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from thetahat.data.selection import Selection
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.distribution import Conditional
from thetahat.families.family import Family
from thetahat.families.joint import JOINT
from thetahat.families.parametric import Parametric
from thetahat.models.specification import Specification, request
from thetahat.results.saving import values
from thetahat.results.saving.nodes import Node, numbers

COLUMNS = ("y", "by", "weights", "event", "upper", "truncate", "trials", "exposure", "missing")
ADDED_IN_VERSION_2 = ("weighting", "resolution")
Families = Mapping[str, Any]  # the user's own, by name


def by_name(families: Any) -> Families:
    given = list(families) if isinstance(families, Iterable) else [families]
    if not all(isinstance(family, Family) for family in given):
        raise DataError("families must be a list of your own th.Family objects.")
    return {family.name: family for family in given}


def read_family(node: Node, families: Families) -> Any:
    if (name := node.text()) in catalog.NAMES:
        return catalog.named(name)
    if name not in families:
        raise DataError(
            f"The saved model uses the family {name[:80]!r}, which is not built in. "
            "If it is your own, pass it in Python: th.load(path, families=[...])."
        )
    return families[name]


def write_request(spec: Specification, selection: Selection) -> dict[str, Any]:
    """`selection` has names in the place of arrays."""
    return {
        "family": spec.family.name,
        "family_check": None if spec.family.is_builtin else numbers(_probed(spec.family)),
        "columns": {role: values.written(getattr(selection, role)) for role in (*COLUMNS, *ADDED_IN_VERSION_2)},
        "formulas": dict(spec.formulas),
        "links": dict(spec.links),
        "fixed": {name: numbers(value) for name, value in spec.fixed.items()},
        "start": {name: numbers(value) for name, value in spec.start.items()},
        "prior": write_prior(spec.prior),
        "debias": bool(spec.debias),
        "cov": spec.cov,
        "seed": int(spec.seed) if isinstance(spec.seed, int | np.integer) else None,
    }


def read_request(node: Node, families: Families) -> Specification:
    """Through the checks that a call's arguments pass."""
    is_version_1 = len(node["columns"].fields()) == len(COLUMNS)
    named = node["columns"].fields(COLUMNS if is_version_1 else (*COLUMNS, *ADDED_IN_VERSION_2))
    selection = Selection(**{role: values.read(each) for role, each in named.items()})
    named["missing"].text()
    window = selection.truncate
    named["truncate"].require(window is None or (isinstance(window, tuple) and len(window) == 2), "a pair")
    for role in ("weights", "event", "upper", "trials", "exposure", "resolution", "truncate"):
        for each in (window or ()) if role == "truncate" else [getattr(selection, role)]:
            if not (each is None or type(each) in (str, int, float)):
                raise named[role].error("a column's name or a number")
    formulas, links = (
        {name: each.text() for name, each in node[part].fields().items()} for part in ("formulas", "links")
    )
    spec = request(
        read_family(node["family"], families),
        selection,
        formulas or None,
        links or None,
        {name: each.array() for name, each in node["fixed"].fields().items()},
        {name: float(each.numbers()) for name, each in node["start"].fields().items()},
        node["debias"].flag(),
        node["cov"].text(),
        node["seed"].count(2**1024) if node["seed"] else None,
        read_prior(node["prior"], families),
    )
    node["links"].fields(spec.links)
    if not spec.family.is_builtin:
        now = _probed(spec.family)
        if not np.allclose(now, node["family_check"].numbers(len(now)), 1e-9, 1e-12, equal_nan=True):
            raise DataError(f"The family {spec.family.name} has another density than the one that was saved.")
    return spec


def _probed(family: Family) -> np.ndarray:
    """A user's log density at a few places, which tells it from another family of the same name."""
    params = dict(zip(family.params, 0.3 + 0.5 * np.arange(len(family.params)) / len(family.params), strict=True))
    low, high = family.support.low, family.support.high
    steps = np.array([1.0, 2.0, 5.0]) * (1 if family.support.whole else min(0.9, (high - low) / 6))
    x = low + steps if low > -np.inf else min(high, 3) - steps
    return Parametric(family, params | dict.fromkeys(family.known, 9.0)).logpdf(x)


def write_prior(prior: Any, pick: Any = ...) -> Any:
    """Text, a distribution, or a map of them. `pick` chooses groups, where a distribution has one for each."""
    if prior is None or isinstance(prior, str):
        return prior
    if isinstance(prior, Mapping):
        return {"each": {name: write_prior(each) for name, each in prior.items()}}
    if isinstance(prior, Conditional):
        return {"cut": write_prior(prior.parent), "above": numbers(prior._above), "below": numbers(prior._below)}
    if isinstance(prior, Parametric):
        params = {name: numbers(value[pick] if value.ndim else value) for name, value in prior.arguments.items()}
        return {"family": prior.family.name, "params": params}
    if name := next((name for name, kind in JOINT.items() if isinstance(prior, kind)), None):
        return {"family": name, "params": {name: numbers(value) for name, value in vars(prior).items()}}
    labels = prior.columns and values.written(list(prior.columns))
    return {"family": prior.name, "params": {name: numbers(v) for name, v in prior.params.items()}, "labels": labels}


def read_prior(node: Node, families: Families) -> Any:
    if not node or isinstance(node.raw, str):
        return node.raw
    if "each" in node.fields():
        return {name: read_prior(each, families) for name, each in node["each"].fields().items()}
    if "cut" in node.raw:
        parent = read_prior(node["cut"], families)
        node["cut"].require(isinstance(parent, Parametric | Conditional), "a distribution")
        return parent.given(node["above"].numbers(), node["below"].numbers())
    kind: Any = JOINT.get(node["family"].text())
    family = kind or read_family(node["family"], families)
    names = [each.name for each in fields(kind)] if kind else [*family.params, *family.known]
    arrays = {name: each.array() for name, each in node["params"].fields(names).items()}
    found = family(**{name: array if array.ndim else float(array) for name, array in arrays.items()})
    if not (kind or isinstance(found, Parametric)) and node["labels"]:
        return family.make(found.params, values.labels(node["labels"]).tolist())
    return found


def write_priors(shown: dict[str, Any]) -> dict[str, Any]:
    """As a printout has them: for each parameter a distribution, or words."""
    return {name: write_prior(prior) for name, prior in shown.items()}


def read_priors(node: Node, families: Families) -> dict[str, Any]:
    return {name: read_prior(each, families) for name, each in node.fields().items()}
