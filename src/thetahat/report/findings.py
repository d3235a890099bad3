"""What a model found, in plain sentences: its effects, its kinds of rows, and the family that won."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.structures.base import standardized
from thetahat.families.traits import Response
from thetahat.inference.shrunk_terms import shrinkage_of
from thetahat.models.formulas.factors import LEVELS, columns_among
from thetahat.models.penalties import SMOOTH
from thetahat.report import sentences
from thetahat.report.protocols import Ranking, Result, is_fit, is_posterior

if TYPE_CHECKING:
    from collections.abc import Mapping

    from thetahat.report.tables import Columns, IntervalOptions
    from thetahat.typing import Numbers

MOST_EFFECTS, MOST_NAMES = 6, 4
NEARLY_STRAIGHT = 1.5  # a smooth's edf
PLAIN_TERM = re.compile(r"(?P<param>\w+):(?:C\((?P<coded>[^,()]+)\)|(?P<name>[^:()\[\]]+))(?:\[T\.(?P<level>[^]]*)\])?")


def of_comparison(comparison: Ranking) -> list[str]:
    """Return what a close call means for the answers. The verdict names the families."""
    if not isinstance(comparison.ranking, list) or len(comparison.close) < 2:
        return []
    count = len(comparison.close)
    return [
        f"{count} models fit about equally well. The answers are the best one's, and their intervals allow for all."
    ]


def of_model(result: Result, columns: Columns | None, options: IntervalOptions) -> list[str]:
    """Return what one group's model says. `columns` are those of its table, if it prints one."""
    if is_posterior(result):
        params = result.mean
    else:
        assert is_fit(result)
        params = result.params
    found = _of_components(params) + _of_vectors(result, params)
    if result.problem.spec.formulas:
        two_sided = options._replace(side="both")  # a single bound may lie on the side of no interest
        if columns and options != two_sided:
            columns = result.table((), two_sided).columns
        found += _of_coefficients(result, columns, two_sided) if columns else []
        found += _of_smooths(result) + _of_levels(result)
        found = found or [f"The model lets {_responses(result)} depend on {_covariates(result)}."]
    return found


