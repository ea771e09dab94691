"""Checking the rows and the labels that a score of a clustering is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._base.capabilities import backend_for
from gpuclust._base.categories import distinct_codes
from gpuclust._base.metric_input import MetricInput
from gpuclust._base.scaled_data import for_metric
from gpuclust._base.targets import host_labels
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._data.streamed import source_of
from gpuclust._primitives.metrics import Metric
from gpuclust._primitives.totals import ClusterTotals, label_totals
from gpuclust.metrics._silhouette import Labellings


class LabelledData(NamedTuple):
    """Rows, and one way of labelling them."""

    data: Source
    labellings: Labellings

    def totals(self) -> ClusterTotals:
        """Compute each cluster's weight, mean and scatter."""
        n_labels = self.labellings.sizes[0].shape[0]
        return self.data.reduce(lambda block: label_totals(block, self.labellings.of_block(block)[0, :], n_labels))


@contextmanager
def labelled_data(X: Any, labels: Any, metric: Metric, backend: str | None) -> Iterator[LabelledData]:
    """Yield the checked rows and labels, with their backend active."""
    resolved = backend_for(backend, X)
    with resolved.active():
        reader = MetricInput(metric, streams=True)
        matrix = reader.first(X, resolved)
        reader.check_for_clustering(resolved, matrix)
        n_rows = matrix.values.shape[0]
        names, codes = label_codes(labels, n_rows)
        if not 1 < len(names) < n_rows:
            raise ValueError(f"Number of labels is {len(names)}. A score needs from 2 to n_samples - 1 = {n_rows - 1}.")
        data = source_of(for_metric(resolved, metric, matrix.values, matrix.magnitude)[0]).in_small_blocks(1)
        yield LabelledData(data, stored_labellings(data, codes[None, :], [len(names)]))


def label_codes(labels: Any, n_rows: int) -> tuple[Array, Array]:
    """Find the sorted distinct labels, and each row's position among them."""
    array = host_labels(labels)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"labels must have one value for each of the {n_rows} rows, got shape {array.shape}.")
    try:
        names, codes = distinct_codes(array.ravel())
        missing = bool((names != names).any())
    except TypeError:
        missing = True
    if missing:
        raise ValueError("labels has missing values, or mixes kinds of label. Use all strings or all numbers.")
    return names, codes


def stored_labellings(data: Source, codes: Array, n_labels: list[int]) -> Labellings:
    """Make labellings from codes on the host, of shape (n_labellings, n_rows)."""
    backend, on_device = data.backend, data.backend.asarray(codes.astype(np.int32, copy=False))

    def of_block(block: Block) -> Array:
        return on_device[:, block.start : block.start + block.n_rows]

    sizes = [
        backend.asarray(np.bincount(own, minlength=count) * 1.0) for own, count in zip(codes, n_labels, strict=True)
    ]
    return Labellings(of_block, lambda rows: backend.xp.take(on_device, rows, axis=1), sizes)
