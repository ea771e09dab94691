"""This module draws the samples on which a large table is planned and judged."""

import numpy as np

from gpuclust._backend.arrays import Array


def sample_of(n_rows: int, count: int) -> Array | slice:
    """Choose `count` ascending row numbers, always the same ones, or all the rows if there are no more than that."""
    return slice(None) if n_rows <= count else np.sort(np.random.default_rng(0).choice(n_rows, count, replace=False))
