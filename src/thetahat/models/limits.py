"""Which limiting families a model can still reach, once some parameters are fixed or have formulas."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.typing import Numbers

if TYPE_CHECKING:
    from thetahat.models.regression import RegressionModel


class RegressionLimit(NamedTuple):
    """A limit of a regression, with what it takes to make its model."""

    limit: Limit  # with a rule for each coefficient
    fixed: dict[str, Numbers]  # of the limiting family's parameters
    renamed: dict[str, str]  # for each parameter with a formula, the one that has that formula in the limit


def with_same_formula(model: RegressionModel, limiting: RegressionModel) -> dict[str, str]:
    """Return, for each parameter whose linear formula survives in a limit, the one that has it there."""
    owners = {limiting.formula_of(name): name for name in limiting.bases}
    return {name: owners[model.formula_of(name)] for name in model.bases if model.formula_of(name) in owners}


def limits_of(
    family: Family, fixed: Mapping[str, Numbers], free: Sequence[str], modelled: Collection[str] = ()
) -> Iterator[tuple[Limit, dict[str, Numbers]]]:
    """Yield the closed ends of the parameters' ranges, then the declared limits, each with its own fixed values.

    `modelled` names the parameters that have formulas.
    """
    declared = [limit for limit in family.limits if _is_reachable(limit, fixed, modelled)]
    if any(name in fixed or name in modelled for name in family.shares):
        declared = [limit for limit in declared if not limit.vanishing]
    covered = {pair for limit in declared for pair in limit.params.items()}
    ends = [
        _at_end(family, name, end)
        for name, domain in family.params.items()
        for end in domain.range.closed
        if name in free and name not in modelled and (name, end) not in covered
    ]
    for limit in [end for end in ends if _is_reachable(end, fixed, modelled)] + declared:
        carried = {_successor(limit, name): value for name, value in fixed.items() if name not in limit.vanishing}
        yield limit, {**limit.holding, **carried}


def _at_end(family: Family, name: str, end: float) -> Limit:
    """Return the family itself as a limit, with one parameter held at an end of its range."""
    rules: dict[str, str | float] = {each: end if each == name else each for each in family.params | family.working}
    return Limit(family, {name: end}, {}, **rules)


def _survives(limit: Limit, name: str) -> bool:
    """Return whether a parameter simply becomes one of the limiting family's."""
    return isinstance(limit.params.get(name), str)


def _successor(limit: Limit, name: str) -> str:
    """Return what a parameter that survives is called in the limiting family."""
    return str(limit.params[name])


def _is_reachable(limit: Limit, fixed: Collection[str], modelled: Collection[str]) -> bool:
    """Return whether the limit keeps every fixed value and every formula."""
    modelled = [name for name in modelled if name not in limit.vanishing]
    if not all(_survives(limit, name) or name in limit.vanishing for name in fixed):
        return False
    if not modelled:
        return True
    keeps_formulas = all(_survives(limit, name) or name in limit.shapes for name in modelled)
    has_derived_parameters = any(callable(rule) for rule in limit.params.values())
    return keeps_formulas and not limit.family.irregular and not has_derived_parameters


def regression_limits(model: RegressionModel) -> Iterator[RegressionLimit]:
    """Yield the limits that a regression can reach.

    A parameter with a formula may itself run off, if the limit hands its formula on to another (`Limit.shapes`). Its
    level then goes to the limit, and its other coefficients stay. So it needs a linear formula that has a level.
    """
    modelled = [*model.bases, *model.curves]
    with_level = {name for name, basis in model.bases.items() if basis.design.unity}
    for limit, fixed in limits_of(model.family, model.fixed, model.coordinates.free, modelled):
        running_off = {name for name in modelled if name in limit.shapes}
        if not running_off <= with_level:
            continue
        kept = [name for name in modelled if name not in limit.vanishing]
        renamed = {name: limit.shapes[name] if name in running_off else _successor(limit, name) for name in kept}
        rules = {name: rule for name, rule in limit.params.items() if name not in modelled}
        rules |= {name: name for name in model.covariates.predictors.coefficients}
        for name, basis in model.bases.items():
            for at, term in enumerate(basis.design.names):
                runs_off = name in limit.vanishing or (name in running_off and at in basis.design.unity)
                rules[f"{name}:{term}"] = limit.params[name] if runs_off else f"{renamed[name]}:{term}"
        of_coefficients = Limit(limit.family, limit.holding, {}, **rules)
        of_coefficients.vanishing = limit.vanishing
        yield RegressionLimit(of_coefficients, fixed, renamed)
