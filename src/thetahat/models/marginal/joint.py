"""The joint covariance of the effects that a row has from several grouped terms."""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.marginal.elimination import Factor, Pattern
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.marginal.results import MarginalFit


def effect_covariances(fit: MarginalFit, codes: Ints) -> Floats:
    """Return the covariance of each row's E effects, term after term, given the data and the parameters.

    `codes` is (terms, rows), with −1 for a new level, whose effects have their prior. The result is (rows, E, E).
    """
    widths = [len(term.root) for term in fit.effects]
    ends = np.cumsum([0, *widths])
    out = np.zeros((codes.shape[1], ends[-1], ends[-1]))
    if fit.precision is not None:
        roots = np.zeros(out.shape[1:])
        for term, first, end in zip(fit.effects, ends, ends[1:], strict=False):
            roots[first:end, first:end] = term.root
        out = roots @ _standard_covariances(fit, np.repeat(codes, widths, axis=0)) @ roots.T
    for term, own, first, end in zip(fit.effects, codes, ends, ends[1:], strict=False):
        out[:, first:end, first:end] = np.where(own[:, None, None] < 0, term.root @ term.root.T, term.covariances[own])
    return out


def _standard_covariances(fit: MarginalFit, codes: Ints) -> Floats:
    """Return the covariances of the standard normal effects with these codes (E, rows), or 0 where a level is new."""
    assert fit.precision is not None
    left, right, entries = fit.precision
    counts = [len(term.modes) for term in fit.effects for _ in term.root]
    cells = codes + np.cumsum([0, *counts])[:-1, None]
    pairs = combinations_with_replacement(range(len(counts)), 2)
    known = {(e, f): np.flatnonzero((codes[e] >= 0) & (codes[f] >= 0)) for e, f in pairs}
    pattern = Pattern(
        counts,
        np.concatenate([left, *(cells[e, rows] for (e, _), rows in known.items())]),
        np.concatenate([right, *(cells[f, rows] for (_, f), rows in known.items())]),
    )
    values = np.zeros(pattern.length)
    values[pattern.places(left, right)] = entries
    inverse = Factor(pattern, values).inverse()

    out = np.zeros((codes.shape[1], len(counts), len(counts)))
    for (e, f), rows in known.items():
        out[rows, e, f] = out[rows, f, e] = inverse[pattern.places(cells[e, rows], cells[f, rows])]
    return out
