"""Independent routes to the numbers that the package computes."""

import operator

import mpmath
import numpy as np
from scipy import optimize, special, stats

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


def assert_is_peak(f, at, se, is_smooth=True, has_curvature=True):
    """`f` takes many points at once, as rows. It is highest `at`, and if smooth is flat and curves as `se` says."""
    h, axes = 1e-3, np.diag(se)
    pairs = np.array([[axes[:, None] + axes, axes[:, None] - axes], [axes - axes[:, None], -axes[:, None] - axes]])
    rise = f(at + h * pairs.reshape(-1, len(at))).reshape(pairs.shape[:-1]) - f(at[None])
    assert rise.max() < 1e-9
    if is_smooth:
        np.testing.assert_allclose((rise[0, 0] - rise[1, 1]).diagonal() / (4 * h), 0, atol=1e-3)
    if is_smooth and has_curvature:
        hessian = (rise[0, 0] - rise[0, 1] - rise[1, 0] + rise[1, 1]) / (4 * h * h)
        np.testing.assert_allclose(np.linalg.inv(-hessian).diagonal(), 1, rtol=5e-3)


def cox_snell(log_densities, weights, at, se):
    """The bias of order 1/n. `log_densities(points)` is (points, nodes), and `weights` sum the rows' expectations."""
    h, k = 1e-3, len(at)

    def along(centre, directions):
        values = log_densities(centre + h * np.vstack([directions, -directions, np.zeros(k)]))
        return (values[:k] - values[k:-1]) / (2 * h), (values[:k] + values[k:-1] - 2 * values[-1]) / h**2

    scores = along(at, np.diag(se))[0]
    white = np.linalg.inv(np.linalg.cholesky((scores * weights) @ scores.T)) * se  # in which the information is I
    scores = along(at, white)[0]

    def expected(centre):
        slopes, bends = along(centre, white)
        return (slopes * scores + bends / 2).sum(axis=0) @ weights

    return np.array([expected(at + 10 * h * axis) - expected(at - 10 * h * axis) for axis in white]) @ white / (20 * h)


def integrated(log_density, draws):
    """Nodes, their shares of a density's mass, and the log of that mass. `draws` only say where to put the nodes."""
    lower, centre, upper = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    ranks = np.atleast_2d(np.corrcoef(stats.rankdata(draws, axis=0).T))
    root = (upper - lower)[:, None] / 2.4 * np.linalg.cholesky(ranks)
    standard = stats.t.ppf(stats.qmc.Sobol(len(centre), rng=0).random(2 ** (9 + len(centre) // 2)), 4)
    nodes = centre + standard @ root.T
    logs = np.nan_to_num(log_density(nodes), nan=-np.inf) - stats.t.logpdf(standard, 4).sum(axis=1)
    return nodes, special.softmax(logs), special.logsumexp(logs) + np.log(root.diagonal().prod() / len(nodes))
