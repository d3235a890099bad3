"""What follows a fit with random effects, against the analysis of variance and against dense matrices."""

import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from typer.testing import CliRunner

import thetahat as th
from thetahat.cli.commands import app

LOTS, SIZE = 8, 6
FORMULA = "y ~ treated + (1 | lot)"
SPREAD = "mean:sd(Intercept|lot)"


def trial(spread=1.0, seed=0):
    rng, lot = np.random.default_rng(seed), np.repeat(np.arange(LOTS), SIZE)
    eta = 0.5 * (lot % 2) + rng.normal(0, spread, LOTS)[lot]
    return {
        "lot": lot,
        "treated": lot % 2,
        "x": rng.normal(size=len(lot)),
        "y": eta + rng.normal(size=len(lot)),
        "count": rng.poisson(np.exp(1 + eta / 2)),
    }


def lot_means_test(table):
    means = table["y"].reshape(LOTS, SIZE).mean(axis=1)
    return stats.ttest_ind(means[1::2], means[::2])


def crossed(seed=0):
    """Rows with a correlated slope for each lot and an intercept for each rater, some of which are missing."""
    rng = np.random.default_rng(seed)
    lot, rater = np.divmod(np.arange(120), 10)
    x = rng.normal(size=len(lot))
    y = (
        rng.normal(size=12)[lot]
        + (1 + rng.normal(size=12)[lot]) * x
        + rng.normal(size=10)[rater]
        + rng.normal(size=120)
    )
    is_kept = rng.random(len(lot)) < 0.8
    return {"lot": lot[is_kept], "rater": rater[is_kept], "x": x[is_kept], "y": y[is_kept]}


@pytest.fixture(scope="module")
def counts():
    return th.fit(trial(), "poisson", formula="count ~ treated + (1 | lot)")


@pytest.mark.parametrize("debias", [False, True])
def test_a_treatment_of_whole_lots_gets_the_t_test_of_their_means(debias):
    table = trial()
    fit, exact = th.fit(table, formula=FORMULA, debias=debias), lot_means_test(table)
    assert tuple(fit.interval("mean:treated")) == pytest.approx(tuple(exact.confidence_interval()), abs=1e-5)
    columns = fit.table().columns
    assert columns["pvalue"][columns["parameter"].index("mean:treated")] == pytest.approx(exact.pvalue, rel=1e-5)


def test_the_likelihood_ratio_of_that_treatment_is_the_same_test():
    table = trial()
    test = th.fit(table, formula=FORMULA).likelihood_ratio(th.fit(table, formula="y ~ (1 | lot)"))
    assert test.df == 1
    assert test.pvalue == pytest.approx(lot_means_test(table).pvalue, rel=1e-4)


def test_a_treatment_within_lots_has_the_residual_degrees_of_freedom():
    table = trial() | {"treated": np.arange(LOTS * SIZE) % 2}
    exact = th.fit(table, formula="y ~ treated + C(lot)").interval("mean:treated")
    assert tuple(th.fit(table, formula=FORMULA).interval("mean:treated")) == pytest.approx(tuple(exact), rel=1e-6)


def test_a_spreads_interval_is_where_the_restricted_likelihood_has_fallen():
    table = trial()
    rows = table["y"].reshape(LOTS, SIZE)
    means = rows.mean(axis=1)
    within = np.square(rows - means[:, None]).sum()
    between = SIZE * sum(np.square(means[arm::2] - means[arm::2].mean()).sum() for arm in (0, 1))

    def deviance(spread, variance):
        total = variance + SIZE * spread**2
        return LOTS * (SIZE - 1) * np.log(variance) + within / variance + (LOTS - 2) * np.log(total) + between / total

    def profile(spread):
        return optimize.minimize_scalar(lambda variance: deviance(spread, variance), bounds=(0.1, 10)).fun

    best = optimize.minimize_scalar(profile, bounds=(0, 5)).fun
    falls = [profile(end) - best for end in th.fit(table, formula=FORMULA).interval(SPREAD)]
    assert falls == pytest.approx([stats.chi2(1).ppf(0.95)] * 2, abs=1e-3)


def test_a_spread_of_zero_is_a_usable_boundary():
    table = trial(0, seed=3)
    rows = table["y"].reshape(LOTS, SIZE)
    table["y"] = (rows - 0.7 * rows.mean(axis=1, keepdims=True)).ravel()
    fit = th.fit(table, formula=FORMULA)
    assert (fit.status, fit.params[SPREAD]) == ("boundary", 0)
    low, high = fit.interval(SPREAD)
    assert low == 0 < high < 1
    effects = fit.effects()
    assert len(effects) == LOTS
    assert (effects["estimate"] == 0).all()
    assert (effects["se"] > 0.05).all()
    assert fit.predict({"treated": [0]}).variance() ** 0.5 > fit.params["sd"]
    plain = th.fit(table, formula="y ~ treated")
    assert tuple(fit.interval("mean:treated")) == pytest.approx(tuple(plain.interval("mean:treated")), rel=1e-3)
    assert fit.likelihood_ratio(plain).pvalue == 1


