"""These routines work out what adding a medoid would gain, from a square matrix of distances."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._kernels.cpu.launch import launch, readonly
from gpuclust._kernels.cpu.lazy_compiler import in_form, intrinsics, kernel, minimum, vectors
from gpuclust._kernels.cpu.sequential.swaps import ROUNDING, STEP, pad


def plain_seconds(n_rows: int, n_added: int) -> float:
    """Forecast the time that the plain form takes to add this many medoids."""
    return n_added * n_rows * (5e-7 + 1e-9 * n_rows)


@kernel
def _costs_by_vectors(tickets: Array, matrix: Array, weights: Array, firsts: Array, costs: Array) -> None:
    n = len(matrix)
    while True:
        candidate = intrinsics.next_ticket(tickets)
        if candidate >= n:
            return
        sums = vectors.splat(0.0, STEP)
        for start in range(0, n, STEP):
            distances = vectors.convert(vectors.load_first(matrix, candidate * n + start, n - start, STEP), np.float64)
            sums = sums + minimum(distances, vectors.load(firsts, start, STEP)) * vectors.load(weights, start, STEP)
        costs[candidate] = vectors.total(sums)


def _costs_by_numpy(matrix: Array, weights: Array, firsts: Array, costs: Array) -> None:
    """Find the cost with each row as one more medoid, keeping a running sum for each of the kernel's lanes."""
    sums = np.zeros((STEP, len(matrix)))
    for rows in spans(len(matrix), STEP):
        terms = np.minimum(matrix[rows], firsts[rows, None])
        terms *= weights[rows, None]
        sums[: len(terms)] += terms
    while len(sums) > 1:
        sums = sums[::2] + sums[1::2]
    costs[:] = sums[0]


class Additions:
    """This adds medoids one at a time. The matrix is symmetric with a zero diagonal, and its rows have `weights`."""

    def __init__(self, matrix: Array, weights: Array, medoids: list[int], threads: int, compiled: bool) -> None:
        self._matrix, self._weights, self._threads = readonly(matrix), pad(weights), threads
        self._compiled = compiled
        self._firsts, self.medoids = np.full(len(self._weights), np.inf), list[int]()
        for row in medoids:
            self.add(row)

    def add(self, row: int) -> None:
        """Make this row a medoid."""
        firsts = self._firsts[:-STEP]
        np.minimum(firsts, self._matrix[row], out=firsts)
        self.medoids.append(row)

    def best_row(self) -> int:
        """Find the row that lowers the cost most as one more medoid. A row of no weight comes last."""
        n, costs = len(self._matrix), np.empty(len(self._matrix))
        arrays = self._matrix, self._weights, self._firsts, costs
        if self._compiled:
            launch(lambda tickets, _: in_form(_costs_by_vectors, True)(tickets, *arrays), n, n * n, self._threads)
        else:
            _costs_by_numpy(*arrays)
        costs[self._weights[:n] == 0] = np.finfo(float).max
        costs[self.medoids] = np.inf
        return int(np.argmax(costs - costs.min() <= ROUNDING * costs.min()))
