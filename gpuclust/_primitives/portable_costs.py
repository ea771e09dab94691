"""This module forecasts how long the portable body takes on a laptop's CPU, for the router to weigh against compiling."""

from gpuclust._data.block import Block
from gpuclust._kernels.request import Request

_SCREENED = ("nearest_centers", "capped_distances")
_MEASURED = ("neighbors", "cross_distances", "self_distances", "label_sums")


def portable_seconds(block: Block, request: Request) -> float:
    """Forecast the seconds that the request takes, to within a factor of about three.

    The nanoseconds for each row were measured on two cores, for 2 to 256 columns and 8 to 256 other points.
    """
    operation, d, k = request.operation, block.n_features, request.n_others
    if operation in _SCREENED or (operation == "neighbors" and request.distance.has_product_form):
        per_row = 15 + 1.2 * d + k * (1 + d / 50)
    elif operation == "label_sums" and request.distance.has_product_form:
        per_row = 2 * d + k * (3 + d / 25)
    elif operation in _MEASURED:
        per_row = k * (4 + d)
    elif operation == "total_moments":
        per_row = d * (1 + d / 100)
    elif operation == "mixture":
        per_row = k * (d / 10 + 5 if request.full else d + 5)
    elif operation == "best_cuts":
        per_row = 15 * d * k
    else:
        per_row = 15 + 1.2 * d
    return block.n_rows * per_row / 1e9
