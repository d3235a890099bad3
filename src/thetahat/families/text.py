"""Distributions written as text, such as "gamma(2, scale=3)". The text is read, never run."""

import ast

from thetahat.errors import DataError
from thetahat.families import registry
from thetahat.families.joint import JOINT, JointPrior
from thetahat.families.multivariate import AnyDistribution

LONGEST = 20_000


def distribution_from(text: str) -> AnyDistribution | JointPrior:
    """Return the distribution that a call of a built-in family or joint prior, with literal arguments, stands for."""
    if len(text) > LONGEST:
        raise DataError(f"A distribution's text may have {LONGEST:,} characters, and this has {len(text):,}.")
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise SyntaxError
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError):
        raise DataError(f'Cannot read {text[:80]!r} as a distribution. Write it like "gamma(2, 3)".') from None
    try:
        if call.func.id in JOINT:
            return JOINT[call.func.id](*arguments, **keywords)
        return registry.named(call.func.id)(*arguments, **keywords)
    except DataError:
        raise
    except (TypeError, ValueError, ArithmeticError, LookupError) as error:
        raise DataError(f"Cannot use {text[:80]!r}: {error}") from None
