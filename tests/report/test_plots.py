import io

import matplotlib
import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th

rng = np.random.default_rng(0)
T, STOP, X = rng.gamma(3, 2, 80), rng.uniform(2, 16, 80), rng.uniform(0, 5, 80)
COUNTS = rng.poisson(3, 80)
TABLE = {"y": 1 + 2 * X + rng.normal(size=80), "x": X, "t": T, "g": np.repeat(["a", "b"], 40)}


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_data()


def panel(result, kind, **options):
    return result.plot(kind, **options).axes[0]


def band(axes, along=0):
    """The distinct positions of the first band, and its two ends at each."""
    corners = axes.collections[0].get_paths()[0].vertices
    at = np.unique(corners[:, along])
    return at, *(np.array([end(corners[corners[:, along] == each, 1 - along]) for each in at]) for end in (min, max))


def bars(axes):
    return np.array([(bar.get_x(), bar.get_width(), bar.get_height()) for bar in axes.patches]).T


def jumps(axes, label):
    """Where an empirical curve has just risen, and to what."""
    return (values[1:-1:2] for values in line(axes, label))


def test_density_over_a_histogram():
    fit = th.fit(T, "gamma")
    axes = panel(fit, "density")
    (x, y), (left, width, height) = line(axes, "gamma"), bars(axes)
    assert y == pytest.approx(fit.distribution().to_scipy().pdf(x))
    assert height == pytest.approx(np.histogram(T, len(left), density=True)[0])
    assert height @ width == pytest.approx(1)


def test_a_skewed_density_is_per_decade():
    fit = th.fit(np.exp(3 * rng.normal(size=300)), "lognormal")
    x, y = line(panel(fit, "density"), "lognormal")
    assert y == pytest.approx(stats.norm(*np.array([*fit.params.values()]) / np.log(10)).pdf(np.log10(x)))


def test_rows_beyond_the_axis_are_counted_and_named():
    axes = panel(th.fit([*np.linspace(-1, 1, 99), 1e6], "cauchy"), "density")
    _, width, height = bars(axes)
    assert height @ width == pytest.approx(0.99)
    assert "data (1% lie beyond the axis)" in axes.get_legend_handles_labels()[1]


def test_rounded_data_makes_no_comb():
    height = bars(panel(th.fit(np.repeat(np.arange(24) / 10, 200)), "density"))[2]
    assert height == pytest.approx(height[0])


def test_truncated_counts():
    kept = COUNTS[COUNTS >= 2]
    fit = th.fit(kept, "poisson", truncate=(2, None))
    axes, model = panel(fit, "density"), stats.poisson(fit.params["mean"])
    x, y = line(axes, "poisson")
    assert y == pytest.approx(model.pmf(x) / model.sf(1))
    assert bars(axes)[2] == pytest.approx(np.bincount(kept)[2:] / len(kept))


def test_rows_with_their_own_exposure_are_averaged():
    fit = th.fit(COUNTS, "poisson", exposure=STOP)
    x, y = line(panel(fit, "density"), "poisson")
    assert y == pytest.approx(stats.poisson(fit.params["mean"] * STOP).pmf(x[:, None]).mean(axis=1))


@pytest.mark.parametrize(
    ("family", "values", "kind"), [("gamma", T, "cdf"), ("gamma", T, "qq"), ("poisson", COUNTS, "qq")]
)
def test_weights_are_repeats(family, values, kind):
    weighted, repeated = th.fit(values, family, weights=COUNTS), th.fit(np.repeat(values, COUNTS), family)
    assert np.array(line(panel(weighted, kind), "data")) == pytest.approx(np.array(line(panel(repeated, kind), "data")))


