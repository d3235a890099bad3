"""Independent routes to the numbers that the package computes."""

import operator

import mpmath
import numpy as np
from scipy import integrate, optimize, special, stats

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
    terms = {node: precise(node.args[0]) for node in nodes if node.op == "total"}

    def evaluate(**inputs):
        values = {}
        for node in nodes:
            if not node.symbols <= inputs.keys():  # it is inside a total
                continue
            args = [values.get(arg) for arg in node.args]
            if node.op == "total":
                value = sum(terms[node](**inputs, **{node.tag: j}) for j in range(int(args[1])))
            elif not args:
                value = mpmath.mpf(inputs[node.tag] if node.op == "symbol" else node.tag)
            elif node.op == "polynomial":
                value = mpmath.fsum(coefficient * args[0] ** power for power, coefficient in enumerate(node.tag))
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


class ZeroAdjusted:
    def __init__(self, base, zero):
        self.base, self.zero, self.weight = base, zero, (1 - zero) / base.sf(0)

    def logpdf(self, x):
        return np.where(x == 0, np.log(self.zero), np.log(self.weight) + log_density(self.base, x))

    def cdf(self, x):
        return np.where(x < 0, 0, self.zero + self.weight * (self.base.cdf(x) - self.base.cdf(0)))

    def sf(self, x):
        return np.where(x < 0, 1, self.weight * self.base.sf(x))

    def mean(self):
        return self.weight * self.base.mean()

    def var(self):
        return self.weight * self.base.moment(2) - self.mean() ** 2


class CompoundPoisson:
    """A Poisson number of gamma amounts, summed over every number that matters."""

    def __init__(self, mean, dispersion, power, most=150):
        self.rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
        self.rate, shape, scale = (np.asarray(each)[..., None] for each in (self.rate, shape, mean / self.rate / shape))
        events = np.arange(1, most)
        self.sums, self.weights = stats.gamma(events * shape, scale=scale), stats.poisson.logpmf(events, self.rate)
        self.log_zero = -self.rate[..., 0]

    def _mixed(self, method, x):
        return special.logsumexp(self.weights + method(np.asarray(x)[..., None]), axis=-1)

    def logpdf(self, x):
        return np.where(x == 0, self.log_zero, self._mixed(self.sums.logpdf, np.where(x == 0, 1, x)))

    def cdf(self, x):
        return np.where(x < 0, 0, np.exp(self.log_zero) + np.exp(self._mixed(self.sums.logcdf, x)))

    def sf(self, x):
        return np.where(x < 0, 1, np.exp(self._mixed(self.sums.logsf, x)))

    def mean(self):
        return np.exp(self.weights) @ self.sums.mean()

    def var(self):
        return np.exp(self.weights) @ (self.sums.var() + self.sums.mean() ** 2) - self.mean() ** 2


class Exponentiated:
    def __init__(self, base):
        self.base = base

    def logpdf(self, x):
        return self.base.logpdf(np.log(x)) - np.log(x)

    def cdf(self, x):
        with np.errstate(divide="ignore"):
            return self.base.cdf(np.log(np.maximum(x, 0)))

    def sf(self, x):
        return self.base.sf(np.log(x))

    def mean(self):
        return self._moment(1)

    def var(self):
        return self._moment(2) - self.mean() ** 2

    def _moment(self, order):
        low, high = self.base.ppf(1e-15), self.base.ppf(1 - 1e-15) + 40 * self.base.std()
        return integrate.quad(lambda t: np.exp(order * t + self.base.logpdf(t)), low, high, epsrel=1e-11, limit=200)[0]


def reference(distribution):
    """SciPy's version of a distribution."""
    params, family = distribution.params, distribution.family
    if family.name == "tweedie":
        return CompoundPoisson(**params)
    if family.name == "log_pearson3":
        return Exponentiated(stats.pearson3(params["skew"], params["meanlog"], params["sdlog"]))
    if family.name.startswith("zero_adjusted"):
        return ZeroAdjusted(family.base.make(distribution.arguments).to_scipy(), params["zero"])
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
