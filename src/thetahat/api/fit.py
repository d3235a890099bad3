"""`th.fit`."""

from collections.abc import Mapping
from typing import Any

from thetahat.data.selection import Selection, unpacked
from thetahat.families.distribution import public_call
from thetahat.kernels import threads
from thetahat.models.specification import request
from thetahat.models.streaming.posing import pose
from thetahat.results.fit import solved


@public_call
def fit(
    data: Any,
    family: Any = "normal",
    *,
    y: Any = None,
    formula: str | Mapping[str, str] | None = None,
    link: str | Mapping[str, str] | None = None,
    by: Any = None,
    weights: Any = None,
    weighting: str | None = None,
    fixed: Mapping[str, Any] | None = None,
    start: Mapping[str, float] | None = None,
    event: Any = None,
    upper: Any = None,
    truncate: tuple[Any, Any] | None = None,
    resolution: Any = None,
    trials: Any = None,
    exposure: Any = None,
    missing: str = "error",
    prior: Any = None,
    debias: bool = False,
    cov: str = "model",
    seed: Any = None,
) -> Any:
    """Fits a family by maximum likelihood. Returns a `Fit`, or with `by` a `Fits`.

    Wherever a column is named, an array of the same length works too.

    Args:
        data: An array, list, Series, dict of columns, pandas, Polars or Arrow table, `CensoredData`, or a path.
        family: A name such as "gamma", or a family such as `th.gamma`.
        y: The column, or for a multivariate family the columns. May be left out if no others are unused.
        formula: Such as "y ~ x + C(g)", or a dict from parameter to formula. Names that are also in `start` make it a
            nonlinear expression.
        link: "identity", "log", "logit", "probit" or "cloglog", or a dict from parameter to link.
        by: One fit for each group: a column or a list of columns.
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
        missing: "error", "drop", or for the multivariate normal "use".
        prior: Gives the maximum a posteriori. As for `th.posterior`, but parameters that are left out are flat.
        debias: Removes the estimates' bias.
        cov: "robust" gives sandwich standard errors.
        seed: For anything random that is later asked of the fit.

    Raises:
        DataError: The input cannot be used. The message names the column, the row, the value and the requirement.
    """
    selection = Selection(y, by, weights, event, upper, truncate, trials, exposure, missing, weighting, resolution)
    data, selection = unpacked(data, selection)
    spec = request(family, selection, formula, link, fixed, start, debias, cov, seed, prior)
    with threads.one_blas_thread(when=bool(spec.formulas)):
        return solved(pose(data, spec))
