"""Results to and from JSON. Loading reads numbers and text, and runs nothing."""

import os
from collections.abc import Iterable
from typing import Any

from thetahat.errors import DataError
from thetahat.families.distribution import public_call
from thetahat.families.family import Family
from thetahat.kernels import threads


@public_call
def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fit or a posterior. The file is replaced whole or not at all."""
    from thetahat.results.saving import document, schema

    with threads.one_blas_thread():
        document.write(schema.content_of(result), path)


@public_call
def load(path: str | os.PathLike[str], families: Iterable[Family] = ()) -> Any:
    """Reads what `save` wrote: a `Fit`, `Fits`, `Posterior` or `Posteriors`, without its rows.

    Args:
        families: Your own families that the model uses.

    Raises:
        DataError: The file is damaged, too large or of a newer version, or a family is missing.
    """
    from thetahat.results.saving import document, nodes, schema
    from thetahat.results.saving import specifications as requests

    own, content = requests.by_name(families), document.read(path)
    try:
        return schema.result_of(nodes.Node(content, "model"), own)
    except nodes.Damaged as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    except DataError as error:
        raise DataError(f"Cannot load {path}. {error}") from None
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise DataError(f"{path} is damaged: its fields do not fit together ({error}).") from error
