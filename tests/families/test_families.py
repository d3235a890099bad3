"""What every registered family of one number must do."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_is_maximum, log_density, precise, reference

import thetahat as th
from examples import UNIVARIATE, WITH_SHARE, has_origin, has_units, known, typical
from thetahat.kernels import kernel, threads
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import lift, symbol

NAMES = UNIVARIATE + WITH_SHARE
ORDERED = [name for name in NAMES if name not in ("von_mises", "bernoulli")]
WITH_UNITS = [name for name in NAMES if has_units(getattr(th, name))]
LEVELS = np.array([1e-6, 0.01, 0.2, 0.5, 0.8, 0.99, 1 - 1e-6])


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def sample_of(name, n=400):
    truth = typical(name)
    return truth, truth.sample(n, seed=5), known(truth)


def assert_same(fit, other, rtol=1e-8):
    assert fit.status == other.status == "converged"
    assert_allclose(fit.loglik, other.loglik, rtol=1e-11)
    assert_allclose(list(fit.params.values()), list(other.params.values()), rtol=rtol)
    assert_allclose(list(fit.se.values()), list(other.se.values()), rtol=1e-5)


def has_corner(name):
    return any(domain.corner for domain in getattr(th, name).params.values())


def test_density_tails_and_moments_are_scipys(name):
    ours = typical(name)
    theirs, x = reference(ours), ours.quantile(LEVELS)
    assert_allclose(ours.logpdf(x), log_density(theirs, x), rtol=1e-9, atol=1e-11)
    assert_allclose(ours.cdf(x), theirs.cdf(x), rtol=1e-8)
    assert_allclose(ours.sf(x), theirs.sf(x), rtol=1e-7, atol=1e-15)
    if name != "von_mises":  # SciPy's moments are not about loc
        assert_allclose([ours.mean(), ours.variance()], [theirs.mean(), theirs.var()], rtol=1e-7)


def test_quantiles_invert_the_distribution_function(name):
    d = typical(name)
    x = d.quantile(LEVELS)
    if d.discrete:
        assert np.all(d.cdf(x) >= LEVELS) and np.all(d.cdf(x - 1) < LEVELS)
    else:
        assert_allclose(d.cdf(x), np.maximum(LEVELS, d.has_exact_zeros * d.cdf(0)), rtol=1e-8)


def test_ends_of_the_line(name):
    d, x = typical(name), np.array([-np.inf, np.inf, np.nan])
    assert_allclose(d.pdf(x), [0, 0, np.nan])
    assert_allclose(d.cdf(x), [0, 1, np.nan])
    assert_allclose(d.sf(x), [1, 0, np.nan])
    assert_allclose(d.cdf([-1e300, 1e300]), [0, 1], atol=1e-100)
    assert d.cdf(d.quantile(0) - (d.discrete or d.has_exact_zeros)) == 0 and d.sf(d.quantile(1)) == 0


def test_samples_follow_the_distribution(name):
    d = typical(name)
    x, cuts = d.sample(4000, seed=1), d.quantile([0.1, 0.5, 0.9])
    assert_allclose((x[:, None] <= cuts).mean(axis=0), d.cdf(cuts), atol=0.03)


def test_derivatives_equal_high_precision_differences(name):
    d = typical(name)
    values = d.params | known(d)
    formula = lift(d.family.logpdf(symbol("x"), *map(symbol, values)))
    derived = kernel.Kernel(jet(formula, [*map(symbol, d.params)]), ["x"], list(values))
    exact, k = precise(formula), len(d.params)
    orders = [*np.eye(k, dtype=int), *(np.eye(k, dtype=int)[[i, j]].sum(0) for i in range(k) for j in range(i + 1))]
    for x in d.quantile([0.03, 0.6, 0.999]):

        def f(*params, x=x):
            return exact(x=x, **values | dict(zip(d.params, params, strict=True)))

        with mpmath.workdps(40):
            expected = [float(mpmath.diff(f, list(d.params.values()), order.tolist())) for order in orders]
        with np.errstate(all="ignore"):
            got = derived.values([np.array([x])], np.array([*values.values()]))[1:, 0]
        assert_allclose(got, expected, 1e-9, 1e-12)


def test_recovers_its_parameters(name):
    truth, x, extra = sample_of(name, 6000)
    fit = th.fit(x, name, **extra)
    assert fit.status == "converged"
    for param, value in truth.params.items():
        assert abs(fit.params[param] - value) < 6 * fit.se[param] < 3 * abs(value) + 1


def test_the_fit_is_the_maximum_of_scipys_likelihood(name):
    truth, x, extra = sample_of(name)
    fit = th.fit(x, name, **extra)

    def loglik(**params):
        return log_density(reference(truth.family(**params, **extra)), x).sum()

    if has_corner(name):
        assert_allclose(fit.loglik, truth.to_scipy().dist.logpdf(x, *_scipy_fit(truth, x)).sum(), rtol=1e-10)
    else:
        assert_is_maximum(fit, loglik)


def _scipy_fit(truth, x):
    return truth.to_scipy().dist.fit(x, **({"floc": 0} if truth.family.support.low == 0 else {}))


@pytest.mark.parametrize("name", ORDERED)
def test_censored_truncated_and_weighted_rows(name):
    truth, x, extra = sample_of(name, 600)
    rng, whole = np.random.default_rng(2), truth.discrete
    window = np.where(rng.random(len(x)) < 0.3, truth.quantile(0.15) + whole, -np.inf)
    if truth.has_exact_zeros:  # a window from 0 would hide nothing
        window = np.where(window == 0, truth.quantile(0.4), window)
    x, window = x[x >= window], window[x >= window]
    edges = np.unique([-np.inf, *truth.quantile([0.3 + 0.15 * truth.has_exact_zeros, 0.5, 0.8]), np.inf])
    cell, hidden = np.searchsorted(edges, x), rng.random(len(x)) < 0.4
    low, high = np.where(hidden, edges[cell - 1] + whole, x), np.where(hidden, edges[cell], x)
    w = rng.integers(1, 4, len(x))
    fit = th.fit(low, name, upper=high, truncate=(window, None), weights=w, **extra)

    def loglik(**params):
        d = reference(truth.family(**params, **extra))
        between = np.log((d.cdf(high) - d.cdf(np.maximum(low, window) - whole))[hidden])
        return w[hidden] @ between + w[~hidden] @ log_density(d, x[~hidden]) - w @ np.log(1 - d.cdf(window - whole))

    if not has_corner(name):
        assert_is_maximum(fit, loglik)
        return
    assert_allclose(fit.loglik, loglik(**fit.params), rtol=1e-10)
    for param, value in fit.params.items():
        with np.errstate(all="ignore"):
            assert not any(
                loglik(**fit.params | {param: value + h}) > fit.loglik + 1e-9 for h in (-1e-2, -1e-6, 1e-6, 1e-2)
            )


def test_numpy_and_numba_agree(name, compiled):
    _, x, extra = sample_of(name)
    plain = th.fit(x, name, **extra)
    with compiled():
        assert_same(th.fit(x, name, **extra), plain)


def test_row_order_weights_and_groups_change_nothing(name):
    _, x, extra = sample_of(name)
    repeats = np.random.default_rng(0).integers(0, 4, len(x))
    fit = th.fit(np.repeat(x, repeats)[::-1], name, **extra)
    assert_same(th.fit(x, name, weights=repeats, **extra), fit)
    both = th.fit(np.tile(x, 2), name, weights=np.r_[repeats[::-1], repeats], by=np.repeat([9, 4], len(x)), **extra)
    assert_same(both[4], fit)


def test_blocks_and_threads_change_nothing(name, compiled, monkeypatch):
    _, x, extra = sample_of(name, 1500)
    with compiled():
        fit = th.fit(x, name, **extra)
        monkeypatch.setattr(kernel, "BLOCK", 100)
        monkeypatch.setattr(threads, "WORTH_A_THREAD", 1e-9)
        blocked = []
        for count in (1, 3):
            monkeypatch.setattr(threads, "count", count)
            blocked.append(th.fit(x, name, **extra))
    assert_same(blocked[0], fit)
    assert blocked[0].params == blocked[1].params and blocked[0].loglik == blocked[1].loglik


@pytest.mark.parametrize("name", WITH_UNITS)
@pytest.mark.parametrize("unit", [2.0**-100, 2.0**30])
def test_units_and_origin_change_nothing(name, unit):
    truth, x, _ = sample_of(name)
    x, origin = np.round(x * 2**20) / 2**20, 2**22 * has_origin(truth.family)
    fit, moved = th.fit(x, name), th.fit((x + origin) * unit, name)
    densities = np.count_nonzero(x) if truth.has_exact_zeros else len(x)
    assert moved.status == fit.status == "converged"
    assert_allclose(moved.loglik + densities * np.log(unit), fit.loglik, rtol=1e-9)
    assert_allclose(moved.quantile([0.1, 0.9]) / unit - origin, fit.quantile([0.1, 0.9]), rtol=1e-6)


def test_fixing_a_parameter_at_its_estimate_keeps_the_others(name):
    _, x, extra = sample_of(name)
    fit = th.fit(x, name, **extra)
    for param, value in fit.params.items():
        held = th.fit(x, name, fixed={param: value}, **extra)
        assert_allclose(list(held.params.values()), list(fit.params.values()), rtol=1e-7)
        assert held.se[param] == 0 and held.aic == pytest.approx(fit.aic - 2)


@pytest.mark.parametrize(
    ("verb", "arguments"),
    [(th.posterior, {"y": "t"}), (th.fit, {"formula": "t ~ z"}), (th.posterior, {"formula": "t ~ z"})],
)
def test_every_verb_checks_a_users_formulas(verb, arguments):
    def family(logsf):
        return th.Family(
            "mine", {"scale": "scale"}, (0, np.inf), lambda x, scale: -th.math.log(scale) - x / scale, logsf=logsf
        )

    table = {"t": th.exponential(10).sample(30, seed=0), "z": np.arange(30) % 2}
    with pytest.raises(th.DataError, match="do not match its density"):
        verb(table, family(lambda x, scale: th.math.exp(-x / scale)), **arguments)
    assert verb(table, family(lambda x, scale: -x / scale), **arguments).status == "converged"
