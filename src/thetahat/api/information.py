"""`th.entropy`, `th.cross_entropy` and `th.kl`, for distributions, fits and data. All are in nats."""

from __future__ import annotations

import warnings

import numpy as np

from thetahat.api.new_rows import PROBABILITIES, are_probabilities, read_as, scored
from thetahat.api.noise import Divergence
from thetahat.api.pairing import Model, distribution_of, paired
from thetahat.api.suitability import look_rounded
from thetahat.data.memory import as_table
from thetahat.data.rounding import are_rounded
from thetahat.data.rows import Rows
from thetahat.data.table import data_columns
from thetahat.errors import DataError, FitWarning
from thetahat.families.calls import public_call
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.inference import divergences, scoring
from thetahat.inference.entropies import Estimate, entropy_of_frequencies, log_densities
from thetahat.results.fit import Fit
from thetahat.typing import Data, Numbers

LARGE_ERROR = 0.1  # nats; a KL with a larger standard error cannot tell a good model from a poor one


@public_call
def entropy(p: Model | Data, discrete: bool | None = None) -> Numbers:
    """Return the entropy, −E log p(X), in nats.

    Args:
        p: A distribution, a fit or data.
        discrete: For data. By default labels are discrete, and so are whole numbers unless they are large and widely
            spread.

    Returns:
        A number, or an array for an array of distributions. That of discrete data is exact for its frequencies. That
        of continuous data is an estimate from nearest neighbours, with its standard error as `se`.

    Example:
        >>> import thetahat as th
        >>> round(th.entropy(th.normal(0, 1)), 4)
        1.4189
    """
    if isinstance(p, Model):
        if discrete is not None:
            raise DataError("discrete is for data: a distribution knows what it is.")
        return divergences.entropy(distribution_of(p))
    table = as_table(p)
    is_text = len(table) and not all(map(table.is_numeric, data_columns(table)))
    sample = read_as(table, "categorical" if is_text and discrete is not False else "multivariate_normal")
    x = np.column_stack([*sample.rows.columns.values()]).astype(float)
    if discrete is not False and are_probabilities(x):
        raise DataError(f"{PROBABILITIES} If they are measurements, pass discrete=False.")
    if discrete is None:
        are_measured = (look_rounded(Rows.single({"x": column}, len(x))) for column in x.T)
        discrete = bool(np.all(x == np.round(x))) and not all(are_measured)
    weights = np.ones(len(x))
    return entropy_of_frequencies(x, weights) if discrete else Estimate.of(-log_densities(x, weights), weights)


@public_call
def cross_entropy(p: Model | Data, q: Model) -> Numbers:
    """Return the cross-entropy, −E log q(X) for X from p, in nats.

    Args:
        p: A distribution, a fit or data. A table is read as the fit q read its own, with its covariates, weights and
            censoring, so that on those rows the result is −loglik/n.
        q: A distribution or a fit.

    Returns:
        A number, or an array for arrays of distributions. It is infinite where q rules out values of p.

    Example:
        >>> import thetahat as th
        >>> th.cross_entropy([1.0, 3.0], th.exponential(1))
        2.0
    """
    if isinstance(p, Model):
        return divergences.cross(*paired(p, q))
    scores, sample, _ = scored(p, q)
    return -np.average(scores, weights=sample.rows.weights)


@public_call
def kl(p: Model | Data, q: Model) -> Numbers:
    """Return KL(p ‖ q) in nats: the cross-entropy less p's own entropy.

    Args:
        p: A distribution, a fit or data.
        q: A distribution or a fit.

    Returns:
        A number, or an array for arrays of distributions. For continuous data it is an estimate, with its standard
        error as `se`. Between two fits it has `noise`, which is `kl_noise(p, q)`.

    Example:
        >>> import thetahat as th
        >>> th.kl(th.normal(1, 1), th.normal(0, 1))
        0.5
    """
    if isinstance(p, Model):
        value = divergences.divergence(*paired(p, q))
        if not (isinstance(p, Fit) and isinstance(q, Fit)) or np.ndim(value):
            return value
        between = Divergence(value)
        between.fits = p, q
        return between
    return _kl_from_data(p, q)


def _kl_from_data(data: Data, q: Model) -> float:
    """Return the mean gap between the rows' own log density, estimated without a model, and q's."""
    scores, sample, model = scored(data, q)
    columns, weights = sample.rows.columns, sample.rows.weights
    is_rounded = "resolution" in columns and are_rounded(sample.rows).all() and not np.ptp(columns["resolution"])
    is_censored = "event" in columns or ("upper" in columns and not is_rounded)
    has_windows = any(columns[end].min() < columns[end].max() for end in columns.keys() & {"low", "high"})
    if is_censored or "row" in columns or has_windows or _varies(model):
        raise DataError("KL from data needs exact values of one distribution. For other rows, use cross_entropy.")
    if getattr(model, "has_exact_zeros", False):
        raise DataError("KL from data needs counts or a density. For amounts with exact zeros, use cross_entropy.")
    x = np.column_stack([columns[name] for name in sample.rows.response_names]).astype(float)
    if np.isnan(x).any():
        raise DataError("KL from data needs rows without gaps. For these, use cross_entropy.")
    if isinstance(model, Multivariate) and hasattr(model, "family") and model.family.on_simplex:
        x = x[:, :-1]  # the last share follows from the others
    if is_rounded or getattr(model, "discrete", False):
        return -np.average(scores, weights=weights) - entropy_of_frequencies(x, weights)
    terms = log_densities(x, weights) - scores
    if isinstance(q, Fit) and np.isclose(q.n, weights.sum()) and np.isclose(q.loglik, scores @ weights, 1e-9, 1e-9):
        # These are the fit's own rows.
        terms += _optimism(q)
    estimate = Estimate.of(terms, weights)
    if estimate.se > max(LARGE_ERROR, estimate / 3):
        message = f"{weights.sum():,.10g} rows are too few to tell this KL from 0: it is {estimate!r}."
        warnings.warn(f"{message} To test a fit, use goodness_of_fit.", FitWarning, stacklevel=4)
    return estimate


def _optimism(fit: Fit) -> float:
    """Return by how much a fit scores better on its own rows than on new ones, in nats a row."""
    penalty = scoring.penalty(fit.problem, fit.estimates, "aicc")[fit.group_index]
    if not np.isfinite(penalty):
        raise DataError(f"{fit.n} rows are too few to estimate the KL of a fit to those same rows.")
    return penalty / (2 * fit.n)


def _varies(model: AnyDistribution) -> bool:
    """Return whether the rows have distributions that differ."""
    return bool(model.shape) and any(np.ptp(value) > 0 for value in getattr(model, "arguments", model.params).values())
