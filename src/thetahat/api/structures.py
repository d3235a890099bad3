"""The candidates of a comparison, where it is given several covariance structures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from thetahat.errors import DataError
from thetahat.families.structures.parsing import parse_structure, structure_for
from thetahat.models.specification import Specification


def with_each_structure(
    specs: Sequence[Specification], texts: Sequence[str]
) -> tuple[dict[str, Specification], dict[str, str]]:
    """Return each family under each structure by name, and why the other pairs have no meaning.

    With one family, a candidate's name is that of its structure.
    """
    structures = [str(parse_structure(text)) for text in texts]
    if not structures:
        raise DataError("structure is empty. Leave it out for the full covariance matrix.")
    for structure, count in Counter(structures).items():
        if count > 1:
            raise DataError(f"structure has {structure} twice.")

    crossed, refusals = {}, {}
    for spec in specs:
        for text in structures:
            name = text if len(specs) == 1 else f"{spec.family.name} {text}"
            try:
                crossed[name] = replace(
                    spec, structure=structure_for(spec.family, text, spec.fixed, spec.prior is not None)
                )
            except DataError as error:
                refusals[name] = str(error)
    if not crossed:
        raise DataError(next(iter(refusals.values())))
    return crossed, refusals
