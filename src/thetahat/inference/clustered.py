"""Cluster-robust errors (Liang and Zeger, 1986), for rows that depend on each other within known clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.errors import DataError
from thetahat.inference.targets import Target
from thetahat.kernels.calculus import jet
from thetahat.models import terms
from thetahat.models.blockwise import over_rows
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Packed, definite, gradient_of, information, packed_width
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Bools, Floats, Ints

CELLS = 2**22  # of the clusters' packed sums, at a time
JACKKNIFE_WORK = 2e9  # clusters × parameters² × the larger of parameters and quantities
MOST_LEVERAGE = 0.999
UNSEEN = 1e-8  # the sandwich's variance over the model's
ONE_CLUSTER = "cluster needs at least two clusters: with one, nothing shows how the estimates would vary."


@dataclass
class ClusterScores:
    """The score of each cluster of some problems. Adding two merges the clusters that both have."""

    problems: Ints
    clusters: Floats  # as the column "cluster" identifies them
    scores: Floats  # (clusters, k)

    def __add__(self, other: ClusterScores) -> ClusterScores:
        problems, clusters = np.append(self.problems, other.problems), np.append(self.clusters, other.clusters)
        order, starts = _runs(problems, clusters)
        scores = np.add.reduceat(np.vstack([self.scores, other.scores])[order], starts)
        return ClusterScores(problems[order[starts]], clusters[order[starts]], scores)


def meat(model: Likelihood, points: Floats, groups: Ints) -> Floats:
    """Return Σ s·sᵀ·G/(G − 1) over the scores s of each group's G clusters, as (groups, k, k).

    It is NaN for a group that has one cluster. If every group has, that is refused.
    """
    return meat_of(_scores(model, points, groups), len(groups))


def meat_of(found: ClusterScores, problems: int) -> Floats:
    """Return `meat`, given the clusters' scores in the order of their problems."""
    counts = np.bincount(found.problems, minlength=problems)
    if counts.max() < 2:
        raise DataError(ONE_CLUSTER)
    products = np.array([scores.T @ scores for scores in np.split(found.scores, np.cumsum(counts)[:-1])])
    return products * np.where(counts > 1, counts / (counts - 1), np.nan)[:, None, None]


def counts_of(model: Likelihood) -> Ints:
    """Return how many clusters each group has."""
    return np.bincount(_identities(model).problems, minlength=len(model.n))


def with_unseen_variance(model: Likelihood, robust: Estimates) -> Estimates:
    """Return cluster-robust estimates with the model's own variance added wherever no cluster's score varies.

    A level that lies in one cluster has a score of 0 there, so the sandwich takes its coefficient to be known exactly.
    """
    groups = np.flatnonzero(robust.status == Status.CONVERGED)
    has_factors = any(basis.design.coded or basis.design.sparse for basis in model.bases.values())
    if not (has_factors and len(groups)) or robust.points is None:
        return robust
    points = robust.points[groups]
    observed = definite(information(model.sums(points, groups), model.size), 0)
    whitening = np.linalg.inv(np.linalg.cholesky(observed))
    variances, axes = np.linalg.eigh(np.nan_to_num(whitening @ meat(model, points, groups) @ whitening.mT))
    root = whitening.mT @ axes * np.sqrt(np.where(variances < UNSEEN, 1, variances))[:, None]
    recorder = Recorder(model, robust)
    recorder.record(groups, points, recorder.values[groups], model.report(points)[1], root @ root.mT)
    return recorder.result


def jackknife(model: Likelihood, points: Floats, target: Target) -> tuple[Floats, Floats]:
    """Return how much wider each quantity's error is than the sandwich's, and the degrees of freedom of that error.

    Each cluster is left out in turn, by one Newton step. The scale and degrees of freedom of Student's t are those
    that this error would have if the model were right (Hansen, 2025). They fall where a few clusters carry an estimate.
    """
    groups, k = target.groups, model.size
    distinct, which = np.unique(groups, return_inverse=True)
    observed = definite(information(model.sums(points[distinct], distinct), k), 0)
    cov = np.asarray(np.linalg.inv(observed), float)[which]
    directions = target.influence_directions(points[groups], cov)
    is_kept = _within_a_parameter(model)

    widening, df = np.full((2, len(groups)), np.nan)
    for place in range(len(distinct)):
        group = distinct[[place]]
        if np.isfinite(points[group]).all():
            sums = np.vstack([each for _, each in _each_cluster(model, points[group], group)])
            root = np.linalg.cholesky(observed[place] * is_kept)
            whitening = np.linalg.inv(root)
            scores = gradient_of(sums, k) @ whitening.T
            shares = whitening @ (information(sums, k) * is_kept) @ whitening.T
            is_own = which == place
            widening[is_own], df[is_own] = _leaving_out(scores, shares, (directions[is_own] @ root).T)
    return widening, df


