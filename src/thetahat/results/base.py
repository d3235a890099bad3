"""What all results share: they show one group of a problem, or all of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.distribution import public_call
from thetahat.models.problem import Problem

MOST_CELLS = 2**30  # parameters × parameters × groups: the size of `cov`, which is then 8 GB


def require_holdable(problem: Problem) -> None:
    """Refuses a model whose matrices no memory would hold, before they are made."""
    family, covariates, groups = problem.spec.family, problem.covariates, len(problem.sample.rows.sizes)
    count = len(family.params) if family.response == "number" else len(problem.sample.labels)
    if covariates:
        count += sum(len(design.names) - 1 for design in covariates.designs.values())
        count += len(covariates.predictors.coefficients) - len(covariates.predictors.curves)
    if groups * count ** (1 if family.response == "labels" else 2) > MOST_CELLS:
        raise DataError(
            f"The model is too large: it has {count:,} parameters in each of {groups:,} groups, and parameters × "
            f"parameters × groups may be {MOST_CELLS:,}. Use fewer terms, or fit some groups at a time."
        )


class View:
    page: Any
    table: Any

    def __init__(self, problem: Problem, index: int | slice) -> None:
        self.problem, self.group_index, self.spec, self.source = problem, index, problem.spec, problem.sample

    _require_estimates = property(lambda self: self.require_estimates)
    _require_unchanged = property(lambda self: self.require_unchanged)
    _log_jacobian = property(lambda self: self.log_jacobian)

    def _own(self, values: np.ndarray) -> Any:
        own = values[self.group_index]
        return own.copy() if own.ndim else own.item()

    @property
    def family(self) -> Any:
        return self.spec.family

    @property
    def fixed(self) -> dict[str, Any]:
        return dict(self.spec.fixed)

    @property
    def labels(self) -> list[Any]:
        """The columns or levels that the entries of a vector parameter stand for."""
        return self.source.labels

    @property
    def links(self) -> dict[str, str]:
        """Of the parameters that have a linear formula."""
        return dict(self.spec.links)

    @property
    def dropped(self) -> int:
        """How many rows of the whole data `missing` left out."""
        return self.source.dropped

    @property
    def n(self) -> Any:
        """The number of rows, or their total weight."""
        n = self.source.rows.n[self.group_index]
        n = n.astype(np.int64) if np.all((n == np.round(n)) & (n < 2**62)) else n.copy()
        return n if n.ndim else n.item()

    def _by_group(self, distribution: Any, rows: Any) -> Any:
        """So that a table of rows in another order is not taken for one row of each group."""
        if rows is None and not isinstance(self.group_index, int) and self.family.response == "vector":
            distribution.groups = self.source.keys.columns  # type: ignore[union-attr]
        return distribution

    def _require_whole(self, purpose: str) -> None:
        if self.source.keys is not None and isinstance(self.group_index, int):
            raise DataError(f"{purpose} is for all the groups together, not for one of them.")

    @public_call
    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A Matplotlib figure: the panels that suit the result, or one `kind`."""
        from thetahat.report.plots import plot

        return plot(self, kind, **options)

    @public_call
    def save(self, path: Any) -> None:
        """Writes the result as JSON, for `th.load`."""
        from thetahat.results.saving import save

        save(self, path)

    def to_frame(self) -> Any:
        """The results as a pandas table."""
        import pandas as pd

        return pd.DataFrame(self.table().columns)

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()


class ByKey:
    """A result for each group, as a mapping."""

    source: Any
    _at: Any

    @property
    def _keys(self) -> Any:
        return self.source.keys

    def keys(self) -> list[Any]:
        return list(self._keys.listed)

    def __len__(self) -> int:
        return len(self.source.rows.n)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys.listed)

    def __contains__(self, key: Any) -> bool:
        return self._keys.position(key) >= 0

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(str(unknown("group", key, self._keys.listed[:1000])))
        return self._at(self._keys.position(key))

    def items(self) -> Iterator[tuple[Any, Any]]:
        return ((key, self._at(index)) for index, key in enumerate(self))
