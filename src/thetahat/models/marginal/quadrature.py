"""Adaptive Gauss-Hermite quadrature for one grouping factor with a single effect (Liu and Pierce, 1994).

Each level's nodes are centred on its mode and scaled by its curvature there. The gradient is the posterior mean of the
rows' score, and the Hessian is the mean of theirs plus the variance of that score (Louis, 1982).
"""

from __future__ import annotations

import copy
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.marginal import conditioning, one_factor
from thetahat.models.marginal.integral import FEW_ROWS, Conditional, Evaluation, Integral
from thetahat.models.marginal.results import Method
from thetahat.models.marginal.rows import MOST_KEPT, STRETCH_CELLS, add_level_products, each_on_threads, hessian_places
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.formulas.gaussian_terms import GroupedTerm
    from thetahat.models.marginal.rows import GroupRows
    from thetahat.models.marginal.split import Split

NODES = (7, 11, 15, 25, 41, 65, 101, 161, 255)  # of each rule in turn
FIRST_NODES = {True: 15, False: 7}  # for few rows, and for many
BATCH = 12_000  # rows, to which whole levels are gathered
MOST_STEPS = 200
SETTLED, CLOSE, ROUGH = 1e-10, 1e-6, 0.2  # the last step to a mode, in its standard deviations


def finer_than(nodes: int) -> int | None:
    """Return the nodes of the next rule, or None if there is none."""
    return next((count for count in NODES if count > nodes), None)


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """Return the nodes, and the logarithms of their weights over the standard normal density's kernel."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


class _Modes(NamedTuple):
    """Where each level's standard normal effect is most probable, and the rows' packed derivatives about there."""

    centres: Floats
    curvatures: Floats
    packed: Floats


class _Derivatives(NamedTuple):
    """The rows' sums at the modes, before the spread scales the effects. Levels lie along the last axis."""

    value: float
    score: Floats  # (k,)
    gram: Floats  # (k, k)
    by_level: Floats  # (k + 2, levels): the effect's information with each coordinate and itself, and its score


