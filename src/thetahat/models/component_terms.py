"""Each component's part in each row's likelihood, for a mixture of one number, and the totals that follow from it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.mixtures.univariate import UnivariateMixture
from thetahat.kernels import math as m
from thetahat.kernels.kernel import Kernel, kernel_of
from thetahat.models import terms
from thetahat.models.blockwise import over_rows
from thetahat.models.layout import Block, each_block

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.models.coordinates import Coordinates
    from thetahat.models.likelihood import Likelihood
    from thetahat.typing import Floats, Ints

BLOCK = 32_768  # rows at a time, so that no array has all the rows for every component


def log_terms(model: Likelihood, rows: Rows, kind: str, points: Floats, groups: Ints) -> Iterator[tuple[Block, Floats]]:
    """Yield blocks of the rows of each point's group, each with its log weights and log probabilities.

    Those are (2, components, rows). `kind` says what is known of the rows' values, as in a `Part`.
    """
    kernel = _kernel(model.coordinates, kind, model.column_names(rows))
    for block in each_block(rows, groups, BLOCK):
        at, data = model.at_rows(rows, block, points)
        values = kernel.values([*at.T, *data.values()], np.empty(0))
        yield block, np.where(np.isnan(values), -np.inf, values).reshape(2, -1, block.length)


@cache
def _kernel(coordinates: Coordinates, kind: str, columns: tuple[str, ...]) -> Kernel:
    family = coordinates.family
    assert isinstance(family, UnivariateMixture)
    params = dict(zip(family.params, coordinates.params, strict=True))
    outputs = [m.log(params[name]) for name in family.shares]
    for j in range(len(family.components)):
        outputs.append(terms.log_probability(family.alone(j), kind, coordinates.params, columns))
    return kernel_of(tuple(outputs), (*coordinates.columns, *columns), (), coordinates.absorbing)


def log_total(joint: Floats) -> Floats:
    """Return log Σ exp over the first axis."""
    greatest = joint.max(axis=0)
    return greatest + np.log(np.exp(joint - np.where(greatest > -np.inf, greatest, 0)).sum(axis=0))


@over_rows
def component_totals(model: Likelihood, points: Floats, groups: Ints) -> Floats:
    """Return the weighted sums over the rows that show whether a component has collapsed, as (6, points, components).

    They are of: the membership; minus the log of the other components' membership; the membership in rows whose
    value is bounded on both sides; that times the component's log density there; the membership in truncation
    windows; and that times the component's log probability of them.
    """
    totals = np.zeros((6, len(points), len(model.family.shares)))
    for kind, rows, sign in model.sample.parts:
        for block, (log_weights, log_probabilities) in log_terms(model, rows, kind, points, groups):
            joint = log_weights + log_probabilities
            memberships = np.nan_to_num(np.exp(joint - log_total(joint)))
            weights = rows["w"][block.rows] if "w" in rows.columns else 1.0
            masses = memberships * weights
            if sign < 0:
                totals[4, block.problems] += block.sum(masses.T)
                totals[5, block.problems] += block.sum(np.where(masses > 0, masses * log_probabilities, 0).T)
                continue
            each = [masses, -np.log(np.maximum(1 - memberships, 1e-16)) * weights]
            if kind in ("exact", "between"):
                log_densities = log_probabilities + _log_stretch(model, rows, kind, block)
                each += [masses, np.where(masses > 0, masses * log_densities, 0)]
            for total, values in zip(totals, each, strict=False):
                total[block.problems] += block.sum(values.T)
    return totals


def _log_stretch(model: Likelihood, rows: Rows, kind: str, block: Block) -> Floats | float:
    """Return what turns a row's log probability into a log density. For positive values it is that of log x.

    On that scale a component of early failures is as wide as one of wear-out.
    """
    low = rows["x"][block.rows].astype(float)
    high = rows["end"][block.rows].astype(float) if kind == "between" else low
    stretch = -np.log(high - low) if kind == "between" else 0.0
    support = model.family.support
    if support.low == 0 and support.high == np.inf:
        return stretch + np.log(np.where(high > 0, (low + high) / 2, 1))
    return stretch
