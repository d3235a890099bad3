"""The process around a fit: BLAS's threads, forks, and the environment's settings."""

import os
import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from thetahat.kernels import threads

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
COMPILE = "from thetahat.kernels import cache; print(cache.compiled('def twice(x): return 2 * x', 'twice', 'f0')(4.0))"


def run(script, **settings):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_callers_give_blas_its_threads_back():
    entered, may_leave = threading.Event(), threading.Event()

    def second_caller():
        with threads.one_blas_thread():
            entered.set()
            may_leave.wait()

    threads._controller.cache_clear()  # so that it knows each library that other tests have loaded
    with threadpool_limits(2, "blas"):
        before, second = blas_threads(), threading.Thread(target=second_caller)
        with threads.one_blas_thread():
            second.start()
            entered.wait()
            inside = blas_threads()
        may_leave.set()
        second.join()
        assert (inside, blas_threads()) == ({1}, before)


@needs_fork
def test_a_child_forked_during_a_compilation_can_compile(tmp_path):
    script = """
import os, signal, threading, time
from thetahat.kernels import jit

twice = jit.Compilable(lambda: "def times(x): return 2 * x", "times", "f0")
thrice = jit.Compilable(lambda: "def times(x): return 3 * x", "times", "f0")
threading.Thread(target=twice.choose, args=[jit.LARGE, 0]).start()
while "numba" not in os.sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(30)
    os._exit(int(thrice.choose(jit.LARGE, 0)(4.0)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(script, THETAHAT_CACHE=str(tmp_path), THETAHAT_BACKEND="auto") == "12"


@needs_fork
def test_a_childs_exit_leaves_its_parents_temporary_folder():
    script = """
import os, sys
from thetahat.data.files.scratch import Scratch

scratch = Scratch()
folder = scratch.make()
if not os.fork():
    sys.exit()
os.wait()
print(folder.exists())
"""
    assert run(script) == "True"


def test_fits_go_on_with_numba_switched_off_and_blank_settings():
    script = """
import thetahat as th
print({round(th.fit([1.0, 2, 4], "rayleigh").params["scale"] ** 2, 9) for _ in range(8)})
"""
    assert run(script, NUMBA_DISABLE_JIT="1", THETAHAT_THREADS="", THETAHAT_BACKEND="") == str({21 / 6})


def test_damage_is_noticed_when_numba_has_a_cache_folder_of_its_own(tmp_path):
    settings = {"THETAHAT_CACHE": str(tmp_path / "ours"), "NUMBA_CACHE_DIR": str(tmp_path / "theirs")}
    assert run(COMPILE, **settings) == "8.0"
    stored = list(tmp_path.rglob("*.nb?"))
    assert stored and all(tmp_path / "ours" in file.parents for file in stored)
    for file in stored:
        file.write_bytes(file.read_bytes()[:40])
    assert run(COMPILE, **settings) == "8.0"
