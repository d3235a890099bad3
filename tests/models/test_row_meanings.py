"""What a row means: weights of three kinds, rounded values, events in words, open ends and yes-or-no outcomes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats

import thetahat as th
from thetahat.data import table as tables
from thetahat.inference.resampling import replicas
from thetahat.models.streaming import posing, subsample


def study(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    x, size = rng.uniform(0, 2, rows), rng.integers(1, 30, rows)
    life, stop = 10 * rng.weibull(1.5, rows), rng.uniform(5, 25, rows)
    columns = {
        "x": x,
        "size": size,
        "share": rng.uniform(0.5, 90, rows),
        "g": rng.choice(["a", "b"], rows),
        "y": 1 + 2 * x + 3 * rng.normal(size=rows) / np.sqrt(size),
        "cost": np.exp(1 + x / 2) * rng.gamma(2 * size, 1 / (2 * size)),
        "count": rng.poisson(3, rows),
        "life": np.round(life),
        "hours": np.where(life < stop, np.round(life), stop),
        "exact": np.minimum(life, stop),
        "state": np.where(life < stop, "F", "S"),
        "failed": 1 * (life < stop),
        "answer": np.where(life < stop, "Yes", "No"),
        "lead": np.where(life < 3, "<3", life.round(3).astype(str)),
    }
    return pd.DataFrame(columns)


def values(mapping):
    return np.array([*mapping.values()])


def assert_agree(ours, theirs):
    """A small fit's errors keep a trace of where its search began, so they are held less closely."""
    assert np.all(np.equal(ours.status, "converged"))
    assert np.array_equal(ours.n, theirs.n)
    assert ours.loglik == pytest.approx(theirs.loglik, 1e-9)
    assert values(ours.params) == pytest.approx(values(theirs.params), 1e-6)
    assert values(ours.se) == pytest.approx(values(theirs.se), 1e-4)


@pytest.fixture(scope="module")
def table():
    return study()


# Precision weights

PRECISION = {"weights": "size", "weighting": "precision"}


@pytest.mark.parametrize(("arguments", "formula"), [({"y": "y"}, "y ~ 1"), ({"formula": "y ~ x + g"}, "y ~ x + g")])
def test_precision_weights_give_weighted_least_squares(table, arguments, formula):
    theirs = smf.wls(formula, table, weights=table["size"]).fit()
    fit, debiased = (th.fit(table, debias=debias, **arguments, **PRECISION) for debias in (False, True))
    terms = ["Intercept", "x", "g[T.b]"][: len(theirs.params)]
    assert fit.n == 40
    assert fit.loglik == pytest.approx(theirs.llf)
    assert values(debiased.params) == pytest.approx([*theirs.params[terms], theirs.scale**0.5])
    assert values(debiased.se)[:-1] == pytest.approx(theirs.bse[terms].to_numpy())
    for name, term in zip(fit.params, terms, strict=False):
        assert [*fit.interval(name)] == pytest.approx([*theirs.conf_int().loc[term]])


@pytest.mark.parametrize(("arguments", "formula"), [({"y": "y"}, "y ~ 1"), ({"formula": "y ~ x"}, "y ~ x")])
def test_a_new_row_brings_its_precision(table, arguments, formula):
    theirs = smf.wls(formula, table, weights=table["size"]).fit()
    fit, new = th.fit(table, **arguments, **PRECISION), pd.DataFrame({"x": [0.5, 1, 3], "size": [4, 1.5, 9]})
    for rows, weights in ((new, new["size"]), (new[["x"]], np.ones(3))):
        expected = theirs.get_prediction(new, weights=weights)
        assert fit.predict(rows).quantile([0.025, 0.975]) == pytest.approx(expected.conf_int(obs=True))
        assert np.transpose(fit.interval(lambda d: d.mean(), rows=rows)) == pytest.approx(expected.conf_int())
    assert fit.residuals() == pytest.approx(np.asarray(theirs.wresid) / fit.params["sd"])


