"""`th.posterior`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack, overload

from thetahat.data.selection import Argument, Selection, unpacked
from thetahat.errors import DataError
from thetahat.families.calls import public_call
from thetahat.models.specification import Prior
from thetahat.models.specifying import specify
from thetahat.models.streaming.posing import pose
from thetahat.results.posterior import Posterior, Posteriors, posterior_of, require_verified, solve

if TYPE_CHECKING:
    from thetahat.api.options import Grouping, ModelOptions
    from thetahat.families.family import Family
    from thetahat.typing import Data, Seed


@overload
def posterior(
    data: Data, family: str | Family = ..., *, by: None = None, **options: Unpack[ModelOptions]
) -> Posterior: ...


@overload
def posterior(
    data: Data, family: str | Family = ..., *, by: Grouping, **options: Unpack[ModelOptions]
) -> Posteriors: ...


@public_call
def posterior(
    data: Data,
    family: str | Family = "normal",
    *,
    y: Argument = None,
    formula: str | Mapping[str, str] | None = None,
    link: str | Mapping[str, str] | None = None,
    by: Grouping | None = None,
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
) -> Posterior | Posteriors:
    """Find the posterior of a family's parameters. The arguments that are not described here are as for `th.fit`.

    Args:
        data: An array, list, Series, dict of columns, pandas, Polars or Arrow table, `CensoredData`, or a path.
        family: A name such as "gamma", or a family such as `th.gamma`.
        prior: A dict from parameter to a distribution, or its text such as "normal(0, 10)" or "flat"; a joint conjugate
            prior; or with `by`, "pooled". Parameters that are left out get defaults.
        structure, debias, cov, cluster: Are for `th.fit`, and are refused.
        seed: For the sampler, and for `draws`.

    Returns:
        A `Posterior`, or with `by` a `Posteriors`.

    Raises:
        DataError: The input cannot be used, or the posterior is improper or could not be verified.

    Example:
        >>> th.posterior([1, 2, 7], "poisson", prior={"mean": "gamma(2, 1)"}).mean
        {'mean': 3.0}
    """
    if debias or cov not in (None, "model"):
        raise DataError("debias and cov are for fit: they have no meaning for a posterior.")
    if cluster is not None:
        raise DataError("cluster is for fit: robust errors have no meaning for a posterior.")
    if structure not in (None, "full"):
        raise DataError("structure is for fit: a posterior is of the full covariance matrix.")
    if weighting == "sampling":
        raise DataError('A posterior has no meaning with weighting="sampling": such weights do not give a likelihood.')
    selection = Selection(y, by, weights, event, upper, truncate, trials, exposure, missing, weighting, resolution)
    selection.threshold = threshold
    data, selection = unpacked(data, selection)
    spec = specify(family, selection, formula, link, fixed, start, seed=seed, prior=prior)
    if spec.has_clusters:
        raise DataError("A mixture of rows has no posterior. Use fit, whose predict allows for uncertain parameters.")
    if spec.has_penalties or spec.has_lasso:
        raise DataError(
            'A posterior is not available with a smooth, "ridge" or "lasso". Use fit: its interval and predict allow '
            "for the learnt prior."
        )
    if spec.has_grouped_terms:
        raise DataError(
            "A posterior is not available for a formula with random effects. Use fit: its effects(), interval and "
            'predict allow for the uncertainty of the spreads. For groups without covariates there is prior="pooled".'
        )
    problem = pose(data, spec)
    result = posterior_of(problem, solve(problem))
    require_verified(result)
    return result
