"""What a user's type checker makes of thetahat."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import thetahat as th
from thetahat.families import catalog

pytest.importorskip("mypy")

# A line that must be rejected ends with the code of its error. No other line may have one.
SCRIPT = """
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import thetahat as th

x = [1.0, 2.0, 6.0]
fit = th.fit(x, th.gamma, weights=[1, 2, 1], fixed={"shape": 2})
fits = th.fit({"x": x, "g": [1, 1, 2]}, "gamma", by="g")
assert_type(fit, th.Fit)
assert_type(th.fit(x, by=None), th.Fit)
assert_type(fits, th.Fits)
assert_type(th.fit(x, by=["a", "b"]), th.Fits)
assert_type(th.fit(x, by=np.array([1, 1, 2])), th.Fits)
assert_type(fit.loglik, float)
assert_type(fit.status, str)
assert_type(fit.quantile(0.9), float)
assert_type(fit.interval("scale").low, float)
assert_type(fit.update(x).without_data(), th.Fit)
assert_type(fits.loglik, NDArray[np.float64])
assert_type(fits[1], th.Fit)
assert_type(th.posterior(x, prior={"mean": th.normal(0, 1)}), th.Posterior)
assert_type(th.posterior(x, by=[1, 1, 2]), th.Posteriors)
assert_type(th.posterior(x, by=[1, 1, 2])[1].log_evidence, float)
assert_type(th.gamma, th.Family)
print(2 * fit.params["scale"], fit.interval(lambda d: d.quantile(0.9)), th.compare(x).best.aic)
print(fit.predict().quantile(0.9), fit.distribution().mean(), fit.distribution().sample(3), fit.predict().cdf(2))

th.fit(x, wieghts=3)  # call-overload
th.fit(x, debias="yes")  # call-overload
th.posterior(x, priour="flat")  # call-overload
fit.interval("scale", levle=0.9)  # call-arg
print(fit.parms)  # attr-defined
print(fit.keys())  # attr-defined
print(th.gama)  # attr-defined
"""


def test_mypy_knows_the_results_and_rejects_mistakes(tmp_path):
    every_family = "".join(f"print(th.{name}.name)\n" for name in catalog.NAMES)
    (tmp_path / "script.py").write_text(SCRIPT + every_family)
    # On the path of imports, mypy takes thetahat for an installed package, as a user's does.
    environment = os.environ | {"PYTHONPATH": str(Path(th.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "--strict", "script.py"]
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout

    found = {int(line): code for line, code in re.findall(r"^script.py:(\d+): error: .*\[(\S+)\]$", report, re.M)}
    lines = enumerate(SCRIPT.splitlines(), start=1)
    assert found == {number: line.partition("  # ")[2] for number, line in lines if "  # " in line}, report


def test_the_verbs_are_functions_although_modules_have_their_names():
    from thetahat.api import fit, posterior

    assert th.fit is fit.fit and th.posterior is posterior.posterior


def test_an_unknown_name_suggests_a_family():
    with pytest.raises(AttributeError, match="Did you mean 'gamma'"):
        _ = th.gama
