import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import thetahat as th
from thetahat.report.html import report

NAME = '<script>alert("$x$")</script>'
DATA = {NAME: th.gamma(3, 2).sample(40, seed=0), "g": np.repeat(["<i>", "&amp;"], 20)}


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    "make",
    [
        lambda: th.fit(DATA, "gamma", y=NAME),
        lambda: th.fit(DATA, "gamma", y=NAME, by="g"),
        lambda: th.compare(DATA, ["gamma", "normal"], y=NAME),
        lambda: th.posterior(DATA, "normal", y=NAME),
    ],
)
def test_a_page_has_the_printout_and_a_picture_and_names_stay_text(make):
    result = make()
    parsed, page = Parsed(report(result, [], "<b>.csv")), result.page()
    cells = [cell for grid in page.grids for row in grid.cells() for cell in row if cell]
    assert {"<b>.csv", page.title, page.verdict, *page.notes, *cells} <= set(parsed.texts)
    assert not parsed.tags & {"script", "i", "b", "link"}
    ((kind, _, picture),) = (link.partition(",") for link in parsed.links)
    assert kind == "data:image/svg+xml;base64"
    labels = set(ElementTree.fromstring(base64.b64decode(picture)).itertext())
    assert labels >= ({*DATA["g"]} if isinstance(result, th.Fits) else {NAME})


def test_quantiles_are_shown_and_equal_results_give_equal_pages():
    fit = th.fit(DATA, y=NAME)
    page = report(fit, [0.99], "")
    texts = Parsed(page).texts
    shown = texts[texts.index("quantile(0.99)") + 1 :][:3]
    expected = [fit.quantile(0.99), *fit.interval(lambda d: d.quantile(0.99))]
    assert [*map(float, shown)] == pytest.approx(expected, rel=1e-3)
    assert page == report(fit, [0.99], "")


def test_a_failed_fit_gets_a_page():
    with pytest.warns(th.FitWarning):
        fit = th.fit([2.0, 2.0], "gamma")
    parsed = Parsed(report(fit, [0.5], ""))
    assert f"no_maximum: {fit.message}" in parsed.texts
    assert not parsed.links
