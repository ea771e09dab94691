"""This module drives the fused EM pass. The E- and M-steps alternate on a few rows, so no n x k array exists."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.threads import interruptible, until_cancelled
from gpuclust._kernels.cpu.engine.rows import optional
from gpuclust._kernels.cpu.launch import aligned, readonly, round_up
from gpuclust._kernels.cpu.reductions import e_step, m_step
from gpuclust._kernels.cpu.reductions.m_step import BATCH

_CACHE_BYTES = 2**19


class Posteriors:
    """A call yields the span, the (k, padded rows) responsibilities and the log densities of a few rows at a time."""

    def __init__(self, values: Array, means: Array, factors: Array, log_constants: Array, dtype: Any) -> None:
        self._values, self._dtype = readonly(values), dtype
        self._whiteners = e_step.whiteners_of(means, factors, log_constants, dtype)

    def __call__(self, part: slice) -> Iterator[tuple[slice, Array, Array]]:
        n_components, n_features = self._whiteners.means.shape
        size = chunk_rows(part, n_components, n_features, self._dtype)
        scratch = e_step.new_scratch(n_features, self._dtype)
        # The odd length keeps one row's responsibilities from all falling in one cache set.
        responsibilities, log_densities = aligned((n_components, size + 16), self._dtype), np.empty(size)
        cycles = size * self._whiteners.factors.size / 8
        for span in until_cancelled(spans(part.stop, size, part.start)):
            interruptible(
                cycles, e_step.expect, self._values[span], self._whiteners, scratch, responsibilities, log_densities
            )
            yield span, responsibilities, log_densities[: span.stop - span.start]


def memberships(
    labels: Array, n_components: int, n_features: int, dtype: Any, part: slice
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield what `Posteriors` does, for rows that each belong wholly to one component."""
    # The rows are read once, so they need not stay in the cache.
    size = chunk_rows(part, n_components, n_features // 16, dtype)
    responsibilities = np.zeros((n_components, size + 16), dtype)
    for span in until_cancelled(spans(part.stop, size, part.start)):
        places = labels[span], np.arange(span.stop - span.start)
        responsibilities[places] = 1
        yield span, responsibilities, np.zeros(span.stop - span.start)
        responsibilities[places] = 0


def chunk_rows(part: slice, n_components: int, n_features: int, dtype: Any) -> int:
    fit_in_cache = _CACHE_BYTES // ((n_components + n_features) * np.dtype(dtype).itemsize)
    return round_up(min(fit_in_cache + 1, part.stop - part.start), BATCH)


def moments(
    values: Array, weights: Array | None, chunks: Iterator[tuple[slice, Array, Array]], anchors: Array, full: bool
) -> tuple[Array, Array, Array, float]:
    """Sum w, w y and w y y' for y = x - anchor, and w times the log density. Batches are summed in `anchors.dtype`."""
    (n_components, d), dtype = anchors.shape, anchors.dtype
    width, unweighted = m_step.padded_width(d, dtype), weights is None and n_components == 1
    padded = aligned((n_components, width), dtype)
    padded[:, :d] = anchors
    sums, scratch, log_likelihood = (
        m_step.new_sums(n_components, width, full),
        m_step.new_scratch(width, dtype, unweighted),
        0.0,
    )
    least = float(np.finfo(dtype).eps) / 256  # Anything smaller could not change the sum of a row's responsibilities.
    for span, responsibilities, log_densities in chunks:
        own = None if weights is None else weights[span]
        args = readonly(values[span]), optional(own), responsibilities, least, padded, scratch, sums
        interruptible((span.stop - span.start) * sums.seconds.size / 8, m_step.accumulate, *args)
        log_likelihood += float((log_densities if own is None else log_densities * own).sum())
    return sums.masses, sums.firsts[:, :d], sums.seconds[:, :d, :d] if full else sums.seconds[:, 0, :d], log_likelihood
