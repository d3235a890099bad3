"""What a posterior looks like."""

from typing import Any

import numpy as np

from thetahat.report import fits
from thetahat.report.page import Grid, Page, estimate

MOST_PRIORS = 12


def prior_notes(priors: dict[str, Any]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, prior in priors.items():
        names.setdefault(str(prior), []).append(name)
    notes = [f"Prior of {', '.join(own[:4])}{', …' * (len(own) > 4)}: {prior}" for prior, own in names.items()]
    return notes[:MOST_PRIORS] + [f"{len(notes) - MOST_PRIORS:,} more priors are in `priors`."] * (
        len(notes) > MOST_PRIORS
    )


def posterior_page(result: Any, columns: dict[Any, Any], priors: dict[str, Any], interval_options: Any) -> Page:
    notes, is_usable = prior_notes(priors) + fits.model_notes(result), result.status == "converged"
    if heavy := [name for name, sd in result.sd.items() if not np.isfinite(np.asarray(sd)[is_usable]).all()]:
        notes.append(
            f"Heavy tails in {', '.join(heavy[:4])}{', …' * (len(heavy) > 4)}: a mean or sd that is not shown as a "
            "number does not exist, or the draws cannot settle it. The intervals hold."
        )
    if not isinstance(result.group_index, int):
        return fits.groups_page(result, "posterior", columns, notes)
    rows = [
        [
            name,
            estimate(float(mean), float(sd)),
            fits.blank(sd, 4),
            *(fits.blank(end, 4) and estimate(end, sd, 4) for end in ends),
        ]
        for name, mean, sd, *ends in zip(*columns.values(), strict=True)
    ]
    summary = [f"{len(rows) - fits.MOST_ENTRIES:,} more are in to_frame()."] * (len(rows) > fits.MOST_ENTRIES)
    summary += [f"log evidence {result.log_evidence:.3f}"] * (result.log_evidence == result.log_evidence)
    grid = Grid(
        ["parameter", "mean", "sd", f"{interval_options} low", f"{interval_options} high"], rows[: fits.MOST_ENTRIES]
    )
    return Page(fits.title(result, "posterior"), f"{result.status}: {result.message}", [grid], summary + notes)
