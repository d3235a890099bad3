"""What a fit looks like."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thetahat.data.sample import Sample
from thetahat.report.page import Grid, Page, estimate, number

MOST_GROUPS, MOST_ENTRIES = 30, 60
MOST_COLUMNS = 16  # of estimates and their errors, in a table of groups
ALWAYS_SHOWN = ("quantile(", "low(", "high(", "predictive quantile(", "loglik")
CENSORED = {"above": "right-censored", "below": "left-censored", "between": "interval-censored"}
WEIGHTINGS = {
    "precision": "Each row is a mean of as many values as its weight. The parameters are those of one value.",
    "sampling": "The weights are sampling weights.",
}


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


def fit_page(fit: Any, columns: dict[str, Any], notes: list[str], interval_options: Any) -> Page:
    spec = fit.spec
    has_tests = bool(spec.formulas) and spec.prior is None
    listed = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for alias, (name, power) in getattr(fit.family, "aliases", {}).items():
        for at, row in [(at, row) for at, row in enumerate(listed) if row["parameter"] == name]:
            powers = {key: np.float64(row[key]) ** power for key in ("estimate", "low", "high")}
            error = power * powers["estimate"] * (row["se"] / row["estimate"])
            listed.insert(at + 1, row | powers | {"parameter": alias, "se": error})

    def cells(row: dict[str, Any]) -> list[str]:
        if row["se"] == 0 and fit.fixed:
            shown = [number(row["estimate"]), "fixed", "", ""]
        else:
            error = row["se"] if row["se"] > 0 else (row["high"] - row["low"]) / 4
            shown = [estimate(row["estimate"], error), blank(row["se"], 4)]
            shown += ["" if np.isnan(row[end]) else estimate(row[end], error, 4) for end in ("low", "high")]
        shown += ["<1e-300" if row["pvalue"] < 1e-300 else blank(row["pvalue"], 2)] if has_tests else []
        return [row["parameter"], row["link"], *shown] if spec.formulas else [row["parameter"], *shown]

    header = ["estimate", "se", f"{interval_options} low", f"{interval_options} high"] + ["p-value"] * has_tests
    header = ["parameter", "link", *header] if spec.formulas else ["parameter", *header]
    summary = [f"{len(listed) - MOST_ENTRIES:,} more are in to_frame()."] * (len(listed) > MOST_ENTRIES)
    if np.isfinite(fit.loglik):
        summary.append(f"log-likelihood {fit.loglik:.3f}, AIC {fit.aic:.3f}, BIC {fit.bic:.3f}")
        summary += [f"mean squared error {number(fit.mse)}, R² {number(fit.r2)}"] if fit.has_squares else []
    return Page(
        title(fit, "fit"),
        f"{fit.status}: {fit.message}",
        [Grid(header, [*map(cells, listed[:MOST_ENTRIES])], 1 + bool(spec.formulas))],
        summary + notes,
    )


def blank(value: float, digits: int) -> str:
    return "" if np.isnan(value) else number(value, digits)


def groups_page(fits: Any, kind: str, columns: dict[Any, Any], notes: list[str]) -> Page:
    sample = fits.source
    shown = {name: values[:MOST_GROUPS].tolist() for name, values in columns.items() if name not in ("aic", "bic")}
    for name in list(shown)[: len(sample.keys.columns)]:
        shown[name] = list(map(str, shown[name]))
    more = [f"{len(fits) - MOST_GROUPS:,} more groups are not shown."] if len(fits) > MOST_GROUPS else []
    # After the keys, status and n come the parameters. The quantiles were asked for, so they stay.
    numbers = list(shown)[len(sample.keys.columns) + 2 :]
    hidden = [name for name in numbers if not name.startswith(ALWAYS_SHOWN)][MOST_COLUMNS:]
    for name in hidden:
        del shown[name]
    more += [f"{len(hidden):,} more columns are in to_frame()."] if hidden else []
    return Page(
        title(fits, kind),
        fits.message,
        [Grid(list(shown), [list(row) for row in zip(*shown.values(), strict=True)], len(sample.keys.columns) + 1)],
        more + notes,
    )


def title(result: Any, kind: str) -> str:
    sample, group = result.source, result.group_index
    names = [str(response.name) for response in sample.responses]
    subject = f"{result.family.name} {kind} of {', '.join(names) if len(names) <= 6 else f'{len(names)} columns'}"
    if not isinstance(group, int):
        return f"{subject} by {', '.join(map(str, sample.keys.columns))}, n = {_count(result.n.sum())}"
    where = "" if sample.keys is None else f" in {sample.keys.subset([group]).listed[0]!r}"
    return f"{subject}{where}, n = {_count(result.n)}{_censoring(sample, group)}"


def _count(n: float) -> str:
    return f"{n:,.0f}" if n == int(n) else f"{n:,.6g}"


def _censoring(sample: Sample, group: int) -> str:
    if "x" not in sample.rows.columns:
        return ""
    words = CENSORED | ({"between": "rounded"} if "resolution" in sample.rows.columns else {})
    counts = [
        f"{_count(rows.n[group])} {words[kind]}"
        for kind, rows, sign in sample.parts
        if kind in CENSORED and sign > 0 and rows.n[group]
    ]
    counts += ["truncated"] * any(part.sign < 0 for part in sample.parts)
    return f" ({', '.join(counts)})" if counts else ""


def model_notes(result: Any) -> list[str]:
    spec = result.spec
    notes = [f"{name} ~ {text.partition('~')[2].strip() or text}" for name, text in spec.formulas.items()]
    notes += ["The mean is per unit of exposure."] * (spec.selection.exposure is not None)
    notes += [WEIGHTINGS[spec.selection.weighting]] if spec.selection.weighting in WEIGHTINGS else []
    return notes + [f"Rows left out for missing values: {result.dropped:,}."] * bool(result.dropped)


def fit_notes(fit: Any) -> list[str]:
    spec, notes = fit.spec, model_notes(fit)
    if spec.is_normal and spec.prior is None and not {*fit.fixed, *spec.formulas} & {"sd", "cov"}:
        spread, spare = "variance" if fit.family.name == "normal" else "covariance", "N−p" if spec.formulas else "N−1"
        if fit.debiased or "mean" in fit.fixed:
            notes.append(f"The {spread} uses the divisor {'N' if fit.fixed else spare}, which is unbiased.")
        else:
            notes.append(f"The {spread} uses the divisor N, by maximum likelihood. debias uses {spare}.")
    elif fit.debiased and not np.all(fit.estimates.caveats):
        is_firth = spec.formulas and fit.estimates.uncorrected is None
        notes.append("These are Firth's estimates." if is_firth else "Each estimate is corrected by its own bias.")
    if np.isnan(fit._log_jacobian).any():
        notes.append(
            "The response is not a smooth, monotone function of its column at every row. So the log-likelihood and "
            "AIC are the transformed values', and cannot be compared with those of the column itself."
        )
    if spec.cov == "robust":
        notes.append("Standard errors are robust (sandwich).")
    return notes
