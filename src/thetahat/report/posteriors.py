"""The printout of a posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.report import fits
from thetahat.report.page import Grid, Page, significant

if TYPE_CHECKING:
    from thetahat.report.protocols import PosteriorResult
    from thetahat.report.tables import Columns, IntervalOptions

MOST_PRIORS = 12
MOST_NAMES = 4  # in one note


def prior_notes(priors: Mapping[str, object]) -> list[str]:
    """Return a note for each distinct prior, with the parameters that have it."""
    holders: dict[str, list[str]] = {}
    for name, prior in priors.items():
        holders.setdefault(str(prior), []).append(name)
    notes = [f"Prior of {_first_few(names)}: {prior}" for prior, names in holders.items()]
    if len(notes) > MOST_PRIORS:
        notes[MOST_PRIORS:] = [f"{len(notes) - MOST_PRIORS:,} more priors are in `priors`."]
    return notes


def posterior_page(
    posterior: PosteriorResult, columns: Columns, priors: Mapping[str, object], options: IntervalOptions
) -> Page:
    """Return the printout, from the columns of the posterior's table and the priors as they are shown."""
    notes = prior_notes(priors) + fits.model_notes(posterior) + _heavy_tail_notes(posterior)
    if not isinstance(posterior.group_index, int):
        return fits.groups_page(posterior, "posterior", columns, notes)
    rows = [
        [name, significant(float(mean), float(sd)), fits.blank(sd, 4), *(fits.end(each, sd, mean) for each in ends)]
        for name, mean, sd, *ends in zip(*columns.values(), strict=True)
    ]
    summary = fits.more_entries(len(rows))
    lows, highs = np.array([columns["low"], columns["high"]], float)
    has_interval = ~np.isnan(lows)
    notes += fits.end_notes(lows[has_interval], highs[has_interval], options)
    if any(name.startswith("predictive") for name in columns["parameter"]):
        notes.append("A predictive quantile has no interval: it already allows for the uncertainty of the parameters.")
    if not np.isnan(posterior.log_evidence):
        summary.append(f"log evidence {posterior.log_evidence:.3f}")
    grid = Grid(["parameter", "mean", "sd", f"{options} low", f"{options} high"], rows[: fits.MOST_ENTRIES])
    verdict = f"{posterior.status}: {posterior.message}"
    return Page(fits.title(posterior, "posterior"), verdict, [grid], summary + notes)


def _heavy_tail_notes(posterior: PosteriorResult) -> list[str]:
    is_usable = np.asarray(posterior.status) == "converged"
    heavy = [name for name, sd in posterior.sd.items() if not np.isfinite(np.asarray(sd)[is_usable]).all()]
    if not heavy:
        return []
    return [
        f"Heavy tails in {_first_few(heavy)}: a mean or sd that is not shown as a number does not exist, or the draws "
        "cannot settle it. The intervals hold."
    ]


def _first_few(names: Sequence[str]) -> str:
    listed = ", ".join(names[:MOST_NAMES])
    return f"{listed}, …" if len(names) > MOST_NAMES else listed
