"""`th.entropy`, `th.cross_entropy`, `th.kl` and `th.kl_noise`, for distributions, fits and data. All are in nats."""

from __future__ import annotations

import ast
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat.api.candidates import look_rounded
from thetahat.data.columns import refer
from thetahat.data.memory import as_table
from thetahat.data.reading import read
from thetahat.data.rounding import are_rounded
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import ROLES, Selection, unpacked
from thetahat.data.table import data_columns
from thetahat.errors import DataError, FitWarning
from thetahat.estimators import predictions
from thetahat.families import catalog
from thetahat.families.distribution import Distribution, generator, public_call
from thetahat.families.labelled import are_names
from thetahat.families.vector import Multivariate
from thetahat.inference import divergences, goodness, scoring
from thetahat.inference.entropies import Estimate, entropy_of_frequencies, log_densities
from thetahat.models.formulas.predictors import response_of
from thetahat.models.problem import Problem, pose
from thetahat.optimize.estimates import Status
from thetahat.results.fit import Fit, Fits

LARGE_ERROR = 0.1  # nats; a KL with a larger standard error cannot tell a good model from a poor one
PROBABILITIES = "These values add up to 1, as probabilities do. For their distribution, pass th.categorical(p)."
REFITS, SIMULATED_ROWS = 1000, 500
LARGE_SAMPLE = 200  # rows for each parameter or column, from which the χ² law holds
MODELS = Fit | Fits | Distribution | Multivariate


class Divergence(float):
    """The KL divergence between two fits: a float that also knows its `noise`."""

    fits: tuple[Fit, Fit]

    @cached_property
    def noise(self) -> float:
        return kl_noise(*self.fits)

    def __reduce__(self) -> tuple:
        return float, (float(self),)

    def __str__(self) -> str:
        return repr(float(self))

    @public_call
    def __repr__(self) -> str:
        try:
            _require_alike(*self.fits)
            if "noise" in vars(self) or all(map(_is_large, self.fits)) or all(map(_is_quick, self.fits)):
                return f"{self:.6g} (sampling noise alone stays below {self.noise:.3g} in 95% of cases)"
            return f"{self:.6g} (.noise simulates what sampling noise alone gives)"
        except DataError:
            return str(self)


@public_call
def entropy(p: Any, discrete: bool | None = None) -> Any:
    """−E log p(X), of a distribution, a fit or data.

    That of discrete data is exact for its frequencies. That of continuous data is an estimate from nearest
    neighbours, with its standard error as `se`. Unless `discrete` says otherwise, labels are discrete, and so are
    whole numbers unless they are large and widely spread.
    """
    if isinstance(p, MODELS):
        if discrete is not None:
            raise DataError("discrete is for data: a distribution knows what it is.")
        return divergences.entropy(_distribution(p))
    table = as_table(p)
    is_text = len(table) and not all(map(table.is_numeric, data_columns(table)))
    sample = _read(table, "categorical" if is_text and discrete is not False else "multivariate_normal")
    x = np.column_stack([*sample.rows.columns.values()]).astype(float)
    if discrete is not False and _are_probabilities(x):
        raise DataError(f"{PROBABILITIES} If they are measurements, pass discrete=False.")
    if discrete is None:
        are_measured = (look_rounded(Rows.single({"x": column}, len(x))) for column in x.T)
        discrete = bool(np.all(x == np.round(x))) and not all(are_measured)
    weights = np.ones(len(x))
    return entropy_of_frequencies(x, weights) if discrete else Estimate.of(-log_densities(x, weights), weights)


@public_call
def cross_entropy(p: Any, q: Any) -> Any:
    """−E log q(X), for X from p.

    If p is data it is the mean over the rows. A table is read as the fit q read its own, with its covariates, weights
    and censoring, so that on those rows it is −loglik/n.
    """
    if isinstance(p, MODELS):
        return divergences.cross(*_pair(p, q))
    scores, sample, _ = _scored(p, q)
    return -np.average(scores, weights=sample.rows.weights)


@public_call
def kl(p: Any, q: Any) -> Any:
    """KL(p ‖ q): the cross-entropy less p's own entropy.

    For continuous data as p the result is an estimate, with its standard error as `se`.
    Between two fits the result has `noise`, which is `kl_noise(p, q)`.
    """
    if isinstance(p, MODELS):
        value = divergences.divergence(*_pair(p, q))
        if not (isinstance(p, Fit) and isinstance(q, Fit)) or np.ndim(value):
            return value
        between = Divergence(value)
        between.fits = p, q
        return between
    return _kl_from_data(p, q)


