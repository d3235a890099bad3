"""`prior="pooled"` for a family without a conjugate prior: each parameter gets a random effect for each group.

On the scale of its link, a parameter then has a normal prior. The variance of that is the learnt one, plus that of
its own centre, and is kept off 0.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.data.memory import Columns
from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.estimators.refits import Refitter
from thetahat.estimators.with_effects import branch_of
from thetahat.families import catalog
from thetahat.families.family import Family
from thetahat.models.formulas.grouped import spread_names
from thetahat.models.formulas.predictors import predictors
from thetahat.models.identification import require_identified
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.optimize.marginal.verdict import find_marginal_maximum

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
    from thetahat.families.domains import Domain
    from thetahat.optimize.estimates import Estimates

FACTOR = "group"
FAR, NARROW = 12.0, 1e-3  # on its link: the centre and the variance of the prior of a parameter that ran off


def learn(problem: Problem) -> dict[str, Distribution]:
    """Return the prior of each free parameter that the problem's groups give."""
    spec, family = problem.spec, problem.spec.family
    if irregular := [name for name in family.irregular if name not in spec.fixed]:
        raise DataError(
            f'prior="pooled" needs a regular likelihood, and that of {family.name} is not regular in {irregular[0]}. '
            f"Fix {irregular[0]}, or choose another family."
        )
    if family.components is not None:
        raise DataError('prior="pooled" needs a regular likelihood, and that of a mixture is unbounded.')
    free = [name for name in family.params if name not in spec.fixed]
    together = _as_random_effects(problem.whole, free)
    require_identified(together)
    assert isinstance(together.model, RegressionModel)
    estimates = find_marginal_maximum(together.model, (), is_restricted=False)
    branch = branch_of(estimates, 0)
    if branch is None:
        return _near_limit(problem, estimates)

    summary = Refitter(branch, 0).adjusted()
    priors = {}
    for name in free:
        centre, spread = summary.places([f"{name}:Intercept", *spread_names(name, FACTOR, ("Intercept",), False)])
        variance = summary.values[spread] ** 2 + summary.cov[spread, spread] + summary.cov[centre, centre]
        priors[name] = _normal_on_link(family.params[name], summary.values[centre], variance)
    return priors


def _near_limit(problem: Problem, estimates: Estimates) -> dict[str, Distribution]:
    """Return the priors if a parameter ran off, as the size does for Poisson counts. It is held near that limit."""
    family, fixed = problem.spec.family, problem.spec.fixed
    centres = {name: estimates.params[f"{name}:Intercept"][0] for name in family.params if name not in fixed}
    runaway = next((name for name, centre in centres.items() if np.isinf(centre) and name != family.main), None)
    if runaway is None or len(centres) == 1:
        reason = "" if estimates.messages is None else estimates.messages[0]
        raise DataError(f'prior="pooled" found no prior that the groups share. {reason}'.strip())
    prior = _normal_on_link(family.params[runaway], np.copysign(FAR, centres[runaway]), NARROW)
    others = learn(problem.with_changes(fixed=fixed | {runaway: float(prior.mean())}))
    return {name: prior if name == runaway else others[name] for name in centres}


def _as_random_effects(problem: Problem, free: list[str]) -> Problem:
    """Return the problem of all the rows together, in which each free parameter varies from group to group."""
    spec, rows = problem.spec, problem.sample.rows
    problem.sample.check(spec.family.name)
    table = Columns({FACTOR: rows.owners}, len(rows))
    together = Rows.single({**rows.columns, "row": np.arange(len(rows))}, len(rows))
    sample = replace(problem.sample.with_rows(together, None), table=table, skipped=None, by=[])
    formulas = dict.fromkeys(free, f"(1 | {FACTOR})")
    links = {name: spec.family.params[name].link for name in free}
    regression = replace(
        spec,
        family=_in_own_parameters(spec.family),
        selection=replace(spec.selection, by=None),
        prior=None,
        formulas=formulas,
        links=links,
        start={},
    )
    return Problem(regression, sample, predictors(formulas, (), table, ()).on(table))


@cache
def _in_own_parameters(family: Family) -> Family:
    """Return the family without limits, and with formulas that act on the parameters that priors are given for."""
    twin = object.__new__(type(family))
    vars(twin).update(vars(family), form=None, limits=())
    return twin


def _normal_on_link(domain: Domain, centre: float, variance: float) -> Distribution:
    """Return the distribution of a parameter whose link is normal. An angle and a probability get the like of it."""
    if domain.range.circular:
        return catalog.named("von_mises")(centre, 1 / variance)
    if domain.link == "logit" and domain.range.low:  # no family lies between these ends, so a normal is cut at them
        low, high = domain.range.low, domain.range.high
        share = scipy.special.expit(centre)
        sd = (high - low) * share * (1 - share) * np.sqrt(variance)
        return catalog.named("normal")(low + (high - low) * share, sd).given(low, high)
    if domain.link == "logit":  # a beta's logit has about the mean log(a/b) and the variance 1/a + 1/b
        share = scipy.special.expit(centre)
        return catalog.named("beta")(1 / (variance * (1 - share)), 1 / (variance * share))
    return catalog.named("lognormal" if domain.link == "log" else "normal")(centre, np.sqrt(variance))
