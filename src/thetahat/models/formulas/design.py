"""The design matrix of a linear formula. Numeric columns stay where they lie, and categories stay codes."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.data.labels import level_key
from thetahat.errors import DataError
from thetahat.models.formulas import offsets, smooths, syntax
from thetahat.models.formulas.factors import Category, Evaluator, Factor, Logical, Numeric
from thetahat.models.formulas.terms import Coded, Index, Intercept, NumericColumn, Sparse, Term

if TYPE_CHECKING:
    from scipy.sparse import csc_array

    from thetahat.models.formulas.splines import Spline

WIDEST_EXPANDED = 8  # indicator columns; a wider factor is never written out
MOST_COLUMNS = 10_000


@dataclass
class Design:
    """A design matrix on the rows of one table, kept as its terms. A column's place is its position in `names`."""

    names: list[str] = field(default_factory=list)
    numeric: dict[int, np.ndarray] = field(default_factory=dict)  # by place
    coded: list[Coded] = field(default_factory=list)
    sparse: list[Sparse] = field(default_factory=list)
    intercept: int | None = None  # its place
    unity: list[int] = field(default_factory=list)  # the places of columns that add up to 1, if any do
    offset: np.ndarray | None = None  # (rows,): what the formula adds to the linear predictor besides its columns
    splines: list[Spline] = field(default_factory=list)  # the smooths
    is_level_free: bool = False  # whether other parameters absorb a constant that is added to the predictor

    @property
    def terms(self) -> list[Term]:
        """All the terms, in the order in which they are added up."""
        terms: list[Term] = [] if self.intercept is None else [Intercept(self.intercept)]
        terms += [NumericColumn(place, values) for place, values in self.numeric.items()]
        return [*terms, *self.coded, *self.sparse, *self.splines]

    def times(self, coefficients: np.ndarray, groups: Index, rows: Index) -> np.ndarray:
        """Return the linear predictor, less its offset, at some rows. The i-th takes coefficients[groups[i]]."""
        parts = (term.times(coefficients, groups, rows) for term in self.terms)
        return sum(parts, next(parts, np.zeros(())))

    def without_intercept(self) -> Design:
        """Return the design for a family whose cuts take the intercept's place. Factors keep their coding."""
        if self.intercept is None:
            return replace(self, is_level_free=True)
        assert self.intercept == 0  # so every other column moves down one place
        return replace(
            self,
            names=self.names[1:],
            numeric={place - 1: column for place, column in self.numeric.items()},
            coded=[piece._replace(places=piece.places - 1) for piece in self.coded],
            sparse=[piece._replace(columns=np.maximum(piece.columns - 1, -1)) for piece in self.sparse],
            splines=[replace(spline, places=spline.places - 1) for spline in self.splines],
            intercept=None,
            unity=[],
            is_level_free=True,
        )

    def dense(self, rows: np.ndarray) -> np.ndarray:
        """Return the matrix written out, with shape (columns, rows). It is meant for a few rows at a time."""
        out = np.zeros((len(self.names), len(rows)))
        for term in self.terms:
            term.write(out, rows)
        return out


class _Numbers(NamedTuple):
    """A numeric factor, as it enters one term."""

    names: list[str]
    columns: list[np.ndarray]


class _Contrasts(NamedTuple):
    """A categorical factor, as it enters one term."""

    names: list[str]
    codes: np.ndarray
    coding: csc_array  # (columns, levels)


def design(formula: syntax.Linear, evaluator: Evaluator) -> Design:
    """Return the design matrix of a formula on the evaluator's table, with the columns and names that R would give."""
    expressions = {title: formula.factors[title] for title in formula.titles.values()}
    smooth_calls = smooths.smooths_among(expressions)
    factors = {title: evaluator.factor(title, each) for title, each in expressions.items() if title not in smooth_calls}
    spanning = frozenset(title for title, factor in factors.items() if factor.spans_intercept)
    built = Design()
    offset_titles = offsets.titles_among({title: formula.factors[title] for title in factors})
    if offset_titles:
        built.offset = offsets.total({title: factors[title] for title in offset_titles})
    for product in syntax.structure(formula, spanning):
        if offsets.is_offset(product, offset_titles):
            continue
        if smooth := smooths.smooth_of(product, smooth_calls):
            names, spline = smooths.spline_of(smooth, formula, evaluator, len(built.names))
            built.names += names
            built.splines.append(spline)
        elif product.factors:
            encoded = [_encoded(title, factors[title], is_reduced) for title, is_reduced in product.factors]
            _add_product(built, encoded, product.scale)
        else:
            built.intercept = len(built.names)
            built.unity = [built.intercept]
            built.names.append("Intercept")
    if offset_titles and not built.names:
        raise DataError(f"The formula {formula.text!r} has no coefficient to estimate. Keep its intercept.")
    for name, count in Counter(built.names).items():
        if count > 1:
            raise DataError(f"Two of the formula's terms would be named {name}. Rename the column, or write I({name}).")
    return built


