"""This module forecasts how long the portable body takes on a CPU, for the router to weigh against compiling."""

from gpuclust._data.block import Block
from gpuclust._kernels.portable.host_screens import has_estimator, tree_suits
from gpuclust._kernels.request import Request

_SCREENED = ("nearest_centers", "capped_distances")
_MEASURED = ("neighbors", "cross_distances", "self_distances", "label_sums")


def portable_seconds(block: Block, request: Request) -> float:
    """Forecast the seconds that the request takes, to within a factor of about three.

    The nanoseconds for each row were measured on two cores, for 2 to 256 columns and 8 to 256 other points.
    """
    operation, d, k = request.operation, block.n_features, request.n_others
    if operation == "sparse_product":
        return block.n_rows * (10 + block.width * (1 + k / 4)) / 1e9
    if block.is_sparse:
        compares = operation in (*_SCREENED, *_MEASURED)
        per_sparse_row = k * (12 + block.width / 2) if compares else 50 + 60 * block.width
        reading_centers = k * d if operation == "nearest_centers" else 0
        return (reading_centers + block.n_rows * per_sparse_row) / 1e9
    searches = operation == "neighbors"
    if searches and not request.in_radius and tree_suits(block, request.distance, request.algorithm, k):
        return (200 * block.n_rows + k * (1500 + 60 * 2.0**d)) / 1e9
    if searches and has_estimator(block, request.distance):
        per_row = k * (1 + d / 5)
    elif operation in _SCREENED or (searches and request.distance.has_product_form):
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
