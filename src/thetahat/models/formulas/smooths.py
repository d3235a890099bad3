"""`s(x)` as a term of a linear formula: its syntax, and the columns that it adds to a design.

A smooth gives one *curve*, or with `by` a factor one for each level. The columns of the curve "s(x)" are "s(x).line",
which has no penalty, and the wiggles "s(x).1", "s(x).2" and so on. With `by` a number, "….level" is that number itself.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError, unknown
from thetahat.models.formulas import knots
from thetahat.models.formulas.expression import Expression, name_of, parsed
from thetahat.models.formulas.factors import Category, Evaluator, Learnt, Logical, Numeric
from thetahat.models.formulas.splines import BSplines, Spline
from thetahat.models.formulas.transforms import without_by

if TYPE_CHECKING:
    from thetahat.models.formulas.syntax import Linear, Product
    from thetahat.typing import Floats, Ints

KEYWORDS = ("k", "bs", "by", "period")
MOST_SMOOTH_COLUMNS = 5000
UNPENALISED = ("level", "line")


class Smooth(NamedTuple):
    """One call of `s`, taken apart."""

    call: ast.Call
    x: str  # the covariate's text
    by: str | None
    name: str  # of its curve; with `by`, the start of its curves' names

    @property
    def is_cyclic(self) -> bool:
        """Whether the call asks for a cycle."""
        options = {each.arg: getattr(each.value, "value", None) for each in self.call.keywords}
        return "period" in options or options.get("bs") == "cc"


class Curve(NamedTuple):
    """Where one curve's coefficients are in a design."""

    name: str
    smooth: Smooth
    places: Ints
    wiggles: Ints  # those of the places that are penalised


def smooths_among(factors: Mapping[str, Expression]) -> dict[str, Smooth]:
    """Return the factors that are smooths, by title. One inside another expression is refused."""
    found = {}
    for title, expression in factors.items():
        if "s(" not in title:
            continue
        calls = [node for node in ast.walk(expression.tree) if isinstance(node, ast.Call) and name_of(node.func) == "s"]
        if calls == [expression.tree]:
            found[title] = _taken_apart(title, calls[0])
        elif calls:
            raise _not_alone(title)
    return found


def _taken_apart(title: str, call: ast.Call) -> Smooth:
    if len(call.args) != 1:
        raise DataError(
            f"{title} must have one covariate, and its options by name, as in s(x, k=20). "
            "For two covariates write s(x) + s(z), or s(x, by=z)."
        )
    options = {str(each.arg): _text_of(each.value) for each in call.keywords}
    for name in options.keys() - set(KEYWORDS):
        raise unknown("option of s()", name, KEYWORDS)
    x, by = _text_of(call.args[0]), options.get("by")
    name = f"s({_title_of(x)}, period={options['period']})" if "period" in options else f"s({_title_of(x)})"
    return Smooth(call, x, by, name if by is None else f"{name}:{_title_of(by)}")


def _text_of(node: ast.AST) -> str:
    return ast.unparse(node)


def _title_of(text: str) -> str:
    """Return the title that an expression has as a factor: a lone column's is its name."""
    return name_of(parsed(text).tree) or text


def _not_alone(term: str) -> DataError:
    return DataError(f"In {term}, s() is part of a larger term. For an interaction write s(x, by=z).")


def smooth_of(product: Product, smooths: Mapping[str, Smooth]) -> Smooth | None:
    """Return the smooth that a term is, if any. One in an interaction is refused."""
    titles = [title for title, _ in product.factors]
    if smooths.keys().isdisjoint(titles):
        return None
    if len(titles) > 1 or product.scale != 1:
        raise _not_alone(":".join(titles))
    return smooths[titles[0]]


def curves_of(formula: Linear, names: list[str]) -> list[Curve]:
    """Return the curves among a design's columns. Their names are enough, so a loaded model has them too."""
    curves = []
    for smooth in smooths_among(formula.factors).values():
        level = "" if smooth.by is None else r"(?:\[.*\])?"
        pattern = re.compile(rf"({re.escape(smooth.name)}{level})\.(level|line|\d+)", re.DOTALL)
        columns: dict[str, dict[int, str]] = {}
        for place, name in enumerate(names):
            if match := pattern.fullmatch(name):
                columns.setdefault(match[1], {})[place] = match[2]
        for name, suffixes in columns.items():
            wiggles = [place for place, suffix in suffixes.items() if suffix not in UNPENALISED]
            curves.append(Curve(name, smooth, np.array([*suffixes]), np.array(wiggles, int)))
    return curves


def curve_at(curve: Curve, names: list[str], learnt: Learnt, at: int | Floats) -> Spline:
    """Return one curve's columns, without its `by`, at these values or at so many even ones between its end knots."""
    state = learnt[ast.unparse(without_by(curve.smooth.call))]
    splines, mixing = _basis_in(state, curve.smooth)
    mixes = dict(zip(_suffixes(splines, mixing), mixing.T, strict=True)) | {"level": np.ones(len(mixing))}
    own = np.column_stack([mixes[names[place].rpartition(".")[2]] for place in curve.places])
    x = np.linspace(splines.knots[0], splines.knots[-1], at) if isinstance(at, int) else at
    return Spline(curve.places, splines, own, x)


def _suffixes(splines: BSplines, mixing: Floats) -> list[str]:
    """Return the ends of the names of a basis's columns."""
    lines = [] if splines.is_cyclic else ["line"]
    return [*lines, *map(str, range(1, mixing.shape[1] - len(lines) + 1))]


