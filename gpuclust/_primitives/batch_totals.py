"""This primitive totals the clusters of a mini-batch. On the CPU it reads a batch of wide rows where it lies."""

from gpuclust._backend.arrays import Array
from gpuclust._data.chosen_rows import Selection
from gpuclust._data.source import Source
from gpuclust._kernels.request import Request
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.router import select
from gpuclust._primitives.totals import ClusterTotals, Membership, cluster_totals

_VALUES_PER_LABEL = 8
"""Reading in place takes a label for every row of the data, which costs about as much as copying this many values."""


def batch_totals(batch: Source, centers: Array, layout: FitLayout) -> ClusterTotals:
    """Total the batch's rows that are nearest to each centre, in every fit.

    In place, the rows are neither copied nor packed for the screen again, which would take longer than labelling them.
    """
    n_values = batch.n_rows * batch.n_features if batch.backend.on_host and not batch.is_sparse else 0
    if not isinstance(batch, Selection) or n_values < _VALUES_PER_LABEL * batch.parent.n_rows:
        return batch.reduce(cluster_totals, centers, layout, layout.fits)
    block, body = batch.parent, select(batch.parent, Request("nearest_centers", max(layout.sizes)))
    labels = [body.nearest_for_rows(block, centers[span, :], batch.rows) for span in layout.spans]
    return Membership(block, centers, layout).relabel(batch.backend.xp.stack(labels), layout.fits)
