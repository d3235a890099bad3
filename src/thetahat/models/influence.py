"""Subsamples of a regression that favour the rows in which its log-likelihood is furthest from a quadratic.

A surrogate needs a subsample only for that remainder. Most of it comes from few rows: those of rare levels, of extreme
covariates and of large exposures.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.layout import each_block

if TYPE_CHECKING:
    from thetahat.data.censoring import Part
    from thetahat.data.rows import Rows
    from thetahat.models.regression import RegressionModel
    from thetahat.typing import Floats, Ints

SMALLEST, LEAST_SAVING = 2048, 3  # rows in a subsample, and how many times as many the group must have
EVEN_SHARE = 0.25  # of a subsample that is spread evenly, since a few points may miss a row's remainder
BLOCK = 2**14


def subsamples(model: RegressionModel, group: int, centre: Floats, around: Floats) -> Iterator[RegressionModel]:
    """Yield models of ever more of one group's rows, for use as far from `centre` as the points `around` it are."""
    total = int(model.sample.rows.sizes[group])
    if model.reads_blocks or total < LEAST_SAVING * SMALLEST:
        return
    remainders = [_remainders(model, part, group, centre, around) for part in model.parts]
    sizes = [abs(each).mean(axis=0) for each in remainders]
    whole = sum(each.sum() for each in sizes)
    if not 0 < whole < np.inf:
        return
    shares = [EVEN_SHARE / total + (1 - EVEN_SHARE) * each / whole for each in sizes]
    orders = [_alike_together(each / share) for each, share in zip(remainders, shares, strict=True)]
    size = SMALLEST
    while LEAST_SAVING * size <= total:
        parts = [
            part._replace(rows=_chosen(part.rows, group, size * share, order))
            for part, share, order in zip(model.parts, shares, orders, strict=True)
        ]
        yield model.with_parts(model.sample, parts)
        size *= 2


def _remainders(model: RegressionModel, part: Part, group: int, centre: Floats, around: Floats) -> Floats:
    """Return the errors of the trapezoid rule from the centre, as (points, rows). They are 0 for a quadratic."""
    points, q = np.vstack([centre, around])[:, None], len(model.offsets)
    jets_at = [model.row_jets(part.rows, model.row_jet(part), point) for point in points]
    found = [np.empty((len(around), 0))]
    for block in each_block(part.rows, np.array([group]), BLOCK):
        etas = np.array([model.layout.etas(block, point) for point in points])
        jets = np.array([each(block, at, len(part.rows))[: 1 + q] for each, at in zip(jets_at, etas, strict=True)])
        trapezoids = ((jets[1:, 1:] + jets[0, 1:]) * (etas[1:] - etas[0])).sum(axis=1) / 2
        found.append(jets[1:, 0] - jets[0, 0] - trapezoids)
    return np.hstack(found)


def _alike_together(terms: Floats) -> Ints:
    """Return the order of the rows along the first principal component of their terms, which are (points, rows)."""
    return np.argsort(np.linalg.eigh(terms @ terms.T).eigenvectors[:, -1] @ terms)


def _chosen(rows: Rows, group: int, chances: Floats, order: Ints) -> Rows:
    """Return a systematic sample of the group's rows, weighted to stand for all. A chance over 1 is a certainty."""
    chances = np.minimum(chances, 1)
    places = np.sort(order[np.diff(np.floor(0.5 + np.cumsum(chances[order])), prepend=0) > 0])
    index = rows.starts[group] + places
    chosen = rows.take(index, np.searchsorted(index, rows.starts))
    return chosen.replacing(w=chosen.columns.get("w", 1) / chances[places])
