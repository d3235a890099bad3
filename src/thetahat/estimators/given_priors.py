"""The priors that a user gives in full, in a model that also has learnt ones."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from thetahat.errors import DataError
from thetahat.estimators.bayes import defaults, mode
from thetahat.estimators.bayes.priors import Prior, given_prior
from thetahat.models import penalties

if TYPE_CHECKING:
    from thetahat.models.problem import Problem


def prior_given_in_full(problem: Problem) -> Prior:
    """Return the part of the `prior` argument that is not learnt. Its patterns pass over the shrunk terms."""
    model, keys = problem.model, penalties.by_key(problem.spec)
    prior = given_prior({key: each for key, each in keys.items() if not penalties.learnt_kind(each)}, model)
    shrunk = {model.titles(term.param)[place] for term in problem.shrunk_terms for place in term.places}
    for key in shrunk.intersection(key for key, each in keys.items() if not penalties.learnt_kind(each)):
        raise DataError(f"{key} belongs to a smooth, whose prior is learnt. Leave it out of prior.")
    terms = [replace(term, places=[at for at in term.places if model.names[at] not in shrunk]) for term in prior.terms]
    prior.terms = [term for term in terms if term.places]
    if not mode.is_smooth(prior, model):
        raise DataError('A prior with a kink or a bound does not go with random effects, a smooth, "ridge" or "lasso".')
    return prior


def shown(prior: Prior, names: list[str]) -> dict[str, object] | None:
    """Return the prior of each parameter that has one, as a printout shows it."""
    if not prior.terms:
        return None
    described = defaults.described(prior, names, None)
    return {names[at]: described[names[at]] for at in sorted(prior.covered)}
