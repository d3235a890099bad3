"""Which families suit the values when `compare` is given no list, and whether whole numbers are counts."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.api import zeros
from thetahat.data import grids
from thetahat.data.rounding import as_recorded
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.families import catalog
from thetahat.families.domains import COUNTS
from thetahat.families.family import Family
from thetahat.families.short_lists import SHORT_LISTS
from thetahat.inference.scoring import values_of
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.models.streaming.posing import pose
from thetahat.typing import Data

KINDS = ("continuous", "counts", *SHORT_LISTS)  # what the user may give in the place of a list
ROWS_FOR_SHARP_ENDS = 50  # with fewer, a family that puts an end on the least value beats true counts by chance
LARGE = 20  # whole numbers above which a continuous family describes counts about as well
UNDERDISPERSED = 0.025  # the level of the test that large whole numbers vary less than Poisson counts
AS_MEASUREMENTS = 'These whole numbers were taken as measurements. If they are not, ask for the families "counts".'
AS_EITHER = 'These whole numbers may be counts or measurements. The families "counts" or "continuous" decide.'


class Suited(NamedTuple):
    """The specification of each family to try, the problem that showed the values, and notes for the printout."""

    specs: list[Specification]
    pilot: Problem
    notes: list[str]


def suited(table: Data, specify_for: Callable[[Family], Specification], is_vector: bool, kind: str | None) -> Suited:
    """Return the families that suit the values and the arguments. `kind` is one of `KINDS`, if the user gave it."""
    specs: dict[Family, Specification] = {}
    refusals: dict[Family, DataError] = {}
    for family in catalog.of_vectors() if is_vector else _every_family_of_numbers(kind):
        try:
            specs[family] = specify_for(family)
        except DataError as error:
            refusals[family] = error
    if not specs:
        raise next(iter(refusals.values()))

    widest = catalog.named("multivariate_normal" if is_vector else "normal")
    pilot = pose(table, specs.get(widest) or replace(next(iter(specs.values())), family=widest))
    notes: list[str] = []
    families = _of_vectors(pilot, kind) if is_vector else _of_numbers(pilot, kind, list(specs), notes)

    left_out = [family for family in families if family in refusals]
    if len(left_out) == len(families):
        raise refusals[families[0]] if families else next(iter(refusals.values()))
    if left_out:
        names = ", ".join(family.name for family in left_out)
        notes.append(f"Not tried, since the arguments do not apply: {names}. ({refusals[left_out[0]]})")
    return Suited([specs[family] for family in families if family in specs], pilot, notes)


def _every_family_of_numbers(kind: str | None) -> list[Family]:
    """Return the families that may be tried on one column, before its values are seen."""
    if kind in SHORT_LISTS:
        return [*map(catalog.named, SHORT_LISTS[kind]), *zeros.of_amounts(SHORT_LISTS[kind])]
    return [*catalog.of_measurements(), *catalog.of_counts(), *zeros.of_amounts()]


def _of_vectors(pilot: Problem, kind: str | None) -> list[Family]:
    """Return the families of shares if every row adds up to 1, and otherwise the other families of vectors."""
    if kind not in (None, "continuous"):
        raise DataError(f"The families of {kind} are fitted to one column: choose it with y.")
    x = values_of(pilot.sample, pilot.sample.subsample.rows)
    are_shares = bool(np.all(x > 0)) and np.allclose(x.sum(axis=1), 1, rtol=0, atol=1e-5)
    return [family for family in catalog.of_vectors() if family.on_simplex == are_shares]


def _of_numbers(pilot: Problem, kind: str | None, allowed: list[Family], notes: list[str]) -> list[Family]:
    """Return the families for one column, and add to `notes` how whole numbers were taken.

    `allowed` are the families to which the call's arguments apply.
    """
    selection, sample = pilot.spec.selection, pilot.sample.subsample
    measurements = catalog.of_measurements()
    allowed_counts = [family for family in catalog.of_counts() if family in allowed]
    plain_counts = [family for family in catalog.of_counts() if not family.known]
    has_zeros = zeros.are_many(pilot)
    if kind in SHORT_LISTS:
        return zeros.of_amounts(SHORT_LISTS[kind]) if has_zeros else [*map(catalog.named, SHORT_LISTS[kind])]
    amounts = zeros.of_amounts() if has_zeros else []
    if kind == "continuous":
        return measurements + amounts
    is_whole = selection.resolution is None and are_whole(sample)
    large_amounts = amounts if has_zeros and _are_large(sample.rows.where(sample.rows["x"] > 0)) else []
    if selection.exposure is not None and kind is None and has_zeros:
        with_exposure = [family for family in amounts if family in allowed]
        return allowed_counts + (with_exposure if large_amounts else []) if is_whole else with_exposure or amounts
    if selection.trials is not None or selection.exposure is not None:
        return allowed_counts
    if kind == "counts":
        return plain_counts
    if not is_whole:
        return measurements + amounts
    if look_rounded(sample.rows) or not allowed_counts or _skip_numbers(pilot):
        notes.append(AS_MEASUREMENTS)
        return measurements + amounts
    notes.append(AS_EITHER)
    if large_amounts:
        return plain_counts + large_amounts
    return [*plain_counts, *(family for family in _rivals_of_counts(pilot) if family in allowed)]


def _rivals_of_counts(problem: Problem) -> list[Family]:
    """Return the continuous families that are tried on whole numbers which may be counts."""
    rows, measurements = glimpse(problem), catalog.of_measurements()
    if "upper" in rows.columns or len(np.unique(rows["x"])) < 3:
        return []
    if problem.spec.formulas or rows["x"].min() == 0:  # each row's interval is then costly; zeros suggest counts
        return [family for family in measurements if family.is_common]
    if np.median(rows.n) >= ROWS_FOR_SHARP_ENDS:
        return measurements
    return [family for family in measurements if not family.irregular]


def glimpse(problem: Problem) -> Rows:
    """Return enough rows to see their rounding, with weights only where those count repeats."""
    rows = problem.sample.subsample.rows
    are_repeats = not problem.sample.is_absent and problem.spec.selection.weighting != "sampling"
    return grids.glimpse(rows if are_repeats else rows.replacing(w=None))


def _skip_numbers(problem: Problem) -> bool:
    """Return whether whole numbers keep to a wider grid, such as the tens, as no family of counts would."""
    grid = grids.grid_of(glimpse(problem))
    return grid is not None and grid.step > 1


def too_even_for_counts(problem: Problem) -> bool:
    """Return whether large whole numbers vary clearly less than Poisson counts, by Fisher's dispersion test."""
    rows = glimpse(problem)
    if rows.columns.keys() & {"event", "upper", "low", "high"} or rows["x"].min() <= LARGE:
        return False
    means = rows.total("x")[rows.owners] / rows.n[rows.owners]
    statistic = np.sum(rows.weights * (rows["x"] - means) ** 2 / means)
    degrees_of_freedom = rows.n.sum() - np.count_nonzero(rows.n)
    return bool(scipy.special.chdtr(degrees_of_freedom, statistic) < UNDERDISPERSED)


def are_whole(sample: Sample) -> bool:
    """Return whether the values could be counts. Whole ends of intervals do not show it."""
    rows = as_recorded(sample.rows)
    x = rows["x"]
    if "upper" in rows.columns and not np.any(rows["upper"] == x):
        return False
    return bool(np.all(COUNTS.contains(x) | (x == -np.inf)))


def look_rounded(rows: Rows) -> bool:
    """Return whether whole numbers are measurements, such as flows, hours and prices.

    They are never zero, and either censored lifetimes, or large and far more spread within groups than a Poisson.
    """
    rows = rows.where(rows["x"] > -np.inf)
    return bool(rows["x"].min() > 0 and ("event" in rows.columns or _are_large(rows)))


def _are_large(rows: Rows) -> bool:
    """Return whether whole numbers are large, and far more spread within groups than a Poisson."""
    x, weights = rows["x"].astype(float), rows.weights
    mean = np.average(x, weights=weights)
    variance = np.average((x - (rows.total("x") / rows.n)[rows.owners]) ** 2, weights=weights)
    return bool(mean > 100 and variance > 10 * mean)
