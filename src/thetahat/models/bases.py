"""Choosing the basis of each linear formula, and the layout that sums over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.models.basis import Basis
from thetahat.models.layout import Layout

if TYPE_CHECKING:
    from thetahat.data.sample import Sample
    from thetahat.models.formulas.predictors import Covariates
    from thetahat.models.penalties import ShrunkTerm


def layout_of(bases: list[Basis | None], table_length: int) -> Layout:
    """Return a banded layout if a basis has splines, and otherwise the plain one."""
    if not any(basis and basis.design.splines for basis in bases):
        return Layout(bases, table_length)
    from thetahat.models.banded_layout import BandedLayout

    return BandedLayout(bases, table_length)


def bases_of(covariates: Covariates, sample: Sample, shrunk: Sequence[ShrunkTerm] = ()) -> dict[str, Basis]:
    """Return the basis of each linear formula. Raises `DataError` if a covariate that is not finite spoils one."""
    rows = sample.subsample.rows
    places = rows["row"] if "row" in rows.columns else np.arange(len(covariates.evaluator.table))
    bases: dict[str, Basis] = {}
    linear = covariates.predictors.linear
    for name, design in covariates.designs.items():
        if own := [term for term in shrunk if term.param == name]:
            from thetahat.models.penalised_basis import penalised_basis

            bases[name] = penalised_basis(design, sample, own)
            continue
        twins = (basis for other, basis in bases.items() if linear[other] is linear[name] and not basis.is_penalised)
        twin = next(twins, None)
        bases[name] = twin.on(design) if twin else Basis(design, places, sample.source.passes(), name)
    scales = (abs(basis.transform.diagonal()) for basis in bases.values())
    if not all(np.all((each > 0) & (each < np.inf)) for each in scales):
        covariates.evaluator.check()
    return bases
