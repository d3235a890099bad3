"""The priors of parameters that the user gave none. None depends on the units or the origin of the data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes import mixture_priors
from thetahat.estimators.bayes.conjugate import member
from thetahat.estimators.bayes.label_priors import LEVEL_SD, are_labels_alike, with_cuts
from thetahat.estimators.bayes.predictor_priors import Predictor, with_predictor_priors
from thetahat.estimators.bayes.priors import FLAT, Prior, Term
from thetahat.families.distribution import Conditional, Distribution
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.families.units import unit_powers
from thetahat.models.coordinates import SIDES
from thetahat.models.links import Link, link_for
from thetahat.models.regression import RegressionModel
from thetahat.optimize import verdict
from thetahat.typing import Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.families.family import Family
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem

JEFFREYS = "jeffreys"
SHAPES = {"identity": "normal(0, 3)", "log": "lognormal(0, 3)", "logit": "beta(0.5, 0.5)"}  # by the parameter's link
WIDTH = 3.0  # the sd of a linear predictor about its average, and of a curve's coefficient in one row's errors
SIZE_SDLOG = 2.0  # of a parameter about the data's own size
WIDE = 10.0  # the sd of a real parameter, as a multiple of its likely size
TAIL = 0.001  # where a normal on a link's scale meets the prior that it stands for
OF_A_PREDICTOR = "normal on the linear predictor, worth less than a row for each coefficient"
FLAT_FOR_THE_MODE = "flat for the mode; th.posterior's default for its intervals and predictions"


def completed(prior: Prior, model: Likelihood) -> Prior:
    """Return `prior` with a default for each parameter that lacks one, apart from the coefficients of linear formulas.

    Those are flat until `with_formula_defaults` is called, which takes a fit.
    """
    if prior.joint:
        return prior
    covered = prior.covered
    of_linear_formulas = {title for name in model.bases for title in model.titles(name)}
    lacking = {
        model.names[place]: place
        for place in prior.free
        if place not in covered and model.names[place] not in of_linear_formulas
    }
    terms = []
    if isinstance(model, RegressionModel):
        of_curves = {name: lacking.pop(name) for name in model.covariates.predictors.coefficients if name in lacking}
        if of_curves:
            terms += _of_curves(model, of_curves)
    terms += [_default(model, place, name) for name, place in lacking.items()]
    return replace(prior, terms=[*prior.terms, *(replace(term, is_default=True) for term in terms)])


def with_formula_defaults(prior: Prior, model: Likelihood, groups: Ints) -> Prior:
    """Return `prior` with the defaults of linear formulas, for the given groups."""
    if not prior.joint and isinstance(model, RegressionModel):
        covered = {model.names[place] for place in prior.covered}
        if model.family.components is not None:
            lacking = [name for name in model.bases if covered.isdisjoint(model.titles(name))]
            normals = [mixture_priors.of_predictor(model, name, _default(model, 0, name)) for name in lacking]
            return replace(prior, predictors=normals)
        predictors = [_predictor(model, name) for name in model.bases if not covered.issuperset(model.titles(name))]
        wanted = [each for each in predictors if each is not None]
        if wanted and are_labels_alike(prior, model):
            wanted = [wanted[0]._replace(copies=len(wanted))]
        prior = with_predictor_priors(prior, model, wanted, groups)
    return with_cuts(prior, model, groups) if model.family.cuts else prior


def with_earlier_scales(prior: Prior, earlier_prior: Prior, problem: Problem, earlier_problem: Problem) -> Prior:
    """Return the prior for an update: defaults stay as the earlier data scaled them, except in new groups."""
    keys, earlier_keys = problem.sample.keys, earlier_problem.sample.keys
    earlier_groups = np.zeros(1, int)  # each group's position then, or −1 if it is new
    if keys and earlier_keys:
        earlier_groups = np.array([earlier_keys.position(key) for key in keys.listed])

    def kept(new: Numbers, old: Numbers) -> Numbers:
        return np.where(earlier_groups >= 0, np.asarray(old)[earlier_groups], new) if np.ndim(old) else old

    terms = []
    for term in prior.terms:
        name = problem.model.names[term.places[0]] if term.is_default else None
        if term.family and name in earlier_problem.model.names:
            old = earlier_prior.on(earlier_problem.model.names.index(name))
            if old.family is not term.family:
                raise DataError(f"The saved model is damaged: it lacks the prior of {name}.")
            params = dict(zip(term.family.params, map(kept, term.parameters, old.parameters), strict=True))
            term = replace(term, distribution=Parametric(term.family, params), origin=kept(term.origin, old.origin))
        terms.append(term)
    return replace(prior, terms=terms)


def _of_curves(model: RegressionModel, places: dict[str, int]) -> list[Term]:
    """Return a wide normal about the estimate of each coefficient of a nonlinear formula, or else about its start.

    Curves mostly level off, so a flat prior would be improper.
    """
    fitted = verdict.find_maximum(model)
    terms = []
    for name, place in places.items():
        estimate, start = fitted.params[name], model.start[name]
        sd = WIDTH * np.sqrt(model.n) * fitted.se[name]
        is_estimated = np.isfinite(estimate) & (sd > 0) & (sd < np.inf)
        centre = np.where(is_estimated, estimate, start)
        sd = np.where(is_estimated, sd, WIDE * (np.abs(start) or 1))
        terms.append(Term([place], member("normal", centre, sd)))
    return terms


def _default(model: Likelihood, place: int, name: str) -> Term:
    """Return the prior that a parameter of the family has when it has no formula."""
    usual = _usual_default(model, place, name)
    return usual if model.family.components is None else mixture_priors.proper_default(model, name, usual)


def _usual_default(model: Likelihood, place: int, name: str) -> Term:
    family, sketch = model.family, model.sample.typical.sketch
    domain = {**family.working, **family.params}[name]
    rule = _rule(family, name)

    if domain.role in SIDES:  # an end of the support, which the data bounds on one side
        if domain.range.low == 0:
            return Term([place], exponent=1.0)
        if rule == FLAT:
            return Term([place])
        side = SIDES[domain.role]
        least, greatest = model.sample.reach
        distance = member("lognormal", np.log(sketch.spread), SIZE_SDLOG)
        return Term([place], distance, origin=greatest if side > 0 else least, side=side)

    if isinstance(rule, int | float):  # the parameter is about this power of the data's size
        size = np.fmax(sketch.median, sketch.sd)
        if domain.link == "identity":
            return Term([place], member("normal", 0.0, WIDE * size**rule))
        return Term([place], member("lognormal", rule * np.log(size), SIZE_SDLOG * max(1, abs(rule))))

    if domain.range.circular or rule == FLAT or (rule is None and domain.role == "location"):
        return Term([place])
    if rule == JEFFREYS or (rule is None and domain.role == "scale"):
        return Term([place], exponent=0.5 if family.support.whole else 1.0)
    distribution = distribution_from(rule or SHAPES[domain.link])
    assert isinstance(distribution, Parametric | Conditional)
    return Term([place], distribution)


def _rule(family: Family, name: str) -> str | float | None:
    """Return what `Family.priors` says of a parameter: a distribution's text, FLAT, JEFFREYS or a power of the units.

    A user may declare a parameter as a shape though it has units. Its rule is then worked out from the density.
    """
    is_users_shape = not family.is_builtin and name in family.params and family.params[name].role == "shape"
    if name in family.priors or not is_users_shape:
        return family.priors.get(name)
    powers = unit_powers(family)
    if name not in powers:
        return None
    power = powers[name]
    if family.params[name].link == "identity":
        return FLAT if power == 1 or np.isnan(power) else power
    # One positive parameter with units is the scale in another guise. Of several, any may vanish in a limit of the
    # family, where 1/θ would be improper.
    is_alone = sum(family.params[other].link == "log" for other in powers) == 1
    return JEFFREYS if is_alone or np.isnan(power) else power


def _predictor(model: RegressionModel, name: str) -> Predictor | None:
    """Describe the prior of a linear predictor, whose average gets about the parameter's prior without a formula.

    The answer is None if it is flat, as it is under an identity link for all but real shapes.
    """
    if model.family.levels is not None:
        return Predictor(name, WIDTH, 0.0, np.inf if model.bases[name].design.is_level_free else LEVEL_SD)
    if name in model.coordinates.framed:
        return None
    link, domain = model.links[name], model.family.working[name]
    without_formula = _default(model, 0, name).distribution
    if without_formula is None or domain.role in SIDES:
        return None if link == "identity" else Predictor(name, WIDTH)
    centre, sd = _as_normal(without_formula, link_for(link, domain.range))
    if link == "identity":
        width = float(sd.max())
    elif domain.role == "shape":
        width = min(WIDTH, float(sd.max()))
    else:
        width = WIDTH
    return Predictor(name, width, centre, sd)


def _as_normal(distribution: Distribution, link: Link) -> tuple[Floats, Floats]:
    """Return the mean and sd of a normal on the link's scale with the same median, and no lighter at either `TAIL`."""
    low, centre, high = np.asarray(link.forward(distribution.inverse_cdf(np.array([[TAIL], [0.5], [1 - TAIL]]))))
    return centre, np.fmax(high - centre, centre - low) / -scipy.special.ndtri(TAIL)


