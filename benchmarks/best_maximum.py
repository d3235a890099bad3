"""Prints the table of docs/clusters.md: how often a search reaches the best maximum. Usage: [PROBLEMS [FIRST SEED]].

The mark is scikit-learn's EM, started from the true parameters and run to convergence without a ridge.
"""

import sys
import time
import warnings
from collections import Counter
from contextlib import suppress

import numpy as np
from sklearn.mixture import GaussianMixture

import thetahat as th

SLACK = 0.01  # of log-likelihood


def problem(seed):
    """Return rows of 2 to 10 unequal components in 1 to 20 dimensions, and their weights, means and covariances."""
    rng = np.random.default_rng(seed)
    size, width = rng.integers(2, 11), rng.choice([1, 2, 3, 5, 10, 20])
    weights = rng.dirichlet(np.full(size, 2.0)) + 0.15 / size
    weights /= weights.sum()
    rows = int(max(rng.choice([500, 2000, 5000]), 4 * (width + 1) / weights.min()))
    apart = rng.uniform(1, 2.5) * max(size ** (1 / width) * 1.5 / np.sqrt(width), 0.6)
    means = apart * rng.normal(size=(size, width))
    axes = np.linalg.qr(rng.normal(size=(size, width, width))).Q
    roots = axes * rng.lognormal(0, 0.4, (size, 1, width)) * rng.lognormal(0, 0.3, (size, 1, 1))
    labels = rng.choice(size, rows, p=weights)
    x = means[labels] + np.einsum("iab,ib->ia", roots[labels], rng.normal(size=(rows, width)))
    return x, weights, means, roots @ roots.mT


def from_the_truth(x, weights, means, covs):
    start = {"weights_init": weights, "means_init": means, "precisions_init": np.linalg.inv(covs)}
    model = GaussianMixture(len(weights), tol=1e-7, reg_covar=0, max_iter=500, init_params="random", **start)
    return model.fit(x).score(x) * len(x)


def ours(x, size):
    is_number = x.shape[1] == 1
    return th.fit(
        x[:, 0] if is_number else x, th.mixture("normal" if is_number else "multivariate_normal", size)
    ).loglik


def theirs(x, size, **options):
    """Return the maximum that scikit-learn's answer leads to, so that its early stop does not count against it."""
    found = GaussianMixture(size, random_state=0, **options).fit(x)
    return from_the_truth(x, found.weights_, found.means_, found.covariances_)


SEARCHES = {
    "thetahat": ours,
    "scikit-learn's default, then run to convergence": theirs,
    "scikit-learn with ten starts, then run to convergence": lambda x, size: theirs(x, size, n_init=10),
}


def main(count=200, first=0):
    reached, seconds, problems = Counter(), Counter(), 0
    for seed in range(first, first + count):
        x, *truth = problem(seed)
        try:
            mark = from_the_truth(x, *truth)
        except ValueError:  # a component collapsed
            continue
        problems += 1
        for name, search in SEARCHES.items():
            began = time.process_time()
            with suppress(ValueError):  # a component collapsed
                reached[name] += search(x, len(truth[0])) >= mark - SLACK
            seconds[name] += time.process_time() - began
    print(f"| Search | As good as from the truth, of {problems} | CPU time of one |\n|---|--:|--:|")
    for name in SEARCHES:
        print(f"| {name} | {reached[name] / problems:.1%} | {seconds[name] / problems:.2f} s |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*map(int, sys.argv[1:]))
