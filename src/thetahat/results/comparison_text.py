"""A comparison in words: its verdict and its printout."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.traits import Response
from thetahat.report.fits import censoring_note, row_count
from thetahat.report.page import Grid, Page, number

if TYPE_CHECKING:
    from thetahat.data.groups import Keys
    from thetahat.inference.goodness import Goodness
    from thetahat.results.comparison import Comparison

CRITERIA = {"aicc": "AICc", "aic": "AIC", "bic": "BIC", "kfold": "cross-validation"}
BAD_FIT = 0.05  # a p-value
MOST_NAMES = 6
CHOICE = "The intervals of `best` for quantiles and other functions allow for the choice of family."


def message(comparison: Comparison) -> str:
    """Return the verdict."""
    if comparison.group_keys is not None:
        return _message_of_groups(comparison)
    if not comparison.ranking:
        return f"No family could be ranked. {comparison.names[0]}: {comparison.reason(0, 0)}"
    sample, group = comparison.best.problem.sample, comparison.best.group_index
    if sample.levels is None and sample.rows.columns.keys() <= {"x", "w"}:
        least, most = sample.rows.extremes
        if least[group] == most[group]:
            return (
                f"All values are equal, to {number(least[group], 6)}, so the ranking says nothing about their spread."
            )

    best, *rivals = comparison.close
    if len(comparison.ranking) == 1:
        sentences = [f"{best} is best, as the only family ranked."]
    elif not rivals:
        sentences = [f"{best} is best.", "No other comes close."]
    else:
        sentences = [f"{best} is best.", f"Too close to call: {_listing(rivals, MOST_NAMES)}."]
    if rivals and comparison.spec.family.response is Response.NUMBER:
        for title, values in comparison.quantiles.items():
            close = values[comparison.ranks.is_close]
            sentences.append(f"Among these, {title} runs from {number(close.min(), 4)} to {number(close.max(), 4)}.")
    return " ".join([*sentences, _test_in_words(best, comparison.checks[0])])


def _test_in_words(family: str, check: Goodness | str) -> str:
    if isinstance(check, str):
        return f"Its fit was not tested: {check}"
    is_least_possible = check.pvalue <= 1 / (1 + check.repeats)
    outcome = f"Even {family} fits badly" if check.pvalue < BAD_FIT else f"A test of {family} finds no misfit"
    test = check.method.partition(" for ")[0].partition(" of ")[0]  # without its variant
    return f"{outcome} ({test}, p {'≤' if is_least_possible else '='} {check.pvalue:.2g})."


def _message_of_groups(comparison: Comparison) -> str:
    firsts = comparison.names[comparison.ranks.order[0]]
    wins = Counter(np.where(comparison.is_ranked.any(axis=0), firsts, "none could be ranked"))
    tally = ", ".join(f"{name} in {count:,}" for name, count in wins.most_common())
    text = f"Best of {len(firsts):,} groups: {tally}."
    bad_count = sum(not isinstance(check, str) and check.pvalue < BAD_FIT for check in comparison.checks)
    if bad_count:
        text += f" Even the best fits badly in {bad_count} of the {len(comparison.checks)} shown (p < {BAD_FIT})."
    return text


def page(comparison: Comparison) -> Page:
    """Return the printout: a row for each family, or with `by` for each group."""
    keys = comparison.group_keys
    grid, notes = _grid_of_families(comparison) if keys is None else _grid_of_groups(comparison, keys)
    notes += _not_ranked(comparison.refusals)
    notes += [f"Formula: {text}" for text in comparison.spec.as_asked.formulas.values()]
    if comparison.sample.dropped:
        notes.append(f"Rows left out for missing values: {comparison.sample.dropped:,}.")
    return Page(_title(comparison), comparison.message, [grid] if grid.rows else [], notes + comparison.notes)


def _title(comparison: Comparison) -> str:
    sample, group = comparison.sample, comparison.first.group_index
    title = f"Families for {_listing([str(response.name) for response in sample.responses], MOST_NAMES)}"
    if sample.keys is not None and isinstance(group, int):
        title += f" in {sample.keys.subset(np.array([group])).listed[0]!r}"
    elif sample.keys is not None:
        title += f" by {', '.join(map(str, sample.keys.columns))}"
    title += f", n = {row_count(comparison.scores.n.sum())}"
    if isinstance(group, int):
        title += censoring_note(sample, group)
    return f"{title}, ranked by {CRITERIA[comparison.criterion]}"


def _grid_of_families(comparison: Comparison) -> tuple[Grid, list[str]]:
    """Return the ranking of one sample, and its legend."""
    rows: list[list[object]] = []
    reasons = {}
    has_limit = False
    for position in comparison.ranks.order[:, 0]:
        name = comparison.names[position]
        if not comparison.is_ranked[position, 0]:
            reasons[name] = comparison.reason(position, 0)
            continue
        own = {title: values[position, 0] for title, values in comparison.numbers.items()}
        if own["status"] == "boundary":
            name, has_limit = f"{name}*", True
        verdict = "close" if own["close"] else ""
        rows.append(
            [
                name,
                verdict if rows else "best",
                int(own["parameters"]),
                f"{own['delta']:.1f}",
                f"{round(own['excess_kl'], 9):.2g}",
                f"{round(own['se'], 9):.2g}",
                f"{own['weight']:.3f}",
                *(number(own[title], 5) for title in comparison.quantiles),
            ]
        )

    legend = []
    if rows:
        legend.append("Excess KL is over the best family, in nats for each row.")
    if len(comparison.close) > 1:
        legend.append(CHOICE)
    if has_limit:
        legend.append("* The best fit is a limit of the family; its message says which.")
    score = "Δ deviance" if comparison.criterion == "kfold" else f"Δ {CRITERIA[comparison.criterion]}"
    header = ["family", "", "parameters", score, "excess KL", "se", "weight", *comparison.quantiles]
    return Grid(header, rows, 2), legend + _not_ranked(reasons)


def _grid_of_groups(comparison: Comparison, keys: Keys) -> tuple[Grid, list[str]]:
    """Return the best family of each of the first groups, and the legend."""
    ranks, n = comparison.ranks, comparison.scores.n
    rows: list[list[object]] = []
    for group, check in enumerate(comparison.checks):
        first = ranks.order[0, group]
        labels = [str(column[group]) for column in keys.columns.values()]
        best, *rivals = comparison.names[ranks.among(ranks.is_close, group)].tolist() or ["none"]
        cells = [""] * (2 + len(comparison.quantiles))
        if ranks.is_ranked[first, group]:
            pvalue = "" if isinstance(check, str) else f"{check.pvalue:.2g}"
            quantiles = [number(values[first, group], 5) for values in comparison.quantiles.values()]
            cells = [f"{ranks.weight[first, group]:.3f}", pvalue, *quantiles]
        rows.append([*labels, best, _listing(rivals, 2), row_count(n[group]), *cells])

    notes = ["p is the best family's goodness of fit. The table of results has every family in every group."]
    if len(n) > len(rows):
        notes.append(f"{len(n) - len(rows):,} more groups are not shown.")
    if untested := [check for check in comparison.checks if isinstance(check, str)]:
        notes.append(f"Where p is blank: {untested[0]}")
    header = [*keys.columns, "best", "too close to call", "n", "weight", "p", *comparison.quantiles]
    return Grid(header, rows, len(keys.columns) + 2), notes


def _not_ranked(reasons: dict[str, str]) -> list[str]:
    """Return one note for the families whose reasons begin with the same sentence. The table has each in full."""
    alike: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        alike.setdefault(reason.partition(". ")[0].rstrip("."), []).append(name)
    return [
        f"{', '.join(names)} are not ranked: {why}." if names[1:] else f"{names[0]} is not ranked: {reasons[names[0]]}"
        for why, names in alike.items()
    ]


def _listing(names: list[str], most: int) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
