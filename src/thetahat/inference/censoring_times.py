"""What was set before the values were seen, so that other data from the same study can be imagined.

A row's *stop* is the time at which it was censored, or would have been had it not failed first.
"""

from typing import NamedTuple

import numpy as np

from thetahat.data.merging import one_each
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.typing import Bools, Floats, Ints, Numbers

STOPS = 8  # censoring times that stand for all of a group's


class StopDistribution(NamedTuple):
    """The distribution of the stops in each group: a step function."""

    ordered: Rows  # the rows' times, as "x", rising within each group
    cdf: Floats  # for each of those, the probability that censoring comes by then

    def quantile(self, groups: Ints, p: Numbers) -> Floats:
        """Return the quantiles `p` of the stop in these groups. They are infinite where censoring would not come."""
        keys = self.cdf + 2 * self.ordered.owners  # which rise through all the groups, so one search serves them all
        places = np.searchsorted(keys, p + 2 * groups)
        times = self.ordered["x"][np.minimum(places, len(keys) - 1)]
        return np.where(places < self.ordered.ends[groups], times, np.inf)


def right_censored(sample: Sample, purpose: str) -> Bools | None:
    """Return which rows are known only to be above x, or None if none is. Other censoring rules out the `purpose`."""
    rows = sample.rows
    if "upper" in rows.columns:
        is_censored = rows["upper"] != rows["x"]
        if np.any(is_censored & (rows["upper"] < sample.support.high)):
            raise DataError(
                f"{purpose} needs to know when units would be censored, which left or interval censoring does not tell."
            )
    elif "event" in rows.columns:
        is_censored = rows["event"] == 0
    else:
        return None
    return is_censored if is_censored.any() else None


def _times(sample: Sample, is_censored: Bools) -> Floats:
    """Return each row's value, or what it is known to exceed. With `upper`, a censored count is at least x."""
    includes_x = is_censored & (sample.support.whole and "upper" in sample.rows.columns)
    return sample.rows["x"] - np.where(includes_x, 1.0, 0.0)


def stop_distribution(sample: Sample, is_censored: Bools) -> StopDistribution:
    """Return the reverse Kaplan-Meier estimate, in which censoring is the event and a failure hides it."""
    rows, times = sample.rows, _times(sample, is_censored)
    groups = rows.owners
    order = np.lexsort((is_censored, times, groups))  # at a tie, a unit that failed was not at risk of being censored
    weights = rows.weights[order]
    at_risk = np.cumsum(rows.n)[groups] - np.cumsum(weights) + weights
    hazard = is_censored[order] * weights / at_risk
    log_survival = np.cumsum(np.log(np.clip(1 - hazard, 1e-12, 1)))
    of_earlier_groups = np.append(0, log_survival)[rows.starts[:-1]][groups]
    cdf = -np.expm1(log_survival - of_earlier_groups)
    if sample.support.atom == np.inf:  # a unit that never fails is censored by the end of the study
        cdf[rows.ends[rows.sizes > 0] - 1] = 1
    return StopDistribution(Rows({"x": times[order]}, rows.starts), cdf)


def stops_of(sample: Sample, purpose: str) -> Floats | None:
    """Return a few equally likely stops for each group, as (groups, stops), or None without censoring.

    A stream's come from its subsample.
    """
    if not sample.rows.columns.keys() & {"event", "upper"}:
        return None
    sample = sample.readable()
    is_censored = right_censored(sample, purpose)
    if is_censored is None:
        return None
    groups = np.arange(len(sample.rows.sizes))[:, None]
    stops = stop_distribution(sample, is_censored).quantile(groups, (np.arange(STOPS) + 0.5) / STOPS)
    return stops[:, :1] if np.all(stops == stops[:, :1]) else stops


def schedule(sample: Sample, stops: Floats | None) -> Rows | None:
    """Return the rows without their values, each repeated for its group's stops, which share its weight.

    That is None if the rows are not in memory, and differ in more than their values.
    """
    rows = sample.rows
    if sample.is_absent:
        if not rows.columns.keys() <= {"x", "w", "event", "upper"}:
            return None
        rows = one_each({"w": rows.n}, rows.sizes > 0)
    design = rows.replacing(x=None, event=None, upper=None).collapsed()
    if stops is None:
        return design
    count = stops.shape[1]
    repeated = design.take(np.repeat(np.arange(len(design)), count), design.starts * count)
    weights = repeated.columns.get("w", np.ones(len(repeated))) / count
    return repeated.replacing(stop=np.repeat(stops, design.sizes, axis=0).ravel(), w=weights)


def likely_stops(sample: Sample, shares: Numbers = 0.5) -> Floats | None:
    """Return each row's stop, or None without censoring.

    A unit that failed would have been censored later: at the quantile `shares` of the stops after its failure. With
    uniform random `shares`, as (samples, rows), the result is a random draw of that shape.
    """
    is_censored, rows = right_censored(sample, "This"), sample.rows
    if is_censored is None:
        return None
    distribution, times = stop_distribution(sample, is_censored), _times(sample, is_censored)
    _, ranks = np.unique(np.concatenate([distribution.ordered["x"], times]), return_inverse=True)
    sorted_keys, keys = ranks.reshape(2, -1) + len(rows) * rows.owners  # in order of group, and then of time
    earlier = np.searchsorted(sorted_keys, keys)
    passed = np.where(earlier > rows.starts[rows.owners], distribution.cdf[earlier - 1], 0)
    return np.where(is_censored, times, distribution.quantile(rows.owners, passed + (1 - passed) * shares))
