"""Which families a comparison tries, and the problem that each of them is posed."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any

import numpy as np

from thetahat.data.columns import refer_many
from thetahat.data.memory import as_table
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection, unpacked
from thetahat.divergences import measure
from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.families.domains import COUNTS
from thetahat.fitting import fit
from thetahat.problem import Problem, pose
from thetahat.request import Request, request, resolve
from thetahat.scoring import values_of, weights_of

OF_COUNTS = catalog.KINDS["Counts"]
OF_MEASUREMENTS = [
    *(name for kind in ("Real line", "Positive", "With a threshold", "Extremes") for name in catalog.KINDS[kind]),
    *("beta", "uniform"),
]
SHARED = {
    name: each.default for name, each in inspect.signature(fit).parameters.items() if each.kind is each.KEYWORD_ONLY
}


@dataclass
class Candidates:
    problems: dict[str, Problem] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # why a family cannot describe the data
    notes: list[str] = field(default_factory=list)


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

    def locate(self, row: int) -> str:
        return self._table.locate(row)


def candidates(data: Any, families: Any, shared: dict[str, Any]) -> Candidates:
    for name in shared.keys() - SHARED.keys():
        raise unknown("argument", name, [*SHARED, "quantiles", "criterion", "folds"])
    if shared.get("debias"):
        raise DataError("debias is for fit: a comparison ranks the families at their maxima. Fit the best one with it.")
    arguments = SHARED | shared
    data, selection = unpacked(data, Selection(**{each.name: arguments.pop(each.name) for each in fields(Selection)}))
    table, found = _ReadOnce(as_table(data)), Candidates()

    def ask(family: Any) -> Request:
        return request(family, selection, **arguments)

    if families is not None:
        requests = [*map(ask, _listed(families))]
    elif selection.y is None:
        requests = _suited(table, ask, table.names[:2] == [0, 1] and not arguments["formula"], found.notes)
    else:
        requests = _suited(table, ask, len(refer_many(table, selection.y, "y")) > 1, found.notes)
    samples: dict[Any, Sample] = {}  # families with one support share their rows
    for asked in requests:
        family, key = asked.family, (asked.family.support, asked.family.response)
        try:
            problem = Problem(asked, samples[key]) if key in samples and not asked.formulas else pose(table, asked)
            samples[key] = problem.sample
            if family.response == "number":
                problem.sample.check(family.name)
            found.problems[family.name] = problem
        except DataError as error:
            found.refusals[family.name] = str(error)
    if not found.problems:
        raise DataError(next(iter(found.refusals.values())))
    return found if families is not None else replace(found, refusals={})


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


def _suited(table: Any, ask: Callable[[str], Request], is_vector: bool, notes: list[str]) -> list[Request]:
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
    x, selection = values_of(problem.sample, problem.sample.rows), problem.asked.selection
    if is_vector:
        are_shares = np.all(x > 0) and np.allclose(x.sum(axis=1), 1, rtol=0, atol=1e-5)
        names = ["dirichlet"] if are_shares else ["multivariate_normal", "multivariate_t"]
    elif selection.trials is not None or selection.exposure is not None:
        names = [name for name in OF_COUNTS if name in requests]
    elif not _are_whole(problem.sample):
        names = OF_MEASUREMENTS
    elif _look_rounded(x, weights_of(problem.sample.rows)) or requests.keys().isdisjoint(OF_COUNTS):
        names = OF_MEASUREMENTS
        notes.append("These whole numbers were taken as measurements. If they are counts, list the families.")
    else:
        names = [name for name in OF_COUNTS if not catalog.named(name).known]
        notes.append("These whole numbers were taken as counts. If they are measurements, list the families.")
    left_out = [name for name in names if name in refusals]
    if len(left_out) == len(names):
        raise refusals[names[0]] if names else next(iter(refusals.values()))
    if left_out:
        notes.append(f"Not tried, since the arguments do not apply: {', '.join(left_out)}. ({refusals[left_out[0]]})")
    return [requests[name] for name in names if name in requests]


def _are_whole(sample: Sample) -> bool:
    """Whole ends of intervals are no sign of counts: measurements are binned that way too."""
    rows = sample.rows
    x = rows["x"]
    if "upper" in rows.columns and not np.any(rows["upper"] == x):
        return False
    return bool(np.all(COUNTS.contains(x) | (x == -np.inf)))


def _look_rounded(x: np.ndarray, weights: np.ndarray) -> bool:
    """Large, never zero, and far more spread than a Poisson: such as flows, hours and prices."""
    x, weights = x[x > -np.inf], weights[x > -np.inf]
    mean = np.average(x, weights=weights)
    return bool(x.min() > 0 and mean > 100 and np.average((x - mean) ** 2, weights=weights) > 10 * mean)
