"""The weight, mean and scatter of each cluster, kept up to date as rows change cluster."""

from dataclasses import dataclass
from typing import Any

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._primitives.merging import merge_means
from gpuclust._primitives.portable import moves as portable
from gpuclust._primitives.routing import is_fused

# A cluster is summed afresh once this many times its present weight or scatter has passed through its sums.
# Until then, the rounding error of its mean is of the order of 1e-12 of its radius at worst.
_MAX_TURNOVER = 2.0**12
# Each fresh sum moves an anchor some 50 bits closer to the mean, and float64 spans 2,100.
_MAX_REFRESHES = 42


@dataclass(frozen=True)
class ClusterTotals:
    """Statistics that merge across blocks with `+`. The mean of an empty cluster is finite and meaningless."""

    xp: Any
    weights: Array
    means: Array
    scatters: Array
    """Weighted sums of squared distances to the means."""

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        means, gap, gap_weights = merge_means(self.xp, self.weights, self.means, other.weights, other.means)
        scatters = self.scatters + other.scatters + gap_weights * self.xp.vecdot(gap, gap)
        return ClusterTotals(self.xp, self.weights + other.weights, means, scatters)

    def variance(self) -> float:
        """The weighted variance of all the rows, averaged over the columns."""
        xp, total = self.xp, self.xp.sum(self.weights)
        offsets = self.means - xp.take(self.means, xp.argmax(self.weights, keepdims=True), axis=0)
        offsets -= (self.weights / total) @ offsets
        scatter = xp.sum(self.scatters + self.weights * xp.vecdot(offsets, offsets))
        return float(scatter / total) / int(self.means.shape[1])


class RunningTotals:
    """One block's totals, updated from only the rows whose label changed.

    Rows are summed as offsets from an anchor near their cluster, so a large common offset costs no digits.
    The first anchors are the starting centres, usually rows themselves, which keeps sums of integers exact.
    """

    def __init__(self, block: Block, anchors: Array) -> None:
        self._block = block
        self._anchors = anchors
        self._labels = block.backend.full(block.n_rows, -1, block.backend.xp.int32)
        self._sums = block.backend.full(anchors.shape, 0.0)
        self._ledger = block.backend.full((anchors.shape[0], 4), 0.0)

    def update(self, labels: Array) -> ClusterTotals:
        xp = self._block.backend.xp
        previous, self._labels = self._labels, labels
        for _ in range(_MAX_REFRESHES):
            sums, ledger = tally_moves(self._block, previous, labels, self._anchors)
            self._sums += sums
            self._ledger += ledger
            weights, squares, weight_turnover, square_turnover = (self._ledger[:, column] for column in range(4))
            reliable = weight_turnover < _MAX_TURNOVER * weights
            means = self._sums / xp.where(reliable, weights, xp.inf)[:, None]
            scatters = squares - xp.vecdot(means, self._sums)
            means += self._anchors
            stale = (~reliable & (weight_turnover > 0)) | (square_turnover > _MAX_TURNOVER * scatters)
            if not xp.any(stale):
                break
            # Nothing is gained where the sums hold no removed row and the anchor is the mean to the last bit.
            stale &= (square_turnover != squares) | ~reliable | xp.any(means != self._anchors, axis=1)
            if not xp.any(stale):
                break
            self._anchors = xp.where(stale[:, None], means, self._anchors)
            self._sums[stale] = 0.0
            self._ledger = xp.where(stale[:, None], 0.0, self._ledger)
            previous = xp.where(xp.take(stale, labels), -1, labels)
        return ClusterTotals(xp, xp.asarray(weights, copy=True), means, xp.where(scatters > 0, scatters, 0.0))


def tally_moves(block: Block, previous: Array, labels: Array, anchors: Array) -> tuple[Array, Array]:
    """Take each row whose label changed out of its `previous` cluster (-1 for none) and into its new one.

    Returns each cluster's change in the sum of w (x - anchor), and a ledger of four columns: the changes in the
    sums of w and of w |x - anchor|^2, then their turnovers, in which leaving rows count positive too.
    """
    if is_fused(block.backend, block.n_rows, 1, block.n_features):
        from gpuclust._kernels.cpu import moves
        from gpuclust._primitives.fused import rows_of

        return moves.tally_moves(rows_of(block), block.weights, previous, labels, anchors, block.backend.threads)
    return portable.tally_moves(block, previous, labels, anchors)


def label_weights(block: Block, labels: Array, n_labels: int) -> Array:
    """(n_labels,) float64: the weight of the rows that have each label."""
    backend, xp = block.backend, block.backend.xp
    if backend.name == "numpy":
        return xp.astype(xp.bincount(labels, block.weights, n_labels), xp.float64)
    ones = Block(backend, backend.full((block.n_rows, 1), 1.0), 1.0, block.weights)
    sums, _ = tally_moves(ones, xp.full_like(labels, -1), labels, backend.full((n_labels, 1), 0.0))
    return sums[:, 0]
