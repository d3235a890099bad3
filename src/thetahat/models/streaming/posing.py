"""Poses a problem in memory or as a stream, as its data asks."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.data import cluster, misreadings
from thetahat.data.blocks import Blocks, of_file
from thetahat.data.columns import is_listing
from thetahat.data.memory import as_table
from thetahat.data.selection import Selection
from thetahat.data.table import data_columns
from thetahat.errors import CensoredCell, DataError
from thetahat.models import problem as problems
from thetahat.models.formulas import predictors
from thetahat.models.formulas.factors import columns_among, stateful_calls
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification, with_limits
from thetahat.models.streaming import subsample, survey

MOST_CELLS = 8_000_000  # of the columns in use; a file with more is streamed


def pose(data: Any, spec: Specification) -> Problem:
    if not isinstance(data, np.ndarray):
        data, spec = opened(data, spec)
    try:
        problem = _posed(data, spec)
    except CensoredCell as found:  # reading again costs ordinary data nothing, and has every block agree
        problem = _posed(data, with_limits(spec, found))
    if getattr(spec.family, "not_for_binary", ""):
        misreadings.refuse_binary(problem.sample, spec.family)
    return problem


def _posed(data: Any, spec: Specification) -> Problem:
    if isinstance(data, np.ndarray):  # the quickest fits have no time for the rest
        return problems.pose_in_memory(data, spec)
    names = columns_in_use(data, spec) if is_streamed(data) else None
    if names and isinstance(data, cluster.Collection) and data.is_small:
        return problems.pose_in_memory(data.gathered(names), spec)
    if not names or (source := blocks_of(data, names)) is None:
        return problems.pose_in_memory(data, spec)
    spec = survey.with_mean_weights(source, spec)
    found = survey.surveyed(source, spec)
    if isinstance(data, cluster.Collection) and found.length <= subsample.SUBSAMPLE:
        data.is_small = True  # the subsample is all of it
        return problems.pose_in_memory(data.gathered(names), spec)
    return survey.problem_of(found, source, spec, len(names))


def opened(data: Any, spec: Any) -> tuple[Any, Any]:
    """A path as a file, and a Dask collection as its columns. `spec` is a `Specification` or only its `Selection`."""
    if isinstance(data, str | os.PathLike):
        return as_table(data), spec
    if not cluster.is_collection(data):
        return data, spec
    if isinstance(spec, Specification) and not spec.formulas:
        _refuse_unused_collection(data, spec.selection)
    table, selection = cluster.opened(data, getattr(spec, "selection", spec))
    return table, selection if isinstance(spec, Selection) else replace(spec, selection=selection)


def _refuse_unused_collection(data: Any, selection: Selection) -> None:
    """As `misreadings.refuse_unused_data`, but by name alone: the values are not at hand."""
    y = selection.y
    if hasattr(y, "shape") and not is_listing(y) and misreadings.names_no_column(selection):
        names = cluster.Collection(data).names
        labels = getattr(y, "columns", [getattr(y, "name", None)])
        if y is not data and not any(label in names for label in labels):
            raise DataError(misreadings.UNUSED)


def is_streamed(data: Any) -> bool:
    """For a file, whether it would be with all its columns in use."""
    is_large = hasattr(type(data), "cells") and data.cells(data.names) > MOST_CELLS
    return is_large or isinstance(data, cluster.Collection | cluster.OnCluster)


def blocks_of(data: Any, names: list[Hashable]) -> Blocks | None:
    if isinstance(data, cluster.Collection):
        return data.source(names)
    if isinstance(data, cluster.OnCluster):
        return Blocks(data.file, data.blocks(names), on_dask=True)
    return of_file(data, names) if data.cells(names) > MOST_CELLS else None


def columns_in_use(table: Any, spec: Specification) -> list[Hashable] | None:
    """The columns that the request names. None if it needs the whole table in memory."""
    selection, response = spec.selection, predictors.response_of(spec.formulas)
    named = problems.columns_named(selection, table)
    if named is None or (response and stateful_calls(response)):
        if isinstance(table, cluster.Collection | cluster.OnCluster):
            raise DataError("On Dask, name each column, and write a response that learns nothing from the data.")
        return None
    used = [table.find(name) for name in (*named, *columns_among(response.names if response else [], table))]
    if spec.formulas:
        found = predictors.predictors(spec.formulas, spec.start, table, set(used))
        used += map(table.find, columns_among(found.names, table))
    elif selection.y is None:
        used += data_columns(table)
    return list(dict.fromkeys(used))
