"""Array-API bodies of the primitives: their specification, and the path that runs anywhere."""

from gpuclust._kernels.portable.distances import capped_distances, label_sums, own_distances, reduced_distances_to
from gpuclust._kernels.portable.mixture import memberships, moments, posteriors
from gpuclust._kernels.portable.moves import reassigner, tally_moves
from gpuclust._kernels.portable.nearest import nearest_centers
from gpuclust._kernels.portable.neighbors import top_k, within

__all__ = [
    "capped_distances",
    "label_sums",
    "memberships",
    "moments",
    "nearest_centers",
    "own_distances",
    "posteriors",
    "reassigner",
    "reduced_distances_to",
    "tally_moves",
    "top_k",
    "within",
]
