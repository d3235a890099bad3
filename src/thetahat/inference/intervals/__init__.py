"""Intervals for a parameter or any function of the distribution."""

from thetahat.inference.intervals.credible import credible
from thetahat.inference.intervals.interval import Interval, tail_shares
from thetahat.inference.intervals.methods import METHODS, Intervals
from thetahat.inference.intervals.questions import Question

__all__ = ["METHODS", "Interval", "Intervals", "Question", "credible", "tail_shares"]