class _Batch:
    """The rows of some whole levels, in order of level."""

    def __init__(self, rows: GroupRows, sizes: Ints, column: Floats, coordinate: int, job: int) -> None:
        self._rows, self._sizes, self._column, self._a, self._job = rows, sizes, column, coordinate, job
        self._codes = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = np.cumsum(sizes) - sizes
        self._kept = rows.design() if job * rows.model.size <= MOST_KEPT else None
        self._effects = np.zeros(len(sizes))  # the last modes, times their spread

    def _design_and_etas(self, point: Floats) -> tuple[Floats, dict[int, Floats]]:
        rows = self._rows
        design = rows.design() if self._kept is None else self._kept
        return design, {a: point[rows.spans[a]] @ design[rows.spans[a]] for a in rows.model.varying}

    def _modes(self, etas: dict[int, Floats], point: Floats, sigma: float, precision: float) -> _Modes | None:
        """Run Newton's method in each level, from its last mode. A step that loses is halved."""
        a, rows = self._a, self._rows
        loading, second = sigma * self._column, hessian_places(rows.width)[a, a]
        trials = (self._effects / sigma).clip(-6, 6) if sigma else np.zeros(len(self._sizes))
        centres, values = np.zeros_like(trials), np.full(len(trials), -np.inf)
        for attempt in range(MOST_STEPS):
            packed = rows.packed(etas | {a: etas[a] + loading * trials[self._codes]}, point, self._job)
            new_values = np.add.reduceat(packed[0], self._starts) - trials**2 / 2
            slopes = np.add.reduceat(loading * packed[1 + a], self._starts) - trials
            curvatures = 1 - np.add.reduceat(loading * loading * packed[second], self._starts)
            is_possible = np.isfinite(new_values + slopes + curvatures)
            is_taken = is_possible & (new_values >= values - 1e-11 * (self._sizes + abs(new_values)))
            steps = slopes / np.where(curvatures > 0, curvatures, 1 - curvatures)
            if np.all(is_taken & (steps * slopes <= precision**2 + (1e-15 * trials * curvatures) ** 2)):
                self._effects = sigma * (trials + steps)
                return _Modes(trials + steps, np.maximum(curvatures, 1e-2), packed)
            centres, values = np.where(is_taken, trials, centres), np.where(is_taken, new_values, values)
            searched = (-1) ** attempt * (attempt // 2) / 4  # where no possible value is known yet
            retreats = np.where(values > -np.inf, (centres + trials) / 2, searched)
            trials = np.where(is_taken, trials + steps.clip(-3 - abs(trials), 3 + abs(trials)), retreats)
            if attempt > MOST_STEPS // 4 and values.min() == -np.inf:
                break
        self._effects[:] = 0
        return None

    def integrated(self, point: Floats, sigma: float, count: int, precision: float) -> Evaluation:
        """Return the log-likelihood by `count` nodes, with its derivatives in the model's coordinates and then σ."""
        rows, a, column = self._rows, self._a, self._column
        design, etas = self._design_and_etas(point)
        k = len(design)
        modes = self._modes(etas, point, sigma, precision)
        if modes is None:
            return Evaluation.impossible(k + 1)
        nodes, log_weights = _rule(count)
        scales = modes.curvatures**-0.5
        effects = modes.centres[:, None] + scales[:, None] * nodes  # (levels, nodes)
        centre, scale = column * modes.centres[self._codes], column * scales[self._codes]
        at_nodes = {b: np.tile(eta, count) for b, eta in etas.items() if b != a}
        at_nodes[a] = np.column_stack([np.ones(count), nodes]) @ np.array([etas[a] + sigma * centre, sigma * scale])
        packed = rows.packed(at_nodes, point, self._job).reshape(-1, count, rows.length)

        logs = np.add.reduceat(packed[0], self._starts, axis=1).T + log_weights - effects**2 / 2
        logs[~(logs < np.inf)] = -np.inf
        peaks = logs.max(axis=1, keepdims=True)
        posterior = np.exp(logs - peaks)
        totals = posterior.sum(axis=1, keepdims=True)
        posterior /= totals
        value = float((peaks[:, 0] + np.log(totals[:, 0] * scales)).sum())
        row_posterior = np.repeat(posterior.T, self._sizes, axis=1)
        if not posterior.all():  # the derivatives at an impossible node may be NaN
            packed[:, row_posterior == 0] = 0

        scores = np.empty((*effects.shape, k + 1))
        for b, span in enumerate(rows.spans):
            columns = np.vstack([design[span], column]) if b == a else design[span]
            sums = np.zeros((*effects.shape, len(columns)))
            add_level_products(sums, self._codes, packed[1 + b], columns, self._job)
            scores[..., span] = sums[..., : span.stop - span.start]
            if b == a:
                scores[..., k] = sums[..., -1] * effects
        means = posterior[:, None] @ scores
        scores -= means
        scores *= np.sqrt(posterior)[..., None]
        hessian = scores.reshape(-1, k + 1).T @ scores.reshape(-1, k + 1)

        # The rows' second derivatives, averaged over the nodes: plain, times the node, and times its square.
        seconds = packed[1 + rows.width :]
        seconds *= row_posterior
        moments = (nodes ** np.arange(3)[:, None] @ seconds)[hessian_places(rows.width) - 1 - rows.width]
        for b, span in enumerate(rows.spans):
            hessian[span, :k] += design[span] @ rows.weighted(design, moments[b, :, 0]).T
            hessian[span, k] += design[span] @ (centre * moments[a, b, 0] + scale * moments[a, b, 1])
        hessian[k, :k] = hessian[:k, k]
        plain, once, twice = moments[a, a]
        hessian[k, k] += centre @ (centre * plain + 2 * scale * once) + scale @ (scale * twice)
        return Evaluation(value, means.sum(axis=(0, 1)), hessian)

    def derivatives(self, point: Floats, sigma: float, precision: float) -> _Derivatives | None:
        """Return the rows' derivatives at the modes, or None if some level has none."""
        rows, a = self._rows, self._a
        design, etas = self._design_and_etas(point)
        modes = self._modes(etas, point, sigma, precision)
        if modes is None:
            return None
        scores, weights = modes.packed[1 : 1 + rows.width], -modes.packed[hessian_places(rows.width)]
        products = np.vstack([rows.weighted(design, weights[a]), self._column * weights[a, a], scores[a]])
        return _Derivatives(
            modes.packed[0].sum(),
            np.concatenate([design[span] @ scores[b] for b, span in enumerate(rows.spans)]),
            np.vstack([design[span] @ rows.weighted(design, weights[b]).T for b, span in enumerate(rows.spans)]),
            np.add.reduceat(products * self._column, self._starts, axis=1),
        )


class Quadrature(Integral):
    """The marginal likelihood of one term with a single effect, for rows in memory."""

    method = Method.QUADRATURE

    def __init__(self, rows: GroupRows, term: GroupedTerm, split: Split, nodes: int | None = None) -> None:
        self.split = split
        self.is_cheap = rows.length <= FEW_ROWS
        self.nodes = nodes or FIRST_NODES[self.is_cheap]
        codes = rows.codes(term)
        sizes = np.bincount(codes, minlength=term.count)
        self._is_present = sizes > 0
        sizes = sizes[self._is_present]
        is_sorted = bool(np.all(codes[1:] >= codes[:-1]))
        order = None if is_sorted else np.argsort(codes.astype(np.min_scalar_type(term.count)), kind="stable")

        starts = np.append(0, np.cumsum(sizes))
        size = max(1, min(BATCH, 2 * STRETCH_CELLS // rows.model.size))
        firsts = np.unique(np.searchsorted(starts, np.append(np.arange(0, rows.length, size), rows.length)))

        def batch(levels: tuple[int, int]) -> _Batch:
            stretch = slice(*starts[list(levels)])
            some = rows.take(stretch if order is None else order[stretch])
            column = some.effect_columns(term, split.grouped[0].frame)[0]
            return _Batch(some, sizes[slice(*levels)], column, rows.coordinate_of(term.param), rows.length)

        self._batches = each_on_threads(batch, list(pairwise(firsts)))
        self._last: tuple[tuple[bytes, int], Evaluation] = (b"", 0), Evaluation.impossible(0)

    def refined(self) -> Quadrature | None:
        if (nodes := finer_than(self.nodes)) is None:
            return None
        finer = copy.copy(self)
        finer.nodes = nodes
        return finer

    def evaluate(self, outer: Floats) -> Evaluation:
        key = outer.tobytes(), self.nodes
        if self._last[0] != key:
            self._last = key, self._evaluate(outer)
        return self._last[1]

    def _evaluate(self, outer: Floats) -> Evaluation:
        point, sigma, free = self.split.point(outer), float(np.sinh(outer[-1])), self.split.free
        precision = CLOSE if self.is_cheap else ROUGH
        parts = each_on_threads(lambda batch: batch.integrated(point, sigma, self.nodes, precision), self._batches)
        value, gradient, hessian = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        if not np.isfinite(value + gradient.sum() + hessian.sum()):
            return Evaluation.impossible(len(outer))
        chain = np.zeros((len(gradient), len(outer)))
        chain[:-1, :-1], chain[-1, -1] = free, np.cosh(outer[-1])
        hessian = chain.T @ hessian @ chain
        hessian[-1, -1] += gradient[-1] * sigma
        return Evaluation(float(value), gradient @ chain, hessian)

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        assert at.hessian is not None
        return at.hessian

    def _derivatives(self, point: Floats, sigma: float, precision: float = SETTLED) -> _Derivatives | None:
        parts = [
            part
            for part in each_on_threads(lambda batch: batch.derivatives(point, sigma, precision), self._batches)
            if part is not None
        ]
        if len(parts) < len(self._batches):
            return None
        values, scores, grams, by_level = zip(*parts, strict=True)
        of_all = np.zeros((len(by_level[0]), len(self._is_present)))
        of_all[:, self._is_present] = np.hstack(by_level)
        return _Derivatives(float(np.sum(values)), np.sum(scores, axis=0), np.sum(grams, axis=0), of_all)

    def _reduced(self, sums: _Derivatives, sigma: float) -> Floats:
        """Return the information of the model's coordinates, once the effects are eliminated."""
        cross = sums.by_level[:-2]
        return sums.gram - (cross * (sigma**2 / (1 + sigma**2 * sums.by_level[-2]))) @ cross.T

    def information(self, outer: Floats) -> Floats:
        sigma = float(np.sinh(outer[-1]))
        sums = self._derivatives(self.split.point(outer), sigma)
        if sums is None:
            return np.full((self.split.is_coefficient.sum(),) * 2, np.nan)
        return conditioning.free_information(self.split, outer, self._reduced(sums, sigma))

    def conditional(self, outer: Floats) -> Conditional:
        split, point, sigma = self.split, self.split.point(outer), float(np.sinh(outer[-1]))
        sums = self._derivatives(point, sigma, CLOSE)
        assert sums is not None
        by_level, information = sums.by_level[None], self._reduced(sums, sigma)
        root = split.grouped[0].root(outer[-1:])
        levels = (one_factor.level_modes(root, by_level[:, -2:-1], by_level[:, -1], by_level[:, :-2]),)
        cov, slopes, doubt = conditioning.dependence(split, outer, sums.score, information)
        edf = conditioning.effective_degrees_of_freedom(split, outer, information, levels)
        return Conditional(point, cov, slopes, doubt, edf, self.evaluate(outer).value, sums.value, levels)

    def start(self) -> Floats:
        outer = super().start()
        sums = self._derivatives(self.split.point(outer), 0.0)
        if sums is not None:
            scores, information = sums.by_level[-1, :, None], sums.by_level[-2, :, None, None]
            outer[-1:] = conditioning.moment_start(self.split.grouped[0], scores, information)
        return outer
