"""Binds a specification of labels to the labels of its data, which settles its parameters.

A softmax regression or an ordinal model is then a model of one number, the label's position, like any other.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.families.bound import bound_to
from thetahat.models.formulas import predictors, syntax
from thetahat.models.formulas.expression import name_of
from thetahat.models.selecting import selected
from thetahat.models.specification import Prior, Specification
from thetahat.models.specifying import add_model

if TYPE_CHECKING:
    from thetahat.data.table import Table
    from thetahat.families.family import Family
    from thetahat.typing import Label

MOST_LABELS = 100
STATED_FORM = 'C(grade, levels=["low", "medium", "high"])'


def bound(spec: Specification, levels: Sequence[Label]) -> Specification:
    """Return the specification for these levels, of one that `awaits_labels`. The rest of its checks are made here."""
    _check_levels(spec.family, levels)
    family = bound_to(spec.family, levels, _link_of(spec))
    formulas = _formulas_for(family, spec)
    fixed, start = dict(spec.fixed), dict(spec.start)
    if fixed.keys() & set(family.cuts):
        start = _cuts_through(family, fixed) | start
    elif family.cuts and not formulas:  # the cuts alone can match any frequencies
        fixed.setdefault(family.main, 0.0)
    prior = _prior_for(family, spec)
    blank = replace(spec, family=family, formulas={}, links={}, fixed={}, start={}, prior=prior, unbound=spec)
    add_model(blank, formulas or None, None, fixed, start)
    return blank


def bound_to_table(table: Table, spec: Specification) -> Specification:
    """Return the specification bound to the levels that it states, or else to those of a table in memory."""
    stated = stated_levels(spec)
    return bound(spec, labels_in(table, spec)[1].tolist() if stated is None else stated)


def labels_in(table: Table, spec: Specification, is_block: bool = False) -> tuple[Label, np.ndarray]:
    """Return the response's name, and its labels in the column's order. A row that is left out adds none."""
    sample, _ = selected(table, spec, is_block)
    assert sample.levels is not None
    counts = np.bincount(sample.rows["x"].astype(np.intp), minlength=len(sample.levels))
    return sample.responses[0].name, sample.levels[counts > 0]


def stated_levels(spec: Specification) -> list[Label] | None:
    """Return the levels that the response lists, if it is written as `STATED_FORM`."""
    call = _category_call(spec)
    if call is None:
        return None
    try:
        (keyword,) = call.keywords
        levels = ast.literal_eval(keyword.value) if keyword.arg == "levels" else None
    except (ValueError, TypeError):
        levels = None
    is_list = isinstance(levels, list | tuple) and all(isinstance(level, str | int | float) for level in levels)
    if not is_list or len(call.args) != 1 or name_of(call.args[0]) is None:
        raise DataError(f"A response in C() lists the labels of a column, as in {STATED_FORM}.")
    return list(levels or ())


def can_grow(spec: Specification) -> bool:
    """Return whether a new label has a place among the levels of a bound specification, as an update needs."""
    asked, levels = spec.as_asked, spec.family.levels or ()
    numbers = [level for level in levels if isinstance(level, int | float)]
    are_rising_numbers = len(numbers) == len(levels) and np.all(np.diff(numbers) > 0)
    return _category_call(asked) is None and bool(are_rising_numbers or not spec.family.cuts)


def _category_call(spec: Specification) -> ast.Call | None:
    response = predictors.response_of(spec.formulas)
    tree = response.tree if response else None
    return tree if isinstance(tree, ast.Call) and name_of(tree.func) == "C" else None


def _check_levels(family: Family, levels: Sequence[Label]) -> None:
    if len(levels) < 2:
        found = f"only {levels[0]!r}" if levels else "none"
        raise DataError(f"{family.name} needs at least two labels here, and the response has {found}.")
    if len(levels) > MOST_LABELS:
        raise DataError(
            f"The response has {len(levels):,} labels, and this model of {family.name} may have {MOST_LABELS}. "
            "Merge the rare ones, or for measurements and counts choose a family of numbers."
        )
    if not len(set(levels)) == len(set(map(str, levels))) == len(levels):
        raise DataError(f"Two of the response's labels are written alike: {list(levels)}.")


def _link_of(spec: Specification) -> str:
    main = spec.family.main
    for name, link in spec.links.items():
        if name != main or not isinstance(link, str):
            raise DataError(f"{spec.family.name} has one link, which is on {main}. Give its name, such as 'logit'.")
    return spec.links.get(main, "logit")


def _predicted(family: Family) -> list[str]:
    """Return the parameters of a bound family that may have a formula."""
    return [name for name in family.params if name not in family.cuts]


def _formulas_for(family: Family, spec: Specification) -> dict[str, str]:
    """Return the formulas by the bound family's parameters. That of "p" is each label's, unless it has its own."""
    formulas = {name: _with_plain_response(text, spec) for name, text in spec.formulas.items()}
    for name in formulas.keys() & set(family.cuts):
        raise DataError(f"{name} cannot have a formula, since the cuts must keep their order. Give one to loc.")
    shared = formulas.pop(spec.family.main, None)
    if shared is None:
        return formulas
    sharing = [name for name in _predicted(family) if name not in formulas]
    if len(sharing) > 1 and syntax.is_nonlinear(syntax.sides(shared)[1], spec.start):
        raise DataError(
            "The labels would share the coefficients of a nonlinear formula. "
            f'Give each its own, as in formula={{"{sharing[0]}": ..., "{sharing[1]}": ...}}.'
        )
    return dict.fromkeys(sharing, shared) | formulas


def _with_plain_response(formula: str, spec: Specification) -> str:
    """Return a formula with the bare column in the place of a response that lists its levels."""
    call = _category_call(spec)
    if call is None:
        return formula
    column = str(name_of(call.args[0]))
    return f"{column if column.isidentifier() else f'`{column}`'} ~ {syntax.sides(formula)[1]}"


def _prior_for(family: Family, spec: Specification) -> Prior | None:
    """Return the prior with a key such as "p:price" or "p:*" written out for each label that lacks its own."""
    if not isinstance(spec.prior, Mapping):
        return spec.prior
    main = spec.family.main
    shared = {key: each for key, each in spec.prior.items() if str(key).startswith(f"{main}:")}
    written_out = {name + key.removeprefix(main): each for key, each in shared.items() for name in _predicted(family)}
    return written_out | {key: each for key, each in spec.prior.items() if key not in shared}


def _cuts_through(family: Family, fixed: Mapping[str, object]) -> dict[str, float]:
    """Return starting values for the free cuts, which rise through the fixed ones."""
    held = {at: float(family.checked(name, fixed[name])) for at, name in enumerate(family.cuts) if name in fixed}
    if np.any(np.diff([*held.values()]) <= 0):
        raise DataError("The cuts in fixed must rise.")
    places = np.arange(len(family.cuts))
    beyond_the_held = places - places.clip(min(held), max(held))
    values = np.interp(places, [*held], [*held.values()]) + beyond_the_held
    return {name: value for name, value in zip(family.cuts, values.tolist(), strict=True) if name not in fixed}
