"""Verbs, options, kinds of family and sources, in pairs. Each pair agrees with SciPy, or is refused by name."""

from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import assert_is_peak, cox_snell, integrated
from scipy import optimize, special, stats
from streamed import assert_agree

import thetahat as th
from thetahat.data import table as tables
from thetahat.models.streaming import posing, subsample
from thetahat.optimize import search

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:(scipy|oracles|test_crossing)")
ROWS, TRIALS = 120, 12


class Law:
    """A SciPy distribution with its arguments, which is much quicker than a frozen one."""

    def __init__(self, family, *arguments):
        self.family, self.arguments, self.discrete = family, arguments, hasattr(family, "pmf")

    def __getattr__(self, name):
        method = getattr(self.family, "logpmf" if name == "logpdf" and self.discrete else name)
        return lambda x: method(x, *self.arguments)


def elliptical(df, m0, m1, s00, s10, s11):
    """A row's law is that of its first value, and then that of the second given the first."""
    left = s11 - s10**2 / s00
    if df is None:
        return Law(stats.norm, m0, s00**0.5), lambda a: Law(stats.norm, m1 + s10 / s00 * (a - m0), left**0.5)
    return Law(stats.t, df, m0, s00**0.5), lambda a: Law(
        stats.t, df + 1, m1 + s10 / s00 * (a - m0), (left * (df + (a - m0) ** 2 / s00) / (df + 1)) ** 0.5
    )


class Labels(NamedTuple):
    p0: Any
    p1: Any
    discrete = True

    def logpdf(self, x):
        return np.log(np.where(x == 0, self.p0, np.where(x == 1, self.p1, 1 - self.p0 - self.p1)))

    def ppf(self, u):
        return 1 * (u > self.p0) + (u > self.p0 + self.p1)


class Kind(NamedTuple):
    law: Any  # of the parameters' entries, in the order of `cov`
    truth: list
    fixed: dict
    main: str = ""  # the parameter of a formula
    link: Any = None  # inverse


def same(value):
    return value


KINDS = {
    "normal": Kind(lambda m, s: Law(stats.norm, m, s), [1, 2], {"sd": 1.5}, "mean", same),
    "logistic": Kind(lambda m, s: Law(stats.logistic, m, s), [1, 2], {"scale": 1.5}, "loc", same),
    "weibull": Kind(lambda c, s: Law(stats.weibull_min, c, 0, s), [2, 3], {"shape": 1.5}, "scale", np.exp),
    "lognormal3": Kind(
        lambda m, s, at: Law(stats.lognorm, s, at, np.exp(m)), [1, 0.6, 2], {"sdlog": 0.5}, "meanlog", same
    ),
    "laplace": Kind(lambda m, s: Law(stats.laplace, m, s), [1, 2], {"loc": 0.5}, "scale", np.exp),
    "beta": Kind(lambda a, b: Law(stats.beta, a, b), [2, 4], {"b": 3}, "mean", special.expit),
    "von_mises": Kind(lambda m, k: Law(stats.vonmises, k, m), [0.5, 3], {"kappa": 2}, "loc", same),
    "negative_binomial": Kind(lambda m, r: Law(stats.nbinom, r, r / (r + m)), [5, 2], {"size": 3}, "mean", np.exp),
    "binomial": Kind(lambda p: Law(stats.binom, TRIALS, p), [0.4], {"p": 0.5}, "p", special.expit),
    "categorical": Kind(Labels, [0.3, 0.45], {"p": [0.2, 0.3, 0.5]}),
    "multivariate_normal": Kind(lambda *rest: elliptical(None, *rest), [1, 2, 1, 0.5, 2], {"mean": [1, 1.5]}),
    "multivariate_t": Kind(elliptical, [3, 1, 2, 1, 0.5, 2], {"df": 5}),
    "dirichlet": Kind(
        lambda a, b, c: (Law(stats.beta, a, b + c), lambda first: Law(stats.beta, b, c, 0, 1 - first)),
        [2, 3, 5],
        {"alpha": [2, 2, 4]},
    ),
}
COLUMNS = {"multivariate_normal": ["y", "z"], "multivariate_t": ["y", "z"], "dirichlet": ["y", "z", "rest"]}
VECTORS, UNORDERED = {*COLUMNS, "categorical"}, {*COLUMNS, "categorical", "von_mises"}
GRIDS = {
    "binomial": np.arange(TRIALS + 1),
    "negative_binomial": np.arange(100),
    "von_mises": np.arange(32) * np.pi / 16,
}
ONE_PARAMETER = {"binomial", "categorical", "dirichlet"}
OPTIONS = ["weights", "fixed", "event", "upper", "truncate", "formula", "by", "prior", "debias"]

