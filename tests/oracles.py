"""Independent routes to the numbers that the package computes."""

import operator

import mpmath
import numpy as np
from scipy import optimize, stats

from thetahat.kernels.calculus import elementary
from thetahat.kernels.expr import walk

OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "times": lambda a, b: a * b if a and b else 0,
    "divide": lambda a, b: a / b if b else mpmath.inf * a,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "both": operator.and_,
    "either": operator.or_,
    "where": lambda condition, a, b: a if condition else b,
    "arctan": mpmath.atan,
}


def precise(formula):
    """A traced formula as a function of named mpmath numbers."""
    nodes = walk(elementary([formula]))

    def evaluate(**inputs):
        values = {}
        for node in nodes:
            args = [values[arg] for arg in node.args]
            if not args:
                value = mpmath.mpf(inputs[node.tag] if node.op == "symbol" else node.tag)
            elif node.op == "polynomial":
                value = mpmath.polyval(node.tag[::-1], args[0])
            else:
                value = (OPERATIONS.get(node.op) or getattr(mpmath, node.op))(*args)
            values[node] = mpmath.nan if isinstance(value, mpmath.mpc) else value
        return values[nodes[-1]]

    return evaluate


class ZeroInflated:
    def __init__(self, base, zero):
        self.base, self.zero = base, zero

    def logpmf(self, x):
        return np.log(self.zero * (x == 0) + (1 - self.zero) * self.base.pmf(x))

    def cdf(self, x):
        return (x >= 0) * self.zero + (1 - self.zero) * self.base.cdf(x)

    def sf(self, x):
        return (x < 0) * self.zero + (1 - self.zero) * self.base.sf(x)

    def mean(self):
        return (1 - self.zero) * self.base.mean()

    def var(self):
        return (1 - self.zero) * self.base.moment(2) - self.mean() ** 2


def reference(distribution):
    """SciPy's version of a distribution."""
    params = distribution.params
    if "zero" not in params:
        return distribution.to_scipy()
    mean, size = params["mean"], params.get("size")
    return ZeroInflated(stats.nbinom(size, size / (size + mean)) if size else stats.poisson(mean), params["zero"])


def log_density(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen, "logpmf") else frozen.logpdf(x)


def differences(f, at, step):
    """The gradient and Hessian, by central differences."""
    at, axes = np.asarray(at, float), np.diag(step * np.ones(len(at)))
    gradient = np.array([8 * (f(at + a) - f(at - a)) - f(at + 2 * a) + f(at - 2 * a) for a in axes]) / (12 * step)
    rise = [[f(at + a + b) - f(at + a - b) - f(at - a + b) + f(at - a - b) for a in axes] for b in axes]
    return gradient, np.array(rise) / (4 * np.outer(step, step))


def assert_is_maximum(fit, loglik, rtol=2e-3):
    """An independently written likelihood has the fit's value, is flat there, and curves as its errors say."""
    free = [name for name, error in fit.se.items() if error != 0]
    at, se = (np.array([values[name] for name in free]) for values in (fit.params, fit.se))
    order = [list(fit.params).index(name) for name in free]
    root = np.linalg.cholesky(fit.cov[np.ix_(order, order)])

    def standardised(z):
        return loglik(**fit.params | dict(zip(free, at + root @ z, strict=True)))

    gradient, hessian = differences(standardised, 0 * at, 1e-3)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.loglik, loglik(**fit.params), rtol=1e-9)
    np.testing.assert_allclose(gradient, 0, atol=1e-5)
    np.testing.assert_allclose(hessian, -np.eye(len(at)), atol=rtol)
    np.testing.assert_allclose(np.linalg.norm(root, axis=1), se)


def maximised(f, start):
    options = {"xatol": 1e-10, "fatol": 1e-12, "maxiter": 20_000, "maxfev": 20_000}
    found = optimize.minimize(lambda p: -f(*p), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun
