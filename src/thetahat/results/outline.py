"""The model of a regression whose rows are gone. It knows its coefficients' names and links, and can score new rows."""

from typing import NoReturn

import numpy as np

from thetahat.data.source import UNSAVED
from thetahat.errors import RowsNeeded
from thetahat.models.basis import Basis
from thetahat.models.formulas.design import Design
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.typing import Floats


class Outline(Basis):
    """What is left of a basis without rows to make it from. Only a correction for bias needs `to_coefficients`."""

    def __init__(self, design: Design, to_coefficients: Floats | None) -> None:
        self.design = design
        self.size = len(design.names)
        self.places = np.arange(self.size)
        self.scales = np.ones(self.size)
        if to_coefficients is not None:
            self.to_coefficients = to_coefficients


class _Outlined(RegressionModel):
    """A regression that can score new rows, but has none of its own to be fitted to."""

    @property
    def guess(self) -> NoReturn:
        """Every search starts here, so this refuses them all."""
        raise RowsNeeded(UNSAVED)


def outlined(problem: Problem, to_coefficients: dict[str, np.ndarray]) -> RegressionModel:
    """Return the model of a problem without rows."""
    spec, covariates = problem.spec, problem.covariates
    assert covariates
    bases = {name: Outline(design, to_coefficients.get(name)) for name, design in covariates.designs.items()}
    curves = covariates.predictors.curves
    start = {name: float(value) for name, value in spec.start.items()}
    return _Outlined(spec.family, problem.sample, covariates, spec.fixed, start, spec.links, bases, curves)
