"""From a call's arguments to checked, grouped rows."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.data import groups, outcomes, rounding
from thetahat.data.columns import Reference, all_within, either, refer_many
from thetahat.data.memory import as_table
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import ALLOWED, EXTENDED_LINE, Selection
from thetahat.data.source import InMemory
from thetahat.data.table import Table, data_columns
from thetahat.errors import CensoredCell, DataError
from thetahat.families import domains

NO_ROWS, NONE_LEFT = "The data has no rows.", "The data has no rows left: each has a missing value or a weight of 0."


def read(
    data: Any, selection: Selection, family: Any, covariates: Sequence[np.ndarray] | None = None, is_block: bool = False
) -> Sample:
    """`covariates` has a mask of gaps for each covariate with any; rows then remember their place as "row".

    One block of a larger table may be left without rows.
    """
    table = as_table(data)
    if not len(table):
        raise DataError(NO_ROWS)
    references = selection.references(table)
    by = [] if selection.by is None else refer_many(table, selection.by, "by")
    responses = _responses(table, selection.y, [*references.values(), *by], family)
    columns = {role: _numbers(role, reference) for role, reference in references.items()}
    levels = None
    if family.response == "labels":
        codes, levels = responses[0].table.labels(responses[0].name)
        used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
        y, levels = {"x": np.append(np.cumsum(used) - 1, np.nan)[codes]}, levels[used]
        levels = as_numbers(levels) if responses[0].table.is_numeric(responses[0].name) else levels
    elif family.response == "vector":
        y = {f"x{i}": response.numbers() for i, response in enumerate(responses)}
    elif "upper" in columns:
        low, columns["upper"] = _with_open_ends(_lower_ends(responses[0], family.support), columns["upper"])
        y = {"x": low}
    else:
        y = {"x": outcomes.response_numbers(responses[0], family.support)}
    labels = [reference.table.labels(reference.name) for reference in by]

    skipped, unlabelled = None, None
    for reference, (codes, _) in zip(by, labels, strict=True):
        if codes.min() < 0:
            if selection.missing != "drop":
                raise reference.error(int(codes.argmin()), np.nan, "")
            unlabelled = either(unlabelled, codes < 0)
    if selection.missing == "drop":
        gaps = [np.isnan(column) for column in (*y.values(), *columns.values()) if np.isnan(column.min())]
        skipped = either(unlabelled, *gaps, *(covariates or ()))
    elif selection.missing == "use":
        skipped = np.logical_and.reduce([np.isnan(column) for column in y.values()])
    elif levels is not None:
        responses[0].require(y["x"], domains.REAL_LINE, "", None)
    dropped = 0 if skipped is None else int(skipped.sum())
    for role, reference in references.items():
        reference.require(columns[role], *ALLOWED[role], skipped)
    if selection.without:
        codes, every = groups.encode({each.name: (own.clip(0), of) for each, (own, of) in zip(by, labels, strict=True)})
        skipped = either(skipped, np.array([key in selection.without for key in every.listed])[codes])
    weights = columns.get("w", columns.get("precision"))
    if weights is not None and not weights.all():
        skipped = either(skipped, weights == 0)
    needs_checked_ends = columns.keys() - {"w", "precision", "exposure"}
    columns = y | columns
    if "resolution" in columns:
        columns = rounding.as_intervals(columns)
    if needs_checked_ends:
        _check_ends(responses[0], references, y["x"], columns, family, skipped)
    if skipped is not None and skipped.all() and not is_block:
        raise DataError(NONE_LEFT)

    def arranged(tracked: bool) -> tuple[Rows, groups.Keys | None]:
        places = {"row": np.arange(len(table))} if tracked else {}
        rows, keys = _grouped(columns | places, len(table), by, labels, skipped, unlabelled)
        if selection.weighting == "sampling":
            rows = _with_mean_weight_one(rows, keys, selection, is_block)
        return rows, keys

    rows, keys = arranged(covariates is not None)
    return Sample(
        rows, family.support, responses, keys, dropped, skipped, levels, InMemory(lambda: arranged(True)[0]), table, by
    )


def _numbers(role: str, reference: Reference) -> np.ndarray:
    if role == "event":
        return outcomes.event_numbers(reference)
    try:
        return reference.numbers()
    except CensoredCell:
        if role != "upper":
            raise
        return reference.table.bounds(reference.name)[1]


def _lower_ends(response: Reference, support: domains.Range) -> np.ndarray:
    """The values of a response beside `upper`. A cell such as ">5" gives the least value that it allows."""
    try:
        return response.numbers()
    except CensoredCell:
        low, high = response.table.bounds(response.name)
        return np.where(high == np.inf, np.ceil(low), low) if support.whole else low


def _with_open_ends(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A blank end beside one that is given is open. Only two blanks are a missing row."""
    if not (np.isnan(low.min()) or np.isnan(high.min())):
        return low, high
    lacks_low, lacks_high = np.isnan(low), np.isnan(high)
    return np.where(lacks_low & ~lacks_high, -np.inf, low), np.where(lacks_high & ~lacks_low, np.inf, high)


