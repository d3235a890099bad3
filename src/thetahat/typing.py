"""Names for the types that signatures share."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Objects: TypeAlias = NDArray[np.object_]
Numbers: TypeAlias = float | Floats  # one number or an array, which broadcast alike

GroupIndex: TypeAlias = int | slice  # one group of a result, or all of them
Label: TypeAlias = Hashable  # a column's name, a level or a group's key
Seed: TypeAlias = int | Sequence[int] | np.random.Generator | None
Column: TypeAlias = Label | ArrayLike  # a column's name, or its values
Data: TypeAlias = object  # any array, table or path: the libraries that make them share no base class
