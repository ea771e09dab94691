"""This module defines reduced distances, which rank pairs of points as a metric does but cost less to compute.

The squared distance, for example, is the reduced form of both the Euclidean and the cosine distance. The definitions
here, by direct differences, are what every screen and kernel must agree with.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import pairwise_sum
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block

FEW_FEATURES = 8
"""Below this many features, array operations are quicker along the rows than along the features."""


@dataclass(frozen=True)
class ReducedDistance:
    """A reduced distance turns the differences between two points into a float64 number that ranks pairs."""

    p: float = 2.0
    family: ClassVar[str]
    """The fused kernels know this reduced distance by this name."""
    has_product_form: ClassVar[bool] = False
    """This says whether a matrix product can screen it."""
    compares_codes: ClassVar[bool] = False
    """This says whether columns may hold codes of categories, which have no geometry for a tree or a screen to use."""
    rounds_alike: ClassVar[bool] = True
    """This says whether a neighbour search gives the same bits on portable code and on kernels."""

    def of_differences(self, xp: Any, differences: Array) -> Array:
        """Reduce the last axis of `differences`, which may be overwritten."""
        raise NotImplementedError

    def between(self, block: Block, rows: slice | Array, others: Array) -> Array:
        """Measure each of the block's `rows` against each of `others`, giving shape (n_rows, n_others)."""
        backend, xp, points = block.backend, block.backend.xp, block.points(rows)
        is_wide = block.n_features >= FEW_FEATURES
        # On the CPU, larger temporary arrays would go back to the system each time, which doubles the cost.
        n_temporaries = 4 if is_wide and backend.on_host else 1
        chunks = spans(others.shape[0], backend.tile_rows(n_temporaries * points.shape[0] * block.n_features))
        if is_wide:
            differences = (points[:, None, :] - others[chunk, :] for chunk in chunks)
        else:
            left, right = backend.transposed(points)[:, :, None], backend.transposed(others)[:, None, :]
            differences = (xp.permute_dims(left - right[..., chunk], (1, 2, 0)) for chunk in chunks)
        return xp.concat([self.of_differences(xp, each) for each in until_cancelled(differences)], axis=1)


class SumOfSquares(ReducedDistance):
    family = "Squares"
    has_product_form = True

    def of_differences(self, xp: Any, differences: Array) -> Array:
        differences *= differences
        return pairwise_sum(xp, differences)


class SumOfAbsolutes(ReducedDistance):
    family = "Absolutes"

    def of_differences(self, xp: Any, differences: Array) -> Array:
        return pairwise_sum(xp, xp.abs(differences))


class LargestDifference(ReducedDistance):
    family = "Largest"

    def of_differences(self, xp: Any, differences: Array) -> Array:
        return xp.max(xp.abs(differences), axis=-1)


class PNorm(ReducedDistance):
    family = "Powers"
    rounds_alike = False

    def of_differences(self, xp: Any, differences: Array) -> Array:
        """Where powers would overflow or vanish, divide a pair's differences by the largest of them first."""
        sizes = xp.abs(differences)
        peaks = xp.max(sizes, axis=-1)
        in_range = (peaks > 10 ** (-250 / self.p)) & (peaks < 10 ** (250 / self.p))
        units = xp.where(in_range | (peaks == 0), 1.0, peaks)
        sizes /= units[..., None]
        return units * pairwise_sum(xp, sizes**self.p) ** (1 / self.p)


class MismatchCount(ReducedDistance):
    family = "Mismatches"
    compares_codes = True

    def of_differences(self, xp: Any, differences: Array) -> Array:
        return xp.astype(xp.count_nonzero(differences, axis=-1), xp.float64)


class GowerMean(ReducedDistance):
    """Numbers come scaled by their range, categories as whole numbers, and missing values as NaN."""

    family = "Gower"
    compares_codes = True
    rounds_alike = False

    def of_differences(self, xp: Any, differences: Array) -> Array:
        present = differences == differences
        counts = xp.astype(xp.count_nonzero(present, axis=-1), xp.float64)
        sums = pairwise_sum(xp, xp.minimum(xp.abs(xp.where(present, differences, 0.0)), 1.0))
        return xp.where(counts > 0, sums / xp.maximum(counts, 1.0), 1.0)


class GivenDistance(ReducedDistance):
    """A point is given as its distances to every row, so they are looked up instead of measured."""

    family = "Given"

    def between(self, block: Block, rows: slice | Array, others: Array) -> Array:
        return others[:, block.start + rows.start : block.start + rows.stop].T


SQUARES = SumOfSquares()
