"""Posteriors and intervals of vector parameters, against quadrature, closed forms and the families of one number."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import thetahat as th

NOISE = np.random.default_rng(1).normal(size=(8, 2))
FAR = np.add(NOISE, [100, 50])
NORMAL, ORIGIN = "multivariate_normal", {"mean": [0, 0]}


def about_zero(sd):
    return th.multivariate_normal([0, 0], sd**2 * np.eye(2))


def on_a_grid(sd, power):
    """With cov integrated or maximised out, the rows give the mean |their scatter about it|^−power."""
    axes = [np.union1d(np.linspace(-80, 160, 241) + 1e-3, centre + np.linspace(-6, 6, 121)) for centre in FAR.mean(0)]
    means = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    gaps = FAR - means[:, None]
    heights = stats.norm.logpdf(means, 0, sd).sum(axis=1) - power * np.linalg.slogdet(gaps.mT @ gaps)[1]
    weights = np.exp(heights - heights.max()) * np.outer(*map(np.gradient, axes)).ravel()
    return means, heights, weights / weights.sum()


@pytest.mark.parametrize("sd", [10, 14, 30], ids=["at the prior", "at both", "at the data"])
def test_a_normal_has_the_peaks_of_a_prior_and_of_data_that_conflict(sd):
    (means, heights, weights), prior = on_a_grid(sd, len(FAR) / 2), {"mean": about_zero(sd)}
    posterior, fit = (verb(FAR, NORMAL, prior=prior, seed=0) for verb in (th.posterior, th.fit))
    spread = np.sqrt(weights @ (means - weights @ means) ** 2)
    assert_allclose((posterior.mean["mean"] - weights @ means) / spread, 0, atol=0.03)
    assert_allclose(np.mean(posterior.draws(seed=0)["mean"][:, 0] > 80), weights @ (means[:, 0] > 80), atol=0.02)
    assert fit.status == "converged"
    assert_allclose(fit.params["mean"], means[heights.argmax()], atol=0.5)  # half a step of the grid


def test_a_t_has_the_peak_of_a_prior_that_conflicts():
    loc, scale = np.meshgrid(np.linspace(-50, 70, 241), np.geomspace(10, 2000, 300))
    heights = stats.t.logpdf(FAR[:, :1, None], 5, loc, scale).sum(axis=0) + stats.norm.logpdf(loc, 0, 10)
    arguments = {"fixed": {"df": 5}, "prior": {"loc": th.multivariate_normal([0], [[100]])}, "seed": 0}
    posterior, fit = (verb(FAR[:, :1], "multivariate_t", **arguments) for verb in (th.posterior, th.fit))
    assert_allclose(posterior.mean["loc"], np.average(loc, weights=np.exp(heights)), atol=0.2)
    assert_allclose(fit.params["loc"], loc.flat[heights.argmax()], atol=0.5)


def test_the_peak_of_a_t_at_its_prior_may_be_the_normals():
    means, heights, _ = on_a_grid(10, len(FAR) / 2)
    fit = th.fit(FAR, "multivariate_t", prior={"loc": about_zero(10)})
    assert (fit.status, fit.params["df"]) == ("boundary", np.inf)
    assert_allclose(fit.params["loc"], means[heights.argmax()], atol=0.5)


def test_a_t_may_take_every_row_for_an_outlier_from_a_joint_prior():
    prior = th.normal_inverse_wishart([0, 0], 50, 50, 50 * np.eye(2))

    def height(loc, scatter):
        own = stats.invwishart.logpdf(scatter, 50, prior.scale) + stats.multivariate_normal.logpdf(
            loc, cov=scatter / 50
        )
        return own + stats.multivariate_t.logpdf(FAR, loc, scatter, 1).sum()

    found = th.fit(FAR, "multivariate_t", prior=prior, fixed={"df": 1}).params
    assert height(found["loc"], found["scatter"]) > height([0, 0], np.eye(2))


def test_a_peak_too_far_off_to_examine_is_not_passed_over():
    rows = np.add(NOISE / 1e4, [100, 50])
    assert th.fit(rows, NORMAL, prior={"mean": about_zero(100)}).status == "converged"
    with pytest.raises(th.DataError, match="Check the prior's units"):
        th.posterior(rows, NORMAL, prior={"mean": about_zero(3)})
    with pytest.warns(th.FitWarning, match="Check the prior's units"):
        assert th.fit(rows, NORMAL, prior={"mean": about_zero(3)}).status == "not_converged"


@pytest.mark.parametrize("n", [4, 8])
def test_a_fixed_mean_leaves_an_inverse_wishart(n, tmp_path):
    rows = NOISE[:n]
    found, scale = th.posterior(rows, NORMAL, fixed=ORIGIN), rows.T @ rows
    found.save(tmp_path / "posterior.json")
    grown = th.posterior(rows[:3], NORMAL, fixed=ORIGIN).update(rows[3:])
    for posterior in (found, th.load(tmp_path / "posterior.json"), grown):
        assert posterior.method == "exact" and str(posterior) == str(found)
        assert_allclose(posterior.mean["cov"], stats.invwishart(n, scale).mean())
        assert_allclose(posterior.sd["cov"] ** 2, stats.invwishart(n, scale).var() if n > 5 else np.inf)
        assert_array_equal([posterior.mean["mean"], posterior.sd["mean"], *posterior.interval("mean")], 0)
        assert_allclose(
            posterior.predict().logpdf(rows), stats.multivariate_t([0, 0], scale / (n - 1), n - 1).logpdf(rows)
        )


def test_moments_that_do_not_exist_are_not_finite():
    exact = th.posterior(NOISE[:3], NORMAL, fixed=ORIGIN)
    assert np.isinf(exact.mean["cov"]).all() and not exact.sd["mean"].any()
    for seed in range(3):  # a flat prior costs p + 1 degrees of freedom, and is sampled
        sampled = th.posterior(NOISE[:6], NORMAL, fixed=ORIGIN, prior="flat", seed=seed)
        assert np.isnan(sampled.mean["cov"]).all()


def test_a_fixed_mean_must_fit_the_columns():
    with pytest.raises(th.DataError, match="The fixed mean has the shape"):
        th.posterior(NOISE, NORMAL, fixed={"mean": [0, 0, 0]})


def test_walds_interval_of_a_positive_entry_is_on_the_log_scale():
    z, shares = stats.norm.ppf([[0.025], [0.975]]), np.random.default_rng(0).dirichlet([2, 5], 4)
    cov, (low, high) = np.cov(NOISE[:4].T, bias=True), th.fit(NOISE[:4], NORMAL).interval("cov", method="wald")
    assert_allclose([low.diagonal(), high.diagonal()], cov.diagonal() * np.exp(z * np.sqrt(2 / 4)))
    assert_allclose(
        [low[0, 1], high[0, 1]], cov[0, 1] + z[:, 0] * np.sqrt((cov[0, 0] * cov[1, 1] + cov[0, 1] ** 2) / 4)
    )
    beta = th.fit(shares[:, 0], "beta")
    alpha, error = np.array([[*each.values()] for each in (beta.params, beta.se)])
    assert_allclose(
        th.fit(shares, "dirichlet").interval("alpha", method="wald"), alpha * np.exp(z * error / alpha), 1e-5
    )


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_an_open_end_is_the_end_of_the_range(verb):
    normal, labels = verb(NOISE, NORMAL), verb([*"aabbbc"], "categorical")
    assert_array_equal(normal.interval("cov", side="upper").low, [[0, -np.inf], [-np.inf, 0]])
    assert_array_equal(normal.interval("mean", side="upper").low, -np.inf)
    assert_array_equal(normal.interval("cov", side="lower").high, np.inf)
    assert_array_equal(labels.interval("p", side="lower").high, 1)
    t = verb(np.random.default_rng(0).standard_t(2, (30, 1)), "multivariate_t")
    assert t.interval("df", side="upper").low == 0 < t.interval("df").low


def test_a_saved_fit_without_draws_names_the_command_that_saves_them(tmp_path):
    th.fit(NOISE, "multivariate_t", fixed={"df": 4}).save(tmp_path / "fit.json")
    with pytest.raises(th.DataError, match="thetahat posterior --save"):
        th.load(tmp_path / "fit.json").predict()
