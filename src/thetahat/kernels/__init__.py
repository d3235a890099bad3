"""From a formula to code that sums it, and its derivatives, over rows.

A formula that is called on symbols leaves a graph (`expr`), built from the functions of `math` and `tails`.
`calculus` differentiates the graph, `codegen` writes it as statements, and a `kernel` runs those: on NumPy (`arrays`),
or compiled by Numba (`native`, `cache`) where `jit` finds that worth the wait.
"""
