"""The priors of parameters that the user gave none. For built-in families none depends on units or origin."""

from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.bayes.priors import Prior, Term
from thetahat.families import catalog
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.model.coordinates import SIDES

SHAPES = {"identity": "normal(0, 3)", "log": "lognormal(0, 3)", "logit": "beta(0.5, 0.5)"}
WIDTH = 10.0


def completed(prior: Prior, model: Any, curve: dict[str, np.ndarray]) -> Prior:
    """`curve` has the estimates of a nonlinear formula's coefficients."""
    if prior.joint:
        return prior
    taken = {place for term in prior.terms for place in term.places}
    owners = (
        [name for name in model.coordinates.domains for _ in model.titles(name)]
        if model.coordinates.is_regression
        else model.names
    )
    added = [
        replace(_default(model, place, owners[place], curve), is_default=True)
        for place in prior.free
        if place not in taken
    ]
    return replace(prior, terms=[*prior.terms, *added])


def _scaled(name: str, *params: Any) -> Parametric:
    family = catalog.named(name)
    return Parametric(family, dict(zip(family.params, params, strict=True)))


def _default(model: Any, place: int, name: str, curve: dict[str, np.ndarray]) -> Term:
    family, sketch = model.family, model.sample.typical.sketch
    if model.names[place] != name:
        return _coefficient(model, place, name)
    if (
        name in curve and name in model.covariates.predictors.coefficients
    ):  # of a curve, which mostly levels off, so that flat would be improper
        return Term(
            [place],
            _scaled(
                "normal",
                model.start[name],
                WIDTH * np.fmax(abs(np.nan_to_num(curve[name], posinf=0, neginf=0)), abs(model.start[name]) or 1),
            ),
        )
    domain, rule = (family.working | family.params)[name], family.priors.get(name)
    if domain.role in SIDES:
        side = SIDES[domain.role]
        if domain.range.low == 0 or rule == "flat":
            return Term([place], exponent=float(domain.range.low == 0))
        return Term(
            [place], _scaled("lognormal", np.log(sketch.spread), 2.0), origin=model.sample.reach[side > 0], side=side
        )
    if isinstance(rule, int):  # a power of the data's size
        return Term([place], _scaled("lognormal", rule * np.log(np.fmax(sketch.median, sketch.sd)), 2.0))
    if domain.range.circular:
        return Term([place])
    if rule == "flat" or (rule is None and domain.role == "location"):
        return Term([place])
    if rule == "jeffreys" or (rule is None and domain.role == "scale"):
        return Term([place], exponent=0.5 if family.support.whole else 1.0)
    return Term([place], distribution_from(rule or SHAPES[domain.link]))


def _coefficient(model: Any, place: int, name: str) -> Term:
    """Flat under an identity link. Otherwise a term may change the predictor by about ±10 over its column's range."""
    basis, at = model.bases[name], model.titles(name).index(model.names[place])
    is_level = at in basis.design.unity
    if model.links[name] == "identity" or (is_level and model.family.working[name].role != "shape"):
        return Term([place])
    size = abs(basis.to_coefficients[at]).sum() if is_level else abs(basis.to_coefficients[at, at])
    return Term([place], _scaled("normal", 0.0, WIDTH * size))


def described(prior: Prior, names: list[str], group: Any) -> dict[str, Any]:
    """Each free parameter's prior: a distribution of that parameter, or words."""
    if prior.joint:
        return {"mean and variance": prior.joint}
    words: dict[str, Any] = {}
    for place in prior.free:
        term, name = prior.on(place), names[place]
        density = term.distribution
        if not any(term is each for each in prior.terms):
            density = "flat for the mode; th.posterior's default for its intervals and predictions"
        elif density is None:
            density = {0: "flat", 0.5: f"∝ 1/√{name}", 1: f"∝ 1/{name}"}[term.exponent]
        elif density.shape:
            density = density[group] if isinstance(group, int) else f"{density.family.name}, scaled to each group"
        if np.ndim(term.origin):
            density = f"its distance from the {'least' if term.side < 0 else 'greatest'} value is {density}"
        words["variance" if term.power == 2 else name] = density
    return words
