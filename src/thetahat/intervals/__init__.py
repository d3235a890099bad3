"""Intervals for a parameter or any function of the distribution."""

from thetahat.intervals.credible import credible
from thetahat.intervals.methods import METHODS, Intervals
from thetahat.intervals.questions import Question, tail_shares

__all__ = ["METHODS", "Intervals", "Question", "credible", "tail_shares"]
