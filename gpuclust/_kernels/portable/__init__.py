"""This body runs the primitives on the array API, and so on any backend. The other bodies must give its answers."""

from gpuclust._data.block import Block
from gpuclust._kernels.portable.columns import map_columns
from gpuclust._kernels.portable.distances import (
    capped_distances,
    label_sums,
    own_distances,
    reduced_distances_to,
    self_label_sums,
)
from gpuclust._kernels.portable.m_step import update_components
from gpuclust._kernels.portable.mixture import joint_moments, memberships, moments, posteriors, total_moments
from gpuclust._kernels.portable.moves import reassigner, tally_moves, update_totals
from gpuclust._kernels.portable.nearest import nearest_centers, nearest_for_rows, nearest_in_fits
from gpuclust._kernels.portable.neighbors import count_within, self_top_k, top_k, top_k_outside, within
from gpuclust._kernels.portable.stumps import best_cuts
from gpuclust._kernels.request import Request
from gpuclust._kernels.steps import Steps

__all__ = [
    "ADAPTS_ITS_SCREEN",
    "FUSED",
    "KMEANS_STEPS",
    "best_cuts",
    "capped_distances",
    "count_within",
    "has_kernel",
    "joint_moments",
    "label_sums",
    "map_columns",
    "memberships",
    "moments",
    "nearest_centers",
    "nearest_for_rows",
    "nearest_in_fits",
    "own_distances",
    "posteriors",
    "reassigner",
    "reduced_distances_to",
    "self_label_sums",
    "self_top_k",
    "tally_moves",
    "top_k",
    "top_k_outside",
    "total_moments",
    "update_components",
    "update_totals",
    "within",
]

FUSED = False
ADAPTS_ITS_SCREEN = False
KMEANS_STEPS: Steps | None = None


def has_kernel(block: Block, request: Request) -> bool:
    """The portable body serves every request."""
    return True
