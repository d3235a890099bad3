"""Families whose parameters are vectors and matrices. They are fitted in matrix form, not from a traced formula."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from thetahat.errors import DataError
from thetahat.families.family import Family
from thetahat.families.labelled import arranged, entries_of, labels_of
from thetahat.families.traits import Response

if TYPE_CHECKING:
    from thetahat.families.labelled import Labelled
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.kernels.expr import Expr
    from thetahat.typing import Label, Numbers

Member = TypeVar("Member", bound="AnyDistribution", covariant=True)


def _no_formula(*arguments: Expr) -> Expr:
    raise TypeError("A family of vectors or labels has no traced formula.")


@dataclass(eq=False, repr=False)
class VectorFamily(Family, Generic[Member]):
    """A family of rows or of labels. Its members are of a class of their own, not `Parametric`.

    Args:
        member: `member(params, labels)` makes a distribution from parameters, and the names of its columns or levels.
    """

    logpdf: Callable[..., Expr] = _no_formula
    _: KW_ONLY
    member: Callable[[dict[str, Numbers], Sequence[Label] | None], Member]
    response: Response = Response.VECTOR

    def __call__(self, *args: Labelled, **kwargs: Labelled) -> Member:  # type: ignore[override]
        """Make a distribution.

        Args:
            *args, **kwargs: The parameters. A dict, Series or DataFrame names the columns or levels.

        Returns:
            The distribution, or an array of them if the parameters have leading axes.

        Example:
            >>> import thetahat as th
            >>> th.categorical({"heads": 0.25, "tails": 0.75}).pdf("heads")
            0.25
        """
        given = self._bind(args, kwargs)
        labels = next(filter(None, map(labels_of, given.values())), None)
        values = {name: self.checked(name, value) for name, value in given.items()}
        values = {name: self.arranged(name, value, labels_of(given[name]), labels) for name, value in values.items()}
        widths = {np.shape(value)[-1] for name, value in values.items() if self.params[name].ndim}
        if len(widths) > 1:
            raise DataError(f"The parameters of {self.name} differ in their number of dimensions")
        return self.make(values, labels)

    def make(self, params: Mapping[str, Numbers], labels: Sequence[Label] | None = None) -> Member:  # type: ignore[override]
        return self.member(dict(params), labels)

    def checked(self, name: str, value: object) -> Numbers:
        domain, entries = self.params[name], entries_of(value)
        if not domain.contains(entries):
            raise DataError(f"{name} of {self.name} must be {domain.requirement}")
        return entries if entries.ndim else float(entries)

    def arranged(
        self, name: str, value: Numbers, labels: Sequence[Label] | None, wanted: Sequence[Label] | None
    ) -> Numbers:
        """Return a parameter's entries, which have these `labels`, in the order of the `wanted` ones."""
        axes = self.params[name].ndim
        return arranged(np.asarray(value), labels, wanted, name, axes) if axes else value
