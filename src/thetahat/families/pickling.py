"""Pickles of a user's family, whose functions are often lambdas that pickle refuses.

The formulas travel as their traced graphs. A shortcut on arrays cannot be traced: it travels as it is if pickle
accepts it, by value if cloudpickle is installed, and otherwise is left behind, so that the general method replaces it.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from thetahat.kernels.expr import Expr, lift, rewrite

if TYPE_CHECKING:
    from thetahat.families.family import Family

SHORTCUTS = ("start", "quantile", "mean", "variance", "entropy", "sample", "scipy", "kl_divergence")
_REFUSALS = (pickle.PicklingError, AttributeError, TypeError)

# Families are compared by identity, so one that comes back from another process must be the one that was sent.
_KNOWN: WeakValueDictionary[bytes, Family] = WeakValueDictionary()
_BEING_PICKLED: ContextVar[tuple[Family, ...]] = ContextVar("being_pickled", default=())


@dataclass(frozen=True, eq=False)
class TracedFormula:
    """A formula rebuilt from its graph: calling it puts the arguments in the place of `symbols` in `outputs`."""

    symbols: Sequence[Expr]
    outputs: Sequence[Expr]

    def __call__(self, *arguments: Expr | float) -> Expr | tuple[Expr, ...]:
        replacements = dict(zip(self.symbols, map(lift, arguments), strict=True))
        outputs = rewrite(self.outputs, lambda node, _: replacements.get(node))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


@dataclass(frozen=True)
class _Pickled:
    """An object that is pickled already, and that is itself again when what holds it is loaded."""

    data: bytes

    def __reduce__(self) -> tuple:
        return pickle.loads, (self.data,)


def portable_state(family: Family) -> dict[str, object]:
    """Return the attributes of a user's family, with its functions in forms that pickle accepts."""
    if family in _BEING_PICKLED.get():
        raise pickle.PicklingError(f"A shortcut of {family.name} refers to the family itself.")
    _KNOWN[family.token] = family
    state = {name: value for name, value in vars(family).items() if name != "smoothed"}

    symbols = family.symbols()
    density, *tails = family.traced()
    state["logpdf"] = TracedFormula(symbols, [density])
    if tails:
        state["tails"] = TracedFormula(symbols, tails)
        state["logcdf"] = TracedFormula(symbols, tails[:1])
        state["logsf"] = TracedFormula(symbols, tails[1:])

    outer = _BEING_PICKLED.set((*_BEING_PICKLED.get(), family))
    try:
        return state | {name: _portable(state[name]) for name in SHORTCUTS}
    finally:
        _BEING_PICKLED.reset(outer)


def _portable(shortcut: object) -> object:
    """Return a shortcut in a form that pickle accepts, or None if there is none."""
    with suppress(*_REFUSALS):
        pickle.dumps(shortcut)
        return shortcut
    with suppress(ImportError, *_REFUSALS):
        import cloudpickle

        return _Pickled(cloudpickle.dumps(shortcut))
    return None


def restore(kind: type[Family], state: dict[str, object]) -> Family:
    """Return the family that had this `portable_state`: the very one, if it is here and its formulas are unchanged."""
    family = object.__new__(kind)
    vars(family).update(state)
    known = _KNOWN.setdefault(family.token, family)
    is_unchanged = all(ours is theirs for ours, theirs in zip(family.traced(), known.traced(), strict=True))
    return known if is_unchanged else family
