"""Estimators for scikit-learn's pipelines and searches. Each is a thin wrapper, and keeps its result as `fit_`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("thetahat.sklearn needs scikit-learn: pip install scikit-learn")

from thetahat.sklearn.classifier import Classifier
from thetahat.sklearn.density import Density
from thetahat.sklearn.regressor import Regressor

__all__ = ["Classifier", "Density", "Regressor"]
