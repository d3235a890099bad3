"""Reads the estimates of a mixture of multivariate normals or t's."""

import numpy as np

from thetahat.families.domains import FROM_ZERO, SUM_TOLERANCE, is_covariance
from thetahat.families.mixtures.clusters.slots import slots_of
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import Status
from thetahat.results.saving.nodes import Node
from thetahat.typing import Floats, Ints


def read_clusters(node: Node, problem: Problem, status: Ints) -> dict[str, Floats]:
    """Return the parameters, checked. Those of a failed group, and of a component without weight, may be anything."""
    family = problem.spec.family
    slots = slots_of(family.components, problem.spec.structure, len(problem.sample.labels))
    nodes = node.fields([slot.title for slot in slots])
    params = {slot.title: nodes[slot.title].numbers(len(status), *slot.shape) for slot in slots}

    is_usable = status <= Status.BOUNDARY
    weights = np.array([params[name] for name in family.shares])
    are_shares = (weights >= 0).all(axis=0) & (weights[0] > 0) & (abs(weights.sum(axis=0) - 1) <= SUM_TOLERANCE)
    node.require(are_shares | ~is_usable, "parameters whose weights sum to 1")
    for slot in slots:
        each, values = nodes[slot.title], params[slot.title][is_usable & (weights[slot.component] > 0)]
        match slot.role:
            case "covs":
                each.require(is_covariance(values), "symmetric and positive definite")
            case "df":
                each.require(values > 0, "positive")
            case "noise":
                each.require(FROM_ZERO.contains(values), str(FROM_ZERO))
            case _:
                each.require(np.isfinite(values), "finite")
    return params
