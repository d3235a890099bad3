"""Splits a formula into its response and its terms, with formulaic's parser."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from thetahat.errors import DataError
from thetahat.models.formulas import random_terms
from thetahat.models.formulas.expression import LONGEST, PARSER, Expression, name_of, parsed
from thetahat.models.formulas.names import Aliases
from thetahat.models.formulas.pitfalls import find_pitfall

if TYPE_CHECKING:
    from formulaic.parser.types import Term

MOST_TERMS = 5000

SIDES = re.compile(r"((?:`[^`]*`|[^`~])*)~(.*)", re.DOTALL)  # about the first ~ that is not in backticks
DOT = re.compile(r"(?<![\w.`])\.(?![\w.`])")  # which stands for all the other columns
QUOTED = re.compile(r"`[^`]*`")
VARIABLE = re.compile(r"(?<![\w.])[^\W\d]\w*(?!\w|\s*\()")  # a name that is not a function's
NAME = re.compile(r"[^\W\d][\w.]*")
OPAQUE = re.compile(r"`[^`]*`|\w\((?:[^()]|\([^()]*\))*\)|\{[^}]*\}")  # one factor, whatever signs it holds


class Product(NamedTuple):
    """A product of factors, times a number. One without factors is the intercept."""

    factors: tuple[tuple[str, bool], ...]  # each one's title, and whether it leaves out what earlier terms span
    scale: float


class RandomTerm(NamedTuple):
    """Effects that vary from level to level of one grouping factor, as (x | g) asks."""

    effects: Linear
    columns: tuple[str, ...]  # whose combinations are the levels
    is_correlated: bool

    @property
    def factor(self) -> str:
        """The grouping factor's title."""
        return ":".join(self.columns)


@dataclass(frozen=True, eq=False)
class Linear:
    """The right side of a linear formula, parsed."""

    text: str  # with a dot spelt out
    terms: tuple[Term, ...]  # formulaic's, in which odd names have aliases
    titles: dict[str, str]  # of the factors, by their names in `terms`
    factors: dict[str, Expression]  # by title, with those of the random slopes
    pitfall: str | None  # why this is probably not the model that was meant
    random: tuple[RandomTerm, ...] = ()

    @property
    def names(self) -> list[str]:
        """The names that its factors read, and its grouping columns."""
        of_factors = [name for factor in self.factors.values() for name in factor.names]
        return list(dict.fromkeys([*of_factors, *self.grouping_columns]))

    @property
    def grouping_columns(self) -> list[str]:
        """The columns after the bars of its random terms."""
        return [name for term in self.random for name in term.columns]


def sides(formula: object) -> tuple[Expression | None, str]:
    """Return a formula's response, or None if it has none, and the text of its right side."""
    if not isinstance(formula, str) or len(formula) > LONGEST:
        raise DataError(f'A formula must be text such as "y ~ x", of at most {LONGEST:,} characters.')
    split = SIDES.fullmatch(formula)
    left, right = split.groups() if split else ("", formula)
    if not right.strip():
        raise DataError(f"The formula {formula!r} has nothing after its ~.")
    return (parsed(left) if left.strip() else None), right.strip()


def is_nonlinear(right: str, start: Collection[str]) -> bool:
    """Return whether a right side is a curve, which it is if it names a coefficient that has a starting value."""
    variables = VARIABLE.findall(QUOTED.sub("", right))
    return not set(variables).isdisjoint(start)


def nonlinear(right: str) -> Expression:
    """Parse the right side of a nonlinear formula, in which ^ is a power."""
    if re.search(r"\(\s*[01]\s*(\+[^()|]*)?\|", right):
        raise DataError("Random effects such as (1 | g) go in a linear formula, not in one with coefficients in start.")
    return parsed(right.replace("^", "**"))


@lru_cache(maxsize=256)
def linear(right: str, others: tuple[str, ...]) -> Linear:
    """Parse the right side of a linear formula. `others` are the columns that a dot stands for."""
    fixed_text, random_texts = random_terms.split(right)
    if not random_texts:
        return _fixed(right, others)
    random = tuple(term for text in random_texts for term in _random(text))
    grouping_columns = {name for term in random for name in term.columns}
    fixed = _fixed(fixed_text, tuple(name for name in others if name not in grouping_columns))
    factors = fixed.factors | {title: each for term in random for title, each in term.effects.factors.items()}
    pitfalls = [fixed.pitfall, *(term.effects.pitfall for term in random)]
    return replace(fixed, factors=factors, pitfall=next(filter(None, pitfalls), None), random=random)


