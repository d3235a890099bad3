"""`th.load`, which assembles a result from the parts that a file holds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from thetahat.families.calls import public_call
from thetahat.optimize.estimates import Estimates
from thetahat.results.fit import Fit, Fits
from thetahat.results.posterior import Posterior, Posteriors

if TYPE_CHECKING:
    from os import PathLike

    from thetahat.families.family import Family


@public_call
def load(path: str | PathLike[str], families: Iterable[Family] = ()) -> Any:
    """Read a result that `save` wrote. The file holds numbers and text, and nothing in it is run.

    Args:
        path: The file.
        families: Your own families that the model uses.

    Returns:
        A `Fit`, `Fits`, `Posterior` or `Posteriors`, without its rows. Only the file knows which, so annotate the
        variable to tell a type checker.

    Raises:
        DataError: The file is damaged, too large or of a newer version, or a family is missing.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     th.fit([1.0, 2.0, 6.0]).save(f"{folder}/fit.json")
        ...     fit: th.Fit = th.load(f"{folder}/fit.json")
        >>> fit.params["mean"]
        3.0
    """
    from thetahat.results.saving import files

    problem, answer, group_index, kept = files.read(path, families)
    is_one = isinstance(group_index, int)
    if isinstance(answer, Estimates):
        return (Fit if is_one else Fits)(problem, answer, group_index, kept)
    return (Posterior if is_one else Posteriors)(problem, answer, group_index, kept)