def can_leave_out(model: Likelihood, counts: Ints, quantities: int) -> bool:
    """Return whether `jackknife` has the rows, and is worth its work for groups with these numbers of clusters."""
    work = counts.max() * model.size**2 * max(model.size, quantities)
    return not model.sample.is_absent and 0 < work <= JACKKNIFE_WORK


def _within_a_parameter(model: Likelihood) -> Bools:
    """Return which pairs of coordinates, as (k, k), belong to the same parameter or both to curves.

    One cluster's information between two parameters is mostly noise, so leverages leave it out.
    """
    owners = [name if name in model.family.working else "" for name in model.coordinates.free]
    of_coordinates = np.repeat(owners, np.diff(model.offsets, append=model.size))
    return np.asarray(of_coordinates[:, None] == of_coordinates)


def _leaving_out(scores: Floats, shares: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Return `jackknife`'s answer for one group, in coordinates in which its whole information is the identity.

    Args:
        scores: Of each cluster, as (clusters, k).
        shares: Each cluster's information, as (clusters, k, k).
        gradients: The quantities' gradients, as (k, quantities).
    """
    count = len(scores)
    leverages, axes = np.linalg.eigh(shares)
    leverages = leverages.clip(0, None)
    is_alone = leverages > MOST_LEVERAGE  # only this cluster determines the direction, so its score there is 0
    inflation = np.where(is_alone, 0, 1 / (1 - leverages))
    weights = inflation[..., None] * (axes.mT @ gradients)  # of a cluster's score, along its axes
    changes = (scores[:, None] @ axes @ weights)[:, 0]

    # Under the model the changes have the covariance diag(own) − shared·sharedᵀ.
    own = np.sum(leverages[..., None] * weights**2, axis=1).T
    shared = (axes @ (leverages[..., None] * weights)).transpose(2, 0, 1)
    shared_squares = np.sum(shared**2, axis=2)
    trace = np.sum(own - shared_squares, axis=1)
    trace_of_square = np.sum(own * (own - 2 * shared_squares), axis=1) + np.sum((shared.mT @ shared) ** 2, axis=(1, 2))

    trace[trace < UNSEEN * np.sum(gradients**2, axis=0)] = np.nan  # each cluster alone determines its part
    variance = np.sum(changes**2, axis=0) * np.sum(gradients**2, axis=0) / trace
    sandwich_variance = np.sum((scores @ gradients) ** 2, axis=0) * count / (count - 1)
    return np.sqrt(variance / sandwich_variance), trace**2 / trace_of_square


@over_rows
def _identities(model: Likelihood) -> ClusterScores:
    """Return the clusters of every group, with scores of no width."""
    rows = model.sample.rows
    order, starts = _runs(rows.owners, rows["cluster"])
    return ClusterScores(rows.owners[order[starts]], rows["cluster"][order[starts]], np.empty((len(starts), 0)))


@over_rows
def _scores(model: Likelihood, points: Floats, groups: Ints) -> ClusterScores:
    """Return the score of each cluster of each of the groups, in the groups' order."""
    problems, clusters, scores = [np.empty(0, int)], [np.empty(0)], [np.empty((0, model.size))]
    for first_rows, sums in _each_cluster(model, points, groups):
        problems.append(first_rows["problem"])
        clusters.append(first_rows["cluster"])
        scores.append(gradient_of(sums, model.size).copy())
    return ClusterScores(np.concatenate(problems), np.concatenate(clusters), np.vstack(scores))


def _each_cluster(model: Likelihood, points: Floats, groups: Ints) -> Iterator[tuple[dict[str, np.ndarray], Packed]]:
    """Yield for some clusters at a time their "problem" and "cluster", and the likelihood's sums over their rows."""
    rows, kinds = model.sample.unified
    problem_of_group = np.full(len(rows.sizes), -1)
    problem_of_group[groups] = np.arange(len(groups))
    problems = problem_of_group[rows.owners]
    wanted = np.flatnonzero(problems >= 0)
    if not len(wanted):
        return
    order, starts = _runs(problems[wanted], rows["cluster"][wanted])
    by_cluster = rows.take(wanted[order], np.append(starts, len(order)))
    first_rows = wanted[order[starts]]

    log_probability = model.coordinates.of_any_row(kinds, model.column_names(rows))
    outputs = terms.weighted(jet(log_probability, model.coordinates.etas), tuple(rows.columns))
    stride = max(1, CELLS // packed_width(model.size))
    for first in range(0, len(starts), stride):
        some = np.arange(first, min(first + stride, len(starts)))
        identities = {"problem": problems[first_rows[some]], "cluster": rows["cluster"][first_rows[some]]}
        yield identities, model.summed(by_cluster, outputs, points[identities["problem"]], some)


def _runs(problems: Ints, clusters: Floats) -> tuple[Ints, Ints]:
    """Return the order that sorts by problem and then by cluster, and where in it each cluster starts."""
    order = np.lexsort((clusters, problems))
    is_new = (np.diff(problems[order], prepend=-1) != 0) | (np.diff(clusters[order], prepend=np.nan) != 0)
    return order, np.flatnonzero(is_new)
