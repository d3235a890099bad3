"""One trust-region Newton step for each of many problems. Plain Python, which Numba compiles for large jobs.

The method is that of Nocedal and Wright (Numerical Optimization, 2006, chapter 4), for a maximum. `sums` is one row in
the packed form of `models.objective`: the value, the gradient, and the Hessian's lower triangle row by row. Tolerances
are per unit of `n`, the problem's total weight, and steps are measured in working coordinates, where 1 is a large
change. Nothing here allocates per problem, so functions fill in arrays that they are given.
"""

import math
from enum import IntEnum

import numpy as np

from thetahat.kernels.arrays import dot


class State(IntEnum):
    """How a run from one start ended, from best to worst."""

    RUNNING = 0
    PEAK = 1  # a verified local maximum
    FLAT = 2  # the gradient vanishes, but the curvature does too in some direction
    ESCAPED = 3  # a coordinate went beyond its reach, or the objective is infinite
    STUCK = 4  # no step gains anything, although the gradient does not vanish; or the steps ran out
    INFEASIBLE = 5  # the start makes the data impossible, or was skipped


# The same as plain integers, which Numba takes as constants and NumPy compares several times more quickly.
RUNNING, PEAK, FLAT, ESCAPED, STUCK, INFEASIBLE = map(int, State)

# The columns of `memory`, which is what a run keeps from one step to the next.
RADIUS = 0  # of the trust region
PREDICTED = 1  # the gain that the quadratic model predicts for the step on trial
LENGTH = 2  # of that step
STEPS = 3  # how many have been tried
IDLE = 4  # how many in a row have promised no gain
DETOURS = 5  # how often the step on trial has been corrected
WALL = 6  # the number of the last step that made the data impossible
FIRMNESS = 7  # at a peak, how far the Hessian is from singular
N = 8  # the problem's total weight
MEMORY_WIDTH = 9

# A step is judged by its gain as a share of the predicted gain.
ACCEPTABLE, POOR, GOOD = 1e-4, 0.25, 0.7

# Two runs are twins if their next steps take them to one place.
SHORT = 0.3  # a step that is all but sure to be taken
TOGETHER = 0.02  # the distance between two trial points, in each coordinate,
SAME_GAIN = 1e-3  # and between the values per row that are expected there

PATIENT_AFTER = 4  # steps, after which detours are tried
MOST_DETOURS = 3
MOST_IDLE = 3
NO_GAIN = 1e-13
SINGULAR = 1e-14
PANEL = 16  # rows of a factor that are filled in together, and so stay in the cache


