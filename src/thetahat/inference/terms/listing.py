"""The terms of a model's linear formulas, with the coefficients that each of them gives."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from thetahat.families.bound import BoundFamily
from thetahat.models.formulas import smooths
from thetahat.models.problem import Problem

if TYPE_CHECKING:
    from collections.abc import Collection

    from formulaic.parser.types import Term as ParsedTerm

    from thetahat.models.formulas.syntax import Linear


@dataclass
class Term:
    """One term. That of a softmax, or of several responses, has the coefficients of all the labels."""

    name: str  # such as "mean:dose:sex"
    params: list[str]  # whose formulas have it
    factors: frozenset[str]
    coefficients: list[str] = field(default_factory=list)
    curve: smooths.Curve | None = None  # if it is a smooth's

    def contains(self, other: Term) -> bool:
        """Return whether this is an interaction of the other term with something more."""
        return self.params == other.params and self.factors > other.factors


def terms_of(problem: Problem) -> list[Term]:
    """Return the terms in the formulas' order. Intercepts, offsets and random effects are not among them."""
    assert problem.covariates is not None
    found = []
    for owner, params in _owners(problem).items():
        formula, columns = problem.covariates.predictors.linear[params[0]], problem.covariates.designs[params[0]].names
        prefixes = (
            [f"mean[{label}]" for label in problem.sample.labels] if problem.spec.has_several_responses else params
        )
        curves = smooths.curves_of(formula, columns)
        of_curves = {columns[place] for curve in curves for place in curve.places}
        titles = [_titles(formula, each) for each in formula.terms]
        terms = [Term(f"{owner}:{':'.join(each)}", params, frozenset(each)) for each in titles if each]
        for column, factors in _factors_of([each for each in columns if each not in of_curves], formula).items():
            # In a:b without its main effects, some columns are of b alone.
            term = next(each for each in sorted(terms, key=lambda each: len(each.factors)) if factors <= each.factors)
            term.coefficients += [f"{prefix}:{column}" for prefix in prefixes]
        found += [term for term in terms if term.coefficients]
        for param in params:
            for curve in curves:
                names = [f"{param}:{columns[place]}" for place in curve.places]
                found.append(Term(f"{param}:{curve.name}", [param], frozenset([curve.name]), names, curve))
    return found


def without(problem: Problem, terms: Collection[Term]) -> Problem | None:
    """Return the maximum-likelihood problem of the same rows without some terms, or None if that empties a formula."""
    problem = problem.whole
    assert problem.covariates is not None
    predictors, evaluator = problem.covariates.predictors, problem.covariates.evaluator
    linear = dict(predictors.linear)
    for term in terms:
        formula = linear[term.params[0]]
        kept = tuple(each for each in formula.terms if frozenset(_titles(formula, each)) != term.factors)
        if not kept:
            return None
        text = " + ".join(["0", *(":".join(map(_quoted, _titles(formula, each))) or "1" for each in kept)])
        linear |= dict.fromkeys(term.params, replace(formula, terms=kept, text=text))
    covariates = replace(predictors, linear=linear).on(evaluator.table, evaluator.skipped)
    return Problem(replace(problem.spec, debias=False), problem.sample, covariates)


def _owners(problem: Problem) -> dict[str, list[str]]:
    """Return the parameters with linear formulas, under the names that the user wrote the formulas for."""
    spec = problem.spec
    assert problem.covariates is not None
    owners: dict[str, list[str]] = {}
    for param in problem.covariates.predictors.linear:
        is_shared = isinstance(spec.family, BoundFamily) and param not in spec.as_asked.formulas
        owners.setdefault(spec.as_asked.family.main if is_shared else param, []).append(param)
    return owners


def _titles(formula: Linear, term: ParsedTerm) -> list[str]:
    return [formula.titles[factor.expr] for factor in term.factors if factor.expr in formula.titles]


def _quoted(title: str) -> str:
    return title if title.endswith(")") else f"`{title}`"


def _factors_of(columns: list[str], formula: Linear) -> dict[str, frozenset[str]]:
    """Return the factors in each column's name, such as g and x in "g[T.b]:x". The intercept is left out."""
    titles = "|".join(map(re.escape, sorted(formula.titles.values(), key=len, reverse=True)))
    factor = re.compile(rf"(?:^|(?<=:))({titles})(?:\[.*?\])?(?=:(?:{titles})|$)", re.DOTALL)
    return {column: frozenset(factor.findall(column)) for column in columns if titles and column != "Intercept"}
