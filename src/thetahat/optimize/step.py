"""One trust-region Newton step for each of many problems. Plain Python, which Numba compiles for large jobs.

A row of sums is the value, the gradient, and the Hessian's lower triangle row by row. Tolerances are per unit of `n`,
the problem's total weight, and steps are measured in working coordinates, where 1 is a large change.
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
RADIUS, PREDICTED, LENGTH, STEPS, IDLE, DETOURS, WALL, FIRMNESS, N = range(9)  # the columns of `memory`

PATIENT_AFTER = 4  # steps
NO_GAIN = 1e-13
SINGULAR = 1e-14
PANEL = 16  # rows of a factor that are filled in together, and so stay in the cache


def factor(sums: np.ndarray, k: int, damping: float, lower: np.ndarray) -> float:
    """The Cholesky factor of damping − Hessian. Returns the least share that a pivot has of its diagonal entry, or 0
    if the matrix is not positive definite."""
    share = 1.0
    for top in range(0, k, PANEL):
        bottom = min(top + PANEL, k)
        for j in range(bottom):
            other = lower[j]
            if j >= top:
                rest, diagonal = dot(other, other, 0, j), damping - sums[1 + k + j * (j + 3) // 2]
                if not diagonal - rest > SINGULAR * abs(diagonal):
                    return 0.0
                other[j], share = math.sqrt(diagonal - rest), min(share, 1 - rest / diagonal)
            for i in range(max(top, j + 1), bottom):
                row = lower[i]
                row[j] = (-sums[1 + k + i * (i + 1) // 2 + j] - dot(row, other, 0, j)) / other[j]
    return share


def forward(lower: np.ndarray, vector: np.ndarray) -> float:
    """Solves lower·x = vector in place, and returns x·x."""
    square = 0.0
    for i in range(len(vector)):
        rest = 0.0
        for j in range(i):
            rest += lower[i, j] * vector[j]
        vector[i] = (vector[i] - rest) / lower[i, i]
        square += vector[i] * vector[i]
    return square


def direction(sums: np.ndarray, lower: np.ndarray, step: np.ndarray) -> tuple[float, float]:
    """Fills in the step for a factor, and returns its product with the gradient, and its length."""
    k = len(step)
    for i in range(k):
        step[i] = sums[1 + i]
    slope, square = forward(lower, step), 0.0
    for i in range(k - 1, -1, -1):
        step[i] /= lower[i, i]
        square += step[i] * step[i]
        for j in range(i):
            step[j] -= lower[i, j] * step[i]
    return slope, math.sqrt(square)


def damped(sums: np.ndarray, radius: float, n: float, lower: np.ndarray, step: np.ndarray, spare: np.ndarray) -> float:
    """Fills in a step of about `radius`, by Moré and Sorensen's search for the damping. Returns its predicted gain."""
    k, steepness, size = len(step), 0.0, 0.0
    for i in range(k):
        steepness += abs(sums[1 + i])
    for i in range(1 + k, len(sums)):
        size += 2 * abs(sums[i])
    low = 1e-13 * n
    high = 2 * (low + steepness / radius + size)
    damping = max(low, 0.3 * steepness / radius / math.sqrt(k))
    for attempt in range(60):
        last = attempt == 59 or high < 1.05 * low
        damping = high if last else damping
        guess = 0.0
        if factor(sums, k, damping, lower):
            slope, length = direction(sums, lower, step)
            if last or 0.8 * radius < length < 1.1 * radius:
                return 0.5 * (slope + damping * length * length)
            if length < radius:
                high = damping
            else:
                low = damping
            for i in range(k):
                spare[i] = step[i] / length
            guess = damping + (length / radius - 1) / max(forward(lower, spare), 1e-300)
        elif last:
            break
        else:
            low = damping
        damping = guess if low < guess < high else math.sqrt(low) * math.sqrt(high)
    for i in range(k):
        step[i] = 0.0
    return 0.0