def factor(sums: np.ndarray, k: int, damping: float, lower: np.ndarray) -> float:
    """Fill in `lower` with the Cholesky factor of damping·I − Hessian.

    Returns the least share that a pivot has of its diagonal entry, or 0 if the matrix is not positive definite.
    """
    share = 1.0
    for top in range(0, k, PANEL):
        bottom = min(top + PANEL, k)
        for j in range(bottom):
            other = lower[j]
            if j >= top:
                rest = dot(other, other, 0, j)
                diagonal = damping - sums[1 + k + j * (j + 3) // 2]
                if not diagonal - rest > SINGULAR * abs(diagonal):
                    return 0.0
                other[j] = math.sqrt(diagonal - rest)
                share = min(share, 1 - rest / diagonal)
            for i in range(max(top, j + 1), bottom):
                row = lower[i]
                row[j] = (-sums[1 + k + i * (i + 1) // 2 + j] - dot(row, other, 0, j)) / other[j]
    return share


def forward(lower: np.ndarray, vector: np.ndarray) -> float:
    """Solve lower·x = vector in place, and return x·x."""
    square = 0.0
    for i in range(len(vector)):
        rest = 0.0
        for j in range(i):
            rest += lower[i, j] * vector[j]
        vector[i] = (vector[i] - rest) / lower[i, i]
        square += vector[i] * vector[i]
    return square


def direction(sums: np.ndarray, lower: np.ndarray, step: np.ndarray) -> tuple[float, float]:
    """Fill in the Newton step for a Cholesky factor. Returns its product with the gradient, and its length."""
    k = len(step)
    for i in range(k):
        step[i] = sums[1 + i]
    slope = forward(lower, step)
    square = 0.0
    for i in range(k - 1, -1, -1):
        step[i] /= lower[i, i]
        square += step[i] * step[i]
        for j in range(i):
            step[j] -= lower[i, j] * step[i]
    return slope, math.sqrt(square)


def damped(sums: np.ndarray, radius: float, n: float, lower: np.ndarray, step: np.ndarray, spare: np.ndarray) -> float:
    """Fill in a step of about `radius`, and return its predicted gain.

    The damping is found by Moré and Sorensen's (1983) safeguarded Newton iteration, between `low` and `high`.
    """
    k = len(step)
    steepness, curvature = 0.0, 0.0
    for i in range(k):
        steepness += abs(sums[1 + i])
    for i in range(1 + k, len(sums)):
        curvature += 2 * abs(sums[i])
    low = 1e-13 * n
    high = 2 * (low + steepness / radius + curvature)
    damping = max(low, 0.3 * steepness / radius / math.sqrt(k))
    for attempt in range(60):
        is_last = attempt == 59 or high < 1.05 * low
        damping = high if is_last else damping
        guess = 0.0
        if factor(sums, k, damping, lower):
            slope, length = direction(sums, lower, step)
            if is_last or 0.8 * radius < length < 1.1 * radius:
                return 0.5 * (slope + damping * length * length)
            if length < radius:
                high = damping
            else:
                low = damping
            for i in range(k):
                spare[i] = step[i] / length
            guess = damping + (length / radius - 1) / max(forward(lower, spare), 1e-300)
        elif is_last:
            break
        else:
            low = damping
        damping = guess if low < guess < high else math.sqrt(low) * math.sqrt(high)
    for i in range(k):
        step[i] = 0.0
    return 0.0


def gain_of(new: np.ndarray, old: np.ndarray, step: np.ndarray, memory: np.ndarray) -> float:
    """Return what the step on trial has gained: minus infinity if it left the region where the data is possible."""
    for value in new:
        if not abs(value) < 1e300:
            memory[WALL] = memory[STEPS]
            return -math.inf
    gain = new[0] - old[0]
    if max(abs(gain), memory[PREDICTED]) < 1e-11 * (memory[N] + abs(new[0])):  # lost in rounding: ask the gradients
        gain = 0.0
        for i in range(len(step)):
            gain += 0.5 * (new[1 + i] + old[1 + i]) * step[i]
    return gain


def finds_detour(
    new: np.ndarray, gain: float, memory: np.ndarray, lower: np.ndarray, detour: np.ndarray, spare: np.ndarray
) -> bool:
    """Return whether a short `detour` from the trial point, which this fills in, promises to make the step good.

    A straight step leaves a curved ridge. It should return to the ridge before it is judged.
    """
    wanted = GOOD * memory[PREDICTED]
    if not (-math.inf < gain < wanted and memory[DETOURS] < MOST_DETOURS and memory[STEPS] > PATIENT_AFTER):
        return False
    memory[DETOURS] += 1
    room = memory[LENGTH] * 0.2 ** memory[DETOURS]
    return gain + damped(new, room, memory[N], lower, detour, spare) > wanted


def resize_region(gain: float, memory: np.ndarray) -> None:
    """Shrink the trust region after a poor step, and widen it after a good one."""
    if gain < POOR * memory[PREDICTED]:
        memory[RADIUS] = 0.3 * memory[LENGTH]
    elif gain > GOOD * memory[PREDICTED]:
        memory[RADIUS] = max(memory[RADIUS], 2 * memory[LENGTH])


def state_at(
    point: np.ndarray,
    sums: np.ndarray,
    share: float,
    slope: float,
    length: float,
    lower: np.ndarray,
    memory: np.ndarray,
    most_steps: int,
    precision: float,
) -> int:
    """Return RUNNING, or how the run ends at this point.

    `share` and `lower` come from `factor`. `slope` and `length` are the full Newton step's, or infinite without one.
    """
    n = memory[N]
    scale, steepness = 1.0, 0.0
    for i in range(len(lower)):
        scale = max(scale, abs(point[i]) / 30)
        steepness = max(steepness, abs(sums[1 + i]))

    # Beside a flat ridge the Hessian looks definite, by about as much as the step is long.
    is_firm = length <= 1e-2 * share or precision > 1e-2
    is_settled = is_firm and length <= precision * scale and slope <= 3 * precision**2 * n
    is_spent = memory[STEPS] > most_steps
    if not (is_settled or is_spent or memory[IDLE] >= MOST_IDLE or memory[RADIUS] < 1e-15 * scale):
        return RUNNING

    is_settled_to_rounding = length <= 1e-3 * scale and slope <= 1e-7 * n and not is_spent
    if (is_settled or is_settled_to_rounding) and share > 30 * SINGULAR:
        memory[FIRMNESS] = share
        for i in range(len(lower)):
            memory[FIRMNESS] = min(memory[FIRMNESS], (lower[i, i] * scale) ** 2 / n)
        return PEAK
    return FLAT if steepness * scale <= 1e-7 * n else STUCK


def fit_to_region(
    sums: np.ndarray,
    slope: float,
    length: float,
    was_taken: bool,
    memory: np.ndarray,
    lower: np.ndarray,
    step: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Damp the Newton step if it leaves the trust region, and note in `memory` what it promises."""
    predicted = 0.5 * slope
    if not length <= 1.1 * memory[RADIUS]:
        predicted = damped(sums, memory[RADIUS], memory[N], lower, step, spare)
        square = 0.0
        for i in range(len(step)):
            square += step[i] * step[i]
        length = math.sqrt(square)
    if predicted > NO_GAIN * memory[N]:
        memory[IDLE] = 0
    elif length >= 0.5 * memory[LENGTH] or not was_taken:
        memory[IDLE] += 1
    memory[PREDICTED] = predicted
    memory[LENGTH] = length


def advance(
    active: np.ndarray,
    new_sums: np.ndarray,
    state: np.ndarray,
    trials: np.ndarray,
    points: np.ndarray,
    sums: np.ndarray,
    steps: np.ndarray,
    memories: np.ndarray,
    origins: np.ndarray,
    reach: np.ndarray,
    most_steps: int,
    precision: float,
) -> None:
    """Take in the sums at the trial points of the `active` problems, and give each a new trial or a final state.

    `new_sums` has a row for each active problem. The arrays from `state` to `origins` have one for every problem:
    `points` and `sums` are its best so far, and `trials` is `points` plus `steps`.
    """
    k = len(reach)
    lower, spare, detour = np.zeros((k, k)), np.zeros(k), np.zeros(k)
    for slot in range(len(active)):
        p = active[slot]
        new, best = new_sums[slot], sums[p]
        point, trial, step = points[p], trials[p], steps[p]
        memory = memories[p]

        # Judge the step on trial.
        gain = gain_of(new, best, step, memory)
        if finds_detour(new, gain, memory, lower, detour, spare):
            for i in range(k):
                step[i] += detour[i]
                trial[i] += detour[i]
            continue
        memory[DETOURS] = 0
        resize_region(gain, memory)
        is_taken = gain >= ACCEPTABLE * memory[PREDICTED]
        if is_taken:
            for i in range(len(best)):
                best[i] = new[i]
            for i in range(k):
                point[i] = trial[i]
                if abs(point[i] - origins[p, i]) > reach[i]:
                    state[p] = ESCAPED
        elif memory[STEPS] == 0:
            state[p] = ESCAPED if new[0] == math.inf else INFEASIBLE
        if state[p] != RUNNING:
            continue

        # The full Newton step tells whether the run is over.
        memory[STEPS] += 1
        slope, length = math.inf, math.inf
        share = factor(best, k, 0.0, lower)
        if share:
            slope, length = direction(best, lower, step)
        outcome = state_at(point, best, share, slope, length, lower, memory, most_steps, precision)
        state[p] = outcome
        if outcome == PEAK:  # the last step is so short that it is taken unchecked
            best[0] += 0.5 * slope
            for i in range(k):
                point[i] += step[i]
        elif outcome == RUNNING:
            fit_to_region(best, slope, length, is_taken, memory, lower, step, spare)
            for i in range(k):
                trial[i] = point[i] + step[i]
                step[i] = trial[i] - point[i]  # as far as floats can take it


def join_twins(
    leaders: np.ndarray,
    state: np.ndarray,
    trials: np.ndarray,
    sums: np.ndarray,
    memory: np.ndarray,
    groups: int,
    k: int,
) -> None:
    """Stop each run that is about to meet the run from its group's first start, and note that one in `leaders`.

    The arrays are those of `advance`, and runs are numbered start by start.
    """
    for run in range(groups, len(state)):
        if state[run] != RUNNING or memory[run, LENGTH] >= SHORT or memory[run, WALL] >= 0:
            continue
        first = run % groups
        if state[first] > PEAK or memory[first, LENGTH] >= SHORT or memory[first, WALL] >= 0:
            continue
        gap = sums[run, 0] + memory[run, PREDICTED] - sums[first, 0] - memory[first, PREDICTED]
        is_twin = abs(gap) < SAME_GAIN * memory[run, N]
        for i in range(k):
            is_twin = is_twin and abs(trials[run, i] - trials[first, i]) < TOGETHER
        if is_twin:
            state[run], leaders[run] = STUCK, first
