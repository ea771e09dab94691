"""The centres of HDBSCAN's clusters, in which each row counts by the strength of its membership."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._base.sparse_input import require_room_for_dense
from gpuclust._primitives.metrics import Haversine
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._density.condensed_tree import FlatClusters, members_of


def _new_centers(pairs: Pairs, values: Any, flat: FlatClusters) -> Array:
    """Allocate the centres, which are dense even if the `values` are a CSR array."""
    require_room_for_dense(pairs.host, shape := (len(flat.clusters), values.shape[1]), "centres")
    return np.empty(shape)


def centroids(pairs: Pairs, values: Any, flat: FlatClusters) -> Array:
    """Average each cluster's `values`. Places are averaged on the sphere, where the date line is no edge."""
    out, metric = _new_centers(pairs, values, flat), pairs.metric
    for label, rows in enumerate(members_of(flat.labels, len(out))):
        shares = flat.probabilities[rows] / flat.probabilities[rows].sum()
        if isinstance(metric, Haversine):
            out[label] = metric.location(shares @ metric.unit_vectors(values[rows]))
        else:
            out[label] = shares @ values[rows]
    return out


def medoids(pairs: Pairs, values: Any, flat: FlatClusters) -> Array:
    """Find each cluster's row whose weighted distances to the others have the least sum, in quadratic time."""
    out = _new_centers(pairs, values, flat)
    for label, rows in enumerate(members_of(flat.labels, len(out))):
        cluster, strengths = pairs.subset(rows), flat.probabilities[rows]
        tiles = spans(len(rows), pairs.block.backend.tile_rows(len(rows), at_least=16))
        sums = [cluster.from_rows(np.arange(span.start, span.stop)) @ strengths for span in tiles]
        medoid = values[rows[[np.concatenate(sums).argmin()]]]
        out[label] = medoid.toarray() if pairs.block.is_sparse else medoid
    return out
