"""The standard errors of a mixture, from its observed information. They are worked out when first asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.clusters.ascent import is_affordable
from thetahat.estimators.clusters.charts import Atlas
from thetahat.estimators.clusters.information import derivatives
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.solution import Solution
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families.matrices import scaled_eigh
from thetahat.families.mixtures.clusters.slots import Slot
from thetahat.kernels import threads
from thetahat.optimize.covariance import LazyCovariance
from thetahat.typing import Floats, Ints

MOST_COORDINATES = 3000  # for which the information is inverted
MOST_CELLS = 2**28  # of the covariance of all the estimates
KNOWN_MEMBERS = "The standard errors take each row's component as known, so they are too small where those overlap."


def has_joint_errors(model: Model, size: int) -> bool:
    """Return whether the errors come from the information of all the parameters together."""
    return is_affordable(model, size, MOST_COORDINATES)


class JointErrors:
    """One group's covariance of the coordinates of an atlas, and what follows for its parameters."""

    def __init__(self, solution: Solution) -> None:
        assert solution.peak is not None
        self._solution, known = solution, solution.peak.information
        self._atlas = known[0] if known else Atlas.at(solution.model, solution.peak.run)
        found = known[1] if known else derivatives(solution.source, self._atlas)
        self._cov = _inverse(found.complete - found.missing, solution.model.structure.is_maximum_likelihood)

    def _jacobian(self, slot: Slot) -> tuple[Ints, Floats]:
        """Return the coordinates that touch a parameter, and how each moves its entries in the frame."""
        run, j = self._atlas.run, self._solution.order[slot.component]
        chart, root = self._atlas.charts[j], run.roots[0, j]
        match slot.role:
            case "weights":
                changes = chart.weight * run.weights[0, j]
            case "means":
                changes = chart.mean @ root.T
            case "covs":
                changes = root @ chart.cov @ root.T
            case "df":
                changes = chart.df * run.df[0, j]
            case extra:
                changes = chart.extras[extra]
        entries = changes[:, *slot.entries].reshape(len(changes), slot.size)
        is_touching = entries.any(axis=1)
        return chart.places[is_touching], entries[is_touching]

    def errors(self, slot: Slot) -> Floats:
        """Return the standard errors of a parameter's distinct entries, in the frame."""
        places, jacobian = self._jacobian(slot)
        return np.sqrt((self._cov[np.ix_(places, places)] @ jacobian * jacobian).sum(axis=0))

    def covariance(self, slots: list[Slot]) -> Floats:
        """Return the covariance of these parameters' entries, in the frame."""
        jacobians = [self._jacobian(slot) for slot in slots]
        half = np.hstack([self._cov[:, places] @ jacobian for places, jacobian in jacobians])
        return np.vstack([jacobian.T @ half[places] for places, jacobian in jacobians])


def _inverse(information: Floats, is_maximum: bool) -> Floats:
    """Return the inverse of the information. At a maximum it is NaN unless that is positive definite.

    A shrunk estimate is no maximum, so a flat direction may curve either way there, and only the size counts.
    """
    if not len(information):
        return information
    scale = abs(information.diagonal()) ** -0.5
    root, failure = scipy.linalg.lapack.dpotrf(information * scale * scale[:, None], lower=True)
    if failure and (is_maximum or not np.isfinite(information * scale).all()):
        return np.full(information.shape, np.nan)
    if failure:
        _, curvatures, axes = scaled_eigh(information)
        return (axes / abs(curvatures)) @ axes.T * scale * scale[:, None]
    lower, _ = scipy.linalg.lapack.dpotri(root, lower=True)
    return (lower + np.tril(lower, -1).T) * scale * scale[:, None]