def _random(text: random_terms.RandomText) -> list[RandomTerm]:
    """Parse one bar. It gives a term for each grouping factor, so that a/b gives those of a and of a:b."""
    if DOT.search(text.effects) or DOT.search(text.grouping):
        raise DataError("A random term cannot hold a dot. Name its columns.")
    effects, grouping = _fixed(text.effects, ()), _fixed(f"0 + {text.grouping}", ())
    terms = []
    for term in grouping.terms:
        expressions = [grouping.factors.get(grouping.titles.get(factor.expr, "")) for factor in term.factors]
        columns = [name for each in expressions if each and (name := _grouping_column(each))]
        if len(columns) < len(expressions):
            raise DataError(f"After a bar come columns, as in g, a:b or a/b. Make a column of {text.grouping[:200]!r}.")
        terms.append(RandomTerm(effects, tuple(columns), text.is_correlated))
    return terms


def _grouping_column(expression: Expression) -> str | None:
    """Return the column that an expression is, bare or as C(column), or None if it is anything more."""
    match expression.tree:
        case ast.Call(func=ast.Name(id="C"), args=[column], keywords=[]):
            return name_of(column)
    return name_of(expression.tree)


def _fixed(right: str, others: tuple[str, ...]) -> Linear:
    """Parse a sum of terms without bars."""
    from formulaic import Formula

    all_others = " + ".join(f"`{name}`" for name in others)
    text = DOT.sub(lambda _: f"({all_others})", right) if others else right
    aliases = Aliases()
    aliased = aliases.hide(text)
    _refuse_too_many_terms(aliased)
    try:
        with PARSER:
            terms = tuple(Formula(aliased))
            used = [factor for term in terms for factor in term.factors]
            pitfall = find_pitfall(aliased, has_dot=bool(others))
    except Exception as error:
        cause = "it has several parts" if isinstance(error, AttributeError | TypeError) else str(error).split("\n")[0]
        raise DataError(f"Cannot read the formula {text[:200]!r}: {aliases.reveal(cause)}") from None
    if not terms:
        raise DataError(f"The formula {text!r} has no terms.")

    def as_written(name: str) -> str:
        return f"`{name}`" if f"`{name}`" in right else name

    titles: dict[str, str] = {}
    factors: dict[str, Expression] = {}
    for factor in used:
        if factor.eval_method is factor.EvalMethod.LOOKUP:  # a bare column
            title = titles[factor.expr] = aliases.reveal(factor.expr)
            factors[title] = parsed(f"Q({title!r})")
        elif factor.eval_method is factor.EvalMethod.PYTHON:
            title = titles[factor.expr] = aliases.reveal(factor.expr, as_written)
            factors[title] = parsed(title)
    return Linear(text, terms, titles, factors, pitfall and aliases.reveal(pitfall, as_written))


def _refuse_too_many_terms(right: str) -> None:
    """Bound the number of terms before they are multiplied out, since products of sums give exponentially many."""
    # The formula becomes Python arithmetic of the same shape, with 1 for each factor and @ for an interaction.
    arithmetic = OPAQUE.sub("x", right).replace("^", "**").replace("%in%", "*").replace("-", "+")
    arithmetic = NAME.sub("1", arithmetic).replace(":", "@")
    try:
        tree = parsed("0+" + arithmetic).tree
    except DataError:
        return  # formulaic will say what is wrong
    if _count_terms(tree) > MOST_TERMS:
        raise DataError(f"The formula multiplies out to more than {MOST_TERMS:,} terms.")


def _count_terms(node: ast.AST) -> float:
    """Return about how many terms a formula of this shape has."""
    if isinstance(node, ast.UnaryOp):
        return _count_terms(node.operand)
    if not isinstance(node, ast.BinOp):
        return 1.0
    left, right = _count_terms(node.left), _count_terms(node.right)
    match node.op:
        case ast.Pow():  # the subsets of the terms, up to a size; the caps keep it from overflowing
            exponent = getattr(node.right, "value", 99)
            return min(2.0 ** min(left, 99), (left + 1) ** min(exponent, 30) / 2)
        case ast.MatMult():
            return left * right
        case ast.Mult():
            return left + right + left * right
    return left + right


@lru_cache(maxsize=256)
def structure(formula: Linear, spanning: frozenset[str]) -> list[Product]:
    """Return the products of factors that make up a formula's columns without overlap.

    `spanning` are the titles of the factors that span the intercept. formulaic decides, on two stand-in rows.
    """
    import pandas as pd
    from formulaic import Formula
    from formulaic.parser.types import Factor, Term

    def as_column(factor: Factor) -> Factor:
        return Factor(factor.expr, eval_method="lookup") if factor.expr in formula.titles else factor

    terms = [Term([as_column(factor) for factor in term.factors]) for term in formula.terms]
    columns = {
        name: pd.Categorical(["a", "b"]) if title in spanning else [1.0, 2.0] for name, title in formula.titles.items()
    }
    spec = Formula(terms, _ordering="none").get_model_matrix(pd.DataFrame(columns, index=[0, 1])).model_spec
    return [
        Product(tuple((formula.titles[each.factor.expr], each.reduced) for each in scoped.factors), scoped.scale)
        for term in spec.structure
        for scoped in term.scoped_terms
    ]