# The families, the options that they do not take together, and words of the refusal.
MEANINGLESS = [
    *((UNORDERED, {option}, f"{option}.* no meaning") for option in ("event", "upper", "truncate")),
    (KINDS, {"event", "upper"}, "event or upper"),
    (KINDS, {"prior", "debias"}, "debias.* no meaning with a prior"),
    (ONE_PARAMETER, {"fixed", "prior"}, "fixed"),
    ({"binomial"}, {"fixed", "formula"}, "fixed and have a formula"),
]
# These have a meaning, and docs/fitting.md lists them as limits.
GAPS = [
    (VECTORS, {"formula"}, "formula is for families of one number"),
    (KINDS, {"upper", "debias"}, "debias"),
    *(({"laplace"}, {option, "debias"}, "debias needs") for option in ("event", "truncate")),
    ({"laplace"}, {"formula", "debias"}, "formula of the scale"),
    ({"laplace"}, {"formula", "prior"}, "bound or kink"),  # as the prior of these cases has
    ({"lognormal3"}, {"formula"}, "formula needs a regular likelihood"),
    *(({"laplace"}, {"formula", option}, "needs a regular likelihood") for option in ("event", "upper", "truncate")),
]


def refusal(family, options):
    rules = (words for families, both, words in MEANINGLESS + GAPS if family in families and both <= {*options})
    is_made_regular = family == "laplace" and {"fixed", "formula"} <= {*options}
    return "" if is_made_regular else "|".join(rules)


def drawn(law, u, v):
    return {"y": (y := law[0].ppf(u)), "z": law[1](y).ppf(v)} if type(law) is tuple else {"y": law.ppf(u)}


@cache
def table(family):
    rng, law = np.random.default_rng(1), KINDS[family].law(*KINDS[family].truth)
    u, v = rng.random((2, ROWS))
    rows = pd.DataFrame(drawn(law, u, v)).assign(x=rng.normal(size=ROWS) / 2, w=rng.integers(1, 4, ROWS))
    rows = rows.assign(g=np.resize(["a", "b"], ROWS), failed=1 * (rng.random(ROWS) < 0.85))
    if family in UNORDERED:
        return rows.assign(top=rows["y"], low=rows["y"].min(), rest=1 - rows["y"] - rows.get("z", 0))
    top = np.where(rng.random(ROWS) < 0.3, law.ppf(u + (1 - u) / 3), rows["y"])
    return rows.assign(top=top, low=np.where(u > 0.3, law.ppf(0.2), law.ppf(1e-9)))


NIW = th.normal_inverse_wishart([0, 1], 3, 6, [[4, 1], [1, 5]])


def prior_of(family, names):
    """Proper, and away from the truth: as an argument, and as SciPy's log density of the entries."""
    if family == "categorical":
        return {
            "p": th.dirichlet([6, 2, 3])
        }, lambda p, q: stats.beta.logpdf(p, 6, 5) + stats.beta.logpdf(q, 2, 3, 0, 1 - p)
    if family == "dirichlet":
        return {"alpha": "gamma(4, 0.5)"}, lambda *alpha: stats.gamma.logpdf(alpha, 4, 0, 0.5).sum(axis=0)
    if family in COLUMNS:
        return NIW, lambda *entries: wishart_prior("mean" in names or "loc" in names, *entries)
    truth = dict(zip(getattr(th, family).params, KINDS[family].truth, strict=True))
    each = {name: th.lognormal(np.log(truth.get(name, 5)) - 0.2, 0.2) for name in names}
    each |= {name: th.normal(0.3, 0.5) for name in names if ":" in name}
    each |= {"p": th.beta(9, 3)} if "p" in names else {}
    frozen = {name: density.to_scipy() for name, density in each.items()}
    return each, lambda **values: sum(density.logpdf(values[name]) for name, density in frozen.items())


