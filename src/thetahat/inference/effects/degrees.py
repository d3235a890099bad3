"""Satterthwaite's (1946) degrees of freedom, for any linear function of a marginal fit's parameters.

A term's covariance R·Rᵀ is varied as R·(1 + Σ δᵢEᵢ)·Rᵀ, for a basis Eᵢ of the matrices that it may be, and one more δ
scales all variances together if the family has a dispersion. The expected information in δ, its score, and the slopes
of the coefficients' covariance then follow from the posterior covariance of the standard normal effects alone. They
are exact for a Gaussian response, and for any other they are those of its linearisation at the modes.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.families.matrices import scaled_eigh
from thetahat.inference.intervals.wald import NORMAL_DF
from thetahat.models.effects import precision
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.effects.rows import Summary
    from thetahat.models.marginal.results import LevelEffects

MOST_JOINT = 800  # effects of several terms, whose joint covariance is written out
FEWEST_DF = 0.1


class Reference(NamedTuple):
    """The variances of some estimates, and the degrees of freedom of each."""

    variances: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class VarianceEstimates:
    """How sure the d variance components δ are, and what they do to the covariance of the m parameters.

    Attributes:
        root: (m, r), a square root of the covariance of the r coefficients.
        pulls: (d − 1, r, r): that covariance's slope in δᵢ is root·pulls[i]·rootᵀ. The last δ is the common scale.
        cov: Of δ, as (d, d). The common scale has 0 if there is no dispersion.
        cov_inside: The same if the components on a boundary are held there.
        step: (d,), to the estimate of δ that may pass the boundary. It is 0 if no component is on it.
    """

    root: Floats
    pulls: Floats
    cov: Floats
    cov_inside: Floats
    step: Floats

    def references(self, gradients: Floats, variances: Floats) -> tuple[Reference, Reference]:
        """Return two references for estimates with these gradients (estimates, m) and variances. The wider one holds.

        The first holds at 0 any spread that was estimated there. That alone would cover too seldom, since the spread
        is seldom truly 0. The second lets its variance be negative, which is exact in a balanced design.
        """
        loadings = gradients @ self.root
        slopes = np.einsum("er,irs,es->ei", loadings, self.pulls, loadings, optimize=len(loadings) > 1)
        slopes = np.column_stack([slopes, variances])
        unbounded = np.maximum(variances + slopes @ self.step, 0)
        inside, free = (
            _satterthwaite(variances, np.vecdot(slopes @ cov, slopes)) for cov in (self.cov_inside, self.cov)
        )
        return Reference(variances, inside), Reference(unbounded, free)


def _satterthwaite(variances: Floats, their_variances: Floats) -> Floats:
    df = np.divide(2 * variances**2, their_variances, out=np.full(len(variances), np.inf), where=their_variances > 0)
    return np.asarray(df.clip(FEWEST_DF, NORMAL_DF))


class _Term(NamedTuple):
    """One grouped term in the coordinates of its standard normal effects."""

    modes: Floats  # (levels, q)
    removed: Floats  # (levels, q, q): the identity less the covariance, given the coefficients
    loadings: Floats  # (levels, q, r): on r independent errors of the coefficients
    directions: Floats  # (count, q, q): its Eᵢ
    is_on_boundary: Bools  # (count,)
    moved: Floats  # (count,): the δ from the fit to the point at which all this is worked out


def variance_estimates(
    summary: Summary, coefficients: Ints, is_correlated: list[bool], moved: list[Floats], residual_df: float
) -> VarianceEstimates:
    """Return what Satterthwaite's rule needs.

    Args:
        summary: Of the restricted fit, with any spread that is 0 moved a little off it.
        coefficients: The places of the parameters that REML integrates out.
        is_correlated: For each grouped term.
        moved: For each grouped term, the share of each standard normal effect's variance that this move added.
        residual_df: The rows less the coefficients, if the family has a dispersion, and otherwise infinity.
    """
    fit = summary.fit
    root = np.zeros((len(summary.names), len(coefficients)))
    root[coefficients] = precision.square_root(summary.cov[np.ix_(coefficients, coefficients)])
    terms = [_term(*each, root) for each in zip(fit.effects, is_correlated, moved, strict=True)]
    ends = np.cumsum([0, *(len(term.directions) for term in terms)])
    information, traces, squares = np.zeros((ends[-1] + 1, ends[-1] + 1)), np.zeros(ends[-1]), np.zeros(ends[-1])
    pulls = np.zeros((ends[-1], len(coefficients), len(coefficients)))

    for term, own in zip(terms, map(slice, ends, ends[1:]), strict=False):
        pulls[own] = [np.tensordot(term.loadings, each @ term.loadings, ((0, 1), (0, 1))) for each in term.directions]
        information[own, own] = _own_information(term, pulls[own])
        traces[own] = np.tensordot(term.directions, term.removed.sum(axis=0)) - np.einsum("irr->i", pulls[own])
        squares[own] = np.tensordot(term.directions, term.modes.T @ term.modes)
    if small := _few_levelled(summary):
        places = np.concatenate([np.arange(ends[at], ends[at + 1]) for at in small])
        information[np.ix_(places, places)] = _joint_information(summary, terms, small)
    if residual_df < np.inf:
        information[-1, :-1] = information[:-1, -1] = traces / 2
        information[-1, -1] = residual_df / 2

    is_on_boundary = np.concatenate([*(term.is_on_boundary for term in terms), [False]])
    cov = _inverse(information)
    cov_inside = _inverse(information * np.outer(~is_on_boundary, ~is_on_boundary))
    step = cov @ np.where(is_on_boundary, np.append(squares - traces, 0) / 2, 0)
    step += np.concatenate([*(term.moved for term in terms), [0]])
    return VarianceEstimates(root, pulls, cov, cov_inside, step)


def _term(effects: LevelEffects, is_correlated: bool, moved: Floats, root: Floats) -> _Term:
    q = len(effects.root)
    to_standard = np.linalg.inv(effects.root)
    pairs = list(combinations_with_replacement(range(q), 2)) if is_correlated else [(e, e) for e in range(q)]
    directions = np.zeros((len(pairs), q, q))
    for at, (e, f) in enumerate(pairs):
        directions[at, e, f] = directions[at, f, e] = 1
    return _Term(
        modes=effects.modes @ to_standard.T,
        removed=np.eye(q) - to_standard @ effects.covariances @ to_standard.T,
        loadings=to_standard @ effects.slopes @ root,
        directions=directions,
        is_on_boundary=np.array([moved[e] > 0 and moved[f] > 0 for e, f in pairs]),
        moved=np.array([moved[e] * (e == f) for e, f in pairs]),
    )


def _own_information(term: _Term, pulls: Floats) -> Floats:
    """Return tr(A·Eᵢ·A·Eⱼ)/2 for one term alone, where A is `removed` less the loadings' outer product."""
    within = np.tensordot(term.removed - 2 * term.loadings @ term.loadings.mT, term.removed, (0, 0))
    of_levels = np.einsum("abcd,ibc,jda->ij", within, term.directions, term.directions, optimize=True)
    return np.asarray((of_levels + of_levels.T) / 4 + np.tensordot(pulls, pulls, ((1, 2), (1, 2))) / 2)


