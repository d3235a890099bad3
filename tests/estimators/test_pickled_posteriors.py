"""Every kind of posterior survives pickling and copying, with its prior and its predictive."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import thetahat as th

RNG = np.random.default_rng(0)
TABLE = {
    "g": np.repeat([*"abcd"], 10),
    "x": RNG.normal(size=40),
    "life": RNG.weibull(2, 40),
    "count": RNG.poisson(3, 40),
    "gappy": np.where(np.arange(40) % 8, RNG.normal(size=40), np.nan),
}
KINDS = {
    "conjugate": ("poisson", {"y": "count"}),
    "dirichlet": ("categorical", {"y": "g"}),
    "linear": ("normal", {"formula": "life ~ x"}),
    "wishart": ("multivariate_normal", {"y": ["x", "life"]}),
    "augmented": ("multivariate_normal", {"y": ["x", "gappy"], "missing": "use"}),
    "pooled": ("poisson", {"y": "count", "by": "g", "prior": "pooled"}),
    "draws": ("weibull", {"y": "life", "prior": {"shape": "normal(2, 1)"}}),
    "draws of a regression": ("poisson", {"formula": "count ~ x"}),
    "draws of vectors": ("multivariate_t", {"y": ["x", "life"]}),
}


@pytest.mark.parametrize(("family", "arguments"), KINDS.values(), ids=KINDS)
def test_a_copy_gives_the_same_answers(family, arguments):
    result = th.posterior(TABLE, family, seed=0, **arguments)
    original, first_group = result.parameter_posterior, np.arange(1)
    copies = pickle.loads(pickle.dumps(original)), copy.deepcopy(original)  # before anything is cached
    with np.errstate(all="ignore"):
        for twin in copies:
            assert_equal(twin.moments(), original.moments())
            assert_equal(twin.log_evidence, original.log_evidence)
            assert_equal(twin.nodes(first_group), original.nodes(first_group))
            assert repr(twin.priors) == repr(original.priors)

    predictive = result.predict()
    for twin in (pickle.loads(pickle.dumps(predictive)), copy.deepcopy(predictive)):
        assert_array_equal(twin.sample(3, seed=1), predictive.sample(3, seed=1))