def _with_known_members(solution: Solution, slot: Slot) -> Floats:
    """Return the errors that a parameter's entries would have if each row's component were known."""
    assert solution.peak is not None
    model, run, sums, j = solution.model, solution.peak.run, solution.peak.sums, solution.order[slot.component]
    if slot.role not in ("weights", "means", "covs", "df"):
        return np.full(slot.size, np.nan)
    if model.is_held(slot.role, run.size)[j]:  # type: ignore[arg-type]
        return np.zeros(slot.size)
    own = slice(None) if slot.role in model.shared else slice(j, j + 1)
    n, cov, df = sums.n[0, own].sum(), run.covs[0, j], min(run.df[0, j], NORMAL_DF)
    widening = (df + run.width + 2) / (df + run.width)  # for a t's heavy tails (Lange, Little and Taylor, 1989)
    match slot.role:
        case "weights":
            variances = run.weights[0, j] * (1 - run.weights[0, j]) / sums.n.sum()
        case "means":
            variances = widening * cov.diagonal() / n
        case "covs":
            of_entries = np.outer(cov.diagonal(), cov.diagonal()) + cov**2 * (1 + 2 / df)
            variances = (widening * of_entries / n * (cov != 0))[slot.entries]
        case _:
            variances = -(df**2) / sums.df_curvature[0, own].sum()
    return np.sqrt(np.atleast_1d(variances))


@dataclass(eq=False)
class MixtureCovariance(LazyCovariance):
    """The covariance of the estimates of each group's mixture, in the order of the `slots`."""

    solutions: list[Solution]
    slots: list[Slot]

    @cached_property
    def _joint(self) -> dict[int, JointErrors | None]:
        return {}

    def _joint_of(self, group: int) -> JointErrors | None:
        if group not in self._joint:
            solution = self.solutions[group]
            is_joint = solution.peak is not None and has_joint_errors(solution.model, solution.peak.run.size)
            self._joint[group] = JointErrors(solution) if is_joint else None
        return self._joint[group]

    def _is_estimated(self, solution: Solution, slot: Slot) -> bool:
        """Return whether a parameter has an error: one of a spare component has none, nor has one at a limit."""
        if not solution.has(slot):
            return False
        if slot.role == "weights":
            return len(solution.order) > 1 or sum(each.role == "weights" for each in self.slots) == 1
        return not (slot.role == "df" and solution.in_frame(slot) >= NORMAL_DF)

    def errors(self, slot: Slot) -> Floats:
        """Return the standard errors of one parameter, as (groups, *its shape)."""
        errors = np.full((self.count, *slot.shape), np.nan)
        with np.errstate(all="ignore"), threads.one_blas_thread():
            for group, solution in enumerate(self.solutions):
                if not self._is_estimated(solution, slot):
                    continue
                joint = self._joint_of(group)
                entries = (joint.errors(slot) if joint else _with_known_members(solution, slot)) * solution.unit_of(
                    slot
                )
                if slot.role == "covs":
                    errors[group][slot.entries] = errors[group].T[slot.entries] = entries
                else:
                    errors[group] = entries.reshape(slot.shape)
        return errors

    def compute(self, groups: Ints) -> Floats:
        sizes = [slot.size for slot in self.slots]
        if len(groups) * sum(sizes) ** 2 > MOST_CELLS:
            raise DataError(f"The covariance of {sum(sizes):,} estimates is too large to hold. Use se.")
        matrices = np.full((len(groups), sum(sizes), sum(sizes)), np.nan)
        with np.errstate(all="ignore"), threads.one_blas_thread():
            for matrix, group in zip(matrices, groups.tolist(), strict=True):
                solution, joint = self.solutions[group], self._joint_of(group)
                if joint is not None:
                    is_known = [self._is_estimated(solution, slot) for slot in self.slots]
                    slots = [slot for slot, is_wanted in zip(self.slots, is_known, strict=True) if is_wanted]
                    units = np.repeat([solution.unit_of(slot) for slot in slots], [slot.size for slot in slots])
                    places = np.repeat(is_known, sizes)
                    matrix[np.ix_(places, places)] = joint.covariance(slots) * units * units[:, None]
        return matrices


class MixtureErrors(Mapping[str, Floats]):
    """The standard errors by name."""

    def __init__(self, covariance: MixtureCovariance) -> None:
        self._covariance = covariance
        self._slots = {slot.title: slot for slot in covariance.slots}
        self._known: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._known:
            self._known[name] = self._covariance.errors(self._slots[name])
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)
