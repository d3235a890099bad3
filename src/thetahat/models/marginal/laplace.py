"""Laplace's approximation for any grouped terms and penalties, with its exact gradient. For a Gaussian it is exact.

The standard normal effects u enter the rows through *loadings*, which are their columns times their spread's root.
The value is ℓ − ½·|u|² − ½·log|H| at the mode, where H = I + Uᵀ·W·U. Its gradient needs the rows' third derivatives,
and those entries of H⁻¹ whose effects share a row (Kristensen et al., 2016).
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.marginal import conditioning
from thetahat.models.marginal.average_information import average_hessian
from thetahat.models.marginal.integral import FEW_ROWS, Conditional, Evaluation, Integral, LevelModes
from thetahat.models.marginal.joint_system import Effects, System
from thetahat.models.marginal.results import JointPrecision, Method
from thetahat.models.marginal.rows import add_level_products
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.formulas.gaussian_terms import GroupedTerm
    from thetahat.models.marginal.rows import GroupRows, RowJets
    from thetahat.models.marginal.split import Split

MOST_STEPS, MOST_HALVINGS = 100, 40
SETTLED, NEAR, AT_ROUNDING = 1e-11, 1e-4, 1e-7  # lengths of a step in the standard normal effects
FIRST_DAMPING = 0.25


class _State(NamedTuple):
    """The rows at some values of what is integrated out: the grouped effects, and then the penalised directions."""

    latent: Floats
    point: Floats
    etas: Floats
    jets: RowJets
    value: float  # the log density of the rows and the effects together


class _Mode(NamedTuple):
    outer: Floats
    state: _State
    system: System


class Laplace(Integral):
    """Laplace's approximation for rows in memory.

    With `is_gaussian`, the rows are Gaussian in all that is integrated out. It may then be restricted.
    """

    def __init__(
        self, rows: GroupRows, terms: Sequence[GroupedTerm], split: Split, is_gaussian: bool, is_restricted: bool
    ) -> None:
        self.split, self._rows = split, rows
        self.method = Method.EXACT if is_gaussian else Method.LAPLACE
        self.is_orthogonal, self.is_restricted = is_gaussian, is_gaussian and is_restricted
        self.is_cheap = rows.length <= FEW_ROWS
        self._effects = Effects(rows, terms, split.grouped)
        self._touched = tuple(sorted({rows.coordinate_of(spread.param) for spread in split.spreads}))
        self._last: _Mode | None = None

        # With many rows the average information is as good as the observed one, unless there is a correlation.
        has_one_sd = len(rows.model.bases) == 1 and not rows.model.curves
        self._is_averaged = is_gaussian and has_one_sd and not split.penalties
        self.has_exact_hessian = not (self.is_cheap or any(term.is_correlated for term in terms))

    # The mode.

    def _state(self, outer: Floats, loadings: Floats, latent: Floats) -> _State:
        count = self._effects.size
        point = self.split.point(outer, latent[count:])
        etas = self._rows.times(point)
        self._effects.add_times(etas, loadings, latent[:count])
        jets = self._rows.jets(etas, point)
        value = jets.values.sum() - latent @ latent / 2
        is_possible = np.isfinite(value + jets.scores.sum() + jets.weights.sum())
        return _State(latent, point, etas, jets, value if is_possible else -np.inf)

    def _system(self, outer: Floats, loadings: Floats, state: _State) -> System | None:
        """Factor the information at a state. Where the density is not concave it is damped, which finds no mode."""
        directions, prior = conditioning.border_of(self.split, outer, self.is_restricted)
        damping = 0.0
        for _ in range(MOST_HALVINGS):
            try:
                return System(self._effects, loadings, state.jets.weights, directions, prior, damping)
            except np.linalg.LinAlgError:
                damping = 4 * damping or FIRST_DAMPING
        return None

    def _mode(self, outer: Floats) -> _Mode | None:
        """Return the mode, searched from the last one or else from 0, or None if none is found."""
        if self._last is not None and np.array_equal(self._last.outer, outer):
            return self._last
        found = None if self._last is None else self._climbed(outer, self._last)
        found = found or self._climbed(outer, None)
        self._last = found or self._last
        return found

    def _climbed(self, outer: Floats, earlier: _Mode | None) -> _Mode | None:
        """Run Newton's method with halving. The system that is returned is that of the mode itself."""
        loadings = self._effects.loadings(outer, self.split)
        size = self._effects.size + len(self.split.owners)
        state = self._state(outer, loadings, np.zeros(size) if earlier is None else earlier.state.latent)
        system, last_length = None, np.inf
        if earlier is not None and not self.is_orthogonal and abs(outer - earlier.outer).max() < NEAR:
            system = earlier.system  # which is good enough for the first step
        for _ in range(MOST_STEPS):
            if state.value == -np.inf:
                return None
            is_current = system is None
            system = system or self._system(outer, loadings, state)
            if system is None:
                return None
            step = system.solve(self._pulled_back(outer, loadings, state.jets.scores) - state.latent)
            if self.is_orthogonal:  # one step is exact, and leaves the information of the mean as it is
                state = self._state(outer, loadings, state.latent + step)
                return _Mode(outer.copy(), state, system) if state.value > -np.inf and not system.damping else None
            length = abs(step).max(initial=0)
            if is_current and (length < SETTLED or last_length / 2 < length < AT_ROUNDING):
                return None if system.damping else _Mode(outer.copy(), state, system)
            state, system, last_length = self._stepped(outer, loadings, state, step), None, length
        return None

    def _stepped(self, outer: Floats, loadings: Floats, state: _State, step: Floats) -> _State:
        """Return the state after the longest half, quarter, … of a step that loses nothing."""
        for halvings in range(MOST_HALVINGS):
            trial = self._state(outer, loadings, state.latent + step / 2**halvings)
            if trial.value >= state.value - 1e-11 * (self._rows.length + abs(state.value)):
                return trial
        return state._replace(value=-np.inf)

    def _pulled_back(self, outer: Floats, loadings: Floats, scores: Floats) -> Floats:
        """Return derivatives in what is integrated out, from those (R, rows) in the row coordinates."""
        grouped = self._effects.transposed(loadings, scores)
        if not self.split.penalties:
            return grouped
        return np.concatenate(
            [grouped, self._rows.transposed(scores) @ self.split.penalised * self.split.sigmas(outer)]
        )

    # The value and its gradient.

    def evaluate(self, outer: Floats) -> Evaluation:
        mode = self._mode(outer)
        if mode is None:
            return Evaluation.impossible(len(outer))
        gradient, (_, state, system) = self._gradient(mode), mode
        if not (self._is_averaged and outer[self.split.free.shape[1] :].all()):
            return Evaluation(self.value(outer), gradient)
        hessian = average_hessian(self.split, outer, gradient, self._effects, system, state.jets, state.latent)
        return Evaluation(self.value(outer), gradient, hessian)

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        return at.hessian if at.hessian is not None and self.has_exact_hessian else super().hessian(outer, at)

    def gradient(self, outer: Floats) -> Floats:
        mode = self._mode(outer)
        return np.zeros(len(outer)) if mode is None else self._gradient(mode)

    def value(self, outer: Floats) -> float:
        mode = self._mode(outer)
        return -np.inf if mode is None else mode.state.value - mode.system.log_determinant / 2

    def _gradient(self, mode: _Mode) -> Floats:
        outer, state, system = mode
        rows, split, effects, count = self._rows, self.split, self._effects, self._effects.size
        scores, weights, loadings = state.jets.scores, state.jets.weights, system.loadings
        with_rows, variances = system.covariances_with_rows(self._touched)

        # How the determinant pulls on each row coordinate, directly and by moving the mode.
        thirds = rows.third_derivatives(state.etas, state.point, self._touched)
        pull = np.zeros_like(scores)
        for third, (a, b) in zip(thirds, combinations_with_replacement(self._touched, 2), strict=True):
            pull += third * (variances[a, b] / 2 if a == b else variances[a, b])
        total, adjoint = scores + pull, np.zeros_like(state.latent)
        if not self.is_orthogonal:
            adjoint = system.solve(self._pulled_back(outer, loadings, pull))
            moved = np.zeros_like(scores)
            if split.penalties:
                moved = rows.times(split.penalised @ (split.sigmas(outer) * adjoint[count:]))
            effects.add_times(moved, loadings, adjoint[:count])
            total -= np.einsum("abi,bi->ai", weights, moved)

        in_model = rows.transposed(total)
        gradient = [in_model @ split.free]
        in_loadings = np.empty_like(loadings)
        for e, (a, cells) in enumerate(zip(effects.coordinates, effects.cells, strict=True)):
            in_loadings[e] = total[a] * state.latent[cells] + scores[a] * adjoint[cells]
            in_loadings[e] -= sum(weights[a, b] * with_rows[b][e] for b in self._touched)
        for spread, span, own in zip(split.grouped, split.spans, effects.spans, strict=False):
            in_root = effects.columns[own] @ in_loadings[own].T
            gradient.append((spread.root(outer[span]).slopes * in_root).sum(axis=(1, 2)))
        if split.penalties:
            in_sigmas = state.latent[count:] * (in_model @ split.penalised) - system.leverages(split.penalised)
            in_sigmas += adjoint[count:] * (rows.transposed(scores) @ split.penalised)
            gradient.append(np.cosh(outer[-len(split.penalties) :]) * np.bincount(split.owners, in_sigmas))
        return np.concatenate(gradient)

    # The rest.

    def information(self, outer: Floats) -> Floats:
        mode = self._mode(outer)
        if mode is None:
            return np.full((self.split.is_coefficient.sum(),) * 2, np.nan)
        return conditioning.free_information(self.split, outer, mode.system.reduced[0])

    def conditional(self, outer: Floats) -> Conditional:
        mode = self._mode(outer)
        assert mode is not None
        _, state, system = mode
        effects, split = self._effects, self.split
        information, slopes = system.reduced_at(state.jets.weights)
        levels = []
        for own, count, drifts in zip(effects.spans, effects.counts, self._drifts(mode), strict=True):
            cells = effects.offsets[own] + np.arange(count)[:, None]
            left, right = np.broadcast_arrays(cells[:, :, None], cells[:, None])
            covariances = system.inverse[effects.pattern.places(left.ravel(), right.ravel())].reshape(left.shape)
            levels.append(LevelModes(state.latent[cells], covariances, slopes[cells], drifts))

        cov, outer_slopes, doubt = conditioning.dependence(
            split, outer, self._rows.transposed(state.jets.scores), information
        )
        precision = JointPrecision(*effects.pattern.entries(system.matrix())) if len(levels) > 1 else None
        return Conditional(
            point=state.point,
            cov=cov,
            slopes=outer_slopes,
            doubt=doubt,
            edf=conditioning.effective_degrees_of_freedom(split, outer, information, levels),
            loglik=state.value - system.latent_log_determinant / 2,
            conditional_loglik=float(state.jets.values.sum()),
            levels=tuple(levels),
            precision=precision,
        )

    def _drifts(self, mode: _Mode) -> list[Floats]:
        """Return the `drifts` of each grouped term's `LevelModes`."""
        outer, (latent, _, _, jets, _), system = mode
        effects, split = self._effects, self.split
        roots = [spread.root(outer[span]) for spread, span in zip(split.grouped, split.spans, strict=False)]
        pulls = []
        for root, own in zip(roots, effects.spans, strict=True):
            for slope in root.slopes:
                loadings, moved = np.zeros_like(system.loadings), np.zeros_like(jets.scores)
                loadings[own] = slope.T @ effects.columns[own]
                effects.add_times(moved, loadings, latent)
                resisted = effects.transposed(system.loadings, np.einsum("abi,bi->ai", jets.weights, moved))
                pulls.append(effects.transposed(loadings, jets.scores) - resisted)
        steps = system.solve_effects(np.array(pulls).T)

        drifts, first = [], 0
        for root, own, count in zip(roots, effects.spans, effects.counts, strict=True):
            cells = effects.offsets[own] + np.arange(count)[:, None]
            drifts.append(np.einsum("ef,lfs->les", root.value, steps[cells]))
            drifts[-1][..., first : first + len(root.slopes)] += np.einsum("sef,lf->les", root.slopes, latent[cells])
            first += len(root.slopes)
        return drifts

    def start(self) -> Floats:
        outer, effects = super().start(), self._effects
        point = self.split.point(outer)
        jets = self._rows.jets(self._rows.times(point), point)
        for spread, span, own, count in zip(
            self.split.grouped, self.split.spans, effects.spans, effects.counts, strict=False
        ):
            a, columns = effects.coordinates[own.start], effects.columns[own]
            sums = np.zeros((count, spread.width, spread.width + 1))
            codes = effects.cells[own.start] - effects.offsets[own.start]
            add_level_products(sums, codes, columns, np.vstack([columns * jets.weights[a, a], jets.scores[a]]))
            outer[span] = conditioning.moment_start(spread, sums[..., -1], sums[..., :-1])
        return outer