def wishart_prior(has_mean, *entries):
    """By Bartlett's factors of the inverse Wishart. With a fixed mean it is conditional on that."""
    m0, m1, s00, s10, s11 = entries[-5:]
    (a, b), (_, c), slope, left = *NIW.scale, s10 / s00, s11 - s10**2 / s00
    total = stats.invgamma.logpdf(s00, (NIW.df - 1) / 2, 0, a / 2) - np.log(s00)
    total += stats.invgamma.logpdf(left, NIW.df / 2, 0, (c - b * b / a) / 2)
    total += stats.norm.logpdf(slope, b / a, (left / a) ** 0.5)
    total += log_densities(elliptical(None, *NIW.mean, *np.divide(entries[-3:], NIW.kappa)), {"y": m0, "z": m1})
    marginal = stats.multivariate_t(NIW.mean, np.divide(NIW.scale, NIW.kappa * (NIW.df - 1)), NIW.df - 1)
    return total if has_mean else total - marginal.logpdf([m0.flat[0], m1.flat[0]])


def log_densities(law, rows):
    if type(law) is not tuple:
        return law.logpdf(rows["y"])
    return law[0].logpdf(rows["y"]) + np.where(np.isnan(rows["z"]), 0, law[1](rows["y"]).logpdf(rows["z"]))


class Case:
    """One call's arguments, and its likelihood in SciPy. Points are rows of the free parameters' entries."""

    def __init__(self, family, options):
        self.family, self.options, self.kind, self.rows = family, {*options}, KINDS[family], table(family)
        is_renamed, self.results = family == "beta" and "formula" in options, {}
        self.parameters = ["mean", "precision"] if is_renamed else [*getattr(th, family).params]
        self.fixed = {"precision": 5} if "precision" in self.parameters else self.kind.fixed
        self.fixed = self.fixed if "fixed" in options else {}
        main = self.kind.main if "formula" in options else None
        self.names = [n for p in self.parameters for n in ([f"{p}:Intercept", f"{p}:x"] if p == main else [p])]
        self.free = [name for name in self.names if name not in self.fixed]
        prior, self.prior = prior_of(family, self.free or self.names) if "prior" in options else (None, None)
        every = {"weights": "w", "fixed": self.fixed, "event": "failed", "upper": "top", "truncate": ("low", None)}
        every |= {"formula": {self.kind.main: "~ x"} if self.kind.main else "~ x", "by": "g", "prior": prior}
        self.arguments = {"y": COLUMNS.get(family, "y")} | {option: every.get(option, True) for option in options}
        self.arguments |= {"trials": TRIALS} if family == "binomial" else {}

    def __call__(self, verb=th.fit, data=None, **changes):
        if data is not None:
            return verb(data, self.family, **self.arguments | changes)
        if verb not in self.results:
            self.results[verb] = verb(self.rows, self.family, **self.arguments)
        return self.results[verb]

    def without(self, *options):
        return case_of(self.family, frozenset(self.options - {*options}))

    def groups(self, result):
        if "by" not in self.options:
            return [(result, self.rows)]
        return [(result[key], rows) for key, rows in self.rows.groupby("g")]

    def entries(self, params, names=None, leading=0):
        """Side by side along the last axis: a matrix's lower triangle, and all shares but the last."""
        values = [np.asarray(params[name], float) for name in (self.free if names is None else names)]
        values = [v[..., *np.tril_indices(2)] if v.ndim - leading == 2 else v for v in values]
        flat = np.concatenate([v.reshape(*v.shape[:leading], -1) for v in values or [np.empty(0)]], axis=-1)
        return flat[..., :-1] if self.family == "categorical" else flat

    def _all_entries(self, points):
        held = self.entries(self.fixed, self.fixed) + np.zeros((len(points), 1))
        at = self.names.index(*self.fixed) if self.fixed else 0  # those before it have one entry each
        return np.hstack([points[:, :at], held, points[:, at:]]).T[..., None]

    def law(self, points, rows):
        values = [*self._all_entries(points)]
        if "formula" in self.options:
            at = self.parameters.index(self.kind.main)
            values[at : at + 2] = [self.kind.link(values[at] + values[at + 1] * np.asarray(rows["x"]))]
        if "precision" in self.parameters:
            values = [values[0] * values[1], (1 - values[0]) * values[1]]
        return self.kind.law(*values)

    def terms(self, points, rows):
        rows, law = {name: np.asarray(column) for name, column in rows.items()}, self.law(points, rows)
        terms = log_densities(law, rows)
        if "event" in self.options:
            terms = np.where(rows["failed"], terms, law.logsf(rows["y"]))
        if "upper" in self.options:
            between = np.log(law.cdf(rows["top"]) - law.cdf(rows["y"] - law.discrete))
            terms = np.where(rows["top"] > rows["y"], between, terms)
        return terms - law.logsf(rows["low"] - law.discrete) if "truncate" in self.options else terms

    def weights(self, rows):
        return rows["w"].to_numpy() if "weights" in self.options else np.ones(len(rows))

    def height(self, points, rows):
        loglik, values = self.terms(points, rows) @ self.weights(rows), self._all_entries(points)[..., 0]
        if "prior" not in self.options:
            return loglik
        if self.family in VECTORS:
            return loglik + self.prior(*values)
        return loglik + self.prior(**dict(zip(self.names, values, strict=True)))

    def bias(self, at, se, rows):
        """Expectations are by Gauss-Hermite quadrature over each row's probabilities, or sums over a grid."""
        z, shares = special.roots_hermitenorm(24)
        u, v = (each.ravel() for each in np.meshgrid(*[special.ndtr(z).clip(1e-14, 1 - 1e-14)] * 2))
        if self.family in COLUMNS:
            nodes, shares = drawn(self.law(at[None], rows), u, v), np.outer(shares, shares).ravel() / (2 * np.pi)
            return cox_snell(lambda points: self.terms(points, nodes), shares * self.weights(rows).sum(), at, se)
        grid = GRIDS.get(self.family)
        own = rows.assign(w=self.weights(rows), x=rows["x"] * ("formula" in self.options))
        own = own.groupby(["x", "low"], as_index=False)["w"].sum()
        nodes = own.merge(pd.DataFrame({"u": u[:24], "share": shares} if grid is None else {"y": grid}), how="cross")
        if grid is not None:
            nodes = nodes[nodes["y"] >= nodes["low"]] if "truncate" in self.options else nodes
            shares = np.exp(self.terms(at[None], nodes)[0]) * (grid[1] - grid[0])
        else:
            law, shares = self.law(at[None], nodes), nodes["share"].to_numpy() / np.sqrt(2 * np.pi)
            seen = law.sf(nodes["low"].to_numpy()) if "truncate" in self.options else 1
            nodes["y"] = law.isf(seen * nodes["u"].to_numpy()).ravel()
        return cox_snell(lambda points: self.terms(points, nodes), shares * nodes["w"].to_numpy(), at, se)


