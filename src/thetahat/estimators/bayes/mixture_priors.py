"""What a mixture's priors need beyond a single family's. A component may have no rows, so none can be improper."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.bayes.conjugate import member
from thetahat.estimators.bayes.priors import PredictorPrior, Prior, Term
from thetahat.families.sketch import NORMAL_IQR, Sketch
from thetahat.families.transforms import guesses
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO, Expr, symbol
from thetahat.models.links import LINKS

if TYPE_CHECKING:
    from thetahat.models.coordinates import Coordinates
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.regression import RegressionModel
    from thetahat.typing import Floats

RANGES = 2.0  # the sd of a location, in ranges of the data; Richardson and Green (1997) have 1
SDLOG = 3.0  # of a positive parameter, about what one component would have
LOG_ODDS_SD = 2.5  # of a weight with a formula
WIDE = 10.0  # the sd of another real parameter, as a multiple of its likely size


def proper_default(model: Likelihood, name: str, usual: Term) -> Term:
    """Return the default prior of a mixture's parameter, given the `usual` one of a single family.

    All weights are equally likely. An improper prior gives way to a wide one, which is the same in every component.
    """
    family, components = model.family, model.family.components
    assert components is not None
    if name in family.shares:
        return Term(usual.places, member("uniform", 0.0, 1.0))
    domain = (family.working | family.params)[name]
    if usual.distribution is not None or domain.range.circular:
        return usual

    base, owner = components.owner(name)
    candidates = components.families if owner is None else [components.families[owner]]
    own = next(each for each in candidates if base in each.params | each.working)
    sketch = model.sample.typical.sketch
    if own.support.low > family.support.low:  # it describes only some of the values
        least = np.where(sketch.values > own.support.low, sketch.values, sketch.max[:, None]).min(axis=1)
        sketch = Sketch(np.maximum(sketch.values, least[:, None]), least, sketch.max)
    guessed = dict(zip(own.params, guesses(own, sketch)[0], strict=True))
    if own.form:
        guessed |= dict(zip(own.form.params, own.form.from_own(**guessed), strict=True))
    guess: Floats = guessed[base] + np.zeros(len(model.n))

    if domain.link != "identity":
        rows = model.sample.typical
        exposure = rows.total("exposure") / rows.n if base == "mean" and "exposure" in rows.columns else 1.0
        return Term(usual.places, member("lognormal", np.nan_to_num(np.log(guess / exposure), neginf=0), SDLOG))
    if domain.role == "shape":
        return Term(usual.places, member("normal", guess, WIDE * np.fmax(abs(guess), sketch.sd)))
    values = sketch.log if own.log_link == "identity" else sketch
    span = np.fmax(values.max - values.min, values.sd)
    return Term(usual.places, member("normal", (values.min + values.max) / 2, RANGES * span))


def of_predictor(model: RegressionModel, name: str, without_formula: Term) -> PredictorPrior:
    """Return a wide normal on a linear formula's coordinates, whose columns are centred and of size 1.

    It is centred on a constant, and as wide as the parameter's prior is without a formula.
    """
    basis, coordinates, groups = model.bases[name], model.coordinates, np.arange(len(model.n))
    centre, sd = np.zeros(len(groups)), np.full(len(groups), LOG_ODDS_SD)
    if name not in model.family.shares and without_formula.distribution is not None:
        ends = without_formula.distribution.inverse_cdf(np.array([[0.25], [0.5], [0.75]]))
        low, middle, high = np.asarray(LINKS[model.links[name]].forward(ends))
        centre, sd = middle + 0 * centre, (high - low) / NORMAL_IQR + 0 * sd
    if basis.design.offset is not None:
        centre = centre - basis.design.offset.mean()
    origin, unit = np.zeros(len(groups)), np.ones(len(groups))
    if name in coordinates.framed:
        at = model.size + coordinates.origin_place(name)
        origin, unit = model.starts(groups)[0][:, at : at + 2].T

    level = np.linalg.solve(basis.to_coefficients, np.isin(np.arange(basis.size), basis.design.unity))
    root = np.eye(basis.size) * (unit / sd)[:, None, None]
    log_constant = -basis.size * (np.log(sd) + m.LOG_SQRT_2PI) - basis.log_stretch
    places = [model.names.index(title) for title in model.titles(name)]
    span = model.layout.span(coordinates.free.index(name))
    return PredictorPrior(places, [], span, root, np.outer((centre - origin) / sd, level), log_constant)


def log_weights_mass(prior: Prior, model: Likelihood) -> float:
    """Return the log integral of the weights' priors over the weights that sum to 1, by which the evidence is off."""
    free = [name for name in model.family.shares if name not in model.fixed]
    if len(free) < 2 or any(name not in model.names for name in free):
        return 0.0
    left = 1 - sum(float(model.fixed[name]) for name in model.family.shares if name in model.fixed)
    cuts = np.sort(scipy.stats.qmc.Sobol(len(free) - 1, rng=0).random(2**14), axis=1)
    weights = left * np.diff(cuts, prepend=0, append=1)
    log_density = np.zeros(len(weights))
    for name, column in zip(free, weights.T, strict=True):
        if (distribution := prior.on(model.names.index(name)).distribution) is not None:
            log_density += distribution.log_density(column)
    log_volume = (len(free) - 1) * np.log(left) - scipy.special.gammaln(len(free))
    return float(log_volume + np.log(np.mean(np.exp(log_density))))


def log_jacobian(coordinates: Coordinates) -> Expr:
    """Return log |det ∂parameters/∂coordinates| of a mixture, without the parameters that have linear formulas.

    The matrix is triangular in blocks: the weights, each shared parameter, and each component's own.
    """
    family, components = coordinates.family, coordinates.family.components
    assert components is not None
    total = ZERO
    weights = [name for name in family.shares if name not in coordinates.held]
    if len(weights) > 1 and not set(weights) & set(coordinates.predictors):
        shares = [coordinates.natural[name] for name in weights]
        total += sum(map(m.log, shares), ZERO) - m.log(sum(shares, ZERO))

    is_in_form = coordinates.form is not None and not coordinates.is_regression
    reported = dict(zip(family.params, coordinates.params, strict=True)) if is_in_form else coordinates.natural
    left_out = {*family.shares, *coordinates.held, *coordinates.predictors}
    for owner in (None, *range(len(components))):
        own = [name for name in reported if name not in left_out and components.owner(name)[1] == owner]
        free = [name for name in coordinates.free if name not in left_out and components.owner(name)[1] == owner]
        slopes = [[derivative(reported[name], symbol(f"eta {each}")) for each in free] for name in own]
        if is_in_form and len(free) == 2:  # a form has at most two parameters
            total += m.log(abs(slopes[0][0] * slopes[1][1] - slopes[0][1] * slopes[1][0]))
        else:
            total += sum((m.log(abs(row[at])) for at, row in enumerate(slopes)), ZERO)
    return total
