"""Random effects against likelihoods that are written out here: dense Gaussians, grids, and Laplace's formula."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import thetahat as th
from thetahat.kernels import threads
from thetahat.models.marginal import integral, laplace, quadrature, rows
from thetahat.models.marginal.elimination import Factor, Pattern
from thetahat.models.streaming import posing, subsample

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


def table(n=240, levels=16, seed=3):
    rng = np.random.default_rng(seed)
    g, h, x, z = rng.integers(levels, size=n), rng.integers(7, size=n), rng.normal(size=n), rng.uniform(size=n)
    eta = 0.4 * x + rng.normal(0, 0.8, levels)[g] + rng.normal(0, 0.5, levels)[g] * x + rng.normal(0, 0.6, 7)[h]
    life, stop = np.exp(eta) * rng.weibull(2, n), rng.uniform(0.5, 6, n)
    columns = {"g": g, "h": h, "x": x, "z": z, "w": rng.integers(1, 4, n), "noise": rng.normal(size=n)}
    columns |= {"y": eta + np.sin(6 * z) + rng.normal(size=n), "count": rng.poisson(np.exp(eta))}
    columns |= {"yes": 1 * (eta > rng.logistic(size=n)), "hours": np.minimum(life, stop), "failed": life < stop}
    return pd.DataFrame(columns | {"entry": np.minimum(life, stop) * rng.uniform(0, 0.5, n), "half": g % 2})


DATA = table()
X = np.column_stack([np.ones(len(DATA)), DATA["x"]])
G, H = (np.equal.outer(DATA[name].to_numpy(), np.unique(DATA[name])) * 1.0 for name in "gh")


def numbers(by_name):
    return np.array(list(by_name.values()))


def derivatives(function, at, steps):
    """Return the gradient and Hessian by central differences."""
    moves = np.diag(steps)
    gradient = np.array([function(at + a) - function(at - a) for a in moves]) / (2 * steps)
    bends = [
        [sum(s * t * function(at + s * a + t * b) for s in (1, -1) for t in (1, -1)) for b in moves] for a in moves
    ]
    return gradient, np.array(bends) / (4 * np.outer(steps, steps))


def assert_maximum(fit, loglik, has_same_errors=True):
    """The fit has this log-likelihood's value, lies within 0.001 errors of its peak, and has its curvature."""
    assert fit.status == "converged"
    values, errors = numbers(fit.params), numbers(fit.se)
    gradient, hessian = derivatives(loglik, values, errors / 200)
    assert fit.loglik == pytest.approx(loglik(values), abs=1e-6)
    assert abs(np.linalg.solve(hessian, gradient) / errors).max() < 1e-3
    if has_same_errors:
        np.testing.assert_allclose(errors, np.sqrt(np.linalg.inv(-hessian).diagonal()), 1e-3)


def slopes_design(intercept, slope, correlation):
    """Return the design of standard normal effects for (x | g)."""
    on_x = G * X[:, 1:] * slope
    return np.hstack([G * intercept + on_x * correlation, on_x * np.sqrt(1 - correlation**2)])


GAUSSIAN = {
    "(1 | g)": lambda sd: G * sd,
    "(x | g)": slopes_design,
    "(x || g)": lambda intercept, slope: slopes_design(intercept, slope, 0),
    "(1 | g) + (1 | h)": lambda g, h: np.hstack([G * g, H * h]),
    "(x | g) + (1 | h)": lambda *sds: np.hstack([slopes_design(*sds[:3]), H * sds[3]]),
}


