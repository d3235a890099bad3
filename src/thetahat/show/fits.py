"""What a fit looks like."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thetahat.data.sample import Sample
from thetahat.show.page import Grid, Page, estimate, number

MOST_GROUPS, MOST_ENTRIES = 30, 60
CENSORED = {"above": "right-censored", "below": "left-censored", "between": "interval-censored"}


def entries(
    params: Mapping[str, Any], se: Mapping[str, Any], labels: list[Any], leading: int = 0
) -> Iterator[tuple[str, Any, Any]]:
    """The name, estimate and standard error of every number. A matrix gives its lower triangle."""
    for name, value in params.items():
        for place in np.ndindex(np.shape(value)[leading:]):
            if not place:
                yield name, value, se[name]
            elif place[-1] <= place[0]:
                title = f"{name}[{', '.join(str(labels[i]) for i in place)}]"
                yield title, value[(..., *place)][()], se[name][(..., *place)][()]


def fit_page(fit: Any, sample: Sample, group: int, quantiles: Mapping[float, Any]) -> Page:
    listed = list(entries(fit.params, fit.se, sample.labels))
    for alias, (name, power) in getattr(fit.family, "aliases", {}).items():
        if name in fit.params:
            value, error = np.float64(fit.params[name]), fit.se[name]
            with np.errstate(all="ignore"):
                listed.append((alias, value**power, power * value ** (power - 1) * error))
    rows = [
        [name, estimate(value, error), "fixed" if error == 0 and fit.fixed else number(error, 4)]
        for name, value, error in listed
    ]
    notes = (
        [f"log-likelihood {fit.loglik:.3f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}"] if np.isfinite(fit.loglik) else []
    )
    if len(rows) > MOST_ENTRIES:
        rows, notes = rows[:MOST_ENTRIES], [f"{len(rows) - MOST_ENTRIES:,} more are in to_frame().", *notes]
    where = "" if sample.keys is None else f" in {sample.keys.subset([group]).listed[0]!r}"
    return Page(
        f"{_subject(fit, sample)}{where}, n = {_count(fit.n)}{_censoring(sample, group)}",
        f"{fit.status}: {fit.message}",
        [Grid(["parameter", "estimate", "se"], rows)]
        + [Grid(["quantile", "estimate"], [[str(p), value] for p, value in quantiles.items()])] * bool(quantiles),
        notes + _notes(fit, sample),
    )


def groups_page(fits: Any, sample: Any, columns: dict[Any, Any]) -> Page:
    shown = {name: values[:MOST_GROUPS].tolist() for name, values in columns.items() if name not in ("aic", "bic")}
    for name in list(shown)[: len(sample.keys.columns)]:
        shown[name] = list(map(str, shown[name]))
    more = [f"{len(fits) - MOST_GROUPS:,} more groups are not shown."] if len(fits) > MOST_GROUPS else []
    return Page(
        f"{_subject(fits, sample)} by {', '.join(map(str, sample.keys.columns))}, n = {_count(fits.n.sum())}",
        fits.message,
        [Grid(list(shown), [list(row) for row in zip(*shown.values(), strict=True)], len(sample.keys.columns) + 1)],
        more + _notes(fits, sample),
    )


def _subject(fit: Any, sample: Sample) -> str:
    names = [str(response.name) for response in sample.responses]
    return f"{fit.family.name} fit of {', '.join(names) if len(names) <= 6 else f'{len(names)} columns'}"


def _count(n: float) -> str:
    return f"{n:,.0f}" if n == int(n) else f"{n:,.6g}"


def _censoring(sample: Sample, group: int) -> str:
    if "x" not in sample.rows.columns:
        return ""
    counts = [
        f"{_count(rows.n[group])} {CENSORED[kind]}"
        for kind, rows, sign in sample.parts
        if kind in CENSORED and sign > 0 and rows.n[group]
    ]
    counts += ["truncated"] * any(part.sign < 0 for part in sample.parts)
    return f" ({', '.join(counts)})" if counts else ""


def _notes(fit: Any, sample: Sample) -> list[str]:
    notes = []
    if fit.family.name in ("normal", "multivariate_normal") and not fit.fixed.keys() & {"sd", "cov"}:
        spread = "variance" if fit.family.name == "normal" else "covariance"
        if fit.debiased or "mean" in fit.fixed:
            notes.append(f"The {spread} uses the divisor {'N' if fit.fixed else 'N−1'}, which is unbiased.")
        elif not sample.rows.columns.keys() & {"event", "upper", "low", "high"}:
            notes.append(f"The {spread} uses the divisor N, by maximum likelihood. debias uses N−1.")
    if fit.dropped:
        notes.append(f"Rows left out for missing values: {fit.dropped:,}.")
    return notes
