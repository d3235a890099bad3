"""What is to be fitted: the specification, its formulas, and the objectives that they make of the data."""
