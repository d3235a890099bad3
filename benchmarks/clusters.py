"""Mixtures of normals: ours with its whole search and its standard errors, the peer's default of one start."""

from functools import partial

import numpy as np
from growth import added_share, tenfold
from harness import Limit, Race
from sklearn.mixture import GaussianMixture

import thetahat as th


def three_normals(rows=10**6):
    """Return values of three components that overlap."""
    truth = th.mixture("normal", 3)(0.5, 0, 1, 0.3, 3, 0.7, 0.2, 6, 2)
    return truth.sample(rows, seed=16)


def eight_gaussians(rows=200_000, width=10, size=8, apart=3.0):
    """Return rows of components with unequal weights and correlated columns."""
    rng = np.random.default_rng(16)
    labels = rng.choice(size, rows, p=rng.dirichlet(np.full(size, 3.0)))
    x = rng.normal(size=(rows, width))
    for j in range(size):
        root = rng.normal(size=(width, width)) / np.sqrt(width) + 0.5 * np.eye(width)
        x[labels == j] = x[labels == j] @ root + apart * rng.normal(size=width)
    return x


def with_errors(x, family):
    fit = th.fit(x, family)
    assert fit.se  # which are worked out when they are first read
    return fit


def race(work, goal, x, family, size):
    rows = x.reshape(len(x), -1)
    return Race(
        work,
        "scikit-learn's default",
        goal,
        partial(with_errors, x, th.mixture(family, size)),
        lambda: GaussianMixture(size, random_state=0).fit(rows),
        lambda model: model.score(rows) * len(rows),
        warm_ups=2,
    )


def races():
    yield race("Three normals, 10⁶", 20, three_normals(), "normal", 3)
    yield race("Eight Gaussians, 200,000 × 10", 8, eight_gaussians(), "multivariate_normal", 8)
    yield race("The same, overlapping", 8, eight_gaussians(apart=1.0), "multivariate_normal", 8)


def sized(make, family, rows):
    x = make(rows)
    return partial(with_errors, x, family), x.nbytes


def limits():
    for work, make, family, rows in (
        ("three normals", three_normals, "mixture(normal, 3)", 10**7),
        ("eight Gaussians of 10 columns", eight_gaussians, "mixture(multivariate_normal, 8)", 3 * 10**6),
    ):
        build = partial(sized, make)
        yield Limit(
            f"Memory added by {work}, {rows:,} rows", 0.1, "× the data", partial(added_share, build, family, rows)
        )
        yield Limit(f"Time of {work}, ten times the rows", 12, "×", partial(tenfold, build, family, rows // 10))
