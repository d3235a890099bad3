"""Writes and reads what was asked for: the family, the columns, the formulas and the priors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

from thetahat.data.grids import Grid
from thetahat.data.selection import Selection
from thetahat.errors import DataError
from thetahat.families import atoms, catalog, registry
from thetahat.families.distribution import Conditional
from thetahat.families.family import Family
from thetahat.families.joint import JOINT
from thetahat.families.mixing import mixture_from
from thetahat.families.multivariate import Multivariate
from thetahat.families.parametric import Parametric
from thetahat.families.vector import VectorFamily
from thetahat.models.specification import OnePrior, Prior, Specification
from thetahat.models.specifying import specify
from thetahat.results.saving import values
from thetahat.results.saving.nodes import Fields, Json, Node, numbers
from thetahat.typing import Floats, Numbers

COLUMNS_OF_VERSION_1 = ("y", "by", "weights", "event", "upper", "truncate", "trials", "exposure", "missing")
COLUMNS = (*COLUMNS_OF_VERSION_1, "weighting", "resolution")
Families: TypeAlias = Mapping[str, Family]  # the user's own, by name


def by_name(families: Iterable[Family] | Family) -> Families:
    """Return the families that the user passed to `load`, checked."""
    given = list(families) if isinstance(families, Iterable) else [families]
    if not all(isinstance(family, Family) for family in given):
        raise DataError("families must be a list of your own th.Family objects.")
    return {family.name: family for family in given}


def families_in(spec: Specification) -> Iterator[Family]:
    """Yield the family that is fitted, and those of its priors: all that reading it back may ask for."""
    yield spec.family
    for prior in spec.prior.values() if isinstance(spec.prior, Mapping) else [spec.prior]:
        while isinstance(prior, Conditional):
            prior = prior.parent
        if isinstance(prior, Parametric):
            yield prior.family


def read_family(node: Node, families: Families) -> Family:
    """Return the built-in family of this name, or else the user's."""
    name = node.text()
    if name in catalog.NAMES:
        return catalog.named(name)
    if name not in families and name.startswith("mixture("):
        return mixture_from(name, families)
    if name not in families and name.startswith(registry.WITH_SHARE):
        return atoms.from_text(name, families)
    if name not in families:
        raise DataError(
            f"The saved model uses the family {name[:80]!r}, which is not built in. "
            "If it is your own, pass it in Python: th.load(path, families=[...])."
        )
    return families[name]


def write_specification(spec: Specification, selection: Selection) -> Fields:
    """Return the field "request". `selection` has names in the place of arrays."""
    return {
        "family": spec.family.name if selection.threshold is None else "generalized_pareto",
        "family_check": None if spec.family.is_builtin else numbers(_fingerprint(spec.family)),
        "columns": {role: values.write(getattr(selection, role)) for role in COLUMNS},
        "cluster": values.write(selection.cluster),
        "formulas": dict(spec.formulas),
        "links": dict(spec.links),
        "fixed": _write_params(spec.fixed),
        "start": _write_params(spec.start),
        "prior": _write_prior(spec.prior),
        "debias": bool(spec.debias),
        "cov": spec.cov,
        "seed": int(spec.seed) if isinstance(spec.seed, int | np.integer) else None,
        **({} if selection.threshold is None else {"threshold": values.write(selection.threshold)}),
        **({} if selection.peak_grid is None else {"peak_grid": numbers(np.array(selection.peak_grid))}),
        **({"structure": str(spec.structure)} if spec.structure else {}),
    }


def read_specification(node: Node, families: Families) -> Specification:
    """Return the specification, through the same checks that a call's arguments pass."""
    selection = _read_selection(node["columns"])
    if cluster := node.optional("cluster"):
        selection.cluster = values.read(cluster)
        cluster.require(type(selection.cluster) in (str, int), "a column's name")
    if "threshold" in node.fields():
        selection.threshold = values.read(node["threshold"])
        node["threshold"].require(type(selection.threshold) in (str, int, float), "a column's name or a number")
    if grid := node.optional("peak_grid"):
        origin, step = grid.numbers(2).tolist()
        grid.require(np.isfinite(origin) and 0 < step < np.inf, "an origin and a positive step")
        selection.peak_grid = Grid(origin, step)
    formulas = {name: each.text() for name, each in node["formulas"].fields().items()}
    links = {name: each.text() for name, each in node["links"].fields().items()}
    spec = specify(
        read_family(node["family"], families),
        selection,
        formula=formulas or None,
        link=links or None,
        fixed={name: each.array() for name, each in node["fixed"].fields().items()},
        start={name: float(each.numbers()) for name, each in node["start"].fields().items()},
        debias=node["debias"].flag(),
        cov=node["cov"].text(),
        seed=node["seed"].count(2**1024) if node["seed"] else None,
        prior=_read_prior(node["prior"], families),
        structure=node["structure"].text() if "structure" in node.fields() else None,
    )
    node["links"].fields(spec.links)
    if not spec.family.is_builtin:
        now = _fingerprint(spec.family)
        then = node["family_check"].numbers(len(now))
        if not np.allclose(now, then, rtol=1e-9, atol=1e-12, equal_nan=True):
            raise DataError(f"The family {spec.family.name} has another density than the one that was saved.")
    return spec


