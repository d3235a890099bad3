"""Poses a problem in memory or in blocks, as its data asks."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from thetahat.data import cluster, misreadings
from thetahat.data.blocks import File, Loaded, TableBlocks
from thetahat.data.cluster import Collection, OnCluster
from thetahat.data.columns import is_listing
from thetahat.data.memory import Columns, as_table
from thetahat.data.peaks import grid_of_peaks
from thetahat.data.table import data_columns
from thetahat.errors import CensoredCell, DataError
from thetahat.models.formulas import predictors
from thetahat.models.formulas.factors import columns_among, stateful_calls
from thetahat.models.problem import Problem, pose_in_memory
from thetahat.models.selecting import columns_named
from thetahat.models.specification import Specification, with_limits
from thetahat.models.streaming import subsample, survey
from thetahat.models.streaming.labelling import bound_to_blocks

if TYPE_CHECKING:
    from thetahat.data.selection import Selection
    from thetahat.data.table import Table
    from thetahat.typing import Data, Label

MOST_CELLS = 8_000_000  # of the columns in use; a file with more is streamed

Streamable: TypeAlias = File | Collection | OnCluster


def pose(data: Data, spec: Specification) -> Problem:
    """Return the problem of any data. Dask collections and large files stay where they are, and are read in blocks."""
    if not isinstance(data, np.ndarray):  # the quickest fits have no time to look further
        if not spec.formulas and cluster.is_collection(data):
            _refuse_unused_collection(data, spec.selection)
        data, selection = opened(data, spec.selection)
        if selection is not spec.selection:
            spec = replace(spec, selection=selection)
    try:
        problem = _posed(data, spec)
    except CensoredCell as found:  # reading again costs ordinary data nothing, and has every block agree
        problem = _posed(data, with_limits(spec, found))
    if moved := with_peak_grid(problem):
        problem = _posed(data, moved)
    if spec.family.not_for_binary:
        misreadings.refuse_binary(problem.sample, spec.family)
    return problem


def with_peak_grid(problem: Problem) -> Specification | None:
    """Return the specification that moves the thresholds off rounded values, if the rows must be read again by it."""
    spec = problem.spec
    if spec.selection.threshold is None or spec.selection.peak_grid is not None:
        return None
    grid = grid_of_peaks(problem.sample.subsample.rows)
    return None if grid is None else replace(spec, selection=replace(spec.selection, peak_grid=grid))


def _posed(data: Data, spec: Specification) -> Problem:
    if isinstance(data, np.ndarray) or not is_streamed(data):
        return pose_in_memory(data, spec)
    names = columns_in_use(data, spec)
    if names and isinstance(data, Collection) and data.is_small:
        return pose_in_memory(data.gathered(names), spec)
    blocks = blocks_of(data, names) if names else None
    if not names or blocks is None:
        return pose_in_memory(data, spec)
    spec = survey.with_mean_weights(blocks, bound_to_blocks(blocks, spec))
    found = survey.surveyed(blocks, spec)
    if isinstance(data, Collection) and found.length <= subsample.SUBSAMPLE:
        data.is_small = True  # the subsample is all of it
        return pose_in_memory(data.gathered(names), spec)
    return survey.problem_of(found, blocks, spec, len(names))


def opened(data: Data, selection: Selection) -> tuple[Data, Selection]:
    """Return a path as a file, and a Dask collection as columns that the selection names. Other data is unchanged."""
    if isinstance(data, str | os.PathLike):
        return as_table(data), selection
    if cluster.is_collection(data):
        return cluster.opened(data, selection)
    return data, selection


def _refuse_unused_collection(data: Data, selection: Selection) -> None:
    """Do as `misreadings.refuse_unused_data` does, but by name alone: the values are not at hand."""
    y = selection.y
    if hasattr(y, "shape") and not is_listing(y) and misreadings.names_no_column(selection):
        names = Collection(data).names
        labels = getattr(y, "columns", [getattr(y, "name", None)])
        if y is not data and not any(label in names for label in labels):
            raise DataError(misreadings.UNUSED)


def is_streamed(data: Data) -> TypeGuard[Streamable]:
    """Return whether the data is read in blocks; for a file, whether it would be with all its columns in use."""
    if _is_file(data):
        return data.cells(data.names) > MOST_CELLS
    return isinstance(data, Collection | OnCluster)


def _is_file(data: Data) -> TypeGuard[File]:
    return hasattr(type(data), "cells")  # of the type, since a data frame may have a column of that name


def blocks_of(data: Streamable, names: list[Label]) -> TableBlocks | None:
    """Return these columns in blocks, or None if they are a file's and few enough to be read whole."""
    if isinstance(data, Collection):
        return data.blocks(names)
    if isinstance(data, OnCluster):
        return TableBlocks(data.file.blocks(names), on_dask=True, header=data.file)
    if data.cells(names) > MOST_CELLS:
        return TableBlocks(data.blocks(names), header=data, whole=Loaded(data))
    return None


def columns_in_use(data: Table | Streamable, spec: Specification) -> list[Label] | None:
    """Return the columns that the specification names, or None if it needs the whole table in memory."""
    table = names_of(data)
    response = predictors.response_of(spec.formulas)
    named = columns_named(spec.selection, table)
    if named is None or (response and stateful_calls(response)):
        if isinstance(data, Collection | OnCluster):
            raise DataError("On Dask, name each column, and write a response that learns nothing from the data.")
        return None
    used = [table.find(name) for name in (*named, *columns_among(response.names if response else [], table))]
    if spec.formulas:
        formulas = predictors.predictors(spec.formulas, spec.start, table, set(used))
        used += [table.find(name) for name in columns_among(formulas.names, table)]
    elif spec.selection.y is None:
        used += data_columns(table)
    return list(dict.fromkeys(used))


def names_of(data: Table | Streamable) -> Table:
    """Return a table with the data's columns, in which names can be looked up. It may have no rows."""
    if isinstance(data, Collection):
        return Columns(dict.fromkeys(data.names, np.empty(0)), 0)
    return data.file if isinstance(data, OnCluster) else data
