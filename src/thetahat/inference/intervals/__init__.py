"""Intervals and p-values for a parameter or any function of the distribution.

posing.py turns what the user asked for into a `Question`. `Intervals`, in methods.py, chooses a method for each of its
quantities, and the other modules hold one method each. Throughout, `p` has the probabilities that the truth is below
each bound, such as 0.025 and 0.975, and bounds are arrays of (probabilities, quantities).
"""

from thetahat.inference.intervals.credible import credible
from thetahat.inference.intervals.interval import Interval, tail_shares
from thetahat.inference.intervals.methods import METHODS, Intervals
from thetahat.inference.intervals.questions import Bounds, Question

__all__ = ["METHODS", "Bounds", "Interval", "Intervals", "Question", "credible", "tail_shares"]
