"""What was set before the values were seen, so that other data from the same study can be imagined."""

import numpy as np

from thetahat.data.merging import one_each
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError

STOPS = 8  # censoring times that stand for all of a group's


def right_censored(sample: Sample, purpose: str) -> np.ndarray | None:
    """Which rows are known only to be above x, if any are."""
    rows = sample.rows
    if "upper" in rows.columns:
        hidden = rows["upper"] != rows["x"]
        if np.any(hidden & (rows["upper"] < sample.support.high)):
            raise DataError(
                f"{purpose} needs to know when units would be censored, which left or interval censoring does not tell."
            )
    else:
        hidden = rows["event"] == 0 if "event" in rows.columns else np.False_
    return hidden if hidden.any() else None


def stop_distribution(sample: Sample, hidden: np.ndarray) -> tuple[Rows, np.ndarray]:
    """The reverse Kaplan-Meier estimate: the rows in order of time, and for each P(censoring comes by then)."""
    rows = sample.rows
    times = rows["x"] - 1.0 * (hidden & (sample.support.whole and "upper" in rows.columns))
    group = rows.owners
    order = np.lexsort((hidden, times, group))  # at a tie, a unit that failed was not yet at risk of being censored
    weights = rows.weights[order]
    at_risk = np.cumsum(rows.n)[group] - np.cumsum(weights) + weights
    survival = np.cumsum(np.log(np.clip(1 - hidden[order] * weights / at_risk, 1e-12, 1)))
    return Rows({"x": times[order]}, rows.starts), -np.expm1(survival - np.append(0, survival)[rows.starts[:-1]][group])


def stops_at(ordered: Rows, reached: np.ndarray, groups: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Quantiles of the censoring time; infinite where censoring would not come."""
    keys = reached + 2 * ordered.owners
    at = np.searchsorted(keys, shares + 2 * groups)
    return np.where(at < ordered.ends[groups], ordered["x"][np.minimum(at, len(keys) - 1)], np.inf)


def stops_of(sample: Sample, purpose: str) -> np.ndarray | None:
    """For each group, a few times at which a row could be stopped; None without censoring. A stream's come from its
    subsample."""
    if sample.is_absent and sample.rows.columns.keys() & {"event", "upper"}:
        sample.elsewhere.reached()  # type: ignore[union-attr]
    hidden = right_censored(sample := sample.subsample if sample.is_absent else sample, purpose)
    if hidden is None:
        return None
    groups = np.arange(len(sample.rows.sizes))[:, None]
    stops = stops_at(*stop_distribution(sample, hidden), groups, (np.arange(STOPS) + 0.5) / STOPS)
    return stops[:, :1] if np.all(stops == stops[:, :1]) else stops


def schedule(sample: Sample, stops: np.ndarray | None) -> Rows | None:
    """The rows without their values, each repeated for its group's stops. None if they differ, and are elsewhere."""
    rows = sample.rows
    if sample.is_absent:
        if not rows.columns.keys() <= {"x", "w", "event", "upper"}:
            return None
        rows = one_each({"w": rows.n}, rows.sizes > 0)
    bare = rows.replacing(x=None, event=None, upper=None).collapsed()
    if stops is None:
        return bare
    count = stops.shape[1]
    repeated = bare.take(np.repeat(np.arange(len(bare)), count), bare.starts * count)
    weights = repeated.columns.get("w", np.ones(len(repeated))) / count
    return repeated.replacing(stop=np.repeat(stops, bare.sizes, axis=0).ravel(), w=weights)


def likely_stops(sample: Sample, shares: float | np.ndarray = 0.5) -> np.ndarray | None:
    """Return the time at which each row was censored, or would have been; None without censoring.

    A unit that failed would have been censored later: at the `shares` quantile of the times after its failure.
    """
    hidden, rows = right_censored(sample, "This"), sample.rows
    if hidden is None:
        return None
    ordered, reached = stop_distribution(sample, hidden)
    times = rows["x"] - 1.0 * (hidden & (sample.support.whole and "upper" in rows.columns))
    ranks = np.unique(np.concatenate([ordered["x"], times]), return_inverse=True)[1].reshape(2, -1)
    sorted_keys, keys = ranks + len(rows) * rows.owners  # in order of group, and then of time
    earlier = np.searchsorted(sorted_keys, keys)
    passed = np.where(earlier > rows.starts[rows.owners], reached[earlier - 1], 0)
    return np.where(hidden, times, stops_at(ordered, reached, rows.owners, passed + (1 - passed) * shares))
