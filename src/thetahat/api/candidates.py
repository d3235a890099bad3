"""Which families a comparison tries, and the problem that each of them is posed."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import scipy

from thetahat.api.fit import fit
from thetahat.data.censoring import bounds
from thetahat.data.cluster import Collection, OnCluster
from thetahat.data.columns import refer_many
from thetahat.data.memory import as_table
from thetahat.data.rounding import as_recorded
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection, unpacked
from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.families.domains import COUNTS, Range
from thetahat.inference import grids
from thetahat.inference.divergences import A_DENSITY, A_MASS, measure
from thetahat.inference.scoring import values_of
from thetahat.models.formulas.expression import name_of
from thetahat.models.formulas.predictors import response_of
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification, request, resolve
from thetahat.models.streaming.posing import is_streamed, opened, pose

OF_COUNTS = catalog.KINDS["Counts"]
OF_MEASUREMENTS = [
    *(name for kind in ("Real line", "Positive", "With a threshold", "Extremes") for name in catalog.KINDS[kind]),
    *("beta", "uniform"),
]
FEW_MEASUREMENTS = ["normal", "logistic", "lognormal", "gamma", "weibull"]
ROWS_FOR_SHARP_ENDS = 50  # with fewer, a family that puts an end on the least value beats true counts by chance
LARGE = 20  # whole numbers above which a continuous family describes counts about as well
UNDERDISPERSED = 0.025  # the level of the test that large whole numbers vary less than Poisson counts
KINDS = ("continuous", "counts")
SHARED = {
    name: each.default for name, each in inspect.signature(fit).parameters.items() if each.kind is each.KEYWORD_ONLY
}


@dataclass
class Candidates:
    problems: dict[str, Problem]
    everything: Problem  # with all the rows: the others lack the groups that their family cannot describe
    refusals: dict[str, str]  # why a family that was listed cannot describe the data
    unsuited: dict[str, str]  # the same for the others, which are shown only on request
    notes: list[str]
    preferred: list[str]  # the families that are put first if the data cannot tell them from the best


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

    def cells(self, names: list) -> int:
        return self._table.cells(names) if is_streamed(self._table) else 0

    def locate(self, row: int) -> str:
        return self._table.locate(row)


def candidates(data: Any, families: Any, shared: dict[str, Any]) -> Candidates:
    for name in shared.keys() - SHARED.keys():
        raise unknown("argument", name, [*SHARED, "quantiles", "criterion", "folds"])
    if shared.get("debias"):
        raise DataError("debias is for fit: a comparison ranks the families at their maxima. Fit the best one with it.")
    arguments = SHARED | shared
    data, selection = unpacked(
        data, Selection(**{each.name: arguments.pop(each.name) for each in fields(Selection) if each.name in SHARED})
    )
    table: Any
    (table, selection), notes = opened(data, selection), list[str]()
    table = table if isinstance(table, Collection | OnCluster) else _ReadOnce(as_table(table))
    kind = families if isinstance(families, str) and families in KINDS else None
    is_listed = families is not None and kind is None

    finds_resolution = selection.resolution is None
    if isinstance(selection.resolution, Real) and selection.resolution == 0:  # the values are exact
        selection = replace(selection, resolution=None)
    link = arguments.pop("link")

    def ask(family: Any, **changes: Any) -> Specification:
        family = resolve(family)
        return request(family, replace(selection, **changes), link=_link_for(family, link), **arguments)

    if is_listed:
        requests = [*map(ask, _listed(families))]
        pilot = _pilot(table, requests[0])
        _require_comparable([spec.family for spec in requests], pilot)
    elif selection.y is None:
        requests, pilot = _suited(table, ask, table.names[:2] == [0, 1] and not arguments["formula"], kind, notes)
    else:
        is_named = is_streamed(table) and Selection(selection.y).named_columns() is not None
        responses = np.atleast_1d(selection.y) if is_named else refer_many(table, selection.y, "y")
        requests, pilot = _suited(table, ask, len(responses) > 1, kind, notes)
    counts = [spec.family.name for spec in requests if spec.family.support.whole]
    step = _resolution(pilot, requests) if pilot and finds_resolution else None
    if isinstance(step, np.ndarray):
        requests = [ask(spec.family, resolution=step) for spec in requests]
        notes.append(f"The values were taken as rounded, each group to its own step, of up to {step.max():.6g}.")
    elif step:
        requests = [ask(spec.family, resolution=step) for spec in requests]
        subject = "Continuous families take the values" if counts else "The values were taken"
        notes.append(f"{subject} as rounded to steps of {step:.6g}, so each stands for an interval.")
    elif pilot and not is_listed and pilot.spec.family.response == "number":
        notes += _ruled_out_by_zeros(pilot, requests)
    problems, everything, refusals = _posed(table, requests, pilot)
    prefers_counts = bool(counts) and not is_listed and not (pilot and _too_even_for_counts(pilot))
    preferred = counts if prefers_counts else []
    return Candidates(problems, everything, refusals if is_listed else {}, refusals, notes, preferred)


def _posed(
    table: Any, requests: list[Specification], pilot: Problem | None
) -> tuple[dict[str, Problem], Problem, dict[str, str]]:
    """Return each family's problem, one that has all the rows, and why the other families have none."""
    posed: dict[Any, Problem] = {}  # families with one support share their rows
    problems, complete, refusals = {}, [], {}
    for spec in requests:
        family, key = spec.family, (spec.family.support, spec.family.response)
        try:
            if pilot and pilot.spec is spec:
                problem = pilot
            elif key in posed and not (spec.formulas or posed[key].sample.is_absent):  # a pass sums for one family
                problem = Problem(replace(spec, selection=posed[key].spec.selection), posed[key].sample)
            else:
                problem = pose(table, spec)
            posed[key] = problem
            if family.response == "number":
                problem.sample.check(family.name)
            problems[family.name] = problem
            complete.append(problem)
        except DataError as error:
            has_groups = spec.selection.by is not None and family.response == "number"
            if has_groups and (part := _where_possible(table, spec)):
                problems[family.name] = part[0]
                complete.append(part[1])
            else:
                refusals[family.name] = str(error)
    if not problems:
        raise DataError(next(iter(refusals.values())))
    # Rounded rows serve the families of counts too, but the rows of counts lack the intervals.
    rounded = [problem for problem in complete if problem.spec.selection.resolution is not None]
    return problems, (rounded or complete)[-1], refusals


