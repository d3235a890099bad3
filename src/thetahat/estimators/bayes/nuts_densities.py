"""One group's log density as nutpie takes it, in coordinates where its normal approximation is standard."""

from __future__ import annotations

import time
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.prior_pieces import PriorPieces
from thetahat.kernels import threads
from thetahat.kernels.pieces import value_and_gradient
from thetahat.kernels.pieces_for_c import CompiledPieces, can_compile
from thetahat.models.objective import gradient_of, value_of
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.bayes.penalised import Penalised

NAME = "whitened"  # of the draws in nutpie's trace
SILENCE = 0.1  # seconds without a call, after which the chains have ended


class WhitenedDensity:
    """The log density at centre + root @ whitened. After `most_calls` it is −∞, which ends each trajectory at once.

    It is compiled, unless Numba is turned off, a formula needs Python, or each call is a pass over blocks of rows.
    """

    def __init__(self, target: Penalised, start: Floats, cov: Floats, group: int, most_calls: int) -> None:
        self.centre, self._constants = np.split(start, [len(cov)])
        self.root = np.linalg.cholesky(cov).astype(float)
        self._model, self._group = target.model, group
        self._python_calls, self._most_calls = 0, most_calls
        self._pieces = [*PriorPieces(target, group, start)]
        self.compiled = None
        if not self._model.reads_blocks:
            self._pieces += self._model.pieces(group, self._constants)
            if can_compile(self._pieces):
                self.compiled = CompiledPieces(self._pieces, self.centre, self.root, most_calls)

    @property
    def calls(self) -> int:
        return self._python_calls + (self.compiled.calls if self.compiled else 0)

    @property
    def cores(self) -> int:
        """On how many threads the chains may run."""
        return threads.count if self.compiled else 1

    def stop(self) -> None:
        """Make every point impossible, and wait until no chain asks for any more."""
        self._most_calls = 0
        if self.compiled:
            self.compiled.header["most_calls"] = 0
        earlier = -1
        while self.calls != earlier:
            earlier = self.calls
            time.sleep(SILENCE)

    def __call__(self, whitened: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient, from Python."""
        self._python_calls += 1
        if self._python_calls <= self._most_calls:
            with np.errstate(all="ignore"):
                log_density, gradient = self._at(self.centre + self.root @ whitened)
            if np.isfinite(log_density + gradient.sum()):
                return log_density, gradient @ self.root
        return -np.inf, np.zeros(len(whitened))

    def _at(self, point: Floats) -> tuple[float, Floats]:
        value, gradient = value_and_gradient(self._pieces, point)
        if not self._model.reads_blocks:
            return value, gradient
        sums = self._model.sums(np.append(point, self._constants)[None], np.array([self._group]))
        return value + value_of(sums)[0], gradient + gradient_of(sums, len(point))[0]

    def for_nutpie(self, nutpie: ModuleType) -> object:
        """Return the model that `nutpie.sample` takes."""
        k = len(self.centre)
        initial_point = partial(_near_the_centre, k)
        if self.compiled is None:
            return nutpie.compiled_pyfunc.from_pyfunc(
                k,
                lambda: self,
                lambda *_: lambda whitened: {NAME: whitened.copy()},
                [np.dtype(float)],
                [(k,)],
                [NAME],
                make_initial_point_fn=initial_point,
            )
        return nutpie.compile_pymc.CompiledPyMCModel(  # which is how it takes C functions. It needs no PyMC
            compiled_logp_func=self.compiled.density,
            compiled_expand_func=self.compiled.copy_point,
            user_data=self.compiled.header,
            logp_func=self.compiled,  # so that the arrays last as long as any chain that reads them
            expand_func=None,
            initial_point_func=initial_point,
            n_expanded=k,
            shape_info=([NAME], [slice(0, k)], [(k,)]),
            shared_data={},
            dims={},
            _n_dim=k,
            _shapes={NAME: (k,)},
            _coords={},
        )


def _near_the_centre(k: int, seed: int) -> Floats:
    return 0.3 * np.random.default_rng(seed).normal(size=k)
