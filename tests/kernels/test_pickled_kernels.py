"""Traced formulas and kernels can be copied, and sent to another process."""

import copy
import pickle
import subprocess
import sys

import numpy as np

from thetahat.kernels import math as m
from thetahat.kernels.calculus import jet
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import Kernel

X, A = symbol("x"), symbol("a")


def test_a_deep_graph_comes_back_as_the_same_object():
    deep = m.lgamma(X)
    for _ in range(3 * sys.getrecursionlimit()):
        deep = m.sin(deep) * deep  # written out as a tree, it would double at each step
    assert pickle.loads(pickle.dumps(deep)) is deep
    assert copy.deepcopy({deep: [deep]})[deep][0] is deep


def test_a_kernel_gives_the_same_values_in_another_process():
    kernel = Kernel(jet(m.lgamma(A * X) + m.log_ndtr(X - A), [A]), ["x"], ["a"])
    script = (
        "import pickle, sys; kernel, *arguments = pickle.load(sys.stdin.buffer);"
        "pickle.dump(kernel.values(*arguments), sys.stdout.buffer)"
    )
    arguments = [np.array([0.5, 2.0])], np.array([1.5])
    sent = pickle.dumps((kernel, *arguments))
    answer = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True, check=True).stdout
    np.testing.assert_allclose(pickle.loads(answer), kernel.values(*arguments), rtol=1e-13)
    assert copy.deepcopy(kernel) is kernel
