"""The CPU distance engine in Numba, and the reductions that plug into it."""