@pytest.mark.parametrize("terms", GAUSSIAN)
def test_gaussian_maximizes_the_dense_likelihood_and_reml_the_restricted_one(terms):
    def covariance(values):
        design = GAUSSIAN[terms](*values[:-1])
        return design @ design.T + values[-1] ** 2 * np.eye(len(X))

    def loglik(values, basis=None):
        residuals, cov = DATA["y"] - X @ values[:2], covariance(values[2:])
        if basis is not None:
            residuals, cov = residuals @ basis, basis.T @ cov @ basis
        root = np.linalg.cholesky(cov)
        return (
            stats.norm.logpdf(linalg.solve_triangular(root, residuals, lower=True)).sum()
            - np.log(root.diagonal()).sum()
        )

    assert_maximum(th.fit(DATA, formula=f"y ~ x + {terms}"), loglik, has_same_errors=False)

    fit, contrasts = th.fit(DATA, formula=f"y ~ x + {terms}", debias=True), linalg.null_space(X.T)
    values, errors = numbers(fit.params), numbers(fit.se)
    gradient, hessian = derivatives(lambda own: loglik(np.append([0, 0], own), contrasts), values[2:], errors[2:] / 200)
    assert abs(np.linalg.solve(hessian, gradient) / errors[2:]).max() < 1e-3
    np.testing.assert_allclose(errors[2:], np.sqrt(np.linalg.inv(-hessian).diagonal()), 2e-2)
    weighted = np.linalg.solve(covariance(values[2:]), X)
    np.testing.assert_allclose(values[:2], np.linalg.solve(weighted.T @ X, DATA["y"] @ weighted), 1e-6)
    np.testing.assert_allclose(errors[:2], np.sqrt(np.linalg.inv(weighted.T @ X).diagonal()), 1e-4)


def on_grid(log_density, sd):
    """Return the log-likelihood with g's intercepts integrated out by the rectangle rule."""
    nodes = np.linspace(-8, 8, 201)
    by_level = G.T @ log_density(sd * nodes) + stats.norm.logpdf(nodes) + np.log(nodes[1] - nodes[0])
    return special.logsumexp(by_level, axis=1).sum()


def column(name):
    return DATA[[name]].to_numpy()


def logistic(values):
    signs = 2 * column("yes") - 1
    return on_grid(lambda u: column("w") * special.log_expit(signs * (X @ values[:2, None] + u)), values[2])


def exposed_counts(values):
    def log_density(u):
        return stats.poisson.logpmf(column("count"), column("w") * np.exp(X @ values[:2, None] + u))

    return on_grid(log_density, values[2])


def lifetimes(values):
    def log_density(u):
        shape, scale = values[0], np.exp(X @ values[1:3, None] + u)
        at_end, at_entry = (column("hours") / scale) ** shape, (column("entry") / scale) ** shape
        return column("failed") * np.log(shape * at_end / column("hours")) - at_end + at_entry

    return on_grid(log_density, values[3])


def varying_sd(values):
    return on_grid(lambda u: stats.norm.logpdf(column("y"), X @ values[:2, None], np.exp(values[2] + u)), values[3])


@pytest.mark.parametrize(
    ("family", "arguments", "loglik"),
    [
        ("bernoulli", {"formula": "yes ~ x + (1 | g)", "weights": "w"}, logistic),
        ("poisson", {"formula": "count ~ x + (1 | g)", "exposure": "w"}, exposed_counts),
        ("weibull", {"formula": "hours ~ x + (1 | g)", "event": "failed", "truncate": ("entry", None)}, lifetimes),
        ("normal", {"formula": {"mean": "y ~ x", "sd": "~ (1 | g)"}}, varying_sd),
    ],
)
def test_one_effect_is_integrated_accurately(family, arguments, loglik):
    assert_maximum(th.fit(DATA, family, **arguments), loglik)


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | g) + (1 | h)"])
def test_several_effects_maximize_laplaces_approximation(terms):
    counts = DATA["count"].to_numpy()

    def loglik(values):
        design = GAUSSIAN[terms](*values[2:])
        effects = np.zeros(design.shape[1])
        for _ in range(20):
            means = np.exp(X @ values[:2] + design @ effects)
            information = design.T * means @ design + np.eye(len(effects))
            effects += np.linalg.solve(information, (counts - means) @ design - effects).clip(-1, 1)
        return stats.poisson.logpmf(counts, means).sum() - (effects @ effects + np.linalg.slogdet(information)[1]) / 2

    assert_maximum(th.fit(DATA, "poisson", formula=f"count ~ x + {terms}"), loglik)