case_of = cache(Case)


@pytest.fixture
def case(request):
    return case_of(request.param[0], frozenset(request.param[1]))


def cases(pairs):
    return pytest.mark.parametrize("case", [*pairs], ids=lambda pair: "-".join([pair[0], *pair[1]]), indirect=True)


EVERY = [(family, options) for family in KINDS for size in range(3) for options in combinations(OPTIONS, size)]
EVERY = [(family, options) for family, options in EVERY if len(options) < 2 or family not in ("logistic", "lognormal3")]
# These regressions have the same crossings in test_several_responses.py and test_label_regressions.py.
ELSEWHERE = ("multivariate_normal", "categorical")
EVERY = [(family, options) for family, options in EVERY if family not in ELSEWHERE or "formula" not in options]
# Each family and each option at least once, which crosses them with whatever is done to these.
EACH = [(family, ()) for family in KINDS] + [("weibull", (option,)) for option in OPTIONS]
EACH += [("multivariate_t", ("weights", "fixed")), ("dirichlet", ("by", "prior")), ("dirichlet", ("debias",))]
EACH += [("multivariate_normal", ("fixed", "prior"))]


@cases(pair for pair in EVERY if refusal(*pair))
def test_a_refusal_names_the_option(case):
    with pytest.raises(th.DataError, match=refusal(case.family, case.options)):
        case()
    is_of_the_mode = refusal(case.family, case.options) == "bound or kink"
    if "debias" not in case.options and not is_of_the_mode:
        with pytest.raises(th.DataError, match=refusal(case.family, case.options)):
            case(th.posterior)


