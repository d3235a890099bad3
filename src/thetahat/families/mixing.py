"""`th.mixture`, and its text form. The text is read, never run."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Integral

from thetahat.errors import DataError, unknown
from thetahat.families import registry
from thetahat.families.family import Family
from thetahat.families.mixtures.components import WEIGHT, Components
from thetahat.families.mixtures.univariate import UnivariateMixture
from thetahat.families.traits import Response

MOST_COMPONENTS = 100
LONGEST_TEXT = 2000
USAGE = 'Give a family and a number, as in mixture("normal", 2), or several families.'


def mixture(*families: str | Family | int, shared: str | Iterable[str] = ()) -> Family:
    """Make the family whose values come from one of several components, each with its own probability.

    Parameters are numbered from 1, as in `weight_1`, `mean_1` and `sd_1`. A fit orders the components of one family by
    their medians. Wherever a family is named, text such as "mixture(normal, 2)" works too.

    Args:
        *families: The components' families. A number after one says how many components have that family.
        shared: The parameters that have one value in all components. They have no number.

    Returns:
        A family like any other.

    Example:
        >>> import thetahat as th
        >>> th.mixture("normal", 2, shared=["sd"]).name
        'mixture(normal, 2, shared=[sd])'
        >>> th.mixture("poisson", 2)(0.25, 1, 0.75, 9).mean()
        7.0
    """
    members = _members(families)
    _require_alike(members)
    return mixture_of(Components(members, _checked_shared(shared, members)))


@cache
def mixture_of(components: Components) -> Family:
    """Return the one family that has these components."""
    if components.families[0].response is Response.NUMBER:
        return UnivariateMixture.of(components, mixture_of)

    from thetahat.families.mixtures.clusters.family import VectorMixture

    return VectorMixture.of(components, mixture_of)


def mixture_from(text: str, own: Mapping[str, Family] | None = None) -> Family:
    """Return the mixture that text such as "mixture(normal, 2, shared=[sd])" names. `own` has the user's families."""
    own = own or {}
    try:
        if len(text) > LONGEST_TEXT:
            raise SyntaxError
        quoted = text.strip()
        for name in sorted((name for name in own if not name.isidentifier()), key=len, reverse=True):
            quoted = quoted.replace(name, repr(name))
        call = ast.parse(quoted, mode="eval").body
        if not (isinstance(call, ast.Call) and _word(call.func) == "mixture"):
            raise SyntaxError
        arguments = [_word(argument) for argument in call.args]
        shared: list[str] = []
        for keyword in call.keywords:
            if keyword.arg != "shared":
                raise SyntaxError
            listed = keyword.value.elts if isinstance(keyword.value, ast.List | ast.Tuple) else [keyword.value]
            shared += [str(_word(each)) for each in listed]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise DataError(
            f'Cannot read {text[:80]!r} as a mixture. Write it like "mixture(normal, 2)", '
            '"mixture(weibull, lognormal)" or "mixture(normal, 3, shared=[sd])".'
        ) from None
    return mixture(*(own.get(each, each) if isinstance(each, str) else each for each in arguments), shared=shared)


def _word(node: ast.expr) -> str | int:
    """Return a name, with or without quotes, or a whole number. Anything else is a SyntaxError."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int):
        return node.value
    raise SyntaxError


def _members(arguments: Iterable[object]) -> tuple[Family, ...]:
    """Return the family of each component."""
    members: list[Family] = []
    is_counted = True  # whether the latest family has its number
    for argument in arguments:
        if isinstance(argument, str | Family):
            members.append(registry.named(argument) if isinstance(argument, str) else argument)
            is_counted = False
        elif is_counted or isinstance(argument, bool) or not isinstance(argument, Integral):
            raise DataError(f"mixture cannot use {argument!r}. {USAGE}")
        elif not 1 <= int(argument) <= MOST_COMPONENTS:
            raise DataError(f"The number of components is {argument}; it must be from 1 to {MOST_COMPONENTS}.")
        else:
            members += members[-1:] * (int(argument) - 1)
            is_counted = True
    if len(members) < 2 and not (members and is_counted):
        raise DataError(f"A mixture needs the number of its components. {USAGE}")
    if len(members) > MOST_COMPONENTS:
        raise DataError(f"A mixture may have {MOST_COMPONENTS} components, and this has {len(members)}.")
    return tuple(members)


def _require_alike(members: tuple[Family, ...]) -> None:
    """Refuse components that do not describe the same kind of value, so that their densities cannot be added."""
    first = members[0]
    for family in members:
        if family.components is not None:
            raise DataError(f"{family.name} is a mixture itself. List all the components in one mixture.")
        if family.response is Response.LABELS or family.is_binary:
            raise DataError(f"A mixture of {family.name} is one {family.name} again, so data cannot determine it.")
        if family.support.atom is not None:
            raise DataError(f"{family.name} has a share of its values at one end, which a component cannot have.")
        if WEIGHT in family.params:
            raise DataError(f"{family.name} has a parameter called weight, as a mixture has. Give it another name.")
        if _kind_of_value(family) != _kind_of_value(first):
            raise DataError(
                f"{first.name} is for {_kind_of_value(first)} and {family.name} for {_kind_of_value(family)}, "
                "so they cannot be mixed."
            )


def _kind_of_value(family: Family) -> str:
    if family.response is Response.VECTOR:
        return "rows of several numbers"
    if family.support.whole:
        return "counts"
    return "angles" if family.support.circular else "measurements"


def _checked_shared(shared: str | Iterable[str], members: tuple[Family, ...]) -> tuple[str, ...]:
    """Return the shared parameters, in the order of the families' own."""
    if not isinstance(shared, Iterable):
        raise DataError(f'shared is {shared!r}; it must be a list of parameters, such as ["sd"].')
    given = [shared] if isinstance(shared, str) else list(shared)
    names = list(dict.fromkeys(name for family in members for name in family.params))
    aliases = {alias: name for family in members for alias, (name, _) in family.aliases.items()}
    for name in given:
        if not isinstance(name, str) or (name not in names and name not in aliases):
            raise unknown("parameter to share", name, names)
    chosen = tuple(name for name in names if name in [aliases.get(each, each) for each in given])
    for name in chosen:
        domains = [family.params[name] for family in members if name in family.params]
        if len(domains) == 1 < len(members):
            raise DataError(f"Only one component has {name}, so it cannot be shared.")
        if len({domain.range for domain in domains}) > 1:
            raise DataError(f"{name} has different ranges in these families, so it cannot be shared.")
    return chosen
