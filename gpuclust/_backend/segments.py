"""This module works on flat arrays that are cut into consecutive segments, as the entries of sparse rows are.

Segment j is `starts[j]:starts[j + 1]`, and may be empty. The array API standard has no functions for these jobs.
"""

import numpy as np

from gpuclust._backend.arrays import STAND_IN, Array
from gpuclust._backend.backend import Backend


def starts_of(backend: Backend, lengths: Array) -> Array:
    """Lay segments of these lengths end to end."""
    return backend.xp.cumulative_sum(lengths, dtype=backend.xp.int64, include_initial=True)


def owners_of(backend: Backend, starts: Array, n_terms: int) -> Array:
    """Give each term the number of its segment."""
    if backend.on_host:
        return np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
    return backend.xp.searchsorted(starts, backend.arange(n_terms), side="right") - 1


def ranges(backend: Backend, firsts: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """Lay the ranges that begin at `firsts` end to end. Return their starts, each term's owner, and the terms."""
    starts = starts_of(backend, lengths)
    owners = owners_of(backend, starts, n_terms := int(starts[-1]))
    return starts, owners, backend.arange(n_terms) + backend.xp.take(firsts - starts[:-1], owners)


def is_first(backend: Backend, *keys: Array) -> Array:
    """Mark each term whose keys are not all those of the term before it."""
    marks = backend.full(keys[0].shape[0], True, backend.xp.bool)
    if marks.shape[0] > 1:
        marks[1:] = keys[0][1:] != keys[0][:-1]
        for key in keys[1:]:
            marks[1:] |= key[1:] != key[:-1]
    return marks


def runs_of(backend: Backend, *keys: Array) -> tuple[Array, Array]:
    """Cut the terms into segments of equal keys. Return their starts, and each term's owner."""
    xp, marks = backend.xp, is_first(backend, *keys)
    starts = xp.concat([xp.nonzero(marks)[0], backend.full(1, marks.shape[0], xp.int64)])
    return starts, xp.cumulative_sum(xp.astype(marks, xp.int64)) - 1


def segment_sums(backend: Backend, terms: Array, starts: Array, owners: Array) -> Array:
    """Sum each segment of float64 terms. The CPU adds them in order, as its kernels do, and no device uses atomics."""
    if backend.on_host:
        return np.bincount(owners, terms, len(starts) - 1).astype(np.float64, copy=False)
    return fold(backend, "add", terms, starts, owners)


def fold(backend: Backend, function: str, terms: Array, starts: Array, owners: Array | None = None) -> Array:
    """Reduce each segment by "add" or "maximum", in a fixed order. An empty one gives zero.

    Off the CPU, each term is combined with those 1, 2, 4, ... places after it, until the first holds them all.
    """
    xp, n_terms, lengths = backend.xp, terms.shape[0], starts[1:] - starts[:-1]
    combine = getattr(np if backend.on_host else xp, function)
    if backend.on_host:
        folded = np.zeros(len(lengths), terms.dtype)
        folded[lengths > 0] = combine.reduceat(terms, starts[:-1][lengths > 0])
        return folded
    owners = owners_of(backend, starts, n_terms) if owners is None else owners
    folded, step = xp.concat([terms, backend.full(1, 0, terms.dtype)]), 1
    longest = int(xp.max(lengths)) if n_terms else 0
    while step < longest:
        later = xp.where(owners[step:] == owners[:-step], folded[step:n_terms], 0)
        folded[: n_terms - step] = combine(folded[: n_terms - step], later)
        step *= 2
    return xp.where(lengths > 0, xp.take(folded, starts[:-1]), 0)


def sorting_order(backend: Backend, major: Array, minor: Array, n_major: int, n_minor: int) -> Array:
    """Find the stable order that sorts pairs of non-negative integers, which are below `n_major` and `n_minor`."""
    xp = backend.xp
    if n_major * n_minor < 2**63:
        return xp.argsort(major * n_minor + minor, stable=True)
    order = xp.argsort(minor, stable=True)
    return xp.take(order, xp.argsort(xp.take(major, order), stable=True))


def look_up(backend: Backend, keys: Array, wanted: Array) -> Array:
    """Find where each wanted number is among the ascending `keys`. One that is not there gets their length."""
    xp = backend.xp
    places = xp.searchsorted(keys, wanted)
    found = xp.take(xp.concat([keys, backend.full(1, -1, keys.dtype)]), places) == wanted
    return xp.where(found, places, keys.shape[0])


def placed(backend: Backend, size: int, places: Array, values: Array) -> Array:
    """Make a vector of zeros that holds `values` at the ascending `places`."""
    xp = backend.xp
    if backend.name == STAND_IN:  # The standard cannot assign through an array of indices.
        padded = xp.concat([values, backend.full(1, 0, values.dtype)])
        return xp.take(padded, look_up(backend, places, backend.arange(size)))
    out = xp.zeros(size, dtype=values.dtype, device=backend.device)
    out[places] = values
    return out
