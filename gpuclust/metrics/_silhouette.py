"""Silhouette widths (Rousseeuw, 1987), for several labellings in one pass over the distances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import Backend, spans
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import are_empty
from gpuclust._data.source import PerFit, Source
from gpuclust._kernels.label_groups import Groups
from gpuclust._primitives.distances import label_sums, self_label_sums
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.metrics import Metric

_TILES_PER_BATCH = 16
_LEAST_BATCH = 256

ExtraStep = Callable[[Block, Array], Array]
"""It turns a block and its labels in every labelling into an array that adds up over the blocks."""


@dataclass(frozen=True)
class Labellings:
    """Several ways to label the same rows, which need not be stored."""

    of_block: Callable[[Block], Array]
    """It gives the int32 labels of a block's rows, of shape (n_labellings, n_rows)."""
    of_rows: Callable[[Array], Array]
    """It gives the labels of the rows with some global numbers, in the same shape."""
    sizes: list[Array]
    """For each labelling, the float64 number of rows that have each label."""


def silhouettes(
    data: Source, metric: Metric, labellings: Labellings, rows: Array, extra: ExtraStep | None = None
) -> Iterator[Array]:
    """Yield the widths of these rows against all rows, in batches of shape (n_labellings, n_rows_in_batch).

    Working out the labels may cost a pass, so `extra` shares them, and its total is yielded before the first batch.
    """
    backend, xp = data.backend, data.backend.xp
    layout = FitLayout(backend, tuple(sizes.shape[0] for sizes in labellings.sizes))
    n_columns, sizes = sum(layout.sizes), layout.stack(labellings.sizes)
    offsets = xp.astype(backend.indices(span.start for span in layout.spans), xp.int32)[:, None]

    def groups_of(block: Block) -> Groups:
        return Groups(backend, labellings.of_block(block) + offsets, n_columns)

    def sums_of(block: Block, groups: Groups | None, points: Array | None, extra: ExtraStep | None) -> PerFit:
        groups = groups or groups_of(block)
        sums = 0.0 if points is None else label_sums(block, metric, points, groups)
        return PerFit([sums, extra(block, groups.columns - offsets) if extra else 0.0])

    batches = spans(rows.shape[0], max(_LEAST_BATCH, _TILES_PER_BATCH * backend.tile_rows(n_columns + data.width)))
    # Keeping every row's labels would take memory for each labelling, so many are worked out again for each batch.
    all_rows, affordable = rows.shape[0] == data.n_rows, data.n_rows * len(layout.sizes) <= max(2**24, 4 * data.n_rows)
    kept = data.map(groups_of) if data.resident and (all_rows or len(batches) > 1) and affordable else None
    every = columns = None
    if kept is not None and len(kept.parts) == 1:
        columns = kept.parts[0].columns
        every = self_label_sums(data.whole(), metric, kept.parts[0]) if all_rows else None

    for batch in batches:
        some = rows[batch]
        points = data.take(some) if every is None or data.has_empty_rows else None
        sums, total = data.reduce(sums_of, kept, points if every is None else None, extra)
        if extra:
            yield total
        own = labellings.of_rows(some) if columns is None else xp.take(columns, some, axis=1) - offsets
        sums, extra = sums if every is None else xp.take(every, some, axis=0), None
        widths = _all_widths(layout, sums.T, sizes, own)
        # An empty row is as far from its own cluster as from any other.
        yield xp.where(are_empty(xp, points), 0.0, widths) if data.has_empty_rows else widths


def _all_widths(layout: FitLayout, sums: Array, sizes: Array, own: Array) -> Array:
    """Compute the widths of as many labellings at once as fill a tile, each padded with empty clusters to one k."""
    backend, xp = layout.backend, layout.backend.xp

    def measure(fits: slice) -> Array:
        firsts, counts = (
            backend.indices(each)[:, None] for each in ((span.start for span in layout.spans[fits]), layout.sizes[fits])
        )
        within = backend.arange(max(layout.sizes[fits]))
        clusters, shape = xp.reshape(firsts + xp.minimum(within, counts - 1), (-1,)), (counts.shape[0], within.shape[0])
        padded_sizes = xp.where(within < counts, xp.reshape(xp.take(sizes, clusters), shape), 0.0)
        return _widths(backend, xp.reshape(xp.take(sums, clusters, axis=0), (*shape, -1)), padded_sizes, own[fits, :])

    per_tile = backend.tile_rows(max(layout.sizes) * own.shape[1])
    return xp.concat(list(backend.map_tiles(measure, len(layout.sizes), per_tile)))


def _widths(backend: Backend, sums: Array, sizes: Array, own: Array) -> Array:
    """Compute widths from sums of distances. A row scores 0 if it is alone, or there is no other cluster to join.

    The axes of `sums` run over labellings, clusters and rows.
    """
    xp, own = backend.xp, backend.xp.astype(own, backend.xp.int64)
    others = xp.take_along_axis(sizes, own, axis=1) - 1
    within = xp.take_along_axis(sums, own[:, None, :], axis=1)[:, 0, :] / xp.maximum(others, 1.0)
    barred = (backend.arange(sizes.shape[1])[:, None] == own[:, None, :]) | (sizes[:, :, None] == 0)
    between = xp.min(xp.where(barred, xp.inf, sums / xp.maximum(sizes, 1.0)[:, :, None]), axis=1)
    between = xp.where((others > 0) & xp.isfinite(between), between, within)
    larger = xp.maximum(within, between)
    return (between - within) / xp.where(larger > 0, larger, 1.0)
