"""What users read: printouts, numbers and messages of many calls.

`python tests/golden/cases.py` says which outputs differ in any digit from those on record, and `--record` takes them
as the new record. Names after it pick the cases that start so.
"""

import difflib
import json
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import thetahat as th
from thetahat.families import catalog

sys.path.append(str(Path(__file__).parent.parent))
from saved.cases import CASES as SAVED
from saved.cases import HERE, NEW, OLD, made

from examples import UNIVARIATE, known, typical

RECORD = Path(__file__).with_name("outputs.json")
SHARES = th.dirichlet([2, 1, 4]).sample(25, seed=1)


def digits(value):
    if isinstance(value, dict):
        return ", ".join(f"{name}: {digits(each)}" for name, each in value.items())
    return " ".join(f"{each:.6g}" for each in np.ravel(np.asarray(value, float)))


def attempts(*calls):
    """Each call's result, or its error."""
    for call in calls:
        try:
            found = call()
            yield found if isinstance(found, str) else digits(found)
        except (th.DataError, KeyError, AttributeError) as error:
            yield f"{type(error).__name__}: {error}"


def b10(d):
    return d.quantile(0.1)


def described(result, rows=None):
    response = {"labels": NEW["g"], "vector": NEW.fillna(2.0), "number": 3}[result.family.response]
    is_number = result.family.response == "number"
    yield from attempts(lambda: repr(result), lambda: " ".join(map(str, result.to_frame().columns)))
    yield from attempts(
        lambda: result.predict(rows).logpdf(response),
        lambda: result.predict(rows).sample(2, seed=1) if is_number else 0,
    )
    if is_number:
        yield from attempts(
            lambda: result.interval(b10, rows=rows), lambda: result.predict(rows).quantile([0.05, 0.999])
        )
    if hasattr(result, "params"):
        yield from attempts(
            lambda: result.params, lambda: result.se, lambda: [result.loglik, result.aic], lambda: result.cov
        )
        yield from attempts(lambda: result.quantile(0.9, rows) if is_number else 0, lambda: result.residuals()[:4])
        yield from attempts(lambda: result.goodness_of_fit(19).pvalue)
    else:
        yield from attempts(
            lambda: result.mean, lambda: result.sd, lambda: result.draws(2, seed=1), lambda: result.log_evidence
        )


def of_saved(name):
    fresh = made(name)
    yield from described(fresh, NEW)
    with tempfile.TemporaryDirectory() as folder:
        fresh.save(f"{folder}/model.json")
        yield " ".join(json.loads(Path(folder, "model.json").read_text())["model"])
        loaded = th.load(f"{folder}/model.json")
    yield from described(loaded, NEW)
    yield from attempts(lambda: repr(loaded.update(NEW)), lambda: repr(fresh.update(NEW)))
    yield from described(th.load(HERE / f"{name}.json"), NEW)


def of_family(name):
    truth = typical(name)
    x = truth.sample(40, seed=3)
    yield repr(truth)
    yield from attempts(lambda: [truth.mean(), truth.variance(), truth.logpdf(x[0]), truth.sf(x[0]), th.entropy(truth)])
    yield from attempts(
        lambda: repr(th.fit(x, name, **known(truth))), lambda: th.fit(x, name, debias=True, **known(truth)).params
    )


def shown(verb, *arguments, **options):
    return lambda: attempts(lambda: repr(verb(*arguments, **options)))


def full(verb, family, rows=None, **options):
    return lambda: described(verb(OLD, family, **options), rows)


def streamed(family, **options):
    import dask.dataframe as dd

    return attempts(lambda: repr(th.fit(dd.from_pandas(OLD, npartitions=3), family, **options)))


