"""The metrics, defined once. Pairs are ranked by a float64 key, and `finish` turns a key into the distance."""

import bisect
import math
import struct
from dataclasses import dataclass
from typing import Any, ClassVar

from gpuclust._backend.arrays import Array
from gpuclust._backend.pairwise_sum import pairwise_sum
from gpuclust._backend.parameters import check_choice, check_number


@dataclass(frozen=True)
class Metric:
    name: str
    p: float = 2.0
    family: ClassVar[str]
    """The kernels' name for how the key is formed; empty if no kernel does."""
    rooted: ClassVar[bool] = False
    """Whether distances are in proportion to the keys' square roots, rather than to the keys."""
    on_directions: ClassVar[bool] = False
    on_categories: ClassVar[bool] = False

    @property
    def squared(self) -> bool:
        """Whether distances are in proportion to the squares of a true metric."""
        return self.family == "Squares" and not self.rooted

    def keys(self, xp: Any, differences: Array) -> Array:
        """Over the last axis. May overwrite `differences`."""
        raise NotImplementedError

    def finish(self, xp: Any, keys: Array, scale: float, n_features: int) -> Array:
        """Distances in the user's units, from keys between points that were multiplied by `scale`."""
        return keys if scale == 1 else keys / scale

    def largest_reduced_distance(self, distance: float, scale: float, n_features: int) -> float:
        """The largest finite key that finishes as at most `distance`, so that a radius includes its own edge."""

        def key_of(bits: int) -> float:
            return float(struct.unpack("d", struct.pack("q", bits))[0])

        finite = range(0x7FF << 52)
        beyond = bisect.bisect(finite, distance, key=lambda bits: self.finish(math, key_of(bits), scale, n_features))
        return key_of(beyond - 1)


class SquaredEuclidean(Metric):
    family = "Squares"

    def keys(self, xp: Any, differences: Array) -> Array:
        differences *= differences
        return pairwise_sum(xp, differences)

    def finish(self, xp: Any, keys: Array, scale: float, n_features: int) -> Array:
        return keys if scale == 1 else keys / scale / scale


class Euclidean(SquaredEuclidean):
    rooted = True

    def finish(self, xp: Any, keys: Array, scale: float, n_features: int) -> Array:
        return Metric.finish(self, xp, xp.sqrt(keys), scale, n_features)


class Cosine(SquaredEuclidean):
    """Between unit vectors, 1 - cos is half the squared distance, which loses no digits at small angles."""

    on_directions = True

    def finish(self, xp: Any, keys: Array, scale: float, n_features: int) -> Array:
        return keys / 2


class Manhattan(Metric):
    family = "Absolutes"

    def keys(self, xp: Any, differences: Array) -> Array:
        return pairwise_sum(xp, xp.abs(differences))


class Chebyshev(Metric):
    family = "Largest"

    def keys(self, xp: Any, differences: Array) -> Array:
        return xp.max(xp.abs(differences), axis=-1)


class Minkowski(Metric):
    family = "Powers"

    def keys(self, xp: Any, differences: Array) -> Array:
        """Powers that would overflow or vanish are taken of shares of the pair's largest difference instead."""
        sizes = xp.abs(differences)
        peaks = xp.max(sizes, axis=-1)
        in_range = (peaks > 10 ** (-250 / self.p)) & (peaks < 10 ** (250 / self.p))
        units = xp.where(in_range | (peaks == 0), 1.0, peaks)
        sizes /= units[..., None]
        return units * pairwise_sum(xp, sizes**self.p) ** (1 / self.p)


class Mismatch(Metric):
    family = "Mismatches"
    on_categories = True

    def keys(self, xp: Any, differences: Array) -> Array:
        return xp.astype(xp.count_nonzero(differences, axis=-1), xp.float64)


class Hamming(Mismatch):
    def finish(self, xp: Any, keys: Array, scale: float, n_features: int) -> Array:
        return keys / n_features


class Gower(Metric):
    """Between numbers scaled by their range and categories as whole numbers, with NaN for what is missing."""

    family = "Gower"
    on_categories = True

    def keys(self, xp: Any, differences: Array) -> Array:
        present = differences == differences
        counts = xp.astype(xp.count_nonzero(present, axis=-1), xp.float64)
        sums = pairwise_sum(xp, xp.minimum(xp.abs(xp.where(present, differences, 0.0)), 1.0))
        return xp.where(counts > 0, sums / xp.maximum(counts, 1.0), 1.0)


class Precomputed(Metric):
    """A query is its distances to every row, so there are no differences to take."""

    family = ""


SQUARED = SquaredEuclidean("sqeuclidean")
_METRICS: dict[str, Metric] = {
    "euclidean": Euclidean("euclidean"),
    "sqeuclidean": SQUARED,
    "manhattan": Manhattan("manhattan", 1.0),
    "chebyshev": Chebyshev("chebyshev", math.inf),
    "cosine": Cosine("cosine"),
    "hamming": Hamming("hamming"),
    "mismatch": Mismatch("mismatch"),
    "gower": Gower("gower"),
    "precomputed": Precomputed("precomputed"),
}
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}


def metric_named(name: Any, p: Any = 2) -> Metric:
    """`p` counts for "minkowski" alone."""
    if check_choice("metric", name, [*_METRICS, "minkowski", *_ALIASES]) != "minkowski":
        return _METRICS[_ALIASES.get(name, name)]
    p = math.inf if p == math.inf else check_number("p", p, least=1)
    special = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
    return _METRICS[special[p]] if p in special else Minkowski("minkowski", p)
