"""This module defines the request with which the router asks a body whether it has a kernel for some work."""

from typing import Literal, NamedTuple, TypeAlias

from gpuclust._kernels.reduced_distances import SQUARES, ReducedDistance

SMALL_DATA = 2**20
"""On up to this many values kernels work in float64, so that the portable body can stand in for them."""

Operation: TypeAlias = Literal[
    "nearest_centers",
    "tally_moves",
    "update_totals",
    "move_centers",
    "bisect",
    "merge_costs",
    "seed",
    "own_distances",
    "capped_distances",
    "cross_distances",
    "self_distances",
    "label_sums",
    "neighbors",
    "mixture",
    "total_moments",
    "map_columns",
    "best_cuts",
    "sparse_product",
]


class Request(NamedTuple):
    """A request describes an operation that is to be applied to the rows of a block."""

    operation: Operation
    n_others: int = 1
    """Each row is compared with this many centres, queries or other points."""
    distance: ReducedDistance = SQUARES
    algorithm: str = "auto"
    """For "neighbors", this is the user's choice of "auto", "brute" or "tree"."""
    in_radius: bool = False
    """For "neighbors", this says whether all the rows within a radius are wanted, and not the k nearest."""
    full: bool = True
    """For moments, this says whether whole covariance matrices are summed, and not only their diagonals."""
    in_float32: bool = False
    """For moments and sums of distances, this says whether a kernel may work on each tile of rows in float32."""
    has_cpu_kernel: bool = True
    """This is false for a step of the operation that only a GPU has a kernel for."""