def information():
    first, second = (th.fit(table, "gamma", y="life") for table in (OLD, NEW))
    vectors = [th.fit(table[["x", "y"]], "multivariate_normal") for table in (OLD, NEW)]
    yield from attempts(
        lambda: repr(th.kl(first, second)), lambda: th.kl_noise(first, second), lambda: repr(th.kl(*vectors))
    )
    yield from attempts(
        lambda: repr(th.kl(OLD["life"], first)), lambda: th.cross_entropy(NEW, first), lambda: th.entropy(OLD["count"])
    )
    yield from attempts(
        lambda: th.kl(th.gamma(2, 3), th.lognormal(1.5, 0.8)), lambda: th.kl(th.dirichlet([1, 2]), th.dirichlet([3, 2]))
    )


def nested():
    pairs = [("normal", "y ~ x + g", "normal", "y ~ x"), ("gamma", "life ~ x + g", "gamma", "life ~ x")]
    pairs += [("negative_binomial", "count ~ x", "poisson", "count ~ x"), ("gamma", "life ~ x", "weibull", "life ~ 1")]
    for larger, more, smaller, fewer in pairs:
        fits = th.fit(OLD, larger, formula=more), th.fit(OLD, smaller, formula=fewer)
        yield from attempts(partial(fits[0].likelihood_ratio, fits[1]))


def ranked(**options):
    result = th.compare(OLD, **options)
    yield repr(result)
    yield from attempts(lambda: result.interval(b10))


def refusals():
    fit = partial(th.fit, OLD)
    return attempts(
        lambda: fit("gama", y="y"),
        lambda: fit("gamma", y="lif"),
        lambda: th.fit([1, -2, 3], "gamma"),
        lambda: fit("binomial", y="hits"),
        lambda: fit("normal", y="y", exposure="w"),
        lambda: fit("normal", y="gappy"),
        lambda: fit("normal", y="y", missing="use"),
        lambda: fit("uniform", formula="y ~ x"),
        lambda: fit("multivariate_t", formula="y ~ x"),
        lambda: fit("categorical", y="g", cov="robust"),
        lambda: fit("dirichlet", y=["x", "y"]),
        lambda: th.fit(SHARES / 2, "dirichlet"),
        lambda: fit("normal", y="y", fixed={"sigma": 1}),
        lambda: fit("normal", y="y", prior={"sd": "gamma(2)"}),
        lambda: fit("normal", formula="y ~ x**2"),
        lambda: fit("normal", y="y").interval("mean", 95),
        lambda: fit("normal", y="y", by="g")["nope"],
        lambda: th.posterior([1.0], "normal"),
        lambda: th.gamma(-1, 2),
    )


