"""This module defines the metrics. Each ranks pairs by a reduced distance, and converts that to its own distance."""

import bisect
import math
import struct
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.parameters import check_choice, check_number
from gpuclust._kernels import reduced_distances
from gpuclust._kernels.reduced_distances import SQUARES, ReducedDistance

EMPTY_REDUCED = 2.0
"""Under cosine, a row of zeros is at right angles to every other row. So this is their reduced distance."""


@dataclass(frozen=True)
class Metric:
    """This metric's distance is its reduced distance. Subclasses convert that distance, or take other input."""

    name: str
    reduced: ReducedDistance
    input: ClassVar[Literal["coordinates", "locations", "categories", "mixed", "distances"]] = "coordinates"
    """This says what the rows of X hold."""
    rooted: ClassVar[bool] = False
    """This says whether distances are in proportion to the square roots of the reduced distances."""
    squared: ClassVar[bool] = False
    """This says whether distances are in proportion to the squares of a true metric."""
    geometric: ClassVar[bool] = True
    """This says whether the distances, or their roots if they are `squared`, obey the triangle inequality."""
    on_directions: ClassVar[bool] = False
    """This says whether rows are scaled to unit length first."""
    proportional: ClassVar[bool] = True
    """This says whether distances are in proportion to the reduced distances, or to their roots if `rooted`."""

    @property
    def p(self) -> float:
        return self.reduced.p

    @property
    def on_categories(self) -> bool:
        return self.reduced.compares_codes

    @property
    def precomputed(self) -> bool:
        return self.input == "distances"

    @property
    def takes_numbers(self) -> bool:
        """Say whether the rows are numbers that are kept as they were given."""
        return self.input in ("coordinates", "locations")

    @property
    def takes_sparse(self) -> bool:
        return self.input == "coordinates" and self.reduced.family in ("Squares", "Absolutes")

    def check_radius(self, name: str, radius: float) -> None:
        """Raise a ValueError if this parameter, which is a distance, is surely in the wrong unit."""

    def from_reduced(self, xp: Any, reduced: Array, scale: float, n_features: int) -> Array:
        """Convert reduced distances, between points that were multiplied by `scale`, to the user's distances."""
        return reduced if scale == 1 else reduced / scale

    def largest_reduced_distance(self, distance: float, scale: float, n_features: int) -> float:
        """Find the largest reduced distance that converts to at most `distance`, so that a radius includes its edge."""

        def from_bits(bits: int) -> float:
            return float(struct.unpack("d", struct.pack("q", bits))[0])

        def converted(bits: int) -> float:
            return float(self.from_reduced(math, from_bits(bits), scale, n_features))

        finite_floats = range(0x7FF << 52)
        return from_bits(bisect.bisect(finite_floats, distance, key=converted) - 1)


class Euclidean(Metric):
    """The distance is the square root of the sum of squared differences."""

    rooted = True

    def from_reduced(self, xp: Any, reduced: Array, scale: float, n_features: int) -> Array:
        return super().from_reduced(xp, xp.sqrt(reduced), scale, n_features)


class SquaredEuclidean(Metric):
    """The distance is the sum of squared differences."""

    squared = True

    def from_reduced(self, xp: Any, reduced: Array, scale: float, n_features: int) -> Array:
        return reduced if scale == 1 else reduced / scale / scale


class Cosine(Metric):
    """Between unit vectors, 1 - cos is half the squared distance, which loses no digits at small angles."""

    squared = on_directions = True

    def from_reduced(self, xp: Any, reduced: Array, scale: float, n_features: int) -> Array:
        return reduced / 2


class Haversine(Metric):
    """The distance is the angle between two places on a sphere. Their unit vectors' squared distance ranks them."""

    input = "locations"
    proportional = False

    @staticmethod
    def unit_vectors(locations: Array) -> Array:
        """Convert latitudes and longitudes on the host. A GPU's sines would round differently."""
        latitudes, longitudes = (locations[:, column].astype(np.float64) for column in range(2))
        radii = np.cos(latitudes)
        return np.stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)], axis=1)

    @staticmethod
    def location(vector: Array) -> Array:
        """Find the latitude and longitude that a vector points to."""
        return np.array([math.atan2(vector[2], math.hypot(*vector[:2])), math.atan2(vector[1], vector[0])])

    def from_reduced(self, xp: Any, reduced: Array, scale: float, n_features: int) -> Array:
        xp = np if xp is math else xp  # A radius must round as the distances that are compared with it do.
        return 2 * xp.asin(xp.minimum(xp.sqrt(reduced) / 2, 1.0))

    def check_radius(self, name: str, radius: float) -> None:
        if radius > math.pi * (1 + 2.0**-20):
            raise ValueError(
                f'With metric="haversine", {name} is an angle in radians, and no two places are more than pi apart, '
                f"but {name}={radius:g}. Divide kilometres by the Earth's radius, 6371."
            )


class Mismatch(Metric):
    """The distance is the number of columns that differ."""

    input = "categories"


class Hamming(Mismatch):
    """The distance is the fraction of the columns that differ."""

    def from_reduced(self, xp: Any, reduced: Array, scale: float, n_features: int) -> Array:
        return reduced / n_features


class Gower(Metric):
    """The distance is the mean of the range-scaled differences and mismatches in the columns that both rows have."""

    input = "mixed"
    geometric = False


class Precomputed(Metric):
    """The distances are given, as the rows of X."""

    input = "distances"
    geometric = False


SQUARED = SquaredEuclidean("sqeuclidean", SQUARES)
_METRICS = {
    metric.name: metric
    for metric in [
        Euclidean("euclidean", SQUARES),
        SQUARED,
        Metric("manhattan", reduced_distances.SumOfAbsolutes(1.0)),
        Metric("chebyshev", reduced_distances.LargestDifference(math.inf)),
        Cosine("cosine", SQUARES),
        Haversine("haversine", SQUARES),
        Hamming("hamming", reduced_distances.MismatchCount()),
        Mismatch("mismatch", reduced_distances.MismatchCount()),
        Gower("gower", reduced_distances.GowerMean()),
        Precomputed("precomputed", reduced_distances.GivenDistance()),
    ]
}
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
SPARSE_METRICS = {"minkowski"} | {
    name for name in [*_METRICS, *_ALIASES] if _METRICS[_ALIASES.get(name, name)].takes_sparse
}
"""These names of metrics take sparse rows. "minkowski" does so only if p is 1 or 2."""


def metric_named(name: Any, p: Any = 2) -> Metric:
    """Look up a metric by its name or an alias. Only "minkowski" uses `p`."""
    if check_choice("metric", name, [*_METRICS, "minkowski", *_ALIASES]) != "minkowski":
        return _METRICS[_ALIASES.get(name, name)]
    p = math.inf if p == math.inf else check_number("p", p, least=1)
    special = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
    return _METRICS[special[p]] if p in special else Metric("minkowski", reduced_distances.PNorm(p))