def test_squares_are_weighted_by_precision(table):
    theirs = smf.wls("y ~ x", table, weights=table["size"]).fit()
    fit = th.fit(table, formula="y ~ x", debias=True, **PRECISION)
    assert (fit.mse, fit.r2) == pytest.approx((theirs.scale, theirs.rsquared))


@pytest.mark.parametrize(("family", "kind"), [("gamma", "Gamma"), ("inverse_gaussian", "InverseGaussian")])
def test_precision_weights_are_a_glms_variance_weights(table, family, kind):
    law = getattr(sm.families, kind)(sm.families.links.Log())
    theirs = smf.glm("cost ~ x", table, family=law, var_weights=table["size"]).fit(tol=1e-13)
    fit = th.fit(table, family, formula="cost ~ x", **PRECISION)
    assert values(fit.params)[:2] == pytest.approx(theirs.params.to_numpy())
    dispersion = 1 / fit.params["shape"]
    assert fit.loglik == pytest.approx(theirs.model.loglike(theirs.params, dispersion))
    assert fit.loglik == pytest.approx(fit.distribution().logpdf(table["cost"]).sum())
    assert all(theirs.model.loglike(theirs.params, dispersion * factor) < fit.loglik for factor in (0.999, 1.001))


@pytest.mark.parametrize("fixed", [{"mean": 2.5}, {"sd": 4.0}])
def test_precision_weights_with_a_fixed_parameter(table, fixed):
    fit = th.fit(table, y="y", fixed=fixed, **PRECISION)

    def loglik(mean, sd):
        return stats.norm.logpdf(table["y"], mean, sd / np.sqrt(table["size"])).sum()

    (free,) = {"mean", "sd"} - fixed.keys()
    best = optimize.minimize_scalar(lambda value: -loglik(**fixed, **{free: value}), bounds=(0.1, 20))
    assert (fit.params[free], fit.loglik) == pytest.approx((best.x, -best.fun), 1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize(("family", "y"), [("normal", "y"), ("gamma", "cost"), ("inverse_gaussian", "cost")])
def test_the_scale_of_precisions_moves_only_the_dispersion(table, family, y, scale):
    fit, scaled = (
        th.fit(table.assign(size=table["size"] * factor), family, formula=f"{y} ~ x", **PRECISION)
        for factor in (1, scale)
    )
    assert scaled.loglik == pytest.approx(fit.loglik)
    assert values(scaled.se)[:2] == pytest.approx(values(fit.se)[:2], 1e-5)


def test_the_evidence_under_precision_weights(table):
    posterior = th.posterior(table, y="y", fixed={"sd": 3}, prior={"mean": "normal(1, 2)"}, **PRECISION)
    marginal = stats.multivariate_normal(np.ones(40), np.diag(9 / table["size"]) + 4)
    assert posterior.log_evidence == pytest.approx(marginal.logpdf(table["y"]))


# Sampling weights

SAMPLING = {"weights": "share", "weighting": "sampling"}


def test_sampling_weights_give_the_sandwich_of_weighted_scores(table):
    theirs = smf.wls("y ~ x", table, weights=table["share"]).fit(cov_type="HC0")
    fit = th.fit(table, formula="y ~ x", **SAMPLING)
    assert fit.n == 40
    assert values(fit.params)[:2] == pytest.approx(theirs.params.to_numpy())
    assert values(fit.se)[:2] == pytest.approx(theirs.bse.to_numpy())


@pytest.mark.parametrize("arguments", [{"y": "count"}, {"y": "count", "by": "g"}, {"formula": "count ~ x"}])
def test_nothing_depends_on_the_scale_of_sampling_weights(table, arguments):
    fit, scaled = (
        th.fit(table.assign(share=table["share"] * factor), "poisson", **arguments, **SAMPLING) for factor in (1, 1e-7)
    )
    assert_agree(fit, scaled)
    assert str(fit) == str(scaled)


# Rounded values


@pytest.mark.parametrize("family", ["normal", "weibull", "lognormal"])
def test_a_rounded_value_is_an_interval(family):
    life = np.round(2 * np.random.default_rng(1).weibull(1.2, 300))
    fit = th.fit(life, family, resolution=1)
    law = fit.distribution().to_scipy()
    assert life.min() == 0 and fit.n == 300
    assert fit.loglik == pytest.approx(np.log(law.cdf(life + 0.5) - law.cdf(life - 0.5)).sum())
    assert_agree(fit, th.fit(life - 0.5, family, upper=life + 0.5))


@pytest.mark.parametrize(
    "arguments",
    [{"by": "g"}, {"weights": "size"}, {"truncate": (None, 40)}, {"formula": "low ~ x"}, {"by": "g", **SAMPLING}],
)
def test_resolution_combines(table, arguments):
    half = table["failed"] * np.where(table["g"] == "a", 0.5, 1.0)
    ends = table.assign(low=table["hours"] - half, high=np.where(half, table["hours"] + half, np.inf))
    recorded = table.assign(low=table["hours"], step=np.where(table["g"] == "a", 1, 2))
    assert_agree(
        th.fit(recorded, "weibull", y="low", event="failed", resolution="step", **arguments),
        th.fit(ends, "weibull", y="low", upper="high", **arguments),
    )


def test_samples_drawn_from_a_rounded_fit_are_rounded_alike():
    fit = th.fit(np.round(np.random.default_rng(2).normal(7.4, 0.1, 200), 1) + 0.03, resolution=0.1)
    (batch,) = replicas(fit.problem, fit.estimates, 0, 50, np.random.default_rng(0), "A test")
    rows = batch.sample.rows
    assert rows["upper"] - rows["x"] == pytest.approx(0.1)
    steps = (rows["x"] + 0.05 - 0.03) / 0.1
    assert steps == pytest.approx(steps.round())
    assert np.std(rows["x"]) == pytest.approx(np.hypot(fit.params["sd"], 0.1 / 12**0.5), 0.02)
    assert len(batch.sample.parts[0].rows) < 50 * 12  # ties are merged in every group


def test_intervals_of_rounded_values_cover():
    x = np.round(np.random.default_rng(3).normal(0.3, 1, (400, 25)))
    fits = th.fit({"x": x.ravel(), "g": np.repeat(np.arange(400), 25)}, y="x", by="g", resolution=1)
    for name, truth in (("mean", 0.3), ("sd", 1)):
        low, high = fits.interval(name)
        assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.95, abs=0.033)