def _kl_from_data(data: Any, q: Any) -> float:
    scores, sample, model = _scored(data, q)
    columns, weights = sample.rows.columns, sample.rows.weights
    is_rounded = "resolution" in columns and are_rounded(sample.rows).all() and not np.ptp(columns["resolution"])
    is_censored = "event" in columns or ("upper" in columns and not is_rounded)
    has_windows = any(columns[end].min() < columns[end].max() for end in columns.keys() & {"low", "high"})
    if is_censored or "row" in columns or has_windows or _varies(model):
        raise DataError("KL from data needs exact values of one distribution. For other rows, use cross_entropy.")
    x = np.column_stack([column for name, column in columns.items() if name[0] == "x"]).astype(float)
    if np.isnan(x).any():
        raise DataError("KL from data needs rows without gaps. For these, use cross_entropy.")
    x = x[:, :-1] if getattr(model, "name", "") == "dirichlet" else x  # the last share follows from the others
    if is_rounded or getattr(model, "discrete", False):
        return -np.average(scores, weights=weights) - entropy_of_frequencies(x, weights)
    terms = log_densities(x, weights) - scores
    if isinstance(q, Fit) and np.isclose(q.n, weights.sum()) and np.isclose(q.loglik, scores @ weights, 1e-9, 1e-9):
        terms += _optimism(q)
    estimate = Estimate.of(terms, weights)
    if estimate.se > max(LARGE_ERROR, estimate / 3):
        message = f"{weights.sum():,.10g} rows are too few to tell this KL from 0: it is {estimate!r}."
        warnings.warn(f"{message} To test a fit, use goodness_of_fit.", FitWarning, stacklevel=4)
    return estimate


def _optimism(fit: Fit) -> float:
    """Return by how much a fit scores better on its own rows than on new ones, in nats a row."""
    penalty = scoring.penalty(fit.source, fit.estimates, "aicc")[fit.group_index]
    if not np.isfinite(penalty):
        raise DataError(f"{fit.n} rows are too few to estimate the KL of a fit to those same rows.")
    return penalty / (2 * fit.n)


def _are_probabilities(x: np.ndarray) -> bool:
    """Return whether a column, or each row of several, looks like the probabilities of one distribution."""
    if x.min() < 0 or len(x) < 2 or np.all(x == np.round(x)):
        return False
    return bool(np.all(abs(x.sum(axis=0 if x.shape[1] == 1 else 1) - 1) < 0.015))  # they may have two decimals


@public_call
def kl_noise(p: Any, q: Any, level: float = 0.95) -> float:
    """What `kl(p, q)` stays below in this share of cases, if both fits' rows come from one distribution."""
    _require_alike(p, q)
    if not (isinstance(level, float) and 0 < level < 1):
        raise DataError(f"level is {level!r}; it must be between 0 and 1.")
    truth, scale = q.intervals.fitted, 1 / p.n + 1 / q.n
    if _is_large(p) and _is_large(q):
        return scale / 2 * scipy.special.chdtri(truth.free, 1 - level) if truth.free else 0.0
    if level > 0.995:
        raise DataError(f"level is {level}; for these fits the noise is simulated, which reaches 0.995.")
    rng = generator(q.spec.seed)
    designs = [
        goodness.at_most(fit.problem, predictions.own_rows(fit.problem, fit.group_index)[1], truth, SIMULATED_ROWS, rng)
        for fit in (p, q)
    ]
    # Either fit may be the nearer to the truth. With few rows the noise differs much between them.
    values = np.concatenate([_simulated_kls(source, designs, rng) for source in (p, q)])
    if len(values) < REFITS / 5:
        raise DataError("Too few samples drawn from the fit have an estimate.")
    return np.quantile(values, level, method="higher") * scale / sum(1 / rows.n[0] for rows in designs)


