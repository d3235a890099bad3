"""Results of many columns print as a short summary, without working out their table."""

import numpy as np
import pytest

import thetahat as th
from thetahat.report import tables

X = np.random.default_rng(0).normal(size=(300, 40))
X[:, 31] += 3 * X[:, 7]


@pytest.fixture(autouse=True)
def _no_table(monkeypatch):
    monkeypatch.delattr(tables, "flattened")


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_a_line_for_each_of_the_first_columns(verb):
    result = verb(X, "multivariate_normal")
    text = str(result)
    low, high = result.interval("mean")
    assert text.splitlines()[4].split()[:4] == ["0", f"{X[:, 0].mean():.6g}", f"{low[0]:.4g}", f"{high[0]:.4g}"]
    assert f"Strongest correlations: {np.corrcoef(X.T)[7, 31]:.2f} (7, 31)" in text
    assert "28 more columns" in text
    assert len(text.splitlines()) < 25


@pytest.mark.parametrize("verb", [th.fit, th.posterior])
def test_a_line_for_each_group(verb):
    lines = str(verb(X, "multivariate_normal", by=np.arange(300) // 150)).splitlines()
    assert lines[4].split()[:4] == ["0", "converged", "150", f"{X[:150, 0].mean():.6g}"]


def test_it_does_not_wait_for_the_information_of_a_wide_t():
    fit = th.fit(X, "multivariate_t", fixed={"df": 5})
    assert "low" not in str(fit)
    assert "_errors" not in vars(fit.estimates.se)


@pytest.mark.parametrize(("verb", "options"), [(th.fit, {}), (th.posterior, {}), (th.fit, {"structure": "factor(1)"})])
def test_a_line_for_each_of_the_first_responses(verb, options):
    rows = {f"c{place}": column for place, column in enumerate(X.T)}
    lines = str(verb(rows, "multivariate_normal", formula=" + ".join([*rows][1:]) + " ~ c0", **options)).splitlines()
    slope, intercept = np.polyfit(X[:, 0], X[:, 1], 1)
    assert ["c1", f"{intercept:.4g}", f"{slope:.4g}"] in [line.split()[:3] for line in lines]
    assert len(lines) < 30
