"""Poses one problem for each family of a comparison, on rows that are read once."""

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np

from thetahat.api import suitability, zeros
from thetahat.api.fit import fit
from thetahat.api.structures import with_each_structure
from thetahat.api.suitability import KINDS
from thetahat.data import grids
from thetahat.data.censoring import bounds
from thetahat.data.cluster import Collection, OnCluster
from thetahat.data.columns import refer_many
from thetahat.data.memory import as_table
from thetahat.data.rows import Rows
from thetahat.data.selection import Selection, unpacked
from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.families.domains import Range
from thetahat.families.family import Family
from thetahat.families.traits import Response
from thetahat.inference.divergences import Measure, measure
from thetahat.models.formulas.expression import name_of
from thetahat.models.formulas.predictors import response_of
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.models.specifying import resolve, specify
from thetahat.models.streaming.posing import is_streamed, opened, pose
from thetahat.typing import Data, Label

Families = str | Family | Iterable[str | Family] | None
DEFAULTS = {  # of the arguments that `compare` shares with `fit`
    name: each.default for name, each in inspect.signature(fit).parameters.items() if each.kind is each.KEYWORD_ONLY
}


@dataclass
class Candidates:
    """The problems to fit, by family, and what the comparison says of the families that have none."""

    problems: dict[str, Problem]
    everything: Problem  # with all the rows: the others lack the groups that their family cannot describe
    refusals: dict[str, str]  # why a family that was listed cannot describe the data
    unsuited: dict[str, str]  # the same for the others, which are shown only on request
    notes: list[str]
    preferred: list[str]  # the families that are put first if the data cannot tell them from the best
    table: Data  # for families that are added later


class _ReadOnce:
    """A table that keeps the columns that it has read."""

    def __init__(self, table: Any) -> None:
        self._table, self.numbers, self.labels = table, cache(table.numbers), cache(table.labels)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def __len__(self) -> int:
        return len(self._table)

    def __reduce__(self) -> tuple:
        return _ReadOnce, (self._table,)

    def cells(self, names: list[Label]) -> int:
        is_in_blocks = bool(is_streamed(self._table))
        return self._table.cells(names) if is_in_blocks else 0

    def locate(self, row: int) -> str:
        return self._table.locate(row)


def candidates(data: Data, families: Families, shared: Mapping[str, object]) -> Candidates:
    """Return the problems of a comparison. `shared` has the arguments that it shares with `fit`."""
    for name in shared.keys() - DEFAULTS.keys():
        raise unknown("argument", name, [*DEFAULTS, "quantiles", "criterion", "folds"])
    if shared.get("debias"):
        raise DataError("debias is for fit: a comparison ranks the families at their maxima. Fit the best one with it.")
    if shared.get("threshold") is not None:
        raise DataError("threshold is for fit: only generalized_pareto takes one, so there is nothing to compare.")
    arguments: dict[str, Any] = DEFAULTS | dict(shared)
    if arguments.pop("dim") is not None:
        raise DataError("dim is for fit. Fit each family to the grid, and compare their aic.")
    selecting = {each.name: arguments.pop(each.name) for each in fields(Selection) if each.name in DEFAULTS}
    source, selection = opened(*unpacked(data, Selection(**selecting)))
    table = source if isinstance(source, Collection | OnCluster) else _ReadOnce(as_table(source))
    finds_resolution = selection.resolution is None
    if isinstance(selection.resolution, Real) and selection.resolution == 0:  # the values are exact
        selection = replace(selection, resolution=None)
    link = arguments.pop("link")
    structures = arguments.pop("structure") if isinstance(arguments["structure"], list | tuple) else None

    def specify_for(family: Family, selection: Selection = selection) -> Specification:
        # A log link for all families means that covariates multiply the values, as on meanlog they do without one.
        own_link = family.log_link if link == "log" and family.response == Response.NUMBER else link
        return specify(family, selection, link=own_link, **arguments)

    kind = families if isinstance(families, str) and families in KINDS else None
    is_listed = families is not None and kind is None
    if families is not None and is_listed:
        specs = [specify_for(family) for family in _listed(families)]
        pilot, notes = _pilot(table, specs[0]), list[str]()
        _require_comparable([spec.family for spec in specs], pilot)
    else:
        is_vector = _has_several_responses(table, selection, bool(arguments["formula"]))
        specs, pilot, notes = suitability.suited(table, specify_for, is_vector, kind)

    counts = [spec.family.name for spec in specs if spec.family.support.whole]
    step = _resolution(pilot, specs) if pilot and finds_resolution else None
    if isinstance(step, np.ndarray) or step:
        specs = [spec for spec in specs if is_listed or not spec.has_absolute_errors]  # which need exact rows
        specs = [specify_for(spec.family, replace(selection, resolution=step)) for spec in specs]
        notes.append(_rounding_note(step, bool(counts)))

    meaningless = zeros.not_comparable({spec.family.name: spec for spec in specs}, pilot)
    specs = [spec for spec in specs if spec.family.name not in meaningless]
    if meaningless and not is_listed:
        notes.append("Many values are exactly 0, so only families that give 0 a probability are ranked.")
    elif pilot and not is_listed and step is None and pilot.spec.family.response == Response.NUMBER:
        notes += _ruled_out_by_zeros(pilot, specs)

    named = {spec.family.name: spec for spec in specs}
    if structures is not None:
        named, meaningless = with_each_structure(specs, structures)
    problems, everything, refusals = _posed(table, named, pilot)
    refusals |= meaningless
    prefers_counts = bool(counts) and not is_listed and not (pilot and suitability.too_even_for_counts(pilot))
    shown_refusals = refusals if is_listed or structures else {}
    return Candidates(problems, everything, shown_refusals, refusals, notes, counts if prefers_counts else [], table)


