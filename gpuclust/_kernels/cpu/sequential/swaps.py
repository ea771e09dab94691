"""These routines work out what adding or swapping a medoid would gain, from a square matrix of distances.

With each row's two nearest medoids known, one pass over a candidate's distances gives the change in cost of its swap
with every medoid (Schubert and Rousseeuw, 2021).
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._kernels.cpu.compiler import inlined, kernel, subroutine
from gpuclust._kernels.cpu.launch import PIECE, launch, readonly
from gpuclust._kernels.cpu.simd.intrinsics import lowest_bit, next_ticket
from gpuclust._kernels.cpu.simd.vectors import (
    as_index,
    bits,
    convert,
    item,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
    total,
)

_STEP = 16
_ROUNDING = 1e-12


class State(NamedTuple):
    """The medoids, and how the rows are assigned to them."""

    matrix: Array
    weights: Array
    medoids: Array
    nearest: Array
    """This holds the position in `medoids` of each row's nearest."""
    firsts: Array
    seconds: Array
    """These two hold each row's distances to its two nearest medoids."""
    losses: Array
    """This holds what removing each medoid would cost, and then the total cost."""


@inlined
def _assign(state: State, row: int) -> None:
    first = second = np.inf
    for slot in range(state.medoids.size):
        distance = np.float64(item(state.matrix, row * len(state.matrix) + item(state.medoids, slot)))
        if distance < first:
            store(state.nearest, row, slot)
        first, second = minimum(first, distance), minimum(second, maximum(first, distance))
    state.firsts[row], state.seconds[row] = first, second


@subroutine
def _add_up(state: State) -> None:
    losses, k = state.losses, state.medoids.size
    for slot in range(k + 1):
        store(losses, slot, 0.0)
    cost = 0.0
    for row in range(len(state.matrix)):
        weight, slot = item(state.weights, row), item(state.nearest, row)
        store(losses, slot, item(losses, slot) + weight * (item(state.seconds, row) - item(state.firsts, row)))
        cost += weight * item(state.firsts, row)
    store(losses, k, cost)


@kernel
def _assign_rows(state: State, start: int, stop: int) -> None:
    for row in range(start, stop):
        _assign(state, row)
    _add_up(state)


@inlined
def _evaluate(state: State, candidate: int, changes: Array) -> Any:
    """Return the change in cost from the candidate's best swap, and its slot. A gain within rounding counts as 0."""
    matrix, n, k = state.matrix, len(state.matrix), state.medoids.size
    for slot in range(k):
        store(changes, slot, item(state.losses, slot))
    shared = 0.0
    for start in range(0, n, _STEP):
        distances = convert(load_first(matrix, candidate * n + start, n - start, _STEP), np.float64)
        lanes = ~bits(distances >= load(state.seconds, start, _STEP)) & ((1 << _STEP) - 1)
        while lanes:
            row, lanes = start + lowest_bit(lanes), lanes & (lanes - 1)
            distance, first = np.float64(item(matrix, candidate * n + row)), item(state.firsts, row)
            weight, slot = item(state.weights, row), item(state.nearest, row)
            shared += weight * minimum(distance - first, 0.0)
            store(changes, slot, item(changes, slot) + weight * (maximum(distance, first) - item(state.seconds, row)))
    best = as_index(0)
    for slot in range(k):
        best = slot if item(changes, slot) < item(changes, best) else best
    change = shared + item(changes, best)
    return change if change < -_ROUNDING * (item(state.losses, k) + item(state.losses, best)) else 0.0, best


@kernel
def _swap(state: State, candidate: int, slot: int) -> None:
    n, old = len(state.matrix), state.medoids[slot]
    state.medoids[slot] = candidate
    for row in range(n):
        distance, first = np.float64(item(state.matrix, candidate * n + row)), item(state.firsts, row)
        if item(state.matrix, old * n + row) <= item(state.seconds, row):
            _assign(state, row)
        elif distance < item(state.seconds, row):
            state.firsts[row], state.seconds[row] = minimum(first, distance), maximum(first, distance)
            if distance < first:
                store(state.nearest, row, slot)
    _add_up(state)


@kernel
def _evaluate_all(tickets: Array, state: State, scratch: Array, changes: Array, slots: Array) -> None:
    while True:
        candidate = next_ticket(tickets)
        if candidate >= changes.size:
            return
        changes[candidate], slots[candidate] = _evaluate(state, candidate, scratch)


