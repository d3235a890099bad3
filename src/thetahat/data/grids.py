"""Finds the grid that measurements were rounded to, for `compare`, the test of fit and `threshold`."""

from typing import NamedTuple

import numpy as np

from thetahat.data.censoring import bounds, window
from thetahat.data.rounding import rounded
from thetahat.data.rows import Rows
from thetahat.families.domains import Range
from thetahat.typing import Bools, Floats, Ints

# The chance that two rows share a cell, from which rounding is coarse. For a normal it is a step of sd/14.
COARSE = 0.02
ON_GRID = 0.98  # the share of rows that must lie on a grid; a few may have been typed with more digits
FLOAT_ERROR = 3e-7  # relative; it allows for single precision
CENTRAL_VALUES = 30  # those around the commonest value, from which a step is guessed
STEPS_FROM_ZERO = 200  # to the median; with more, as in sums of money, a 0 is not a small value that was rounded
HEAP = 1 / 8  # of the commonest value's count, from which a value is a heap
IN_HEAPS = 0.5  # the share of rows that must lie in heaps
EVEN = 1.3  # the largest ratio of one gap between heaps to the next
NEGLIGIBLE = 1e-3  # a step, as a share of the values' spread, under which they are as good as exact
GLIMPSE = 4096  # rows of a group that are enough to see coarse rounding


class Grid(NamedTuple):
    """The values origin + k·step, for whole k."""

    origin: float
    step: float

    def nearest(self, x: Floats) -> Floats:
        """Return the grid's value that each x rounds to."""
        return rounded(x, np.array(self.step), np.array(self.origin))


class Ties(NamedTuple):
    """For each group, how many pairs of observed rows are tied, and how many pairs there are."""

    tied_pairs: Floats
    pairs: Floats


def is_exact(rows: Rows) -> Bools:
    """Return which rows of measurements are not censored."""
    exact, _, _ = bounds(rows, whole=False)
    return exact


def apart_from_atom(rows: Rows, support: Range) -> Rows:
    """Return the rows without those at a value that has a probability of its own, whose ties are not from rounding."""
    return rows if support.atom is None else rows.where(rows["x"] != support.atom)


def glimpse(rows: Rows) -> Rows:
    """Return some rows of each group, picked at random but the same at each call."""
    if rows.sizes.max() <= GLIMPSE:
        return rows
    rng = np.random.default_rng(0)
    picks = [
        start + rng.choice(size, GLIMPSE, replace=False) if size > GLIMPSE else start + np.arange(size)
        for start, size in zip(rows.starts[:-1], rows.sizes, strict=True)
    ]
    return rows.take(np.concatenate(picks), np.append(0, np.cumsum(np.minimum(rows.sizes, GLIMPSE))))


def _observed(rows: Rows) -> tuple[Rows, Floats]:
    """Return the rows that are not censored, and how often each occurred. Fractional weights are not repeats."""
    rows = rows.where(is_exact(rows))
    weights = rows.weights
    return rows, weights if np.all(weights == np.round(weights)) else np.ones(len(rows))


def ties(rows: Rows) -> Ties:
    """Count the ties among each group's observed rows."""
    rows, repeats = _observed(rows)
    n = rows.reduce(np.add, repeats, 0.0)
    pairs = n * (n - 1) / 2
    values = np.unique(rows["x"])
    if len(values) == n.sum():
        return Ties(np.zeros(len(n)), pairs)
    cells, codes = np.unique(rows.owners * len(values) + np.searchsorted(values, rows["x"]), return_inverse=True)
    counts = np.bincount(codes, repeats)
    group_of_cell = cells // len(values)
    return Ties(np.bincount(group_of_cell, counts * (counts - 1) / 2, len(n)).astype(float), pairs)


def _frequencies(rows: Rows) -> tuple[Floats, Floats]:
    """Return the distinct observed values in ascending order, and how often each occurred."""
    rows, repeats = _observed(rows)
    values, codes = np.unique(rows["x"].astype(float), return_inverse=True)
    return values, np.bincount(codes, repeats).astype(float)


def is_coarse(rows: Rows) -> bool:
    """Return whether values are tied so often, within groups, that a density misjudges them."""
    tied_pairs, pairs = ties(rows)
    return bool(_are_clearly_coarse(tied_pairs, pairs).any() or tied_pairs.sum() > COARSE * pairs.sum())


def _are_clearly_coarse(tied_pairs: Floats, pairs: Floats) -> Bools:
    """Return the groups whose ties are too many even allowing for chance, which matters as groups are many."""
    return tied_pairs - 3 * np.sqrt(tied_pairs) > COARSE * pairs


