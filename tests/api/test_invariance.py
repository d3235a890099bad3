"""What must not matter to any verb: units, origins, the coding of factors, weights against repeats, and the source.

A `Setting` is one way of presenting the same data. Each verb gives its answer in the original units, so that it can be
set against the plain setting's. To cover a new verb or a new change, add it to `VERBS` or `CHANGES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.models.streaming import subsample


def make_table(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.lognormal(0, 0.5, n), "g": np.resize([*"abc"], n)})
    effect = 0.4 * table.x - 0.3 * table.z + 0.5 * (table.g == "b")
    return table.assign(
        level=2 + effect + rng.normal(0, 0.7, n),
        time=np.exp(effect) * rng.weibull(2, n),
        count=rng.poisson(np.exp(1.5 + effect)),
        failed=1 * (rng.random(n) < 0.8),
        w=rng.integers(1, 4, n),
    )


WEIGHTED = make_table(24, seed=0)
TABLE = WEIGHTED.loc[WEIGHTED.index.repeat(WEIGHTED.w)].reset_index(drop=True)
NEW_ROWS = make_table(6, seed=1).assign(w=1, failed=1)


class Objective(NamedTuple):
    family: str
    response: str
    rival: str  # a family to compare it with
    right: str | None = None  # of the formula, without the term z that is tested
    event: str | None = None


MODELS = {
    "gumbel": Objective("gumbel", "level", "normal"),
    "gamma": Objective("gamma", "time", "lognormal"),
    "linear": Objective("normal", "level", "logistic", "x * {g}"),
    "survival": Objective("weibull", "time", "lognormal", "x + {g}", "failed"),
    "counts": Objective("poisson", "count", "geometric", "x + {g}"),
}


@dataclass(frozen=True)
class Setting:
    model: Objective
    folder: Path
    unit: float = 1  # of the response
    origin: float = 0
    covariate_unit: float = 1
    covariate_origin: float = 0
    factor: str = "g"
    labels: tuple = ("a", "b", "c")
    is_weighted: bool = False
    source: Callable = lambda table, path: table

    def presented(self, table):
        return table.assign(
            **{self.model.response: self.origin + self.unit * table[self.model.response]},
            x=self.covariate_origin + self.covariate_unit * table.x,
            z=self.covariate_origin + self.covariate_unit * table.z,
            g=table.g.map(dict(zip("abc", self.labels, strict=True))),
        )

    @cached_property
    def data(self):
        return self.source(self.presented(WEIGHTED if self.is_weighted else TABLE), self.folder / "table")

    @property
    def rows(self):
        return self.presented(NEW_ROWS[:2]) if self.model.right else None

    def arguments(self, tested=" + z"):
        model = self.model
        arguments = {"event": model.event, "weights": "w" if self.is_weighted else None}
        if model.right is None:
            return arguments | {"y": model.response}
        return arguments | {"formula": f"{model.response} ~ {model.right.format(g=self.factor)}{tested}"}

    @cached_property
    def fit(self):
        return th.fit(self.data, self.model.family, **self.arguments())

    @property
    def slope(self):
        """The name of z's coefficient, and what takes it to the original units."""
        name, link = next(iter(self.fit.links.items()))
        return f"{name}:z", self.covariate_unit / (self.unit if link == "identity" else 1)

    def values(self, values):
        """Values of the response, in its original units."""
        return (np.ravel(values) - self.origin) / self.unit

    def loglik(self, fit, more=0):
        """In the original units, in which only exact rows have a density."""
        exact = TABLE.failed.sum() if self.model.event else len(TABLE)
        return fit.loglik + (exact + more) * np.log(self.unit)

    def means(self, fit):
        return self.values(fit.distribution(self.rows).mean())


def fit(s):
    errors = [s.fit.se[s.slope[0]] * s.slope[1]] if s.model.right else []
    return [*s.means(s.fit), *errors, s.loglik(s.fit), s.fit.aic + 2 * s.fit.loglik, s.fit.bic + 2 * s.fit.loglik]


def debias(s):
    return s.values(th.fit(s.data, s.model.family, debias=True, **s.arguments()).quantile(0.9, s.rows))


def interval(s):
    return s.values(s.fit.interval(lambda d: d.mean(), rows=s.rows)[:2])


def table(s):
    name, factor = s.slope
    row = s.fit.to_frame().set_index("parameter").loc[name]
    return [row.low * factor, row.high * factor, np.log(row.pvalue)]


def likelihood_ratio(s):
    statistic, df, pvalue = s.fit.likelihood_ratio(th.fit(s.data, s.model.family, **s.arguments(tested="")))
    return [statistic, df, np.log(pvalue)]


def posterior(s):
    found = th.posterior(s.data, s.model.family, **s.arguments())
    return s.values(found.interval(lambda d: d.mean(), rows=s.rows)[:2])


def predict(s):
    found = s.fit.predict(s.rows)
    return [*s.values(found.mean()), *np.ravel(np.sqrt(found.variance())) / s.unit]


