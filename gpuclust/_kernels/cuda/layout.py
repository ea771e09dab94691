"""This module describes several fits to a kernel, so that one launch serves them all, along the grid's second axis."""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from gpuclust._backend.arrays import Array
from gpuclust._kernels.fits import Fits


class Layout(NamedTuple):
    table: Array
    """For each fit, this holds its first cluster, its number of clusters, and whether it takes part."""
    tabled: bool
    """If this is false, the table is not read: every fit takes part, and has `largest` clusters."""
    largest: int
    n_fits: int
    n_clusters: int
    n_rows: int
    """Each fit sees this many rows."""
    n_sets: int


def layout_of(layout: Fits, fits: Sequence[int], n_rows: int) -> Layout:
    """Describe a layout of which `fits` take part, on a block of `n_rows` rows."""
    backend, sizes, per_fit = layout.backend, layout.sizes, layout.rows_per_fit or n_rows
    if not (tabled := len(fits) < len(sizes) or min(sizes) < max(sizes)):
        table = backend.empty(1, backend.xp.int64)
    elif (table := layout.uploaded.get(key := ("table", *fits))) is None:
        listed = set(fits)
        entries = (entry for fit in layout.fits for entry in (layout.spans[fit].start, sizes[fit], fit in listed))
        table = layout.uploaded[key] = backend.indices(entries)
    return Layout(table, tabled, max(sizes), len(sizes), sum(sizes), per_fit, n_rows // per_fit)


@triton.jit
def fit_in(layout: Layout, fit: tl.tensor) -> tl.tuple:
    """Return a fit's first cluster, its number of clusters, its first row, and whether it takes part."""
    entries, tabled = layout.table + 3 * fit, layout.tabled != 0
    first = tl.load(entries, mask=tabled, other=fit * layout.largest)
    size = tl.load(entries + 1, mask=tabled, other=layout.largest).to(tl.int32)
    return first, size, fit % layout.n_sets * layout.n_rows, tl.load(entries + 2, mask=tabled, other=1) != 0


@triton.jit
def own_fit(layout: Layout) -> tl.tuple:
    return fit_in(layout, tl.program_id(1).to(tl.int64))


class Labels(NamedTuple):
    """These arrays have shape (n_fits, n_rows). The previous labels are all -1 unless they are `known`."""

    previous: Array
    known: bool
    found: Array


def labels_after(previous: Array | None, found: Array) -> Labels:
    return Labels(found if previous is None else previous, previous is not None, found)


@triton.jit
def previous_labels(labels: Labels, at: tl.tensor, exists: tl.tensor) -> tl.tensor:
    return tl.load(labels.previous + at, mask=tl.where(exists, labels.known, 0) != 0, other=-1)
