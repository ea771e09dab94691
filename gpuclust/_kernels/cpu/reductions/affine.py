"""This kernel applies an affine map to each column in one pass, and rounds as the portable body does."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import next_ticket
from gpuclust._kernels.cpu.simd.vectors import item, maximum, minimum, store

# The inner loop takes at least _LINE elements. A ticket takes _PIECE elements, which fill whole huge pages.
_LINE, _PIECE = 512, 2**19


@inlined
def _mapped(value: Any, terms: Array, at: int, scalars: Any) -> Any:
    (before, after, low, high), width = scalars, terms.shape[1]
    ratio = (np.float64(value) * before - item(terms, at)) / item(terms, width + at)
    mapped = (ratio * item(terms, 2 * width + at) + item(terms, 3 * width + at)) * after
    return minimum(high, maximum(low, mapped))  # These give their second argument if it is NaN, so NaN is kept.


@kernel
def _map(tickets: Array, values: Array, out: Array, terms: Array, scalars: Any, line: int, by_columns: bool) -> None:
    """Map flat arrays a line at a time. A line is one column, or else as many whole rows as `terms` covers."""
    while True:
        start = next_ticket(tickets) * _PIECE
        if start >= values.size:
            return
        stop = minimum(start + _PIECE, values.size)
        while start < stop:
            column, offset = start // line, start % line
            count = minimum(stop - start, line - offset)
            if by_columns:
                for at in range(count):
                    store(out, start + at, _mapped(item(values, start + at), terms, column, scalars))
            else:
                for at in range(count):
                    store(out, start + at, _mapped(item(values, start + at), terms, offset + at, scalars))
            start += count


def map_columns(values: Array, terms: Array, scalars: tuple[float, ...], threads: int) -> Array:
    """Map `values`, which are in C or Fortran order, by `terms` of shape (4, n_features)."""
    out, by_columns = np.empty_like(values), not values.flags.c_contiguous
    terms = terms if by_columns else np.tile(terms, -(-_LINE // values.shape[1]))
    line = len(values) if by_columns else terms.shape[1]
    arguments = readonly(values.ravel("K")), out.ravel("K"), terms, scalars, line, by_columns
    launch(lambda tickets, worker: _map(tickets, *arguments), -(-values.size // _PIECE), values.size, threads)
    return out
