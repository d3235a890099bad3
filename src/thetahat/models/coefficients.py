"""The (k, p) matrix of a regression's coefficients for p responses, and its entries as named parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from thetahat.models.formulas.design import Design
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints

CELLS = 2**22  # numbers at a time


def design_of(problem: Problem) -> Design:
    """Return the design that all the responses share."""
    assert problem.covariates is not None
    return problem.covariates.designs["mean"]


def names_of(problem: Problem) -> list[str]:
    """Return the coefficients' names, such as "mean[mpg]:wt", one response after another."""
    return [f"mean[{label}]:{term}" for label in problem.sample.labels for term in design_of(problem).names]


def places_of(problem: Problem) -> dict[str, tuple[int, int]]:
    """Return each coefficient's term and response, by its name."""
    k = len(design_of(problem).names)
    return {name: (place % k, place // k) for place, name in enumerate(names_of(problem))}


def by_name(problem: Problem, matrices: Floats) -> dict[str, Floats]:
    """Return the entries of (…, k, p) matrices by name, each as (…)."""
    entries = np.moveaxis(matrices, (-1, -2), (0, 1)).reshape(-1, *matrices.shape[:-2])
    return dict(zip(names_of(problem), np.ascontiguousarray(entries), strict=True))


def as_matrices(problem: Problem, params: Mapping[str, Floats]) -> Floats:
    """Undo `by_name`."""
    entries = np.stack([params[name] for name in names_of(problem)], axis=-1)
    return entries.reshape(*entries.shape[:-1], len(problem.sample.labels), -1).mT


def means(design: Design, matrices: Floats, groups: int | Ints, rows: Ints) -> Floats:
    """Return the mean responses at some rows of a table, as (…, rows, p). `matrices` is (groups, k, p)."""
    shape = np.broadcast_shapes(np.shape(groups), rows.shape)
    if np.ndim(groups) or design.sparse:
        each = [np.broadcast_to(design.times(matrix, groups, rows), shape) for matrix in np.moveaxis(matrices, -1, 0)]
        result = np.stack(each, axis=-1)
    else:
        chunks = np.array_split(rows, 1 + len(rows) * len(design.names) // CELLS)
        result = np.concatenate([design.dense(chunk).T @ matrices[groups] for chunk in chunks])
    return result if design.offset is None else result + design.offset[rows, None]


def leverages(design: Design, spread: Floats, groups: int | Ints, rows: Ints) -> Floats:
    """Return xᵀ·spread·spreadᵀ·x for each row's terms x: its mean's variance over a row's. `spread` is by group."""
    if len(spread) == 1:
        groups = 0
    cells = spread.shape[1] ** 2 if np.ndim(groups) else spread.shape[1]
    result = np.empty(len(rows))
    for chunk in np.array_split(np.arange(len(rows)), 1 + len(rows) * cells // CELLS):
        columns = design.dense(rows[chunk]).T
        if np.ndim(groups):
            whitened = (columns[:, None] @ spread[np.asarray(groups)[chunk]])[:, 0]
        else:
            whitened = columns @ spread[groups]
        result[chunk] = np.vecdot(whitened, whitened)
    return result


def one_if_same(groups: int | Ints) -> int | Ints:
    """Return the one group of all the rows if they have one, so that its matrices need not be repeated."""
    flat = np.ravel(groups)
    return int(flat[0]) if np.ndim(groups) == 1 and (flat == flat[0]).all() else groups
