"""One batched Newton solver, and the verdict on what it finds. Knows no family by name."""
