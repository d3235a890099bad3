"""The short printout of a multivariate normal or t that has many columns, or a structure: a line for each column."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.direct.elliptical import LazyErrors
from thetahat.families.structures.base import standardized
from thetahat.models import coefficients
from thetahat.report import fits, posteriors, tables
from thetahat.report.page import Cell, Grid, Page, number, significant
from thetahat.report.protocols import USABLE, is_fit

if TYPE_CHECKING:
    from thetahat.report.protocols import FitResult, PosteriorResult, Result
    from thetahat.typing import Floats, Numbers

WIDEST_IN_FULL = 9  # columns, whose means and covariances just fill a printout
MOST_LINES, MOST_FACTORS, MOST_PAIRS = 12, 4, 3
MOST_MEANS = 4  # in a table of groups
MOST_TERMS = 5  # of a regression
QUICK_INFORMATION = 30  # columns; EM's errors take the sixth power of the width to work out


def is_summarised(result: Result) -> bool:
    """Return whether the result prints as a summary, which needs no table."""
    spec = result.problem.spec
    is_wide = len(result.problem.sample.labels) > WIDEST_IN_FULL if spec.family.is_elliptical else False
    if spec.has_several_responses:
        return is_wide and isinstance(result.group_index, int)
    return spec.has_structured_matrix or is_wide


def fit_summary(fit: FitResult, options: tables.IntervalOptions) -> Page:
    """Return the printout of a fit, of one group or of all."""
    notes = [*posteriors.prior_notes(fit.estimates.priors or {}), *fits.fit_notes(fit)]
    if not isinstance(fit.group_index, int):
        return _of_groups(fit, "fit", fit.params, {"loglik": np.asarray(fit.loglik)}, notes)
    if np.isfinite(fit.loglik):
        notes.insert(0, f"log-likelihood {fit.loglik:.3f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}")
    is_slow = isinstance(fit.estimates.se, LazyErrors) and len(fit.problem.sample.labels) > QUICK_INFORMATION
    has_intervals = not is_slow and fit.problem.spec.prior is None
    return _of_one(fit, "fit", fit.params, options if has_intervals else None, notes)


def posterior_summary(
    posterior: PosteriorResult, priors: Mapping[str, object], options: tables.IntervalOptions
) -> Page:
    """Return the printout of a posterior, of one group or of all."""
    notes = ["These are posterior means.", *posteriors.prior_notes(priors), *fits.model_notes(posterior)]
    if not isinstance(posterior.group_index, int):
        return _of_groups(posterior, "posterior", posterior.mean, {}, notes)
    if not np.isnan(posterior.log_evidence):
        notes.insert(0, f"log evidence {posterior.log_evidence:.3f}")
    return _of_one(posterior, "posterior", posterior.mean, options, notes)


def _of_one(
    result: Result, kind: str, params: Mapping[str, Numbers], options: tables.IntervalOptions | None, notes: list[str]
) -> Page:
    """Return a line for each of the first columns. With `options`, the centres have their intervals."""
    title, verdict = fits.title(result, kind), f"{result.status}: {result.message}"
    if result.status not in USABLE:
        return Page(title, verdict, [], [])
    *_, centre_name, matrix_name = result.problem.spec.family.params
    labels = result.problem.sample.labels
    sd, correlation = standardized(np.asarray(params[matrix_name]))
    summary = []

    columns: dict[str, list[Cell]] = {"column": [str(label) for label in labels[:MOST_LINES]]}
    if result.problem.spec.has_several_responses:
        terms = coefficients.design_of(result.problem).names
        columns |= _coefficients(result, params, terms[:MOST_TERMS])
        if len(terms) > MOST_TERMS:
            summary.append(f"{len(terms) - MOST_TERMS:,} more terms are not shown.")
    else:
        columns |= _centres(result, centre_name, np.asarray(params[centre_name]), sd, options)
    columns["sd" if matrix_name == "cov" else "scale"] = [number(each, 4) for each in sd[:MOST_LINES]]
    if "loadings" in params:
        loadings = np.asarray(params["loadings"])[:MOST_LINES] / sd[:MOST_LINES, None]
        for factor, values in enumerate(loadings.T[:MOST_FACTORS], 1):
            columns[f"factor {factor}"] = [f"{each:.2f}" for each in values]
        columns["noise"] = [f"{each:.0%}" for each in (params["noise"] / sd**2)[:MOST_LINES]]
        summary.append("Factors are shown by their correlations with the columns, and noise as a share of variance.")
    if "df" in params:
        summary.append(f"df {number(params['df'], 4)}")

    if len(labels) > MOST_LINES:
        summary.insert(0, f"{len(labels) - MOST_LINES:,} more columns are not shown.")
    summary += _strongest_pairs(correlation, [str(label) for label in labels])
    summary.append("to_frame() has every estimate, with its error and interval.")
    return Page(title, verdict, [Grid([*columns], [*zip(*columns.values(), strict=True)])], summary + notes)


def _centres(
    result: Result, name: str, centre: Floats, sd: Floats, options: tables.IntervalOptions | None
) -> dict[str, list[Cell]]:
    """Return the centres of the first columns, and with `options` their intervals."""
    error = sd / np.sqrt(result.n)  # near enough to choose the digits by
    columns: dict[str, list[Cell]] = {name: [*map(significant, centre[:MOST_LINES], error)]}
    if options is not None and name not in result.problem.spec.fixed:
        low, high = np.asarray(_interval(result, name, options))[:, :MOST_LINES]
        columns |= {
            f"{options} low": [*map(fits.end, low, error, centre)],
            f"{options} high": [*map(fits.end, high, error, centre)],
        }
    return columns


def _coefficients(result: Result, params: Mapping[str, Numbers], terms: list[str]) -> dict[str, list[Cell]]:
    """Return these terms' coefficients for the first responses."""
    matrix = coefficients.as_matrices(result.problem, {name: np.asarray(value) for name, value in params.items()})
    return {f"mean:{term}": [number(each, 4) for each in matrix[at, :MOST_LINES]] for at, term in enumerate(terms)}


def _interval(result: Result, name: str, options: tables.IntervalOptions) -> tuple[Numbers, Numbers]:
    low, high = result.table_interval(name, options) if is_fit(result) else result.interval(name, *options)
    return low, high


def _strongest_pairs(correlation: Floats, names: list[str]) -> list[str]:
    """Return a note on the largest correlations, if there are any."""
    sizes, pairs = np.triu(abs(correlation), 1), list[str]()
    while len(pairs) < MOST_PAIRS and sizes.max() > 0:
        first, second = divmod(int(sizes.argmax()), len(names))
        pairs.append(f"{correlation[first, second]:.2f} ({names[first]}, {names[second]})")
        sizes[first, second] = 0
    return [f"Strongest correlations: {', '.join(pairs)}."] if pairs else []


def _of_groups(
    result: Result, kind: str, params: Mapping[str, Numbers], scores: tables.Columns, notes: list[str]
) -> Page:
    """Return a line for each of the first groups, with the centres of the first columns."""
    *_, centre_name, _ = result.problem.spec.family.params
    columns: tables.Columns = {"status": np.asarray(result.status), "n": np.asarray(result.n)}
    if "df" in params:
        columns["df"] = np.asarray(params["df"])
    for place, label in enumerate(result.problem.sample.labels[:MOST_MEANS]):
        columns[f"{centre_name}[{label}]"] = np.asarray(params[centre_name])[:, place]
    notes = ["to_frame() has every estimate, with its error.", *notes]
    return fits.groups_page(result, kind, tables.with_keys(result, columns | scores), notes)
