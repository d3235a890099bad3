"""What follows from a fit: bias, robust errors, residuals, tests and intervals."""
