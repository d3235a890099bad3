"""The priors of parameters that the user gave none. None depends on the units or the origin of the data."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from thetahat.estimators.bayes.predictor_priors import Predictor, with_predictor_priors
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.families import catalog
from thetahat.families.family import Family
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.families.units import unit_powers
from thetahat.models.coordinates import SIDES
from thetahat.models.links import LINKS
from thetahat.models.plain import PlainModel
from thetahat.models.regression import RegressionModel
from thetahat.optimize import verdict

SHAPES = {"identity": "normal(0, 3)", "log": "lognormal(0, 3)", "logit": "beta(0.5, 0.5)"}
WIDTH = 3.0  # the sd of a linear predictor about its average, and of a curve's coefficient in one row's errors
SIZE_SDLOG = 2.0  # of a parameter about the data's own size
WIDE = 10.0  # the sd of a real parameter, as a multiple of its likely size
TAIL = 0.001  # where a normal on a link's scale meets the prior that it stands for
OF_A_PREDICTOR = "normal on the linear predictor, worth less than a row for each coefficient"

AnyModel = PlainModel | RegressionModel


def completed(prior: Prior, model: AnyModel) -> Prior:
    """Return `prior` with a default for each parameter that lacks one, apart from the coefficients of linear formulas.

    Those are flat until `with_formula_defaults` is called, which takes a fit.
    """
    if prior.joint:
        return prior
    taken = {place for term in prior.terms for place in term.places}
    lacking = {model.names[place]: place for place in prior.free if place not in taken}
    terms = []
    if isinstance(model, RegressionModel):
        for name in model.bases:
            for title in model.titles(name):
                lacking.pop(title, None)
        if of_curves := [name for name in model.covariates.predictors.coefficients if name in lacking]:
            terms += _of_curves(model, {name: lacking.pop(name) for name in of_curves})
    terms += [_default(model, place, name) for name, place in lacking.items()]
    return replace(prior, terms=[*prior.terms, *(replace(term, is_default=True) for term in terms)])


def with_formula_defaults(prior: Prior, model: AnyModel, groups: np.ndarray) -> Prior:
    """Return `prior` with the defaults of linear formulas, for the given groups."""
    if prior.joint or not isinstance(model, RegressionModel):
        return prior
    taken = {model.names[place] for term in prior.terms for place in term.places}
    predictors = [_predictor(model, name) for name in model.bases if not taken.issuperset(model.titles(name))]
    return with_predictor_priors(prior, model, [each for each in predictors if each is not None], groups)


def _scaled(name: str, *params: np.ndarray | float) -> Parametric:
    family = catalog.named(name)
    return Parametric(family, dict(zip(family.params, params, strict=True)))


def _of_curves(model: RegressionModel, places: dict[str, int]) -> list[Term]:
    """Curves mostly level off, so a flat prior would be improper. Only a curve without an estimate uses its start."""
    fitted, terms = verdict.estimate(model), []
    for name, place in places.items():
        sd, start = WIDTH * np.sqrt(model.n) * fitted.se[name], model.start[name]
        is_estimated = np.isfinite(fitted.params[name]) & (sd > 0) & (sd < np.inf)
        centre = np.where(is_estimated, fitted.params[name], start)
        terms.append(Term([place], _scaled("normal", centre, np.where(is_estimated, sd, WIDE * (abs(start) or 1)))))
    return terms


def _default(model: AnyModel, place: int, name: str) -> Term:
    """Return the prior that a parameter of the family has when it has no formula."""
    family, sketch = model.family, model.sample.typical.sketch
    domain, rule = (family.working | family.params)[name], _rule(family, name)
    if domain.role in SIDES:
        side = SIDES[domain.role]
        if domain.range.low == 0 or rule == "flat":
            return Term([place], exponent=float(domain.range.low == 0))
        distance = _scaled("lognormal", np.log(sketch.spread), SIZE_SDLOG)
        return Term([place], distance, origin=model.sample.reach[side > 0], side=side)
    if isinstance(rule, int | float):  # a power of the data's size
        size = np.fmax(sketch.median, sketch.sd)
        if domain.link == "identity":
            return Term([place], _scaled("normal", 0.0, WIDE * size**rule))
        return Term([place], _scaled("lognormal", rule * np.log(size), SIZE_SDLOG * max(1, abs(rule))))
    if domain.range.circular:
        return Term([place])
    if rule == "flat" or (rule is None and domain.role == "location"):
        return Term([place])
    if rule == "jeffreys" or (rule is None and domain.role == "scale"):
        return Term([place], exponent=0.5 if family.support.whole else 1.0)
    return Term([place], distribution_from(rule or SHAPES[domain.link]))


def _rule(family: Family, name: str) -> str | float | None:
    """Return what `Family.priors` says of a parameter, or for one that a user declared without its units, would say."""
    if name in family.priors or family.is_builtin or name not in family.params or family.params[name].role != "shape":
        return family.priors.get(name)
    powers = unit_powers(family)
    if name not in powers:
        return None
    if family.params[name].link == "identity":
        return "flat" if powers[name] == 1 or np.isnan(powers[name]) else powers[name]
    # One positive parameter with units is the scale in another guise. Of several, any may vanish in a limit of the
    # family, where 1/θ would be improper.
    is_alone = sum(family.params[other].link == "log" for other in powers) == 1
    return "jeffreys" if is_alone or np.isnan(powers[name]) else powers[name]


def _predictor(model: RegressionModel, name: str) -> Predictor | None:
    """Describe the prior of a linear predictor, whose average gets about the prior that the parameter has without a
    formula. None if it is flat, as it is under an identity link for all but real shapes."""
    link, domain = model.links[name], model.family.working[name]
    if name in model.coordinates.framed:
        return None
    plain = _default(model, 0, name).distribution
    if plain is None or domain.role in SIDES:
        return None if link == "identity" else Predictor(name, WIDTH)
    low, centre, high = LINKS[link].forward(plain.quantile(np.array([[TAIL], [0.5], [1 - TAIL]])))
    sd = np.fmax(high - centre, centre - low) / -scipy.special.ndtri(TAIL)
    if link == "identity":
        return Predictor(name, float(sd.max()), centre, sd)
    return Predictor(name, min(WIDTH, float(sd.max())) if domain.role == "shape" else WIDTH, centre, sd)


def described(prior: Prior, names: list[str], group: Any, is_mode: bool = True) -> dict[str, Any]:
    """Each free parameter's prior: a distribution of that parameter, or words."""
    if prior.joint:
        return {"mean and variance": prior.joint}
    words: dict[str, Any] = {}
    of_predictors = {place for each in prior.predictors for place in each.places if [place] != each.improper}
    for place in prior.free:
        term, name = prior.on(place), names[place]
        density = term.distribution
        if place in of_predictors:
            density = OF_A_PREDICTOR
        elif is_mode and not any(term is each for each in prior.terms):
            density = "flat for the mode; th.posterior's default for its intervals and predictions"
        elif density is None:
            density = {0: "flat", 0.5: f"∝ 1/√{name}", 1: f"∝ 1/{name}"}[term.exponent]
        elif density.shape:
            density = density[group] if isinstance(group, int) else f"{density.family.name}, scaled to each group"
        if np.ndim(term.origin):
            density = f"its distance from the {'least' if term.side < 0 else 'greatest'} value is {density}"
        words["variance" if term.power == 2 else name] = density
    return words
