"""Vector and matrix parameters as single, named numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.typing import Floats, Label, Numbers


def flattened(params: Mapping[str, Numbers], labels: Sequence[Label], leading: int = 0) -> dict[str, Floats]:
    """Return every entry of the parameters under a title of its own, such as "cov[x, y]".

    A square matrix gives its lower triangle. Any other has a column for each factor, and those are numbered from 1.
    The first `leading` axes, of groups or of draws, stay as they are.
    """
    entries = {}
    for name, value in params.items():
        array = np.asarray(value)
        shape = array.shape[leading:]
        for place in np.ndindex(shape):
            if not place:
                entries[name] = array[()]
            elif shape[-1] != shape[0]:
                entries[f"{name}[{labels[place[0]]}, {place[1] + 1}]"] = array[(..., *place)][()]
            elif place[-1] <= place[0]:
                title = f"{name}[{', '.join(str(labels[at]) for at in place)}]"
                entries[title] = array[(..., *place)][()]
    return entries
