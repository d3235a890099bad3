"""The distribution function that the data gives without a model."""

from typing import NamedTuple

import numpy as np

from thetahat.data.censoring import bounds, window
from thetahat.data.rows import Rows
from thetahat.families.domains import Range

MOST_STEPS, MOST_ROWS = 400, 10_000
FEW_AT_RISK = 10
ROUNDS, SETTLED = 5000, 1e-7


class Empirical(NamedTuple):
    """Of X given low < X ≤ high. It rises from `before` to `after` somewhere from `start` to `x`."""

    name: str
    start: np.ndarray
    x: np.ndarray
    before: np.ndarray
    after: np.ndarray
    size: np.ndarray  # of a complete sample that would be as precise there; NaN if unknown
    low: float
    high: float
    end: float  # the last value about which the data says anything

    def points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values, probabilities and sizes: amid each jump (Hazen's positions), or amid the flat after a ramp."""
        flat = (self.x + np.append(self.start[1:], self.x[-1:])) / 2
        x, p = np.where(self.start == self.x, [self.x, (self.before + self.after) / 2], [flat, self.after])
        kept = (p > 0) & (p < 1 - 1e-12)
        return x[kept], p[kept], self.size[kept]


def tally(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the weight below each; then the total."""
    order = None if weights is None else np.argsort(values)
    values = np.sort(values) if order is None else values[order]
    firsts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]])[: len(values) + 1])
    below = firsts if weights is None else np.append(0, np.cumsum(weights[order], dtype=float))[firsts]
    return values[firsts[:-1]].astype(float, copy=False), below


def picked(rows: Rows) -> Rows:
    """At most MOST_ROWS rows without weights: each as often as it occurred, or a sample in proportion."""
    weights, n = rows.columns.get("w"), rows.n[0]
    count = min(max(round(n), len(rows)), MOST_ROWS)
    at = (np.arange(count) + np.random.default_rng(0).random(count)) * (n / count)
    index = at.astype(np.intp) if weights is None else np.searchsorted(np.cumsum(weights, dtype=float), at)
    return rows.replacing(w=None).take(np.minimum(index, len(rows) - 1), np.array([0, count]))


def empirical(rows: Rows, support: Range) -> Empirical:
    """Return Kaplan and Meier's estimate where rows are at most right-censored, and otherwise Turnbull's."""
    first, last = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), support.whole)
    exact, low, high = bounds(rows, support.whole)
    if last.min() == last.max() and np.all(exact | (high >= min(last[0], support.high))):
        times = np.where(exact, rows["x"], low) if "upper" in rows.columns else low
        return _product_limit(times, exact, rows.columns.get("w"), first, last[0])
    if len(rows) > MOST_ROWS:
        found = empirical(picked(rows), support)
        return found._replace(name=f"{found.name}, {MOST_ROWS:,} rows at random")
    x = rows["x"].astype(float)
    low = np.where(exact, x - 1 if support.whole else np.nextafter(x, -np.inf), np.maximum(low, first))
    high = np.where(exact, x, np.minimum(high, last))
    return _turnbull(low, high, rows.columns.get("w", 1.0), np.minimum(first, low), last, support.whole)


def _product_limit(
    times: np.ndarray, exact: np.ndarray, weights: np.ndarray | None, entries: np.ndarray, high: float
) -> Empirical:
    """Return the estimate of Kaplan and Meier (1958), for rows that come under observation at their `entries`."""

    def below(values: np.ndarray) -> np.ndarray:
        distinct, weight = tally(values, weights)
        return weight[np.searchsorted(distinct, x)]

    x, gone = tally(times[exact], None if weights is None else weights[exact])
    low, is_staggered = float(entries.min()), entries.min() < entries.max()
    if exact.all() and not is_staggered:  # the same, without the passes over the rows
        at, n = _thinned(len(x)), gone[-1]
        return Empirical("data", x[at], x[at], gone[at] / n, gone[at + 1] / n, np.full(len(at), n), low, high, x[-1])
    events, total = np.diff(gone), len(times) if weights is None else weights.sum(dtype=float)
    entered = below(np.minimum(entries, np.nextafter(times, -np.inf))) if is_staggered else total
    at_risk = np.maximum(entered - below(times), events).astype(float)
    # An early event among the first few to enter would throw off the whole curve, so it starts after those.
    if is_staggered and len(x) and (skip := np.argmax(at_risk >= min(FEW_AT_RISK, at_risk.max() / 2))):
        low, x, events, at_risk = x[skip - 1], x[skip:], events[skip:], at_risk[skip:]
    hazard = events / at_risk
    survival, greenwood = np.append(1, np.cumprod(1 - hazard)), np.append(0, np.cumsum(hazard / (at_risk - events)))
    kept = _thinned(len(x))
    known = np.where(survival[kept + 1] > 1e-12, kept + 1, kept)
    size = (1 / survival[known] - 1) / greenwood[known]
    name = "Kaplan-Meier"
    return Empirical(name, x[kept], x[kept], 1 - survival[kept], 1 - survival[kept + 1], size, low, high, times.max())


def _thinned(count: int) -> np.ndarray:
    """Return which steps to draw: evenly spread, and ever denser towards the ends, where single values matter."""
    if count <= 2 * MOST_STEPS:
        return np.arange(count)
    ends = np.geomspace(1, count / 2, MOST_STEPS // 2).round() - 1
    return np.unique(np.concatenate([ends, count - 1 - ends, np.linspace(0, count - 1, MOST_STEPS)]).astype(np.intp))


def _turnbull(
    low: np.ndarray, high: np.ndarray, weights: np.ndarray | float, first: np.ndarray, last: np.ndarray, whole: bool
) -> Empirical:
    """Return Turnbull's (1976) estimate for rows with low < X ≤ high, seen only if first < X ≤ last."""
    cuts = np.unique([low, high, first, last])
    holds_mass = np.isin(cuts[:-1], [low, last]) & np.isin(cuts[1:], [high, first])
    left, right = cuts[:-1][holds_mass], cuts[1:][holds_mass]
    spans, which = np.unique(np.searchsorted(left, [low, high, first, last]), axis=1, return_inverse=True)
    weights, mass = np.bincount(which.ravel(), weights * np.ones(len(low))), np.full(len(left), 1 / len(left))
    reached = np.append(0, np.cumsum(mass))

    def pull(begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        each = weights / np.maximum(reached[end] - reached[begin], 1e-14)
        return np.cumsum(np.bincount(begin, each, len(reached)) - np.bincount(end, each, len(reached)))[:-1]

    for _ in range(min(ROUNDS, ROUNDS * 2000 // len(weights))):
        mass = mass * pull(*spans[:2]).clip(0) / pull(*spans[2:]).clip(1e-300)
        mass /= mass.sum()
        reached, earlier = np.append(0, np.cumsum(mass)), reached
        if abs(reached - earlier).max() < SETTLED:
            break
    kept = np.flatnonzero(np.isfinite(right) & (mass > 1e-3 / len(mass)))
    kept = kept[_thinned(len(kept))]
    start = np.where(np.isinf(left), right, left + 1 if whole else np.nextafter(left, np.inf))[kept]
    ends = first.min(), last.max(), np.max(low, where=np.isinf(high), initial=-np.inf)
    return Empirical("Turnbull", start, right[kept], reached[kept], reached[kept + 1], np.nan * start, *ends)
