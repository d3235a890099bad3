"""Rows that carry their covariates with them, and the random subsample of them that a search starts from."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data import censoring
from thetahat.data.memory import Columns
from thetahat.models.formulas.expression import Expression, name_of
from thetahat.models.formulas.factors import Category, Evaluator, columns_among, stateful_calls
from thetahat.models.formulas.grouped import coded_levels

if TYPE_CHECKING:
    from thetahat.data.blocks import Header
    from thetahat.data.groups import Coded
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.families.domains import Range
    from thetahat.models.formulas.predictors import Predictors
    from thetahat.typing import Ints, Label

SUBSAMPLE = 32_768  # rows
MANY_GROUPS = 4096

# Among the columns of `Rows`, a covariate has one of these before its name. A formula may use it in both ways.
NUMBER, LABEL = "number ", "label "


class Carried:
    """A block's covariates, ready to go with its rows. Reading them checks them."""

    def __init__(self, sample: Sample, predictors: Predictors | None) -> None:
        self.numbers: dict[str, np.ndarray] = {}
        self.labels: dict[str, Coded] = {}
        if predictors is None or not len(sample.rows):
            return
        table = sample.table
        evaluator = Evaluator(table, {}, sample.skipped)
        factors = {title: each for linear in predictors.linear.values() for title, each in linear.factors.items()}
        inside_c, outside_c = _names_by_use(factors.values())
        groupings = {term.factor: term.columns for linear in predictors.linear.values() for term in linear.random}
        inside_c |= {name for columns in groupings.values() for name in columns}
        for name in columns_among(predictors.names, table):
            is_number = name in predictors.columns or (name in outside_c and table.is_numeric(table.find(name)))
            if is_number:
                self.numbers[NUMBER + name] = evaluator.column(name)
            if name in inside_c or not is_number:
                self.labels[LABEL + name] = evaluator.labels(name)
        evaluator.check()
        for title, expression in factors.items():
            if name_of(expression.tree) is None and not stateful_calls(expression):
                factor = evaluator.factor(title, expression)
                if isinstance(factor, Category):  # so that the subsample has each of its levels
                    levels = np.array([str(level) for level in factor.levels], object)
                    self.labels[f"{LABEL}of {title}"] = factor.codes, levels
        for title, columns in groupings.items():
            if len(columns) > 1:  # so that the subsample has each combination
                codes, combinations = coded_levels(evaluator, title, columns)
                self.labels[f"{LABEL}of {title}"] = codes, np.array([*map(str, combinations)], object)

    def onto(self, rows: Rows) -> Rows:
        """Return some of the block's rows with their covariates in the place of the column "row"."""
        if "row" not in rows.columns:
            return rows
        at = rows["row"].astype(np.intp)
        numbers = {name: column[at] for name, column in self.numbers.items()}
        labels = {name: levels[codes[at]] for name, (codes, levels) in self.labels.items()}
        return rows.replacing(row=None, **numbers, **labels)


def _names_by_use(factors: Iterable[Expression]) -> tuple[set[str | None], set[str | None]]:
    """Return the names that appear as C(name), which makes them categories, and those that appear otherwise."""
    nodes = {node for factor in factors for node in ast.walk(factor.tree)}
    inside = {node.args[0] for node in nodes if isinstance(node, ast.Call) and node.args and name_of(node.func) == "C"}
    return {name_of(node) for node in inside}, {name_of(node) for node in nodes - inside}


def carried_columns(rows: Rows, prefix: str) -> dict[str, np.ndarray]:
    """Return the covariates that the rows carry as a NUMBER, or as a LABEL."""
    return {name: column for name, column in rows.columns.items() if name.startswith(prefix)}


def of_block(sample: Sample, carried: Carried, count: int, number: int) -> Rows:
    """Return about `count` rows of the block with this `number`. Each gives its share, so row order does not matter."""
    rows = sample.rows
    is_in_table_order = "row" not in rows.columns or rows.ends[0] == len(sample.table)
    at = slice(None) if is_in_table_order else rows["row"].astype(int)
    numbers = [column[at] for column in carried.numbers.values()]
    codes = [codes[at] for codes, _ in carried.labels.values()]
    return carried.onto(_picked(rows, sample.support, numbers, codes, count, seed=number))


def thinned(rows: Rows, support: Range) -> Rows:
    """Return several blocks' subsamples cut down to size. Their rare rows, which every block has, would pile up."""
    group_count = len(rows.sizes)
    room_for_rare = group_count + 8 * min(group_count, MANY_GROUPS)
    if len(rows) <= 1.5 * SUBSAMPLE + room_for_rare:
        return rows
    numbers = list(carried_columns(rows, NUMBER).values())
    codes = [_coded(column)[0] for column in carried_columns(rows, LABEL).values()]
    return _picked(rows, support, numbers, codes, SUBSAMPLE, seed=0)


