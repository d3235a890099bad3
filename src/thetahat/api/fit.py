"""`th.fit`."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Unpack, overload

from thetahat.data.selection import Argument, Selection, unpacked
from thetahat.errors import FitWarning
from thetahat.families.calls import public_call
from thetahat.inference.estimation import estimate
from thetahat.kernels import threads
from thetahat.models.specification import Prior
from thetahat.models.specifying import specify
from thetahat.models.streaming.posing import pose
from thetahat.report.peaks import missing_threshold
from thetahat.results.capacity import require_holdable
from thetahat.results.fit import Fit, Fits, fit_of, warn_of_failure

if TYPE_CHECKING:
    from thetahat.api.options import Grouping, ModelOptions
    from thetahat.families.family import Family
    from thetahat.results.grid import GridFit
    from thetahat.typing import Data, Seed


@overload
def fit(data: Data, family: str | Family = ..., *, by: None = None, **options: Unpack[ModelOptions]) -> Fit: ...


@overload
def fit(data: Data, family: str | Family = ..., *, by: Grouping, **options: Unpack[ModelOptions]) -> Fits: ...


@overload
def fit(data: Data, family: str | Family = ..., *, dim: Hashable, **options: Unpack[ModelOptions]) -> GridFit: ...


@public_call
def fit(
    data: Data,
    family: str | Family = "normal",
    *,
    y: Argument = None,
    formula: str | Mapping[str, str] | None = None,
    link: str | Mapping[str, str] | None = None,
    by: Grouping | None = None,
    dim: Hashable | None = None,
    weights: Argument = None,
    weighting: str | None = None,
    fixed: Mapping[str, object] | None = None,
    start: Mapping[str, float] | None = None,
    event: Argument = None,
    upper: Argument = None,
    truncate: tuple[Argument, Argument] | None = None,
    resolution: Argument = None,
    trials: Argument = None,
    exposure: Argument = None,
    threshold: Argument = None,
    missing: str = "error",
    structure: str | None = None,
    prior: Prior | None = None,
    debias: bool = False,
    cov: str | None = None,
    cluster: Argument = None,
    seed: Seed = None,
) -> Fit | Fits | GridFit:
    """Fit a family to data by maximum likelihood.

    Wherever a column is named, an array of the same length works too.

    Args:
        data: An array, list, Series, dict of columns, pandas, Polars or Arrow table, `CensoredData`, or a path.
        family: A name such as "gamma", or a family such as `th.gamma`.
        y: The column, or for a multivariate family the columns. May be left out if no others are unused.
        formula: Such as "y ~ x + C(g)", or a dict from parameter to formula. Names that are also in `start` make it a
            nonlinear expression.
        link: "identity", "log", "logit", "probit" or "cloglog", or a dict from parameter to link.
        by: One fit for each group: a column or a list of columns.
        dim: One fit for each cell of an xarray `DataArray` or `Dataset`, along this dimension.
        weights: A column of weights, which mean what `weighting` says.
        weighting: "frequency", the default: 2 means that the row occurred twice. "sampling": survey or propensity
            weights, which give robust errors. "precision": the row is the mean of that many values.
        fixed: Parameters to hold at given values.
        start: The coefficients of a nonlinear formula. For a parameter, one more value to search from.
        event: 1 where y was observed, 0 where the true value is above y. Or a comparison, such as "state == 'F'".
        upper: The true value lies between y and this. Equal ends mean an exact value, and a blank end is open.
        truncate: `(low, high)`: values outside could not have been seen. Each is a number, a column or None.
        resolution: The step to which the values were rounded: a number or a column.
        trials: The number of trials of a binomial: a number or a column.
        exposure: Multiplies the mean of a count.
        threshold: Fits generalized_pareto to the tail above it, from all the values: a number or a column.
        missing: "error", "drop", or for the multivariate normal "use".
        structure: Of a covariance matrix: "full", the default, "diagonal", "spherical", "pca(k)", "factor(k)" or
            "shrunk". All but the first work with more columns than rows.
        prior: Gives the maximum a posteriori. As for `th.posterior`, but parameters that are left out are flat.
        debias: Removes the estimates' bias.
        cov: "robust" gives sandwich standard errors, and "model" those that trust the family. The default is "model",
            except in a Laplace regression, whose errors then hold for a median under any noise.
        cluster: A column of labels, within which rows may depend on each other. It gives cluster-robust errors.
        seed: For anything random that is later asked of the fit.

    Returns:
        A `Fit`, with `by` a `Fits`, or with `dim` a `GridFit`. If there is no usable estimate, its `status` and a
        `FitWarning` say why.

    Raises:
        DataError: The input cannot be used. The message names the column, the row, the value and the requirement.

    Example:
        >>> fit = th.fit({"hours": [3.0, 5.0, 8.0, 9.0], "failed": [1, 1, 1, 0]}, "exponential", event="failed")
        >>> round(fit.distribution().mean(), 2)
        8.33
    """
    selection = Selection(
        y, by, weights, event, upper, truncate, trials, exposure, missing, weighting, resolution, cluster, threshold
    )
    data, selection = unpacked(data, selection)
    spec = specify(family, selection, formula, link, fixed, start, debias, cov, seed, prior, structure)
    if dim is not None:
        from thetahat.api.grids import fit_grid

        return fit_grid(data, dim, spec)
    with threads.one_blas_thread(when=bool(spec.formulas)):
        problem = pose(data, spec)
        require_holdable(problem)
        result = fit_of(problem, estimate(problem))
    if advice := missing_threshold(problem):
        warnings.warn(advice, FitWarning, stacklevel=3)
    warn_of_failure(result)
    return result
