"""The families that another tends to, as its parameters run to an edge of their space."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from thetahat.kernels.lazy import cached_property

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.typing import Floats, Numbers

# A parameter's limit: a number, the name of the parameter that it becomes, or a function of the limit's parameters.
Rule: TypeAlias = float | str | Callable[..., np.ndarray]


class Extent(NamedTuple):
    """The facts of each group's data that nearness to a limit can depend on."""

    low: Floats
    high: Floats
    size: Floats  # the total weight, in units of the lightest row if that is below 1

    def end(self, side: int) -> Floats:
        """Return the lower end for a side of −1, and the upper for 1."""
        return self.high if side > 0 else self.low

    @property
    def corner_unit(self) -> Floats:
        """The distance from a limit with a corner, for each spread over which the corner is rounded off.

        Rounding gains only if it passes an observation, so no peak has it much narrower than the gap between two.
        """
        return 0.1 * self.size


class Approach(NamedTuple):
    """The way into a limit, which lets a search end long before it gets there. Both functions must pickle.

    Near the limit the log-likelihood must be linear in the distance, and up to 0.03 nearly a parabola.
    """

    distance: Callable[..., Floats]  # from an `Extent` and the family's parameters
    path: Callable[..., Sequence[Numbers]]  # those parameters, from an `Extent`, a distance and the limit's


class Limit:
    """A family that another tends to, such as the normal for Student's t: `Limit(normal, df=inf, loc="mean", …)`.

    Args:
        family: The limiting family.
        holding: Values at which parameters of the limiting family are fixed.
        shapes: For a parameter that runs off, the parameter of the limiting family that takes over its formula.
        **params: The `Rule` for each parameter of the original family. NaN means that it has no definite limit.
            Fits hold their limit, so a function must be a named one, which pickles.
    """

    vanishing: frozenset[str] = frozenset()  # parameters that go with their fixed values and formulas: a component's
    approach: Approach | None = None

    def __init__(
        self,
        family: Family,
        /,
        holding: Mapping[str, float] | None = None,
        shapes: Mapping[str, str] | None = None,
        **params: Rule,
    ) -> None:
        self.family = family
        self.holding = dict(holding or {})
        self.shapes = dict(shapes or {})
        self.params = params

    def approached(self, distance: Callable[..., Floats], path: Callable[..., Sequence[Numbers]]) -> Limit:
        """Declare the limit's `Approach`, and return the limit."""
        self.approach = Approach(distance, path)
        return self

    @cached_property
    def has_corner(self) -> bool:
        """Whether the limiting family has a parameter in which its likelihood is not smooth."""
        return any(domain.corner for domain in self.family.params.values())

    def values(self, names: Sequence[str], theirs: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """Return the limits of the named parameters, given each group's parameters of the limiting family.

        The values are (groups, names), and their Jacobian is (groups, names, theirs).
        """
        given = np.array(list(theirs.values()))
        count, groups = given.shape
        values = np.empty((groups, len(names)))
        jacobian = np.zeros((groups, len(names), count))
        for at, name in enumerate(names):
            rule = self.params[name]
            if isinstance(rule, str):
                values[:, at] = theirs[rule]
                jacobian[:, at, list(theirs).index(rule)] = 1
            elif callable(rule):
                values[:, at] = rule(*given)
                jacobian[:, at] = _gradient(rule, given).T
            else:
                values[:, at] = rule
        return values, jacobian

    def describe(self, names: Sequence[str]) -> str:
        """Return the sentence that tells a user where the named parameters went."""
        ends = {name: end for name, end in self.params.items() if name in names and isinstance(end, int | float)}
        moves = " and ".join(f"{name} → {end:g}" for name, end in ends.items() if not np.isnan(end))
        only_fixes_parameters = self.holding and self.holding.keys() <= ends.keys()
        family = "" if only_fixes_parameters else f", the {self.family.name} distribution"
        return f"The likelihood is highest in the limit {moves.replace('inf', '∞')}{family}."


def _gradient(function: Callable[..., np.ndarray], point: Floats) -> Floats:
    """Differentiate by a complex step (Squire and Trapp, 1998). `point` and the result are (arguments, groups)."""
    step = 1e-20 * (abs(point) + 1e-280)
    moved = point + 1j * step * np.eye(len(point))[..., None]  # (direction, arguments, groups)
    return function(*moved.swapaxes(0, 1)).imag / step
