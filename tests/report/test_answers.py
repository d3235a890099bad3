"""A report's sentences, and a regression's answers and plots at a condition."""

import html
import io
import itertools
import math
import re

import numpy as np
import pytest

import thetahat as th
from thetahat.report import fits, sentences
from thetahat.report.html import report
from thetahat.report.tables import IntervalOptions

CELSIUS = np.repeat([85, 105, 125], 12)
HOURS = th.weibull(2, np.exp(13 - 0.05 * CELSIUS)).sample(seed=0)
NOISE = np.random.default_rng(1).normal(size=(36, 2))
TEST = {"celsius": CELSIUS, "hours": HOURS.clip(max=5000), "failed": HOURS < 5000, "x": NOISE[:, 0]}
TEST |= {"y": 2 * NOISE[:, 0] + NOISE[:, 1], "g": np.tile(["<i>", "b"], 18)}
USE = {"celsius": 60}


@pytest.fixture(scope="module")
def life():
    return th.fit(TEST, "weibull", formula="hours ~ celsius", event="failed")


@pytest.fixture
def opening(monkeypatch):
    """Gives a report's paragraphs before its first heading, without the time that its plots take."""
    monkeypatch.setattr("thetahat.report.html._picture", lambda *_: "")

    def read(result, *args, **options):
        page = report(result, *args, **options)
        assert "<i>" not in page
        return [*map(html.unescape, re.findall("<p>(.*?)</p>", page.partition("<h2>")[0]))]

    return read


def numbers(sentence):
    return [float(each.replace(",", "")) for each in re.findall(r"-?\d[\d,]*(?:\.\d+)?", sentence)]


def line(axes, label):
    return next(each for each in axes.lines if each.get_label().startswith(label)).get_data()


def test_a_report_opens_with_the_answer(life, opening):
    answer, effect, caution = opening(life, [0.1], at=USE, interval_options=IntervalOptions(0.95, "lower"))
    assert re.fullmatch(r"At celsius = 60, 10% fail by \S+ hours, and with 95% confidence not before \S+", answer)
    *_, estimate, _, bound = numbers(answer)
    exact = life.interval(lambda d: d.quantile(0.1), side="lower", rows=USE).low[0]
    assert estimate == pytest.approx(life.quantile(0.1, USE)[0], rel=0.02)
    assert 0.95 * exact < bound <= exact

    assert effect.startswith("For each unit more of celsius, life is lower by")
    high, low = -100 * np.expm1(life.interval("scale:celsius"))
    assert numbers(effect)[2:] == pytest.approx([low, high], abs=0.1)
    assert caution.startswith("The data has celsius from 85 to 125. The answer at 60")


@pytest.mark.parametrize(
    ("arguments", "at", "start"),
    [
        ({"family": "gumbel", "y": "y"}, None, "The level that y exceeds once in 100 observations"),
        ({"family": "gamma", "y": "hours"}, None, "In 50% of cases hours is no more than"),
        ({"family": "bernoulli", "y": "failed"}, None, "The chance of failed is"),
        ({"family": "weibull", "y": "hours", "by": "g"}, None, "For g = <i>, 10% fail by"),
        ({"formula": "y ~ x"}, None, "For each unit more of x, the mean of y is higher by"),
        ({"formula": "y ~ x + I(x**2)"}, None, "The model lets y depend on x."),
        ({"formula": "y ~ x * g"}, None, "The model lets y depend on"),
        ({"formula": "I(y**2) ~ s(x)"}, None, "The model draws a curve for s(x) in the mean."),
        ({"formula": "log(hours) ~ (1 | celsius)"}, None, "The 3 levels of celsius may differ"),
        ({"family": "categorical", "formula": "g ~ x"}, {"x": 0}, "At x = 0, the chance that g is <i> is"),
        ({"family": "multivariate_normal", "y": ["x", "y"]}, None, "Of the 2 columns, x and y are the most"),
    ],
)
def test_each_kind_of_model_has_its_own_words(opening, arguments, at, start):
    assert opening(th.fit(TEST, **arguments), at=at)[0].startswith(start)


def test_return_levels_are_in_years(opening):
    fit = th.fit({"rain": th.exponential(5).sample(900, seed=0)}, "generalized_pareto", threshold=10)
    assert "once in 1,000 observations" in opening(fit)[0]
    (answer,) = opening(fit, [1 - 1 / (50 * 365)], per_year=365)
    assert answer.startswith("The level that rain exceeds once in 50 years")
    assert numbers(answer)[1] == pytest.approx(fit.return_level(50, per_year=365), rel=0.02)