def test_a_spread_is_tested_by_half_the_tail_of_the_restricted_statistic():
    table = trial(0.5)
    rows = table["y"].reshape(LOTS, SIZE)
    ratio, between, within = stats.f_oneway(*rows).statistic, LOTS - 1, LOTS * (SIZE - 1)
    statistic = (between + within) * np.log((between * ratio + within) / (between + within)) - between * np.log(ratio)
    test = th.fit(table, formula="y ~ (1 | lot)").likelihood_ratio(th.fit(table, formula="y ~ 1"))
    assert test.pvalue == pytest.approx(stats.chi2(1).sf(statistic) / 2, rel=1e-3)


def test_fits_with_other_random_effects_are_not_nested(counts):
    with pytest.raises(th.DataError, match="not nested"):
        counts.likelihood_ratio(th.fit(trial(), "poisson", formula="count ~ treated + x + I(x**2)"))


def test_effects_solve_hendersons_equations():
    table = crossed()
    fit = th.fit(table, formula="y ~ x + (x | lot) + (1 | rater)", debias=True)
    params, lots = fit.params, np.eye(12)[table["lot"]]
    design = np.column_stack(
        [np.ones(len(lots)), table["x"], lots, lots * table["x"][:, None], np.eye(10)[table["rater"]]]
    )
    sds, correlation = [params[SPREAD], params["mean:sd(x|lot)"]], params["mean:cor(Intercept,x|lot)"]
    precision = np.zeros((36, 36))
    precision[2:26, 2:26] = np.kron(
        np.linalg.inv(np.outer(sds, sds) * [[1, correlation], [correlation, 1]]), np.eye(12)
    )
    precision[26:, 26:] = np.eye(10) / params["mean:sd(Intercept|rater)"] ** 2
    cov = np.linalg.inv(design.T @ design / params["sd"] ** 2 + precision)
    solution = cov @ design.T @ table["y"] / params["sd"] ** 2

    effects = fit.effects()
    assert effects["estimate"].to_numpy() == pytest.approx(solution[2:], abs=1e-6)
    widening = effects["se"].to_numpy() / np.sqrt(cov.diagonal()[2:])  # since the spreads are not known
    assert 0.98 < widening.min() <= widening.max() < 1.2
    assert fit.distribution().mean() == pytest.approx(design @ solution, abs=1e-6)
    low, high = fit.interval(lambda d: d.mean(), rows=table)
    widening = (high - low) / (2 * 1.96 * np.sqrt(np.vecdot(design @ cov, design)))
    assert 0.98 < widening.min() <= widening.max() < 1.2


def test_a_new_levels_distribution_is_averaged_over_its_effect(counts):
    centre, spread = counts.params["mean:Intercept"], counts.params[SPREAD]
    exact = integrate.quad(lambda z: stats.poisson.pmf(3, np.exp(centre + spread * z)) * stats.norm.pdf(z), -9, 9)[0]
    for rows in ({"treated": [0]}, {"treated": [0], "lot": [99]}, {"treated": [0], "lot": [None]}):
        assert counts.distribution(rows).pdf(3) == pytest.approx([exact], rel=1e-6)
        assert counts.distribution(rows).mean() == pytest.approx([np.exp(centre + spread**2 / 2)], rel=1e-6)


def test_a_known_level_is_predicted_more_sharply_than_a_new_one(counts):
    rows = {"treated": [0, 0], "lot": [2, 99]}
    effect = counts.effects()["estimate"][2]
    assert counts.distribution(rows).mean()[0] == pytest.approx(np.exp(counts.params["mean:Intercept"] + effect))
    predictive = counts.predict(rows)
    known, new = predictive.variance() / predictive.mean()
    assert 1 < known < new


def test_drawn_rows_of_one_new_level_share_its_effect():
    fit = th.fit(trial(3), formula=FORMULA)
    drawn = fit.predict({"treated": [0, 0, 0], "lot": [50, 50, 51]}).sample(4000, seed=0)
    together, apart = stats.spearmanr(drawn).statistic[0, 1:]
    assert together > 0.7
    assert 0 < apart < 0.4  # which share only the coefficients' error


