"""Intervals for a parameter or any function of the distribution."""

from thetahat.inference.intervals.credible import credible
from thetahat.inference.intervals.methods import METHODS, Intervals
from thetahat.inference.intervals.questions import Question, tail_shares

__all__ = ["METHODS", "Intervals", "Question", "credible", "tail_shares"]
