"""What a printout shows of smooths, and of "ridge" and "lasso" priors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.inference.shrunk_terms import shrinkage_of
from thetahat.models.penalties import LASSO, RIDGE, SMOOTH
from thetahat.report.fits import MOST_ENTRIES, blank, fit_page, groups_page
from thetahat.report.page import Grid, Page

if TYPE_CHECKING:
    from thetahat.report.protocols import FitResult
    from thetahat.report.tables import Columns, IntervalOptions

NEARLY_ALL = 0.85  # of a smooth's columns: with an edf above that, more knots might fit better
ROWS_A_KNOT = 4
MEANINGS = {
    SMOOTH: "A smooth with an edf of 1 is a straight line. smooths() and plot() have the curves.",
    RIDGE: "The ridge is a normal prior on the coefficients of standardised columns. Its sd was learnt.",
    LASSO: "The lasso is a Laplace prior on the coefficients of standardised columns, with the scale that "
    "generalized cross-validation chose. The errors allow for its bias.",
}


def shrunk_page(fit: FitResult, columns: Columns, notes: list[str], options: IntervalOptions) -> Page:
    """Return the printout of a fit with shrunk terms, given the columns of its table and its other notes."""
    columns, notes = _printed_columns(fit, columns), [*notes, *_term_notes(fit)]
    if not isinstance(fit.group_index, int):
        return groups_page(fit, "fit", columns, notes)
    page = fit_page(fit, columns, notes, options)
    page.grids.append(_term_grid(fit))
    return page


def _printed_columns(fit: FitResult, columns: Columns) -> Columns:
    """Return a table without the coefficients of the curves, which mean little one by one. Groups get their edf."""
    model, hidden = fit.problem.model, set()
    for term in fit.problem.shrunk_terms:
        hidden.add(term.spread_name)
        if term.kind == SMOOTH:
            titles = model.titles(term.param)
            hidden |= {titles[place] for place in term.places if not titles[place].endswith(".level")}
    if isinstance(fit.group_index, int):
        shown = [at for at, name in enumerate(columns["parameter"]) if name not in hidden]
        return {title: [column[at] for at in shown] for title, column in columns.items()}
    hidden |= {f"se({name})" for name in hidden}
    kept = [(title, column) for title, column in columns.items() if title not in hidden]
    edf = [(f"edf({name})", each.edf) for name, each in shrinkage_of(fit.problem, fit.estimates).items()]
    after_n = 1 + [title for title, _ in kept].index("n")
    return dict([*kept[:after_n], *edf, *kept[after_n:]])


def _term_grid(fit: FitResult) -> Grid:
    """Return a row for each shrunk term of one group."""
    terms, found = fit.problem.shrunk_terms, shrinkage_of(fit.problem, fit.estimates)
    header = ["term", "prior", "columns", "edf"]
    if any(term.kind != SMOOTH for term in terms):
        header.append("prior scale")
    rows = []
    for term in terms[:MOST_ENTRIES]:
        edf, scale = (float(each[fit.group_index]) for each in found[term.name])
        shown_edf = "" if np.isnan(edf) else f"{edf:.2f}"
        shown_scale = "" if term.kind == SMOOTH else blank(scale, 3)
        rows.append([term.name, term.kind, len(term.places), shown_edf, shown_scale][: len(header)])
    return Grid(header, rows, labels=2)


def _term_notes(fit: FitResult) -> list[str]:
    """Return the notes on what the terms mean, and on any smooth that has too few knots."""
    terms, found = fit.problem.shrunk_terms, shrinkage_of(fit.problem, fit.estimates)
    notes = [MEANINGS[kind] for kind in dict.fromkeys(term.kind for term in terms)]
    if fit.problem.spec.has_grouped_terms:
        notes.append("AIC and BIC count the edf: the effective degrees of freedom.")
    else:
        notes.append("AIC, BIC and the spread of the rows count the edf: the effective degrees of freedom.")
    for term in terms:
        could_have_more = term.kind == SMOOTH and ROWS_A_KNOT < len(term.places) < np.max(fit.n) / ROWS_A_KNOT
        if could_have_more and np.any(found[term.name].edf[fit.group_index] > NEARLY_ALL * len(term.places)):
            notes.append(f"{term.name} uses nearly all its columns. A larger k may fit better.")
    return notes
