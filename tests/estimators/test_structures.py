"""Covariance structures, against scikit-learn, a general optimizer and numerical derivatives."""

import pickle

import numpy as np
import pytest
from calibration.structures import NORMAL, drawn, wide_cov
from scipy import optimize, stats

import thetahat as th

STRUCTURES = ["diagonal", "spherical", "pca(2)", "factor(2)", "shrunk"]


def of_factors(rows, width, seed=0, factors=2):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(rows, factors)) @ rng.normal(size=(factors, width))
    return 3 + common + rng.normal(size=(rows, width)) * rng.uniform(0.8, 1.5, width)


def with_gaps(x, share=0.15):
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.nan, x)


def unpacked(point, width):
    """Return the mean and the covariance of one factor."""
    mean, loadings, noise = point.reshape(3, width)
    return mean, np.outer(loadings, loadings) + np.diag(noise)


def packed(values):
    return np.concatenate([values["mean"], values["loadings"][:, 0], values["noise"]])


def test_closed_forms_and_degrees_of_freedom():
    x = of_factors(40, 6)
    fits = {structure: th.fit(x, NORMAL, structure=structure) for structure in STRUCTURES[:4]}
    assert fits["diagonal"].params["cov"] == pytest.approx(np.diag(x.var(axis=0)))
    assert fits["spherical"].params["cov"] == pytest.approx(x.var(axis=0).mean() * np.eye(6))
    eigenvalues = np.linalg.eigvalsh(np.cov(x.T, ddof=0))
    kept = [*[eigenvalues[:4].mean()] * 4, *eigenvalues[4:]]
    assert np.linalg.eigvalsh(fits["pca(2)"].params["cov"]) == pytest.approx(kept)
    assert [fit.aic / 2 + fit.loglik for fit in fits.values()] == pytest.approx([12, 7, 18, 23])
    for fit in fits.values():
        assert fit.loglik == pytest.approx(stats.multivariate_normal(x.mean(0), fit.params["cov"]).logpdf(x).sum())


@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_general_optimizer_finds_the_same_factor(has_gaps):
    x = with_gaps(of_factors(80, 5, 3, factors=1), 0.15 * has_gaps)
    fit = th.fit(x, NORMAL, structure="factor(1)", missing="use")

    def loss(point):
        return -th.multivariate_normal(*unpacked(point, 5)).logpdf(x).sum()

    found = optimize.minimize(loss, np.repeat([3, 0.3, 1.5], 5), bounds=[(None, None)] * 10 + [(0.01, None)] * 5)
    assert fit.loglik == pytest.approx(-loss(packed(fit.params)))
    assert fit.loglik == pytest.approx(-found.fun, abs=1e-4)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_errors_are_those_of_the_expected_information(has_gaps):
    x = with_gaps(of_factors(80, 5, 3, factors=1), 0.15 * has_gaps)
    fit = th.fit(x, NORMAL, structure="factor(1)", missing="use")
    point, cov = packed(fit.params), fit.params["cov"]
    slopes = np.array([unpacked(point + h, 5)[1] - unpacked(point - h, 5)[1] for h in 1e-5 * np.eye(15)]) / 2e-5
    information = np.zeros((15, 15))
    for seen in map(np.flatnonzero, ~np.isnan(x)):
        precision = np.linalg.inv(cov[np.ix_(seen, seen)])
        scaled = precision @ slopes[:, seen][:, :, seen]
        information += np.einsum("aij,bji->ab", scaled, scaled) / 2
        information[np.ix_(seen, seen)] += precision
    inverse = np.linalg.inv(information)
    assert packed(fit.se) == pytest.approx(np.sqrt(inverse.diagonal()), rel=1e-6)
    assert fit.se["cov"] ** 2 == pytest.approx(np.einsum("aij,ab,bij->ij", slopes, inverse, slopes), rel=1e-6)
    assert np.sqrt(fit.cov.diagonal()) == pytest.approx(fit.to_frame()["se"].to_numpy())


def test_errors_of_rotated_loadings_agree_by_both_routes():
    x = of_factors(200, 8)
    complete = th.fit(x, NORMAL, structure="factor(2)")
    weights = np.append(np.ones(200), 1e-9)
    nearly = th.fit(np.vstack([x, [np.nan, *x[0, 1:]]]), NORMAL, structure="factor(2)", missing="use", weights=weights)
    for name, errors in complete.se.items():
        assert nearly.se[name] == pytest.approx(errors, rel=1e-5)


def test_a_diagonal_fit_has_each_columns_exact_intervals():
    x = with_gaps(of_factors(15, 3))
    fit, alone = th.fit(x, NORMAL, structure="diagonal", missing="use"), th.fit(x[:, 0], missing="drop")
    assert np.array(fit.interval("mean"))[:, 0] == pytest.approx(alone.interval("mean"))
    assert np.array(fit.interval("cov"))[:, 0, 0] == pytest.approx(alone.interval("variance"))