def test_units_and_origin_change_nothing_else():
    table = crossed()
    moved = table | {"y": 1e6 + 1e3 * table["y"], "x": 1e-4 * table["x"]}
    fit, other = (th.fit(each, formula="y ~ x + (x | lot)") for each in (table, moved))
    for name, unit in {"mean:x": 1e7, SPREAD: 1e3, "mean:cor(Intercept,x|lot)": 1}.items():
        assert np.array(other.interval(name)) / unit == pytest.approx(np.array(fit.interval(name)), rel=1e-3)
    assert other.effects()["se"][:12].to_numpy() / 1e3 == pytest.approx(fit.effects()["se"][:12].to_numpy(), rel=1e-4)
    assert (other.predict().quantile(0.9) - 1e6) / 1e3 == pytest.approx(fit.predict().quantile(0.9), abs=1e-4)


def test_each_group_of_by_is_its_own_fit():
    tables = trial(), trial(seed=1)
    both = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    fits = th.fit(both | {"site": np.repeat(["a", "b"], LOTS * SIZE)}, formula=FORMULA, by="site")
    alone, rows = th.fit(tables[1], formula=FORMULA), {"site": ["b"], "treated": [1], "lot": [3]}
    assert np.array(fits.interval(SPREAD))[:, 1] == pytest.approx(np.array(alone.interval(SPREAD)), rel=1e-3)
    assert fits.predict(rows).quantile(0.9) == pytest.approx(alone.predict(rows).quantile(0.9), rel=1e-4)
    effects = fits.effects()
    assert effects["high"][effects["site"] == "b"].to_numpy() == pytest.approx(alone.effects()["high"], rel=1e-3)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | lot)", "y ~ x + (x || lot) + (1 | rater)"])
def test_a_saved_fit_answers_as_the_original_does(formula, tmp_path):
    fit = th.fit(crossed(), formula=formula)
    fit.save(tmp_path / "fit.json")
    rows = {"x": [0.5, 1.0, 2.0], "lot": [1, 1, 40], "rater": [2, 40, 2]}
    for other in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(other) == str(fit)
        assert other.effects().equals(fit.effects())
        assert other.predict(rows).quantile(0.9) == pytest.approx(fit.predict(rows).quantile(0.9))
        ends = (np.array(each.interval(lambda d: d.quantile(0.9), rows=rows)) for each in (other, fit))
        assert next(ends) == pytest.approx(next(ends))


def test_the_printout_says_how_the_effects_were_integrated_out(counts):
    assert "adaptive quadrature" in str(counts)
    assert "Laplace" not in str(counts) + str(th.fit(trial(), formula=FORMULA))
    assert "Laplace's approximation" in str(th.fit(trial(), "poisson", formula="count ~ x + (x || lot)"))


def test_what_has_no_meaning_is_refused_by_name():
    with pytest.raises(th.DataError, match="no random effects"):
        th.fit(trial(), formula="y ~ x").effects()
    with pytest.raises(th.DataError, match="posterior is not available for a formula with random effects"):
        th.posterior(trial(), formula=FORMULA)


def test_changed_data_is_noticed():
    table = trial()
    fit = th.fit(table, formula=FORMULA)
    table["y"][0] += 1
    with pytest.raises(th.DataError, match="changed"):
        fit.interval(SPREAD)


def test_a_spreads_interval_is_closed_even_with_three_levels():
    table = {name: column[: 3 * SIZE] for name, column in trial(0).items()}
    columns = th.fit(table, formula="y ~ x + (x | lot)").table().columns
    assert np.isfinite([columns["low"], columns["high"]]).all()


def test_a_parameter_at_its_limit_has_a_bound():
    table = trial() | {"count": np.random.default_rng(0).binomial(8, np.linspace(0.1, 0.9, LOTS).repeat(SIZE))}
    arguments = {"data": table, "family": "negative_binomial", "formula": "count ~ (1 | lot)"}
    fit = th.fit(**arguments)
    low, high = fit.interval("size")
    assert fit.params["size"] == high == np.inf
    fall = fit.loglik - th.fit(**arguments, fixed={"size": low}).loglik
    assert 2 * fall == pytest.approx(stats.chi2(1).ppf(0.95), abs=0.01)


def test_a_new_lots_quantile_has_about_the_bounds_of_the_noncentral_t():
    table = trial(30)
    means = table["y"].reshape(LOTS, SIZE).mean(axis=1)
    factors = stats.nct(LOTS - 1, stats.norm.ppf(0.9) * LOTS**0.5).ppf([0.025, 0.975]) / LOTS**0.5
    ends = th.fit(table, formula="y ~ (1 | lot)").interval(lambda d: d.quantile(0.9), rows={"lot": [99]})
    assert (np.ravel(ends) - means.mean()) / means.std(ddof=1) == pytest.approx(factors, abs=0.15)


