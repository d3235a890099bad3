"""Which limits a family can still reach once some parameters are fixed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from thetahat.families.family import Family, Limit


def limits_of(family: Family, fixed: Mapping[str, Any], free: Sequence[str]) -> Iterator[tuple[Limit, dict[str, Any]]]:
    """The closed ends of the parameters' ranges, then the declared limits, each with its own fixed values."""
    declared = {(name, value) for limit in family.limits for name, value in limit.params.items()}
    ends = [
        Limit(family, holding={name: end}, **{each: each for each in family.params} | {name: end})
        for name, domain in family.params.items()
        for end in domain.range.closed
        if name in free and (name, end) not in declared
    ]
    for limit in (*ends, *family.limits):
        if all(isinstance(limit.params.get(name), str) for name in fixed):
            yield limit, limit.holding | {limit.params[name]: value for name, value in fixed.items()}
