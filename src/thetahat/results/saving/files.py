"""Writes the parts of a result to a file, and reads them back."""

from collections.abc import Iterable
from os import PathLike

from thetahat.errors import DataError
from thetahat.families.family import Family
from thetahat.kernels import threads
from thetahat.results.kept import Parts
from thetahat.results.saving import document, schema, specifications
from thetahat.results.saving.nodes import Damaged, Node


def write(parts: Parts, path: str | PathLike[str]) -> None:
    """Write a result. The file is replaced whole or not at all."""
    with threads.one_blas_thread():
        document.write(schema.write_result(parts), path)


def read(path: str | PathLike[str], families: Iterable[Family]) -> Parts:
    """Return the parts of a saved result, whose problem has summaries in place of rows. `families` are the user's."""
    own_families = specifications.by_name(families)
    content = document.read(path)
    try:
        return schema.read_result(Node(content, "model"), own_families)
    except Damaged as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    except DataError as error:
        raise DataError(f"Cannot load {path}. {error}") from None
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise DataError(f"{path} is damaged: its fields do not fit together ({error}).") from error


def as_if_saved(parts: Parts) -> Parts:
    """Return what `read` would give after `write`.

    Only what the format names gets through, so no cache or model can carry a reference to the rows along.
    """
    with threads.one_blas_thread():
        content = schema.write_result(parts)
    own_families = {family.name: family for family in specifications.families_in(parts.problem.spec)}
    return schema.read_result(Node(content, "model"), own_families)