def _link_for(family: Any, link: Any) -> Any:
    """A log link for all families means that covariates multiply the values, as on `meanlog` they do without one."""
    return family.log_link if link == "log" and family.response == "number" else link


def _pilot(table: Any, spec: Specification) -> Problem | None:
    """Return a problem whose rows show what kind of values they are. Bad rows are refused later, for each family."""
    for each in (spec, replace(spec, family=catalog.named("normal"))):
        with suppress(DataError):
            return pose(table, each) if spec.family.response == "number" else None
    return None


def _resolution(pilot: Problem, requests: list[Specification]) -> float | np.ndarray | None:
    """Return the step to which the values were rounded, if densities would misjudge them.

    Where groups differ in it, return a step for each row of the table.
    """
    densities = [spec.family for spec in requests if not spec.family.support.whole]
    selection, response = pilot.spec.selection, response_of(pilot.spec.formulas)
    if not densities or any(measure(family) != A_DENSITY or family.tails is None for family in densities):
        return None
    if "upper" in pilot.sample.subsample.rows.columns or selection.weighting == "precision":
        return None
    if response and name_of(response.tree) is None:  # a step would be on the scale of the transformed values
        return None
    rows = _glimpse(pilot)
    if len(densities) < len(requests):  # at a whole number, a density is nearly the probability of its interval
        return 1.0 if rows["x"].min() == 0 or grids.is_coarse(rows) else None
    shared, sample = grids.coarse_step(rows), pilot.sample
    if len(rows.sizes) == 1 or sample.is_absent:
        return shared
    of_groups = grids.steps_of_groups(rows, shared)
    if of_groups is None:
        return shared
    of_rows = np.full(len(sample.table), of_groups.min())  # rows that are left out need a valid step too
    of_rows[sample.tracked["row"].astype(np.intp)] = of_groups[sample.tracked.owners]
    return of_rows


