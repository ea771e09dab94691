"""Silhouette widths (Rousseeuw, 1987), for several labellings in one pass over the distances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._kernels.label_groups import Groups
from gpuclust._primitives.distances import label_sums, self_label_sums
from gpuclust._primitives.metrics import Metric

_TILES_PER_BATCH = 16
_LEAST_BATCH = 256


@dataclass(frozen=True)
class Labellings:
    """Several ways to label the same rows, which need not be stored."""

    of_block: Callable[[Block], Array]
    """It gives the int32 labels of a block's rows, of shape (n_labellings, n_rows)."""
    of_rows: Callable[[Array], Array]
    """It gives the labels of the rows with some global numbers, in the same shape."""
    sizes: list[Array]
    """For each labelling, the float64 number of rows that have each label."""


def silhouettes(data: Source, metric: Metric, labellings: Labellings, rows: Array) -> Iterator[Array]:
    """Yield the widths of these rows against all rows, in batches of shape (n_labellings, n_rows_in_batch)."""
    backend, xp = data.backend, data.backend.xp
    *firsts, n_columns = accumulate((sizes.shape[0] for sizes in labellings.sizes), initial=0)
    offsets = xp.astype(backend.indices(firsts), xp.int32)[:, None]

    def groups_of(block: Block) -> Groups:
        return Groups(backend, labellings.of_block(block) + offsets, n_columns)

    batches = spans(rows.shape[0], max(_LEAST_BATCH, _TILES_PER_BATCH * backend.tile_rows(n_columns + data.n_features)))
    # Keeping every row's labels would take memory for each labelling, so many are worked out again for each batch.
    all_rows, affordable = rows.shape[0] == data.n_rows, data.n_rows * len(firsts) <= max(2**24, 4 * data.n_rows)
    kept = data.map(groups_of) if data.resident and (all_rows or len(batches) > 1) and affordable else None
    every = None
    if all_rows and kept is not None and len(kept.parts) == 1:
        every = self_label_sums(data.whole(), metric, kept.parts[0])

    def sums_of(block: Block, groups: Groups | None, points: Array) -> Array:
        return label_sums(block, metric, points, groups or groups_of(block))

    for batch in batches:
        some = rows[batch]
        sums = data.reduce(sums_of, kept, data.take(some)) if every is None else xp.take(every, some, axis=0)
        yield _all_widths(data, sums, firsts, labellings.sizes, labellings.of_rows(some))


def _all_widths(data: Source, sums: Array, firsts: list[int], sizes: list[Array], own: Array) -> Array:
    def measure(span: slice) -> Array:
        at = span.start
        return _widths(data, sums.T[firsts[at] : firsts[at] + sizes[at].shape[0], :], sizes[at], own[at, :])

    return data.backend.xp.stack(list(data.backend.map_tiles(measure, len(sizes), 1)))


def _widths(data: Source, sums: Array, sizes: Array, own: Array) -> Array:
    """Compute widths from sums of distances. A row scores 0 if it is alone, or there is no other cluster to join."""
    xp, others = data.backend.xp, data.backend.xp.take(sizes, own) - 1
    within = xp.take_along_axis(sums, own[None, :], axis=0)[0, :] / xp.maximum(others, 1.0)
    means = sums / xp.maximum(sizes, 1.0)[:, None]
    means[(data.backend.arange(sizes.shape[0], own.dtype)[:, None] == own) | (sizes[:, None] == 0)] = xp.inf
    between = xp.min(means, axis=0)
    between = xp.where((others > 0) & xp.isfinite(between), between, within)
    larger = xp.maximum(within, between)
    return (between - within) / xp.where(larger > 0, larger, 1.0)
