"""Some columns given others, and regression with several responses."""

from functools import partial

import numpy as np

import thetahat as th
from calibration.cells import Cell, covariates, missed, one_by_one, rejected

RESPONSES = ["a", "b", "c"]
COV = np.array([[1, 0.7, -1], [0.7, 2, 0.5], [-1, 0.5, 9]])
SLOPES = np.array([0.3, -1, 2])
FAMILY = "multivariate_normal"


def noise(size, rng):
    return th.multivariate_normal(np.zeros(3), COV).sample(size, rng)


def table(rows, repeats, rng, errors=noise):
    """Return many samples with the same covariates, of which `year` has no effect."""
    columns = {name: np.tile(column, repeats) for name, column in covariates("years", rows)[0].items()}
    values = np.outer(columns["x"], SLOPES) + errors(rows * repeats, rng)
    return columns | dict(zip(RESPONSES, values.T, strict=True)) | {"sample": np.repeat(np.arange(repeats), rows)}


def with_gaps(columns):
    """Return the table without a where c is high, and without every fifth b."""
    fifth = np.arange(len(columns["b"])) % 5 == 0
    return columns | {
        "a": np.where(columns["c"] > 2.5, np.nan, columns["a"]),
        "b": np.where(fifth, np.nan, columns["b"]),
    }


def fit(columns, right="x + year", **options):
    return th.fit(columns, FAMILY, formula=f"a + b + c ~ {right}", **options)


def of_parameters(fits):
    cov = missed(fits.interval("cov"), COV, fits.status)
    slope = missed(fits.interval("mean[a]:x"), SLOPES[0], fits.status)
    return {"slope": slope, "variance": cov[:, 0, 0], "covariance": cov[:, 1, 0]}


def of_intervals(rows, has_gaps, options, rng, repeats):
    columns = table(rows, repeats, rng)
    return of_parameters(fit(with_gaps(columns) if has_gaps else columns, by="sample", **options))


def of_uneven_noise(rows, rng, repeats):
    columns = table(rows, repeats, rng)
    spread = 0.5 + abs(columns["x"])
    columns["a"] = SLOPES[0] * columns["x"] + spread * rng.standard_normal(len(spread))
    return {"slope": of_parameters(fit(columns, by="sample", cov="robust"))["slope"]}


def of_terms(rows, right, rng, repeats):
    columns = table(rows, repeats, rng)
    return {"Wilks": rejected(fit(columns, "x", by="sample").likelihood_ratio(fit(columns, right, by="sample")).pvalue)}


def of_function(rows, rng):
    found, row = fit(table(rows, 1, rng)), {"x": 1.0, "year": 2010}
    correlation = found.interval(lambda d: d.scatter[0, 1] / np.sqrt(d.scatter[0, 0] * d.scatter[1, 1]), rows=row)
    quantile = found.interval(lambda d: d.loc[0, 0] + 2 * np.sqrt(d.scatter[0, 0]), rows=row)
    return {"correlation": missed(correlation, 0.7 / np.sqrt(2)), "quantile": missed(quantile, SLOPES[0] + 2)}


def of_new_rows(predictive, new):
    """How often new rows fall outside what their other columns, or none, lead one to expect."""
    return {
        "anomaly": rejected(predictive.pvalue(new)),
        "marginal": rejected(predictive.marginal("a").pvalue(new["a"])),
        "given": rejected(predictive.given({"b": new["b"], "c": new["c"]}).marginal("a").pvalue(new["a"])),
    }


def of_predictions(rows, has_gaps, options, rng):
    old, new = table(rows, 1, rng), table(rows, 5, rng)
    found = fit(with_gaps(old) if has_gaps else old, **options)
    return of_new_rows(found.predict(new), new) if found.status in ("converged", "boundary") else None


def of_structure(structure, rows, rng):
    """Twenty responses in mixed units, whose noise has one factor."""
    names, units = [f"y{i}" for i in range(20)], np.geomspace(0.1, 10, 20)
    x = rng.normal(size=rows + 100)
    y = units * (x[:, None] + rng.normal(size=(len(x), 1)) + rng.normal(size=(len(x), 20)))
    columns = {"x": x} | dict(zip(names, y.T, strict=True))
    old, new = ({name: each[some] for name, each in columns.items()} for some in (slice(rows), slice(rows, None)))
    found = th.fit(old, FAMILY, formula=" + ".join(names) + " ~ x", structure=structure)
    predictive = found.predict(new)
    return {
        "slope": [missed(found.interval(f"mean[{name}]:x"), unit) for name, unit in zip(names, units, strict=True)],
        "cov": missed(found.interval("cov"), np.outer(units, units) * (1 + np.eye(20))),
        "anomaly": rejected(predictive.pvalue(new)),
        "marginal": rejected(predictive.marginal("y0").pvalue(new["y0"])),
    }


def of_columns(truth, rows, rng):
    old, new = (dict(zip(RESPONSES, truth.sample(size, rng).T, strict=True)) for size in (rows, 20))
    found = th.posterior(old, truth.family).predict()
    return {name: errors for name, errors in of_new_rows(found, new).items() if name != "anomaly"}


def cells():
    subject, use = "several responses", {"missing": "use"}
    for rows in (10, 100):
        yield Cell("Confidence intervals", subject, rows, 4000, partial(of_intervals, rows, False, {}), False, True)
        simulate = one_by_one(partial(of_predictions, rows, False, {}))
        yield Cell("Predictive intervals, regressions", subject, rows, 500, simulate)
    for rows in (25, 100):
        yield Cell("Confidence intervals", f"{subject}, gaps", rows, 1000, partial(of_intervals, rows, True, use))
        yield Cell("Confidence intervals", f"{subject}, robust", rows, 2000, partial(of_uneven_noise, rows))
    yield Cell("Confidence intervals", f"{subject}, functions", 15, 100, one_by_one(partial(of_function, 15)))
    simulate = one_by_one(partial(of_predictions, 25, True, use))
    yield Cell("Predictive intervals, regressions", f"{subject}, gaps", 25, 100, simulate)
    for structure in ("shrunk", "factor(1)"):
        simulate = one_by_one(partial(of_structure, structure, 18))
        yield Cell("Predictive intervals, regressions", f"{subject}, {structure}", 18, 50, simulate)
    for right in ("x + year", "x + poly(year, 4)"):
        yield Cell("Likelihood-ratio tests", f"{subject}, {right}", 12, 4000, partial(of_terms, 12, right))
    normal, student = th.multivariate_normal(np.zeros(3), COV), th.multivariate_t(4, np.zeros(3), COV)
    yield Cell("Predictive intervals", "columns of a normal", 10, 1000, one_by_one(partial(of_columns, normal, 10)))
    yield Cell("Predictive intervals", "columns of a t", 30, 100, one_by_one(partial(of_columns, student, 30)))
