"""`th.fit`."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.data.sample import Sample, Selection, read, unpacked
from thetahat.direct import gaussian
from thetahat.errors import FitWarning
from thetahat.families.catalog.normal import normal
from thetahat.families.vector import VectorFamily
from thetahat.kernels import jit
from thetahat.model.plain import PlainModel
from thetahat.request import Request, request
from thetahat.results import Fit, Fits
from thetahat.solve import verdict
from thetahat.solve.estimates import BOUNDARY, NO_MAXIMUM, NO_ROWS, Estimates


def fit(
    data: Any,
    family: Any = "normal",
    *,
    y: Any = None,
    by: Any = None,
    weights: Any = None,
    fixed: Mapping[str, Any] | None = None,
    start: Mapping[str, float] | None = None,
    event: Any = None,
    upper: Any = None,
    truncate: tuple[Any, Any] | None = None,
    trials: Any = None,
    exposure: Any = None,
    missing: str = "error",
    debias: bool = False,
    seed: Any = None,
) -> Any:
    """Fits a family by maximum likelihood. Returns a `Fit`, or with `by` a `Fits`.

    Wherever a column is named, an array of the same length works too.

    Args:
        data: An array, list, Series, dict of columns, pandas, Polars or Arrow table, `CensoredData`, or a path.
        family: A name such as "gamma", or a family such as `th.gamma`.
        y: The column, or for a multivariate family the columns. May be left out if no others are unused.
        by: One fit for each group: a column or a list of columns.
        weights: Frequency weights: 2 means that the row occurred twice.
        fixed: Parameters to hold at given values.
        start: Values to search from as well. Never needed.
        event: 1 where y was observed, 0 where the true value is above y.
        upper: The true value lies between y and this. Equal ends mean an exact value.
        truncate: `(low, high)`: values outside could not have been seen. Each is a number, a column or None.
        trials: The number of trials of a binomial: a number or a column.
        exposure: Multiplies the mean of a count.
        missing: "error", "drop", or for the multivariate normal "use".
        debias: Removes the estimates' bias.
        seed: For anything random that is later asked of the fit.

    Raises:
        DataError: The input cannot be used. The message names the column, the row, the value and the requirement.
    """
    jit.next_job()
    data, selection = unpacked(data, Selection(y, by, weights, event, upper, truncate, trials, exposure, missing))
    asked = request(family, selection, fixed, start, debias)
    with np.errstate(all="ignore"):
        sample = read(data, selection, asked.family)
        estimates = _estimate(asked, sample)
    if sample.keys is None:
        result: Fit | Fits = Fit(asked, sample, estimates, 0)
    else:
        estimates.fail(sample.rows.n == 0, NO_MAXIMUM, NO_ROWS)
        result = Fits(asked, sample, estimates)
    if estimates.messages is not None and estimates.status.max() > BOUNDARY:
        warnings.warn(result.message, FitWarning, stacklevel=2)
    return result


def _estimate(asked: Request, sample: Sample) -> Estimates:
    family = asked.family
    if isinstance(family, VectorFamily):
        from thetahat.direct import vectors

        return vectors.estimate(family, sample, asked.fixed, asked.debias, gaps=asked.selection.missing == "use")
    if family is normal and not asked.selection.is_incomplete:
        return gaussian.normal(sample, asked.fixed, asked.debias)
    sample.check(family.name)
    return verdict.estimate(PlainModel(family, sample, asked.fixed, asked.start))
