"""The values of a formula's factors on a table. What the first table teaches (levels, knots) serves for new rows."""

import ast
import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.labels import level_key, two_spellings
from thetahat.data.memory import factorize
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families.domains import REAL_LINE
from thetahat.models.formulas.expression import CONSTANTS, Expression, name_of

ELEMENTWISE = (
    "abs", "arccos", "arcsin", "arcsinh", "arctan", "ceil", "cos", "cosh", "exp", "exp2", "expm1", "floor", "log",
    "log10", "log1p", "log2", "maximum", "minimum", "power", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh",
)  # fmt: skip
STATEFUL = ("bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize")
PATSY_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")


@dataclass
class Numeric:
    columns: dict[str, np.ndarray]  # by the suffix of their name
    redundant: str | None = None  # the one to leave out beside an intercept


@dataclass
class Category:
    codes: np.ndarray
    levels: list[Any]
    contrasts: Any = None


@dataclass
class Logical:
    """True or False in each row. As in R it is a category, but beside an intercept its one column is named plainly."""

    values: np.ndarray  # 0 or 1


@cache
def _functions() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    return {
        **{name: getattr(np, name) for name in ELEMENTWISE},
        **{f"contr.{name}": getattr(TRANSFORMS["contr"], name) for name in CONTRASTS},
        **{name: TRANSFORMS[name] for name in (*PATSY_CONTRASTS, *STATEFUL)},
        "I": lambda x: x,
        "where": lambda condition, then, otherwise: np.where(condition, then, otherwise),
        "clip": lambda x, low, high: np.clip(x, low, high),
    }