def coarse_step(rows: Rows) -> float | None:
    """Return the step to which the values were rounded, or None if they may as well be taken as exact."""
    x = rows["x"]
    starts_at_zero = x.min() == 0 < x.max()  # which rules out most positive families, unless it is a rounded value
    is_crowded = is_coarse(rows.where(x != 0) if starts_at_zero else rows)
    grid = grid_of(rows) if is_crowded or starts_at_zero else None
    heaped = _step_between_heaps(rows) if is_crowded and len(rows.sizes) == 1 else None
    if grid is None or (heaped and heaped > 2 * grid.step):
        return heaped
    return grid.step if is_crowded or np.median(x[x > 0]) < STEPS_FROM_ZERO * grid.step else None


def steps_of_groups(rows: Rows, shared: float | None) -> Floats | None:
    """Return each group's step, if some group is rounded more coarsely than the `shared` step of them all."""
    steps = np.full(len(rows.sizes), shared or 0.0)
    is_coarser = np.zeros(len(steps), bool)
    for group in np.flatnonzero(_are_clearly_coarse(*ties(rows))).tolist():
        own = rows.only(group)
        if shared and _has_neighbours(own, shared):  # which spares many groups the search for a grid
            continue
        step = coarse_step(own)
        if step and step > EVEN * steps[group]:
            steps[group], is_coarser[group] = step, True
    if not is_coarser.any():
        return None
    for group in np.flatnonzero(steps == 0).tolist():
        values = np.unique(rows.only(group)["x"])
        values = values[np.isfinite(values)]
        spread = np.median(abs(values - np.median(values))) if len(values) > 1 else steps.max()
        steps[group] = NEGLIGIBLE * spread
    return steps


def _has_neighbours(rows: Rows, step: float) -> bool:
    """Return whether the distinct values are mostly one step apart."""
    gaps = np.diff(np.unique(rows["x"]))
    return bool(2 * np.count_nonzero(gaps < EVEN * step) >= len(gaps))


def _step_between_heaps(rows: Rows) -> float | None:
    """Return the gap between the commonest values, if they hold most rows and are about evenly spaced.

    This finds rounding that keeps to no grid: some rows have more digits, or a logarithm was taken afterwards.
    """
    values, counts = _frequencies(rows)
    is_heap = counts >= max(HEAP * counts.max(initial=0), 3)
    if np.count_nonzero(is_heap) < 3 or counts[is_heap].sum() < IN_HEAPS * counts.sum():
        return None
    gaps = np.diff(values[is_heap])
    is_even = np.all(abs(np.diff(np.log(gaps))) < np.log(EVEN))
    return float(np.median(gaps)) if is_even else None


def grid_of(rows: Rows) -> Grid | None:
    """Return the coarsest grid that the observed values lie on, if some are tied.

    Values may have been rounded twice, as inches are when they are converted to centimetres with one decimal. They
    then lie within half a last digit of a grid whose step is not a round number.
    """
    values, counts = _frequencies(rows)
    if len(values) < 3 or counts.max() < 2:
        return None
    commonest = values[counts.argmax()]
    central = np.sort(np.argsort(abs(values - commonest))[:CENTRAL_VALUES])
    noise = min(FLOAT_ERROR * abs(values[central]).max(), 0.01 * np.median(np.diff(values[central])))
    digit = _last_digit(values, counts, noise)
    wider = _wider_grid(values, counts, central, digit or noise)
    return wider or (Grid(commonest, digit) if digit else None)


def untied(rows: Rows, support: Range, rng: np.random.Generator) -> Rows:
    """Return one group's rows with each tied value moved at random, up to halfway to the next value on either side.

    This undoes rounding that has no single step, such as that to two significant digits, or before a logarithm.
    """
    repeated = np.repeat(np.arange(len(rows)), rows.weights.astype(np.intp))
    rows = rows.take(repeated, np.array([0, len(repeated)])).replacing(w=None)
    x, is_observed = rows["x"].astype(float), is_exact(rows)
    values, codes, counts = np.unique(x[is_observed], return_inverse=True, return_counts=True)
    neighbours = np.pad(values, 1, "reflect", reflect_type="odd")
    edges = np.clip((neighbours[:-1] + neighbours[1:]) / 2, support.low, support.high)
    window_low, window_high = _window(rows)
    low = np.maximum(edges[codes], window_low[is_observed])
    high = np.minimum(edges[codes + 1], window_high[is_observed])
    moved = rng.uniform(low, high)
    x[is_observed] = np.where((counts[codes] > 1) & (values[codes] != support.atom), moved, values[codes])
    upper = np.where(is_observed, x, rows["upper"]) if "upper" in rows.columns else None
    return rows.replacing(x=x, upper=upper)


