"""From a table and a `Selection` to a `Sample`: reads the columns, leaves rows out, checks the rest and groups them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data import groups, outcomes, peaks, rounding
from thetahat.data.columns import Reference, either, refer_many
from thetahat.data.ends import check_ends
from thetahat.data.levels import as_array, positions_among, refuse_unseen
from thetahat.data.memory import as_table
from thetahat.data.rows import THRESHOLD, Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import ALLOWED, Argument, MeanWeights, Selection
from thetahat.data.source import InMemory
from thetahat.data.table import Table, data_columns
from thetahat.errors import CensoredCell, DataError
from thetahat.families import domains
from thetahat.families.traits import Response

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.typing import Bools, Data, Floats, Label

NO_ROWS = "The data has no rows."
NONE_LEFT = "The data has no rows left: each has a missing value or a weight of 0."
WITHOUT_ENDS = {"w", "precision", "exposure", "cluster", THRESHOLD}  # roles that put no limit on a row's value


def read(
    data: Data, selection: Selection, family: Family, covariates: Sequence[Bools] | None = None, is_block: bool = False
) -> Sample:
    """Return the checked, grouped rows that the selection picks from the data.

    In a regression, `covariates` has a mask of gaps for each covariate with any, and rows remember their place in the
    table as "row". One block of a larger table (`is_block`) may be left without rows.
    """
    table = as_table(data)
    length = len(table)
    if not length:
        raise DataError(NO_ROWS)
    references = selection.references(table)
    by = [] if selection.by is None else refer_many(table, selection.by, "by")
    responses = _responses(table, selection.y, [*references.values(), *by], family)
    others = {role: _numbers(role, reference) for role, reference in references.items()}
    y, levels = _response_columns(responses, family, "upper" in others)
    if "upper" in others:
        y["x"], others["upper"] = _with_open_ends(y["x"], others["upper"])
    columns = y | others
    labels = [reference.table.labels(reference.name) for reference in by]

    # Rows with a missing value are dropped or refused, before any other value is judged.
    unlabelled = _unlabelled(by, labels, selection.missing) if by else None
    skipped = None
    if selection.missing == "drop":
        gaps = [np.isnan(column) for column in columns.values() if np.isnan(column.min())]
        skipped = either(unlabelled, *gaps, *(covariates or ()))
    elif selection.missing == "use":
        skipped = either(np.logical_and.reduce([np.isnan(column) for column in y.values()]), *(covariates or ()))
    elif levels is not None:
        responses[0].require(y["x"], domains.REAL_LINE, "", None)
    dropped = 0 if skipped is None else int(skipped.sum())
    for role, reference in references.items():
        reference.require(columns[role], *ALLOWED[role], skipped)

    if selection.without:
        skipped = either(skipped, _in_groups(selection.without, by, labels))
    weights = columns.get("w", columns.get("precision"))
    if weights is not None and not weights.all():
        skipped = either(skipped, weights == 0)
    if family.levels is not None:
        refuse_unseen(family.levels, responses[0], y["x"], skipped)
    if THRESHOLD in columns:
        columns |= peaks.as_excesses(responses[0], columns, selection.peak_grid, skipped)
    if "resolution" in columns:
        columns = rounding.as_intervals(columns)
    if others.keys() - WITHOUT_ENDS:
        check_ends(responses[0], references, y["x"], columns, family, skipped)
    if skipped is not None and skipped.all() and not is_block:
        raise DataError(NONE_LEFT)

    ungrouped = _Ungrouped(columns, length, by, labels, skipped, unlabelled, selection, is_block)
    rows, keys = ungrouped.grouped(is_numbered=covariates is not None)
    source = InMemory(ungrouped.numbered)
    return Sample(rows, family.support, responses, keys, dropped, skipped, levels, source, table, by)


@dataclass(slots=True)
class _Ungrouped:
    """The checked columns in the table's order. They are kept, since few fits ever need each row's place."""

    columns: dict[str, np.ndarray]
    length: int
    by: list[Reference]
    labels: list[groups.Coded]  # of each column of `by`
    skipped: Bools | None  # the rows that are left out
    unlabelled: Bools | None  # those of them that belong to no group
    selection: Selection
    is_block: bool

    def numbered(self) -> Rows:
        """Return the grouped rows, with their place in the table as "row"."""
        return self.grouped(is_numbered=True)[0]

    def grouped(self, is_numbered: bool) -> tuple[Rows, groups.Keys | None]:
        """Return the rows that are kept, by group, and the keys. A group whose rows are all left out stays."""
        columns = dict(self.columns)
        if is_numbered:
            columns["row"] = np.arange(self.length)
        if self.skipped is not None:
            columns["skipped"] = self.skipped
        rows, keys = Rows.single(columns, self.length), None
        if self.by:
            rows, keys = self._sorted_by_key(rows)
        if self.skipped is not None:
            rows = rows.replacing(skipped=None).where(rows["skipped"] == 0)
        if self.selection.weighting == "sampling":
            rows = _scaled_in_block(rows, keys, self.selection.mean_weights) if self.is_block else _scaled(rows)
        return rows, keys

    def _sorted_by_key(self, rows: Rows) -> tuple[Rows, groups.Keys]:
        labels = self.labels
        if self.unlabelled is not None:
            rows = rows.where(~self.unlabelled)
            labels = [(codes[~self.unlabelled], levels) for codes, levels in labels]
        codes, keys = groups.encode({reference.name: own for reference, own in zip(self.by, labels, strict=True)})
        rows = Rows.grouped(rows.columns, codes, len(keys))
        if rows.sizes.all():
            return rows, keys
        return Rows(rows.columns, np.unique(rows.starts)), keys.subset(rows.sizes > 0)  # without unused levels


def _scaled(rows: Rows) -> Rows:
    """Sampling weights say only what each row stands for beside the others, so a group's are given a mean of 1."""
    means = rows.n / np.maximum(rows.sizes, 1)
    scaled = rows.replacing(w=rows.weights / np.repeat(means, rows.sizes))
    scaled.n = rows.sizes.astype(float)  # without the rounding of a sum
    return scaled