def _has_several_responses(table: Any, selection: Selection, has_formula: bool) -> bool:
    if selection.y is None:
        return table.names[:2] == [0, 1] and not has_formula  # as the columns of a matrix are named
    is_named = is_streamed(table) and Selection(selection.y).named_columns() is not None
    return (np.size(selection.y) if is_named else len(refer_many(table, selection.y, "y"))) > 1  # type: ignore[arg-type]


def _rounding_note(step: float | np.ndarray, has_counts: bool) -> str:
    if isinstance(step, np.ndarray):
        return f"The values were taken as rounded, each group to its own step, of up to {step.max():.6g}."
    subject = "Continuous families take the values" if has_counts else "The values were taken"
    return f"{subject} as rounded to steps of {step:.6g}, so each stands for an interval."


def _posed(
    table: Data, specs: Mapping[str, Specification], pilot: Problem | None
) -> tuple[dict[str, Problem], Problem, dict[str, str]]:
    """Return each family's problem, one that has all the rows, and why the other families have none."""
    posed: dict[tuple[Range, Response], Problem] = {}  # families with one support share their rows
    problems, complete, refusals = {}, [], {}
    for name, spec in specs.items():
        family, key = spec.family, (spec.family.support, spec.family.response)
        try:
            if pilot and pilot.spec is spec:
                problem = pilot
            elif key in posed and not (spec.formulas or posed[key].sample.is_absent):  # a pass sums for one family
                problem = Problem(replace(spec, selection=posed[key].spec.selection), posed[key].sample)
            else:
                problem = pose(table, spec)
            posed[key] = problem
            if family.response == Response.NUMBER:
                problem.sample.check(family.name)
            if spec.structure is not None:
                spec.structure.check(len(problem.sample.labels))
            problems[name] = problem
            complete.append(problem)
        except DataError as error:
            has_groups = spec.selection.by is not None and family.response == Response.NUMBER
            if has_groups and (part := _where_possible(table, spec)):
                problems[name] = part[0]
                complete.append(part[1])
            else:
                refusals[name] = str(error)
    if not problems:
        raise DataError(next(iter(refusals.values())))
    # Rounded rows serve the families of counts too, but the rows of counts lack the intervals.
    rounded = [problem for problem in complete if problem.spec.selection.resolution is not None]
    return problems, (rounded or complete)[-1], refusals


def _pilot(table: Data, spec: Specification) -> Problem | None:
    """Return a problem whose rows show what kind of values they are. Bad rows are refused later, for each family."""
    for each in (spec, replace(spec, family=catalog.named("normal"))):
        with suppress(DataError):
            return pose(table, each) if spec.family.response == Response.NUMBER else None
    return None