def _glimpse(problem: Problem) -> Rows:
    """Return enough rows to see their rounding, with weights only where those count repeats."""
    rows = problem.sample.subsample.rows
    are_repeats = not problem.sample.is_absent and problem.spec.selection.weighting != "sampling"
    return grids.glimpse(rows if are_repeats else rows.replacing(w=None))


def _where_possible(table: Any, spec: Specification) -> tuple[Problem, Problem] | None:
    """The problem with only those groups filled that lie in the family's support, and one with all the groups."""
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
    rows = problem.sample.rows
    return rows.reduce(np.add, ~_allowed(rows, support), 0.0)


def _allowed(rows: Rows, support: Range) -> np.ndarray:
    exact, _, high = bounds(rows, support.whole)
    reaches = high >= support.low if support.whole else high > support.low
    return support.contains(rows["x"]) | (~exact & (rows["x"] <= support.low) & reaches)


def _listed(families: Any) -> list[Any]:
    is_list = isinstance(families, Iterable) and not isinstance(families, str)
    listed = [*map(resolve, families if is_list else [families])]
    if not listed:
        raise DataError("families is empty. Leave it out to try those that suit the data.")
    for at, family in enumerate(listed):
        if family.name in (other.name for other in listed[:at]):
            raise DataError(f"families has {family.name} twice.")
    return listed


def _require_comparable(families: list[Any], pilot: Problem | None) -> None:
    """Counts and densities meet only on whole numbers, to each of which both give a probability."""
    first = families[0]
    for family in families[1:]:
        measures = {measure(first), measure(family)}
        if len(measures) > 1 and not (measures == {A_DENSITY, A_MASS} and pilot and _are_whole(pilot.sample.subsample)):
            raise DataError(
                f"{first.name} is {measure(first)} and {family.name} is {measure(family)}, "
                "so for these values their likelihoods cannot be ranked against each other."
            )


def _suited(
    table: Any, ask: Callable[[str], Specification], is_vector: bool, kind: str | None, notes: list[str]
) -> tuple[list[Specification], Problem]:
    """Return the families that suit the values and the arguments, and the problem that showed the values."""
    requests, refusals = {}, {}
    for name in catalog.KINDS["Multivariate"] if is_vector else [*OF_MEASUREMENTS, *OF_COUNTS]:
        try:
            requests[name] = ask(name)
        except DataError as error:
            refusals[name] = error
    if not requests:
        raise next(iter(refusals.values()))
    widest = catalog.named("multivariate_normal" if is_vector else "normal")
    problem = pose(table, requests.get(widest.name) or replace(next(iter(requests.values())), family=widest))
    x, selection = values_of(problem.sample, problem.sample.subsample.rows), problem.spec.selection
    rows, counts = problem.sample.subsample.rows, [name for name in OF_COUNTS if not catalog.named(name).known]
    if is_vector and kind == "counts":
        raise DataError("The families of counts are fitted to one column: choose it with y.")
    if is_vector:
        are_shares = np.all(x > 0) and np.allclose(x.sum(axis=1), 1, rtol=0, atol=1e-5)
        names = ["dirichlet"] if are_shares else ["multivariate_normal", "multivariate_t"]
    elif kind == "continuous":
        names = OF_MEASUREMENTS
    elif selection.trials is not None or selection.exposure is not None:
        names = [name for name in OF_COUNTS if name in requests]
    elif kind == "counts":
        names = counts
    elif selection.resolution is not None or not _are_whole(problem.sample.subsample):
        names = OF_MEASUREMENTS
    elif look_rounded(rows) or requests.keys().isdisjoint(OF_COUNTS) or _skip_numbers(problem):
        names = OF_MEASUREMENTS
        notes.append('These whole numbers were taken as measurements. If they are not, ask for the families "counts".')
    else:
        names = [*counts, *(name for name in _rivals_of_counts(problem) if name in requests)]
        notes.append('These whole numbers may be counts or measurements. The families "counts" or "continuous" decide.')
    left_out = [name for name in names if name in refusals]
    if len(left_out) == len(names):
        raise refusals[names[0]] if names else next(iter(refusals.values()))
    if left_out:
        notes.append(f"Not tried, since the arguments do not apply: {', '.join(left_out)}. ({refusals[left_out[0]]})")
    return [requests[name] for name in names if name in requests], problem


