"""Newton's method on a penalised likelihood whose penalty is chosen again on each step's quadratic."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators.shrinkage.leverage import leverage_pull
from thetahat.estimators.shrinkage.quadratic import ROUNDING, Mode, Quadratic, Shrinker, made_definite
from thetahat.models.objective import Packed, gradient_of, information, packed, value_of
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.shrinkage.roles import Roles
    from thetahat.models.objective import Objective
    from thetahat.models.regression import RegressionModel

MOST_STEPS, MOST_HALVINGS = 150, 30
PLAIN_STEPS = 6  # before `_Anderson` joins in
MEMORY = 5  # the steps that it extrapolates from
# Squared lengths of a step, in standard errors.
NEAR = 4.0  # within which steps are extrapolated
NEARLY = 1e-4  # which is short enough where the search can go no further
SETTLED = 1e-9  # at which the search ends
LONG_STEP = 0.02  # in a coordinate: one that gains nothing is then running off
LONGEST_NUISANCE_STEP = 1.0
DIFFERENCE = 1e-6  # in a nuisance coordinate, over which the information is differenced
ROWS_FOR_SYMMETRY = 1000  # for each degree of freedom, with which the posterior's mean is its mode
TRACE_OF_NOISE = 1e-7  # the share of its squares that an exact fit is taken to leave
CANCELLATION = 1e-5  # the share of a Gaussian's squares below which what is left of them loses its digits


class Peak(NamedTuple):
    """Where an ascent ended."""

    point: Floats
    value: float  # of the objective, without the learnt penalty
    quadratic: Quadratic  # the last one
    mode: Mode  # on it
    step: Floats  # the last one proposed, which is long if the coordinates are running off
    is_settled: bool
    scale: float = 1.0  # what multiplies the quadratic's covariances: a Gaussian's variance by REML

    @property
    def is_running_off(self) -> bool:
        """Whether the objective has levelled off, and yet the steps are long."""
        return self.is_settled and bool(abs(self.step).max(initial=0) > LONG_STEP)

    @property
    def prior_scales(self) -> Floats:
        """For each term, the sd of its normal prior or the scale of its Laplace prior, in the coordinates."""
        scales = np.zeros(len(self.mode.edf))
        for term, block in enumerate(self.quadratic.roles.blocks):
            if self.mode.precision[block].any() and self.mode.edf[term]:
                scales[term] = np.sqrt(self.scale / self.mode.precision[block.start])
            elif self.mode.strength[block].any():
                scales[term] = self.scale / self.mode.strength[block.start]
        return scales

    @property
    def held_precision(self) -> Floats:
        """The precision of a normal prior on each penalised coordinate that is about as strong as the learnt one."""
        return np.minimum(self.mode.precision + self.mode.strength**2 / 2, 1e3 * self.quadratic.n) / self.scale


class _Expansion(NamedTuple):
    quadratic: Quadratic
    changes: list[Floats]  # of the information, in each nuisance coordinate


@dataclass
class Ascent:
    """The search in one group.

    The nuisance coordinates maximize Laplace's approximation of the likelihood with the penalised coefficients
    integrated out, and the flat ones too, as in REML. The information's change with the coefficients is left out of
    that, as in Wood, Goude and Shaw (2015).

    Attributes:
        model: The likelihood.
        objective: The log-likelihood, plus any prior that is not learnt.
        rows: The group's number of rows.
        is_gaussian: Whether the objective is a Gaussian linear model's with an unknown sd.
        integrates: Whether the nuisances allow for the coefficients.
    """

    model: RegressionModel
    objective: Objective
    group: int
    roles: Roles
    rows: int
    is_gaussian: bool
    integrates: bool = True
    _last: _Expansion | None = field(default=None, init=False)

    def expand(self, point: Floats) -> Quadratic | None:
        """Return the quadratic at a point, in one pass over the rows, or None if the data is impossible there."""
        expansion = self._expansion(point)
        return None if expansion is None else expansion.quadratic

    def _expansion(self, point: Floats) -> _Expansion | None:
        moved = self.roles.nuisance if self.integrates and not self.is_gaussian else self.roles.nuisance[:0]
        last = self._last
        if last is not None and len(last.changes) >= len(moved) and np.array_equal(last.quadratic.point, point):
            return last
        points = np.tile(point, (1 + len(moved), 1))
        points[1 + np.arange(len(moved)), moved] += DIFFERENCE
        sums = self._sums(points)
        if not np.isfinite(sums).all():
            return None
        n = float(self.objective.n[self.group])
        quadratic = Quadratic(self.roles, point, sums[0], n, self.rows, self.is_gaussian)
        changes = [information(each - sums[0], self.objective.size) / DIFFERENCE for each in sums[1:]]
        self._last = _Expansion(quadratic, changes)
        return self._last

    def _sums(self, points: Floats) -> Packed:
        roles, size = self.roles, self.objective.size
        sums = self.objective.sums(roles.model_points(points), np.full(len(points), self.group))
        if roles.mixing is None:
            return sums
        gradients = roles.search_gradients(gradient_of(sums, size))
        return packed(value_of(sums), gradients, -roles.mixed(information(sums, size)))

    def climb(self, start: Floats, shrinker: Shrinker, tolerance: float = SETTLED) -> Peak | None:
        """Return where the search from `start` ends, or None if the data is impossible there."""
        at = self._expansion(start)
        if at is None:
            return None
        if self.is_gaussian:
            return self._least_squares(at.quadratic, shrinker)

        secant, anderson, tilt = _Secant(), _Anderson(), np.zeros(self.objective.size)
        for count in range(MOST_STEPS):
            if self.roles.modelled and self.integrates and count:
                tilt = self._tilt(at.quadratic.tilted(tilt), shrinker)
            plain = at.quadratic.tilted(tilt)
            quadratic = shrinker.for_step(plain)
            mode = shrinker.solve(quadratic)
            step, pull, length = self._step(at._replace(quadratic=quadratic), mode, shrinker, secant)
            if is_settled := length < tolerance + 1e-15 * quadratic.n:
                break
            extrapolated = anderson.next_point(quadratic, mode, step, length) if count >= PLAIN_STEPS else None
            ahead = None if extrapolated is None else self._expansion(extrapolated)
            ahead = ahead or self._along(quadratic, step, mode, shrinker, pull, tilt)
            if ahead is None or np.any(abs(ahead.quadratic.point[: len(step)]) > self.objective.reach):
                break
            at = ahead
        mode = mode if quadratic is plain else shrinker.solve(plain)
        return Peak(plain.point, plain.value, plain, mode, step, is_settled or length < NEARLY)

    def _step(self, at: _Expansion, mode: Mode, shrinker: Shrinker, secant: _Secant) -> tuple[Floats, Floats, float]:
        """Return Newton's step, the pull on the nuisances, and the step's squared length in standard errors."""
        quadratic, nuisance = at.quadratic, self.roles.nuisance
        step, pull = quadratic.step(mode.coefficients), np.zeros(len(quadratic.gradient))
        length = abs(step @ quadratic.information @ step) + mode.precision @ step[self.roles.penalised] ** 2
        if not (len(nuisance) or self.roles.modelled):
            return step, pull, float(length)
        cov = quadratic.covariance(shrinker.covariance())
        if self.roles.modelled and length < 1:
            step = quadratic.coupling_gain(cov) @ step
        if len(nuisance):
            pull[nuisance] = self._pull(at, mode, cov)
            score = (quadratic.gradient + pull - quadratic.information @ step)[nuisance]
            slopes, curvature = nuisance_slopes(quadratic, cov)
            move = secant.step(quadratic.point[nuisance], score, curvature, is_near=bool(length < 1))
            step = step + slopes @ move
            length += abs(move @ score)
        return step, pull, float(length)

    def _tilt(self, quadratic: Quadratic, shrinker: Shrinker) -> Floats:
        """Return the gradient of REML's log determinant in the coefficients of a dispersion's formula."""
        shrinker.solve(quadratic)
        roles = self.roles
        point, cov = roles.model_points(quadratic.point), self._central_cov(quadratic, shrinker)
        return roles.search_gradients(leverage_pull(self.model, point, self.group, cov, roles.modelled))

    def _central_cov(self, quadratic: Quadratic, shrinker: Shrinker) -> Floats:
        """Return the covariance of the model's coordinates at the last mode, with 0 for those of dispersions."""
        is_central = self.roles.sides == 0
        return self.roles.mixed(quadratic.covariance(shrinker.covariance()) * is_central * is_central[:, None])

    def posterior_mean(self, peak: Peak, shrinker: Shrinker) -> Floats | None:
        """Return the model's point with the coefficients at their mean, to first order, or None if the mode is as good.

        Where outcomes are nearly separated, the posterior is skewed away from 0, and predictions that are averaged
        about its mode are far too unsure (Tierney and Kadane, 1986).
        """
        model, fitted = self.model, len(self.roles.flat) + peak.mode.edf.sum()
        params = tuple(name for name in model.bases if name not in self.roles.modelled)
        if self.is_gaussian or not params or peak.quadratic.n > ROWS_FOR_SYMMETRY * fitted:
            return None
        cov = self._central_cov(peak.quadratic, shrinker)
        point = self.roles.model_points(peak.point).copy()
        point[: len(cov)] += cov @ leverage_pull(model, point, self.group, cov, params)
        return point if np.isfinite(point).all() else None

    def _pull(self, at: _Expansion, mode: Mode, cov: Floats) -> Floats:
        """Return the gradient in the nuisances of minus half the log determinant of what is integrated out."""
        quadratic, roles = at.quadratic, self.roles
        pulls = np.zeros(len(roles.nuisance))
        for place, change in enumerate(at.changes if self.integrates else ()):
            trace = np.vdot(cov, change)
            if mode.barrier:
                diagonals = change.diagonal()[roles.penalised], quadratic.information.diagonal()[roles.penalised]
                trace += mode.barrier * diagonals[0].sum() / diagonals[1].sum()
            pulls[place] = -trace / 2
        return pulls

    def _along(
        self, quadratic: Quadratic, step: Floats, mode: Mode, shrinker: Shrinker, pull: Floats, tilt: Floats
    ) -> _Expansion | None:
        """Return the expansion at the longest share of a step that gains about what the quadratic promises."""
        rounding = 1e-12 * (quadratic.n + abs(quadratic.value))
        for share in 0.5 ** np.arange(MOST_HALVINGS):
            move, point = share * step, quadratic.point.copy()
            point[: len(step)] += move
            if (ahead := self._expansion(point)) is None:
                continue
            others = pull @ move + mode.penalty(quadratic.origin) - mode.penalty(ahead.quadratic.origin)
            promised = others + move @ (quadratic.gradient - quadratic.information @ move / 2)
            gained = others + shrinker.worth(tilt @ move + ahead.quadratic.value - quadratic.value)
            if gained >= min(0.01 * promised, max(2 * promised, -1)) - rounding:
                return ahead
        return None

    def exact_fit(self, quadratic: Quadratic, shrinker: Shrinker) -> Peak:
        """Solve a Gaussian that leaves no residuals, as if it left a trace. With none, rounding would pick the fit."""
        padded = copy.copy(quadratic)
        padded.squares += TRACE_OF_NOISE * max(quadratic.squares - 2 * quadratic.flat_gain, 0)
        peak = self._least_squares(padded, shrinker, rounds=1)
        return peak._replace(value=float(value_of(self._sums(peak.point[None]))[0]))

    def _least_squares(self, quadratic: Quadratic, shrinker: Shrinker, rounds: int = 2) -> Peak:
        """Solve a Gaussian's one quadratic. Only a fit that leaves next to nothing takes another, nearer one."""
        n, flats, log_sd = quadratic.n, len(self.roles.flat), self.roles.nuisance[0]
        for left in reversed(range(rounds)):
            mode = shrinker.solve(quadratic)
            squares = max(quadratic.squares - 2 * quadratic.gain(mode.coefficients), ROUNDING * quadratic.squares)
            point = quadratic.point.copy()
            point[: len(quadratic.gradient)] += quadratic.step(mode.coefficients)
            if squares > CANCELLATION * quadratic.squares or not left:
                break
            point[log_sd] += np.log(squares / quadratic.squares) / 2
            if (nearer := self.expand(point)) is None:
                break
            quadratic = nearer

        # At REML's spreads the penalty on the squares equals what the coefficients fitted of them.
        fitted = mode.edf.sum() + mode.barrier
        scale = squares / (n - flats - fitted) if n > flats + fitted else np.nan
        point[log_sd] = quadratic.point[log_sd] + np.log(scale) / 2
        value = quadratic.value + (quadratic.squares - squares / scale - n * np.log(scale)) / 2
        return Peak(point, value, quadratic, mode, np.zeros(0), True, scale)


