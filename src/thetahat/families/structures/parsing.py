"""From the text of the `structure` argument to a structure."""

import re

from thetahat.errors import DataError, unknown
from thetahat.families.structures.base import Structure
from thetahat.families.structures.kinds import FULL, Diagonal, Factors, PrincipalComponents, Shrunk, Spherical

_PLAIN = {each.name: each for each in (FULL, Diagonal(), Spherical(), Shrunk())}
_WITH_RANK = {each.name: each for each in (PrincipalComponents, Factors)}
SPELLINGS = (*_PLAIN, *(f"{name}(k)" for name in _WITH_RANK))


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
