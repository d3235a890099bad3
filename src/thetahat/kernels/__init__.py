"""From a formula to code that sums it, and its derivatives, over rows."""