@pytest.mark.parametrize(
    ("family", "formula", "debias", "expected"),
    [
        (
            "normal",
            "y ~ x + (x | g) + (1 | h)",
            True,
            [-0.162774, 0.381209, 1.24713, 0.368699, 0.372507, 0.289227, 1.26332],
        ),
        ("normal", "y ~ x + (1 | g/h)", False, [-0.118781, 0.378396, 1.25015, 0.123688, 1.32518]),
        ("bernoulli", "yes ~ x + (1 | g)", False, [-0.121608, 0.237668, 0.816156]),
    ],
)
def test_estimates_are_those_of_lme4(family, formula, debias, expected):
    """The numbers are from lme4 1.1.31: lmer, and glmer with nAGQ=25."""
    np.testing.assert_allclose(numbers(th.fit(DATA, family, formula=formula, debias=debias).params), expected, 1e-4)


def test_a_ridge_beside_random_effects_is_one_more_variance_component():
    fit = th.fit(DATA, formula="y ~ x + z + noise + (1 | g)", prior="ridge")
    columns = DATA[["x", "z", "noise"]]
    standardised = ((columns - columns.mean()) / columns.std(ddof=0)).to_numpy()

    def loglik(sds):
        design = np.hstack([G * sds[0], standardised * sds[1]])
        cov = design @ design.T + sds[2] ** 2 * np.eye(len(X))
        weights = np.linalg.solve(cov, X[:, 0])
        return stats.multivariate_normal.logpdf(DATA["y"] - DATA["y"] @ weights / weights.sum(), cov=cov)

    sds = numbers(fit.params)[-3:]
    gradient, hessian = derivatives(loglik, sds, sds / 1000)
    assert fit.estimates.marginal[0].criterion == pytest.approx(loglik(sds), abs=1e-6)
    assert abs(np.linalg.solve(hessian, gradient)).max() < 1e-4


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_a_spread_of_zero_is_a_boundary_with_the_plain_fit(family):
    alike = pd.DataFrame({"y": np.tile([1.0, 2, 4, 7], 6), "g": np.repeat(range(6), 4)})
    fit, plain = th.fit(alike, family, formula="y ~ (1 | g)"), th.fit(alike, family, formula="y ~ 1")
    assert (fit.status, fit.params["mean:sd(Intercept|g)"]) == ("boundary", 0)
    assert "mean:sd(Intercept|g) at 0" in fit.message
    assert fit.loglik == pytest.approx(plain.loglik)
    assert fit.se["mean:Intercept"] == pytest.approx(plain.se["mean:Intercept"], 1e-5)


@pytest.mark.parametrize("terms", ["(1 | g) + (1 | h)", "(x || g)"])
def test_a_vast_spread_does_not_hide_a_small_one(terms):
    large, vast = (
        th.fit(DATA.assign(y=DATA["y"] + size * DATA["g"]), formula=f"y ~ x + {terms}") for size in (1e2, 1e4)
    )
    assert vast.status == "converged"
    np.testing.assert_allclose(numbers(vast.params)[-2:], numbers(large.params)[-2:], 1e-3)
    np.testing.assert_allclose(numbers(vast.se)[-2:], numbers(large.se)[-2:], 1e-2)


@pytest.mark.parametrize("size", [1e2, 1e3])
def test_large_effects_may_be_perfectly_correlated(size):
    fit = th.fit(DATA.assign(y=DATA["noise"] + size * DATA["g"] * (2 + DATA["x"])), formula="y ~ x + (x | g)")
    assert fit.status in ("converged", "boundary")
    assert fit.params["mean:cor(Intercept,x|g)"] == pytest.approx(1, abs=1e-5)
    assert fit.params["mean:sd(x|g)"] == pytest.approx(size * np.arange(16).std(), 1e-3)


