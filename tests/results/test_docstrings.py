"""The examples in the docstrings of results run as they are written, and each public member has one."""

import doctest
import importlib
import inspect

import numpy as np
import pytest

import thetahat as th

RESULTS = [
    "base",
    "chosen",
    "comparison",
    "fit",
    "fit_estimates",
    "fit_inference",
    "fit_printout",
    "loading",
    "posterior",
]
MODULES = ["api.fit", "api.posterior", *(f"results.{name}" for name in RESULTS)]
FOR_THE_PACKAGE = {
    "checks",
    "distribution_at",
    "has_credible_intervals",
    "intervals",
    "numbers",
    "or_wald",
    "parameter_posterior",
    "posterior_lack",
    "predictor",
    "reason",
    "require_estimates",
    "require_supremum",
    "require_unchanged",
    "table_interval",
}


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name):
    module = importlib.import_module(f"thetahat.{name}")
    failed, attempted = doctest.testmod(module, extraglobs={"th": th, "np": np})
    assert attempted and not failed


@pytest.mark.parametrize("kind", [th.Fit, th.Fits, th.Posterior, th.Posteriors, th.Comparison])
def test_every_public_member_has_an_example(kind):
    names = {name for name in dir(kind) if not name.startswith("_")} - FOR_THE_PACKAGE
    assert not [name for name in names if ">>>" not in (inspect.getdoc(getattr(kind, name)) or "")]
