"""The pass that finds the labels of a response in blocks. The model's parameters depend on them, so it comes first."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.labels import as_like
from thetahat.data.reading import NO_ROWS, NONE_LEFT, as_numbers
from thetahat.errors import DataError
from thetahat.models import binding
from thetahat.models.formulas.expression import name_of
from thetahat.models.formulas.predictors import response_of
from thetahat.models.streaming import subsample
from thetahat.models.streaming.survey import for_blocks

if TYPE_CHECKING:
    from thetahat.data.blocks import TableBlocks
    from thetahat.data.table import Table
    from thetahat.models.specification import Specification
    from thetahat.typing import Label


def bound_to_blocks(blocks: TableBlocks, spec: Specification) -> Specification:
    """Return the specification bound to the labels of all the blocks, in the order that the whole column gives them."""
    if not spec.awaits_labels:
        return spec
    if (stated := binding.stated_levels(spec)) is not None:
        return binding.bound(spec, stated)
    found = blocks.fold(partial(_of_block, for_blocks(spec)), _merged)
    if found is None:
        raise DataError(NO_ROWS)
    name, levels = found
    if not len(levels):
        raise DataError(NONE_LEFT)
    response, header = response_of(spec.formulas), blocks.header
    if response is not None and name_of(response.tree) is None:  # it is worked out, and no column of the header
        return binding.bound(spec, np.sort(levels).tolist())
    _, levels = subsample.in_order(levels, partial(header.ordered, name))
    return binding.bound(spec, (as_numbers(levels) if header.is_numeric(name) else levels).tolist())


def _of_block(spec: Specification, table: Table, number: int) -> tuple[Label, np.ndarray] | None:
    return binding.labels_in(table, spec, is_block=True) if len(table) else None


def _merged(found: list[tuple[Label, np.ndarray]]) -> tuple[Label, np.ndarray]:
    """Return the response's name, and the distinct labels of several blocks."""
    import pandas as pd

    name, first = max(found, key=lambda each: len(each[1]))
    return name, pd.unique(np.concatenate([as_like(levels, first) for _, levels in found if len(levels)] or [first]))
