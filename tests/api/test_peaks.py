"""`threshold`: peaks over a threshold, against SciPy and against their own equivalents."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.cli import main
from thetahat.models.streaming import posing
from thetahat.reporting import report

GPD = "generalized_pareto"
VALUES = stats.genpareto(0.15, loc=-3, scale=5).rvs(3000, random_state=0)
TABLE = pd.DataFrame({"x": VALUES, "t": np.linspace(0, 1, 3000), "g": np.arange(3000) % 2})
TABLE["u"] = 10.0 + 2 * TABLE.g


def century(d):
    return d.return_level(100, per_year=365)


@pytest.fixture(scope="module")
def fit():
    return th.fit(VALUES, GPD, threshold=12)


def test_estimates_and_levels_match_scipy(fit):
    excesses = VALUES[VALUES > 12] - 12
    shape, _, scale = stats.genpareto.fit(excesses, floc=0)
    share = len(excesses) / 3000
    assert fit.params == pytest.approx({"shape": shape, "scale": scale, "share": share}, rel=1e-3)
    assert fit.se["share"] == pytest.approx(np.sqrt(share * (1 - share) / 3000))
    tail = stats.genpareto(fit.params["shape"], 12, fit.params["scale"])
    assert fit.return_level([10, 100], 365) == pytest.approx(tail.isf(1 / (share * np.array([3650, 36500]))))
    assert fit.distribution().sf(40) == pytest.approx(share * tail.sf(40))
    assert fit.distribution().given(above=12).mean() == pytest.approx(tail.mean())
    assert "above the threshold 12" in repr(fit)


def test_the_profile_interval_allows_for_the_share(fit):
    excesses, chance = VALUES[VALUES > 12] - 12, 0.03

    def lowest_deviance(level):
        def deviance(point):
            shape, share = point
            scale = (level - 12) / stats.genpareto.isf(chance / share, shape)
            counts = len(excesses) * np.log(share) + (3000 - len(excesses)) * np.log1p(-share)
            return 2 * (fit.loglik - counts - stats.genpareto.logpdf(excesses, shape, scale=scale).sum())

        return optimize.minimize(deviance, [0.1, fit.params["share"]], method="Nelder-Mead").fun

    ends = fit.interval(lambda d: d.quantile(1 - chance), method="profile")
    assert [*map(lowest_deviance, ends)] == pytest.approx([3.841, 3.841], abs=0.01)


@pytest.mark.parametrize("options", [{"y": "x"}, {"y": "x", "debias": True}, {"formula": "x ~ s(t)"}])
def test_units_and_origin_change_nothing(options):
    def answers(unit, origin):
        fit = th.fit(TABLE.assign(x=origin + unit * TABLE.x), GPD, threshold=origin + unit * 12, **options)
        row = {"t": 0.5} if "formula" in options else None
        found = [fit.return_level(100, 365, row), *fit.interval(century, rows=row), century(fit.predict(row))]
        return (np.ravel(found) - origin) / unit

    assert answers(100, -1e5) == pytest.approx(answers(1, 0), rel=2e-3)


def test_many_values_with_few_peaks_do_not_get_walds_interval():
    values = np.concatenate([VALUES, np.zeros(20_000)])
    of_peaks = th.fit(VALUES[VALUES > 12] - 12, GPD).interval("shape")
    assert [*th.fit(values, GPD, threshold=12).interval("shape")] == pytest.approx([*of_peaks], abs=0.005)


def test_a_trend_has_return_levels_at_a_condition():
    trend = th.fit(TABLE, GPD, formula="x ~ t", threshold=12)
    years, levels = trend.plot("return_levels", at={"t": 1}, per_year=365).axes[0].lines[0].get_data()
    assert levels[-1] == pytest.approx(trend.return_level(years[-1], 365, {"t": 1}).item())


def test_a_report_gives_a_return_level_unasked(fit):
    assert "once in 1,000 observations" in report(fit)


def test_nothing_is_claimed_below_the_threshold(fit):
    d = fit.distribution()
    assert np.isnan([d.cdf(5), d.pdf(5), d.mean(), d.quantile([0.5, 0.99])[0]]).all()
    with pytest.raises(th.DataError, match="not above the threshold 12"):
        fit.quantile(0.5)
    with pytest.raises(th.DataError, match="given"):
        d.sample(3)
    with pytest.raises(th.DataError, match="limited_mean depends on the values below"):
        d.limited_mean(30)
    excess = stats.genpareto(fit.params["shape"], scale=fit.params["scale"])
    assert d.given(above=12).limited_mean(30) == pytest.approx(12 + excess.expect(ub=18) + 18 * excess.sf(18))
    with pytest.raises(th.DataError, match="only above its threshold"):
        th.kl(fit, th.normal(0, 1))
    assert th.cross_entropy(VALUES, fit) == pytest.approx(-fit.loglik / 3000)


def test_weights_are_repeats_and_events_censor():
    counts = 1 + np.arange(3000) % 3
    weighted = th.fit(VALUES, GPD, threshold=12, weights=counts)
    assert weighted.params == pytest.approx(th.fit(VALUES.repeat(counts), GPD, threshold=12).params)
    capped, is_seen = np.minimum(VALUES, 30), VALUES < 30
    of_peaks = th.fit(capped[capped > 12] - 12, GPD, event=is_seen[capped > 12])
    assert th.fit(capped, GPD, threshold=12, event=is_seen).params["shape"] == pytest.approx(of_peaks.params["shape"])


def test_each_group_has_its_threshold_and_one_row_is_asked_of_all():
    fits = th.fit(TABLE, GPD, formula="x ~ t", by="g", threshold="u")
    levels, ends, predictive = fits.return_level(100, 365, {"t": 1}), fits.interval(century, rows={"t": 1}), {"t": 1}
    predicted = century(fits.predict(predictive))
    for g in (0, 1):
        own = th.fit(TABLE[TABLE.g == g], GPD, formula="x ~ t", threshold=10 + 2 * g)
        assert levels[g] == pytest.approx(own.return_level(100, 365, {"t": 1}).item(), rel=1e-5)
        assert ends.high[g] == pytest.approx(own.interval(century, rows={"t": 1}).high.item(), rel=1e-3)
        assert predicted[g] == pytest.approx(century(own.predict({"t": 1})).item(), rel=0.05)


@pytest.mark.parametrize("threshold", [12, "u", TABLE.u.to_numpy()], ids=["number", "name", "array"])
def test_saved_and_pickled_fits_keep_their_thresholds(threshold, tmp_path):
    fits = th.fit(TABLE, GPD, y="x", by="g", threshold=threshold)
    fits.save(tmp_path / "fits.json")
    for again in (th.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits))):
        assert again.return_level(100, 365) == pytest.approx(fits.return_level(100, 365))


def test_a_streamed_file_and_the_command_line_agree(fit, tmp_path, monkeypatch, capsys):
    path = str(tmp_path / "rain.csv")
    TABLE.to_csv(path, index=False)
    monkeypatch.setattr(posing, "MOST_CELLS", 100)
    streamed = th.fit(path, GPD, y="x", threshold=12)
    assert not streamed.problem.sample.source.is_in_memory
    assert streamed.return_level(100, 365) == pytest.approx(fit.return_level(100, 365), rel=1e-6)

    flags = ["--family", GPD, "--y", "x", "--threshold", "12", "--years", "100", "--per-year", "365"]
    monkeypatch.setattr(sys, "argv", ["thetahat", "fit", path, *flags, "--output", str(tmp_path / "out.csv")])
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code, capsys.readouterr().err
    assert pd.read_csv(tmp_path / "out.csv").estimate.iloc[-1] == pytest.approx(fit.return_level(100, 365), rel=1e-5)


def test_the_threshold_plot_shows_the_refits(fit):
    shapes, means = (axes.lines[0].get_ydata() for axes in fit.plot("threshold", thresholds=[5, 20]).axes)
    assert shapes == pytest.approx([th.fit(VALUES[u < VALUES] - u, GPD).params["shape"] for u in (5, 20)], abs=1e-5)
    assert means == pytest.approx([VALUES[u < VALUES].mean() - u for u in (5, 20)])
    assert fit.plot(per_year=365).axes[0].get_xlabel() == "return period, in years"


@pytest.mark.parametrize("values", [VALUES[VALUES > 12], np.maximum(VALUES, 0)], ids=["peaks", "with dry days"])
def test_values_that_are_no_excesses_are_pointed_to_threshold(values):
    with pytest.warns(th.FitWarning) as warned:
        th.fit(values, GPD)
    assert "threshold=u" in str(warned[0].message)


def test_a_threshold_above_all_values_says_so():
    with pytest.warns(th.FitWarning, match="No value is above the threshold"):
        th.fit(VALUES, GPD, threshold=1e6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: th.fit(VALUES, "gev", threshold=12), "no meaning for gev"),
        (lambda: th.compare(VALUES, threshold=12), "threshold is for fit"),
        (lambda: th.fit(VALUES, GPD, threshold=12, resolution=0.1), "resolution is not available"),
        (lambda: th.fit(VALUES, GPD, threshold=np.inf), "for a threshold"),
        (lambda: th.fit([1, np.nan, 20], GPD, threshold=12), "missing"),
        (lambda: th.fit([1, 15, 20], GPD, threshold=12, event=[0, 1, 1]), "at least the threshold"),
        (lambda: th.fit(TABLE, GPD, y="x", threshold="u").quantile(0.999), "differs from row to row"),
        (lambda: th.gumbel(0, 1).return_level(0.5), "longer than 1"),
        (lambda: th.gumbel(0, 1).return_level(10, per_year=0), "per_year"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(th.DataError, match=words):
        call()


def test_a_few_peaks_whose_likelihood_has_a_spike_need_no_markov_chain():
    peaks = stats.genpareto(-0.3, scale=2).rvs(10, random_state=10).round(2) + 0.01
    posterior = th.posterior(np.r_[peaks, np.zeros(90)], GPD, threshold=0)
    assert posterior.method == "importance sampling"

    shape, log_scale = np.meshgrid(np.linspace(-2.5, 2, 300), np.linspace(-2, 3, 300))
    log_likelihood = sum(stats.genpareto.logpdf(peak, shape, scale=np.exp(log_scale)) for peak in peaks)
    weights = np.exp(log_likelihood) * stats.norm(0, 0.5).pdf(shape)
    assert posterior.mean["shape"] == pytest.approx(np.average(shape, weights=weights), abs=0.02)


WHOLE = TABLE.assign(x=np.round(VALUES / 2), u=TABLE.u / 2)


def test_a_threshold_on_a_rounded_value_moves_halfway_to_the_next(tmp_path):
    fit = th.fit(WHOLE.x, GPD, threshold=5)
    shape, _, scale = stats.genpareto.fit(WHOLE.x[WHOLE.x > 5] - 5.5, floc=0)
    assert fit.params == pytest.approx({"shape": shape, "scale": scale, "share": np.mean(WHOLE.x > 5)}, rel=1e-2)
    assert "above the threshold 5.5" in str(fit)
    assert "rounded" not in str(th.fit(WHOLE.x, GPD, threshold=5.5))
    assert th.fit(WHOLE.x / 10 + 1, GPD, threshold=1.5).params["shape"] == pytest.approx(fit.params["shape"], abs=1e-5)
    with warnings.catch_warnings(action="ignore", category=th.FitWarning):
        few = th.fit(WHOLE.x[:20], GPD, threshold=5)  # which show no grid
    assert few.update(WHOLE.x[20:]).params == pytest.approx(fit.params, abs=1e-5)

    th.fit(WHOLE, GPD, y="x", threshold="u", by="g").save(tmp_path / "fit.json")
    new = th.load(tmp_path / "fit.json").distribution({"g": [0, 1], "u": [5, 6]})
    assert new.sf([5.5, 6.5]) == pytest.approx((WHOLE.x > WHOLE.u).groupby(WHOLE.g).mean())


def test_a_streamed_file_of_rounded_values_is_fitted_alike(tmp_path, monkeypatch):
    WHOLE.to_csv(tmp_path / "rain.csv", index=False)
    monkeypatch.setattr(posing, "MOST_CELLS", 100)
    streamed = th.fit(tmp_path / "rain.csv", GPD, y="x", threshold=5)
    assert streamed.params == pytest.approx(th.fit(WHOLE.x, GPD, threshold=5.5).params, abs=1e-5)
