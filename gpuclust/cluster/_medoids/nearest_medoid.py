"""These steps assign the rows of each block to their nearest medoids."""

from dataclasses import dataclass

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._data.block import Block
from gpuclust._data.empty_rows import empty_mask
from gpuclust._primitives.neighbors import Search, nearest_rows
from gpuclust._primitives.pairs import Pairs
from gpuclust._primitives.totals import label_weights


@dataclass(frozen=True)
class Assignment:
    """This is the cost of some rows, and the weight that they give each medoid. Those of two blocks add with `+`."""

    cost: float
    sizes: Array
    """These lie on the host."""

    def __add__(self, other: "Assignment") -> "Assignment":
        return Assignment(self.cost + other.cost, self.sizes + other.sizes)


class NearestMedoid:
    """This finds each row's nearest medoid exactly, and takes the earlier one on a tie."""

    def __init__(self, pairs: Pairs, medoids: list[int]) -> None:
        self._metric, self._k, self._rows = pairs.metric, len(medoids), medoids
        self._medoids = pairs.references(pairs.block.backend.indices(medoids))

    def labels_and_distances(self, block: Block) -> tuple[Array, Array]:
        """Return the position of each row's nearest medoid, as int32, and the distance to it."""
        backend, xp = block.backend, block.backend.xp
        medoids = Block(backend, self._medoids.points, block.magnitude, has_empty_rows=block.has_empty_rows)
        search = Search.plan(medoids, self._metric, block.n_rows)
        labels, reduced = backend.empty(block.n_rows, xp.int32), backend.empty(block.n_rows)
        for span in spans(block.n_rows, 8 * backend.tile_rows(block.width + 2)):
            found = nearest_rows(medoids, search, self._medoids.queries(block, span), 1)
            labels[span], reduced[span] = xp.astype(found.rows[:, 0], xp.int32), found.reduced[:, 0]
        if block.has_empty_rows:  # The search has taken an empty medoid for a new row, and so as far from itself.
            is_empty = to_host(empty_mask(block))
            for label, row in enumerate(self._rows):
                if 0 <= row - block.start < block.n_rows and is_empty[row - block.start]:
                    labels[row - block.start], reduced[row - block.start] = label, 0.0
        return labels, self._metric.from_reduced(xp, reduced, 1.0, block.n_features)

    def labels(self, block: Block) -> Array:
        """Return the position of each row's nearest medoid, as int32."""
        return self.labels_and_distances(block)[0]

    def assignment(self, block: Block, found: tuple[Array, Array] | None = None) -> Assignment:
        """Sum the block's cost and sizes. `found` is its `labels_and_distances`, if the caller already has them."""
        labels, distances = found or self.labels_and_distances(block)
        cost = float(block.backend.xp.sum(block.weigh(distances)))
        return Assignment(cost, to_host(label_weights(block, labels, self._k)))
