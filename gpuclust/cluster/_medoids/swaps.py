"""PAM and FasterPAM evaluate their swaps on a matrix of distances, which is kept here, on the host."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._backend.memory import require_memory
from gpuclust._primitives import host_routines
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._medoids.nearest_medoid import Assignment

Result = TypeVar("Result")

_FLOAT64_ROWS = 4096  # With more rows than this, a search that need not be exact holds its matrix in float32.


class DistanceMatrix:
    """This holds the distances among all the rows, and their weights."""

    def __init__(self, pairs: Pairs, weights: Array, exact: bool) -> None:
        single = not exact and pairs.n_rows > _FLOAT64_ROWS
        self._matrix = pairs.matrix('Use method="clara", which needs only linear memory.', single)
        self.n_rows, self._weights, self._host = pairs.n_rows, weights, pairs.host

    def run_additions(
        self, job: "Callable[[host_routines.additions.Additions], Result]", medoids: list[int], k: int
    ) -> Result:
        """Run a job that adds to these medoids until there are `k`. It may be started again."""

        def run(compiled: bool) -> Result:
            return job(
                host_routines.additions.Additions(self._matrix, self._weights, medoids, self._host.threads, compiled)
            )

        seconds = host_routines.additions.plain_seconds(self.n_rows, k - len(medoids))
        return host_routines.compiled_or_plain(self._host, "additions", seconds, run)

    def run_swaps(
        self, job: "Callable[[host_routines.swaps.Swaps], Result]", medoids: list[int], eager: bool
    ) -> Result:
        """Run a job that swaps these medoids, of which there are at least two. It may be started again."""

        def run(compiled: bool) -> Result:
            return job(host_routines.swaps.Swaps(self._matrix, self._weights, medoids, self._host.threads, compiled))

        seconds = host_routines.swaps.plain_seconds(self.n_rows, len(medoids), eager)
        return host_routines.compiled_or_plain(self._host, "eager_swaps" if eager else "best_swaps", seconds, run)

    def assignment(self, medoids: list[int]) -> Assignment:
        """Assign the rows to these medoids. The cost is in the matrix's own unit."""
        labels, distances = np.empty(self.n_rows, np.int64), np.empty(self.n_rows)
        for span in spans(self.n_rows, self._host.tile_rows(len(medoids), at_least=16)):
            tile = self._matrix[medoids, span]
            labels[span], distances[span] = tile.argmin(axis=0), tile.min(axis=0)
        return Assignment(float(np.sum(self._weights * distances)), np.bincount(labels, self._weights, len(medoids)))


def check_sample_fits(pairs: Pairs, size: int) -> None:
    """Refuse, before any pass over the data, a sample whose matrix of distances cannot fit in memory."""
    size = min(size, pairs.n_rows)
    what = f"The distances among a sample of {size:,} rows"
    require_memory(pairs.host, 4 * size * size, what, "Use a smaller sample_size, or fewer clusters.")