@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_kaplan_meier_and_its_band():
    seen, event = np.minimum(T, STOP).round(1), T < STOP
    fit, expected = th.fit(seen, "gamma", event=event), stats.ecdf(stats.CensoredData.right_censored(seen, ~event))
    x, y = jumps(panel(fit, "cdf"), "Kaplan-Meier")
    assert x == pytest.approx(np.unique(seen[event]))
    assert y == pytest.approx(expected.cdf.evaluate(x))
    # Amid the data the band has Greenwood's width.
    _, low, high = (fit.distribution().cdf(each[len(x) // 2]) for each in band(panel(fit, "qq")))
    ends = expected.cdf.confidence_interval()
    assert high - low == pytest.approx(ends.high.evaluate(x[len(x) // 2]) - ends.low.evaluate(x[len(x) // 2]), rel=0.05)


@pytest.mark.parametrize("how", ["entry", "ceiling", "window", "inspections", "status", "counts"])
def test_the_empirical_curve_and_the_model_describe_the_same_thing(how):
    t, u = th.gamma(3, 2).sample(3000, seed=0), np.random.default_rng(5).uniform(0, 14, 3000).round(1)
    low, k = np.floor((t - u) / 3) * 3 + u, th.poisson(6).sample(3000, seed=0)
    values, family, more = {
        "entry": (t[t > u / 2 + 2], "gamma", {"truncate": (u[t > u / 2 + 2] / 2 + 2, None)}),
        "ceiling": (t[t < u + 3], "gamma", {"truncate": (None, u[t < u + 3] + 3)}),
        "window": (t[(t > 3) & (t < 8)], "gamma", {"truncate": (3, 8)}),
        "inspections": (low.clip(0), "gamma", {"upper": low + 3}),
        "status": (np.where(t < u, 0, u), "gamma", {"upper": np.where(t < u, u, np.inf)}),
        "counts": (k // 2 * 2, "poisson", {"upper": k // 2 * 2 + 1}),
    }[how]
    axes = panel(th.fit(values, family, **more), "cdf")
    x, y = jumps(axes, axes.lines[0].get_label())
    noise = 0.1 if how in ("status", "inspections") else 0.04  # intervals that overlap give an error like n^(−1/3)
    assert y == pytest.approx(np.interp(x, *line(axes, family)), abs=noise)


def test_turnbull_of_single_inspections_is_the_isotonic_regression():
    order = np.argsort(STOP)
    fit = th.fit(np.where(T < STOP, 0, STOP), "gamma", upper=np.where(T < STOP, STOP, np.inf))
    x, y = jumps(panel(fit, "cdf"), "Turnbull")
    expected = optimize.isotonic_regression((T < STOP)[order]).x
    assert y == pytest.approx(expected[np.searchsorted(STOP[order], x)], abs=2e-3)


def test_qq_band_is_that_of_order_statistics():
    fit, rank = th.fit(T, "gamma"), np.arange(1, 81)
    axes, model = panel(fit, "qq", level=0.9), fit.distribution().to_scipy()
    assert np.array(line(axes, "data")) == pytest.approx(np.array([model.ppf((rank - 0.5) / 80), np.sort(T)]))
    assert model.cdf(band(axes)[2]) == pytest.approx(stats.beta(rank, 81 - rank).ppf(0.95))


def test_many_rows_are_thinned_but_keep_their_extremes():
    values = rng.normal(size=200_000)
    shown = line(panel(th.fit(values), "qq"), "data")[1]
    assert len(shown) < 1000
    assert shown[-10:] == pytest.approx(np.sort(values)[-10:])


def test_return_levels():
    fit = th.fit(T, "gumbel")
    axes = panel(fit, "return_levels", longest=500)
    (periods, levels), (_, low, high) = line(axes, "gumbel"), band(axes)
    assert levels == pytest.approx(fit.quantile(1 - 1 / periods))
    assert (low[-1], high[-1]) == pytest.approx(fit.interval(lambda d: d.quantile(0.998)), rel=1e-4)
    assert np.array(line(axes, "data"))[:, -1] == pytest.approx([160, T.max()])


def test_a_weibull_is_straight_on_its_paper():
    fit = th.fit(np.minimum(T, STOP), "weibull", event=T < STOP)
    axes = panel(fit, "weibull")
    x, y = line(axes, "weibull: shape {shape:.3g}, scale {scale:.3g}".format(**fit.params))
    assert y == pytest.approx(fit.params["shape"] * np.log(x / fit.params["scale"]))
    assert band(axes, along=1)[1][0] == pytest.approx(fit.interval(lambda d: d.quantile(0.005)).low, rel=1e-3)


def test_profile_is_the_likelihood_with_the_parameter_fixed():
    fit = th.fit(T[:20], "gamma")
    x, y = (values[::17] for values in panel(fit, "profile", of="shape").lines[0].get_data())
    assert y == pytest.approx([th.fit(T[:20], "gamma", fixed={"shape": at}).loglik - fit.loglik for at in x], abs=0.01)


def test_regression_curve_and_residuals():
    fit = th.fit(TABLE, formula="y ~ x")
    axes = panel(fit, "curve")
    x, y = line(axes, "normal")
    assert y == pytest.approx(np.polyval(np.polyfit(X, TABLE["y"], 1), x))
    assert band(axes)[2] == pytest.approx(fit.predict({"x": x}).quantile(0.975))
    assert np.array(panel(fit, "residuals", x="t").lines[-1].get_data()) == pytest.approx(
        np.array([T, fit.residuals()])
    )


def test_a_fit_that_cannot_predict_says_what_its_band_leaves_out(monkeypatch):
    def refuse(*_):
        raise th.DataError("The posterior is improper.")

    monkeypatch.setattr(th.Fit, "predict", refuse)
    fit = th.fit(TABLE, formula="y ~ x")
    axes = panel(fit, "curve")
    x, low, _ = band(axes)
    assert low == pytest.approx(fit.quantile(0.025, {"x": x}))
    assert axes.collections[0].get_label().endswith("estimates taken as exact")


@pytest.mark.parametrize("family", ["multivariate_normal", "multivariate_t"])
def test_ellipses_hold_their_share(family):
    fit = th.fit(TABLE, family, y=["t", "x"])
    assert fit.distribution().pvalue(np.transpose(line(panel(fit, "ellipses"), "95% of rows"))) == pytest.approx(0.05)


def test_groups_and_labels():
    for result, name in ((th.fit(TABLE, "gamma", y="t", by="g"), "shape"), (th.fit(COUNTS, "categorical"), "p")):
        axes = panel(result, None)
        assert axes.lines[0].get_xdata() == pytest.approx(result.params[name])
        assert pytest.approx(np.array(result.interval(name))) == np.array(axes.collections[0].get_segments())[..., 0].T
    shown = line(panel(th.fit(TABLE, "gamma", y="t", by="g"), "qq", groups="b"), "data")[1]
    assert shown == pytest.approx(np.sort(T[40:]))


def test_comparison_overlays_the_families():
    comparison = th.compare(T, ["gamma", "lognormal"])
    for name in comparison.ranking:
        x, y = line(panel(comparison, "tail"), name)
        assert y == pytest.approx(comparison[name].distribution().sf(x))


def test_prior_against_posterior():
    axes = panel(th.posterior(COUNTS, "poisson", prior={"mean": th.gamma(2, 1)}), "prior")
    (x, y), (left, width, height) = axes.lines[0].get_data(), bars(axes)
    assert y == pytest.approx(stats.gamma(2).pdf(x))
    assert height == pytest.approx(stats.gamma(2 + COUNTS.sum(), scale=1 / 81).pdf(left + width / 2), abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "titles"),
    [
        ({"family": "gev", "y": "t"}, ["Density", "Q-Q", "Return levels"]),
        ({"family": "weibull", "y": "t", "event": T < STOP}, ["Distribution function", "Q-Q", "Weibull paper"]),
        ({"family": "poisson", "y": "count"}, ["Probabilities", "Distribution function"]),
        ({"formula": "y ~ x * g"}, ["Fitted median", "Residuals", "Q-Q of residuals"]),
        ({"formula": "y ~ x + t"}, ["Residuals", "Q-Q of residuals"]),
        ({"family": "multivariate_normal", "y": ["x", "y"]}, ["Ellipses", "Q-Q of distances"]),
    ],
)
def test_the_usual_panels(arguments, titles):
    assert [axes.get_title("left") for axes in th.fit(TABLE | {"count": COUNTS}, **arguments).plot().axes] == titles


def test_refusals():
    values = T.copy()
    fit = th.fit(values, "gamma", event=T < STOP)
    with pytest.raises(th.DataError, match=r"no 'density' plot.*: cdf, tail, qq, return_levels, weibull, profile"):
        fit.plot("density")
    with pytest.raises(th.DataError, match="option bins has no meaning"):
        fit.plot(bins=3)
    with pytest.raises(th.DataError, match="Did you mean 'shape'"):
        fit.plot("profile", of="shap")
    with pytest.warns(th.FitWarning), pytest.raises(th.DataError, match="nothing to draw"):
        th.fit([1.0, 1.0]).plot()
    fit = th.fit(values, "gamma")
    values[0] += 1
    with pytest.raises(th.DataError, match="has changed"):
        fit.plot()


def test_names_stay_text():
    name, labels = r"$\nonsense{$ <b> 温度", np.repeat(["$a^$", "b"], 40)
    figure = th.fit({name: T, "x": X, "_g": labels}, formula="~ x + _g", y=name).plot("curve")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := io.StringIO(), format="svg")
    assert r">$\nonsense{$ &lt;b&gt; 温度<" in buffer.getvalue()
    assert "_g = $a^$<" in buffer.getvalue()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None  # pyplot does not hold it


def test_study():
    study = th.study(th.exponential(2), [5, 10], 200)
    frame = study.to_frame().query("estimator == 'maximum likelihood'")
    assert study.plot().axes[0].lines[0].get_ydata() == pytest.approx(frame["bias"].to_numpy())