def _few_levelled(summary: Summary) -> list[int]:
    """Return the smallest of several terms. The others' spreads are known so well that an approximation serves."""
    if summary.fit.precision is None:
        return []
    sizes = np.array([each.modes.size for each in summary.fit.effects])
    order = np.argsort(sizes, kind="stable")
    return sorted(order[np.cumsum(sizes[order]) <= MOST_JOINT].tolist())


def _joint_information(summary: Summary, terms: list[_Term], chosen: list[int]) -> Floats:
    """Return the like of `_own_information` for several terms together, whose effects are correlated given the data."""
    factor, all_places = precision.factorised(summary.fit), precision.places_of(summary.fit)
    places = np.concatenate([all_places[at].ravel() for at in chosen])
    loadings = np.concatenate([terms[at].loadings.reshape(terms[at].modes.size, -1) for at in chosen])
    removed = np.eye(len(places)) - loadings @ loadings.T
    for some in np.array_split(np.arange(len(places)), 1 + len(places) * factor.shape[0] // 2**22):
        units = np.arange(factor.shape[0])[:, None] == places[some]
        removed[:, some] -= factor.solve(units.astype(float))[places]

    ends = np.cumsum([0, *(terms[at].modes.size for at in chosen)])
    spans = list(zip((terms[at] for at in chosen), map(slice, ends, ends[1:]), strict=False))

    def between(one: _Term, rows: slice, other: _Term, columns: slice) -> Floats:
        block = removed[rows, columns].reshape(*one.modes.shape, *other.modes.shape)
        fourth = np.tensordot(block, block, ((0, 2), (0, 2)))
        return np.asarray(np.einsum("acbd,iab,jcd->ij", fourth, one.directions, other.directions, optimize=True) / 2)

    return np.block([[between(*one, *other) for other in spans] for one in spans])


def _inverse(information: Floats) -> Floats:
    """Return the inverse among the components that have any information, and 0 for the others."""
    is_informed = information.diagonal() > 0
    sizes, eigenvalues, axes = scaled_eigh(information * is_informed * is_informed[:, None])
    scales = is_informed / sizes
    return np.asarray((axes / np.maximum(abs(eigenvalues), 1e-9)) @ axes.T * scales * scales[:, None])
