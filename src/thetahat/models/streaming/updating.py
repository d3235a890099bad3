"""Adds rows to a problem, wherever its own are: in memory, in blocks, or only in a summary."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.data import cluster
from thetahat.data.blocks import Header, Loaded, TableBlocks
from thetahat.data.columns import Reference
from thetahat.data.labels import as_like, refuse_respelt, spelt_out
from thetahat.data.memory import Columns, as_rows, as_table
from thetahat.data.selection import Selection, may_be_number
from thetahat.data.source import SummaryOnly
from thetahat.data.stacked import Stacked, in_place_of
from thetahat.errors import CensoredCell, DataError, RowsNeeded, UnseenLabel
from thetahat.models import binding
from thetahat.models.digesting import digest_of, merged, sample_from
from thetahat.models.formulas.factors import LEVELS, columns_among
from thetahat.models.formulas.predictors import response_of
from thetahat.models.problem import CHANGED, Problem, by_name, pose_in_memory
from thetahat.models.selecting import columns_named, event_columns
from thetahat.models.specification import Specification, with_limits
from thetahat.models.streaming import subsample, survey
from thetahat.models.streaming.labelling import bound_to_blocks
from thetahat.models.streaming.posing import (
    Streamable,
    blocks_of,
    columns_in_use,
    is_streamed,
    opened,
    pose,
    with_peak_grid,
)
from thetahat.models.streaming.stream import Stream

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.data.table import Table
    from thetahat.typing import Data, Label


def with_more_rows(problem: Problem, rows: Data) -> Problem:
    """Return the problem of the old rows and then the new. Splines keep their knots; groups and levels may grow."""
    spec = replace(problem.spec, selection=by_name(problem))
    rows = _one_row_as_table(rows, problem)
    try:
        both = _appended(problem, rows, spec)
    except CensoredCell as found:
        both = _appended(problem, rows, with_limits(spec, found))
    except UnseenLabel as unseen:
        if isinstance(problem.sample.source, SummaryOnly) or not binding.can_grow(spec):
            raise UnseenLabel(f"{unseen} To add a label here, fit the old and new rows together.") from None
        both = _appended(problem, rows, spec.as_asked)
    if moved := with_peak_grid(both):
        both = _appended(problem, rows, moved)
    require_same_spellings(problem.sample, both.sample)
    return both


def require_same_spellings(old: Sample, both: Sample) -> None:
    """Refuse a new group or level that looks like an old one, spelt otherwise."""
    if old.keys is not None and both.keys is not None and len(both.keys) > len(old.keys):
        for (name, known), column in zip(old.keys.columns.items(), both.keys.columns.values(), strict=True):
            refuse_respelt(name, known, column)
    if old.levels is not None and both.levels is not None:
        refuse_respelt(old.responses[0].name, old.levels, both.levels)


def _one_row_as_table(rows: Data, problem: Problem) -> Data:
    """A Series or a named tuple may be one row. Paths and collections stay as they are, to be streamed."""
    may_be_one_row = hasattr(rows, "index") and not isinstance(rows, str) and not cluster.is_collection(rows)
    return as_rows(rows, problem.names_read) if may_be_one_row else rows


def _appended(problem: Problem, rows: Data, spec: Specification) -> Problem:
    """Choose the way by where the rows are. `spec` names the columns of both the old and the new."""
    source = problem.sample.source
    if source.is_in_memory and not cluster.is_collection(rows):
        return _appended_in_memory(problem, rows, spec)
    data, _ = opened(rows, Selection())
    table = data if is_streamed(data) else _under_our_names(as_table(data), spec)
    if isinstance(source, SummaryOnly):
        return _appended_to_summary(problem, table, spec)
    return _appended_in_blocks(problem, table, spec)


def _appended_in_memory(problem: Problem, rows: Data, spec: Specification) -> Problem:
    sample = problem.sample
    reread = sample.source.numbered(sample)  # grouped rows are a copy, which misses changes
    if not all(np.array_equal(column, reread[name], equal_nan=True) for name, column in sample.rows.columns.items()):
        raise DataError(CHANGED)
    table = _stacked(problem, rows)
    both = pose_in_memory(table, spec, _knots(problem))
    both.sample.check(spec.family.name, gaps=spec.selection.missing == "use")  # while rows can be located
    if both.covariates:
        both.covariates.evaluator.check()
    table.let_go()
    return both


def _appended_to_summary(problem: Problem, table: Table | Streamable, spec: Specification) -> Problem:
    old = digest_of(problem)
    if not old.is_sufficient:
        what = "this regression" if spec.formulas else f"{spec.family.name} with these arguments"
        raise RowsNeeded(
            f"A saved model does not hold its rows, and no few statistics are sufficient for {what}. "
            "So it cannot be updated exactly: fit the old and new rows together."
        )
    more = pose(table, spec)
    if not _has_first_limits(problem, more.spec):
        both, _ = merged(spec, [old, digest_of(more, like=old)])
        if both.is_sufficient:
            return Problem(spec, sample_from(both, spec))
    raise DataError("The saved statistics cannot take in these rows exactly: fit the old and new rows together.")


def _appended_in_blocks(problem: Problem, table: Table | Streamable, spec: Specification) -> Problem:
    """The old rows' first pass usually still holds, so only the new ones get one."""
    if isinstance(table, Columns):
        table = deepcopy(table)  # its owner may reuse it
    names = columns_in_use(table, spec) or []
    new = _as_blocks(table, names)
    passes = problem.sample.source.passes()
    stream = passes if isinstance(passes, Stream) else None
    old = stream.blocks if stream else TableBlocks([Loaded(_stacked(problem))], header=new.header)
    both = TableBlocks(old.loaders + new.loaders, on_dask=old.on_dask or new.on_dask, header=old.header)
    if old.whole and new.whole:
        both.whole = partial(_all_rows, problem, table)

    has_new_labels = spec.awaits_labels
    spec = survey.with_mean_weights(both, bound_to_blocks(both, spec))
    # New rows change the mean of sampling weights, and may be the first with a cell such as "<0.5", or to show a grid.
    is_read_alike = spec.selection.weighting != "sampling" and not _has_first_limits(problem, spec)
    is_read_alike &= spec.selection.peak_grid == problem.spec.selection.peak_grid
    before = stream.survey if stream and is_read_alike and not has_new_labels else survey.surveyed(old, spec)
    added = survey.surveyed(new, spec)
    assert before.subsample is not None and added.subsample is not None
    added = added._replace(subsample=_typed_like(added.subsample, before.subsample))
    together = survey.merged(survey.for_blocks(spec), [before, added])
    return survey.problem_of(together, both, spec, len(names), _knots(problem))


