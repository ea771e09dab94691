"""This package runs the primitives on sparse rows, with array operations. The sparse kernels must give its answers."""