class Evaluator:
    """Rows in `skipped` teach nothing, and get arbitrary finite values."""

    def __init__(self, table: Table, learnt: dict[str, Any], skipped: np.ndarray | None = None) -> None:
        self.table, self.learnt, self.skipped = table, learnt, skipped
        self.unchecked: list[Reference] = []  # columns used in place, whose bad values will show in the sums
        self.met: dict[str, np.ndarray] = {}  # each category's levels, as this table spells them
        self.kept: Any = slice(None) if skipped is None else ~skipped

    def column(self, name: str) -> np.ndarray:
        """A numeric column, where it lies."""
        reference = Reference(self.table, self.table.find(name))
        self.unchecked.append(reference)
        return reference.numbers()

    def check(self) -> None:
        for reference in self.unchecked:
            reference.require(reference.numbers(), REAL_LINE, "", self.skipped)

    def factor(self, title: str, expression: Expression) -> Numeric | Logical | Category:
        name = name_of(expression.tree)
        if name is not None:
            return self._plain(title, name)
        value = self.value(expression, title)
        if isinstance(value, Category):
            return value
        if getattr(value, "dtype", np.dtype(float)).kind in "OUS":
            return self._category(title, factorize(self._spread(value.astype(object))))
        is_logical = getattr(value, "dtype", None) == np.dtype(bool)
        if is_logical and self.learnt.setdefault(f"{title} spans 1", True):  # False in models saved in format 1
            return Logical(self._spread(value).view(np.uint8))
        return self._numeric(title, value)

    def _plain(self, title: str, name: str) -> Numeric | Logical | Category:
        """A column as it is. What kind it is, the first table decides."""
        if f"{title} is numeric" not in self.learnt:
            self.learnt[f"{title} is numeric"] = self.table.is_numeric(self.table.find(name))
            if self.table.is_logical(self.table.find(name)):
                self.learnt[f"{title} spans 1"] = True
        if not self.learnt[f"{title} is numeric"]:
            return self._category(title, self.labels(name))
        values = self.column(name)
        if not self.learnt.get(f"{title} spans 1"):
            return Numeric({"": values})
        if values.dtype.kind == "f":  # a gap would pass for False
            self.unchecked[-1].require(values, REAL_LINE, "", self.skipped)
        return Logical(values)

    def value(self, expression: Expression, title: str = "") -> Any:
        """At the rows that are not skipped."""
        own = {name: with_syntax(partial(self._transform, _functions()[name])) for name in STATEFUL}
        return expression.evaluate(self._lookup, _functions() | own | {"C": with_syntax(partial(self._c, title))})

    def arguments(self, call: ast.Call) -> dict[str, Any]:
        """Of a transform, by name."""
        names = inspect.signature(_functions()[ast.unparse(call.func)]).parameters
        nodes = dict(zip(names, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
        return {name: self.value(Expression(ast.unparse(node))) for name, node in nodes.items()}

    def _lookup(self, name: str) -> Any:
        if not columns_among([name], self.table):
            return CONSTANTS.get(name) or _functions()[name]
        reference = Reference(self.table, self.table.find(name))
        if not self.table.is_numeric(reference.name):
            codes, levels = self.labels(name)
            return levels.astype(object)[codes[self.kept]]
        values = reference.numbers()
        reference.require(values, REAL_LINE, "", self.skipped)
        return values[self.kept].astype(float)

    def labels(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        reference = Reference(self.table, self.table.find(name))
        codes, levels = self.table.labels(reference.name)
        if codes.min() < 0:
            reference.refuse(codes < 0, np.full(len(codes), np.nan), "", self.skipped)
        return codes, levels

    def _transform(self, function: Callable, node: ast.Call, value: Callable) -> Any:
        state = self.learnt.setdefault(ast.unparse(node), {})
        return function(*map(value, node.args), **{str(k.arg): value(k.value) for k in node.keywords}, _state=state)

    def _c(self, title: str, node: ast.Call, value: Callable) -> Category:
        name = name_of(node.args[0])
        labels = self.labels(name) if name is not None else factorize(self._spread(value(node.args[0])))
        return self._category(
            title, labels, *map(value, node.args[1:]), **{str(k.arg): value(k.value) for k in node.keywords}
        )

    def _category(
        self, title: str, labels: tuple[np.ndarray, np.ndarray], contrasts: Any = None, levels: Any = None
    ) -> Category:
        codes, found = labels
        require_distinct(title, found.tolist())
        self.met[title] = found
        used = np.bincount(codes[self.kept], minlength=len(found)) > 0
        levels = self.learnt.setdefault(f"{title} levels", found[used].tolist() if levels is None else list(levels))
        places = {level_key(level): at for at, level in enumerate(levels)}
        recode = np.array([places.get(level_key(level), -1) for level in found.tolist()])
        if (unseen := used & (recode < 0)).any():
            row = int(np.argmax(unseen[codes] & (True if self.skipped is None else ~self.skipped)))
            level = found[codes[row : row + 1]].tolist()[0]
            raise DataError(f"{title}, {self.table.locate(row)}: the level {level!r} is not among those of the fit.")
        return Category(
            np.maximum(recode, 0).astype(np.int32)[codes],
            levels,
            contrasts() if isinstance(contrasts, type) else contrasts,
        )

    def _numeric(self, title: str, value: Any) -> Numeric:
        from formulaic.utils.cast import as_columns

        columns = as_columns(value)
        named = {f"[{key}]": column for key, column in columns.items()} if isinstance(columns, dict) else {"": columns}
        named = {key: self._spread(np.asarray(column, float)) for key, column in named.items()}
        for column in named.values():
            if not np.isfinite(column).all():
                row = int(np.argmin(np.isfinite(column)))
                raise DataError(f"{title}, {self.table.locate(row)}: the value {column[row]} must be a finite number.")
        sums_to_one = self.learnt.setdefault(
            f"{title} spans 1", len(named) > 1 and bool(np.allclose(sum(named.values()), 1, 0, 1e-9))
        )
        return Numeric(named, next(iter(named)) if sums_to_one else None)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """From the kept rows to all."""
        if self.skipped is None and np.shape(values) == (len(self.table),):
            return values
        full = np.full(len(self.table), np.ravel(values)[0] if np.size(values) else 0, np.asarray(values).dtype)
        full[self.kept] = values
        return full


def require_distinct(title: str, levels: list[Any]) -> None:
    """New rows find their level by its value."""
    first: dict[Any, Any] = {}
    for level in levels:
        if (twin := first.setdefault(level_key(level), level)) != level:
            raise two_spellings(title, twin, level)


def with_syntax(function: Any) -> Any:
    """Mark a function that `Expression.evaluate` must call with the syntax of the call, not with its arguments."""
    function.takes_syntax = True
    return function


def stateful_calls(expression: Expression) -> list[ast.Call]:
    """The transforms in it that learn from the data."""
    return [node for node in ast.walk(expression.tree) if isinstance(node, ast.Call) and name_of(node.func) in STATEFUL]


def columns_among(names: list[str], table: Table) -> list[str]:
    return [name for name in names if name in table.names or name not in (*CONSTANTS, *PATSY_CONTRASTS)]


def gaps(table: Table, names: list[str]) -> list[np.ndarray]:
    """For each of these columns that has missing values, where they are."""
    found = map(table.find, columns_among(names, table))
    masks = (_gaps_of(table, name) for name in found)
    return [mask for mask in masks if mask.any()]


def _gaps_of(table: Table, name: Hashable) -> np.ndarray:
    if table.is_numeric(name):
        with suppress(DataError):  # C() may take it as labels. As a number it is refused when it is read.
            return np.isnan(table.numbers(name))
    return table.labels(name)[0] < 0