CASES = {
    **{f"saved {name}": partial(of_saved, name) for name in SAVED},
    **{f"family {name}": partial(of_family, name) for name in UNIVARIATE},
    "family names": lambda: map(repr, map(catalog.named, catalog.NAMES)),
    "fit dirichlet": shown(th.fit, SHARES, "dirichlet", debias=True),
    "fit multivariate t": shown(th.fit, OLD, "multivariate_t", y=["life", "count"], debias=True),
    "fit gaps": full(th.fit, "multivariate_normal", y=["gappy", "y"], missing="use"),
    "fit precision": full(th.fit, "normal", NEW, formula="y ~ x", weights="w", weighting="precision"),
    "fit sampling": full(th.fit, "gamma", NEW, formula="life ~ x", weights="w", weighting="sampling"),
    "fit rounded": shown(th.fit, OLD["y"].round(), resolution=1),
    "fit logarithm": shown(th.fit, OLD, formula="log(life) ~ x * g"),
    "fit grouped": shown(th.fit, OLD, "weibull", formula="life ~ x", event="seen", by="g"),
    "fit edge": shown(th.fit, {"a": [0, 1], "k": [0, 7]}, "binomial", formula="k ~ a", trials=30, link="identity"),
    "failure separated": shown(th.fit, OLD.assign(big=OLD.x > 3), "bernoulli", formula="big ~ x"),
    "failure firth": shown(th.fit, OLD.assign(big=OLD.x > 3), "bernoulli", formula="big ~ x", debias=True),
    "failure collinear": shown(th.fit, OLD.assign(z=2 * OLD.x), formula="y ~ x + z"),
    "failure equal": shown(th.fit, [2, 2, 2], "gamma"),
    "failure singular": shown(th.fit, OLD.assign(z=2 * OLD.x), "multivariate_normal", y=["x", "z"]),
    "prior lasso": shown(th.fit, OLD, formula="y ~ x + life", fixed={"sd": 1}, prior={"mean:*": "laplace(0, 0.05)"}),
    "prior shares": shown(th.fit, OLD, "categorical", y="g", prior={"p": th.dirichlet([2, 2, 2])}),
    "prior vectors": shown(th.fit, SHARES, "dirichlet", prior={"alpha": "gamma(2, 1)"}),
    "posterior weibull": full(th.posterior, "weibull", NEW, formula="life ~ x", event="seen"),
    "posterior lognormal": full(th.posterior, "lognormal", y="life"),
    "posterior binomial": full(th.posterior, "binomial", NEW, y="hits", trials="trials", by="g"),
    "posterior exponential": full(th.posterior, "exponential", y="life", event="seen"),
    "posterior categorical": full(th.posterior, "categorical", y="g"),
    "posterior vectors": full(th.posterior, "multivariate_normal", y=["x", "y"]),
    "posterior dirichlet": shown(th.posterior, SHARES, "dirichlet"),
    "posterior pooled normal": full(th.posterior, "normal", NEW, y="y", by="g", prior="pooled"),
    "posterior pooled vectors": shown(th.posterior, OLD, "multivariate_normal", y=["x", "y"], by="g", prior="pooled"),
    "stream normal": partial(streamed, "normal", y="y", by="g"),
    "stream weibull": partial(streamed, "weibull", y="life", event="seen"),
    "stream regression": partial(streamed, "poisson", formula="count ~ bs(x, df=4) + g"),
    "stream vectors": partial(streamed, "multivariate_normal", y=["x", "y"]),
    "compare lives": partial(ranked, families=["weibull", "gamma", "lognormal", "gev"], y="life", quantiles=[0.9]),
    "compare counts": partial(ranked, y="hits", trials="trials"),
    "compare groups": shown(th.compare, OLD, ["normal", "logistic"], y="y", by="site", criterion="kfold", folds=3),
    "compare vectors": shown(th.compare, pd.DataFrame(OLD[["x", "y"]])),
    "study": shown(th.study, th.gamma(2, 3), 10, 200, quantiles=[0.1]),
    "study gaussian": shown(th.study, th.normal(2, 3), 10, 200),
    "information": information,
    "nested": nested,
    "refusals": refusals,
}


def output(name):
    with warnings.catch_warnings(record=True, action="always") as caught:
        texts = list(CASES[name]())
    texts += [f"{each.category.__name__}: {each.message}" for each in caught if each.category is th.FitWarning]
    return "\n".join(texts).splitlines()


if __name__ == "__main__":
    from thetahat.kernels import jit

    jit.backend = "numpy"
    record = json.loads(RECORD.read_text(encoding="utf-8")) if RECORD.exists() else {}
    prefixes = tuple(word for word in sys.argv[1:] if word != "--record")
    found = {name: output(name) for name in CASES if name.startswith(prefixes or "")}
    if "--record" in sys.argv:
        RECORD.write_text(json.dumps(record | found, indent=0, ensure_ascii=False) + "\n", encoding="utf-8")
        sys.exit()
    changed = [name for name, lines in found.items() if lines != record.get(name)]
    for name in changed:
        print(*difflib.unified_diff(record.get(name, []), found[name], name, name, n=0, lineterm=""), sep="\n")
    print(f"{len(found) - len(changed)} passed, {len(changed)} failed")
    sys.exit(bool(changed))