@cases(pair for pair in EVERY if not refusal(*pair) and "debias" not in pair[1])
def test_a_fit_is_the_peak_of_scipys_likelihood(case):
    for fit, rows in case.groups(case()):
        at, se = case.entries(fit.params), case.entries(fit.se)
        assert fit.status == "converged"
        assert_allclose(fit.loglik, case.terms(at[None], rows) @ case.weights(rows), 1e-9)
        assert all(np.array_equal(fit.params[name], value) for name, value in case.fixed.items())
        if case.free:
            is_closed = "prior" in case.options and case.family in ("categorical", "multivariate_normal")
            is_smooth, has_curvature = case.family != "laplace" or "fixed" in case.options, case.fixed or not is_closed
            assert_is_peak(lambda points, rows=rows: case.height(points, rows), at, se, is_smooth, has_curvature)


@cases(pair for pair in EVERY if not refusal(*pair) and "debias" in pair[1])
def test_debias_takes_off_the_bias(case):
    plain = case.without("debias")
    for (fit, rows), (maximum, _) in zip(case.groups(case()), plain.groups(plain()), strict=True):
        at, se, ours = case.entries(maximum.params), case.entries(maximum.se), case.entries(fit.params)
        n, is_complete = case.weights(rows).sum(), not case.options & {"event", "truncate"}
        assert fit.loglik == maximum.loglik or "formula" in case.options
        if not case.free:
            continue
        if case.family == "normal" and is_complete and not case.fixed:  # the variance is unbiased, not the sd
            assert_allclose(ours, [*at[:-1], at[-1] * np.sqrt(n / (n - len(at) + 1))])
        elif case.family == "multivariate_normal":
            assert_allclose(ours, at if case.fixed else [*at[:2], *at[2:] * n / (n - 1)])
        elif case.family == "laplace" and "formula" not in case.options:
            assert_allclose(ours, at if case.fixed else [at[0], at[1] * n / (n - 0.5)])
        elif case.family == "categorical":
            assert_allclose(ours, at)
        elif "event" in case.options:  # which test_small_samples checks by simulation
            assert np.any(ours != at)
        else:
            is_firth = case.family == "binomial" and "formula" in case.options  # equal only to the first order
            assert_allclose((at - ours) / se, case.bias(at, se, rows) / se, 0.01, 1e-3 if is_firth else 2e-4)


@cases(pair for pair in EVERY if len(pair[1]) == 1 and not refusal(*pair))
def test_no_option_is_ignored(case):
    fit, plain = case(), case.without(*case.options)()
    is_unbiased = case.options == {"debias"} and case.family in ("binomial", "categorical")
    first, second = (np.hstack([np.ravel(value) for value in each.params.values()]) for each in (fit, plain))
    assert is_unbiased or first.shape != second.shape or not np.allclose(first, second, 1e-4)


SAMPLED = {(family, (*sorted({*options, "prior"} - {"debias"}),)): None for family, options in EACH}
SAMPLED |= {("categorical", ("by", "prior", "weights")): None}


@cases(SAMPLED)
def test_a_posterior_and_its_predictive_are_scipys_integrals(case):
    posterior, rows = case.groups(case(th.posterior))[-1]
    new, needs_df = rows[:3], case.family == "multivariate_t" and not case.fixed

    def height(points):  # the joint prior leaves df its default
        return case.height(points, rows) + (posterior.priors["df"].to_scipy().logpdf(points[:, 0]) if needs_df else 0)

    nodes, shares, log_mass = integrated(height, case.entries(posterior.draws(1000, seed=0), leading=1))
    ends = [{name: posterior.interval(name, 0.8)[end] for name in case.free} for end in (0, 1)]
    assert_allclose([shares @ (nodes < case.entries(end)) for end in ends], [[0.1], [0.9]] + 0 * nodes[:2], atol=0.025)
    assert_allclose(posterior.log_evidence, log_mass, atol=0.05)
    densities = np.nan_to_num(np.exp(case.without(*OPTIONS[2:5]).terms(nodes, new)))
    predictive = posterior.predict(new if "formula" in case.options else None)
    assert_allclose(predictive.pdf(new[case.arguments["y"]].to_numpy()), shares @ densities, 0.02)


RIVALS = {"negative_binomial": "poisson", "binomial": "beta_binomial", "weibull": "loglogistic"}
RIVALS |= {"multivariate_normal": "multivariate_t", "multivariate_t": "multivariate_normal"}


