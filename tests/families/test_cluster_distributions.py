"""The distribution of a mixture of multivariate normals or t's, against SciPy, quadrature and simulation."""

import numpy as np
import pytest
from scipy import integrate, stats

import thetahat as th

A = [[1, 0.5, 0.2], [0.5, 2, -0.4], [0.2, -0.4, 1]]
B = [[3, -1, 0], [-1, 1, 0.2], [0, 0.2, 0.5]]
FIRST, SECOND = {"x": 0, "y": 0, "z": 0}, {"x": 2, "y": 1, "z": -1}
NORMALS = th.mixture("multivariate_normal", 2)(0.3, FIRST, A, 0.7, SECOND, B)
STUDENTS = th.mixture("multivariate_t", 2)(0.3, 5, FIRST, A, 0.7, 9, SECOND, B)
BOTH = pytest.mark.parametrize("mixture", [NORMALS, STUDENTS], ids=["normal", "t"])


def test_density_and_membership():
    rows = STUDENTS.sample(5, seed=0)
    first, second = stats.multivariate_t([0, 0, 0], A, 5), stats.multivariate_t([2, 1, -1], B, 9)
    terms = np.column_stack([0.3 * first.pdf(rows), 0.7 * second.pdf(rows)])
    np.testing.assert_allclose(STUDENTS.pdf(rows), terms.sum(axis=1))
    np.testing.assert_allclose(STUDENTS.membership(rows), terms / terms.sum(axis=1, keepdims=True))


@BOTH
def test_moments_entropy_and_pvalues_agree_with_a_sample(mixture):
    rows = mixture.sample(100_000, seed=1)
    np.testing.assert_allclose(mixture.mean(), rows.mean(axis=0), atol=0.03)
    np.testing.assert_allclose(mixture.variance(), np.cov(rows.T), atol=0.08)
    assert th.entropy(mixture) == pytest.approx(-mixture.logpdf(rows).mean(), abs=0.02)
    rows[::2, 1] = np.nan
    for half in mixture.pvalue(rows).reshape(-1, 2).T:
        for level in (0.002, 0.05, 0.5):
            assert np.mean(half < level) == pytest.approx(level, abs=0.025 * np.sqrt(level))


def test_small_pvalues_keep_their_digits():
    far_apart = th.mixture("multivariate_normal", 2, shared="cov")(0.5, [0, 0], 0.5, [500, 0], np.eye(2))
    distances = np.array([0.5, 3, 8, 20])
    rows = np.column_stack([0 * distances, distances])
    np.testing.assert_allclose(far_apart.pvalue(rows), stats.chi2.sf(distances**2, 2), 0.03)


@BOTH
def test_given_marginal_and_impute_follow_from_the_density(mixture):
    y = np.linspace(-60, 60, 12_001)
    joint = mixture.marginal(["x", "y"]).pdf(np.column_stack([np.full(len(y), 1.5), y]))
    total = integrate.simpson(joint, x=y)
    assert mixture.marginal("x").pdf(1.5) == pytest.approx(total, rel=1e-6)
    given = mixture.given({"x": 1.5}).marginal("y")
    np.testing.assert_allclose(given.pdf(y), joint / total, 1e-5, 1e-12)
    filled = mixture.impute({"x": 1.5, "y": np.nan, "z": np.nan})
    assert filled["y"] == pytest.approx(integrate.simpson(joint * y, x=y) / total, rel=1e-5)

    many, one = mixture.given({"x": [-2, 1.5]}), mixture.given({"x": 1.5})
    assert many.pvalue([0, 1])[1] == pytest.approx(one.pvalue([0, 1]))
    np.testing.assert_allclose(many.sample(5000, seed=2).mean(axis=0), many.mean(), atol=0.08)


def test_unusual_columns_blames_the_cell_that_no_component_explains():
    rows = {"x": [2, 2, 40], "y": [1, 30, 1], "z": [-1, -1, 25]}
    assert NORMALS.unusual_columns(rows) == [[], ["y"], ["x", "z"]]


def test_refusals():
    with pytest.raises(th.DataError, match=r"sum to 0\.9"):
        th.mixture("multivariate_normal", 2)(0.2, FIRST, A, 0.7, SECOND, B)
    for families in (["dirichlet", 2], ["multivariate_normal", "multivariate_t"]):
        with pytest.raises(th.DataError, match="must all be"):
            th.mixture(*families)
