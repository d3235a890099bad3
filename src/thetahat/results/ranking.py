"""The arithmetic of a comparison: from each family's score to their order, their weights, and which are close."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from thetahat.typing import Bools, Floats, Ints

CLOSE_ERRORS, CLOSE_SCORE = 2, 4  # the score decides where one family contains the other, and errors vanish
FAR_SCORE = 10  # one outlying row makes the error as large as the excess, however large that is
PREFERENCE = 7  # the most score that a preferred family may be behind


class Scores(NamedTuple):
    """Each family's score in each group, on the scale of AIC. Only a finite value is ranked."""

    criterion: str
    values: Floats  # (families, groups)
    errors: Floats  # (families, groups): of the excess over the best family, for each row
    n: Floats  # (groups,)

    def of_group(self, group: int) -> Scores:
        """Return the scores of one group alone."""
        return Scores(self.criterion, self.values[:, [group]], self.errors[:, [group]], self.n[[group]])


@dataclass(frozen=True, eq=False)
class Ranks:
    """What follows from the scores. Each array is (families, groups), with NaN for a family that is not ranked."""

    is_ranked: Bools
    score: Floats
    delta: Floats  # the score above the lowest
    excess_kl: Floats  # the same in nats for each row
    weight: Floats  # Akaike's
    is_close: Bools  # whether the data cannot tell the family from the best
    order: Ints  # for each group the families' positions, best first
    has_promoted: bool  # whether a preferred family was put before one with a lower score

    def among(self, is_wanted: Bools, group: int) -> Ints:
        """Return the positions of one group's wanted families, best first."""
        order = self.order[:, group]
        return order[is_wanted[order, group]]


def rank(scores: Scores, is_preferred: Bools) -> Ranks:
    """Order the families by score, but put a preferred one first where it is close.

    Among many continuous families, one would often beat the true family of counts by chance.
    """
    is_ranked = np.isfinite(scores.values)
    score = np.where(is_ranked, scores.values, np.nan)
    with np.errstate(all="ignore"):
        delta = score - np.fmin.reduce(score, axis=0)
        excess_kl = delta / (2 * scores.n)
        odds = np.exp(-delta / 2)
        weight = odds / np.nansum(odds, axis=0)
        is_within_error = (excess_kl <= CLOSE_ERRORS * scores.errors) & (delta < FAR_SCORE)
        is_close = is_within_error | (delta < CLOSE_SCORE)

    sort_keys = np.where(is_ranked, scores.values, np.inf)
    is_eligible = is_preferred[:, None] & is_close & (delta < PREFERENCE)
    groups = np.flatnonzero(is_eligible.any(axis=0))
    promoted = np.where(is_eligible, sort_keys, np.inf).argmin(axis=0)[groups]
    has_promoted = bool(np.any(promoted != sort_keys.argmin(axis=0)[groups]))
    sort_keys[promoted, groups] = -np.inf
    order = np.argsort(sort_keys, axis=0, kind="stable")
    return Ranks(is_ranked, score, delta, excess_kl, weight, is_close, order, has_promoted)
