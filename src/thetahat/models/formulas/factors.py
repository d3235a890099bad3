"""The values of a formula's factors on a table. What the first table teaches (levels, knots) serves for new rows.

A factor is one operand of an interaction, such as x, log(x) or C(site). Its title is its text in the formula.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.labels import factorize, level_key, two_spellings
from thetahat.data.table import Labels, Table
from thetahat.errors import DataError
from thetahat.families.domains import REAL_LINE
from thetahat.models.formulas.expression import (
    CONSTANTS,
    Expression,
    Function,
    SyntaxFunction,
    ValueOf,
    keyword_values,
    name_of,
)
from thetahat.models.formulas.functions import PATSY_CONTRASTS, array_functions
from thetahat.models.formulas.transforms import TRANSFORMS, without_by

if TYPE_CHECKING:
    from formulaic.transforms.contrasts import Contrasts

# What the first table taught, as it is saved with a model. Each transform's state lies under the text of its call,
# and each factor has some of "TITLE is numeric", "TITLE spans 1" and "TITLE levels".
Learnt: TypeAlias = dict[str, Any]
LEVELS = " levels"  # follows a factor's title in the key of its levels


@dataclass
class Numeric:
    """A factor of one or more columns of numbers."""

    columns: dict[str, np.ndarray]  # by the suffix of their name
    redundant: str | None = None  # if they add up to 1, the one to leave out beside an intercept

    @property
    def spans_intercept(self) -> bool:
        return bool(self.redundant)


@dataclass
class Category:
    """A factor whose rows each have one level."""

    codes: np.ndarray  # each row's position in `levels`
    levels: list[Hashable]
    contrasts: Contrasts | None = None

    spans_intercept = True


@dataclass
class Logical:
    """True or False in each row. As in R it is a category, but beside an intercept its one column is named plainly."""

    values: np.ndarray  # 0 or 1

    spans_intercept = True


Factor: TypeAlias = Numeric | Category | Logical


class Evaluator:
    """Works out factors and other expressions on the rows of one table.

    Attributes:
        learnt: Filled in where it has no entry yet, and otherwise obeyed.
        skipped: The rows that the fit leaves out. They teach nothing, and get arbitrary finite values.
        kept: An index of the other rows.
        unchecked: The columns that are used in place. A bad value will show in the sums, and `check` then finds it.
        met: Each category's levels, as this table spells them.
    """

    def __init__(self, table: Table, learnt: Learnt, skipped: np.ndarray | None = None) -> None:
        self.table = table
        self.learnt = learnt
        self.skipped = skipped
        self.kept: slice | np.ndarray = slice(None) if skipped is None else ~skipped
        self.unchecked: list[Reference] = []
        self.met: dict[str, np.ndarray] = {}

    def factor(self, title: str, expression: Expression) -> Factor:
        """Return a factor's values at all the rows."""
        name = name_of(expression.tree)
        if name is not None:
            return self._plain_column(title, name)
        value = self.value(expression, title)
        if isinstance(value, Category):
            return value
        kind = getattr(value, "dtype", np.dtype(float)).kind
        if kind in "OUS":
            return self._category(title, factorize(self._at_all_rows(value.astype(object))))
        if kind == "b" and self.learnt.setdefault(f"{title} spans 1", True):  # False in models saved in format 1
            return Logical(self._at_all_rows(value).view(np.uint8))
        return self._numeric(title, value)

    def value(self, expression: Expression, title: str = "") -> Any:
        """Return an expression's value at the kept rows: an array, a basis, a `Category` or a constant."""
        functions: dict[str, Function] = dict(array_functions())
        for name in TRANSFORMS:
            functions[name] = SyntaxFunction(partial(self._call_transform, array_functions()[name]))
        functions["C"] = SyntaxFunction(partial(self._call_category, title))
        return expression.evaluate(self._lookup, functions)

    def arguments(self, call: ast.Call) -> dict[str, object]:
        """Return the values of the arguments that a transform is called with, by name."""
        names = inspect.signature(array_functions()[ast.unparse(call.func)]).parameters
        nodes = dict(zip(names, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
        return {name: self.value(Expression(ast.unparse(node))) for name, node in nodes.items()}

    def column(self, name: str) -> np.ndarray:
        """Return a numeric column where it lies, with its values unchecked."""
        reference = self._reference(name)
        self.unchecked.append(reference)
        return reference.numbers()

    def labels(self, name: str) -> Labels:
        """Return a column's codes and levels, and refuse a gap in a kept row."""
        reference = self._reference(name)
        codes, levels = self.table.labels(reference.name)
        if codes.min() < 0:
            reference.refuse(codes < 0, np.full(len(codes), np.nan), "", self.skipped)
        return codes, levels

    def check(self) -> None:
        """Refuse a value that is not finite in any column that was used in place."""
        for reference in self.unchecked:
            self._require_finite(reference, reference.numbers())

    def _reference(self, name: str) -> Reference:
        return Reference(self.table, self.table.find(name))

    def _require_finite(self, reference: Reference, values: np.ndarray) -> None:
        reference.require(values, REAL_LINE, "", self.skipped)

    def _plain_column(self, title: str, name: str) -> Factor:
        """Return a column as it is. What kind of factor it is, the first table decides."""
        if f"{title} is numeric" not in self.learnt:
            own_name = self.table.find(name)
            self.learnt[f"{title} is numeric"] = self.table.is_numeric(own_name)
            if self.table.is_logical(own_name):
                self.learnt[f"{title} spans 1"] = True
        if not self.learnt[f"{title} is numeric"]:
            return self._category(title, self.labels(name))
        values = self.column(name)
        if not self.learnt.get(f"{title} spans 1"):
            return Numeric({"": values})
        if values.dtype.kind == "f":  # a gap would pass for False
            self._require_finite(self._reference(name), values)
        return Logical(values)

    def _lookup(self, name: str) -> object:
        """Return what a name in an expression stands for: a column at the kept rows, a constant or contrasts."""
        if not columns_among([name], self.table):
            return CONSTANTS.get(name) or array_functions()[name]
        reference = self._reference(name)
        if not self.table.is_numeric(reference.name):
            codes, levels = self.labels(name)
            return levels.astype(object)[codes[self.kept]]
        values = reference.numbers()
        self._require_finite(reference, values)
        return values[self.kept].astype(float)

    def _call_transform(self, function: Callable[..., object], call: ast.Call, value_of: ValueOf) -> object:
        state = self.learnt.setdefault(ast.unparse(call), {})
        return function(*map(value_of, call.args), **keyword_values(call, value_of), _state=state)

    def _call_category(self, title: str, call: ast.Call, value_of: ValueOf) -> Category:
        """Evaluate C(values, contrasts, levels). A bare column is taken as labels, and never read as numbers."""
        values, options = call.args[0], call.args[1:]
        name = name_of(values)
        labels = self.labels(name) if name is not None else factorize(self._at_all_rows(value_of(values)))
        category: Callable[..., Category] = self._category  # the formula's own arguments are checked by use
        return category(title, labels, *map(value_of, options), **keyword_values(call, value_of))

    def _category(
        self,
        title: str,
        labels: Labels,
        contrasts: Contrasts | type[Contrasts] | None = None,
        levels: Iterable[Hashable] | None = None,
    ) -> Category:
        """Return a category coded by the levels of the fit, which by default are those in the first table."""
        codes, found = labels
        require_distinct(title, found.tolist())
        self.met[title] = found
        is_used = np.bincount(codes[self.kept], minlength=len(found)) > 0
        proposed: list[Hashable] = found[is_used].tolist() if levels is None else list(levels)
        fitted = self.learnt.setdefault(title + LEVELS, proposed)

        position = {level_key(level): at for at, level in enumerate(fitted)}
        recoding = np.array([position.get(level_key(level), -1) for level in found.tolist()])
        is_unseen = is_used & (recoding < 0)
        if is_unseen.any():
            raise self._unseen_level(title, labels, is_unseen)
        if isinstance(contrasts, type):  # as in C(site, contr.sum)
            contrasts = contrasts()
        return Category(np.maximum(recoding, 0).astype(np.int32)[codes], fitted, contrasts)

    def _unseen_level(self, title: str, labels: Labels, is_unseen: np.ndarray) -> DataError:
        """Return the error for the first kept row whose level the fit does not have."""
        codes, levels = labels
        is_bad = is_unseen[codes] if self.skipped is None else is_unseen[codes] & ~self.skipped
        row = int(np.argmax(is_bad))
        level = levels.tolist()[codes[row]]
        return DataError(f"{title}, {self.table.locate(row)}: the level {level!r} is not among those of the fit.")

    def _numeric(self, title: str, value: object) -> Numeric:
        """Return a column or a basis as a factor, and refuse a value that is not finite."""
        from formulaic.utils.cast import as_columns

        given = as_columns(value)
        named = {f"[{key}]": column for key, column in given.items()} if isinstance(given, dict) else {"": given}
        columns = {suffix: self._at_all_rows(np.asarray(column, float)) for suffix, column in named.items()}
        for column in columns.values():
            if not np.isfinite(column).all():
                row = int(np.argmin(np.isfinite(column)))
                raise DataError(f"{title}, {self.table.locate(row)}: the value {column[row]} must be a finite number.")
        add_up_to_one = len(columns) > 1 and bool(np.allclose(sum(columns.values()), 1, rtol=0, atol=1e-9))
        spans_intercept = self.learnt.setdefault(f"{title} spans 1", add_up_to_one)
        return Numeric(columns, next(iter(columns)) if spans_intercept else None)

    def _at_all_rows(self, values: object) -> np.ndarray:
        """Spread a constant, or the values at the kept rows, over all the rows. Skipped ones get the first value."""
        array = np.asarray(values)
        if self.skipped is None and array.shape == (len(self.table),):
            return array
        full = np.full(len(self.table), array.flat[0] if array.size else 0, array.dtype)
        full[self.kept] = array
        return full


def require_distinct(title: str, levels: Iterable[Hashable]) -> None:
    """Refuse two spellings of one value, such as "1" and "1.0", since new rows find their level by its value."""
    first: dict[Hashable, Hashable] = {}
    for level in levels:
        if (twin := first.setdefault(level_key(level), level)) != level:
            raise two_spellings(title, twin, level)


def stateful_calls(expression: Expression) -> list[ast.Call]:
    """Return the calls in an expression of transforms that learn from the data."""
    calls = (node for node in ast.walk(expression.tree) if isinstance(node, ast.Call))
    return [without_by(call) for call in calls if name_of(call.func) in TRANSFORMS]


def columns_among(names: list[str], table: Table) -> list[str]:
    """Return the names that must be columns. One such as pi or Sum is a column only if the table has it."""
    return [name for name in names if name in table.names or name not in (*CONSTANTS, *PATSY_CONTRASTS)]


def gaps(table: Table, names: list[str]) -> list[np.ndarray]:
    """Return a mask of the missing values for each of these columns that has any."""
    masks = (_gaps_of(table, table.find(name)) for name in columns_among(names, table))
    return [mask for mask in masks if mask.any()]


def _gaps_of(table: Table, name: Hashable) -> np.ndarray:
    if table.is_numeric(name):
        with suppress(DataError):  # C() may take it as labels. As a number it is refused when it is read.
            return np.isnan(table.numbers(name))
    codes, _ = table.labels(name)
    return codes < 0