def test_intervals_that_allow_for_gaps_are_exact_without_any():
    x = of_factors(12, 3)
    for name in ("mean", "cov"):
        allowing = th.fit(x, NORMAL, missing="use").interval(name)
        assert np.array(allowing) == pytest.approx(np.array(th.fit(x, NORMAL).interval(name)))


def test_noise_that_is_best_at_zero_is_a_boundary():
    correlation = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])  # whose first loading would exceed 1
    x = drawn(correlation, 500, np.random.default_rng(0))
    fit = th.fit(dict(zip("abc", x.T, strict=True)), NORMAL, structure="factor(1)")
    assert (fit.status, fit.params["noise"][0]) == ("boundary", 0)
    assert "no noise in 'a'" in fit.message
    assert np.isfinite(fit.without_data().predict().pvalue(x[:3])).all()


@pytest.mark.parametrize("structure", ["diagonal", "factor(2)", "shrunk"])
def test_units_origin_and_order_change_nothing_else(structure):
    x, units = of_factors(23, 30), np.geomspace(1e-6, 1e6, 30)
    fit = th.fit(x[3:], NORMAL, structure=structure)
    other = th.fit((x[:2:-1] + 100) * units, NORMAL, structure=structure)
    assert other.params["cov"] / np.outer(units, units) == pytest.approx(fit.params["cov"], abs=1e-6)
    assert other.predict().pvalue((x[:3] + 100) * units) == pytest.approx(fit.predict().pvalue(x[:3]), rel=1e-4)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_weights_groups_updates_and_saving(structure, tmp_path):
    x, counts = of_factors(60, 6), np.arange(60) % 3 + 1
    repeated = th.fit(np.repeat(x, counts, axis=0), NORMAL, structure=structure)
    fit = th.fit(x, NORMAL, structure=structure, weights=counts)
    assert fit.params["cov"] == pytest.approx(repeated.params["cov"], abs=1e-7)

    half, whole = (th.fit(rows, NORMAL, structure=structure) for rows in (x[:30], x))
    fits = th.fit(x, NORMAL, structure=structure, by=np.arange(60) // 30)
    assert fits[0].params["cov"] == pytest.approx(half.params["cov"], abs=1e-7)
    assert half.without_data().update(x[30:]).params["cov"] == pytest.approx(whole.params["cov"], abs=1e-7)

    fit.save(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), copy.aic) == (str(fit), fit.aic)
        assert copy.to_frame()["low"].to_numpy() == pytest.approx(fit.to_frame()["low"].to_numpy())
        assert copy.predict().pvalue(x[:3]) == pytest.approx(fit.predict().pvalue(x[:3]), rel=1e-5)


def test_a_structured_t_is_at_a_maximum():
    x = of_factors(150, 4, factors=1) / np.sqrt(np.random.default_rng(2).chisquare(4, (150, 1)) / 4)
    fit = th.fit(x, "multivariate_t", structure="factor(1)")

    def loglik(point):
        return stats.multivariate_t(*unpacked(point[1:], 4), point[0]).logpdf(x).sum()

    point = np.append(fit.params["df"], packed(fit.params | {"mean": fit.params["loc"]}))
    assert (fit.status, fit.loglik) == ("converged", pytest.approx(loglik(point)))
    assert optimize.approx_fprime(point, loglik, 1e-7) == pytest.approx(0, abs=1e-3)


def ledoit_wolf(x):
    """Return the estimate of Ledoit and Wolf (2004) for the scaled columns, in the columns' own units."""
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    sample, identity = z.T @ z / len(z), np.eye(z.shape[1])
    error = (((z**2).sum(axis=1) ** 2).mean() - (sample**2).sum()) / len(z)
    strength = min(error / ((sample - identity) ** 2).sum(), 1)
    return (sample + strength * (identity - sample)) * np.outer(x.std(axis=0), x.std(axis=0))


@pytest.mark.parametrize("kind", ["factor", "chain", "block"])
@pytest.mark.parametrize("rows", [50, 100, 300])
def test_shrinkage_beats_ledoit_and_wolf(kind, rows):
    rng = np.random.default_rng(rows)
    cov, zero = wide_cov(kind, rng), np.zeros(100)
    x, truth = drawn(cov, rows, rng), th.multivariate_normal(zero, cov)
    ours = th.fit(x, NORMAL, structure="shrunk").params["cov"]
    ratio = th.kl(truth, th.multivariate_normal(zero, ours)) / th.kl(
        truth, th.multivariate_normal(zero, ledoit_wolf(x))
    )
    assert ratio < (0.4 if (kind, rows) == ("block", 300) else 1)


