"""Rows that carry their covariates with them, and the random subsample of them that a search starts from."""

import ast
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from thetahat.data import censoring
from thetahat.data.memory import Columns
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.families.domains import Range
from thetahat.models.formulas.expression import name_of
from thetahat.models.formulas.factors import Category, Evaluator, columns_among, stateful_calls
from thetahat.models.formulas.predictors import Predictors

SUBSAMPLE = 32_768  # rows
MANY_GROUPS = 4096


class Carried:
    """A block's covariates: columns "number …", and as codes and levels "label …". Reading them checks them."""

    def __init__(self, sample: Sample, predictors: Predictors | None) -> None:
        self.numbers: dict[str, np.ndarray] = {}
        self.labels: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        if predictors is None or not len(sample.rows):
            return
        table, evaluator = sample.table, Evaluator(sample.table, {}, sample.skipped)
        factors = {title: each for linear in predictors.linear.values() for title, each in linear.factors.items()}
        nodes = [node for each in factors.values() for node in ast.walk(each.tree)]
        inside = [
            node.args[0] for node in nodes if isinstance(node, ast.Call) and node.args and name_of(node.func) == "C"
        ]
        categories, others = ({*map(name_of, each)} for each in (inside, {*nodes} - {*inside}))
        for name in columns_among(predictors.names, table):
            is_number = name in predictors.columns or (name in others and table.is_numeric(table.find(name)))
            if is_number:
                self.numbers[f"number {name}"] = evaluator.column(name)
            if name in categories or not is_number:
                self.labels[f"label {name}"] = evaluator.labels(name)
        evaluator.check()
        for title, expression in factors.items():
            if name_of(expression.tree) is None and not stateful_calls(expression):
                factor = evaluator.factor(title, expression)
                if isinstance(factor, Category):  # so that the subsample has each of its levels
                    self.labels[f"label of {title}"] = factor.codes, np.array([*map(str, factor.levels)], object)

    def onto(self, rows: Rows) -> Rows:
        """In the place of the column "row"."""
        if "row" not in rows.columns:
            return rows
        at = rows["row"].astype(np.intp)
        columns = {name: column[at] for name, column in self.numbers.items()}
        return rows.replacing(row=None, **columns, **{name: of[codes[at]] for name, (codes, of) in self.labels.items()})


def of_block(sample: Sample, carried: Carried, count: int, number: int) -> Rows:
    """Each block gives its share, so the order of the rows does not matter."""
    rows = sample.rows
    at: Any = slice(None) if "row" not in rows.columns or rows.ends[0] == len(sample.table) else rows["row"].astype(int)
    numbers, labels = [each[at] for each in carried.numbers.values()], [c[at] for c, _ in carried.labels.values()]
    return carried.onto(_picked(rows, sample.support, numbers, labels, count, number))


def thinned(rows: Rows, support: Range) -> Rows:
    """Of several blocks' subsamples together. Their rare rows, which every block has, would pile up."""
    if len(rows) <= 1.5 * SUBSAMPLE + len(rows.sizes) + 8 * min(len(rows.sizes), MANY_GROUPS):
        return rows
    numbers = [column for name, column in rows.columns.items() if name.startswith("number ")]
    labels = [_coded(column)[0] for name, column in rows.columns.items() if name.startswith("label ")]
    return _picked(rows, support, numbers, labels, SUBSAMPLE, 0)


def _picked(rows: Rows, support: Range, numbers: list, labels: list, count: int, seed: int) -> Rows:
    """`count` rows at random, with the rare ones: each group's extremes, which decide what is possible, the
    covariates' extremes, and a row of each level. Weights make up for the rest, and keep each group's total."""
    if len(rows) <= count:
        return rows.replacing(w=rows.weights)
    rare = [rows.starts[:-1][rows.sizes > 0], *([column.argmin(), column.argmax()] for column in numbers)]
    for codes in labels:
        last = np.full(codes.max() + 1, -1)
        last[codes] = np.arange(len(codes))
        rare.append(last[last >= 0])
    if "x" in rows.columns:
        rare += _extremes(rows, support)
    step = len(rows) / count
    drawn = ((np.arange(count) + np.random.default_rng(seed).random(count)) * step).astype(np.intp)
    if "x" in rows.columns and not np.any(rows["x"][drawn] % 1):  # one fraction tells measurements from counts
        rare.append([np.argmax(np.floor(rows["x"]) != rows["x"])])
    is_kept = np.zeros(len(rows), bool)
    is_kept[np.concatenate([drawn, *rare]).astype(np.intp)] = True
    index = np.flatnonzero(is_kept)
    kept = rows.take(index, np.searchsorted(index, rows.starts))
    kept = kept.replacing(w=kept.weights * np.where(np.isin(index, drawn), step, 1))
    return kept.replacing(w=kept["w"] * (rows.n / kept.n)[kept.owners])


def _extremes(rows: Rows, support: Range) -> list[np.ndarray]:
    """Of each kind of row in a group. Among very many groups the small ones need none: they are searched apart."""
    if len(rows.sizes) == 1 and rows.columns.keys().isdisjoint(censoring.INCOMPLETE):
        return [rows.at_extremes()]
    rows = rows.replacing(row=np.arange(len(rows)))
    if len(rows.sizes) > MANY_GROUPS:
        rows = rows.where(np.repeat(rows.n > rows.n.sum() / MANY_GROUPS, rows.sizes))
    parts, typical = censoring.split(rows, support)
    return [own["row"][own.at_extremes()] for own in {typical, *(part.rows for part in parts if part.sign > 0)}]


def _coded(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import pandas as pd

    return pd.factorize(values)


def in_order(values: np.ndarray, order: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Codes and levels, with the levels as `order` arranges them."""
    codes, found = _coded(values)
    levels = order(found)
    places = {level: at for at, level in enumerate(levels.astype(found.dtype).tolist())}
    return np.array([places[level] for level in found.tolist()], np.intp)[codes], levels


class Excerpt(Columns):
    """The covariates that some rows carry, as a table. `header` puts levels in the order of the whole data's."""

    def __init__(self, rows: Rows, header: Any = None) -> None:
        own = {name: column for name, column in rows.columns.items() if name.startswith(("number ", "label "))}
        super().__init__({name.partition(" ")[2]: column for name, column in own.items()}, len(rows))
        self._own, self._header = own, header
        self.rows = rows.replacing(**dict.fromkeys(own), row=np.arange(len(rows)))

    def locate(self, row: int) -> str:
        return "one of the rows"

    def is_numeric(self, name: Hashable) -> bool:
        return f"number {name}" in self._own

    def is_logical(self, name: Hashable) -> bool:
        return self._header is not None and self._header.is_logical(self._header.find(name))

    def numbers(self, name: Hashable) -> np.ndarray:
        return self._own[f"number {name}"]

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        values, header = self._own[f"label {name}"], self._header
        return in_order(values, lambda levels: header.ordered(header.find(name), levels)) if header else _coded(values)
