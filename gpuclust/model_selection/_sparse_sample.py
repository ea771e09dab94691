"""Dips and reference noise need coordinates, so a bounded sample of sparse rows is given some dense ones."""

from gpuclust._backend.arrays import Array, to_host
from gpuclust._data.block import Block
from gpuclust._data.source import Source
from gpuclust._primitives.sparse_product import sparse_product
from gpuclust.decomposition._gram_spectrum import Accuracy
from gpuclust.decomposition._singular_axes import singular_axes

_MOST_COLUMNS, _AXES = 1024, 64
_ROUGHLY = Accuracy(0.0, 3, 10)  # Any axes that hold most of the leading ones' variance will do.


def is_projected(data: Block | Source) -> bool:
    """Say whether these rows are sparse, and too wide for a sample of them to be filled in with zeros."""
    return data.is_sparse and data.n_features > _MOST_COLUMNS


def coordinates_of(sample: Block) -> Array:
    """Bring a sample to the host as dense float64 points, which lie on its leading axes if it `is_projected`."""
    if not is_projected(sample):
        return to_host(sample.points().to_dense() if sample.is_sparse else sample.points())
    axes = singular_axes(Source([sample]), min(_AXES, sample.n_rows), _ROUGHLY)
    return to_host(sparse_product(sample, axes.directions.T))
