"""Which families a comparison tries, and the problem that each of them is posed."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any

import numpy as np

from thetahat.data.censoring import bounds
from thetahat.data.columns import refer_many
from thetahat.data.memory import as_table
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection, unpacked
from thetahat.divergences import measure
from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.families.domains import COUNTS, Range
from thetahat.fitting import fit
from thetahat.problem import Problem
from thetahat.request import Request, request, resolve
from thetahat.scoring import values_of
from thetahat.streaming.cluster import Collection, OnCluster
from thetahat.streaming.posing import is_streamed, opened, pose

OF_COUNTS = catalog.KINDS["Counts"]
OF_MEASUREMENTS = [
    *(name for kind in ("Real line", "Positive", "With a threshold", "Extremes") for name in catalog.KINDS[kind]),
    *("beta", "uniform"),
]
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

    def ask(family: Any) -> Request:
        return request(family, selection, **arguments)

    if is_listed:
        requests = [*map(ask, _listed(families))]
    elif selection.y is None:
        requests = _suited(table, ask, table.names[:2] == [0, 1] and not arguments["formula"], kind, notes)
    else:
        is_named = is_streamed(table) and Selection(selection.y).named_columns() is not None
        responses = np.atleast_1d(selection.y) if is_named else refer_many(table, selection.y, "y")
        requests = _suited(table, ask, len(responses) > 1, kind, notes)
    samples: dict[Any, Sample] = {}  # families with one support share their rows
    problems, refusals = {}, {}
    for asked in requests:
        family, key = asked.family, (asked.family.support, asked.family.response)
        is_shared = key in samples and not (
            asked.formulas or samples[key].is_absent
        )  # a first pass sums for one family
        try:
            problem = Problem(asked, samples[key]) if is_shared else pose(table, asked)
            samples[key] = problem.sample
            if family.response == "number":
                problem.sample.check(family.name)
            problems[family.name] = everything = problem
        except DataError as error:
            if selection.by is not None and family.response == "number" and (part := _where_possible(table, asked)):
                problems[family.name], everything = part
            else:
                refusals[family.name] = str(error)
    if not problems:
        raise DataError(next(iter(refusals.values())))
    return Candidates(problems, everything, refusals if is_listed else {}, refusals, notes)


def _where_possible(table: Any, asked: Request) -> tuple[Problem, Problem] | None:
    """The problem with only those groups filled that lie in the family's support, and one with all the groups."""
    try:
        wide = pose(table, replace(asked, family=catalog.named("normal")))
        wide.sample.check(asked.family.name)
    except DataError:
        return None
    is_outside = wide.total(partial(_outside, asked.family.support)) > 0
    if not is_outside.any() or not wide.sample.rows.sizes[~is_outside].any():
        return None
    without = frozenset(wide.sample.keys.subset(is_outside).listed)  # type: ignore[union-attr]
    return pose(table, replace(asked, selection=replace(asked.selection, without=without))), wide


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
        if measure(family) != measure(listed[0]):
            raise DataError(
                f"{listed[0].name} is {measure(listed[0])} and {family.name} is {measure(family)}, "
                "so their likelihoods cannot be ranked against each other."
            )
    return listed


def _suited(
    table: Any, ask: Callable[[str], Request], is_vector: bool, kind: str | None, notes: list[str]
) -> list[Request]:
    """Of the kind that the values are, the families for which the arguments have a meaning."""
    requests, refusals = {}, {}
    for name in catalog.KINDS["Multivariate"] if is_vector else [*OF_MEASUREMENTS, *OF_COUNTS]:
        try:
            requests[name] = ask(name)
        except DataError as error:
            refusals[name] = error
    if not requests:
        raise next(iter(refusals.values()))
    widest = catalog.named("multivariate_normal" if is_vector else "normal")
    problem = pose(table, replace(next(iter(requests.values())), family=widest))
    x, selection = values_of(problem.sample, problem.sample.near.rows), problem.asked.selection
    rows, counts = problem.sample.near.rows, [name for name in OF_COUNTS if not catalog.named(name).known]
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
    elif not _are_whole(problem.sample.near):
        names = OF_MEASUREMENTS
    elif look_rounded(rows) or requests.keys().isdisjoint(OF_COUNTS):
        names = OF_MEASUREMENTS
        notes.append('These whole numbers were taken as measurements. If they are not, ask for the families "counts".')
    else:
        names = counts
        notes.append('These whole numbers were taken as counts. If they are not, ask for the families "continuous".')
    left_out = [name for name in names if name in refusals]
    if len(left_out) == len(names):
        raise refusals[names[0]] if names else next(iter(refusals.values()))
    if left_out:
        notes.append(f"Not tried, since the arguments do not apply: {', '.join(left_out)}. ({refusals[left_out[0]]})")
    suited = [requests[name] for name in names if name in requests]
    notes += [] if is_vector else _ruled_out_by_zeros(problem, suited)
    return suited


def _are_zero(rows: Rows) -> np.ndarray:
    return (rows["x"] == 0) & bounds(rows, False)[0]


def _ruled_out_by_zeros(problem: Problem, requests: list[Request]) -> list[str]:
    """A note, since zeros are often codes or values below a limit, and the families they cost are the usual ones."""
    is_zero = _are_zero(rows := problem.sample.near.rows)
    if not is_zero.any():
        return []
    lost = cache(lambda support: np.array_equal(~_allowed(rows, support), is_zero))
    names = ", ".join(asked.family.name for asked in requests if lost(asked.family.support))
    count = problem.total(lambda block: block.sample.rows.weights[_are_zero(block.sample.rows)].sum())
    where = " in their groups" * (len(rows.sizes) > 1)
    return [f"Values of exactly 0 ({count:,.10g} of {rows.n.sum():,.10g}) rule out{where}: {names}."] * bool(names)


def _are_whole(sample: Sample) -> bool:
    """Whole ends of intervals are no sign of counts: measurements are binned that way too."""
    rows = sample.rows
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