def gain_of(new: np.ndarray, old: np.ndarray, step: np.ndarray, memory: np.ndarray) -> float:
    """What the step just tried has gained: minus infinity if it left the region where the data is possible."""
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
    """Takes in the sums at the trial points of the `active` problems, and gives each a new trial or a final state."""
    k = len(reach)
    lower, spare, detour = np.zeros((k, k)), np.zeros(k), np.zeros(k)
    for slot in range(len(active)):
        p = active[slot]
        point, trial, own, step, memory = points[p], trials[p], sums[p], steps[p], memories[p]
        gain, predicted = gain_of(new_sums[slot], own, step, memory), memory[PREDICTED]
        if -math.inf < gain < 0.7 * predicted and memory[DETOURS] < 3 and memory[STEPS] > PATIENT_AFTER:
            # A straight step leaves a curved ridge. Climb back onto it before judging the step.
            memory[DETOURS] += 1
            room = memory[LENGTH] * 0.2 ** memory[DETOURS]
            if gain + damped(new_sums[slot], room, memory[N], lower, detour, spare) > 0.7 * predicted:
                for i in range(k):
                    step[i] += detour[i]
                    trial[i] += detour[i]
                continue
        memory[DETOURS] = 0
        if gain < 0.25 * predicted:
            memory[RADIUS] = 0.3 * memory[LENGTH]
        elif gain > 0.7 * predicted:
            memory[RADIUS] = max(memory[RADIUS], 2 * memory[LENGTH])
        taken = gain >= 1e-4 * predicted
        if taken:
            for i in range(len(own)):
                own[i] = new_sums[slot, i]
            for i in range(k):
                point[i] = trial[i]
                if abs(point[i] - origins[p, i]) > reach[i]:
                    state[p] = ESCAPED
        elif memory[STEPS] == 0:
            state[p] = ESCAPED if new_sums[slot, 0] == math.inf else INFEASIBLE
        if state[p] != RUNNING:
            continue
        memory[STEPS] += 1
        n, slope, length, scale, steepness = memory[N], math.inf, math.inf, 1.0, 0.0
        share = factor(own, k, 0.0, lower)
        if share:
            slope, length = direction(own, lower, step)
        for i in range(k):
            scale, steepness = max(scale, abs(point[i]) / 30), max(steepness, abs(own[1 + i]))
        # Beside a flat ridge the Hessian looks definite, by about as much as the step is long.
        is_firm = length <= 1e-2 * share or precision > 1e-2
        settled = is_firm and length <= precision * scale and slope <= 3 * precision**2 * n
        if settled or memory[IDLE] >= 3 or memory[RADIUS] < 1e-15 * scale or memory[STEPS] > most_steps:
            nearly = length <= 1e-3 * scale and slope <= 1e-7 * n and memory[STEPS] <= most_steps
            if (settled or nearly) and share > 30 * SINGULAR:
                state[p] = PEAK  # exactly, or as nearly as rounding allows
                own[0] += 0.5 * slope
                memory[FIRMNESS] = share
                for i in range(k):
                    point[i] += step[i]
                    memory[FIRMNESS] = min(memory[FIRMNESS], (lower[i, i] * scale) ** 2 / n)
            else:
                state[p] = FLAT if steepness * scale <= 1e-7 * n else STUCK
            continue
        predicted = 0.5 * slope
        if not length <= 1.1 * memory[RADIUS]:
            predicted, length = damped(own, memory[RADIUS], n, lower, step, spare), 0.0
            for i in range(k):
                length += step[i] * step[i]
            length = math.sqrt(length)
        if predicted > NO_GAIN * n:
            memory[IDLE] = 0
        elif length >= 0.5 * memory[LENGTH] or not taken:
            memory[IDLE] += 1
        memory[PREDICTED], memory[LENGTH] = predicted, length
        for i in range(k):
            trial[i] = point[i] + step[i]
            step[i] = trial[i] - point[i]  # as far as floats can take it