def test_shrinkage_finds_many_small_blocks():
    """With a forest for its only target, the ratio is 0.5."""
    cov, zero = np.kron(np.eye(20), 0.2 * np.eye(5) + 0.8), np.zeros(100)
    x, truth = drawn(cov, 300, np.random.default_rng(0)), th.multivariate_normal(zero, cov)
    estimates = th.fit(x, NORMAL, structure="shrunk").params["cov"], ledoit_wolf(x)
    ours, theirs = (th.kl(truth, th.multivariate_normal(zero, each)) for each in estimates)
    assert ours < 0.2 * theirs


def test_compare_finds_the_number_of_factors():
    x = of_factors(40, 50) * np.geomspace(0.1, 10, 50)
    structures = ["full", "diagonal", "pca(2)", "factor(1)", "factor(2)", "factor(3)", "factor(60)"]
    result = th.compare(x, NORMAL, structure=structures)
    assert result.ranking[0] == "factor(2)"
    assert {*structures} - {*result.ranking} == {"full", "factor(60)"}
    assert '"shrunk"' in result["full"].message
    crossed = th.compare(x[:, :5], structure=["diagonal", "shrunk"])
    assert {*crossed} == {"multivariate_normal diagonal", "multivariate_normal shrunk", "multivariate_t diagonal"}


def test_the_likelihood_ratio_of_structures():
    x = of_factors(30, 6)
    fits = {structure: th.fit(x, NORMAL, structure=structure) for structure in [*STRUCTURES, "full"]}
    test = fits["pca(2)"].likelihood_ratio(fits["full"])
    assert test.df == 9
    assert stats.chi2.sf(test.statistic, 9) < test.pvalue < stats.chi2.sf(0.7 * test.statistic, 9)
    with pytest.raises(th.DataError, match="diagonal is not a special case of pca"):
        fits["diagonal"].likelihood_ratio(fits["pca(2)"])
    with pytest.raises(th.DataError, match="shrunk"):
        fits["shrunk"].likelihood_ratio(fits["full"])


@pytest.mark.parametrize(
    ("family", "arguments", "words"),
    [
        (NORMAL, {"structure": "factor"}, "number of factors"),
        (NORMAL, {"structure": "factor(4)"}, r"at most factor\(3\)"),
        (NORMAL, {"structure": "diagonl"}, "diagonal"),
        (NORMAL, {"structure": ["diagonal", "shrunk"]}, "compare"),
        (NORMAL, {"structure": "diagonal", "fixed": {"cov": np.eye(6)}}, "cov is fixed"),
        (NORMAL, {"structure": "diagonal", "cov": "robust"}, "robust"),
        ("multivariate_t", {"structure": "shrunk"}, "multivariate_normal"),
        ("dirichlet", {"structure": "diagonal"}, "no covariance"),
    ],
)
def test_refusals(family, arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(of_factors(20, 6), family, **arguments)


@pytest.mark.parametrize("structure", ["diagonal", "factor(2)", "shrunk"])
def test_a_constant_column_has_no_maximum(structure):
    x = of_factors(20, 6) * [1, 1, 0, 1, 1, 1]
    with pytest.warns(th.FitWarning, match="Column 2 is constant"):
        assert "no_maximum" in str(th.fit(x, NORMAL, structure=structure))


def test_factors_need_their_columns_linked_by_rows():
    x = of_factors(200, 7, factors=1)
    x[:100, :3], x[100:, 4:] = np.nan, np.nan
    assert th.fit(x, NORMAL, structure="factor(1)", missing="use").status == "converged"  # through column 3
    with pytest.warns(th.FitWarning, match="No row has both 0 and 3"):
        unlinked = th.fit(np.delete(x, 3, axis=1), NORMAL, structure="factor(1)", missing="use")
    assert unlinked.status == "not_identified"


def test_a_t_of_few_rows_says_which_df_has_a_maximum():
    x = of_factors(20, 50) / np.sqrt(np.random.default_rng(0).chisquare(2, (20, 1)))
    with pytest.warns(th.FitWarning, match="Fix df above 7"):
        th.fit(x, "multivariate_t", structure="pca(2)")
    assert th.fit(x, "multivariate_t", structure="pca(2)", fixed={"df": 8}).status == "converged"


def test_rows_with_gaps_have_a_test_of_fit():
    samples = [with_gaps(of_factors(60, 6, seed, factors=1)) for seed in range(4)]
    pvalues = [th.fit(x, NORMAL, structure="pca(5)", missing="use").goodness_of_fit(9).pvalue for x in samples]
    assert np.mean(pvalues) > 0.2
    heavy = samples[0] / np.sqrt(np.random.default_rng(0).chisquare(2, (60, 1)))
    assert th.fit(heavy, NORMAL, structure="diagonal", missing="use").goodness_of_fit(19).pvalue == 0.05