def test_a_doubt_comes_before_the_methods(opening):
    fit = th.fit(np.linspace(0, 1, 12), "student_t")
    assert f"boundary: {fit.message}" in opening(fit)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((3141.6, 1400), "3,100"),
        ((1799, 1400, math.floor), "1,700"),
        ((0.3, 1, math.floor), "0.3"),
        ((1_000_000.26, 0.5), "1,000,000.3"),
        ((-2.51e-9, 1e-9, math.ceil), "-2.5e-09"),
    ],
)
def test_rounding(arguments, text):
    assert sentences.rounded(*arguments) == text


def test_a_far_end_has_few_digits_and_an_open_one_is_explained():
    assert fits.end(724144.827, 0.9, 3.0) == "724145"
    assert fits.end(1e6 + 0.0196, 0.01, 1e6) == "1000000.0196"
    assert fits.OPEN_END in th.fit(np.linspace(0, 1, 12), "student_t").page().notes
    assert fits.OPEN_END not in th.fit([1.0, 2.0, 4.0]).page().notes


def test_a_pooled_prior_is_rounded():
    posterior = th.posterior(TEST, "multivariate_normal", y=["x", "y"], by="celsius", prior="pooled")
    assert "normal_inverse_wishart(mean=[" in str(posterior)
    assert not re.search(r"\d{10}", str(posterior))


def test_refusals(life):
    with pytest.raises(th.DataError, match="Say where they are wanted"):
        report(life, [0.1])
    with pytest.raises(th.DataError, match="'x', which is not a covariate"):
        life.plot(at=USE | {"x": 1})
    with pytest.raises(th.DataError, match="at must give a value for each covariate"):
        th.fit(TEST, formula="y ~ x + g").plot(at={"x": 1})
    with pytest.raises(th.DataError, match="no meaning without a formula"):
        th.fit(HOURS).plot(at=USE)


def test_stress_levels_and_the_condition_share_one_paper(life):
    (axes,) = life.plot("weibull", at=USE).axes
    for celsius in (60, 85, 105, 125):
        x, y = line(axes, f"celsius = {celsius}: shape")
        scale = np.exp(life.params["scale:Intercept"] + celsius * life.params["scale:celsius"])
        assert y == pytest.approx(life.params["shape"] * np.log(x / scale))
    assert [each.get_xdata().tolist() for each in axes.lines if each.get_gid() == "censored"] == [[5000]]


def test_groups_share_one_paper():
    groups = th.fit(TEST, "weibull", y="hours", event="failed", by="celsius")
    (axes,) = groups.plot("weibull").axes
    for celsius, fit in groups.items():
        x, y = line(axes, f"celsius = {celsius}")
        assert y == pytest.approx(fit.params["shape"] * np.log(x / fit.params["scale"]))


def test_return_levels_at_a_condition_have_the_rows_carried_there():
    fit = th.fit(TEST, "gumbel", formula="y ~ x")
    (axes,) = fit.plot("return_levels", at={"x": 3}).axes
    periods, levels = line(axes, "gumbel")
    assert levels == pytest.approx(fit.quantile(1 - 1 / periods, {"x": 3})[0])
    shifted = TEST["y"] + fit.params["loc:x"] * (3 - TEST["x"])
    assert line(axes, "data")[1][-10:] == pytest.approx(np.sort(shifted)[-10:])


def test_legends_and_ticks_hide_nothing():
    fit = th.fit(TEST | {"x": 1e7 + 1e6 * TEST["x"]}, "weibull", formula="hours ~ x", event="failed")
    figure = fit.plot(at={"x": 1.5e7})
    figure.savefig(io.BytesIO(), format="raw")
    assert figure.axes[0].get_yscale() == "log"
    for axes in figure.axes:
        assert not axes.get_legend().get_window_extent().overlaps(axes.bbox)
        boxes = [label.get_window_extent() for label in axes.get_xticklabels() if label.get_text()]
        assert len(boxes) > 1
        assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


@pytest.mark.parametrize(("term", "words"), [("g", "g is b rather than <i>"), ("C(celsius)", "105 rather than 85")])
def test_a_factors_effect_names_its_baseline(opening, term, words):
    assert words in " ".join(opening(th.fit(TEST, formula=f"y ~ {term}")))
