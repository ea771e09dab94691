"""This module lists every case. It imports NumPy, so `environment.prepare` must come first."""

from benchmarks import (
    calls,
    classical,
    commands,
    default_kmeans,
    density,
    kmeans,
    mixtures,
    neighbor_graphs,
    neighbors,
    pca,
    scale,
    scalers,
    sparse_search,
    sparse_svd,
    sweeps,
)

_GROUPS = (
    kmeans, default_kmeans, neighbors, neighbor_graphs, pca, sweeps, mixtures, classical, scalers, scale, commands,
    density, sparse_search, sparse_svd, calls,
)  # fmt: skip
CASES = [case for group in _GROUPS for case in group.CASES]