def _scaled_in_block(rows: Rows, keys: groups.Keys | None, of_all: MeanWeights | None) -> Rows:
    """Divide a block's sampling weights by the means of all the blocks, unless this is the pass that finds those."""
    if of_all is None or not len(rows):
        return rows
    means = of_all.means
    if keys is not None and of_all.keys is not None:
        means = means[of_all.keys.positions(keys)]
    return rows.replacing(w=rows.weights / np.repeat(means, rows.sizes))


def _responses(table: Table, y: Argument, others: list[Reference], family: Family) -> list[Reference]:
    """Return the columns that `y` picks, or without it all those that play no other role."""
    if y is None:
        taken = {other.name for other in others if other.table is table}
        responses = [Reference(table, name) for name in data_columns(table) if name not in taken]
    else:
        responses = refer_many(table, y, "y")
    if not responses:
        raise DataError("The data has no column left to fit: name one with y.")
    if len(responses) > 1 and family.response is not Response.VECTOR:
        names = ", ".join(repr(response.name) for response in responses[:12])
        raise DataError(f"{family.name} is fitted to one column: choose with y among {names}.")
    return responses


def _response_columns(
    responses: list[Reference], family: Family, has_upper: bool
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Return the response under its names in `Rows`, and its levels if it is labels."""
    if family.levels is not None:
        return {"x": positions_among(family.levels, responses[0])}, as_array(family.levels)
    if family.response is Response.NUMBER:
        read_numbers = _lower_ends if has_upper else outcomes.response_numbers
        return {"x": read_numbers(responses[0], family.support)}, None
    if family.response is Response.VECTOR:
        return {f"x{i}": response.numbers() for i, response in enumerate(responses)}, None
    codes, levels = _used_levels(responses[0])
    return {"x": codes}, levels


def _used_levels(response: Reference) -> tuple[Floats, np.ndarray]:
    """Return a column of labels as codes, NaN where one is missing, and the levels that occur."""
    codes, levels = response.table.labels(response.name)
    is_used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
    recoded = np.append(np.cumsum(is_used) - 1, np.nan)[codes]
    levels = levels[is_used]
    return recoded, as_numbers(levels) if response.table.is_numeric(response.name) else levels


def as_numbers(levels: np.ndarray) -> np.ndarray:
    """Return a file's labels, which are text, as numbers if they are distinct plain ones. Users ask for them so."""
    try:
        numbers = np.array([json.loads(level) for level in levels]) if levels.dtype == object else levels
    except (TypeError, ValueError):
        return levels
    return numbers if numbers.dtype.kind in "biuf" and len(np.unique(numbers)) == len(levels) else levels


def _numbers(role: str, reference: Reference) -> np.ndarray:
    """Return the values of a column other than the response. In `upper`, a cell such as "<5" gives its greatest."""
    if role == "event":
        return outcomes.event_numbers(reference)
    if role == "cluster":
        return _identities(reference)
    try:
        return reference.numbers()
    except CensoredCell:
        if role != "upper":
            raise
        return reference.bounds()[1]


def _identities(reference: Reference) -> Floats:
    """Return a 53-bit hash of each row's label, or NaN for a gap. Unlike a code, it is the same in every block."""
    from pandas.util import hash_array

    codes, levels = reference.table.labels(reference.name)
    hashes = hash_array(levels if levels.dtype == object else levels.astype(str).astype(object), categorize=False)
    return np.append(hashes >> np.uint64(11), np.nan)[codes]


def _lower_ends(response: Reference, support: domains.Range) -> np.ndarray:
    """Return the values of a response beside `upper`. A cell such as ">5" gives the least value that it allows."""
    try:
        return response.numbers()
    except CensoredCell:
        low, high = response.bounds()
        return np.where(high == np.inf, np.ceil(low), low) if support.whole else low


def _with_open_ends(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A blank end beside one that is given is open. Only two blanks are a missing row."""
    if not (np.isnan(low.min()) or np.isnan(high.min())):
        return low, high
    lacks_low, lacks_high = np.isnan(low), np.isnan(high)
    return np.where(lacks_low & ~lacks_high, -np.inf, low), np.where(lacks_high & ~lacks_low, np.inf, high)


def _unlabelled(by: list[Reference], labels: list[groups.Coded], missing: str) -> Bools | None:
    """Return which rows lack a group's key, if any do. They are refused unless they are to be dropped."""
    unlabelled = None
    for reference, (codes, _) in zip(by, labels, strict=True):
        if codes.min() < 0:
            if missing != "drop":
                raise reference.error(int(codes.argmin()), np.nan, "")
            unlabelled = either(unlabelled, codes < 0)
    return unlabelled


def _in_groups(wanted: frozenset[Label], by: list[Reference], labels: list[groups.Coded]) -> Bools:
    """Return which rows have one of these keys. The answer for a row without a key is arbitrary."""
    complete = {each.name: (codes.clip(0), levels) for each, (codes, levels) in zip(by, labels, strict=True)}
    codes, keys = groups.encode(complete)
    return np.array([key in wanted for key in keys.listed])[codes]
