"""The multivariate normal under a covariance structure, from complete rows; and the verdict on any such fit."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from thetahat.estimators.direct.elliptical import UNVERIFIED, Solution
from thetahat.estimators.direct.gaussian import singularity
from thetahat.estimators.direct.structured_errors import StructuredCovariance, StructuredErrors
from thetahat.families.structures.base import Structure, Structured
from thetahat.families.structures.gap_errors import Gaps
from thetahat.models.moments import Moments
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, Ints, Label, Numbers, Objects

ONE_ROW = "One row is too few to estimate cov. Add rows."
NOT_A_MAXIMUM = "The covariance was shrunk as far as cross-validation calls for."


def fit_structured_normal(
    summary: Moments, structure: Structure, fixed: Mapping[str, Numbers], debias: bool, names: Sequence[Label]
) -> Estimates:
    """Return each group's mean (groups, p), covariance (groups, p, p) and the structure's own parameters."""
    n, is_mean_free = summary.n, "mean" not in fixed
    mean = summary.mean if is_mean_free else 0 * summary.mean + fixed["mean"]
    scatter, dof = summary.about(mean), n - is_mean_free
    divisor = n if structure.is_maximum_likelihood else dof
    fitted = structure.fit(np.nan_to_num(scatter / divisor[:, None, None], posinf=0), dof)
    loglik = n * fitted.mean_log_density(scatter / n[:, None, None])

    status, messages = verdicts(structure, fitted, dof, names)
    params = {"mean": mean, "cov": fitted.cov, **fitted.extras}
    if debias and structure.is_maximum_likelihood:
        params |= without_bias(fitted, n, dof)
    estimates = structured_estimates(structure, params, n, status, fixed, fitted.free)
    estimates.loglik = np.where(status == Status.NO_MAXIMUM, np.inf, loglik)
    estimates.messages = messages
    return estimates


def without_bias(fitted: Structured, n: Floats, dof: Floats) -> dict[str, Floats]:
    """Return the covariance and the extras with the divisor `dof`. Noise also loses one degree to each factor."""
    factor = (n / dof)[:, None, None]
    params = {"cov": fitted.cov * factor}
    if fitted.extras:
        loadings, noise = fitted.extras["loadings"], fitted.extras["noise"]
        params["loadings"] = loadings * np.sqrt(factor)
        params["noise"] = (noise.T * n / (dof - loadings.shape[-1])).T
    return params


def verdicts(structure: Structure, fitted: Structured, dof: Floats, names: Sequence[Label]) -> tuple[Ints, Objects]:
    """Return the status and the message of each of the fitted matrices (groups, p, p)."""
    status = np.select(
        [fitted.is_singular, ~np.asarray(fitted.is_settled), fitted.is_boundary],
        [Status.NO_MAXIMUM, Status.NOT_CONVERGED, Status.BOUNDARY],
        Status.CONVERGED,
    )
    messages = np.full(len(status), "" if structure.is_maximum_likelihood else NOT_A_MAXIMUM, object)
    messages[status == Status.NOT_CONVERGED] = UNVERIFIED
    for group in np.flatnonzero(status == Status.BOUNDARY):
        exact = [repr(name) for name, noise in zip(names, fitted.extras["noise"][group], strict=True) if noise == 0]
        messages[group] = (
            f"The likelihood is highest with no noise in {listed(exact)}: a Heywood case, in which the factors "
            "follow a column exactly. It often means too many factors, or too few rows."
        )
    for group in np.flatnonzero(fitted.is_singular):
        messages[group] = _why_singular(structure, fitted.cov[group], dof[group], names)
    return status, messages


def _why_singular(structure: Structure, cov: Floats, dof: float, names: Sequence[Label]) -> str:
    if dof <= 0:
        return ONE_ROW
    if cov.diagonal().all() and dof <= structure.factors:
        return f"So few rows lie exactly on the factors of {structure}, and leave no noise. Use fewer factors."
    advice = "Use fewer factors, or leave a column out." if structure.factors else "Leave a column out."
    return str(singularity(cov[None], names, advice)[1][0])


def structured_estimates(
    structure: Structure,
    params: dict[str, Floats],
    n: Floats,
    status: Ints,
    fixed: Collection[str],
    free: Numbers,
    gaps: list[Gaps] | None = None,
) -> Estimates:
    """Return estimates with their errors and degrees of freedom, but without a log-likelihood or messages.

    `free` is what `Structured` counts in each group, and `gaps` is as in `StructuredCovariance`.
    """
    width = params["cov" if "cov" in params else "scatter"].shape[-1]
    for name in params.keys() - {"mean", *fixed}:
        params[name][status > Status.BOUNDARY] = np.nan
    others = sum(params[name][0].size for name in params.keys() & {"df", "mean", "loc"} if name not in fixed)
    most = structure.degrees_of_freedom(width)
    covariance = StructuredCovariance(len(n), structure, params, n, status, frozenset(fixed), gaps)
    estimates = Estimates(status, params, StructuredErrors(covariance), covariance, np.empty(0), others + most)
    if not structure.is_maximum_likelihood:
        estimates.unestimated = most - np.broadcast_to(free, len(n))
    return estimates


class MaximizationStep:
    """The step of EM that holds one group's matrix to a structure. Each fit starts from the one before."""

    def __init__(self, structure: Structure, dof: float) -> None:
        self.structure, self.dof = structure, np.array([dof])
        self.fitted: Structured | None = None
        self.mean_square = np.empty(0)

    def __call__(self, mean_square: Floats) -> Floats:
        """Return the matrix (p, p) for this mean square."""
        self.mean_square = mean_square[None]
        self.fitted = self.structure.fit(self.mean_square, self.dof, self.fitted)
        return self.fitted.cov[0]

    def has_found_better(self) -> bool:
        """Search the last mean square from all starts, and move to a higher maximum if there is one."""
        assert self.fitted is not None
        if not self.structure.factors:  # only factors can have several maxima
            return False
        fresh = self.structure.fit(self.mean_square, self.dof)
        gain = fresh.mean_log_density(self.mean_square) - self.fitted.mean_log_density(self.mean_square)
        is_better = bool(gain[0] > 1e-6)
        if is_better:
            self.fitted = fresh
        return is_better


def estimates_of_em(
    solved: Sequence[tuple[Solution, MaximizationStep]],
    parameters: Sequence[str],
    n: Floats,
    fixed: Collection[str],
    names: Sequence[Label],
    gaps: list[Gaps] | None = None,
) -> Estimates:
    """Gather each group's solution, whose `params` are the family's `parameters`, and its last step."""
    structure, status, messages, fits = solved[0][1].structure, [], [], []
    for solution, step in solved:
        fitted = step.fitted or structure.fit(np.eye(len(names))[None], step.dof)  # a stand-in, which is blanked
        (own_status,), (own_message,) = verdicts(structure, fitted, step.dof, names)
        is_own = own_status >= solution.status
        status.append(own_status if is_own else solution.status)
        messages.append(own_message if is_own else solution.message)
        fits.append(fitted)
    params = {name: np.array([each.params[at] for each, _ in solved]) for at, name in enumerate(parameters)}
    params |= {name: np.concatenate([each.extras[name] for each in fits]) for name in structure.extras}
    free = np.hstack([each.free for each in fits])
    estimates = structured_estimates(structure, params, n, np.array(status), fixed, free, gaps)
    estimates.loglik = np.array([solution.loglik for solution, _ in solved])
    estimates.messages = np.array(messages, object)
    return estimates
