"""Refuses random effects whose spreads no values of the response could tell apart.

Each spread adds a known matrix, times a parameter, to the covariance of the rows' linear predictors. The parameters
are identified if those matrices are linearly independent, which their inner products show without forming them.
"""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.families.matrices import scaled_eigh

if TYPE_CHECKING:
    from thetahat.models.formulas.design import Design
    from thetahat.models.formulas.grouped import Grouped
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints

FIRST_ROWS = 2048  # what these identify, all the rows do
DEPENDENT = 1e-11  # the least eigenvalue of inner products, scaled to a unit diagonal
MOST_SPANNING_CELLS = 2**22  # of the fixed columns, up to which they are searched for a factor's own


class _Block(NamedTuple):
    """Effects that are correlated with each other, at some rows."""

    title: str
    codes: Ints
    columns: Floats  # (rows, q)


def require_identified(problem: Problem) -> None:
    """Raise a `DataError` if a formula's random effects cannot be told from each other, or from the rest of it."""
    covariates = problem.covariates
    if covariates is None or not covariates.grouped:
        return
    rows = problem.sample.subsample.rows
    places = rows["row"] if "row" in rows.columns else np.arange(len(rows))
    is_frequency = problem.spec.selection.weighting in (None, "frequency") and "w" in rows.columns
    repeats = np.maximum(rows.weights, 1) if is_frequency else np.ones(len(rows))
    for param, design in covariates.designs.items():
        terms = [term for term in covariates.grouped if term.param == param]
        shrunk = [place for each in problem.penalties if each.param == param for place in each.places]
        for term in terms:
            _require_levels(term)
            _require_not_fixed(param, design, term, places, shrunk)
        if not terms:
            continue
        noise = _own_noise(problem, param)
        if not _confounded(terms, places[:FIRST_ROWS], repeats[:FIRST_ROWS], noise):
            continue
        covariates.evaluator.check()
        if titles := _confounded(terms, places, repeats, noise):
            raise DataError(_refusal(param, titles, noise))


def _require_levels(term: Grouped) -> None:
    if len(term.levels) < 2:
        raise DataError(f"{term.factor} has one level, and the spread of random effects needs at least two.")


def _require_not_fixed(param: str, design: Design, term: Grouped, places: Ints, shrunk: list[int]) -> None:
    """Refuse an effect that the columns which are not `shrunk` already give to every level, and so leave nothing."""
    if len(term.levels) > len(design.names) or len(places) * len(design.names) > MOST_SPANNING_CELLS:
        return
    places = places.astype(np.intp)
    fixed = np.delete(design.dense(places), shrunk, axis=0).T
    level_values = np.random.default_rng(0).normal(size=len(term.levels))
    mixes = term.dense(places) * level_values[term.codes[places], None]
    if not (np.isfinite(fixed).all() and np.isfinite(mixes).all()):
        return
    fixed /= np.maximum(abs(fixed).max(axis=0), 1e-300)
    residuals = mixes - fixed @ np.linalg.lstsq(fixed, mixes)[0]
    for name, residual, mix in zip(term.effects, residuals.T, mixes.T, strict=True):
        if abs(residual).max() < 1e-9 * abs(mix).max():
            raise DataError(
                f"The fixed terms of {param} already give each level of {term.factor} its own {name}, so "
                f"sd({name}|{term.factor}) is not identified. Drop those terms, or the random one."
            )


def _own_noise(problem: Problem, param: str) -> str | None:
    """Return the title of what an effect for each single row could not be told from, if there is such a thing."""
    spec = problem.spec
    family, selection = spec.family, spec.selection
    if family.is_binary or (family.known and np.all(problem.sample.subsample.rows[family.known[0]] <= 1)):
        return "the noise of an outcome of 0 or 1"
    centre, *others = family.params
    if family.gaussian is None or param != centre or selection.weighting == "precision":
        return None
    is_plain = spec.links[param] == "identity" and others[0] not in spec.fixed
    return f"the residual {others[0]}" if is_plain else None


def _confounded(terms: list[Grouped], places: Ints, repeats: Floats, noise: str | None) -> list[str]:
    """Return the titles of the blocks that these rows cannot tell apart, with the `noise` if it is among them."""
    places = places.astype(np.intp)
    blocks = [_block(term, block, places) for term in terms for block in _correlated_sets(term)]
    titles = [block.title for block in blocks for _ in range(len(_directions(block)))]
    products = np.block([[_inner_products(one, other, repeats) for other in blocks] for one in blocks])
    if noise is not None:
        traces = np.concatenate([_traces(block, repeats) for block in blocks])
        products = np.block([[products, traces[:, None]], [traces, repeats.sum()]])
        titles.append(noise)
    if not np.isfinite(products).all():
        return titles
    _, eigenvalues, axes = scaled_eigh(products)
    is_involved = abs(axes[:, eigenvalues < DEPENDENT]).max(axis=1, initial=0) > 1e-3
    return list(dict.fromkeys(title for title, involved in zip(titles, is_involved, strict=True) if involved))


def _correlated_sets(term: Grouped) -> list[list[int]]:
    places = list(range(len(term.effects)))
    return [places] if term.is_correlated else [[place] for place in places]


def _block(term: Grouped, block: list[int], places: Ints) -> _Block:
    """Return a block with orthonormal columns, so that no origin or unit matters. A redundant column becomes 0."""
    columns = term.dense(places)[:, block]
    columns = np.nan_to_num(columns / np.maximum(abs(columns).max(axis=0), 1e-300))
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    title = f"({' + '.join(term.effects[at] for at in block)} | {term.factor})"
    return _Block(title, term.codes[places], axes * (lengths > 1e-12 * lengths[0]))


def _directions(block: _Block) -> Floats:
    """Return a basis of the symmetric matrices that a block's covariance is made of, as (count, q, q)."""
    unit = np.eye(block.columns.shape[1])
    pairs = combinations_with_replacement(unit, 2)
    return np.array([np.outer(one, other) + np.outer(other, one) for one, other in pairs])


def _inner_products(one: _Block, other: _Block, repeats: Floats) -> Floats:
    """Return tr(ZGZᵀ · YHYᵀ) for each direction G of one block and H of the other, whose designs are Z and Y."""
    _, cells = np.unique(one.codes.astype(np.int64) * (other.codes.max() + 1) + other.codes, return_inverse=True)
    crossed = np.array([[np.bincount(cells, repeats * z * y) for y in other.columns.T] for z in one.columns.T])
    fourth = np.tensordot(crossed, crossed, (2, 2))
    return np.tensordot(np.tensordot(_directions(one), fourth, ((1, 2), (0, 2))), _directions(other), ((1, 2), (1, 2)))


def _traces(block: _Block, repeats: Floats) -> Floats:
    """Return the inner product of each of a block's directions with the identity matrix."""
    return np.tensordot(_directions(block), (block.columns.T * repeats) @ block.columns)


def _refusal(param: str, titles: list[str], noise: str | None) -> str:
    if len(titles) == 1:
        return (
            f"The spreads of {titles[0]} in {param} are not identified: its columns are collinear, or vary too little "
            "within the levels. Give a random slope only to what changes within a level."
        )
    listed = f"{', '.join(titles[:-1])} and {titles[-1]}"
    if noise in titles:
        return f"In {param}, {listed} cannot be told apart: each level needs more rows than it has effects."
    return f"In {param}, {listed} cannot be told apart, since they group the rows alike. Drop one of them."