def _picked(rows: Rows, support: Range, numbers: list[np.ndarray], codes: list[Ints], count: int, seed: int) -> Rows:
    """Return a stratified sample of `count` rows, and the rare ones. Weights keep each group's total.

    `numbers` and `codes` are the rows' numeric and categorical covariates.
    """
    if len(rows) <= count:
        return rows.replacing(w=rows.weights)
    step = len(rows) / count
    drawn = ((np.arange(count) + np.random.default_rng(seed).random(count)) * step).astype(np.intp)
    is_kept = np.zeros(len(rows), bool)
    is_kept[drawn] = True
    is_kept[_rare(rows, support, numbers, codes)] = True
    if "x" in rows.columns and not np.any(rows["x"][drawn] % 1):  # one fraction tells measurements from counts
        is_kept[np.argmax(np.floor(rows["x"]) != rows["x"])] = True

    index = np.flatnonzero(is_kept)
    kept = rows.take(index, np.searchsorted(index, rows.starts))
    kept = kept.replacing(w=kept.weights * np.where(np.isin(index, drawn), step, 1))
    return kept.replacing(w=kept["w"] * (rows.n / kept.n)[kept.owners])


def _rare(rows: Rows, support: Range, numbers: list[np.ndarray], all_codes: list[Ints]) -> Ints:
    """Return the rows that a subsample must have: one of each group and level, and the extremes of every number."""
    rare = [rows.starts[:-1][rows.sizes > 0]]
    rare += [np.array([column.argmin(), column.argmax()]) for column in numbers]
    if support.whole and 1 < support.high < np.inf:  # the response is the position of a label
        all_codes = [*all_codes, rows["x"].astype(np.intp)]
    for codes in all_codes:
        last_of_level = np.full(codes.max() + 1, -1)
        last_of_level[codes] = np.arange(len(codes))
        rare.append(last_of_level[last_of_level >= 0])
    if "x" in rows.columns:
        rare += _at_extremes(rows, support)
    return np.concatenate(rare).astype(np.intp)


def _at_extremes(rows: Rows, support: Range) -> list[Ints]:
    """Return the rows at the extremes of each kind of row in each group, which decide what parameters are possible.

    Among very many groups the small ones need none, since they are searched in buckets.
    """
    if len(rows.sizes) == 1 and rows.columns.keys().isdisjoint(censoring.INCOMPLETE):
        return [rows.at_extremes()]
    rows = rows.replacing(row=np.arange(len(rows)))
    if len(rows.sizes) > MANY_GROUPS:
        rows = rows.where(np.repeat(rows.n > rows.n.sum() / MANY_GROUPS, rows.sizes))
    parts, typical = censoring.split(rows, support)
    kinds = {typical, *(part.rows for part in parts if part.sign > 0)}
    return [own["row"][own.at_extremes()] for own in kinds]


def _coded(values: np.ndarray) -> Coded:
    """Return codes, and the levels in the order in which they appear."""
    import pandas as pd

    return pd.factorize(values)


def in_order(values: np.ndarray, order: Callable[[np.ndarray], np.ndarray]) -> Coded:
    """Return codes, and the levels as `order` arranges them. It may also change their dtype."""
    codes, found = _coded(values)
    levels = order(found)
    places = {level: at for at, level in enumerate(levels.astype(found.dtype).tolist())}
    return np.array([places[level] for level in found.tolist()], np.intp)[codes], levels


class Excerpt(Columns):
    """The covariates that some rows carry, as a table. `rows` are the same rows without them, numbered.

    With a `header`, levels are in the order that the whole data would give them.
    """

    def __init__(self, rows: Rows, header: Header | None = None) -> None:
        self._carried = {name: column for name, column in rows.columns.items() if name.startswith((NUMBER, LABEL))}
        self._header = header
        super().__init__({name.partition(" ")[2]: column for name, column in self._carried.items()}, len(rows))
        self.rows = rows.replacing(**dict.fromkeys(self._carried), row=np.arange(len(rows)))

    def locate(self, row: int) -> str:
        return "one of the rows"

    def is_numeric(self, name: Label) -> bool:
        return f"{NUMBER}{name}" in self._carried

    def is_logical(self, name: Label) -> bool:
        return self._header is not None and self._header.is_logical(self._header.find(name))

    def numbers(self, name: Label) -> np.ndarray:
        return self._carried[f"{NUMBER}{name}"]

    def labels(self, name: Label) -> Coded:
        values = self._carried[f"{LABEL}{name}"]
        if self._header is None:
            return _coded(values)
        return in_order(values, partial(self._header.ordered, self._header.find(name)))