def _skip_numbers(problem: Problem) -> bool:
    """Return whether whole numbers keep to a wider grid, such as the tens, as no family of counts would."""
    grid = grids.grid_of(_glimpse(problem))
    return grid is not None and grid.step > 1


def _too_even_for_counts(problem: Problem) -> bool:
    """Return whether large whole numbers vary clearly less than Poisson counts, by Fisher's dispersion test."""
    rows = _glimpse(problem)
    if rows.columns.keys() & {"event", "upper", "low", "high"} or rows["x"].min() <= LARGE:
        return False
    means = rows.total("x")[rows.owners] / rows.n[rows.owners]
    statistic = np.sum(rows.weights * (rows["x"] - means) ** 2 / means)
    degrees_of_freedom = rows.n.sum() - np.count_nonzero(rows.n)
    return bool(scipy.special.chdtr(degrees_of_freedom, statistic) < UNDERDISPERSED)


def _rivals_of_counts(problem: Problem) -> list[str]:
    """Return the continuous families that are tried on whole numbers which may be counts."""
    rows = _glimpse(problem)
    distinct = len(np.unique(rows["x"]))
    if "upper" in rows.columns or distinct < 3:
        return []
    if problem.spec.formulas or rows["x"].min() == 0:  # each row's interval is then costly; zeros suggest counts
        return FEW_MEASUREMENTS
    if np.median(rows.n) >= ROWS_FOR_SHARP_ENDS:
        return OF_MEASUREMENTS
    return [name for name in OF_MEASUREMENTS if not catalog.named(name).irregular]


def _are_zero(rows: Rows) -> np.ndarray:
    return (rows["x"] == 0) & bounds(rows, False)[0]


def _ruled_out_by_zeros(problem: Problem, requests: list[Specification]) -> list[str]:
    """A note, since zeros are often codes or values below a limit, and the families they cost are the usual ones."""
    is_zero = _are_zero(rows := problem.sample.subsample.rows)
    if not is_zero.any():
        return []
    lost = cache(lambda support: np.array_equal(~_allowed(rows, support), is_zero))
    names = ", ".join(spec.family.name for spec in requests if lost(spec.family.support))
    count = problem.total(lambda block: block.sample.rows.weights[_are_zero(block.sample.rows)].sum())
    where = " in their groups" * (len(rows.sizes) > 1)
    return [f"Values of exactly 0 ({count:,.10g} of {rows.n.sum():,.10g}) rule out{where}: {names}."] * bool(names)


def _are_whole(sample: Sample) -> bool:
    """Whole ends of intervals are no sign of counts: measurements are binned that way too."""
    rows = as_recorded(sample.rows)
    x = rows["x"]
    if "upper" in rows.columns and not np.any(rows["upper"] == x):
        return False
    return bool(np.all(COUNTS.contains(x) | (x == -np.inf)))


def look_rounded(rows: Rows) -> bool:
    """Whether whole numbers are measurements, such as flows, hours and prices.

    They are never zero, and either censored lifetimes, or large and far more spread within groups than a Poisson.
    """
    rows = rows.where(rows["x"] > -np.inf)
    x, weights = rows["x"].astype(float), rows.weights
    mean = np.average(x, weights=weights)
    variance = np.average((x - (rows.total("x") / rows.n)[rows.owners]) ** 2, weights=weights)
    return bool(x.min() > 0 and ("event" in rows.columns or (mean > 100 and variance > 10 * mean)))