def _with_mean_weight_one(rows: Rows, keys: groups.Keys | None, selection: Selection, is_block: bool) -> Rows:
    """Sampling weights say only what each row stands for beside the others, so a group's add up to its rows."""
    if not is_block:
        scaled = rows.replacing(w=rows.weights / np.repeat(rows.n / np.maximum(rows.sizes, 1), rows.sizes))
        scaled.n = rows.sizes.astype(float)  # without the rounding of a sum
        return scaled
    if selection.mean_weights is None or not len(rows):  # the pass that finds the means
        return rows
    all_keys, means = selection.mean_weights
    if keys is not None and all_keys is not None:
        means = means[all_keys.positions(keys)]
    return rows.replacing(w=rows.weights / np.repeat(means, rows.sizes))


def _responses(table: Table, y: Any, others: list[Reference], family: Any) -> list[Reference]:
    if y is None:
        taken = {other.name for other in others if other.table is table}
        responses = [Reference(table, name) for name in data_columns(table) if name not in taken]
    else:
        responses = refer_many(table, y, "y")
    if not responses:
        raise DataError("The data has no column left to fit: name one with y.")
    if len(responses) > 1 and family.response != "vector":
        names = ", ".join(repr(response.name) for response in responses[:12])
        raise DataError(f"{family.name} is fitted to one column: choose with y among {names}.")
    return responses


def _check_ends(
    response: Reference,
    references: dict[str, Reference],
    recorded: np.ndarray,
    columns: dict[str, np.ndarray],
    family: Any,
    skipped: np.ndarray | None,
) -> None:
    """Each row must allow some value that is in the support, and that could have been seen.

    Messages show the `recorded` values, which differ from the column "x" where they were rounded.
    """
    x, support, purpose = columns["x"], family.support, f" for {family.name}"
    if "low" in columns and "high" in columns:
        empty = columns["high"] < columns["low"] if support.whole else columns["high"] <= columns["low"]
        references["high"].refuse(empty, columns["high"], "above the low end", skipped)
    least, most, exact = x, x, np.True_  # what is known of each value
    if "upper" in columns:
        most = columns["upper"]
        response.require(x, EXTENDED_LINE, "", skipped)
        if "upper" in references:
            references["upper"].refuse(most < x, most, f"at least the value of {response.name!r}", skipped)
        exact = most == x
    elif "event" in columns:
        exact = columns["event"] != 0
        response.require(x, domains.REAL_LINE, "", skipped)
    if exact is not np.True_ and not all_within(x, support):
        allowed = support.contains(x) | (~exact & (x <= support.low))
        response.refuse(~allowed, recorded, f"{support}{purpose}", skipped)
    if "upper" in columns:
        empty = ~exact & (most < support.low if support.whole else most <= support.low)
        if "resolution" in columns:
            response.refuse(empty, recorded, f"{support}{purpose}", skipped)
        references.get("upper", response).refuse(empty, most, f"above {support.low:g}{purpose}", skipped)
    elif "event" in columns and (support.whole or "low" in columns or "high" in columns):
        least = np.where(exact, x, x + 1.0) if support.whole else x
        most = np.where(exact, x, np.inf)
    touching = exact | support.whole  # a censored continuous value needs room beyond the end
    for role, name in (("trials", "the number of trials"), ("high", "the high end of truncate")):
        if role in columns:
            beyond = (least > columns[role]) | (~touching & (least == columns[role]))
            response.refuse(beyond, recorded, f"at most {name}, and below it if censored", skipped)
    if support.whole and support.high < np.inf:
        response.refuse(least > support.high, x, f"below {support.high:g} if censored{purpose}", skipped)
    if "low" in columns:
        before = (most < columns["low"]) | (~touching & (most == columns["low"]))
        response.refuse(before, recorded, "at least the low end of truncate", skipped)


def _grouped(
    columns: dict[str, np.ndarray],
    length: int,
    by: list[Reference],
    labels: list[tuple[np.ndarray, np.ndarray]],
    skipped: np.ndarray | None,
    unlabelled: np.ndarray | None,
) -> tuple[Rows, groups.Keys | None]:
    """A group whose rows are all left out stays, with none."""
    rows = Rows.single(columns if skipped is None else columns | {"skipped": skipped}, length)
    keys = None
    if by:
        if unlabelled is not None:
            rows, labels = rows.where(~unlabelled), [(codes[~unlabelled], levels) for codes, levels in labels]
        codes, keys = groups.encode({reference.name: own for reference, own in zip(by, labels, strict=True)})
        rows = Rows.grouped(rows.columns, codes, len(keys))
        if not rows.sizes.all():
            keys, rows = keys.subset(rows.sizes > 0), Rows(rows.columns, np.unique(rows.starts))
    return rows if skipped is None else rows.replacing(skipped=None).where(rows["skipped"] == 0), keys


def as_numbers(levels: np.ndarray) -> np.ndarray:
    """A file's labels are text. Where they are plain numbers, users ask for them as numbers."""
    try:
        numbers = np.array([json.loads(level) for level in levels]) if levels.dtype == object else levels
    except (TypeError, ValueError):
        return levels
    return numbers if numbers.dtype.kind in "biuf" and len(np.unique(numbers)) == len(levels) else levels
