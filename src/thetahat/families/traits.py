"""The enums in which a family states facts about itself, so that no other code needs to know its name."""

from enum import StrEnum


class Response(StrEnum):
    """What one observation is."""

    NUMBER = "number"
    VECTOR = "vector"  # a row of several numbers
    LABELS = "labels"  # one of a finite set of labels


class Gaussian(StrEnum):
    """What is normally distributed, in a family that least squares can fit."""

    VALUES = "values"
    LOGS = "logs"


class Conjugate(StrEnum):
    """The conjugate prior of a family of one parameter. Each value is the name of the prior's family."""

    BETA = "beta"  # for a probability of success
    GAMMA = "gamma"  # for a Poisson mean
    INVERSE_GAMMA = "inverse_gamma"  # for an exponential mean