@pytest.mark.parametrize("debias", [False, True])
def test_a_limit_keeps_the_random_effects(debias):
    data = DATA.assign(y=DATA["g"] / 8 + 3 * DATA["z"])
    fit, normal = (th.fit(data, each, formula="y ~ x + (1 | g)", debias=debias) for each in ("student_t", "normal"))
    assert (fit.status, fit.params["df"]) == ("boundary", np.inf)
    np.testing.assert_allclose(numbers(fit.params)[1:], numbers(normal.params), 1e-6)


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize(
    ("family", "formula", "status"),
    [
        ("normal", "y ~ x + I(2 * x) + (1 | g)", "not_identified"),
        ("poisson", "count ~ x + I(2 * x) + (1 | g) + (1 | h)", "not_identified"),
        ("bernoulli", "yes ~ I(yes + 0) + (1 | g)", "no_maximum"),
        ("bernoulli", "half ~ x + (x | g)", "no_maximum"),
        ("bernoulli", "I(x * (2 * half - 1) > 0) ~ x + (x | g)", "not_converged"),
        ("normal", "g ~ x + (1 | g)", "no_maximum"),
    ],
)
def test_failures_are_named(family, formula, status, debias):
    fit = th.fit(DATA, family, formula=formula, debias=debias)
    assert fit.status == status
    assert "Firth" not in fit.message


@pytest.mark.parametrize(
    ("family", "arguments", "word"),
    [
        ("normal", {"cluster": "h"}, "cluster"),
        ("normal", {"weights": "w", "weighting": "sampling"}, "sampling"),
        ("laplace", {}, "regular"),
        ("mixture(normal, 2)", {}, "mixture"),
    ],
)
def test_refusals_name_their_cause(family, arguments, word):
    with pytest.raises(th.DataError, match=word):
        th.fit(DATA, family, formula="y ~ x + (1 | g)", **arguments)


@pytest.mark.parametrize(("family", "response"), [("normal", "y"), ("poisson", "count")])
@pytest.mark.parametrize("terms", ["(1 | g)", "(x | g)", "(x | g) + (1 | h)"])
def test_units_origins_order_and_repeats_change_nothing(family, response, terms):
    formula = f"{response} ~ x + {terms}"
    fit = th.fit(DATA, family, formula=formula, weights="w")
    repeated = DATA.loc[DATA.index.repeat(DATA["w"])].sample(frac=1, random_state=0)
    moved = th.fit(repeated.assign(x=1e4 * repeated["x"] + 1e8, y=repeated["y"] + 1e7), family, formula=formula)
    assert moved.status == fit.status == "converged"
    assert moved.loglik == pytest.approx(fit.loglik, abs=1e-5)
    assert 1e4 * moved.params["mean:x"] == pytest.approx(fit.params["mean:x"], 1e-5)
    assert 1e4 * moved.se["mean:x"] == pytest.approx(fit.se["mean:x"], 1e-4)


@pytest.mark.parametrize(("family", "formula"), [("normal", "y ~ x + (x | g)"), ("poisson", "count ~ x + (1 | g)")])
def test_groups_are_fitted_as_if_alone(family, formula):
    fits = th.fit(DATA, family, formula=formula, by="half")
    for half, own in DATA.groupby("half"):
        alone = th.fit(own, family, formula=formula)
        np.testing.assert_allclose(numbers(fits[half].params), numbers(alone.params), 1e-4)


