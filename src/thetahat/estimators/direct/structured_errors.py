"""The standard errors of a location and a structured scatter matrix, from the expected information.

They are worked out when first asked for, one parameter at a time. Only the joint covariance has p⁴ entries.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.structures.base import Structure
from thetahat.families.structures.gap_errors import Gaps, LinearisedWithGaps
from thetahat.families.structures.sampling import Linearised, entry_variances, sample_changes
from thetahat.optimize.covariance import LazyCovariance
from thetahat.optimize.estimates import Status
from thetahat.typing import Floats, Ints

MOST_CELLS = 2**28  # of the joint covariance, which takes several times its own size to work out
FLAT_DF = 1e3  # beyond it rounding swamps the information on df
ROLES = {"loc": "mean", "scatter": "cov"}  # the t's parameters, by the normal's names
POWERS = {"mean": 0.0, "cov": 1.0, "loadings": 0.5, "noise": 1.0}  # of the scatter's size, in each parameter


class _Radial(NamedTuple):
    """What a t's heavy tails add to the Gaussian's errors, for one row."""

    widening: float  # of every variance
    df_change: float  # one standard deviation of the df
    size_changes: Floats  # two independent errors of the scatter's log size, the first of which goes with the df's


def _radial(df: float, width: int, is_df_free: bool) -> _Radial:
    """Return the share of the t's radius in the errors (Lange, Little and Taylor, 1989)."""
    if np.isinf(df):
        return _Radial(1.0, np.nan if is_df_free else 0.0, np.zeros(2))
    near, both = min(df, FLAT_DF), min(df, FLAT_DF) + width
    of_size = width * near / (2 * (both + 2))
    mixed = -width / (both * (both + 2))
    trigammas = scipy.special.polygamma(1, [near / 2, both / 2])
    of_df = (trigammas[0] - trigammas[1]) / 4 - width * (both + 4) / (2 * near * both * (both + 2))
    df_change = (of_df - mixed**2 / of_size) ** -0.5 if is_df_free else 0.0
    widening = (both + 2) / both
    own = np.sqrt(1 / of_size - 2 * widening / width)
    return _Radial(widening, df_change * (df / near) ** 2, np.array([-mixed / of_size * df_change, own]))


