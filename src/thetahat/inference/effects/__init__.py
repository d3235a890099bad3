"""What follows a fit by marginal likelihood: intervals, tests, predictions and the effects' errors.

`uncertainty` works out, once for each group, all that the others need of the rows, as plain data that is saved.
"""
