"""Writes and reads the covariance and the posterior of a fit with very many levels, by their sparse roots."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.bayes.linear import is_gaussian
from thetahat.estimators.bayes.many_levels import SparseLinearPosterior, SparseNormalPosterior
from thetahat.optimize.many_levels import RootCovariance
from thetahat.results.saving.nodes import Fields, Node, numbers

if TYPE_CHECKING:
    from collections.abc import Callable

    from scipy.sparse import csr_array

    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Objects


def write_root(root: csr_array) -> Fields:
    """Return the entries that are not 0. Those of a parameter without an error may be anything."""
    entries = root.tocoo()
    places = {"rows": numbers(entries.row), "columns": numbers(entries.col)}
    return {"width": int(root.shape[1]), **places, "values": numbers(np.nan_to_num(entries.data))}


def _read_root(node: Node, size: int) -> csr_array:
    """Return what `write_root` wrote, for this many parameters."""
    values = node["values"].numbers(None)
    node["values"].require(np.isfinite(values), "finite")
    width = node["width"].count(size + 1)
    rows, columns = node["rows"].counts(len(values), size - 1), node["columns"].counts(len(values), width - 1)
    return scipy.sparse.csr_array((values, (rows, columns)), (size, width))


def read_covariance(node: Node, estimates: Estimates) -> RootCovariance:
    """Return the covariance of estimates that have their errors."""
    node.require(len(estimates.status) == 1, "left out for groups")
    is_known = np.isfinite([errors[0] for errors in estimates.se.values()])
    return RootCovariance(1, _read_root(node, len(is_known)), is_known)


def readers_for(spec: Specification) -> dict[str, Callable[[Node, Problem, Objects], ParameterPosterior]]:
    """Return the kind of sparse posterior that this model can have, with its reader."""
    return {"sparse linear": _read_linear} if is_gaussian(spec) else {"sparse normal": _read_normal}


def _read_normal(node: Node, problem: Problem, faults: Objects) -> SparseNormalPosterior:
    node["faults"].require(len(faults) == 1, "of one group")
    (centre,) = node["centre"].numbers(1, len(problem.model.names))
    is_inside = [allowed.contains(value) for allowed, value in zip(problem.model.ranges, centre, strict=True)]
    node["centre"].require(np.all(is_inside), "within the parameters' ranges")
    return SparseNormalPosterior(problem, faults, centre, _read_root(node["root"], len(centre)))


def _read_linear(node: Node, problem: Problem, faults: Objects) -> SparseLinearPosterior:
    node["faults"].require(len(faults) == 1, "of one group")
    k = len(problem.model.names) - 1
    centre, df, scale = node["centre"].numbers(1, k), node["df"].numbers(1), node["scale"].numbers(1)
    node.require(
        np.isfinite(centre).all() and 0 < df[0] < np.inf and 0 < scale[0] < np.inf,
        "finite, with a df and a scale above 0",
    )
    root = _read_root(node["root"], k)
    return SparseLinearPosterior(problem, faults, problem.model.names, centre, np.empty((1, k, 0)), df, scale, root)
