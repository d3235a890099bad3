"""Which limits a model can still reach, once some parameters are fixed or have formulas."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from thetahat.families.family import Family, Limit


def limits_of(
    family: Family, fixed: Mapping[str, Any], free: Sequence[str], modelled: Collection[str] = ()
) -> Iterator[tuple[Limit, dict[str, Any]]]:
    """The closed ends of the parameters' ranges, then the declared limits, each with its own fixed values."""

    def is_reachable(limit: Limit) -> bool:
        carried = all(isinstance(limit.params.get(name), str) or name in limit.shapes for name in modelled)
        is_smooth = not modelled or not (limit.family.irregular or any(map(callable, limit.params.values())))
        return carried and is_smooth and all(isinstance(limit.params.get(name), str) for name in fixed)

    declared = list(filter(is_reachable, family.limits))
    covered = {pair for limit in declared for pair in limit.params.items()}
    ends = [
        Limit(family, {name: end}, {}, **{each: each for each in family.params} | {name: end})
        for name, domain in family.params.items()
        for end in domain.range.closed
        if name in free and name not in modelled and (name, end) not in covered
    ]
    for limit in (*filter(is_reachable, ends), *declared):
        yield limit, limit.holding | {limit.params[name]: value for name, value in fixed.items()}


def regression_limits(model: Any) -> Iterator[tuple[Limit, dict[str, Any], dict[str, str]]]:
    """With rules for the coefficients, and the name that each parameter with a formula has in the limit."""
    modelled = [*model.bases, *model.curves]
    for limit, fixed in limits_of(model.family, model.fixed, model.coordinates.free, modelled):
        renamed = {name: limit.shapes.get(name) or limit.params[name] for name in modelled}
        if any(
            name in limit.shapes and not (name in model.bases and model.bases[name].design.unity) for name in modelled
        ):
            continue
        rules = {name: rule for name, rule in limit.params.items() if name not in modelled}
        rules |= {name: name for name in model.covariates.predictors.coefficients}
        for name, basis in model.bases.items():
            for at, term in enumerate(basis.design.names):
                moves = name in limit.shapes and at in basis.design.unity
                rules[f"{name}:{term}"] = limit.params[name] if moves else f"{renamed[name]}:{term}"
        yield Limit(limit.family, limit.holding, **rules), fixed, renamed