@kernel
def _swap_first_gain(state: State, scratch: Array, start: int, stop: int) -> Any:
    n = len(state.matrix)
    for turn in range(start, stop):
        if item(state.weights, turn % n) > 0:
            change, slot = _evaluate(state, turn % n, scratch)
            if change < 0:
                _swap(state, turn % n, slot)
                return turn
    return -1


@kernel
def _costs_with(tickets: Array, matrix: Array, weights: Array, firsts: Array, costs: Array) -> None:
    n = len(matrix)
    while True:
        candidate = next_ticket(tickets)
        if candidate >= n:
            return
        sums = splat(0.0, _STEP)
        for start in range(0, n, _STEP):
            distances = convert(load_first(matrix, candidate * n + start, n - start, _STEP), np.float64)
            sums = sums + minimum(distances, load(firsts, start, _STEP)) * load(weights, start, _STEP)
        costs[candidate] = total(sums)


class Additions:
    """This adds medoids one at a time. The matrix is symmetric with a zero diagonal, and its rows have `weights`."""

    def __init__(self, matrix: Array, weights: Array, medoids: list[int], threads: int) -> None:
        self._matrix, self._weights, self._threads = readonly(matrix), _pad(weights), threads
        self._firsts, self.medoids = np.full(len(self._weights), np.inf), list[int]()
        for row in medoids:
            self.add(row)

    def add(self, row: int) -> None:
        """Make this row a medoid."""
        firsts = self._firsts[:-_STEP]
        np.minimum(firsts, self._matrix[row], out=firsts)
        self.medoids.append(row)

    def best_row(self) -> int:
        """Find the row that lowers the cost most as one more medoid. A row of no weight comes last."""
        n, costs = len(self._matrix), np.empty(len(self._matrix))
        arrays = self._matrix, self._weights, self._firsts, costs
        launch(lambda tickets, _: _costs_with(tickets, *arrays), n, n * n, self._threads)
        costs[self._weights[:n] == 0] = np.finfo(float).max
        costs[self.medoids] = np.inf
        return int(np.argmax(costs - costs.min() <= _ROUNDING * costs.min()))


class Swaps:
    """This swaps medoids, of which there are at least two, for other rows. A row of no weight is never swapped in.

    A slot is a position in the list of medoids.
    """

    def __init__(self, matrix: Array, weights: Array, medoids: list[int], threads: int) -> None:
        n, k = len(matrix), len(medoids)
        self.n_rows, self._threads, self._scratch = n, threads, np.empty(k)
        self._turns_per_call = PIECE // (16 * n) + 1
        (firsts, seconds), nearest, slots = np.zeros((2, n + _STEP)), np.zeros(n, np.int64), np.array(medoids, np.int64)
        self._state = State(readonly(matrix), _pad(weights), slots, nearest, firsts, seconds, np.zeros(k + 1))
        for rows in spans(n, PIECE // (16 * k) + 1):
            _assign_rows(self._state, rows.start, rows.stop)

    @property
    def medoids(self) -> list[int]:
        return list(self._state.medoids.tolist())

    def swap(self, row: int, slot: int) -> None:
        """Make this row the medoid in this slot."""
        _swap(self._state, row, slot)

    def best_swap(self) -> tuple[int, int] | None:
        """Find the row and the slot of the swap that lowers the cost most, or None if no swap lowers it."""
        n, state = self.n_rows, self._state
        changes, slots = np.empty(n), np.empty(n, np.int64)

        def evaluate(tickets: Array, worker: int) -> None:
            _evaluate_all(tickets, state, np.empty_like(self._scratch), changes, slots)

        launch(evaluate, n, 4 * n * n, self._threads)
        changes[state.weights[:n] == 0] = 0
        row = int(np.argmax(changes <= changes.min() * (1 - 1e-9)))
        return (row, int(slots[row])) if changes[row] < 0 else None

    def swap_first_gain(self, start: int, stop: int) -> int | None:
        """Make the best swap of the first turn in this range whose row has one that lowers the cost.

        Return that turn, or None if there is none. The row of a turn is `turn % n_rows`.
        """
        while start < stop:
            end = min(stop, start + self._turns_per_call)
            turn: int = _swap_first_gain(self._state, self._scratch, start, end)
            if turn >= 0:
                return turn
            start = end
        return None


def _pad(weights: Array) -> Array:
    """Append a vector's worth of zeros, so that the last load stays inside the array."""
    return np.concatenate([weights, np.zeros(_STEP)])