def compare(s):
    families = [s.model.family, s.model.rival]
    found = th.compare(s.data, families, **s.arguments())
    return [families.index(found.ranking[0]), found[families[0]].aic - found[families[1]].aic]


def goodness_of_fit(s):
    return s.fit.goodness_of_fit(repeats=19).statistic


def information(s):
    ours, rival = s.fit.distribution(s.rows), th.fit(s.data, s.model.rival, **s.arguments()).distribution(s.rows)
    entropies = np.hstack([th.entropy(ours), th.cross_entropy(s.presented(NEW_ROWS), s.fit)])
    return [*(entropies - np.log(s.unit)), *np.ravel(th.kl(ours, rival))]


def residuals(s):
    """Of the exact rows of a continuous response, since the others' are drawn at random."""
    found = np.repeat(s.fit.residuals(), WEIGHTED.w if s.is_weighted else 1)
    return found[TABLE.failed == 1]


def update(s):
    both = s.fit.update(s.presented(NEW_ROWS))
    return [*s.means(both), s.loglik(both, more=len(NEW_ROWS))]


def save_and_load(s):
    s.fit.save(s.folder / "fit.json")
    loaded = th.load(s.folder / "fit.json")
    return [*s.means(loaded), s.loglik(loaded), loaded.aic + 2 * loaded.loglik]


EXACT, SEARCHED, SAMPLED = 1e-6, 1e-3, 3e-2
VERBS = {
    fit: EXACT,
    debias: EXACT,
    interval: SEARCHED,
    table: SEARCHED,
    likelihood_ratio: SEARCHED,
    posterior: SAMPLED,
    predict: SAMPLED,
    compare: EXACT,
    goodness_of_fit: EXACT,
    information: EXACT,
    residuals: EXACT,
    update: EXACT,
    save_and_load: EXACT,
}


def as_csv(table, path):
    table.to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


def as_parquet(table, path):
    table.to_parquet(path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


REGRESSIONS = ("linear", "survival", "counts")
CHANGES = {  # each with the models that it is tried on
    "small units": ({"unit": 1e-7}, ("gamma", "linear")),
    "large units": ({"unit": 1e7}, ("gumbel", "survival")),
    "origin": ({"origin": 1e4}, ("gumbel", "linear")),
    "covariates' units": ({"covariate_unit": 1e6}, REGRESSIONS),
    "covariates' origin": ({"covariate_origin": 2020}, REGRESSIONS),
    "baseline level": ({"labels": ("z", "b", "a")}, ("linear", "counts")),
    "contrasts": ({"factor": "C(g, contr.sum)", "labels": (1, 2, 3)}, ("linear", "survival")),
    "weights": ({"is_weighted": True}, tuple(MODELS)),
    "dict": ({"source": lambda table, _: table.to_dict("list")}, ("linear",)),
    "polars": ({"source": lambda table, _: pl.from_pandas(table)}, ("linear",)),
    "arrow": ({"source": lambda table, _: pa.Table.from_pandas(table)}, ("linear",)),
    "csv": ({"source": as_csv}, ("linear",)),
    "parquet": ({"source": as_parquet}, ("linear",)),
    "dask": ({"source": lambda table, _: dd.from_pandas(table, npartitions=2)}, ("linear",)),
}


def applies(verb, model):
    if verb in (table, likelihood_ratio):
        return model.right is not None
    return verb is not residuals or model.response != "count"


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """Makes each setting once, so that the verbs share its fit."""

    @cache
    def make(model, change=None):
        plain = Setting(MODELS[model], tmp_path_factory.mktemp("setting"))
        return replace(plain, **CHANGES[change][0]) if change else plain

    return make


@cache
def answer(verb, setting):
    return np.array(verb(setting), float)


@pytest.mark.parametrize(
    ("verb", "change", "model"),
    [
        (verb, change, model)
        for change, (_, models) in CHANGES.items()
        for model in models
        for verb in VERBS
        if applies(verb, MODELS[model])
    ],
)
def test_the_answer_stays(verb, change, model, setting):
    expected = answer(verb, setting(model))
    assert np.isfinite(expected).all()
    assert_allclose(answer(verb, setting(model, change)), expected, rtol=VERBS[verb], atol=VERBS[verb] / 10)


@pytest.mark.parametrize("verb", [fit, debias, interval, table, predict, compare, update, save_and_load])
def test_the_answer_stays_when_the_rows_are_streamed(verb, setting, monkeypatch):
    """A small Dask frame is gathered. Here it is made to stay in its partitions, for the verbs that allow that."""
    monkeypatch.setattr(subsample, "SUBSAMPLE", 30)
    streamed = replace(setting("linear", "dask"))  # a copy, without the fit that it has cached
    assert streamed.fit.problem.sample.is_absent
    assert_allclose(verb(streamed), answer(verb, setting("linear")), rtol=VERBS[verb], atol=VERBS[verb] / 10)