# Events, ends and outcomes


@pytest.mark.parametrize("event", ["state == 'F'", "state != 'S'", "`failed` > 0", "(state == 'F') & (x >= 0)"])
def test_an_event_may_be_a_comparison(table, event):
    expected = th.fit(table, "weibull", y="exact", event="failed")
    fit = th.fit(table, "weibull", y="exact", event=event)
    assert_agree(fit, expected)
    assert_agree(th.fit(table[:25], "weibull", y="exact", event=event).update(table[25:]), expected)
    assert th.cross_entropy(table, fit) == pytest.approx(-fit.loglik / 40)


def test_the_columns_of_a_comparison_are_taken(table):
    fit = th.fit(table[["exact", "state"]], "weibull", event="state == 'F'")
    assert_agree(fit, th.fit(table, "weibull", y="exact", event="failed"))
    dotted = th.fit(table[["exact", "state", "x"]], "weibull", formula="exact ~ .", event="state == 'F'")
    assert_agree(dotted, th.fit(table, "weibull", formula="exact ~ x", event="failed"))


def test_a_blank_state_is_missing_and_not_censored(table):
    gapped = table.assign(state=table["state"].mask(table.index < 3))
    with pytest.raises(th.DataError, match="row 0: the value is missing"):
        th.fit(gapped, "weibull", y="exact", event="state == 'F'")
    fit = th.fit(gapped, "weibull", y="exact", event="state == 'F'", missing="drop")
    assert fit.dropped == 3
    assert fit.params == pytest.approx(th.fit(table[3:], "weibull", y="exact", event="failed").params)


