"""A digest: what is kept of rows that are not held in memory. `models.digesting` makes and merges them."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from thetahat.data.groups import Keys
from thetahat.data.merging import for_each_group
from thetahat.data.rows import Rows
from thetahat.typing import Floats

ALL_ROWS = "all rows"


@dataclass
class Digest:
    """Counts, extremes and any sufficient statistics of some rows, as tables in which group g is the g-th of `keys`.

    `facts` has a table for "all rows", and one for each part of the likelihood, such as "above rows" or "between
    windows". Each has a row for every group that it is about: its "size" and "n", and some extremes and totals.
    The names of the tables and their columns are part of the saved format.
    """

    keys: Keys | None
    responses: list[Hashable]
    levels: np.ndarray | None  # where the response is labels
    roles: list[str]  # the names of the rows' columns
    dropped: int  # rows with a missing value
    facts: dict[str, Rows]
    statistics: dict[str, Rows] | None  # the sufficient ones, if there are any
    sketch: Rows | None = None  # "n", and five "values" for a search to start from

    @property
    def is_sufficient(self) -> bool:
        """Whether the likelihood can be computed from the digest alone."""
        return self.statistics is not None

    @property
    def group_count(self) -> int:
        return len(self.facts[ALL_ROWS].sizes)

    def group_facts(self) -> dict[str, Floats]:
        """Return the facts about all the rows, such as "n" and "least x", each of shape (groups,)."""
        return for_each_group(self.facts[ALL_ROWS])
