"""What the router tells a body about a piece of work, to ask whether it has a kernel for it."""

from typing import Literal, NamedTuple, TypeAlias

from gpuclust._kernels.reduced_distances import SQUARES, ReducedDistance

Operation: TypeAlias = Literal[
    "nearest_centers",
    "tally_moves",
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
]


class Request(NamedTuple):
    """An operation that is to be applied to the rows of a block."""

    operation: Operation
    n_others: int = 1
    """How many centres, queries or other points each row meets."""
    distance: ReducedDistance = SQUARES
    algorithm: str = "auto"
    """For "neighbors", the user's choice of "auto", "brute" or "tree"."""
    full: bool = True
    """For moments, whether whole covariance matrices are summed, and not only their diagonals."""
    in_float32: bool = False
    """For moments, whether a kernel may sum each tile of rows in float32."""