def _simulated_kls(source: Fit, designs: list[Rows], rng: np.random.Generator) -> np.ndarray:
    """Return the KLs between pairs of fits to samples from `source`, with each design's size, censoring and gaps."""
    problem, truth, values = source.problem, source.intervals.fitted, list[float]()
    known = predictions.place(problem, source.group_index, None).known
    for count in goodness.batch_sizes(REFITS // 2, *designs):
        pair = [goodness.refit(problem, rows, truth, source.group_index, count, rng) for rows in designs]
        at = predictions.Conditions(
            np.flatnonzero(np.maximum(pair[0][1].status, pair[1][1].status) <= Status.BOUNDARY), known
        )
        if len(at.groups):
            first, second = (predictions.distribution(*each, at) for each in pair)
            values += [*divergences.divergence(first, second, roughly=True)]
    return np.array(values)


def _require_alike(p: Any, q: Any) -> None:
    if not (isinstance(p, Fit) and isinstance(q, Fit)):
        raise DataError("kl_noise needs two fits, each of one sample. Of groups, take fits[key].")
    if p.family is not q.family or repr(p.fixed) != repr(q.fixed) or p.spec.formulas or q.spec.formulas:
        raise DataError("kl_noise needs two fits of one family, with the same fixed values and no formula.")
    if p.spec.prior is not None or q.spec.prior is not None:
        raise DataError("kl_noise is for maximum likelihood, not for fits with a prior.")
    if "sampling" in (p.spec.selection.weighting, q.spec.selection.weighting):
        raise DataError('kl_noise needs to know how rows are drawn, which weighting="sampling" does not tell.')
    _pair(p, q)


def _is_plain(fit: Fit) -> bool:
    """Whether its rows are complete and alike, and its maximum is a regular one."""
    family, columns = fit.family, fit.source.rows.columns
    if fit.status != "converged" or any(name[0] not in "xw" or np.isnan(columns[name]).any() for name in columns):
        return False
    if family.response != "number" or family.support.whole or family.support.circular:
        return True
    return not family.irregular and fit.distribution().support_ends() == (family.support.low, family.support.high)


def _is_large(fit: Fit) -> bool:
    width = len(fit.source.responses)
    return fit.n >= LARGE_SAMPLE * (width if width > 1 else fit.estimates.free) and _is_plain(fit)


def _is_quick(fit: Fit) -> bool:
    """Whether a thousand refits take a moment."""
    is_simple = getattr(fit.family, "single_peak", fit.family.name != "multivariate_t")
    return is_simple and fit.n * len(fit.source.responses) <= 5000 and _is_plain(fit)


def _distribution(model: Any) -> Any:
    if not isinstance(model, MODELS):
        raise DataError(
            f"q is a {type(model).__name__}; it must be a distribution such as th.gamma(2, 3), or a fit. "
            "For probabilities, write th.categorical(q)."
        )
    return model.distribution() if isinstance(model, Fit | Fits) else model


def _measure(distribution: Any) -> str:
    if hasattr(distribution, "family"):
        return divergences.measure(distribution.family)
    return divergences.measure(catalog.named("poisson" if distribution.discrete else "normal"))


def _in_step(p: Any, q: Any) -> Any:
    """q, at the groups or the rows that p's distributions are for."""
    places: Any = q.group_index
    if isinstance(p, Fits) and isinstance(q, Fits):
        places = np.array([*map(q._keys.position, p)])
        if len(p) != len(q) or places.min() < 0:
            raise DataError("The two fits have different groups. Take them one at a time, with fits[key].")
    ours, theirs = (response_of(each.spec.formulas) for each in (p, q))
    if ours and theirs and ours.names == theirs.names and ast.dump(ours.tree) != ast.dump(theirs.tree):
        raise DataError(f"p is of {ours.text} and q of {theirs.text}, which cannot be set against each other.")
    if isinstance(places, slice) or (q.spec.formulas and not p.spec.formulas):
        return q
    q._require_estimates()
    if not p.spec.formulas:
        return predictions.distribution(q.problem, q.estimates, predictions.place(q.problem, places, None))
    at, sample = predictions.own_rows(p.problem, p.group_index)[0], p.problem.whole.sample
    at.groups = places[at.groups] if np.ndim(places) else np.full(len(at.groups), places)
    at.covariates = q.problem.covariates and q.problem.covariates.predictors.on(sample.table, sample.skipped)
    at.known = {
        role: at.known[role] if role in at.known else refer(sample.table, given, role, True).numbers()[at.rows]
        for role, given in q.spec.selection.brought.items()
    }
    return predictions.distribution(q.problem, q.estimates, at)


def _pair(p: Any, q: Any) -> tuple[Any, Any]:
    if isinstance(p, Fit | Fits) and isinstance(q, Fit | Fits):
        q = _in_step(p, q)
    p, q = _distribution(p), _distribution(q)
    if _measure(p) != _measure(q):
        raise DataError(f"p is {_measure(p)} and q is {_measure(q)}, which cannot be set against each other.")
    if isinstance(p, Multivariate):
        are_named = all(are_names(each.columns) for each in (p, q)) or {*(p.columns or [0])} == {*(q.columns or ())}
        if p._width != q._width or (are_named and p.columns != q.columns):
            shown = [each.columns or each._width for each in (p, q)]
            raise DataError(f"p and q must have the same columns in the same order, not {shown[0]} and {shown[1]}.")
    try:
        np.broadcast_shapes(p.shape, q.shape)
    except ValueError:
        raise DataError(f"p has the shape {p.shape} and q has {q.shape}, which do not broadcast.") from None
    return p, q


def _read(table: Any, like: str, y: Any = None) -> Sample:
    """Any labels, or any finite numbers: a value that q rules out is not an error, but infinitely unlikely."""
    sample = read(table, Selection(y), catalog.named(like))
    sample.check("an entropy")
    return sample


def _varies(model: Any) -> bool:
    return bool(model.shape) and any(np.ptp(value) > 0 for value in getattr(model, "arguments", model.params).values())


def _as_fitted(table: Any, fit: Fit, selection: Selection) -> tuple[Problem, Any]:
    """Return the problem of rows read with the fit's own arguments, and their distributions."""
    fit._require_estimates()
    spec, covariates = fit.spec, fit.problem.covariates
    for role in (role for role in ROLES if role != "by"):
        given = getattr(selection, role)
        if any(map(np.ndim, given if isinstance(given, list | tuple) and role in ("y", "truncate") else [given])):
            raise DataError(
                f"The fit's {role} was an array, so new rows cannot bring theirs. Fit with its name, "
                "or for plain values use fit.distribution()."
            )
    problem = pose(table, replace(spec, selection=replace(selection, by=None)))
    sample = problem.sample
    if sample.levels is not None:
        return problem, fit.distribution()
    if covariates is not None:
        problem.covariates = covariates.predictors.on(table, sample.skipped)
        problem.covariates.evaluator.check()
    return problem, scoring.fitted_at(problem, fit.estimates, sample.rows, fit.group_index)


def _scored(data: Any, q: Any) -> tuple[np.ndarray, Sample, Any]:
    """Return each row's log-likelihood under q, the rows, and their distribution."""
    if isinstance(q, Fits):
        raise DataError("Data is set against one fit at a time. Take fits[key].")
    data, own = unpacked(data, Selection())
    table = as_table(data)
    selection = q.spec.selection if isinstance(q, Fit) else Selection()
    picks_places = isinstance(q, Fit) and selection.y is not None and {*map(type, q.source.labels)} == {int}
    has_columns = len(data_columns(table)) > 1 and (
        are_names(table.names) or (picks_places and {*q.source.labels} <= {*table.names})
    )
    needs_columns = selection.is_incomplete or selection.brought.keys() & {"exposure", "precision"}
    if isinstance(q, Fit) and (has_columns or q.spec.formulas or needs_columns):
        if own.is_incomplete:
            selection = replace(selection, y=own.y, upper=own.upper, event=None)
        elif not (has_columns or selection.event is selection.upper is None):
            raise DataError("The fit is of censored rows: pass their columns, or for exact values fit.distribution().")
        elif not q.spec.formulas:
            selection = replace(selection, y=[each.name for each in q.source.responses] if has_columns else None)
        problem, model = _as_fitted(table, q, selection)
        sample = problem.sample
        jacobian = np.nansum(problem.log_jacobian) / sample.rows.n.sum()  # of a response such as log(t), for a row
    else:
        model, jacobian = _distribution(q), 0.0
        columns = getattr(model, "columns", None)
        like = "multivariate_normal" if isinstance(model, Multivariate) else "normal"
        if own.is_incomplete:
            sample = read(table, own, catalog.named("normal"))
        elif selection.missing == "use":
            sample = read(table, Selection(missing="use"), q.family)
        else:
            y = columns if has_columns and columns and (are_names(columns) or {*columns} == {*table.names}) else None
            sample = _read(table, "categorical" if hasattr(model, "levels") else like, y)
        if model.shape not in ((), (len(sample.rows),)):
            raise DataError(f"q has the shape {model.shape}; it must be one distribution, or one for each row.")
    values = scoring.log_likelihoods(model, sample, sample.rows)
    if np.isnan(values).any() or (sample.responses[1:] and selection.missing != "use"):
        replace(sample, support=catalog.named("normal").support).check("a cross-entropy")
    seen = scoring.values_of(sample, sample.rows)
    is_ruled_out = getattr(model, "discrete", False) and np.isinf(values).any()
    if is_ruled_out and seen.dtype.kind == "f" and _are_probabilities(seen[:, None]):
        raise DataError(PROBABILITIES)
    return values + jacobian, sample, model
