"""`offset(...)` in a linear formula: a term that is added to the linear predictor as it is, with no coefficient."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.models.formulas.expression import Expression, name_of
from thetahat.models.formulas.factors import Factor, Logical, Numeric
from thetahat.models.terms import COVARIATE

if TYPE_CHECKING:
    from thetahat.models.formulas.syntax import Product
    from thetahat.typing import Floats


def column_name(param: str) -> str:
    """Return the name of a formula's offset among the columns that a row's likelihood reads."""
    return f"{COVARIATE}offset({param})"


def titles_among(factors: Mapping[str, Expression]) -> list[str]:
    """Return the titles of the factors that are offsets. One inside another expression is refused."""
    titles = []
    for title, expression in factors.items():
        if "offset" not in expression.text:
            continue
        nodes = ast.walk(expression.tree)
        calls = [node for node in nodes if isinstance(node, ast.Call) and name_of(node.func) == "offset"]
        if calls == [expression.tree]:
            titles.append(title)
        elif calls:
            raise _not_alone(title)
    return titles


def is_offset(product: Product, titles: list[str]) -> bool:
    """Return whether a term is one of the offsets with these titles. One in an interaction is refused."""
    own = [title for title, _ in product.factors]
    if set(own).isdisjoint(titles):
        return False
    if len(own) > 1 or product.scale != 1:
        raise _not_alone(":".join(own))
    return True


def total(factors: Mapping[str, Factor]) -> Floats:
    """Return the sum of some offsets' values, which are given by title."""
    columns = []
    for title, factor in factors.items():
        if isinstance(factor, Logical):
            columns.append(factor.values)
        elif isinstance(factor, Numeric) and len(factor.columns) == 1:
            columns += factor.columns.values()
        else:
            raise DataError(f"{title} must be one number for each row.")
    return np.asarray(sum(columns[1:], np.asarray(columns[0], float)))


def _not_alone(term: str) -> DataError:
    return DataError(f"In {term}, offset() is part of a larger term. Put the whole term inside it: offset(a * b).")
