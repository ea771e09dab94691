"""The centres of HDBSCAN's clusters, in which each row counts by the strength of its membership."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._primitives.metrics import Haversine
from gpuclust._primitives.pairs import Pairs


def members_of(labels: Array) -> list[Array]:
    """List the rows of each cluster."""
    return np.split(labels.argsort(kind="stable"), np.cumsum(np.bincount(labels + 1)))[1:-1]


def centroid(pairs: Pairs, values: Array, strengths: Array) -> Array:
    """Average one cluster's `values`. Places are averaged on the sphere, where the date line is no edge."""
    if isinstance(pairs.metric, Haversine):
        return pairs.metric.location(strengths @ pairs.metric.unit_vectors(values))
    return (strengths / strengths.sum()) @ values


def medoid(pairs: Pairs, rows: Array, strengths: Array) -> int:
    """Find the one of these rows whose weighted distances to the others have the least sum, in quadratic time."""
    cluster, tile_rows = pairs.subset(rows), pairs.block.backend.tile_rows(len(rows), at_least=16)
    sums = [cluster.from_rows(np.arange(span.start, span.stop)) @ strengths for span in spans(len(rows), tile_rows)]
    return int(rows[np.concatenate(sums).argmin()])