def _read_selection(node: Node) -> Selection:
    is_version_1 = len(node.fields()) == len(COLUMNS_OF_VERSION_1)
    roles = node.fields(COLUMNS_OF_VERSION_1 if is_version_1 else COLUMNS)
    selection = Selection(**{role: values.read(each) for role, each in roles.items()})
    roles["missing"].text()
    window = selection.truncate
    roles["truncate"].require(window is None or (isinstance(window, tuple) and len(window) == 2), "a pair")
    single_roles = ("weights", "event", "upper", "trials", "exposure", "resolution")
    arguments = [(role, getattr(selection, role)) for role in single_roles]
    arguments += [("truncate", end) for end in window or ()]
    for role, argument in arguments:
        if not (argument is None or type(argument) in (str, int, float)):
            raise roles[role].error("a column's name or a number")
    return selection


def _fingerprint(family: Family) -> Floats:
    """Return a user's log density at three places, which tells it from another family of the same name."""
    count = len(family.params)
    params = dict(zip(family.params, 0.3 + 0.5 * np.arange(count) / count, strict=True))
    low, high = family.support.low, family.support.high
    steps = np.array([1.0, 2.0, 5.0]) * (1 if family.support.whole else min(0.9, (high - low) / 6))
    x = low + steps if low > -np.inf else min(high, 3) - steps
    return np.asarray(Parametric(family, params | dict.fromkeys(family.known, 9.0)).logpdf(x))


def _write_params(params: Mapping[str, Numbers]) -> Fields:
    return {name: numbers(value) for name, value in params.items()}


def _write_prior(prior: object) -> Json:
    """Return a prior that is text, a distribution, a joint prior, or a map of those."""
    if prior is None or isinstance(prior, str):
        return prior
    if isinstance(prior, Mapping):
        return {"each": write_priors(prior)}
    if isinstance(prior, Conditional):
        return {"cut": _write_prior(prior.parent), "above": numbers(prior.above), "below": numbers(prior.below)}
    if isinstance(prior, Parametric):
        return {"family": prior.family.name, "params": _write_params(prior.arguments)}
    for name, joint in JOINT.items():
        if isinstance(prior, joint):
            return {"family": name, "params": _write_params(vars(prior))}
    assert isinstance(prior, Multivariate)
    labels = values.write(list(prior.columns)) if prior.columns else None
    return {"family": prior.name, "params": _write_params(prior.params), "labels": labels}


def _read_prior(node: Node, families: Families) -> Prior | None:
    if not node:
        return None
    if not isinstance(node.raw, str) and "each" in node.fields():
        return read_priors(node["each"], families)
    return _read_one_prior(node, families)


def _read_one_prior(node: Node, families: Families) -> OnePrior:
    if isinstance(node.raw, str):
        return node.raw
    if "cut" in node.fields():
        parent = _read_prior(node["cut"], families)
        if not isinstance(parent, Parametric | Conditional):
            raise node["cut"].error("a distribution")
        return parent.given(node["above"].numbers(), node["below"].numbers())
    if node["family"].text() in JOINT:
        joint: Any = JOINT[node["family"].text()]  # a dataclass, which checks its own arguments
        return joint(**_read_params(node["params"], [each.name for each in fields(joint)]))
    family = read_family(node["family"], families)
    prior = family(**_read_params(node["params"], [*family.params, *family.known]))
    if isinstance(family, VectorFamily) and node["labels"]:
        return family.make(prior.params, values.labels(node["labels"]).tolist())
    return prior


def _read_params(node: Node, names: list[str]) -> dict[str, Numbers]:
    arrays = {name: each.array() for name, each in node.fields(names).items()}
    return {name: array if array.ndim else float(array) for name, array in arrays.items()}


def write_priors(priors: Mapping[str, object]) -> Fields:
    """Return a prior for each parameter: a distribution, or words."""
    return {name: _write_prior(prior) for name, prior in priors.items()}


def read_priors(node: Node, families: Families) -> dict[str, OnePrior]:
    """Return what `write_priors` wrote."""
    return {name: _read_one_prior(each, families) for name, each in node.fields().items()}
