"""The left side of a formula with several responses: "mpg + log(hp)", or as R has it, "cbind(mpg, log(hp))"."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.columns import either
from thetahat.errors import DataError
from thetahat.models.formulas import factors, jacobian, predictors
from thetahat.models.formulas.expression import Expression, name_of, parsed

if TYPE_CHECKING:
    from thetahat.data.sample import Sample
    from thetahat.data.table import Table
    from thetahat.typing import Bools, Floats

QUOTED_NAME = re.compile(r"\bQ\('([^'`\\]*)'\)")  # as the parser spells a name in backticks


def split(left: Expression) -> list[Expression]:
    """Return the responses. A sum that is meant as one response is written I(a + b)."""
    match left.tree:
        case ast.Call(func=ast.Name(id="cbind"), args=[_, *_] as nodes, keywords=[]):
            pass
        case _:
            nodes = _summands(left.tree)
    responses = [parsed(QUOTED_NAME.sub(r"`\1`", ast.unparse(node))) for node in nodes]
    titles = [title_of(response) for response in responses]
    for title, response in zip(titles, responses, strict=True):
        if titles.count(title) > 1:
            raise DataError(f"The formula has the response {title} twice.")
        if not response.names or factors.stateful_calls(response):
            raise DataError(f"{title} cannot be one of several responses. Make a column of it.")
    return responses


def _summands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return [*_summands(node.left), *_summands(node.right)]
    return [node]


def title_of(response: Expression) -> str:
    """Return a response's label: its column's name, or its text."""
    return name_of(response.tree) or response.text


def are_columns(left: Expression | None) -> bool:
    """Return whether every response is a column as it stands."""
    return left is None or all(name_of(response.tree) is not None for response in split(left))


def values(left: Expression, table: Table, skipped: list[Bools], allows_gaps: bool) -> list[str] | dict[str, Floats]:
    """Return the responses as `y` would give them: names, or if any is an expression a dict of columns.

    Rows in any of the masks `skipped` get arbitrary values. With `allows_gaps`, an expression of a gap is a gap.
    """
    responses = split(left)
    if are_columns(left):
        return [title_of(response) for response in responses]
    columns = {}
    for response in responses:
        gaps = factors.gaps(table, response.names) if allows_gaps else []
        found = predictors.response_values(response, table, [*skipped, *gaps])
        column = table.numbers(table.find(found)) if isinstance(found, str) else found[response.text]
        is_gap = either(*gaps)
        columns[title_of(response)] = column if is_gap is None else np.where(is_gap, np.nan, column)
    return columns


def slope_facts(left: Expression | None, sample: Sample) -> dict[str, Floats]:
    """Return the `jacobian.SLOPE_FACTS` of all the responses together. A slope is 1, −1, or 0 if unusable."""
    if left is None or are_columns(left):
        return {}
    found = [jacobian.slope_facts(each, one_response(sample, place)) for place, each in enumerate(split(left))]
    found = [facts for facts in found if facts]
    if not found:
        return {}
    least, most, total = (np.array([facts[name] for facts in found]) for name in jacobian.SLOPE_FACTS)
    sign = np.select([least > 0, most < 0], [1.0, -1.0], 0.0).prod(axis=0)
    return dict(zip(jacobian.SLOPE_FACTS, (sign, sign, total.sum(axis=0)), strict=True))


def one_response(sample: Sample, place: int) -> Sample:
    """Return the rows in memory that have one of the responses, as a sample of that alone."""
    rows = sample.rows
    column = rows[rows.response_names[place]]
    rows = rows.replacing(**dict.fromkeys(rows.response_names), x=column).where(~np.isnan(column))
    alone = sample.with_rows(rows, sample.keys)
    alone.responses = [sample.responses[place]]
    return alone