def on_grid(rows: Rows, support: Range, grid: Grid) -> Rows:
    """Return the rows with their exact values at the nearest point of the grid that could have been seen."""
    window_low, window_high = _window(rows)
    low, high = np.maximum(window_low, support.low), np.minimum(window_high, support.high)
    margin = 1e-6  # steps; it keeps a point off the end itself
    first = np.ceil((low - grid.origin) / grid.step + margin)
    last = np.floor((high - grid.origin) / grid.step - margin)
    x = grid.origin + grid.step * np.clip(np.round((rows["x"] - grid.origin) / grid.step), first, last)
    is_moved = is_exact(rows) & (first <= last) & (rows["x"] != support.atom)
    return rows.replacing(x=np.where(is_moved, x, rows["x"]))


def _window(rows: Rows) -> tuple[Floats, Floats]:
    low, high = window(rows.columns.get("low"), rows.columns.get("high"), len(rows), whole=False)
    return low, high


def _are_most(is_on_grid: Bools, counts: Floats) -> bool:
    """Return whether nearly all rows are on a grid. The commonest value has no say, as zeros are on every grid."""
    return bool(counts[~is_on_grid].sum() <= (1 - ON_GRID) * (counts.sum() - counts.max()))


def _last_digit(values: Floats, counts: Floats, noise: float) -> float | None:
    """Return the unit of the last decimal place in use, or 1 for whole numbers that are not huge."""
    finest = int(np.ceil(np.log10(10 * noise)))
    for power in range(max(finest, 0), finest - 1, -1):
        digit = 10.0**power
        if _are_most(abs(values - Grid(0, digit).nearest(values)) <= noise, counts):
            return digit
    return None


def _wider_grid(values: Floats, counts: Floats, central: Ints, digit: float) -> Grid | None:
    """Return a grid wider than the last digit, if the values keep closer to one than chance would put them."""
    tied = central[counts[central] > 1]
    core = values[tied if len(tied) >= 5 else central]
    if np.ptp(core) < 1.2 * digit * (len(core) - 1):  # nearly every last digit occurs
        return None
    grid = _grid_through(core, digit)
    if grid is None:
        return None
    for _ in range(2):  # values further out settle the step better
        is_near = abs(values - grid.nearest(values)) <= min(2 * digit, 0.45 * grid.step)
        if np.count_nonzero(is_near) < 3:
            return None
        grid = _line_through(np.round((values[is_near] - grid.origin) / grid.step), values[is_near])
    misses = abs(values - grid.nearest(values))
    is_on_grid = misses <= 0.62 * digit  # half a digit, and the error of the line

    # The log odds against chance must outweigh the many grids that were tried. Heaps count as a few rows.
    width = digit if misses[central].max() < 0.01 * digit else 1.24 * digit
    evidence = np.minimum(counts[central], 4).sum() * np.log(grid.step / width)
    needed = 6 + 2 * np.log(np.ptp(core) / digit)
    return grid if evidence > needed and _are_most(is_on_grid, counts) else None


def _grid_through(core: Floats, digit: float) -> Grid | None:
    """Return a grid that passes within half a digit of a few ascending values, with about their least gap as step.

    One that passes through them exactly is preferred, and otherwise the widest.
    """
    gap = np.diff(core).min()
    steps = gap + digit * np.linspace(-1, 1, 801)
    steps = steps[steps > 1.1 * digit, None]
    # For each trial step, the values are angles on a circle, which cluster if the step is right.
    turns = (core - core[0]) / steps
    phases = np.angle(np.exp(2j * np.pi * turns).sum(axis=1, keepdims=True)) / (2 * np.pi)
    places = np.round(turns - phases)
    scatter = np.ptp(core - places * steps, axis=1)
    scatter[np.any(np.diff(places) == 0, axis=1)] = np.inf
    fitting = np.flatnonzero(scatter <= 1.02 * digit)
    if not len(fitting):
        return None
    best = scatter.argmin() if scatter.min() < 0.01 * digit else fitting[-1]
    return _line_through(places[best], core)


def _line_through(places: Floats, values: Floats) -> Grid:
    """Return the least-squares grid, with its step cleared of floating-point error."""
    centred = places - places.mean()
    step = float(f"{centred @ (values - values[0]) / (centred @ centred):.10g}")
    return Grid(float(np.mean(values - step * places)), step)