def compared(data, family, **arguments):
    is_alone = family in ("categorical", "dirichlet", "von_mises") or (family in COLUMNS and "fixed" in arguments)
    return th.compare(data, [family] + [RIVALS.get(family, "gumbel")] * (not is_alone), criterion="aic", **arguments)


@cases(EACH)
def test_a_comparison_holds_the_fits(case):
    if "debias" in case.options:
        with pytest.raises(th.DataError, match="debias is for fit"):
            case(compared)
        return
    comparison = case(compared)
    assert_agree(comparison[case.family], case())
    for key in ["a", "b"] if "by" in case.options else [None]:
        own = comparison.group(key) if key else comparison
        assert own.ranking == sorted(own.ranking, key=lambda name: own[name].aic)
    assert case.family in comparison.to_frame().to_string()


@pytest.fixture
def streaming(monkeypatch):
    """Makes a small file a large one."""
    monkeypatch.setattr(posing, "MOST_CELLS", 10)
    monkeypatch.setattr(search, "FEW_TO_POLISH", 0)
    monkeypatch.setattr(subsample, "SUBSAMPLE", 100)
    monkeypatch.setattr(tables, "BLOCK_CELLS", 60)


def from_source(source, case, verb, folder, request):
    rows, changes = case.rows, {}
    if source == "array":
        roles = [role for role in ("weights", "event", "upper", "by") if role in case.options]
        changes = {role: rows[case.arguments[role]].to_numpy() for role in roles}
        changes |= {"truncate": (rows["low"].to_numpy(), None)} if "truncate" in case.options else {}
        if "formula" in case.options:
            return case(verb, {name: rows[name].to_numpy() for name in "xy"}, **changes)
        return case(verb, rows[case.arguments["y"]].to_numpy(), y=None, **changes)
    if source == "polars":
        return case(verb, pl.DataFrame(rows.to_dict("list")))
    if source != "file":
        request.getfixturevalue("streaming")
    if source == "dask":
        return case(verb, dd.from_pandas(rows, npartitions=2))
    rows.to_parquet(folder / "rows.parquet", row_group_size=ROWS // 2)
    return case(verb, folder / "rows.parquet")


SOURCES = pytest.mark.parametrize("source", ["array", "polars", "file", "stream", "dask"])


@SOURCES
@cases(EACH)
def test_every_source_gives_the_same_fit(case, source, tmp_path, request):
    ours, theirs = from_source(source, case, th.fit, tmp_path, request), case(data=case.rows)
    assert (not ours.problem.sample.source.is_in_memory) == (source in ("stream", "dask"))
    for part in ("params", "se"):
        for name, value in getattr(theirs, part).items():
            assert_allclose(getattr(ours, part)[name], value, 1e-9, err_msg=name)


@SOURCES
@cases([("weibull", ("event",)), ("dirichlet", ("weights",))])
def test_every_source_serves_every_verb(case, source, tmp_path, request):
    posterior, comparison = case(th.posterior), case(compared)
    ours = from_source(source, case, th.posterior, tmp_path, request)
    assert_allclose((case.entries(ours.mean) - case.entries(posterior.mean)) / case.entries(ours.sd), 0, atol=0.02)
    assert from_source(source, case, compared, tmp_path, request).ranking == comparison.ranking


def profile(case, rows, at, se, end):
    """The highest log-likelihood with the first parameter at `end`."""

    def loss(z):
        steps = 1e-5 * np.vstack([0 * z, np.eye(len(z)), -np.eye(len(z))])
        heights = case.height(np.insert(at[1:] + se[1:] * (z + steps), 0, end, axis=1), rows)
        return -np.nan_to_num(heights[0], neginf=-1e9), np.nan_to_num(np.subtract(*np.split(heights[1:], 2)) / -2e-5)

    return -(optimize.minimize(loss, 0 * at[1:], jac=True).fun if len(at) > 1 else loss(at[1:])[0])


@cases(EACH)
def test_an_interval_follows_the_options(case):
    fit, rows = case.groups(case())[-1]
    name, plain = case.free[0], case.without("debias")
    low, high = (np.ravel(end)[0] for end in fit.interval(name))
    maximum = plain.groups(plain())[-1][0]
    at, se = case.entries(maximum.params), case.entries(maximum.se)
    if "prior" in case.options:
        theirs = case.groups(case(th.posterior))[-1][0].interval(name)
        assert_allclose((low, high), [np.ravel(end)[0] for end in theirs], atol=0.05 * se[0])
        return
    if name == "df" and case.family in VECTORS:  # whose default is the profile interval
        drops = [2 * (maximum.loglik - profile(case, rows, at, se, end)) for end in (low, high)]
        residual_df = maximum.n - (maximum.aic / 2 + maximum.loglik) + 1
        cut = maximum.n * np.log1p(stats.t.ppf(0.975, residual_df) ** 2 / residual_df)  # as in a Gaussian's t interval
        assert_allclose(drops, cut, 1e-2)
        return
    ends = at[0] + stats.norm.ppf([0.025, 0.975]) * se[0]
    if case.family not in {*VECTORS, "laplace"}:
        ends = fit.interval(name, method="profile")
        drops = [2 * (maximum.loglik - profile(case, rows, at, se, end)) for end in ends]
        assert_allclose(drops, stats.chi2.ppf(0.95, 1), 1e-4)
    assert_allclose((low, high), [*ends], atol=0.6 * se[0])  # the default is a refinement of those


def in_both_ways(case, measure):
    """What a result gives; and for weights and groups, what repeated rows or the group's own rows give."""
    fit, rows = case.groups(case())[-1]
    bare = case.without("weights", "by")
    other = bare(data=rows.loc[rows.index.repeat(case.weights(rows).astype(int))])
    return measure(fit), measure(other) if bare.options != case.options else None


@cases(EACH)
def test_goodness_of_fit_follows_the_options(case):
    if case.family == "categorical" or "upper" in case.options:  # the first has no meaning, and the second is a gap
        with pytest.raises(th.DataError, match=r"no fit to test|interval censoring does not tell"):
            case().goodness_of_fit()
        return
    ours, repeated = in_both_ways(case, lambda fit: fit.goodness_of_fit(repeats=4))
    assert 0 < ours.pvalue <= 1
    assert repeated is None or ours.statistic == pytest.approx(repeated.statistic)
    if case.options - {"debias"}:
        assert ours.statistic != pytest.approx(case.without(*OPTIONS)().goodness_of_fit(repeats=1).statistic)
    is_plain = not case.options - {"fixed", "formula", "prior", "truncate"} and case.family not in UNORDERED
    if is_plain and not (law := case.law(case.entries(case().params)[None], case.rows)).discrete:
        seen = law.sf(case.rows["low"].to_numpy()) if "truncate" in case.options else 1
        u = np.sort((law.sf(case.rows["y"].to_numpy()) / seen).ravel())
        assert_allclose(ours.statistic, -ROWS - (2 * np.arange(ROWS) + 1) @ np.log(u * (1 - u[::-1])) / ROWS, 1e-6)


@cases(EACH)
def test_a_fit_is_updated_printed_saved_and_predicts(case, tmp_path):
    fit, new = case(), case.rows[-3:]
    assert_agree(case(data=case.rows[:80]).update(case.rows[80:]), fit, 1e-6)
    assert case.family in str(fit) and all(name in str(fit) or "by" in case.options for name in case.parameters)
    values, rows = new[case.arguments["y"]].to_numpy(), new if case.options & {"formula", "by"} else None
    expected = case.without("debias")(th.posterior).predict(rows).logpdf(values)
    assert_allclose(fit.predict(rows).logpdf(values), expected, atol=0.01)
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert_agree(loaded, fit, 1e-12)
    assert_allclose(loaded.predict(rows).logpdf(values), expected, atol=0.01)
    assert case.family in str(loaded)


@cases([("weibull", ("event", "by")), ("dirichlet", ("by", "prior")), ("multivariate_t", ("fixed",))])
def test_a_posterior_is_updated_printed_and_saved(case, tmp_path):
    posterior, new = case(th.posterior), case.rows[-3:]
    updated, values = case(th.posterior, case.rows[:80]).update(case.rows[80:]), new[case.arguments["y"]].to_numpy()
    posterior.save(tmp_path / "posterior.json")
    loaded, rows = th.load(tmp_path / "posterior.json"), new if "by" in case.options else None
    assert str(loaded) == str(posterior)
    assert_allclose(loaded.predict(rows).logpdf(values), posterior.predict(rows).logpdf(values))
    assert_allclose(updated.predict(rows).logpdf(values), posterior.predict(rows).logpdf(values), atol=0.01)


@cases([("dirichlet", ()), ("multivariate_t", ())])
def test_a_sampled_predictive_of_rows_is_calibrated(case):
    predictive = case(th.posterior).predict()
    rows = predictive.sample(500, seed=0)
    assert stats.kstest(predictive.pvalue(rows), "uniform").pvalue > 0.01
    assert_allclose((rows.mean(axis=0) - predictive.mean()) / rows.std(axis=0), 0, atol=3 / np.sqrt(500))


def test_kl_of_a_sampled_predictive_of_rows_is_refused():
    fit = Case("dirichlet", ())()
    with pytest.raises(th.DataError):
        th.kl(fit.predict(), fit)


def test_the_default_priors_of_rows_are_jeffreys():
    rows = table("multivariate_normal")[["y", "z"]].to_numpy()[:20]
    held_mean, held_cov = (
        th.posterior(rows, "multivariate_normal", fixed=fixed) for fixed in ({"mean": [0, 0]}, {"cov": np.eye(2)})
    )
    assert_allclose(held_mean.mean["cov"], stats.invwishart(20, rows.T @ rows).mean(), 0.005)
    assert_allclose([held_cov.mean["mean"], held_cov.sd["mean"]], [rows.mean(axis=0), [20**-0.5] * 2], 0.005)


def test_a_mode_takes_rows_with_missing_cells():
    case = Case("multivariate_normal", ("prior", "weights"))
    rows = case.rows.assign(z=case.rows["z"].where(case.rows["failed"] == 1))
    fit = case(data=rows, missing="use")
    assert_is_peak(lambda points: case.height(points, rows), case.entries(fit.params), case.entries(fit.se))


def test_a_mode_of_a_multivariate_t_may_be_the_normals():
    rows = np.random.default_rng(0).random((50, 2))
    ours, normal = (th.fit(rows, family, prior=NIW) for family in ("multivariate_t", "multivariate_normal"))
    assert (ours.status, ours.params["df"]) == ("boundary", np.inf)
    assert_allclose(ours.params["scatter"], normal.params["cov"], 1e-6)


def test_a_pooled_multivariate_normal_learns_a_likely_prior():
    rng = np.random.default_rng(0)
    covs = stats.invwishart(NIW.df, NIW.scale).rvs(30, rng)
    groups = np.array([rng.multivariate_normal(rng.multivariate_normal(NIW.mean, c / NIW.kappa), c, 5) for c in covs])
    found = th.posterior(groups.reshape(-1, 2), "multivariate_normal", by=np.arange(150) // 5, prior="pooled")
    (prior,) = found.priors.values()

    def evidence(points):
        """Row by row, each under the Student t that its group's earlier rows predict."""
        (m0, m1, kappa, df, a, b, c), total = points.T[..., None], 0
        for y, z in groups.transpose(1, 2, 0):
            law = elliptical(df - 1, m0, m1, *(each * (1 + 1 / kappa) / (df - 1) for each in (a, b, c)))
            total, d, e, share = total + log_densities(law, {"y": y, "z": z}), y - m0, z - m1, kappa / (kappa + 1)
            a, b, c = a + share * d * d, b + share * d * e, c + share * e * e
            m0, m1, kappa, df = y - share * d, z - share * e, kappa + 1, df + 1
        return total.sum(axis=1)

    at = np.array([*prior.mean, prior.kappa, prior.df, *prior.scale[np.tril_indices(2)]])
    assert_allclose(found.log_evidence.sum(), evidence(at[None]))
    truth = np.array([*NIW.mean, NIW.kappa, NIW.df, *np.array(NIW.scale)[np.tril_indices(2)]])
    assert evidence(at[None]) > evidence(truth[None])


@pytest.mark.parametrize(
    ("family", "arguments", "words"),
    [
        ("laplace", {"by": np.arange(ROWS) % 3, "prior": "pooled"}, "pooled.* needs a regular likelihood"),
        ("multivariate_normal", {"missing": "use", "debias": True}, "debias is not available"),
    ],
)
def test_other_gaps_say_so(family, arguments, words):
    case = Case(family, ())
    with pytest.raises(th.DataError, match=words):
        case(data=case.rows.assign(z=case.rows["x"].where(case.rows["failed"] == 1)), **arguments)
