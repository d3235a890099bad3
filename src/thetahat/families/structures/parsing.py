"""From the text of the `structure` argument to a structure."""

import re
from collections.abc import Collection

from thetahat.errors import DataError, unknown
from thetahat.families.family import Family
from thetahat.families.structures.base import Structure
from thetahat.families.structures.kinds import FULL, Diagonal, Factors, PrincipalComponents, Shrunk, Spherical

_PLAIN = {each.name: each for each in (FULL, Diagonal(), Spherical(), Shrunk())}
_WITH_RANK = {each.name: each for each in (PrincipalComponents, Factors)}
SPELLINGS = (*_PLAIN, *(f"{name}(k)" for name in _WITH_RANK))


def structure_for(family: Family, text: object, fixed: Collection[str], has_prior: bool) -> Structure | None:
    """Return the structure that a call asks for, or None if it is full. Refuse one that has no meaning in the call."""
    structure = parse_structure(text)
    if not family.has_covariance:
        raise DataError(f"structure has no meaning for {family.name}: it has no covariance matrix.")
    if structure == FULL:
        return None
    if family.is_elliptical and family.gaussian is None and not structure.is_maximum_likelihood:
        raise DataError(f"structure {structure} is for multivariate_normal: it learns from Gaussian moments.")
    if has_prior:
        raise DataError("structure is not available with a prior, which is on the full matrix. Leave one of them out.")
    for name in fixed:
        if family.params[name].ndim == 2:
            raise DataError(f"structure has no meaning where {name} is fixed.")
    return structure


def parse_structure(text: object) -> Structure:
    """Return the structure that a text such as "diagonal" or "factor(3)" names, or raise a DataError."""
    if isinstance(text, list | tuple):
        raise DataError("A fit takes one structure. To rank several, pass the list to compare.")
    if not isinstance(text, str):
        raise DataError(f"structure is {text!r}; it must be one of {', '.join(SPELLINGS)}.")
    name, bracket, rest = (part.strip() for part in text.partition("("))
    if name in _PLAIN and not bracket:
        return _PLAIN[name]
    if name not in _WITH_RANK:
        raise unknown("structure", text, SPELLINGS)
    rank = re.fullmatch(r"([1-9][0-9]{0,8})\s*\)", rest)
    if rank is None:
        raise DataError(f'structure is {text!r}; {name} needs a number of factors, from 1 up, as in "{name}(2)".')
    return _WITH_RANK[name](int(rank[1]))
