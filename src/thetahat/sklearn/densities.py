"""The density of a table's rows in each of some classes: what `Density` and the Gaussian `Classifier` share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.api.fit import fit
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.traits import Response
from thetahat.models.specifying import resolve
from thetahat.sklearn.fitting import first_usable
from thetahat.sklearn.inputs import labelled, varying

if TYPE_CHECKING:
    import pandas as pd

    from thetahat.families.family import Family
    from thetahat.results.fit import Fit, Fits
    from thetahat.sklearn.inputs import Table, Training
    from thetahat.typing import Floats, Ints

PRIOR_COUNT = 0.5  # of each label, as in Jeffreys' prior
FAINT = 1e-6  # rows, which the prior on a mean is worth


@dataclass
class Densities:
    """The numbers of a row follow one family, and each of its labels is independent of the rest.

    Attributes:
        fit: Of the numbers, or None if there are none. With classes it is a `Fits`.
        numeric: The names of the columns that it is of. A constant column has no density, and is left out.
        log_shares: For each column of labels, as (classes, levels + 1). The last is that of a new label.
    """

    fit: Fit | Fits | None
    numeric: list[str]
    log_shares: dict[str, Floats]

    @classmethod
    def of(cls, rows: Training, codes: Ints | None, family: str | Family, structure: str | None) -> Densities:
        """Fit the rows, in each class of y if there are `codes` that number those."""
        labels = labelled(rows.table)
        numbers = {name: each for name, each in varying(rows.table).items() if name not in labels}
        classes, codes = (None, np.zeros(len(rows.y), int)) if codes is None else (rows.y, codes)
        shares = {name: _log_shares(each, codes, rows.weights) for name, each in labels.items()}
        fitted = (
            first_usable(_attempts(numbers, classes, rows.weights, resolve(family), structure)) if numbers else None
        )
        return cls(fitted, [*numbers], shares)

    def logpdf(self, table: Table, class_count: int, allows_for_errors: bool = False) -> Floats:
        """Return each row's log density as (rows, classes): at the estimates, or allowing for their errors."""
        total = np.zeros((len(next(iter(table.values()))), class_count))
        for name, labels in labelled(table).items():
            total += self.log_shares[name].T[labels.codes]
        if self.fit is not None:
            values = np.array([table[name] for name in self.numeric]).T
            values = values[:, 0] if self.fit.family.response is Response.NUMBER else values
            fits = [each for _, each in self.fit.items()] if hasattr(self.fit, "items") else [self.fit]
            for at, each in enumerate(fits):
                total[:, at] += (each.predict() if allows_for_errors else each.distribution()).logpdf(values)
        return total


def _attempts(
    numbers: Table, classes: np.ndarray | None, weights: Floats | None, family: Family, structure: str | None
) -> Iterator[Callable[[], Fit | Fits]]:
    """Yield the fit that was asked for, and for a Gaussian with no structure given those that may step in for it."""
    attempt = partial(fit, numbers, family, y=[*numbers], by=classes, weights=weights)
    yield partial(attempt, structure=structure)
    if structure is None and family.response is Response.VECTOR and family.gaussian is not None:
        yield partial(attempt, structure="shrunk")
        yield partial(attempt, prior=_towards_all_rows(np.array([*numbers.values()]).T, weights))


def _towards_all_rows(values: Floats, weights: Floats | None) -> NormalInverseWishart:
    """Return a prior with the variances of all classes together, for a class in which a column does not vary."""
    mean = np.average(values, axis=0, weights=weights)
    variances = np.average((values - mean) ** 2, axis=0, weights=weights)
    df = len(mean) + 2
    return NormalInverseWishart(mean, FAINT, df, df * np.diag(variances))


def _log_shares(labels: pd.Categorical, classes: Ints, weights: Floats | None) -> Floats:
    counts = np.full((classes.max() + 1, len(labels.categories) + 1), PRIOR_COUNT)
    np.add.at(counts, (classes, labels.codes), 1 if weights is None else weights)
    return np.log(counts / counts.sum(axis=1, keepdims=True))
