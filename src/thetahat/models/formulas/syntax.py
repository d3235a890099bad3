"""Splits a formula into its response and its terms."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.kernels import math as m
from thetahat.models.formulas.expression import LONGEST, PARSER, Expression, parsed
from thetahat.models.formulas.names import Aliases
from thetahat.models.formulas.pitfalls import find_pitfall

TRACEABLE: dict[str, Any] = {
    **{name: getattr(m, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "arctan", "arcsinh")},
    **{name: getattr(m, name) for name in ("lgamma", "softplus", "where", "minimum", "maximum")},
    "abs": abs,
    "atan": m.arctan,
    "arcsin": lambda x: 2 * m.arctan(x / (1 + m.sqrt(1 - x * x))),
    "arccos": lambda x: 2 * m.arctan(m.sqrt((1 - x) / (1 + x))),
    "power": pow,
    "square": lambda x: x * x,
    "exp2": lambda x: m.exp(x * m.LOG_2),
    "sign": lambda x: m.where(x > 0, 1, m.where(x < 0, -1, 0)),
    "clip": lambda x, low, high: m.minimum(m.maximum(x, low), high),
    "tan": lambda x: m.sin(x) / m.cos(x),
    "tanh": lambda x: 2 * m.exp(m.log_expits(2 * x)[0]) - 1,
    "sinh": lambda x: (m.expm1(x) - m.expm1(-x)) / 2,
    "cosh": lambda x: (m.exp(x) + m.exp(-x)) / 2,
    "expit": lambda x: m.exp(m.log_expits(x)[0]),
    "log2": lambda x: m.log(x) / m.LOG_2,
    "log10": lambda x: m.log(x) / np.log(10),
    "I": lambda x: x,
}
DOT = re.compile(r"(?<![\w.`])\.(?![\w.`])")
MOST_TERMS = 5000


class Scoped(NamedTuple):
    """A product of factors. A reduced one leaves out what earlier terms already span."""

    factors: tuple[tuple[str, bool], ...]  # each one's name, and whether it is reduced
    scale: float


@dataclass(frozen=True, eq=False)
class Linear:
    text: str
    terms: tuple[Any, ...]  # formulaic's, in which odd names have aliases
    titles: dict[str, str]  # of the factors, by their names in `terms`
    factors: dict[str, Expression]  # by title
    pitfall: str | None  # why this is probably not the model that was meant

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors.values() for name in factor.names))


def sides(formula: Any) -> tuple[Expression | None, str]:
    if not isinstance(formula, str) or len(formula) > LONGEST:
        raise DataError(f'A formula must be text such as "y ~ x", of at most {LONGEST:,} characters.')
    split = re.fullmatch(r"((?:`[^`]*`|[^`~])*)~(.*)", formula, re.DOTALL)
    left, right = split.groups() if split else ("", formula)
    if not right.strip():
        raise DataError(f"The formula {formula!r} has nothing after its ~.")
    return (parsed(left) if left.strip() else None), right.strip()


def is_nonlinear(right: str, start: Collection[str]) -> bool:
    return not set(re.findall(r"(?<![\w.])[^\W\d]\w*(?!\w|\s*\()", re.sub(r"`[^`]*`", "", right))).isdisjoint(start)


def nonlinear(right: str) -> Expression:
    return parsed(right.replace("^", "**"))


@lru_cache(maxsize=256)
def linear(right: str, others: tuple[str, ...]) -> Linear:
    """`others` are the columns that a dot stands for."""
    from formulaic import Formula

    aliases, written = Aliases(), right
    if others:
        right = DOT.sub(lambda _: f"({' + '.join(f'`{name}`' for name in others)})", right)
    hidden = aliases.hide(right)
    _refuse_explosion(re.sub(r"`[^`]*`|\w\((?:[^()]|\([^()]*\))*\)|\{[^}]*\}", "x", hidden))
    try:
        with PARSER:
            terms = tuple(Formula(hidden))
            used = [factor for term in terms for factor in term.factors]
            pitfall = find_pitfall(hidden, has_dot=bool(others))
    except Exception as error:
        cause = "it has several parts" if isinstance(error, AttributeError | TypeError) else str(error).split("\n")[0]
        raise DataError(f"Cannot read the formula {right[:200]!r}: {aliases.reveal(cause)}") from None
    if not terms:
        raise DataError(f"The formula {right!r} has no terms.")

    def as_written(name: str) -> str:
        return f"`{name}`" if f"`{name}`" in written else name

    titles, factors = {}, {}
    for factor in used:
        if factor.eval_method.value == "lookup":
            title = titles[factor.expr] = aliases.reveal(factor.expr)
            factors[title] = parsed(f"Q({title!r})")
        elif factor.eval_method.value == "python":
            title = titles[factor.expr] = aliases.reveal(factor.expr, as_written)
            factors[title] = parsed(title)
    return Linear(right, terms, titles, factors, pitfall and aliases.reveal(pitfall, as_written))


def _refuse_explosion(bare: str) -> None:
    """Products and powers of sums multiply out to exponentially many terms, so bound them before that happens."""
    try:
        counted = re.sub(r"[^\W\d][\w.]*", "1", bare.replace("^", "**").replace("%in%", "*").replace("-", "+"))
        bound = _count(parsed("0+" + counted.replace(":", "@")).tree)
    except DataError:
        return  # formulaic will say what is wrong
    if bound > MOST_TERMS:
        raise DataError(f"The formula multiplies out to more than {MOST_TERMS:,} terms.")


def _count(node: Any) -> float:
    if not hasattr(node, "right"):
        return _count(node.operand) if hasattr(node, "operand") else 1.0
    left, right, op = _count(node.left), _count(node.right), type(node.op).__name__
    if op == "Pow":
        return min(2.0 ** min(left, 99), (left + 1) ** min(getattr(node.right, "value", 99), 30) / 2)
    return left * right if op == "MatMult" else left + right + (op == "Mult") * left * right


@lru_cache(maxsize=256)
def structure(formula: Linear, spanning: frozenset[str]) -> list[Scoped]:
    """Asks formulaic, on two stand-in rows, how to keep the terms free of overlap. `spanning` factors span 1."""
    import pandas as pd
    from formulaic import Formula
    from formulaic.parser.types import Factor, Term

    terms = [
        Term([Factor(f.expr, eval_method="lookup") if f.expr in formula.titles else f for f in term.factors])
        for term in formula.terms
    ]
    columns = {
        name: pd.Categorical(["a", "b"]) if title in spanning else [1.0, 2.0] for name, title in formula.titles.items()
    }
    spec = Formula(terms, _ordering="none").get_model_matrix(pd.DataFrame(columns, index=[0, 1])).model_spec
    return [
        Scoped(tuple((formula.titles[each.factor.expr], each.reduced) for each in scoped.factors), scoped.scale)
        for term in spec.structure
        for scoped in term.scoped_terms
    ]
