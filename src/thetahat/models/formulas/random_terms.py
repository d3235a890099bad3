"""Finds the terms of lme4's syntax, such as (1 | g) and (x || g), in the text of a formula."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from thetahat.errors import DataError

QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
EXAMPLE = "as in y ~ x + (1 | g)"


class RandomText(NamedTuple):
    """The two sides of one bar."""

    effects: str
    grouping: str
    is_correlated: bool  # False for a double bar


def has_random_terms(formula: str) -> bool:
    """Return whether a formula, or its right side, has a bar that is not within a function's call."""
    if "|" not in formula:
        return False
    masked = _masked(formula)
    return "|" in _without_calls(masked[masked.find("~") + 1 :])


def split(right: str) -> tuple[str, list[RandomText]]:
    """Return a right side without its random terms, and those terms."""
    if not has_random_terms(right):
        return right, []
    masked = _without_calls(_masked(right))
    fixed, random = "", []
    for start, stop in _summands(masked):
        if "|" in masked[start:stop]:
            random.append(_random_term(right[start:stop], masked[start:stop]))
        else:
            fixed += right[start:stop]
    return fixed.strip().removeprefix("+").strip() or "1", random


def _masked(text: str) -> str:
    """Return the text with filler in the place of whatever is quoted. Every character keeps its position."""
    return QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)


def _without_calls(masked: str) -> str:
    """Return masked text with filler also in the place of functions' arguments, where a bar means "or"."""
    characters, depth, previous = [], 0, ""
    for character in masked:
        opens_call = character in "{[" or (character == "(" and (previous.isalnum() or previous == "_"))
        if opens_call or (depth and character == "("):
            depth += 1
        characters.append("_" if depth else character)
        if depth and character in ")}]":
            depth -= 1
        previous = character
    return "".join(characters)


def _summands(masked: str) -> Iterator[tuple[int, int]]:
    """Yield where each outermost term starts, with its sign, and where it stops."""
    depth = start = 0
    for at, character in enumerate(masked):
        depth += (character == "(") - (character == ")")
        if character in "+-" and depth == 0 and masked[start:at].strip():
            yield start, at
            start = at
    yield start, len(masked)


def _random_term(text: str, masked: str) -> RandomText:
    shown = text.strip().removeprefix("+").strip()[:200]
    found = re.fullmatch(r"\s*\+?\s*\(([^|]*)(\|\|?)([^|]*)\)\s*", masked)
    if found is None or not (_is_balanced(found[1]) and _is_balanced(found[3])):
        raise DataError(
            f"Cannot read {shown!r}. A random term has one bar, stands in brackets and is added, {EXAMPLE}."
        )
    effects, grouping = (text[slice(*found.span(side))].strip() for side in (1, 3))
    if not (effects and grouping):
        raise DataError(f"In {shown!r}, put the effects before the bar and the grouping column after it, {EXAMPLE}.")
    return RandomText(effects, grouping, is_correlated=found[2] == "|")


def _is_balanced(masked: str) -> bool:
    depth = 0
    for character in masked:
        depth += (character == "(") - (character == ")")
        if depth < 0:
            return False
    return depth == 0