def spline_of(smooth: Smooth, formula: Linear, evaluator: Evaluator, first: int) -> tuple[list[str], Spline]:
    """Return the names and the term of a smooth's columns, which take the places from `first` on."""
    x = _covariate(smooth, evaluator)
    splines, mixing = _learnt_basis(smooth, x, evaluator)
    codes, levels, multiplier = _by(smooth, evaluator)
    suffixes = _suffixes(splines, mixing)
    if first + len(levels) * len(splines.knots) > MOST_SMOOTH_COLUMNS:
        raise DataError(
            f"With {smooth.name} the formula has over {MOST_SMOOTH_COLUMNS:,} columns. Lower k, or give many levels "
            "one curve and random effects: s(x) + (x | g)."
        )
    if smooth.by is not None:
        suffixes, mixing = ["level", *suffixes], np.column_stack([np.ones(len(mixing)), mixing])

    names, mixings = [], []
    for at, level in enumerate(levels):
        spanned = _spanned(smooth, formula, at if codes is not None else None)
        kept = [place for place, suffix in enumerate(suffixes) if suffix not in spanned]
        curve = smooth.name if codes is None else f"{smooth.name}[{level}]"
        names += [f"{curve}.{suffixes[place]}" for place in kept]
        mixings.append(mixing[:, kept])
    mixing = mixings[0] if len(mixings) == 1 else scipy.linalg.block_diag(*mixings)
    return names, Spline(first + np.arange(len(names)), splines, mixing, x, codes, multiplier)


def _covariate(smooth: Smooth, evaluator: Evaluator) -> np.ndarray:
    factor = evaluator.factor(_title_of(smooth.x), parsed(smooth.x))
    if isinstance(factor, Logical):
        return factor.values
    if not isinstance(factor, Numeric) or len(factor.columns) > 1:
        raise DataError(f"{smooth.name} needs a column of numbers. For a category write C(g), or (1 | g).")
    return next(iter(factor.columns.values()))


def _learnt_basis(smooth: Smooth, x: np.ndarray, evaluator: Evaluator) -> tuple[BSplines, Floats]:
    """Return the B-splines and their mixes, which the evaluator's rows teach if none have before."""
    call = without_by(smooth.call)
    state = evaluator.learnt.setdefault(ast.unparse(call), {})
    if not state:
        options = {str(each.arg): evaluator.value(parsed(_text_of(each.value))) for each in call.keywords}
        try:
            knots.s(x[evaluator.kept], **options, _state=state)
        except DataError:
            evaluator.check()  # which names the row of a bad value
            raise
    return _basis_in(state, smooth)


def _basis_in(state: Mapping[str, Floats], smooth: Smooth) -> tuple[BSplines, Floats]:
    splines, mixing = BSplines(np.asarray(state["knots"], float), bool(state["is_cyclic"])), state["mixing"]
    if len(splines.knots) == 1:
        raise DataError(
            f"{smooth.name} has no curve to fit: {_title_of(smooth.x)} is {splines.knots[0]:g} in every row."
        )
    if mixing.shape[0] != splines.count or not np.all(np.diff(splines.knots) > 0):
        raise ValueError(f"the knots of {smooth.name} do not suit its basis")  # as only a damaged file can make them
    return splines, mixing


def _by(smooth: Smooth, evaluator: Evaluator) -> tuple[np.ndarray | None, list[Hashable], np.ndarray | None]:
    """Return the codes and the levels of a `by` that is a factor, and the values of one that is a number."""
    if smooth.by is None:
        return None, [None], None
    factor = evaluator.factor(_title_of(smooth.by), parsed(smooth.by))
    if isinstance(factor, Category):
        return factor.codes, factor.levels, None
    if isinstance(factor, Logical):
        return (factor.values == 1).astype(np.int32), [False, True], None
    if len(factor.columns) > 1:
        raise DataError(f"by in {smooth.name} must be a factor, or one column of numbers.")
    return None, [None], next(iter(factor.columns.values()))


def _spanned(smooth: Smooth, formula: Linear, level: int | None) -> set[str]:
    """Return the unpenalised columns of a curve that the formula's other terms have already.

    `level` is the curve's place among those of a factor. So x + s(x), s(x) + s(x, by=g) and g + s(x, by=g) are all
    identified, and without a term g each curve of s(x, by=g) has a level of its own.
    """
    terms = [{formula.titles.get(factor.expr, factor.expr) for factor in term.factors} for term in formula.terms]
    others = smooths_among(formula.factors).values()
    x = _title_of(smooth.x)
    if smooth.by is None:
        return {"line"} if {x} in terms else set()

    by = _title_of(smooth.by)
    spellings = [by] if level is None else [by, f"C({by})", by.removeprefix("C(").removesuffix(")")]
    titles = {*spellings, *(title for title in formula.factors if level is not None and title.startswith(f"C({by},"))}
    earlier = list(others)[: [each.call for each in others].index(smooth.call)]
    has_level = any({title} in terms for title in titles) or any(each.by == smooth.by for each in earlier)
    has_line = any({title, x} in terms for title in titles)
    if level is not None:
        has_level |= not titles.isdisjoint(formula.grouping_columns)
    if level == 0:  # the baseline of what all the levels share
        has_level |= {"1"} in terms
        has_line |= {x} in terms or any(each.x == smooth.x and not (each.by or each.is_cyclic) for each in others)
    return {name for name, is_spanned in zip(UNPENALISED, (has_level, has_line), strict=True) if is_spanned}