def _resolution(pilot: Problem, specs: list[Specification]) -> float | np.ndarray | None:
    """Return the step to which the values were rounded, if densities would misjudge them.

    Where groups differ in it, return a step for each row of the table.
    """
    densities = [spec.family for spec in specs if not spec.family.support.whole]
    selection, response = pilot.spec.selection, response_of(pilot.spec.formulas)
    if not densities or any(measure(family) != Measure.DENSITY or family.tails is None for family in densities):
        return None
    if "upper" in pilot.sample.subsample.rows.columns or selection.weighting == "precision":
        return None
    if response and name_of(response.tree) is None:  # a step would be on the scale of the transformed values
        return None
    rows = suitability.glimpse(pilot)
    if len(densities) < len(specs):  # at a whole number, a density is nearly the probability of its interval
        if all(family.support.atom == 0 for family in densities):  # which give 0 a probability as it is
            rows = rows.where(rows["x"] != 0)
        return 1.0 if rows["x"].min(initial=1) == 0 or grids.is_coarse(rows) else None
    shared, sample = grids.coarse_step(rows), pilot.sample
    if len(rows.sizes) == 1 or sample.is_absent:
        return shared
    of_groups = grids.steps_of_groups(rows, shared)
    if of_groups is None:
        return shared
    of_rows = np.full(len(sample.table), of_groups.min())  # rows that are left out need a valid step too
    of_rows[sample.tracked["row"].astype(np.intp)] = of_groups[sample.tracked.owners]
    return of_rows


def _where_possible(table: Data, spec: Specification) -> tuple[Problem, Problem] | None:
    """Return a problem with rows only in the groups that the family can describe, and one with all the groups."""
    try:
        wide = pose(table, replace(spec, family=catalog.named("normal")))
        wide.sample.check(spec.family.name)
    except DataError:
        return None
    is_outside = wide.total(partial(_outside, spec.family.support)) > 0
    if not is_outside.any() or not wide.sample.rows.sizes[~is_outside].any():
        return None
    without = frozenset(wide.sample.keys.subset(is_outside).listed)  # type: ignore[union-attr]
    return pose(table, replace(spec, selection=replace(spec.selection, without=without))), wide


def _outside(support: Range, problem: Problem) -> np.ndarray:
    """Return how many rows of each group lie outside the support."""
    rows = problem.sample.rows
    return rows.reduce(np.add, ~_allowed(rows, support), 0.0)


def _allowed(rows: Rows, support: Range) -> np.ndarray:
    """Return which rows a family with this support could have given."""
    exact, _, high = bounds(rows, support.whole)
    reaches = high >= support.low if support.has_mass_at_low else high > support.low
    return support.contains(rows["x"]) | (~exact & (rows["x"] <= support.low) & reaches)


def _listed(families: str | Family | Iterable[str | Family]) -> list[Family]:
    given = families if isinstance(families, Iterable) and not isinstance(families, str) else [families]
    listed = [resolve(each) for each in given]
    if not listed:
        raise DataError("families is empty. Leave it out to try those that suit the data.")
    for name, count in Counter(family.name for family in listed).items():
        if count > 1:
            raise DataError(f"families has {name} twice.")
    return listed


def _require_comparable(families: list[Family], pilot: Problem | None) -> None:
    """Counts and densities meet only on whole numbers, to each of which both give a probability."""
    first = families[0]
    for family in families[1:]:
        measures = {measure(first), measure(family)}
        if len(measures) > 1 and not (
            measures == {Measure.DENSITY, Measure.MASS} and pilot and suitability.are_whole(pilot.sample.subsample)
        ):
            raise DataError(
                f"{first.name} is {measure(first)} and {family.name} is {measure(family)}, "
                "so for these values their likelihoods cannot be ranked against each other."
            )


def _ruled_out_by_zeros(problem: Problem, specs: list[Specification]) -> list[str]:
    """Return a note on the families that zeros rule out, since zeros are often codes or values below a limit."""
    rows = problem.sample.subsample.rows
    is_zero = zeros.are_zero(rows)
    if not is_zero.any():
        return []
    supports = {spec.family.support for spec in specs}
    lost = {support for support in supports if np.array_equal(~_allowed(rows, support), is_zero)}
    names = ", ".join(spec.family.name for spec in specs if spec.family.support in lost)
    if not names:
        return []
    count = problem.total(_weight_of_zeros)
    where = " in their groups" if len(rows.sizes) > 1 else ""
    return [f"Values of exactly 0 ({count:,.10g} of {rows.n.sum():,.10g}) rule out{where}: {names}."]


def _weight_of_zeros(block: Problem) -> np.ndarray:
    rows = block.sample.rows
    return rows.weights[zeros.are_zero(rows)].sum()
