"""Mixtures of one number and of rows."""

from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

import thetahat as th
from sweeps.cases import Case, fit_and_methods, following
from sweeps.vectors import row_methods, with_gaps


def converged_peer(x, size, **more):
    """At its default tolerance scikit-learn stops far short of the maximum."""
    return "scikit-learn", partial(GaussianMixture(size, tol=1e-6, max_iter=1000, random_state=0, **more).fit, x)


def mixtures(n):
    rng = np.random.default_rng(24)
    is_first, x = rng.random(n) < 0.3, rng.uniform(0, 2, n)
    size = np.where(is_first, rng.normal(10, 1, n), rng.normal(15, 2, n))
    life = np.where(is_first, 10 * rng.weibull(0.9, n), 100 * rng.weibull(4, n))
    rows = pd.DataFrame({"x": x, "size": size, "line": size + 2 * x, "count": rng.poisson(np.where(is_first, 1, 7))})
    rows = rows.assign(hours=np.minimum(life, 115), failed=life < 115)
    for label, family, arguments, peer in (
        ("two normals", "normal", {"y": "size"}, converged_peer(size[:, None], 2)),
        ("two Poissons", "poisson", {"y": "count"}, ()),
        ("two censored Weibulls", "weibull", {"y": "hours", "event": "failed"}, ()),
        ("two lines", "normal", {"formula": "line ~ x"}, ()),
    ):
        fit = partial(th.fit, rows, th.mixture(family, 2), **arguments)
        new = rows[:5] if "formula" in arguments else None
        yield from fit_and_methods(label, fit, peer, new, membership=lambda fit: fit.membership())
    one, two = (partial(th.fit, size, th.mixture("normal", k)) for k in (1, 2))
    yield from following("two normals", two, likelihood_ratio=lambda fit: fit.likelihood_ratio(one()))
    compare = partial(th.compare, size, [th.mixture("normal", k) for k in range(1, 5)])
    yield Case("compare one to four normals", compare)
    yield from following("compare one to four normals", compare, print=repr)


@cache
def clustered(n, width=4, size=3):
    rng = np.random.default_rng(25)
    labels, x = rng.choice(size, n, p=rng.dirichlet(np.full(size, 8.0))), rng.normal(size=(n, width))
    for label in range(size):
        root = rng.normal(0, 0.4, (width, width)) + np.eye(width)
        x[labels == label] = x[labels == label] @ root + rng.normal(0, 3, width)
    return pd.DataFrame(x).add_prefix("s")


def clusters(n):
    rows, three = clustered(n), th.mixture("multivariate_normal", 3)
    calls = row_methods(rows[:1000]) | {"membership": lambda fit: fit.membership(rows)}
    diagonal = converged_peer(rows, 3, covariance_type="diag")
    for label, fit, peer in (
        ("three Gaussians", partial(th.fit, rows, three), converged_peer(rows, 3)),
        ("three diagonal Gaussians", partial(th.fit, rows, three, structure="diagonal"), diagonal),
        ("three Gaussians with gaps", partial(th.fit, with_gaps(rows), three, missing="use"), ()),
        ("three multivariate t's", partial(th.fit, rows, th.mixture("multivariate_t", 3)), ()),
    ):
        yield from fit_and_methods(label, fit, peer, **calls)
    two = th.fit(rows, th.mixture("multivariate_normal", 2))
    yield from following("three Gaussians", partial(th.fit, rows, three), likelihood_ratio=two.likelihood_ratio)
    compare = partial(th.compare, rows, [th.mixture("multivariate_normal", k) for k in range(1, 6)])
    yield Case("compare one to five Gaussians", compare)
    yield from following("compare one to five Gaussians", compare, print=repr)
