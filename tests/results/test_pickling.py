"""Results pickle and copy, and answer afterwards as they did before."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from saved.cases import CASES, NEW, OLD, made, rows, values

import thetahat as th
from thetahat.models.streaming import posing

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

MODELS = CASES | {
    "irregular": (th.fit, "uniform", {"y": "life"}),
    "rounded": (th.fit, "normal", {"y": "even", "resolution": 1}),
    "event_as_text": (th.fit, "exponential", {"y": "life", "event": "site == 1"}),
    "sampled": (th.fit, "normal", {"formula": "log(life) ~ x", "weights": "w", "weighting": "sampling"}),
    "grouped_regression": (th.fit, "normal", {"formula": "y ~ x", "by": "site"}),
    "student_vectors": (th.fit, "multivariate_t", {"y": ["x", "life"]}),
    "gappy_vectors": (th.fit, "multivariate_normal", {"y": ["gappy", "y"], "missing": "use"}),
    "penalised": (th.fit, "poisson", {"formula": "count ~ x", "prior": {"mean:x": "normal(0, 1)"}}),
    "shares": (th.posterior, "categorical", {"y": "g", "by": "site"}),
    "wishart": (th.posterior, "multivariate_normal", {"y": ["x", "y"]}),
}


def pickled(result):
    return pickle.loads(pickle.dumps(result))


def fitted(name, data=OLD):
    verb, family, arguments = MODELS[name]
    return verb(data, family, **arguments)


def outcome(question, result):
    """The answer, or the words of the refusal."""
    try:
        return question(result)
    except th.DataError as error:
        return str(error)


def answers(result):
    """What most methods give."""
    is_fit = isinstance(result, th.Fit | th.Fits)
    questions = [
        repr,
        values,
        lambda each: tuple(each.interval(next(iter(each.params if is_fit else each.mean)), 0.8)),
        lambda each: getattr(each.update(NEW), "params" if is_fit else "mean"),
        lambda each: each.residuals(seed=0) if is_fit else each.draws(5, seed=0),
    ]
    return [outcome(question, result) for question in questions]


@pytest.mark.parametrize("name", MODELS)
def test_a_copy_answers_alike_whether_made_before_or_after_use(name):
    result = fitted(name)
    unused = pickled(result)
    expected = answers(result)
    for twin in (unused, pickled(result), copy.deepcopy(result)):
        assert type(twin) is type(result)
        np.testing.assert_equal(answers(twin), expected)


@pytest.mark.parametrize("name", CASES)
def test_without_data_is_the_loaded_result(name, tmp_path):
    result = made(name)
    result.save(tmp_path / "model.json")
    loaded = th.load(tmp_path / "model.json")
    expected = answers(loaded)
    for twin in (result.without_data(), pickled(result.without_data()), copy.deepcopy(loaded)):
        assert type(twin) is type(loaded) is type(result)
        assert getattr(twin, "estimator", None) == getattr(result, "estimator", None)
        np.testing.assert_equal(answers(twin), expected)


@pytest.mark.parametrize(
    "name", ["normal", "event_as_text", "groups", "vectors", "linear", "counts", "pooled", "sampled"]
)
def test_the_pickle_without_data_does_not_grow_with_the_rows(name):
    few, many = (fitted(name, rows(n, 3)) for n in (30_000, 60_000))
    assert len(pickle.dumps(many)) > len(pickle.dumps(few)) + 200_000
    assert len(pickle.dumps(many.without_data())) < len(pickle.dumps(few.without_data())) + 1000


def test_one_group_without_data_drops_the_other_groups():
    fit = th.fit(OLD, "normal", y="y", by="g")["7a"]
    light = pickled(fit.without_data())
    assert type(light) is th.Fit and light.params == fit.params and len(light.estimates.status) == 1


def test_arrays_that_were_arguments_go_too():
    def size(n):
        data = rows(n, 3)
        return len(pickle.dumps(th.fit(data["y"].to_numpy(), weights=data["w"].to_numpy()).without_data()))

    assert size(20_000) < size(100) + 100


def test_a_fit_of_a_file(tmp_path):
    OLD.to_csv(tmp_path / "rows.csv", index=False)
    fit = fitted("linear", tmp_path / "rows.csv")
    np.testing.assert_equal(answers(pickled(fit)), answers(fit))


@pytest.mark.parametrize("name", ["censored", "linear", "pooled"])
def test_a_result_of_a_file_that_is_read_in_blocks(name, tmp_path, monkeypatch):
    monkeypatch.setattr(posing, "MOST_CELLS", 10)
    OLD.to_parquet(tmp_path / "rows.parquet", row_group_size=16)
    result = fitted(name, tmp_path / "rows.parquet")
    assert not result.problem.sample.source.is_in_memory
    expected = answers(result)
    for twin in (pickled(result), copy.deepcopy(result)):
        np.testing.assert_equal(answers(twin), expected)


@pytest.mark.parametrize("by", [None, "site"])
def test_a_comparison_and_its_best(by):
    comparison = th.compare(OLD, ["gamma", "weibull", "lognormal"], y="life", by=by, quantiles=[0.9])
    unused, printout = pickled(comparison), repr(comparison)
    interval = comparison.interval(lambda d: d.quantile(0.9))
    for twin in (unused, pickled(comparison), copy.deepcopy(comparison)):
        assert repr(twin) == printout and twin.to_frame().equals(comparison.to_frame())
        np.testing.assert_equal(tuple(twin.interval(lambda d: d.quantile(0.9))), tuple(interval))
    assert repr(pickled(comparison.without_data())) == printout

    best = comparison.best if by is None else comparison.best[1]
    assert pickled(best).interval(lambda d: d.mean()) == best.interval(lambda d: d.mean())


def test_a_comparison_without_data_does_not_drop_a_rival_that_needs_rows():
    light = th.compare(OLD, ["gamma", "weibull"], y="life").without_data()
    with pytest.raises(th.DataError, match="needs the rows"):
        light.interval(lambda d: d.quantile(0.9))
    assert "over" in light.best.interval(lambda d: d.quantile(0.9), method="wald").method


def test_results_come_back_from_another_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in ("gamma", "linear", "pooled"):
            verb, family, arguments = MODELS[name]
            result = pool.submit(verb, OLD, getattr(th, family), **arguments).result()
            np.testing.assert_allclose(values(result), values(fitted(name)), rtol=1e-9)
        comparison = pool.submit(th.compare, OLD["life"], ["gamma", "weibull"]).result()
    assert repr(comparison) == repr(th.compare(OLD["life"], ["gamma", "weibull"]))


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib(mmap_mode, tmp_path):
    joblib = pytest.importorskip("joblib")
    results = [fitted(name) for name in ("gamma", "groups", "linear", "pooled", "draws")]
    joblib.dump(results, tmp_path / "results.joblib")
    for twin, result in zip(joblib.load(tmp_path / "results.joblib", mmap_mode), results, strict=True):
        np.testing.assert_allclose(values(twin), values(result), rtol=1e-9)
        assert repr(twin) == repr(result)
