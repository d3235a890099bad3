"""The coordinates of a linear formula that has smooths, or coefficients under a learnt ridge or lasso.

In both, each penalised coefficient is a multiple of one coordinate, so that its prior stays a prior on that alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.basis import Basis, Frame
from thetahat.models.layout import each_block
from thetahat.models.penalties import SMOOTH, ShrunkTerm
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.data.sample import Sample
    from thetahat.data.source import Passes
    from thetahat.models.formulas.design import Design
    from thetahat.models.problem import Problem

BLOCK_CELLS = 2**17


def penalised_basis(design: Design, sample: Sample, terms: list[ShrunkTerm]) -> PenalisedBasis:
    """Return the basis of one parameter's formula, given its terms that are shrunk."""
    param = terms[0].param
    if all(term.kind == SMOOTH for term in terms):
        return PenalisedBasis(design, sample.subsample.rows["row"], sample.source.passes(), param)
    if any(np.isin(design.unity, term.penalised).any() for term in terms):
        design.unity = []  # columns that are shrunk towards 0 cannot absorb a shift
    return StandardisedBasis(design, sample, param)


def treatment_factors(design: Design, among: Ints | None = None) -> list[Ints]:
    """Return the places of each factor, or each `among` these, whose columns are differences from a baseline level."""
    factors = []
    for coded in design.coded:
        levels = coded.coding[:, coded.coding.any(axis=0)]
        is_reduced = levels.shape[1] == coded.coding.shape[1] - 1
        if coded.multiplier is None and is_reduced and np.array_equal(levels, np.eye(len(levels))):
            factors.append(coded.places)
    for sparse in design.sparse:
        if sparse.multiplier is None and np.count_nonzero(sparse.columns < 0) == 1:
            factors.append(sparse.columns[sparse.columns >= 0])
    return [places for places in factors if among is None or np.isin(places, among).all()]


def symmetric_mixing(size: int, differences: list[Ints]) -> Floats | None:
    """Return the matrix that takes independent coordinates to a model's, or None if it is the identity.

    In each set of places, the coefficients along the first axis are differences: a softmax's from the first label's,
    and a factor's from its first level's. If all the labels or levels have independent effects, the differences have
    the covariance (I + 11ᵀ)/2, of which this takes the square root. So it does not matter which is first.
    """
    mixing = None
    for places in (each for each in differences if len(each) > 1):
        mixing = np.eye(size) if mixing is None else mixing
        rows, count = mixing[places], len(places)
        mixing[places] = (rows + (np.sqrt(count + 1) - 1) * rows.mean(axis=0)) / np.sqrt(2)
    return mixing


class PenalisedBasis(Basis):
    """A `Basis` whose dense columns end with those of the smooths, which are centred and scaled already."""

    is_penalised = True

    def __init__(self, design: Design, rows: np.ndarray, passes: Passes | None = None, param: str = "") -> None:
        super().__init__(design, rows, passes, param)
        self._add_smooths()

    def _add_smooths(self) -> None:
        self.ordinary_count = len(self.places)
        self.places = np.concatenate([self.places, *(spline.places for spline in self.design.splines)])
        self.scales = np.append(self.scales, np.ones(len(self.places) - self.ordinary_count))

    def fill(self, rows: slice | Ints, out: Floats) -> None:
        at = self.ordinary_count
        self.fill_ordinary(rows, out[:at])
        for spline in self.design.splines:
            out[at : at + len(spline.places)] = spline.columns(rows)
            at += len(spline.places)

    def fill_ordinary(self, rows: slice | Ints, out: Floats) -> None:
        """Write the first `ordinary_count` of the dense columns, which leaves out the smooths'."""
        super().fill(rows, out)


