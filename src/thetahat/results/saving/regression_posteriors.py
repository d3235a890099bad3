"""Writes and reads the posteriors of a regression with several responses."""

import numpy as np

from thetahat.estimators.bayes.matrix_normal import MatrixNormalPosterior
from thetahat.estimators.bayes.regression_augmentation import DrawnRegressionPosterior
from thetahat.families.domains import is_covariance
from thetahat.models.coefficients import design_of
from thetahat.models.problem import Problem
from thetahat.results.saving.nodes import Node
from thetahat.typing import Floats, Objects

MOST_DRAWN = 2**22  # numbers; beyond them the draws are thinned
POSITIVE_DEFINITE = "symmetric and positive definite"


def arrays_of(posterior: MatrixNormalPosterior | DrawnRegressionPosterior) -> tuple[str, dict[str, Floats]]:
    """Return the posterior's kind, and its arrays with the groups as their first axis."""
    if isinstance(posterior, MatrixNormalPosterior):
        location = {"centre": posterior.centre, "spread": posterior.spread}
        return "matrix normal", location | {"scale": posterior.scale, "df": posterior.df}
    stride = 1 + (posterior.coefficients.size + posterior.covs.size - 1) // MOST_DRAWN
    drawn = {"coefficient_draws": posterior.coefficients, "cov_draws": posterior.covs}
    return "regression draws", {name: each[::stride].swapaxes(0, 1) for name, each in drawn.items()} | {
        "ess": posterior.sizes
    }


def _read_matrix_normal(node: Node, problem: Problem, faults: Objects) -> MatrixNormalPosterior:
    k, p, is_usable = len(design_of(problem).names), len(problem.sample.labels), faults == ""
    shapes = {"centre": (k, p), "spread": (k, k), "scale": (p, p), "df": ()}
    centre, spread, scale, df = (node[name].finite(*shape, among=is_usable) for name, shape in shapes.items())
    node["scale"].require(is_covariance(scale[is_usable]), POSITIVE_DEFINITE)
    node["df"].require(df[is_usable] > p - 1, f"above {p - 1}")
    return MatrixNormalPosterior(problem, faults, centre, spread, scale, np.where(is_usable, df, np.nan))


def _read_draws(node: Node, problem: Problem, faults: Objects) -> DrawnRegressionPosterior:
    k, p = len(design_of(problem).names), len(problem.sample.labels)
    drawn = node["coefficient_draws"].finite(None, k, p, among=faults == "")
    covs = node["cov_draws"].finite(drawn.shape[1], p, p, among=faults == "")
    node["cov_draws"].require(drawn.shape[1] > 0 and is_covariance(covs[faults == ""]), POSITIVE_DEFINITE)
    sizes = node["ess"].numbers(len(faults))
    return DrawnRegressionPosterior(problem, faults, drawn.swapaxes(0, 1), covs.swapaxes(0, 1), sizes)


READERS = {"matrix normal": _read_matrix_normal, "regression draws": _read_draws}