def _as_blocks(data: Table | Streamable, names: list[Label]) -> TableBlocks:
    """Return the data in blocks. If it fits in memory, it is one."""
    blocks = blocks_of(data, names) if is_streamed(data) else None
    if blocks is not None:
        return blocks
    table = as_table(data)
    return TableBlocks([Loaded(table)], header=cast(Header, table), whole=Loaded(table))  # files and Columns are both


def _all_rows(problem: Problem, more: Data) -> Stacked:
    return _stacked(problem.whole, more)


def _typed_like(added: Rows, before: Rows) -> Rows:
    """Return the new rows' subsample, with the labels that it carries in the types of the old."""
    differing = before.columns.keys() ^ added.columns.keys()
    if differing:
        name = next(iter(differing)).partition(" ")[2]
        raise DataError(f"Column {name!r} holds numbers in one table and text in the other. Give it one type.")
    labels = subsample.carried_columns(added, subsample.LABEL)
    return added.replacing(**{name: as_like(column, before[name]) for name, column in labels.items()})


def _has_first_limits(problem: Problem, spec: Specification) -> bool:
    """Return whether the new rows have cells such as "<0.5", and the old ones had none."""
    return problem.spec.selection.upper is None and spec.selection.upper is not None


def _knots(problem: Problem) -> dict[str, object]:
    """Return what an update keeps of all that the formulas have learnt. Levels may grow."""
    learnt = problem.covariates.predictors.learnt if problem.covariates else {}
    return {key: value for key, value in learnt.items() if not key.endswith(LEVELS)}


def _under_our_names(table: Table, spec: Specification) -> Table:
    """Return the table, with its columns given the fit's names if they have none of their own."""
    if spec.formulas:
        return table
    names = dict.fromkeys(columns_named(spec.selection, table) or ())
    places = in_place_of(list(names), table)
    if places is None:
        return table
    columns = {name: table.numbers(at) if table.is_numeric(at) else spelt_out(table, at) for name, at in places.items()}
    return Columns(columns, len(table))


def _stacked(problem: Problem, more: Data = None) -> Stacked:
    """Return the columns in use, under the names of `by_name`, followed by those of `more` rows."""
    spec, sample, named = problem.spec, problem.sample, by_name(problem)
    responses = [] if named.y is None else sample.responses
    old = {each.name: each for each in (*responses, *sample.by)}
    compared = event_columns(spec.selection, sample.table)
    old |= {name: Reference(sample.table, name) for name in compared}
    selection = replace(spec.selection, event=None) if compared else spec.selection
    for role, reference in selection.references(sample.table).items():
        name = cast("Label", named.by_role[role])
        if not (may_be_number(role) and isinstance(name, Real)):
            old[name] = reference
    if problem.covariates:
        response = response_of(spec.formulas)
        in_formulas = [*problem.covariates.predictors.names, *(response.names if response else ())]
        for name in columns_among(in_formulas, sample.table):
            old[name] = Reference(sample.table, sample.table.find(name))
    return Stacked(old, as_table({name: np.zeros(0) for name in old} if more is None else more))