@pytest.mark.parametrize("arguments", [{"y": "low"}, {"formula": "low ~ 1"}])
def test_a_blank_end_is_open(arguments):
    blank = {"low": [None, 1, 2, 2.5, 4, None], "high": [1, 3, 2, 5, None, None]}
    written = {"low": [-np.inf, 1, 2, 2.5, 4], "high": [1, 3, 2, 5, np.inf]}
    fit = th.fit(blank, "weibull", upper="high", missing="drop", **arguments)
    assert (fit.n, fit.dropped) == (5, 1)
    assert fit.params == pytest.approx(th.fit(written, "weibull", upper="high", **arguments).params)
    with pytest.raises(th.DataError, match="row 5: the value is missing"):
        th.fit(blank, "weibull", upper="high", **arguments)


@pytest.mark.parametrize("words", [("No", "Yes"), ("n", "Y"), ("FALSE", "TRUE"), (False, True)])
def test_yes_counts_as_one(table, words):
    worded = table.assign(answer=np.array(words, object)[table["failed"]])
    assert th.fit(worded, "bernoulli", y="answer").params["p"] == pytest.approx(table["failed"].mean())
    expected = th.fit(table, "bernoulli", formula="failed ~ x")
    assert_agree(th.fit(worded, "bernoulli", formula="answer ~ x", missing="drop"), expected)
    assert_agree(th.fit(table, "bernoulli", formula="(state == 'F') ~ x"), expected)


def test_limits_in_cells_are_censored_rows(table):
    is_low = table["lead"] == "<3"
    high = table["lead"].str.lstrip("<").astype(float)
    expected = th.fit(high.mask(is_low, -np.inf), "lognormal", upper=high)
    ordered = table.iloc[np.argsort(is_low.to_numpy(), kind="stable")]
    numbers = ordered[:20].astype({"lead": float})
    for fit in (
        th.fit(table["lead"].tolist(), "lognormal"),
        th.fit(table, "lognormal", y=table["lead"]),
        th.fit(table[:20], "lognormal", y="lead").update(table[20:]),
        th.fit(numbers, "lognormal", y="lead").update(ordered[20:]),
    ):
        assert_agree(fit, expected)
    assert th.fit(table, "lognormal", formula="lead ~ 1", missing="drop").loglik == pytest.approx(expected.loglik)
    ranked = th.compare(table["lead"], ["logistic", "normal"])
    assert ranked["normal"].loglik == pytest.approx(th.fit(table["lead"]).loglik)


def test_a_strict_limit_on_a_count_excludes_it():
    fit = th.fit(["<2", "3", ">4", "2"], "poisson")
    law = stats.poisson(fit.params["mean"])
    assert fit.loglik == pytest.approx(law.logcdf(1) + law.logpmf(3) + law.logsf(4) + law.logpmf(2))