def _listing(names: list[str]) -> str:
    if len(names) > MOST_NAMES:
        names = [*names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _responses(result: Result) -> str:
    return _listing([str(response.name) for response in result.problem.sample.responses])


def _covariates(result: Result) -> str:
    covariates = result.problem.covariates
    names = columns_among(covariates.predictors.names, covariates.evaluator.table) if covariates else []
    return _listing(names) or "nothing"


def _of_components(params: Mapping[str, Numbers]) -> list[str]:
    weights = [float(value) for name, value in params.items() if re.fullmatch(r"weight_\d+", name)]
    if len(weights) < 2 or not np.isclose(sum(weights), 1):
        return []
    shares = _listing([f"{sentences.rounded(100 * weight)}%" for weight in weights])
    return [f"The model takes the rows to be of {len(weights)} kinds, which make up about {shares} of them."]


def _of_vectors(result: Result, params: Mapping[str, Numbers]) -> list[str]:
    family, labels = result.problem.spec.family, result.problem.sample.labels
    if family.response is not Response.NUMBER and np.shape(params.get("p", 0)) == (len(labels),):
        shares = np.asarray(params["p"])
        share = sentences.rounded(100 * shares.max())
        return [f"The commonest of the {len(labels):,} labels is {labels[shares.argmax()]}, at about {share}%."]
    if not family.is_elliptical or len(labels) < 2 or result.problem.spec.formulas:
        return []
    *_, matrix_name = family.params
    correlation = np.triu(standardized(np.asarray(params[matrix_name]))[1], 1)
    first, second = divmod(int(np.argmax(abs(correlation))), len(labels))
    if not abs(correlation[first, second]) > 0:
        return [f"The model takes the {len(labels):,} columns to be uncorrelated."]
    return [
        f"Of the {len(labels):,} columns, {labels[first]} and {labels[second]} are the most closely related, with a "
        f"correlation of {correlation[first, second]:.2f}."
    ]


def _of_coefficients(result: Result, columns: Columns, options: IntervalOptions) -> list[str]:
    """Return a sentence for each of the clearest coefficients that mean something by themselves."""
    titles, centres, errors, lows, highs = list(columns.values())[:5]
    links, terms = result.problem.spec.shown_links, [PLAIN_TERM.fullmatch(title) for title in titles]
    entangled = [
        title for title, term in zip(titles, terms, strict=True) if not term and ":" in title and "|" not in title
    ]
    found: list[tuple[float, str]] = []
    for term, centre, error, low, high in zip(terms, centres, errors, lows, highs, strict=True):
        if not term or links.get(term["param"]) not in ("identity", "log", "logit") or not error > 0:
            continue
        name = term["coded"] or term["name"]
        elsewhere = re.compile(rf"{term['param']}:.*(?<!\w){re.escape(name)}(?!\w)")  # as in x:z or I(x**2)
        if name != "Intercept" and not any(map(elsewhere.match, entangled)):
            found.append((-abs(centre) / error, _of_coefficient(result, term, (centre, low, high), options)))
    texts = [text for _, text in sorted(found)[:MOST_EFFECTS]]
    if len(found) > MOST_EFFECTS:
        texts.append(f"These are the clearest of {len(found):,} effects, so their intervals flatter them a little.")
    if texts and (len(found) > 1 or entangled):
        texts.append("Each effect is that with the other terms held as they are.")
    return texts


def _of_coefficient(
    result: Result, term: re.Match[str], values: tuple[float, float, float], options: IntervalOptions
) -> str:
    param, name = term["param"], term["coded"] or term["name"]
    link, response = result.problem.spec.shown_links[param], _responses(result)
    family = result.problem.spec.family
    is_log_location = link == "identity" and param in family.mains and family.working[param].link == link
    is_scale = is_log_location or (link == "log" and param == "scale")
    # Then a term multiplies every value alike, unless another parameter varies too.
    stretches = is_scale and family.support.low == 0 and len(result.problem.spec.formulas) == 1
    stretches &= family.components is None
    subject = f"the {'location' if param == 'loc' else param} of {response}"
    if link == "logit":
        subject = f"the odds of {'a higher ' * bool(family.cuts)}{response if param in family.mains else param}"
    elif stretches and result.problem.spec.selection.threshold is not None:
        subject = f"the excess of {response} over the threshold"
    elif stretches:
        subject = "life" if sentences.is_lifetime(result) else f"the size of {response}"
    unit = "" if link == "identity" and not stretches else "%"
    centre, low, high = (100 * np.expm1(values)).tolist() if unit else values
    where = f"for each unit more of {name}"
    if term["level"] is not None:
        where = f"where {name} is {term['level']} rather than {_baseline(result, term)}"
    if not (low > 0 or high < 0):
        change = sentences.with_interval(result, (centre, low, high), options, unit)
        return f"There is no clear change in {subject} {where}: the estimate is {change}."
    size = sentences.with_interval(result, (centre, low, high) if low > 0 else (-centre, -high, -low), options, unit)
    verb, direction = "are" if link == "logit" else "is", "higher" if low > 0 else "lower"
    return f"{where[0].upper()}{where[1:]}, {subject} {verb} {direction} by {size}."


def _baseline(result: Result, term: re.Match[str]) -> str:
    """Return the level that a factor's coefficients are measured from."""
    covariates, title = result.problem.covariates, term["name"] or f"C({term['coded']})"
    levels = covariates.predictors.learnt.get(title + LEVELS) if covariates else None
    return str(levels[0]) if levels else "its first level"


def _of_smooths(result: Result) -> list[str]:
    if not is_fit(result) or not result.problem.shrunk_terms:
        return []
    shrinkage = shrinkage_of(result.problem, result.estimates)
    bent: list[str] = []
    straight: list[str] = []
    for term in (term for term in result.problem.shrunk_terms if term.kind == SMOOTH):
        is_bent = shrinkage[term.name].edf[result.group_index] > NEARLY_STRAIGHT
        (bent if is_bent else straight).append(f"{term.name.partition(':')[2]} in the {term.param}")
    found = [f"The model draws a curve for {_listing(bent)}. The plots show how sure its shape is."] if bent else []
    return found + ([f"A straight line, or nearly, serves for {_listing(straight)}."] if straight else [])


def _of_levels(result: Result) -> list[str]:
    covariates = result.problem.covariates
    counts = {term.factor: term.count for term in covariates.grouped} if covariates else {}
    return [
        f"The {count:,} levels of {factor} may differ from one another, and the intervals allow for that."
        for factor, count in counts.items()
    ]
