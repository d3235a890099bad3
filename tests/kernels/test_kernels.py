import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from thetahat.kernels import cache, jit
from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel

X = symbol("x")
RNG = np.random.default_rng(0)
SPECIAL = np.array(
    [0.0, -1.0, 1.0, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.7e308, -1e308, 709.78, 709.79, -745.1, -746]
)
SIGNED = np.r_[
    RNG.uniform(-745, 709, 500), RNG.uniform(-2, 2, 1500), RNG.normal(size=300) * 10.0 ** -RNG.uniform(0, 30, 300)
]
POSITIVE = np.r_[10.0 ** RNG.uniform(-323, 308, 500), RNG.uniform(0.3, 3, 1500), 1 + RNG.normal(size=200) * 1e-9]


@pytest.mark.parametrize(
    ("name", "x"),
    [("exp", SIGNED), ("expm1", SIGNED), ("log", POSITIVE), ("log1p", np.r_[SIGNED[SIGNED > -1], POSITIVE])],
)
def test_compiled_elementary_functions_are_within_two_ulp(name, x, compiled):
    with compiled():
        got, special = (Kernel([getattr(m, name)(X)], "x", "").values([v], np.empty(0))[0] for v in (x, SPECIAL))
    with mpmath.workdps(40):
        errors = [abs(getattr(mpmath, name)(a) - b) / np.spacing(abs(b)) for a, b in zip(x, got, strict=True)]
    assert max(errors) <= 2
    with np.errstate(all="ignore"):
        assert_allclose(special, getattr(np, name)(SPECIAL), rtol=5e-16)


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (m.lgamma, mpmath.loggamma, [1e-8, 0.3, 2.5, 8.99, 9.01, 1e6]),
        (m.log_ndtr, lambda z: mpmath.log(mpmath.ncdf(z)), [-1e4, -38, -3, 0, 1e-9, 2, 9]),
        (m.log_i0e, lambda x: mpmath.log(mpmath.besseli(0, x)) - x, [1e-3, 1, 11.99, 12.01, 500, 1e6]),
        (m.log1p_ratio, lambda x: mpmath.log1p(x) / x, [-0.9, -0.021, -1e-9, 0.019, 50]),
        (m.exp_remainder, lambda x: (mpmath.expm1(x) - x) / x**2, [-30, -0.21, 1e-6, 0.19, 4]),
        (m.expm1_ratio, lambda x: mpmath.expm1(x) / x, [-30, -0.21, 1e-6, 0.19, 4]),
        (m.log1mexp, lambda x: mpmath.log(-mpmath.expm1(x)), [-40, -0.7, -0.69, -1e-9]),
        (m.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), [-40, -1, 0, 1, 40]),
        (m.arcsinh, mpmath.asinh, [-1e12, -2, 0, 1e-3, 3]),
    ],
)
def test_special_functions_and_two_derivatives(ours, exact, points):
    with np.errstate(all="ignore"):
        got = Kernel(jet(ours(X), [X]), "x", "").values([np.array(points, float)], np.empty(0))
    with mpmath.workdps(60):
        for order, rtol in enumerate((1e-13, 1e-11, 1e-9)):
            assert_allclose(got[order], [float(mpmath.diff(exact, x, order)) for x in points], rtol=rtol, atol=1e-40)


def test_a_formula_that_branches_in_python_is_told_what_to_use():
    with pytest.raises(TypeError, match="where"):
        max(X, 0)


SCRIPT = "import thetahat as th; print(th.fit([1.0, 2, 4], 'exponential').status)"


def start(folder, script, backend="numba"):
    environment = os.environ | {"THETAHAT_CACHE": str(folder), "THETAHAT_BACKEND": backend}
    return subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True)


def test_the_cache_survives_parallel_first_runs_and_damage(tmp_path):
    script = "import thetahat as th; print(th.fit([1.0, 2, 6]).params['mean'])"
    assert [run.communicate()[0] for run in [start(tmp_path, script), start(tmp_path, script)]] == ["3.0\n"] * 2
    (code,) = tmp_path.glob("*/*/*.nbc")
    built = code.stat().st_mtime_ns
    assert start(tmp_path, script).communicate()[0] == "3.0\n" and code.stat().st_mtime_ns == built
    code.write_bytes(code.read_bytes()[:-200] + bytes(200))
    assert start(tmp_path, script).communicate()[0] == "3.0\n" and code.stat().st_mtime_ns != built


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("THETAHAT_CACHE", str(tmp_path / "file" / "cache"))
    assert cache.compiled("def twice(x):\n    return 2 * x\n", "twice", "f0")(4.0) == 8


def test_a_small_job_imports_no_compiler(tmp_path):
    script = f"{SCRIPT}; import sys; print('numba' in sys.modules, 'scipy.stats' in sys.modules)"
    assert start(tmp_path, script, "auto").communicate()[0].endswith("False False\n")


def test_large_and_repeated_jobs_are_compiled(monkeypatch):
    monkeypatch.setattr(jit, "backend", "auto")
    monkeypatch.setattr(cache, "compiled", lambda *_: len)
    large, repeated = (jit.Compilable(lambda: "# on no disk", "f", "") for _ in range(2))
    assert large.choose(jit.LARGE, 0) is len
    chosen = [jit.next_job() or repeated.choose(10, 0) for _ in range(jit.REPEATED)]
    assert chosen == [None] * (jit.REPEATED - 1) + [len]
