"""Adds rows to a problem, wherever its own are: in memory, in blocks, or only in a saved digest."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from thetahat.data import cluster
from thetahat.data.blocks import Blocks
from thetahat.data.labels import as_like, refuse_respelt, spelt_out
from thetahat.data.memory import Columns, as_rows, as_table
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection
from thetahat.data.stacked import in_place_of
from thetahat.errors import CensoredCell, DataError, RowsNeeded
from thetahat.models import problem as problems
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification, with_limits
from thetahat.models.streaming import survey
from thetahat.models.streaming.digest import digest_of, merged, problem_from
from thetahat.models.streaming.posing import blocks_of, columns_in_use, is_streamed, opened, pose


def with_more_rows(problem: Problem, rows: Any) -> Problem:
    """The same request, of the old rows and then the new."""
    spec = replace(problem.spec, selection=problems.by_name(problem))
    rows = _one_row_as_table(rows, problem)
    try:
        both = _extended(problem, rows, spec)
    except CensoredCell as found:
        both = _extended(problem, rows, with_limits(spec, found))
    require_same_spellings(problem.sample, both.sample)
    return both


extended = with_more_rows  # OLD


def _one_row_as_table(rows: Any, problem: Problem) -> Any:
    """A Series or a named tuple may be one row. Paths and collections stay as they are, to be streamed."""
    may_be_one_row = hasattr(rows, "index") and not isinstance(rows, str) and not cluster.is_collection(rows)
    return as_rows(rows, problem.names_read) if may_be_one_row else rows


def require_same_spellings(old: Sample, both: Sample) -> None:
    if old.keys is not None and both.keys is not None and len(both.keys) > len(old.keys):
        for (name, known), column in zip(old.keys.columns.items(), both.keys.columns.values(), strict=True):
            refuse_respelt(name, known, column)
    if old.levels is not None and both.levels is not None:
        refuse_respelt(old.responses[0].name, old.levels, both.levels)


def _extended(problem: Problem, rows: Any, spec: Specification) -> Problem:
    elsewhere = problem.sample.elsewhere
    if elsewhere is None and not cluster.is_collection(rows):
        return problems.append_in_memory(problem, rows, spec)
    table = _renamed(opened(rows, Selection())[0], spec)
    is_saved = elsewhere is not None and elsewhere.stream is None
    return (_from_statistics if is_saved else _streamed_together)(problem, table, spec)


def _streamed_together(problem: Problem, table: Any, spec: Specification) -> Problem:
    """The old rows' first pass still holds, so only the new ones get one."""
    elsewhere = problem.sample.elsewhere
    stream, table = elsewhere and elsewhere.stream, table if is_streamed(table) else as_table(table)
    table = deepcopy(table) if isinstance(table, Columns) else table  # its owner may reuse it
    names = columns_in_use(table, spec) or []
    new = (is_streamed(table) and blocks_of(table, names)) or Blocks(table, [partial(_same, table)], lambda: table)
    old = stream.source if stream else Blocks(table, [partial(_same, problems.as_named(problem))])
    source = Blocks(old.header, old.loaders + new.loaders, on_dask=old.on_dask or new.on_dask)
    source.whole = (lambda: problems.as_named(problem.whole, table)) if old.whole and new.whole else None
    spec = survey.with_mean_weights(source, spec)
    # New rows change the mean of sampling weights, and may be the first with a cell such as "<0.5".
    is_read_alike = spec.selection.weighting != "sampling" and not _has_first_limits(problem, spec)
    surveys = [stream.survey if stream and is_read_alike else survey.surveyed(old, spec), survey.surveyed(new, spec)]
    before, added = surveys[0].subsample, surveys[1].subsample
    assert before is not None and added is not None
    if before.columns.keys() != added.columns.keys():
        name = next(iter(before.columns.keys() ^ added.columns.keys())).partition(" ")[2]
        raise DataError(f"Column {name!r} holds numbers in one table and text in the other. Give it one type.")
    labels = {name: as_like(added[name], before[name]) for name in added.columns if name.startswith("label ")}
    surveys[1] = surveys[1]._replace(subsample=added.replacing(**labels))
    learnt = problems.knots_of(problem)
    return survey.problem_of(survey.merged(survey.bare(spec), surveys), source, spec, len(names), learnt)


def _has_first_limits(problem: Problem, spec: Specification) -> bool:
    return problem.spec.selection.upper is None and spec.selection.upper is not None


def _same(table: Any) -> Any:
    return table


def _renamed(rows: Any, spec: Specification) -> Any:
    if is_streamed(rows) or spec.formulas:
        return rows
    table = as_table(rows)
    places = in_place_of([*dict.fromkeys(problems.columns_named(spec.selection, table) or ())], table)
    return (
        table
        if places is None
        else Columns(
            {ours: table.numbers(at) if table.is_numeric(at) else spelt_out(table, at) for ours, at in places.items()},
            len(table),
        )
    )


def _from_statistics(problem: Problem, table: Any, spec: Specification) -> Problem:
    old = digest_of(problem)
    if not old.is_sufficient:
        what = "this regression" if spec.formulas else f"{spec.family.name} with these arguments"
        raise RowsNeeded(
            f"A saved model does not hold its rows, and no few statistics are sufficient for {what}. "
            "So it cannot be updated exactly: fit the old and new rows together."
        )
    more = pose(table, spec)
    both = None if _has_first_limits(problem, more.spec) else merged(spec, [old, digest_of(more, like=old)])[0]
    if both is None or not both.is_sufficient:
        raise DataError("The saved statistics cannot take in these rows exactly: fit the old and new rows together.")
    return problem_from(both, spec)