class StandardisedBasis(PenalisedBasis):
    """A basis whose columns have variance 1 over all the rows, by their weights, and are never mixed.

    A factor's columns share one scale, at which it has the weight of one covariate, however many levels it has. So a
    rare level is shrunk more than a common one. There may be more columns than rows.

    Args:
        design: The formula's columns.
        sample: The fitted rows. If they are in blocks, `design` is the subsample's.
        param: The parameter under which each block has its own design.
    """

    def __init__(self, design: Design, sample: Sample, param: str) -> None:
        self.design, self.size = design, len(design.names)
        intercept = [] if design.intercept is None else [design.intercept]
        coded = [place for piece in design.coded for place in piece.places]
        self.places = np.array([*intercept, *coded, *design.numeric], int)
        self._numeric = slice(len(intercept) + len(coded), None)
        self._rotation = None
        self._sparse_frames = [Frame(0.0, 1.0)] * len(design.sparse)
        numeric = self.places[self._numeric]

        # Moments are taken about one of the rows, so that a constant column has a variance of exactly 0.
        rows, passes = sample.subsample.rows, sample.source.passes()
        self._centres = np.array([column[int(rows["row"][0])] for column in design.numeric.values()], float)
        if passes is None:
            moments = self.moments(rows)
        else:
            moments = passes.total(partial(_block_moments, self.without_rows(), param))
        means, squares = moments / sample.rows.n.sum()
        variances = np.maximum(squares - means**2, 0)
        means[numeric] += self._centres
        has_level = bool(design.unity) or design.is_level_free
        self._centres = means[numeric] if has_level else np.zeros(len(numeric))

        scales = self._scales(variances if has_level else variances + means**2, means)
        self.scales = scales[self.places]
        self._sparse_frames = [Frame(0.0, float(scales[piece.columns.max()])) for piece in design.sparse]
        self.to_coefficients = np.diag(scales)
        shift = self._centres @ self.to_coefficients[numeric]
        self.to_coefficients[design.unity] -= shift
        if has_level and not design.unity:
            self.shift = shift
        self._add_smooths()

    def _scales(self, variances: Floats, means: Floats) -> Floats:
        """Return what multiplies each column. A column that does not vary, and a smooth's, is left as it is."""
        variances = variances.copy()
        factors = [piece.places for piece in self.design.coded]
        factors += [piece.columns[piece.columns >= 0] for piece in self.design.sparse]
        for places in factors:
            variances[places] = variances[places].sum()
        for places in treatment_factors(self.design):  # the baseline counts too, so that it does not matter which it is
            shares = np.append(means[places], 1 - means[places].sum())
            variances[places] = max(1 - shares @ shares, 0) / 2
        if self.design.intercept is not None:
            variances[self.design.intercept] = 1
        return np.asarray(1 / np.sqrt(np.where(variances == 0, 1, variances)))

    def cells(self, rows: slice | Ints) -> Iterator[tuple[Ints, Floats]]:
        pieces = zip(super().cells(rows), self.design.sparse, self._sparse_frames, strict=True)
        for (places, values), piece, frame in pieces:
            yield places, values * frame.scale if piece.multiplier is None else values

    def moments(self, rows: Rows) -> Floats:
        """Return the weighted sums of the unscaled columns and of their squares, as (2, size)."""
        sums = np.zeros((2, self.size + 1))  # the spare column takes the cells at −1
        for block in each_block(rows, np.arange(len(rows.sizes)), 64 + BLOCK_CELLS // (1 + len(self.places))):
            weights = rows["w"][block.rows].astype(float) if "w" in rows.columns else np.ones(block.length)
            places = np.r_[block.table_rows]
            is_stretch = np.all(np.diff(places) == 1)
            dense = self._matrix.buffer(len(self.places) - self._matrix.width, block.length)
            self._fill_centred(slice(places[0], places[-1] + 1) if is_stretch else places, dense)
            sums[0, self.places] += dense @ weights
            sums[1, self.places] += np.square(dense, out=dense) @ weights
            for cells, values in self.cells(places):
                for power in (1, 2):
                    sums[power - 1] += np.bincount(cells % (self.size + 1), weights * values**power, self.size + 1)
        return sums[:, :-1]


def _block_moments(basis: Basis, param: str, block: Problem) -> Floats:
    assert block.covariates is not None
    placed = basis.on(block.covariates.designs[param])
    assert isinstance(placed, StandardisedBasis)
    return placed.moments(block.sample.rows)
