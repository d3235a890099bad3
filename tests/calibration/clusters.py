"""Mixtures of multivariate normals and t's."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import USABLE, Cell, missed, one_by_one, rejected

LOADINGS = np.array([[1.0], [0.8], [-0.6], [0.9]])
NOISE = np.array([0.5, 1, 0.7, 0.6])
COVS = {"full": LOADINGS @ LOADINGS.T + np.diag(NOISE), "diagonal": np.diag(NOISE)}
COVS |= {"factor(1)": COVS["full"], "shrunk": COVS["full"]}


def truth_of(apart, structure="full", df=None):
    cov, second = COVS[structure], apart * np.array([1, -0.5, 0.5, 0])
    if df:
        return th.mixture("multivariate_t", 2)(0.4, df, np.zeros(4), cov, 0.6, df, second, 1.5 * cov)
    return th.mixture("multivariate_normal", 2)(0.4, np.zeros(4), cov, 0.6, second, 1.5 * cov)


def drawn(truth, rows, options, rng):
    x = truth.sample(rows, rng)
    if "missing" in options:  # more often where the first column is high
        x[:, 1:][rng.random((rows, 3)) < np.where(x[:, :1] > 1, 0.3, 0.1)] = np.nan
    return x


def of_intervals(truth, rows, options, rng, repeats):
    x = drawn(truth, rows * repeats, options, rng)
    fits = th.fit(x, truth.family, by=np.arange(len(x)) // rows, **options)
    true = truth.params | {"loadings_1": LOADINGS, "noise_1": NOISE}
    names = [name for name in fits.params if name.endswith("_1")]
    misses = {name: missed(fits.interval(name), true[name], fits.status) for name in names}
    if options.get("structure") == "diagonal":
        misses["cov_1"] = misses["cov_1"].diagonal(axis1=1, axis2=2)
    return {name: each.reshape(len(each), -1).mean(axis=1) for name, each in misses.items()}


def of_function(truth, rows, rng):
    fit = th.fit(truth.sample(rows, rng), truth.family)

    def regression(distribution):
        return distribution.given({0: 1.0}).mean()[0]

    return {"conditional mean": missed(fit.interval(regression), regression(truth))}


def of_predictions(truth, rows, options, rng):
    fit, new = th.fit(drawn(truth, rows, options, rng), truth.family, **options), truth.sample(200, rng)
    if fit.status not in USABLE:
        return None
    predictive = fit.predict()
    given = predictive.given({0: new[:, 0], 2: new[:, 2]}).marginal(1)
    return {"anomaly": rejected(predictive.pvalue(new)), "given": rejected(given.pvalue(new[:, 1]))}


def of_wide_rows(structure, rows, rng):
    """Twenty columns with two common factors."""
    loadings = np.random.default_rng(0).normal(size=(20, 2))
    cov = loadings @ loadings.T + np.eye(20)
    truth = th.mixture("multivariate_normal", 2)(0.4, np.zeros(20), cov, 0.6, np.full(20, 6), 1.5 * cov)
    fit = th.fit(truth.sample(rows, rng), truth.family, structure=structure)
    return {"anomaly": rejected(fit.predict().pvalue(truth.sample(200, rng)))}


def of_goodness(truth, rows, rng):
    return {"p-value": rejected(th.fit(truth.sample(rows, rng), truth.family).goodness_of_fit(19).pvalue)}


SITUATIONS = {
    "apart": (truth_of(8), 60, {}),
    "overlapping": (truth_of(3), 400, {}),
    "gaps": (truth_of(5), 200, {"missing": "use"}),
    "diagonal": (truth_of(5, "diagonal"), 60, {"structure": "diagonal"}),
    "factor": (truth_of(5), 400, {"structure": "factor(1)"}),
    "shrunk": (truth_of(8), 60, {"structure": "shrunk"}),
    "shrunk and overlapping": (truth_of(3), 400, {"structure": "shrunk"}),
    "t's": (truth_of(6, df=5), 400, {}),
}


def cells():
    for name, (truth, rows, options) in SITUATIONS.items():
        subject, repeats = f"mixture of rows, {name}", 150 if name.startswith(("factor", "shrunk")) else 400
        yield Cell("Intervals, vectors", subject, rows, repeats, partial(of_intervals, truth, rows, options))
        simulate = one_by_one(partial(of_predictions, truth, rows, options))
        yield Cell("Predictive intervals", subject, rows, repeats // 3, simulate)
    for structure, rows in (("full", 150), ("shrunk", 50), ("factor(2)", 80), ("pca(2)", 80)):
        simulate = one_by_one(partial(of_wide_rows, structure, rows))
        yield Cell("Anomaly scores", f"mixture of wide rows, {structure}", rows, 60, simulate)
    simulate = one_by_one(partial(of_function, truth_of(5), 200))
    yield Cell("Intervals, vectors", "mixture of rows, a function", 200, 300, simulate)
    yield Cell("Goodness of fit", "mixture of rows", 100, 200, one_by_one(partial(of_goodness, truth_of(8), 100)))