@dataclass(eq=False)
class StructuredCovariance(LazyCovariance):
    """The covariance of the estimates of a multivariate normal or t, in the order of `params`."""

    structure: Structure
    params: dict[str, Floats]
    n: Floats
    status: Ints
    fixed: frozenset[str]
    gaps: list[Gaps] | None = None  # for each group, if any row lacks a cell

    def errors(self, name: str) -> Floats:
        """Return the standard errors of one parameter, in its own shape."""
        errors = np.full(self.params[name].shape, np.nan)
        with np.errstate(all="ignore"):
            for group in np.flatnonzero(self.status <= Status.BOUNDARY).tolist():
                variances = 0 if name in self.fixed else self._variances(name, group)
                errors[group] = np.sqrt(variances / self.n[group])
        return errors

    def compute(self, groups: Ints) -> Floats:
        size = sum(len(self._entries(name, values[:1])[0]) for name, values in self.params.items())
        if len(groups) * size**2 > MOST_CELLS:
            raise DataError(f"cov would have {size:,} rows and columns, which is too large. Use se, or interval.")
        matrices = np.full((len(groups), size, size), np.nan)
        with np.errstate(all="ignore"):
            for place in np.flatnonzero(self.status[groups] <= Status.BOUNDARY):
                changes = self._changes(groups[place])
                matrices[place] = changes.T @ changes / self.n[groups[place]]
        return matrices

    def _cov(self, group: int) -> Floats:
        return self.params["cov" if "cov" in self.params else "scatter"][group]

    def _radial(self, group: int) -> _Radial:
        df = self.params["df"][group] if "df" in self.params else np.inf
        return _radial(df, len(self._cov(group)), "df" not in self.fixed)

    def _linearised(self, group: int) -> Linearised | LinearisedWithGaps:
        cov = self._cov(group)
        if self.gaps is not None and self._counts_patterns(group):
            return LinearisedWithGaps(
                cov, self.params["loadings"][group], self.structure.shares_noise, self.gaps[group]
            )
        loadings = self.params["loadings"][group] if "loadings" in self.params else np.empty((len(cov), 0))
        return Linearised(cov, loadings, self.structure.shares_noise)

    def _counts_patterns(self, group: int) -> bool:
        """Return whether each pattern of gaps adds its own information. Otherwise `_seen_shares` allow for gaps."""
        factors = self.structure.factors
        return self.gaps is not None and factors > 0 and self.gaps[group].is_affordable(factors)

    def _mean_cov(self, group: int) -> Floats:
        linearised = self._linearised(group) if self._counts_patterns(group) else None
        return linearised.mean_cov if isinstance(linearised, LinearisedWithGaps) else self._cov(group)

    def _variances(self, name: str, group: int) -> Floats | float:
        """Return the variances of one parameter's entries, times the number of rows."""
        role, cov, radial = ROLES.get(name, name), self._cov(group), self._radial(group)
        if role == "df":
            return radial.df_change**2
        if role == "mean":
            variances = self._mean_cov(group).diagonal()
        elif self.structure.has_any_correlations:
            variances = entry_variances(cov)
        elif role == "cov":
            variances = self._linearised(group).cov_variances()
        elif role == "loadings":
            variances = self._linearised(group).loading_variances()
        else:
            variances = self._linearised(group).noise_variances()[0 if self.structure.shares_noise else slice(None)]
        by_size = (POWERS[role] * self.params[name][group]) ** 2 * (radial.size_changes**2).sum()
        return (radial.widening * variances + by_size) / self._seen_shares(role, group)

    def _changes(self, group: int) -> Floats:
        """Return independent errors of one row, as (errors, entries), whose products add up to the covariance."""
        cov, radial = self._cov(group), self._radial(group)
        if self.structure.has_any_correlations:
            of_scatter = {"cov": sample_changes(cov)}
        else:
            of_scatter = self._linearised(group).changes()
            of_scatter["noise"] = of_scatter["noise"][:, 0 if self.structure.shares_noise else slice(None)]
        width, blocks = len(cov), []
        for name, values in self.params.items():
            role = ROLES.get(name, name)
            changes = np.zeros((2 + width + len(of_scatter["cov"]), *values.shape[1:]))
            if role == "df":
                changes[0] = radial.df_change
            elif role == "mean":
                changes[2 : 2 + width] = np.linalg.cholesky(self._mean_cov(group)).T * np.sqrt(radial.widening)
            else:
                changes[:2] = np.multiply.outer(radial.size_changes, POWERS[role] * values[group])
                changes[2 + width :] = of_scatter[role] * np.sqrt(radial.widening)
            blocks.append(
                self._entries(name, changes * (name not in self.fixed) / self._seen_shares(role, group) ** 0.5)
            )
        return np.hstack(blocks)

    def _seen_shares(self, role: str, group: int) -> Floats | float:
        """Return the share of the rows that each entry is taken to rest on: those that have its columns."""
        if self.gaps is None or self._counts_patterns(group):
            return 1.0
        pairs, structure = self.gaps[group].pair_shares, self.structure
        columns = pairs.diagonal()
        if role == "mean":
            return columns
        if role == "loadings":
            return columns[:, None]
        if structure.shares_noise and (role == "noise" or "loadings" not in self.params):
            return float(columns.mean())
        if role == "noise":
            return columns
        return pairs if structure.has_any_correlations else np.sqrt(np.outer(columns, columns))

    @staticmethod
    def _entries(name: str, values: Floats) -> Floats:
        """Return a stack of one parameter's values as (stack, entries). A covariance counts by its lower triangle."""
        if ROLES.get(name, name) == "cov":
            return values[:, *np.tril_indices(values.shape[1])]
        return values.reshape(len(values), -1)


class StructuredErrors(Mapping[str, Floats]):
    """The standard errors by name. Each is worked out when it is first asked for."""

    def __init__(self, covariance: StructuredCovariance) -> None:
        self._covariance = covariance
        self._known: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._known:
            self._known[name] = self._covariance.errors(name)
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._covariance.params)

    def __len__(self) -> int:
        return len(self._covariance.params)