@pytest.mark.parametrize(
    ("family", "formula"),
    [("normal", "y ~ x + (1 | g) + (1 | h)"), ("bernoulli", "yes ~ x + (1 | g)"), ("poisson", "count ~ x + (x | g)")],
)
def test_the_shortcuts_for_many_rows_agree_whatever_the_threads(family, formula, monkeypatch):
    data = table(2000, 150)
    careful = th.fit(data, family, formula=formula)
    for module in (laplace, quadrature):
        monkeypatch.setattr(module, "FEW_ROWS", integral.FEW_ROWS // 100)
    monkeypatch.setattr(quadrature, "BATCH", 500)
    monkeypatch.setattr(rows, "STRETCH_CELLS", 4096)
    quick = th.fit(data, family, formula=formula)
    assert abs((numbers(quick.params) - numbers(careful.params)) / numbers(careful.se)).max() < 0.02
    np.testing.assert_allclose(numbers(quick.se), numbers(careful.se), 0.02)
    monkeypatch.setattr(threads, "count", 1)
    np.testing.assert_allclose(numbers(th.fit(data, family, formula=formula).params), numbers(quick.params), 1e-12)


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("normal", {"formula": "y ~ x + s(z) + (x | g)", "debias": True}),
        ("normal", {"formula": {"mean": "y ~ x + (1 | g)", "sd": "~ z"}, "debias": True}),
        ("poisson", {"formula": "count ~ x + (1 | g)", "by": "half"}),
        ("weibull", {"formula": {"scale": "hours ~ x + (1 | g)", "shape": "~ (1 | g)"}, "event": "failed"}),
    ],
)
@pytest.mark.parametrize("source", ["file", "dask"])
def test_rows_in_blocks_give_the_fit_in_memory(family, arguments, source, tmp_path, monkeypatch):
    data = table(900, 30)
    whole = th.fit(data, family, **arguments)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 256)
    monkeypatch.setattr(posing, "MOST_CELLS", 100)
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=300)
    blocks = tmp_path / "rows.parquet" if source == "file" else dd.from_pandas(data, npartitions=3)
    fit = th.fit(blocks, family, **arguments)
    assert fit.problem.sample.is_absent
    assert "whole" not in vars(fit.problem)
    np.testing.assert_allclose(fit.loglik, whole.loglik, atol=0.05 if "s(z)" in arguments["formula"] else 1e-3)
    for name in (name for name in whole.params if "s(z)" not in name):
        assert np.all(abs(fit.params[name] - whole.params[name]) < 0.02 * whole.se[name]), name
    for ours, theirs in zip(fit.estimates.marginal, whole.estimates.marginal, strict=True):
        np.testing.assert_allclose(ours.effects[0].modes, theirs.effects[0].modes, atol=0.01)
        np.testing.assert_allclose(ours.edf, theirs.edf, 0.02)


@pytest.mark.parametrize("is_nested", [False, True])
def test_elimination_agrees_with_dense_algebra(is_nested):
    rng, counts = np.random.default_rng(0), [20, 120, 6]
    largest = rng.integers(120, size=500)
    codes = [largest // 6 if is_nested else rng.integers(20, size=500), largest, rng.integers(6, size=500)]
    cells = np.array(codes) + np.array([[0], [20], [140]])
    design = np.zeros((500, 146))
    design[np.arange(500), cells] = rng.normal(size=cells.shape)
    matrix = design.T @ design + np.eye(146)

    pattern = Pattern(counts, cells[[0, 0, 1]].ravel(), cells[[1, 2, 2]].ravel())
    assert pattern.tail == (6 if is_nested else 26)
    pairs, values = np.nonzero(matrix), np.zeros(pattern.length)
    values[pattern.places(*pairs)] = matrix[pairs]
    factor = Factor(pattern, values)
    root = factor.inverse_root().toarray()
    np.testing.assert_allclose(root @ root.T @ matrix, np.eye(146), atol=1e-9)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factor.solve(design[:3].T), np.linalg.solve(matrix, design[:3].T), atol=1e-12)
    np.testing.assert_allclose(factor.inverse()[pattern.places(*pairs)], np.linalg.inv(matrix)[pairs], atol=1e-12)