def _encoded(title: str, factor: Factor, is_reduced: bool) -> _Numbers | _Contrasts:
    """Return a factor's columns. A reduced factor leaves out one, which earlier terms already span."""
    if isinstance(factor, Numeric):
        left_out = factor.redundant if is_reduced else None
        kept = {suffix: column for suffix, column in factor.columns.items() if suffix != left_out}
        return _Numbers([title + suffix for suffix in kept], list(kept.values()))
    if isinstance(factor, Logical):
        if is_reduced:
            return _Numbers([title], [factor.values])
        factor = Category((factor.values == 1).astype(np.int32), [False, True])
    return _contrasts_of(title, factor, is_reduced)


def _contrasts_of(title: str, factor: Category, is_reduced: bool) -> _Contrasts:
    """Ask formulaic for the names and the coding matrix of a category's columns."""
    from formulaic.transforms.contrasts import TreatmentContrasts

    levels = factor.levels
    if len(levels) > MOST_COLUMNS:
        raise DataError(f"{title} has {len(levels):,} levels, and a formula may have {MOST_COLUMNS:,} columns. Try by.")
    contrasts = factor.contrasts or TreatmentContrasts()
    try:
        if isinstance(contrasts, TreatmentContrasts):  # a file's levels are text, so the baseline 2 must find "2"
            alike = (level for level in levels if level_key(level) == level_key(contrasts.base))
            contrasts = type(contrasts)(next(alike, contrasts.base))
        fields = contrasts.get_coding_column_names(levels, reduced_rank=is_reduced)
        pattern = contrasts.get_factor_format(levels, reduced_rank=is_reduced)
        if len(fields):
            coding = contrasts.get_coding_matrix(levels, reduced_rank=is_reduced, sparse=True)
        else:
            coding = np.zeros((1, 0))
    except (AttributeError, ValueError) as error:
        raise DataError(f"Cannot use the contrasts of {title}: {error}") from None
    names = [pattern.format(name=title, field=each) for each in fields]
    return _Contrasts(names, factor.codes, scipy.sparse.csc_array(coding.T))


def _add_product(built: Design, factors: list[_Numbers | _Contrasts], scale: float) -> None:
    """Add the columns of an interaction: every product of one column from each factor, times `scale`.

    The categories merge into one. Each choice of numeric columns then gives one term.
    """
    shape = [len(factor.names) for factor in factors]
    if len(built.names) + math.prod(shape) > MOST_COLUMNS:
        raise DataError(f"The formula has more than {MOST_COLUMNS:,} columns.")
    if 0 in shape:
        return

    if len(factors) == 1 and isinstance(factors[0], _Numbers):  # the usual term, which needs no table of places
        for name, column in zip(*factors[0], strict=True):
            built.numeric[len(built.names)] = _product([column], scale, len(column))
            built.names.append(name)
        return

    # As in R, the first factor's columns vary fastest.
    places = len(built.names) + np.arange(math.prod(shape)).reshape(shape, order="F")
    backwards = itertools.product(*(factor.names for factor in reversed(factors)))
    built.names += [":".join(reversed(names)) for names in backwards]

    numeric = {axis: factor.columns for axis, factor in enumerate(factors) if isinstance(factor, _Numbers)}
    categories = [factor for factor in factors if isinstance(factor, _Contrasts)]
    crossed = _crossed(categories) if categories else None
    for choice in itertools.product(*(range(len(columns)) for columns in numeric.values())):
        chosen = dict(zip(numeric, choice, strict=True))
        own_places = places[tuple(chosen.get(axis, slice(None)) for axis in range(len(factors)))].ravel()
        columns = [numeric[axis][at] for axis, at in chosen.items()]
        if crossed is None:
            built.numeric[int(own_places[0])] = _product(columns, scale, len(columns[0]))
        else:
            codes, coding = crossed
            multiplier = _product(columns, scale, len(codes)) if columns or scale != 1 else None
            _add_category(built, own_places, codes, coding, multiplier)


def _crossed(categories: list[_Contrasts]) -> tuple[np.ndarray, csc_array]:
    """Return the codes and the coding matrix of the category whose levels are the combinations of these."""
    codes, coding = categories[0].codes, categories[0].coding
    for category in categories[1:]:
        codes = codes * category.coding.shape[1] + category.codes
        coding = scipy.sparse.kron(coding, category.coding, format="csc")
    coding.eliminate_zeros()
    return codes, coding


def _product(columns: list[np.ndarray], scale: float, length: int) -> np.ndarray:
    """Return `scale` times the columns. A lone column is not copied."""
    if len(columns) == 1 and scale == 1:
        return columns[0]
    product = np.full(length, scale, float)
    for column in columns:
        product = product * column
    return product


def _add_category(
    built: Design, places: np.ndarray, codes: np.ndarray, coding: csc_array, multiplier: np.ndarray | None
) -> None:
    """Add a category's columns: as a sparse term if they are many indicators, and otherwise as a coded one."""
    columns_per_level = np.diff(coding.indptr)
    are_indicators = columns_per_level.max() == 1 and np.all(coding.data == 1)
    if are_indicators and len(places) > WIDEST_EXPANDED:
        place_of_level = np.full(len(columns_per_level), -1)
        place_of_level[columns_per_level > 0] = places[coding.indices]
        built.sparse.append(Sparse(place_of_level, codes, multiplier))
    else:
        built.coded.append(Coded(places, codes, coding.toarray().astype(float), multiplier))
    add_up_to_one = are_indicators and columns_per_level.all() and multiplier is None
    if add_up_to_one and not built.unity:
        built.unity = places.tolist()
