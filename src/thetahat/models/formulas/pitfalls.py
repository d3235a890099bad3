"""Formulas that parse, but not to the model that their writer meant.

Between terms, `**`, `*`, `/` and `-` are operations on sets of terms. Where one is written as if it were arithmetic,
it quietly changes nothing, so `y ~ x + x**2` would fit a straight line.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from formulaic.parser.types import ASTNode, Term, Token


def find_pitfall(right: str, has_dot: bool) -> str | None:
    """Return what is misleading in a formula's right side, and what to write instead. None if nothing is."""
    if not re.search(r"[-*^:/%]", right):
        return None
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser()
    if "%in%" in right and set(parser.get_terms(right)) != set(parser.get_terms(right.replace("%in%", ":"))):
        return "a %in% b is ambiguous here. Write a:b for the nested term alone, or b/a for b + a:b."
    pending = [parser.get_ast(right)]
    while pending:
        node = pending.pop()
        operands = getattr(node, "args", [])
        if len(operands) == 2 and (pitfall := _idle_operator(node.operator.symbol, operands[0], operands[1], has_dot)):
            return pitfall
        pending += operands
    return None


def _idle_operator(operator: str, left: ASTNode | Token, right: ASTNode | Token, has_dot: bool) -> str | None:
    """Return advice if this operation on terms changes nothing, and otherwise None.

    With a dot, the terms depend on the data, so that a removal may fairly have no effect.
    """
    if operator == "+" or (has_dot and operator == "-"):
        return None
    first, second = _terms(left), _terms(right)
    if len(second) != 1:
        return None
    other = str(second[0])
    if operator == "-" and other not in ("0", "1") and second[0] not in first:
        return f"- {other} removes a term that is not there. For a difference write I(a - {other})."
    if len(first) != 1:
        return None
    one = str(first[0])
    if operator in ("**", "^") and other != "1":
        base = one if len(first[0].factors) == 1 else f"({one.replace(':', ' * ')})"
        return f"{one}{operator}{other} is just {one} among a formula's terms. For the power write I({base}**{other})."
    if operator in ("*", ":") and one == other:
        return f"{one}{operator}{other} is just {one} among a formula's terms. For the square write I({one}**2)."
    if operator == "/" and one == "1":
        return f"1/{other} is just {other} among a formula's terms. For the reciprocal write I(1/{other})."
    return None


def _terms(node: ASTNode | Token) -> list[Term]:
    return list(node.to_terms())
