"""A case of the sweep, and the cases that follow any fit."""

import io
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import thetahat as th
from thetahat.reporting import report


class Case(NamedTuple):
    work: str
    ours: Callable[..., Any]
    peer: str = ""
    theirs: Callable[[], Any] | None = None
    peer_scale: float = 1.0
    after: Callable[[], Any] | None = None  # the fit that `ours` takes: a fresh one, since a result keeps its answers


def drawn(result):
    from matplotlib import pyplot

    figure = result.plot()
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def saved(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save(f"{folder}/result.json")
        return th.load(f"{folder}/result.json")


def upper_quantile(distribution):
    return distribution.quantile(0.9)


def following(label, fit, **calls):
    for name, call in calls.items():
        yield Case(f"{name} of {label}", call, after=fit)


def methods(label, fit, rows=None, **more):
    """What follows a fit of one number. `more` adds calls or replaces them, and None leaves one out."""
    calls = {
        "print": repr,
        "interval": lambda fit: fit.interval(upper_quantile, rows=rows),
        "predict": lambda fit: fit.predict(rows).quantile(0.9),
        "goodness_of_fit": lambda fit: fit.goodness_of_fit(99),
        "plot": drawn,
        "save": saved,
    }
    yield from following(label, fit, **{name: call for name, call in (calls | more).items() if call})


def fit_and_methods(label, fit, peer=(), rows=None, **more):
    yield Case(f"fit {label}", fit, *peer)
    yield from methods(label, fit, rows, **more)


def term_tests(fit):
    return fit.term_tests()


def reported(rows=None):
    return lambda fit: report(fit, quantiles=[0.9], at=rows)
