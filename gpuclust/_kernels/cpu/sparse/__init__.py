"""This package holds the CPU's kernels for sparse rows. `portable/sparse` is their specification."""