def nuisance_slopes(quadratic: Quadratic, cov: Floats) -> tuple[Floats, Floats]:
    """Return the slopes of all the coordinates' best values in the nuisances, and the curvature along those.

    `cov` is given the nuisances. Where shrinkage leaves little curvature, the strengths would move to make up for it,
    so half of what the flat coordinates alone leave is kept.
    """
    nuisance, flat = quadratic.roles.nuisance, quadratic.roles.flat
    coupling = quadratic.information[:, nuisance]
    slopes = -cov @ coupling
    curvature = coupling[nuisance] + coupling.T @ slopes
    least = (coupling[nuisance] - coupling[flat].T @ quadratic.flat_cov @ coupling[flat]) / 2
    slopes[nuisance] = np.eye(len(nuisance))
    return slopes, made_definite(curvature if np.all(curvature.diagonal() >= least.diagonal()) else least)


class _Secant:
    """Newton steps in the nuisances, lengthened by what the last step showed of the true curvature.

    With many coefficients a dispersion and the strengths trade off, which the quadratic does not know.
    """

    def __init__(self) -> None:
        self._last: tuple[Floats, Floats] | None = None

    def step(self, values: Floats, score: Floats, curvature: Floats, is_near: bool) -> Floats:
        """Return the next step. `is_near` says that the coefficients are about at their best, so the score is right."""
        step = np.linalg.solve(curvature, score)
        if self._last is not None and is_near:
            moved, fall = values - self._last[0], self._last[1] - score
            if (expected := moved @ curvature @ moved) > 0:
                step /= np.clip(moved @ fall / expected, 0.1, 4)
        self._last = (values, score) if is_near else None
        return np.asarray(step / max(abs(step).max() / LONGEST_NUISANCE_STEP, 1))


class _Anderson:
    """Extrapolates from the last few steps to where the step is 0 (Anderson, 1965).

    The strengths and the leverages move with the coefficients, so that plain steps can creep, or swing to and fro.
    """

    def __init__(self) -> None:
        self._history: list[tuple[Floats, Floats]] = []  # points and their steps

    def next_point(self, quadratic: Quadratic, mode: Mode, step: Floats, length: float) -> Floats | None:
        """Return the next point, or None if the search is not near enough its end, or is running off."""
        point = quadratic.point.copy()
        self._history = [*self._history[-MEMORY:], (point[: len(step)].copy(), step)] if length < NEAR else []
        if len(self._history) < 2:
            return None
        information = abs(quadratic.information.diagonal())
        information[quadratic.roles.penalised] += mode.precision
        weights = np.sqrt(information)
        moves, changes = np.diff(self._history, axis=0).transpose(1, 2, 0)
        mix = np.linalg.lstsq(changes * weights[:, None], step * weights, 1e-6)[0]
        move = step - (moves + changes) @ mix
        if np.sum(np.square(move * weights)) > NEAR or abs(move).max() > LONGEST_NUISANCE_STEP:
            return None
        point[: len(step)] += move
        return point
