"""A linear formula's columns. Numeric ones stay where they lie, and categories stay codes."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import scipy

from thetahat.data.labels import level_key
from thetahat.errors import DataError
from thetahat.models.formulas import syntax
from thetahat.models.formulas.factors import Category, Evaluator, Logical, Numeric

WIDEST_EXPANDED = 8  # indicator columns; a wider factor is never written out
MOST_COLUMNS = 10_000


class Coded(NamedTuple):
    """The columns coding[:, codes]·multiplier, written out a block of rows at a time."""

    places: np.ndarray
    codes: np.ndarray
    coding: np.ndarray
    multiplier: np.ndarray | None


class Sparse(NamedTuple):
    """Each row has its multiplier in the column columns[code], or where that is −1 in none."""

    columns: np.ndarray
    codes: np.ndarray
    multiplier: np.ndarray | None


@dataclass
class Design:
    names: list[str] = field(default_factory=list)
    numeric: dict[int, np.ndarray] = field(default_factory=dict)  # by place in `names`
    coded: list[Coded] = field(default_factory=list)
    sparse: list[Sparse] = field(default_factory=list)
    intercept: int | None = None
    unity: list[int] = field(default_factory=list)  # columns that add up to 1, if any do

    @property
    def _pieces(self) -> list[Coded | Sparse]:
        return [*self.coded, *self.sparse]

    def times(self, coefficients: np.ndarray, groups: Any, rows: Any) -> Any:
        """The linear predictor at some rows, where the i-th takes coefficients[groups[i]]."""
        total = 0.0 if self.intercept is None else coefficients[groups, self.intercept]
        for place, column in self.numeric.items():
            total = total + coefficients[groups, place] * column[rows].astype(float, copy=False)
        for piece in self._pieces:
            if isinstance(piece, Coded):
                effects = coefficients[:, piece.places] @ piece.coding
            else:
                effects = np.where(piece.columns < 0, 0, coefficients[:, piece.columns])
            total = total + effects[groups, piece.codes[rows]] * (
                1 if piece.multiplier is None else piece.multiplier[rows]
            )
        return total

    def dense(self, rows: np.ndarray) -> np.ndarray:
        """Written out as (columns, rows). For a few rows at a time."""
        out = np.zeros((len(self.names) + 1, len(rows)))
        out[-1 if self.intercept is None else self.intercept] = 1
        for place, column in self.numeric.items():
            out[place] = column[rows]
        for piece in self._pieces:
            multiplier = 1 if piece.multiplier is None else piece.multiplier[rows]
            if isinstance(piece, Coded):
                out[piece.places] = piece.coding[:, piece.codes[rows]] * multiplier
            else:
                out[piece.columns[piece.codes[rows]], np.arange(len(rows))] = multiplier
        return out[:-1]


def design(formula: syntax.Linear, evaluator: Evaluator) -> Design:
    factors = {title: evaluator.factor(title, expression) for title, expression in formula.factors.items()}
    spanning = frozenset(title for title, f in factors.items() if not isinstance(f, Numeric) or f.redundant)
    built = Design()
    for term in syntax.structure(formula, spanning):
        if term.factors:
            _add(built, [_encoded(title, factors[title], reduced) for title, reduced in term.factors], term.scale)
        else:
            built.intercept, built.unity = len(built.names), [len(built.names)]
            built.names.append("Intercept")
    for name, count in Counter(built.names).items():
        if count > 1:
            raise DataError(f"Two of the formula's terms would be named {name}. Rename the column, or write I({name}).")
    return built


class _Encoded(NamedTuple):
    names: list[str]
    columns: list[np.ndarray] | None = None
    codes: Any = None
    coding: Any = None  # a sparse matrix of (columns, levels)


def _encoded(title: str, factor: Numeric | Logical | Category, reduced: bool) -> _Encoded:
    if isinstance(factor, Logical):
        if reduced:
            return _Encoded([title], [factor.values])
        factor = Category((factor.values == 1).astype(np.int32), [False, True])
    if isinstance(factor, Numeric):
        kept = {key: column for key, column in factor.columns.items() if not (reduced and key == factor.redundant)}
        return _Encoded([title + key for key in kept], list(kept.values()))
    from formulaic.transforms.contrasts import TreatmentContrasts

    contrasts, levels = factor.contrasts or TreatmentContrasts(), factor.levels
    if len(levels) > MOST_COLUMNS:
        raise DataError(f"{title} has {len(levels):,} levels, and a formula may have {MOST_COLUMNS:,} columns. Try by.")
    try:
        if hasattr(contrasts, "base"):  # a file's levels are text
            contrasts = type(contrasts)(
                next((each for each in levels if level_key(each) == level_key(contrasts.base)), contrasts.base)
            )
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
        coding = (
            contrasts.get_coding_matrix(levels, reduced_rank=reduced, sparse=True) if len(fields) else np.zeros((1, 0))
        )
    except (AttributeError, ValueError) as error:
        raise DataError(f"Cannot use the contrasts of {title}: {error}") from None
    names = [pattern.format(name=title, field=each) for each in fields]
    return _Encoded(names, codes=factor.codes, coding=scipy.sparse.csc_array(coding.T))


def _add(built: Design, factors: list[_Encoded], scale: float) -> None:
    """A product of factors. The first one's columns vary fastest."""
    shape = [len(factor.names) for factor in factors]
    if len(built.names) + np.prod(shape, dtype=float) > MOST_COLUMNS:
        raise DataError(f"The formula has more than {MOST_COLUMNS:,} columns.")
    if 0 in shape:
        return
    places = len(built.names) + np.arange(np.prod(shape)).reshape(shape, order="F")
    built.names += [":".join(names[::-1]) for names in itertools.product(*(factor.names for factor in factors[::-1]))]
    codes: Any = None
    coding: Any = None
    for factor in factors:
        if factor.columns is None:
            codes = factor.codes if coding is None else codes * factor.coding.shape[1] + factor.codes
            coding = factor.coding if coding is None else scipy.sparse.kron(coding, factor.coding, format="csc")
    choices: list[Any] = [[(slice(None), None)] if f.columns is None else list(enumerate(f.columns)) for f in factors]
    for choice in itertools.product(*choices):
        own, columns = places[tuple(at for at, _ in choice)].ravel(), [c for _, c in choice if c is not None]
        multiplier: Any = None
        if columns or scale != 1:
            in_place = len(columns) == 1 and scale == 1
            multiplier = (
                columns[0]
                if in_place
                else reduce(np.multiply, columns, np.full(len(columns[0] if columns else codes), scale, float))
            )
        if coding is None:
            built.numeric[int(own[0])] = multiplier
            continue
        coding.eliminate_zeros()
        per_level = np.diff(coding.indptr)
        is_indicator = per_level.max() == 1 and np.all(coding.data == 1)
        if is_indicator and len(own) > WIDEST_EXPANDED:
            columns_of = np.full(len(per_level), -1)
            columns_of[per_level > 0] = own[coding.indices]
            built.sparse.append(Sparse(columns_of, codes, multiplier))
        else:
            built.coded.append(Coded(own, codes, coding.toarray().astype(float), multiplier))
        if is_indicator and per_level.all() and multiplier is None and not built.unity:
            built.unity = own.tolist()