def described(prior: Prior, names: list[str], group: int | None, is_mode: bool = True) -> ShownPriors:
    """Return each free parameter's prior as it is shown: a distribution of that parameter, or words.

    A prior that is scaled to each group is shown as it is in `group`, or without one, in words.
    """
    if prior.joint:
        return {"mean and variance": prior.joint}
    covered = prior.covered
    of_predictors = {place for each in prior.predictors for place in each.places if [place] != each.improper}
    shown: ShownPriors = {}
    for place in prior.free:
        term, name = prior.on(place), names[place]
        density: str | Distribution
        if place in of_predictors:
            density = OF_A_PREDICTOR
        elif is_mode and place not in covered:
            density = FLAT_FOR_THE_MODE
        elif term.distribution is None:
            density = {0: FLAT, 0.5: f"∝ 1/√{name}", 1: f"∝ 1/{name}"}[term.exponent]
        elif isinstance(term.distribution, Parametric) and term.distribution.shape:
            scaled = term.distribution
            density = f"{scaled.family.name}, scaled to each group" if group is None else scaled[group]
        else:
            density = term.distribution
        if np.ndim(term.origin):
            density = f"its distance from the {'least' if term.side < 0 else 'greatest'} value is {density}"
        shown["variance" if term.power == 2 else name] = density
    return shown
