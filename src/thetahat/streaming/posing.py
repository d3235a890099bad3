"""Poses a problem in memory or as a stream, as its data asks, and adds rows to either kind."""

from __future__ import annotations

import os
from collections.abc import Hashable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from thetahat import problem as problems
from thetahat.data.labels import as_like
from thetahat.data.memory import Columns, as_table
from thetahat.data.selection import Selection
from thetahat.data.stacked import in_place_of
from thetahat.errors import DataError, RowsNeeded
from thetahat.formulas import predictors
from thetahat.formulas.factors import columns_among, stateful_calls
from thetahat.problem import Problem
from thetahat.request import Request
from thetahat.streaming import cluster, subsample, survey
from thetahat.streaming.blocks import Blocks, of_file
from thetahat.streaming.digest import digest_of, merged, problem_from

MOST_CELLS = 8_000_000  # of the columns in use; a file with more is streamed


def pose(data: Any, asked: Request) -> Problem:
    if isinstance(data, np.ndarray):  # the quickest fits have no time for the rest
        return problems.pose(data, asked)
    data, asked = opened(data, asked)
    names = _in_use(data, asked) if is_streamed(data) else None
    source = names and _source(data, names)
    if not source or not names:
        return problems.pose(data, asked)
    if isinstance(data, cluster.Collection) and data.is_small:
        return problems.pose(data.gathered(names), asked)
    found = survey.surveyed(source, asked)
    if isinstance(data, cluster.Collection) and found.length <= subsample.SUBSAMPLE:
        data.is_small = True  # the subsample is all of it
        return problems.pose(data.gathered(names), asked)
    return survey.problem_of(found, source, asked, len(names))


def opened(data: Any, asked: Any) -> tuple[Any, Any]:
    """A path as a file, and a Dask collection as its columns. `asked` is a `Request` or only its `Selection`."""
    if isinstance(data, str | os.PathLike):
        return as_table(data), asked
    if not cluster.is_collection(data):
        return data, asked
    table, selection = cluster.opened(data, getattr(asked, "selection", asked))
    return table, selection if isinstance(asked, Selection) else replace(asked, selection=selection)


def is_streamed(data: Any) -> bool:
    """For a file, whether it would be with all its columns in use."""
    is_large = hasattr(type(data), "cells") and data.cells(data.names) > MOST_CELLS
    return is_large or isinstance(data, cluster.Collection | cluster.OnCluster)


def _source(data: Any, names: list[Hashable]) -> Blocks | None:
    if isinstance(data, cluster.Collection):
        return data.source(names)
    if isinstance(data, cluster.OnCluster):
        return Blocks(data.file, data.blocks(names), on_dask=True)
    return of_file(data, names) if data.cells(names) > MOST_CELLS else None


def _in_use(table: Any, asked: Request) -> list[Hashable] | None:
    """The columns that the request names. None if it needs the whole table in memory."""
    selection, response = asked.selection, predictors.response_of(asked.formulas)
    named = selection.named_columns()
    if named is None or (response and stateful_calls(response)):
        if isinstance(table, cluster.Collection | cluster.OnCluster):
            raise DataError("On Dask, name each column, and write a response that learns nothing from the data.")
        return None
    used = [table.find(name) for name in (*named, *columns_among(response.names if response else [], table))]
    if asked.formulas:
        found = predictors.predictors(asked.formulas, asked.start, table, set(used))
        used += map(table.find, columns_among(found.names, table))
    elif selection.y is None:
        used = table.names
    return list(dict.fromkeys(used))


def extended(problem: Problem, rows: Any) -> Problem:
    """The same request, of the old rows and then the new."""
    sample, elsewhere = problem.sample, problem.sample.elsewhere
    if elsewhere is None and not cluster.is_collection(rows):
        return problems.extended(problem, rows)
    asked = replace(problem.asked, selection=problems.by_name(problem))
    table = _renamed(opened(rows, Selection())[0], asked)
    if elsewhere and elsewhere.stream is None:
        return _from_statistics(problem, table, asked)
    stream, table = elsewhere and elsewhere.stream, table if is_streamed(table) else as_table(table)
    table = deepcopy(table) if isinstance(table, Columns) else table  # its owner may reuse it
    names = _in_use(table, asked) or []
    new = (is_streamed(table) and _source(table, names)) or Blocks(table, [partial(_same, table)], lambda: table)
    old = stream.source if stream else Blocks(table, [partial(_same, problems.as_named(problem))])
    source = Blocks(old.header, old.loaders + new.loaders, on_dask=old.on_dask or new.on_dask)
    surveys = [stream.survey if stream else survey.surveyed(old, asked), survey.surveyed(new, asked)]
    before, added = surveys[0].near, surveys[1].near
    assert before is not None and added is not None
    if before.columns.keys() != added.columns.keys():
        name = next(iter(before.columns.keys() ^ added.columns.keys())).partition(" ")[2]
        raise DataError(f"Column {name!r} holds numbers in one table and text in the other. Give it one type.")
    labels = {name: as_like(added[name], before[name]) for name in added.columns if name.startswith("label ")}
    surveys[1] = surveys[1]._replace(near=added.replacing(**labels))
    learnt = problems.knots_of(problem) if sample.elsewhere or problem.covariates else None
    return survey.problem_of(survey.merged(survey.bare(asked), surveys), source, asked, len(names), learnt)


def _same(table: Any) -> Any:
    return table


def _renamed(rows: Any, asked: Request) -> Any:
    if is_streamed(rows) or asked.formulas:
        return rows
    table = as_table(rows)
    places = in_place_of([*dict.fromkeys(asked.selection.named_columns() or ())], table)
    return (
        table
        if places is None
        else Columns(
            {ours: table.numbers(at) if table.is_numeric(at) else _spelt(table, at) for ours, at in places.items()},
            len(table),
        )
    )


def _spelt(table: Any, name: Hashable) -> np.ndarray:
    codes, levels = table.labels(name)
    return np.array([*levels.tolist(), None], object)[codes]


def _from_statistics(problem: Problem, table: Any, asked: Request) -> Problem:
    old = digest_of(problem)
    if not old.is_sufficient:
        what = "this regression" if asked.formulas else f"{asked.family.name} with these arguments"
        raise RowsNeeded(
            f"A saved model does not hold its rows, and no few statistics are sufficient for {what}. "
            "So it cannot be updated exactly: fit the old and new rows together."
        )
    both = merged(asked, [old, digest_of(pose(table, asked), like=old)])[0]
    if not both.is_sufficient:
        raise DataError("The saved statistics cannot take in these rows exactly: fit the old and new rows together.")
    return problem_from(both, asked)