@pytest.mark.parametrize(
    ("family", "arguments", "words"),
    [
        ("normal", {"y": "y", "weights": "share", "cov": "robust"}, "need a weighting"),
        ("normal", {"y": "y", "weighting": "sampling"}, "without weights"),
        ("normal", {"y": "y", "weights": "share", "weighting": "survey"}, "Unknown value of weighting"),
        ("normal", {"y": "y", "debias": True, **SAMPLING}, "debias has no meaning"),
        ("normal", {"y": "y", "prior": {"mean": "normal(0, 1)"}, **SAMPLING}, "prior has no meaning"),
        ("poisson", {"y": "count", **PRECISION}, "no dispersion"),
        ("poisson", {"y": "count", "resolution": 5}, "resolution is for measurements"),
        ("normal", {"y": "y", "resolution": 1, "debias": True}, "not available with resolution"),
        ("normal", {"y": "y", "resolution": 0}, "for a resolution"),
        ("normal", {"formula": "log(cost) ~ x", "resolution": 1}, "resolution could be on the scale"),
        ("gamma", {"y": "y", "resolution": 0.01, "truncate": (2, None)}, "Column 'y'"),
        ("weibull", {"y": "exact", "event": "state"}, "event=\"state == '"),
        ("weibull", {"y": "exact", "event": "state != 's'"}, "has the label 'S'"),
        ("weibull", {"y": "exact", "event": "failed == '1'"}, "holds numbers"),
        ("weibull", {"y": "exact", "event": "__import__('os') == 1"}, "Unknown"),
        ("bernoulli", {"y": "state"}, "which label counts as 1"),
        ("logistic", {"formula": "failed ~ x"}, "bernoulli"),
        ("logistic", {"formula": "answer ~ x"}, "bernoulli"),
        ("von_mises", {"y": "share"}, "degrees"),
        ("normal", {"y": np.arange(40.0)}, "formula"),
        ("multivariate_normal", {"y": ["x", "y"], "fixed": {"mean": np.eye(2)}}, "one vector"),
    ],
)
def test_refusals_name_their_cause(table, family, arguments, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(table, family, **arguments)


def test_a_response_made_from_the_data_is_no_regression(table):
    assert th.fit(table, y=np.log(table["cost"])).n == th.fit(table, y=table["cost"].to_numpy()).n == 40


# Other sources

CALLS = {
    "precision": ("normal", {"y": "y", "by": "g", **PRECISION}),
    "precision line": ("normal", {"formula": "y ~ x", **PRECISION}),
    "precision gamma": ("gamma", {"y": "cost", **PRECISION}),
    "sampling": ("normal", {"y": "y", "by": "g", **SAMPLING}),
    "sampling counts": ("poisson", {"y": "count", **SAMPLING}),
    "sampling line": ("poisson", {"formula": "count ~ x", **SAMPLING}),
    "rounded": ("weibull", {"y": "life", "by": "g", "resolution": 1}),
    "rounded events": ("weibull", {"y": "hours", "event": "state == 'F'", "resolution": 1}),
    "words": ("weibull", {"formula": "exact ~ x", "event": "state == 'F'"}),
    "yes": ("bernoulli", {"y": "answer"}),
    "limits": ("lognormal", {"y": "lead"}),
}
UPDATED_FROM_A_FILE = ("precision", "rounded", "rounded events", "yes", "limits")


@pytest.mark.parametrize("case", CALLS)
def test_blocks_agree_with_memory(case, tmp_path, monkeypatch):
    monkeypatch.setattr(posing, "MOST_CELLS", 100)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 256)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 400)
    (family, arguments), frame, path = CALLS[case], study(1200), tmp_path / "rows.parquet"
    frame[:900].to_parquet(path, row_group_size=300)
    fit = th.fit(path, family, **arguments)
    assert not fit.problem.sample.source.is_in_memory
    assert_agree(fit, th.fit(frame[:900], family, **arguments))
    assert_agree(fit.update(frame[900:]), th.fit(frame, family, **arguments))


@pytest.mark.parametrize("case", CALLS)
def test_a_saved_fit_keeps_what_its_rows_mean(table, case, tmp_path):
    (family, arguments), path = CALLS[case], tmp_path / "fit.json"
    fit = th.fit(table[:30], family, **arguments)
    fit.save(path)
    loaded = th.load(path)
    assert_agree(loaded, fit)
    assert loaded.distribution(table).variance() == pytest.approx(fit.distribution(table).variance())
    assert family in str(loaded)
    if case in UPDATED_FROM_A_FILE:
        assert_agree(loaded.update(table[30:]), th.fit(table, family, **arguments))
    else:
        with pytest.raises(th.DataError, match="old and new rows together"):
            loaded.update(table[30:])


def test_dask_columns_are_not_paired_against_their_index(table):
    frame, shuffled = dd.from_pandas(table[["y"]], 2), table["share"].sort_values()
    assert_agree(th.fit(frame, weights=table["share"]), th.fit(table, y="y", weights="share"))
    for weights in (shuffled, dd.from_pandas(shuffled, 2, sort=False)):
        with pytest.raises(th.DataError, match="index in"):
            th.fit(frame, weights=weights)
    with pytest.raises(th.DataError, match="formula"):
        th.fit(frame, y=dd.from_pandas(table["x"], 2))
