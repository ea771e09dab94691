"""This package holds the CPU's distance engine in Numba, and the reductions that plug into it."""
