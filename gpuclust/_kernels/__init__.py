"""This package implements the primitives three times: on the array API, with Numba and with Triton.

A kernel makes one pass over one block. Most first *screen* pairs of points, which means bounding their distances in low
precision. They then *settle* the pairs that the bounds leave open, by measuring them in float64.
"""
