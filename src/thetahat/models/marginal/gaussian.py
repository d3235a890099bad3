"""The exact marginal likelihood of a Gaussian response with one grouping factor, from each level's moments.

A level's rows enter through R and C, where RᵀR = ZᵀWZ and RᵀC = ZᵀW[X r] for the residuals r at the split's base.
With Δ for the effects' covariance over the rows' variance, the Gram matrix of [X r] under the marginal covariance is
that within the levels plus Σ Cᵀ(I + RΔRᵀ)⁻¹C. So an evaluation costs the same however many rows there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.blockwise import over_rows
from thetahat.models.marginal import conditioning, one_factor, spreads
from thetahat.models.marginal.integral import FEW_ROWS, Conditional, Evaluation, Integral, LevelModes
from thetahat.models.marginal.results import JointPrecision, Method
from thetahat.models.marginal.rows import GroupRows, add_level_products, hessian_places, terms_of
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.formulas.gaussian_terms import GroupedTerm
    from thetahat.models.marginal.split import Split
    from thetahat.models.regression import RegressionModel


@dataclass
class Moments:
    """Sums over rows, each weighted by its information at the split's base. Those of several blocks add."""

    by_level: Floats  # (levels, q, q + p + 1): Zᵀ·W·[Z X r], where X has the mean's p columns
    gram: Floats  # (p + 1, p + 1): of [X r]
    value: float  # the log-likelihood at the base
    count: float  # of the rows, by their frequency

    def __add__(self, other: Moments) -> Moments:
        return Moments(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


def moments_of(rows: GroupRows, terms: Sequence[GroupedTerm], split: Split, fits: Floats | None = None) -> Moments:
    """Return the moments of some rows. With `fits` (levels, q, p + 1), Z times its level's is taken from [X r]."""
    a = rows.coordinate_of(terms[0].param)
    span = rows.spans[a]
    q, width = sum(spread.width for spread in split.grouped), span.stop - span.start + 1
    moments = Moments(np.zeros((terms[0].count, q, q + width)), np.zeros((width, width)), 0.0, 0.0)
    for stretch in rows.stretches():
        some = rows.take(stretch)
        codes, design = some.codes(terms[0]), some.design()[span]
        packed = some.packed({a: split.base[span] @ design}, split.base, rows.length)
        weights = -packed[hessian_places(rows.width)[a, a]]
        effects = [some.effect_columns(term, spread.frame) for term, spread in zip(terms, split.grouped, strict=True)]
        columns = np.vstack([*effects, design, packed[1 + a] / weights])
        if fits is not None:
            columns[q:] -= np.einsum("ei,iec->ci", columns[:q], fits[codes])
        weighted = columns * weights
        add_level_products(moments.by_level, codes, weighted[:q], columns, rows.length)
        moments.gram += weighted[q:] @ columns[q:].T
        moments.value += packed[0].sum()
        moments.count += some.total_weight
    return moments


class _Solved(NamedTuple):
    """The sums at one outer point. Matrices of the model's k coordinates have the residual as one more."""

    point: Floats
    log_scale: float  # of the rows' standard deviation, from the base's
    root: spreads.MatrixJet  # of all the effects
    information: Floats  # (q, q, levels): Zᵀ·V⁻¹·Z
    cross: Floats  # (q, k + 1, levels): Zᵀ·V⁻¹·[X r]
    gram: Floats  # (k + 1, k + 1): [X r]ᵀ·V⁻¹·[X r]
    contrast: Floats  # (k + 1,): what makes the residuals of [X r]
    latent: Floats  # the mode of the penalised directions
    directions: Floats  # (k + 1, b): the border
    border_cov: Floats  # (b, b)
    value: float
    loglik: float


class GaussianLevels(Integral):
    """The marginal likelihood from `Moments`, which may be of rows that are not in memory.

    `span` has the mean's places among the model's coordinates. The only other coordinate, if any, is the log of the sd.
    """

    method = Method.EXACT
    is_orthogonal = True

    def __init__(self, moments: Moments, span: slice, split: Split, is_restricted: bool) -> None:
        self.split, self.is_restricted = split, is_restricted
        self.is_cheap = len(moments.by_level) <= FEW_ROWS
        k, q = len(split.free), moments.by_level.shape[1]
        self._own = np.r_[span, k]  # the places of the moments' columns
        self._is_scale = np.ones(k)
        self._is_scale[span] = 0
        self._count, self._constant = moments.count, moments.value + moments.gram[-1, -1] / 2

        factors = one_factor.triangular(np.ascontiguousarray(np.moveaxis(moments.by_level, 0, -1)))
        self._triangles = factors[:, :q].swapaxes(0, 1).copy()  # Rᵀ
        self._centres = np.zeros((q, k + 1, len(moments.by_level)))  # C
        self._centres[:, self._own] = factors[:, q:]
        self._total = np.zeros((k + 1, k + 1))
        self._total[np.ix_(self._own, self._own)] = moments.gram
        self._within = self._total - _gram(self._centres, self._centres)
        self._last: tuple[bytes, _Solved | None] = b"", None

    # Where the levels explain nearly everything, the sums within them are lost in rounding, and are taken again.

    @property
    def is_rounded(self) -> bool:
        """Whether the residuals within the levels need a second pass."""
        return bool(self._within[-1, -1] < 1e-6 * self._total[-1, -1])

    def level_fits(self) -> Floats:
        """Return each level's least-squares coefficients of [X r] on Z, as (levels, q, p + 1)."""
        inverses = np.linalg.pinv(self._triangles.transpose(2, 1, 0))
        return np.asarray(inverses @ np.moveaxis(self._centres[:, self._own], -1, 0))

    def take_within(self, moments: Moments) -> None:
        """Take the sums within the levels from moments that had the `level_fits` taken out."""
        self._within[np.ix_(self._own, self._own)] = moments.gram

    def _left_within(self) -> tuple[float, float]:
        """Return the squares that all columns and effects leave if none is shrunk, and their degrees of freedom."""
        sizes = self._within.diagonal()[:-1]
        varying = np.flatnonzero(sizes > one_factor.DEPENDENT * self._total.diagonal()[:-1])
        scales = sizes[varying] ** -0.5
        pull = self._within[varying, -1] * scales
        explained = pull @ np.linalg.lstsq(self._within[np.ix_(varying, varying)] * scales * scales[:, None], pull)[0]
        spare = self._count - np.count_nonzero(np.einsum("eel->el", self._triangles)) - len(varying)
        return float(self._within[-1, -1] - explained), float(spare)

    def note_exact_fit(self) -> None:
        """Set `is_unbounded`, once the sums within the levels are final."""
        squares, spare = self._left_within()
        rounding = 1e-14 * self._within[-1, -1] + 1e-28 * self._total[-1, -1]
        self.is_unbounded = bool(self._is_scale.any() and spare > 0 and squares <= rounding)

    # The value and its derivatives.

    def _solved(self, outer: Floats) -> _Solved | None:
        if self._last[0] != outer.tobytes():
            try:
                self._last = outer.tobytes(), self._solve(outer)
            except np.linalg.LinAlgError:
                self._last = outer.tobytes(), None
        return self._last[1]

    def _solve(self, outer: Floats) -> _Solved:
        split, k = self.split, len(self.split.free)
        shift = (split.point(outer) - split.base)[:k]
        log_scale = float(shift @ self._is_scale)
        precision = np.exp(-2 * log_scale)
        root = spreads.joined([each.root(outer[span]) for each, span in zip(split.grouped, split.spans, strict=False)])

        loaded = one_factor.premultiplied(root.value.T * np.sqrt(precision), self._triangles)
        inverse, log_determinant = one_factor.inverse_of_identity_plus(
            one_factor.product(loaded.swapaxes(0, 1), loaded)
        )
        inverse *= precision
        weighted = one_factor.product(self._triangles, inverse)
        gram = precision * self._within + _gram(self._centres, one_factor.product(inverse, self._centres))

        border, prior = conditioning.border_of(split, outer, self.is_restricted)
        directions = np.vstack([border, np.zeros(border.shape[1])])
        curvature = directions.T @ gram @ directions + prior
        logs = 2 * np.log(np.linalg.cholesky(curvature).diagonal())
        contrast, r = np.append(-shift * (1 - self._is_scale), 1), len(split.owners)
        latent = np.linalg.solve(curvature[:r, :r], directions[:, :r].T @ gram @ contrast)
        contrast -= directions[:, :r] @ latent
        squares = contrast @ gram @ contrast + latent @ latent
        loglik = self._constant - self._count * log_scale - (squares + log_determinant + logs[:r].sum()) / 2
        return _Solved(
            point=split.point(outer, latent),
            log_scale=log_scale,
            root=root,
            information=one_factor.product(weighted, self._triangles.swapaxes(0, 1)),
            cross=one_factor.product(weighted, self._centres),
            gram=gram,
            contrast=contrast,
            latent=latent,
            directions=directions,
            border_cov=np.linalg.inv(curvature),
            value=loglik - logs[r:].sum() / 2,
            loglik=loglik,
        )

    def value(self, outer: Floats) -> float:
        at = self._solved(outer)
        return -np.inf if at is None else at.value

    def evaluate(self, outer: Floats) -> Evaluation:
        at, split = self._solved(outer), self.split
        if at is None or not np.isfinite(at.value):
            return Evaluation.impossible(len(outer))
        f, covariance = split.free.shape[1], spreads.squared(at.root)
        grouped = slice(f, f + len(covariance.slopes))

        # The second moments of the contrast, and from them those of each level's score.
        uncertainty = at.directions @ at.border_cov @ at.directions.T
        second = np.outer(at.contrast, at.contrast) + uncertainty
        squares = one_factor.product(second @ at.cross, at.cross.swapaxes(0, 1))
        in_covariance = (squares.sum(axis=2) - at.information.sum(axis=2)) / 2
        in_scale = np.vdot(at.gram, second) - self._count - 2 * np.vdot(in_covariance, covariance.value)
        score = (at.gram @ at.contrast)[:-1]

        gradient = np.empty(len(outer))
        gradient[:f] = (score + in_scale * self._is_scale) @ split.free
        gradient[grouped] = (covariance.slopes * in_covariance).sum(axis=(1, 2))
        if not split.penalties:
            return Evaluation(at.value, gradient, self._hessian(at, covariance, squares, uncertainty, in_covariance))
        leverages = (split.penalised.T @ at.gram[:-1] @ at.directions @ at.border_cov).diagonal()
        in_sigmas = at.latent * (score @ split.penalised) - leverages
        gradient[grouped.stop :] = np.bincount(split.owners, in_sigmas) * np.cosh(outer[grouped.stop :])
        return Evaluation(at.value, gradient)

    def _hessian(
        self, at: _Solved, covariance: spreads.MatrixJet, squares: Floats, uncertainty: Floats, in_covariance: Floats
    ) -> Floats:
        """Return the exact Hessian where nothing is penalised. It is taken in Δ and the scale, and then chained."""
        free, q, m = self.split.free, len(at.information), len(covariance.slopes)
        scale = np.append(self._is_scale @ free, np.zeros(m))  # the slope of the log scale in each outer coordinate
        moves = np.hstack([free * (1 - self._is_scale[:, None]), np.zeros((len(free), m))])  # and of the coefficients
        slopes = np.concatenate([np.zeros((free.shape[1], q, q)), covariance.slopes])
        tangents = slopes - 2 * scale[:, None, None] * covariance.value  # of Δ, times the rows' variance

        pairs = ((at.information / 2 - squares).reshape(q * q, -1) @ at.information.reshape(q * q, -1).T).reshape(
            (q,) * 4
        )
        hessian = np.einsum("dabc,iab,jcd->ij", pairs, tangents, tangents)
        cross = at.cross.reshape(-1, at.cross.shape[2])
        falls = np.einsum("axby,iab->ixy", (cross @ cross.T).reshape(q, -1, q, len(at.gram)), tangents)  # of the gram
        hessian += np.einsum("ixy,jyx->ij", uncertainty @ falls, uncertainty @ falls) / 2

        pulls, score = falls @ at.contrast, at.gram @ at.contrast
        in_tangents = (slopes * in_covariance).sum(axis=(1, 2))
        mixed = -pulls[:, :-1] @ moves - np.outer(pulls @ at.contrast + 2 * score[:-1] @ moves + 2 * in_tangents, scale)
        hessian += mixed + mixed.T - moves.T @ at.gram[:-1, :-1] @ moves
        hessian += (4 * np.vdot(in_covariance, covariance.value) - 2 * score @ at.contrast) * np.outer(scale, scale)
        hessian[-m:, -m:] += (covariance.curvatures * in_covariance).sum(axis=(2, 3))
        return np.asarray((hessian + hessian.T) / 2)

    def hessian(self, outer: Floats, at: Evaluation) -> Floats:
        return super().hessian(outer, at) if at.hessian is None else at.hessian

    # The rest.

    def information(self, outer: Floats) -> Floats:
        at = self._solved(outer)
        assert at is not None
        return conditioning.free_information(self.split, outer, at.gram[:-1, :-1])

    def conditional(self, outer: Floats) -> Conditional:
        at, split = self._solved(outer), self.split
        assert at is not None
        precision = np.exp(-2 * at.log_scale)
        scores, score = at.contrast @ at.cross, (at.gram @ at.contrast)[:-1]
        information = precision * one_factor.product(self._triangles, self._triangles.swapaxes(0, 1))
        cross = precision * one_factor.product(self._triangles, self._centres[:, :-1])
        cross[:, self._is_scale > 0] = 2 * scores[:, None]
        whole = one_factor.level_modes(at.root, information, scores, cross)

        effects = at.root.value @ whole.modes.T
        with_scale = 2 * (score - np.einsum("el,ekl->k", at.root.value @ whole.modes.T, at.cross[:, :-1]))
        reduced = at.gram[:-1, :-1] + np.outer(with_scale, self._is_scale) + np.outer(self._is_scale, with_scale)
        cov, slopes, doubt = conditioning.dependence(split, outer, score, reduced)
        ends = np.cumsum([0, *(spread.width for spread in split.grouped)])
        levels = [
            LevelModes(whole.modes[:, own], whole.covariances[:, own, own], whole.slopes[:, own], whole.drifts[:, own])
            for own in map(slice, ends[:-1], ends[1:])
        ]
        squares = at.contrast @ at.gram @ at.contrast - np.vdot(effects, scores)
        return Conditional(
            point=at.point,
            cov=cov,
            slopes=slopes,
            doubt=doubt,
            edf=conditioning.effective_degrees_of_freedom(split, outer, reduced, levels),
            loglik=at.loglik,
            conditional_loglik=float(self._constant - self._count * at.log_scale - squares / 2),
            levels=tuple(levels),
            precision=joint_precision(whole.covariances) if len(levels) > 1 else None,
        )

    def start(self) -> Floats:
        """Return the scale of the residuals within the levels, and the spreads by the method of moments."""
        outer, split = super().start(), self.split
        squares, spare = self._left_within()
        variance = squares / spare if spare > 2 else self._total[-1, -1] / self._count / 2
        variance = variance if variance > 0 and self._is_scale.any() else 1.0
        outer[: split.free.shape[1]] = np.log(variance) / 2 * self._is_scale @ split.free

        scores = one_factor.product(self._triangles, self._centres[:, -1:])[:, 0].T / variance
        information = one_factor.product(self._triangles, self._triangles.swapaxes(0, 1)).T / variance
        first = 0
        for spread, span in zip(split.grouped, split.spans, strict=False):
            own = slice(first, first := first + spread.width)
            unbounded = replace(spread, widest_start=np.inf)
            outer[span] = conditioning.moment_start(unbounded, scores[:, own], information[:, own, own])
        return outer


def of_levels(model: RegressionModel, group: int, split: Split, is_restricted: bool) -> GaussianLevels:
    """Return one group's marginal likelihood, from one pass over its rows or, if rounding demands, from two."""
    integral = GaussianLevels(_moments(model, group, split, None), model.layout.span(0), split, is_restricted)
    if integral.is_rounded:
        integral.take_within(_moments(model, group, split, integral.level_fits()))
    integral.note_exact_fit()
    return integral


@over_rows
def _moments(model: RegressionModel, group: int, split: Split, fits: Floats | None) -> Moments:
    return moments_of(GroupRows.of(model, group), terms_of(model), split, fits)


def _gram(left: Floats, right: Floats) -> Floats:
    """Return Σ leftᵀ·right over the levels, from arrays of shape (q, columns, levels)."""
    return np.asarray((left @ right.mT).sum(axis=0))


def joint_precision(covariances: Floats) -> JointPrecision:
    """Return the precision of one factor's effects, from each level's covariance matrix, (levels, q, q)."""
    count, q, _ = covariances.shape
    later, earlier = np.tril_indices(q)
    rows, columns = (count * each + np.arange(count)[:, None] for each in (later, earlier))
    precisions = np.asarray(np.linalg.inv(covariances), float)
    return JointPrecision(rows.ravel(), columns.ravel(), precisions[:, later, earlier].ravel())