def test_the_difference_of_two_known_levels_has_the_error_of_their_means():
    table = trial(30)
    fit = th.fit(table, formula="y ~ (1 | lot)", debias=True)
    low, high = fit.interval(lambda d: d.mean()[0] - d.mean()[1], rows={"lot": [0, 1]})
    margin = stats.t(LOTS * (SIZE - 1)).ppf(0.975) * fit.params["sd"] * np.sqrt(2 / SIZE)
    assert (high - low) / 2 == pytest.approx(margin, rel=0.05)


def test_a_family_that_is_narrow_beside_the_spread_is_averaged_smoothly():
    rng, lot = np.random.default_rng(0), np.repeat(np.arange(LOTS), 2)
    table = {"lot": lot, "y": rng.poisson(np.exp(6 + rng.normal(0, 0.7, LOTS)[lot]))}
    fit = th.fit(table, "poisson", formula="y ~ (1 | lot)")
    logs = np.linspace(6, 8, 20_001)
    prior = stats.norm.pdf(logs, fit.params["mean:Intercept"], fit.params[SPREAD])
    exact = integrate.trapezoid(stats.poisson.pmf(1000, np.exp(logs)) * prior, logs)
    assert fit.distribution({"lot": [99]}).pdf(1000) == pytest.approx([exact], rel=1e-6)


def test_residuals_are_standard_normal_even_with_two_rows_a_level():
    rng, lot = np.random.default_rng(0), np.repeat(np.arange(2000), 2)
    fit = th.fit({"lot": lot, "y": rng.normal(0, 2, 2000)[lot] + rng.normal(size=len(lot))}, formula="y ~ (1 | lot)")
    assert fit.residuals().std() == pytest.approx(1, abs=0.03)


def test_families_are_compared_and_tested_with_their_random_effects():
    table = trial()
    table["life"] = np.exp(table["y"] + np.random.default_rng(0).gumbel(0, 2, LOTS * SIZE))
    comparison = th.compare(table, ["lognormal", "weibull"], formula="life ~ (1 | lot)")
    assert comparison.best.loglik == pytest.approx(th.fit(table, "lognormal", formula="life ~ (1 | lot)").loglik)
    assert th.fit(table, formula="life ~ (1 | lot)").goodness_of_fit(19).pvalue == 0.05
    assert th.fit(table, formula=FORMULA).goodness_of_fit(19).pvalue > 0.1


def test_the_plot_shows_each_levels_effect(counts):
    (axes,) = counts.plot("effects").axes
    order = counts.effects().sort_values("estimate", ascending=False)["level"]
    assert [label.get_text() for label in axes.get_yticklabels()] == [str(level) for level in order]


def test_a_pooled_prior_is_that_of_the_random_effects():
    rng, lot = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    scales = np.exp(rng.normal(2, 0.4, 60))
    table = {"lot": lot, "life": scales[lot] * rng.weibull(2, len(lot))}
    arguments = {"data": table, "family": "weibull", "fixed": {"shape": 2}}
    pooled = th.posterior(**arguments, y="life", by="lot", prior="pooled")
    learnt = th.fit(**arguments, formula="life ~ (1 | lot)", debias=True).params
    expected = {"meanlog": learnt["scale:Intercept"], "sdlog": learnt["scale:sd(Intercept|lot)"]}
    assert pooled.priors["scale"].params == pytest.approx(expected, rel=0.04)
    alone = th.fit(**arguments, y="life", by="lot").params["scale"]
    assert np.std(pooled.mean["scale"] - scales) < np.std(alone - scales)


def test_groups_are_pooled_where_the_family_is_at_a_limit():
    rng, lot = np.random.default_rng(0), np.repeat(np.arange(LOTS), SIZE)
    values = rng.normal(size=LOTS)[lot] + rng.uniform(size=len(lot))
    student, normal = (th.fit(values, family, by=lot, prior="pooled").params for family in ("student_t", "normal"))
    assert student["df"].min() > 1e4
    assert student["loc"] == pytest.approx(normal["mean"], abs=0.03)


def test_the_command_line_scores_known_new_and_blank_levels(counts, tmp_path):
    counts.save(tmp_path / "fit.json")
    (tmp_path / "new.csv").write_text("treated,lot\n0,2\n0,99\n0,\n")
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "fit.json"), str(tmp_path / "new.csv")])
    means = [float(line.rpartition(",")[2]) for line in result.stdout.splitlines()[1:4]]
    assert means == pytest.approx(counts.predict({"treated": [0, 0, 0], "lot": [2, 99, 99]}).mean())
