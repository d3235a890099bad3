"""`Fit` and `Fits`: one set of estimates, seen for one group or for all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from thetahat import predictions
from thetahat.data.sample import Sample
from thetahat.errors import DataError, unknown
from thetahat.request import Request
from thetahat.show import fits as show
from thetahat.show.page import Page
from thetahat.solve.estimates import BOUNDARY, STATUSES, Estimates

Quantiles = dict[float, Any]  # that the command line asked for


class _Result:
    def __init__(self, asked: Request, sample: Sample, estimates: Estimates, index: int | slice = slice(None)) -> None:
        self._asked, self._sample, self._estimates, self._index = asked, sample, estimates, index

    def _own(self, values: np.ndarray) -> Any:
        own = values[self._index]
        return own.copy() if own.ndim else own.item()

    @property
    def family(self) -> Any:
        return self._asked.family

    @property
    def fixed(self) -> dict[str, Any]:
        return dict(self._asked.fixed)

    @property
    def debiased(self) -> bool:
        return self._asked.debias

    @property
    def dropped(self) -> int:
        """How many rows of the whole data `missing` left out."""
        return self._sample.dropped

    @property
    def status(self) -> Any:
        """ "converged", "boundary", "no_maximum", "not_identified" or "not_converged"."""
        return self._own(self._statuses)

    @property
    def _statuses(self) -> np.ndarray:
        return STATUSES[self._estimates.status]

    @property
    def n(self) -> Any:
        """The number of rows, or their total weight."""
        n = self._sample.rows.n[self._index]
        n = n.astype(np.int64) if np.all((n == np.round(n)) & (n < 2**62)) else n.copy()
        return n if n.ndim else n.item()

    @cached_property
    def params(self) -> dict[str, Any]:
        return {name: self._own(values) for name, values in self._estimates.params.items()}

    @cached_property
    def se(self) -> dict[str, Any]:
        """Standard errors, from the observed information. A fixed parameter's is 0."""
        return {name: self._own(values) for name, values in self._estimates.se.items()}

    @property
    def cov(self) -> np.ndarray:
        """Of the estimates, in the order of `params`. A matrix parameter counts by its lower triangle, row by row."""
        with np.errstate(all="ignore"):
            return np.array(self._estimates.cov(self._index))

    @property
    def loglik(self) -> Any:
        return self._own(self._estimates.loglik)

    @property
    def aic(self) -> Any:
        return 2 * self._estimates.free - 2 * self.loglik

    @property
    def bic(self) -> Any:
        with np.errstate(all="ignore"):
            return self._estimates.free * self._own(np.log(self._sample.rows.n)) - 2 * self.loglik

    def distribution(self, rows: Any = None) -> Any:
        """The distribution at the estimates. `rows` brings the columns that it depends on, such as trials."""
        return predictions.distribution(self._asked, self._sample, self._estimates, self._index, rows)

    def quantile(self, p: Any, rows: Any = None) -> Any:
        """One value for each group or row; a list of probabilities adds a last axis."""
        distribution = self.distribution(rows)
        if np.ndim(p) and distribution.shape:
            return np.stack([distribution.quantile(each) for each in p], axis=-1)
        return distribution.quantile(p)

    def to_frame(self) -> Any:
        """A pandas table of the estimates."""
        import pandas as pd

        return pd.DataFrame(self._columns({}))

    def _columns(self, quantiles: Quantiles) -> dict[Any, Any]:
        raise NotImplementedError

    def _page(self, quantiles: Quantiles) -> Page:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._page({}).text()

    def _repr_html_(self) -> str:
        return self._page({}).html()


class Fit(_Result):
    """The fit of one sample."""

    _index: int

    @property
    def _statuses(self) -> np.ndarray:
        return np.broadcast_to(STATUSES[self._estimates.status[self._index]], self._estimates.status.shape)

    @property
    def message(self) -> str:
        """The verdict in words."""
        messages = self._estimates.messages
        return (messages is not None and messages[self._index]) or "The maximum was verified."

    def distribution(self, rows: Any = None) -> Any:
        if self._estimates.status[self._index] > BOUNDARY:
            raise DataError(f"This fit has no distribution: its status is {self.status}. {self.message}")
        return super().distribution(rows)

    def _columns(self, quantiles: Quantiles) -> dict[Any, Any]:
        listed = [*show.entries(self.params, self.se, self._sample.labels)]
        listed += [(f"quantile({p})", value, np.nan) for p, value in quantiles.items()]
        names, estimates, errors = zip(*listed, strict=True)
        return {"parameter": names, "estimate": estimates, "se": errors}

    def _page(self, quantiles: Quantiles) -> Page:
        return show.fit_page(self, self._sample, self._index, quantiles)


class Fits(_Result):
    """One fit for each group. Results are arrays in the order of `keys()`, and `fits[key]` is a `Fit`."""

    def keys(self) -> list[Any]:
        return list(self._keys.listed)

    @property
    def _keys(self) -> Any:
        return self._sample.keys

    def __len__(self) -> int:
        return len(self._estimates.status)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys.listed)

    def __contains__(self, key: Any) -> bool:
        return key in self._keys.positions

    def __getitem__(self, key: Any) -> Fit:
        if key not in self:
            raise KeyError(str(unknown("group", key, self._keys.listed[:1000])))
        return Fit(self._asked, self._sample, self._estimates, self._keys.positions[key])

    def items(self) -> Iterator[tuple[Any, Fit]]:
        return ((key, self[key]) for key in self)

    @property
    def message(self) -> str:
        """How many groups have each status, and why the first one without an estimate has none."""
        status = self._estimates.status
        counts = Counter(dict(zip(STATUSES, np.bincount(status).tolist(), strict=False)))
        text = f"Of {len(self):,} groups: {', '.join(f'{count:,} {name}' for name, count in (+counts).items())}."
        if status.max() > BOUNDARY:
            first = int(np.argmax(status > BOUNDARY))
            key = self._keys.subset([first]).listed[0]
            text += f" In {key!r}: {Fit(self._asked, self._sample, self._estimates, first).message}"
        return text

    def _columns(self, quantiles: Quantiles) -> dict[Any, Any]:
        columns = {"status": self.status, "n": self.n}
        for name, estimate, error in show.entries(self.params, self.se, self._sample.labels, leading=1):
            columns |= {name: estimate, f"se({name})": error}
        columns |= {f"quantile({p})": values for p, values in quantiles.items()}
        columns |= {"loglik": self.loglik, "aic": self.aic, "bic": self.bic}
        keys = {f"{name} (group)" if name in columns else name: values for name, values in self._keys.columns.items()}
        return keys | columns

    def _page(self, quantiles: Quantiles) -> Page:
        return show.groups_page(self, self._sample, self._columns(quantiles))
