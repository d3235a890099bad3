"""Applies the rule against collapsed components to the points of a mixture of one number."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.merging import alike
from thetahat.families.mixtures.collapse import NARROW, is_collapsed
from thetahat.models.component_terms import component_totals, log_terms, log_total
from thetahat.models.objective import hessian_entries
from thetahat.models.regression import RegressionModel

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.objective import Packed
    from thetahat.optimize.mixtures.places import Places
    from thetahat.typing import Bools, Floats, Ints

AMPLE = 50  # distinct rows of a pool
NEEDLE = 1e22  # curvature per row, of a component that is about 1e-11 as wide as the data


def is_needle(sums: Packed, size: int, n: Floats) -> Bools:
    """Return which points have a component so narrow that rounding decides whether any row lies in it.

    `has_collapsed` rounds in its own way, and may then see a component without rows.
    """
    return np.asarray(abs(hessian_entries(sums, size)).max(axis=1, initial=0) > NEEDLE * n)


def has_collapsed(
    model: Likelihood, pool: Likelihood, places: Places, points: Floats, groups: Ints, only_spikes: bool = False
) -> Bools:
    """Return which points have a collapsed component in the model's rows. The `pool` tells how many are distinct.

    `only_spikes` lets a narrow component pass if its only fault is to gain little, as a posterior's draws often do.
    """
    can_narrow = np.array([_can_narrow(places, j) for j in range(len(places.components))])
    if model.family.support.whole or not (can_narrow.any() and len(points)):
        return np.zeros(len(points), bool)
    is_suspect: Bools = np.ones(len(points), bool)
    if pool is not model:  # a pass over all the rows is spared where each component spans much of the pool
        is_suspect &= (_distinct_rows(pool, points, groups) < AMPLE).any(axis=1)
    if is_suspect.any():
        is_spurious = _spurious(model, pool, places, points[is_suspect], groups[is_suspect], only_spikes)
        is_suspect[is_suspect] = (is_spurious & can_narrow).any(axis=1)
    return is_suspect


def _spurious(
    model: Likelihood, pool: Likelihood, places: Places, points: Floats, groups: Ints, only_spikes: bool
) -> Bools:
    """Return `is_collapsed` for each component of each point."""
    memberships, loss, rows, log_density, windows, log_window = component_totals(model, points, groups)
    log_density = log_density - rows * log_window / np.maximum(windows, 1e-300)  # given that a row is seen at all
    n = model.n[groups, None]
    one_row = np.minimum(model.n / np.maximum(model.sample.rows.sizes, 1), 1)[groups, None]  # where weights are small
    gain = loss + n * np.log1p(-np.minimum(memberships / n, 1 - 1e-16))
    if only_spikes:
        gain[:] = np.inf

    # A component's width is the reciprocal of its typical density in its own rows.
    others_rows, others_log_density = (each @ (1 - np.eye(each.shape[1])) for each in (rows, log_density))
    width = np.exp(others_log_density / others_rows - log_density / rows)
    width[others_rows < one_row / 2] = np.inf  # the others lie among the censored rows, and have no width to compare
    distinct = np.full(rows.shape, np.inf)
    is_narrow = (width < NARROW).any(axis=1)
    if is_narrow.any():
        distinct[is_narrow] = _distinct_rows(pool, points[is_narrow], groups[is_narrow])

    free = np.array([_parameter_count(places, j) for j in range(len(places.components))])
    return is_collapsed(rows / one_row, distinct, width, gain / one_row, free, free, n / one_row)


def _parameter_count(places: Places, component: int) -> int:
    own = places.columns[component].items()
    return sum(len(span) for symbol, span in own if symbol.startswith(("eta ", "held ")))


def _can_narrow(places: Places, component: int) -> bool:
    """Return whether a component has a parameter of its own that can do more than shift it."""
    family = places.components.families[component]
    own = [symbol.partition(" ")[2] for symbol in places.columns[component] if symbol.startswith(("eta ", "held "))]
    domains = [(family.params | family.working)[name] for name in own]
    return any(domain.role != "location" or domain.corner in ("min", "max") for domain in domains)


def _distinct_rows(pool: Likelihood, points: Floats, groups: Ints) -> Floats:
    """Return each component's total membership, with each distinct row counted once at most."""
    totals = np.zeros((len(points), len(pool.family.shares)))
    one_row = np.minimum(pool.n / np.maximum(pool.sample.rows.sizes, 1), 1)[groups]
    for kind, part, sign in pool.sample.parts:
        if sign < 0 or kind not in ("exact", "between"):
            continue
        rows = _without_repeats(pool, part)
        for block, terms in log_terms(pool, rows, kind, points, groups):
            joint = terms.sum(axis=0)
            masses = np.nan_to_num(np.exp(joint - log_total(joint))) * rows["w"][block.rows] / one_row[block.owners]
            totals[block.problems] += block.sum(np.minimum(masses, 1).T)
    return totals


def _without_repeats(pool: Likelihood, rows: Rows) -> Rows:
    """Return one of each set of rows that agree in their values and covariates, with the weight of all."""
    telling = {name: column for name, column in rows.columns.items() if name in ("x", "end")}
    if isinstance(pool, RegressionModel):
        at = rows["row"].astype(np.intp)
        telling |= {name: column[at] for name, column in pool.covariates.columns.items()}
        for name, basis in pool.bases.items():  # one arbitrary combination of the columns tells their rows apart
            telling[name] = basis.design.times(np.sqrt(np.arange(2.0, basis.size + 2))[None], 0, at)
    codes, examples = alike(rows.replacing(**telling), list(telling))
    order = np.argsort(examples)
    kept = rows.take(examples[order], np.searchsorted(examples[order], rows.starts))
    return kept.replacing(w=np.bincount(codes, rows.weights)[order])
