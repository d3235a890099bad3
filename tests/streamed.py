"""One table and many calls on it, for the tests of every source that is read in blocks."""

import numpy as np
import pandas as pd

ROWS = 12_000


def table(rows=ROWS, seed=0):
    """Sorted by its response, with a rare level, ragged groups, gaps and a large offset."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.uniform(1, 5, rows)
    site = rng.choice(["north", "east", "south"], rows, p=[0.6, 0.39, 0.01])
    life, stop = 100 * rng.weibull(1.7, rows) * np.exp(0.2 * x), rng.uniform(20, 300, rows)
    columns = {
        "life": life,
        "hours": np.minimum(life, stop),
        "failed": 1 * (life < stop),
        "from": np.floor(life / 20) * 20,
        "to": np.floor(life / 20) * 20 + 20,
        "entry": life * rng.uniform(0, 0.5, rows),
        "x": x,
        "z": z,
        "twin": x + 1e-4 * rng.normal(size=rows),
        "y": 1 + 2 * x + np.sin(z) + (site == "east") + rng.standard_t(6, rows),
        "clock": 1e9 + np.log(life),
        "site": site,
        "unit": rng.geometric(0.02, rows) % 90,
        "w": rng.integers(0, 4, rows),
        "count": rng.negative_binomial(3, 3 / (3 + z * np.exp(0.3 * x))),
        "won": 1 * (rng.random(rows) < 1 / (1 + np.exp(-x))),
        "holes": np.where(rng.random(rows) < 0.1, np.nan, x + rng.normal(size=rows)),
    }
    shares = dict(zip("abc", rng.dirichlet([2, 3, 5], rows).T, strict=True))
    return pd.DataFrame(columns | shares).sort_values("life", ignore_index=True)


FITS = {
    "offset": ("normal", {"y": "clock"}),
    "weights": ("gamma", {"y": "life", "weights": "w"}),
    "weibull": ("weibull", {"y": "life"}),
    "gev": ("gev", {"y": "life"}),
    "threshold": ("weibull3", {"y": "life"}),
    "limit": ("student_t", {"y": "z"}),
    "uniform": ("uniform", {"y": "z", "debias": True}),
    "pareto": ("pareto", {"y": "z"}),
    "laplace": ("laplace", {"y": "y", "weights": "w"}),
    "fixed": ("weibull", {"y": "life", "fixed": {"shape": 1.5}}),
    "censored": ("weibull", {"y": "hours", "event": "failed"}),
    "censored sums": ("exponential", {"y": "hours", "event": "failed"}),
    "interval": ("lognormal", {"y": "from", "upper": "to"}),
    "truncated": ("weibull", {"y": "life", "truncate": ("entry", None)}),
    "one window": ("normal", {"y": "z", "truncate": (0.5, None)}),
    "counts": ("negative_binomial", {"y": "count"}),
    "exposure": ("poisson", {"y": "count", "exposure": "z"}),
    "labels": ("categorical", {"y": "site"}),
    "dropped": ("student_t", {"y": "holes", "missing": "drop", "fixed": {"df": 5}}),
    "vector": ("multivariate_normal", {"y": ["x", "y", "clock"]}),
    "gaps": ("multivariate_normal", {"y": ["x", "holes"], "missing": "use"}),
    "factors": ("multivariate_normal", {"y": ["x", "y", "holes", "count"], "structure": "factor(1)", "missing": "use"}),
    "shrunk": ("multivariate_normal", {"y": ["x", "y", "life"], "structure": "shrunk", "by": "won", "weights": "w"}),
    "vector t": ("multivariate_t", {"y": ["x", "y"]}),
    "shares": ("dirichlet", {"y": ["a", "b", "c"]}),
    "debias": ("weibull", {"y": "life", "debias": True}),
    "robust": ("gamma", {"y": "life", "cov": "robust"}),
    "prior": ("weibull", {"y": "life", "prior": {"shape": "lognormal(1, 0.01)"}}),
    "few groups": ("weibull", {"y": "hours", "event": "failed", "by": "site"}),
    "many groups": ("weibull", {"y": "life", "by": ["site", "unit"]}),
    "group sums": ("gamma", {"y": "life", "by": "unit"}),
    "group moments": ("normal", {"y": "clock", "by": ["unit", "site"], "debias": True}),
    "group limits": ("student_t", {"y": "y", "by": "unit"}),
    "group priors": ("weibull", {"y": "life", "by": "unit", "prior": {"shape": "lognormal(1, 0.1)"}}),
    "group corners": ("laplace", {"y": "y", "by": "site"}),
    "pooled": ("poisson", {"y": "count", "by": "unit", "prior": "pooled"}),
    "least squares": ("normal", {"formula": "y ~ x * site + C(unit) + log(z)", "weights": "w"}),
    "ill-conditioned": ("normal", {"formula": "y ~ x + twin + holes", "missing": "drop", "cov": "robust"}),
    "splines": ("normal", {"formula": "y ~ bs(z, df=6) + cr(center(x), df=4, constraints='center')"}),
    "learnt": ("poisson", {"formula": "count ~ poly(z, 3) + scale(x) + cr(unit, df=3) + C(life > 330) - 1"}),
    "learnt lasso": ("normal", {"formula": "y ~ x + z + a + b + site", "prior": "lasso"}),
    "firth": ("bernoulli", {"formula": "won ~ x + site", "debias": True}),
    "survival": ("weibull", {"formula": {"scale": "hours ~ x", "shape": "~ site"}, "event": "failed"}),
    "curve": ("normal", {"formula": "y ~ k + m * x + sin(f * z)", "start": {"k": 1, "m": 1, "f": 1}}),
    "lasso": ("normal", {"formula": "y ~ x + z + a", "prior": {"mean:*": "laplace(0, 0.005)"}}),
    "formula offset": ("poisson", {"formula": "count ~ x + offset(log(z))"}),
    "clusters": ("normal", {"formula": "y ~ x + offset(z)", "cluster": "unit", "by": "won"}),
    "clustered counts": ("poisson", {"y": "count", "cluster": "unit"}),
    "absolute errors": ("laplace", {"formula": "y ~ x + z", "weights": "w"}),
    "responses": ("multivariate_normal", {"formula": "y + log(z) + clock ~ x + C(unit)", "weights": "w"}),
    "responses with gaps": ("multivariate_normal", {"formula": "y + holes ~ z + site", "missing": "use", "by": "won"}),
    "clustered responses": ("multivariate_normal", {"formula": "y + life ~ x + twin", "cluster": "unit"}),
    "group lines": ("normal", {"formula": "y ~ x + z", "by": "unit"}),
    "group regression": ("poisson", {"formula": "count ~ x", "by": "site", "exposure": "z"}),
}

# The search for a learnt strength stops some 3e-5 standard errors from its end, so these agree no further.
LEARNT_TOLERANCE = 1e-4
LEARNT = {
    "smooths": ("normal", {"formula": "y ~ s(z, by=site, k=6) + s(x)", "weights": "w"}),
    "smooth sd": ("normal", {"formula": {"mean": "y ~ x + s(z, k=8)", "sd": "~ s(x, k=6)"}}),
    "smooth groups": ("poisson", {"formula": "count ~ s(z, k=5)", "by": "site"}),
    "ridge": ("weibull", {"formula": "hours ~ x + z + site", "event": "failed", "prior": "ridge"}),
}


def assert_agree(ours, theirs, tolerance=1e-9):
    """Estimates are held to the tolerance of their size, or of their standard error if that is larger."""
    assert np.array_equal(ours.status, theirs.status)
    assert np.array_equal(ours.n, theirs.n)
    assert (ours.dropped, ours.labels, list(ours.params)) == (theirs.dropped, theirs.labels, list(theirs.params))
    assert not hasattr(theirs, "keys") or ours.keys() == theirs.keys()
    is_found = np.isin(theirs.status, ("converged", "boundary"))
    np.testing.assert_allclose(np.asarray(ours.loglik)[is_found], np.asarray(theirs.loglik)[is_found], tolerance)
    for name, value in theirs.params.items():
        pairs = (np.asarray(each)[is_found] for each in (ours.params[name], value, ours.se[name], theirs.se[name]))
        mine, value, my_error, error = pairs
        gap = np.subtract(mine, value, where=mine != value, out=np.zeros(value.shape))
        assert np.all(abs(gap) <= tolerance * np.fmax(abs(value), error)), name
        np.testing.assert_allclose(my_error, error, tolerance, err_msg=name)
