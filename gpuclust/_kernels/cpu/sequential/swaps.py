"""These routines work out what swapping a medoid would gain, from a square matrix of distances.

With each row's two nearest medoids known, one pass over a candidate's distances gives the change in cost of its swap
with every medoid (Schubert and Rousseeuw, 2021).
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.backend import spans
from gpuclust._kernels.cpu.launch import PIECE, launch, readonly
from gpuclust._kernels.cpu.lazy_compiler import (
    as_index,
    in_form,
    inlined,
    intrinsics,
    item,
    kernel,
    maximum,
    minimum,
    plain_form_of,
    store,
    subroutine,
    vectors,
)

STEP = 16
ROUNDING = 1e-12
_BATCH = 2**17  # The plain form evaluates candidates with this many distances at a time, which stay in the cache.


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


def plain_seconds(n_rows: int, k: int, eager: bool) -> float:
    """Forecast the time that the plain form takes to converge, by eager swaps or else by the best ones."""
    one_pass = n_rows**2 * (1e-9 + 1.5e-8 / k)
    return 4 * one_pass + k * (5e-4 + 4e-7 * n_rows) if eager else (k + 1) * one_pass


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
def _assign_each(state: State, start: int, stop: int) -> None:
    for row in range(start, stop):
        _assign(state, row)
    _add_up(state)


def _assign_together(state: State, rows: slice | Array) -> None:
    """Do with NumPy what `_assign` does for each of these rows, and then what `_add_up` does.

    NumPy's counts and running sums add their terms in sequence, as those loops do.
    """
    n, k = len(state.matrix), state.medoids.size
    distances = state.matrix[np.arange(n)[rows, None], state.medoids]
    state.nearest[rows] = distances.argmin(axis=1)
    state.firsts[rows], state.seconds[rows] = np.partition(distances, 1, axis=1)[:, :2].T
    weights, firsts, seconds = state.weights[:n], state.firsts[:n], state.seconds[:n]
    state.losses[:k] = np.bincount(state.nearest, weights * (seconds - firsts), k)
    state.losses[k] = np.cumsum(weights * firsts)[-1]


@plain_form_of(_assign_each)
def _assign_rows(state: State, start: int, stop: int) -> None:
    """Find the two nearest medoids of these rows, and add up the losses."""
    _assign_together(state, slice(start, stop))


@inlined
def _evaluate(state: State, candidate: int, changes: Array) -> Any:
    """Return the change in cost from the candidate's best swap, and its slot. A gain within rounding counts as 0."""
    matrix, n, k = state.matrix, len(state.matrix), state.medoids.size
    for slot in range(k):
        store(changes, slot, item(state.losses, slot))
    shared = 0.0
    for start in range(0, n, STEP):
        distances = vectors.convert(vectors.load_first(matrix, candidate * n + start, n - start, STEP), np.float64)
        lanes = ~vectors.bits(distances >= vectors.load(state.seconds, start, STEP)) & ((1 << STEP) - 1)
        while lanes:
            row, lanes = start + intrinsics.lowest_bit(lanes), lanes & (lanes - 1)
            distance, first = np.float64(item(matrix, candidate * n + row)), item(state.firsts, row)
            weight, slot = item(state.weights, row), item(state.nearest, row)
            shared += weight * minimum(distance - first, 0.0)
            store(changes, slot, item(changes, slot) + weight * (maximum(distance, first) - item(state.seconds, row)))
    best = as_index(0)
    for slot in range(k):
        best = slot if item(changes, slot) < item(changes, best) else best
    change = shared + item(changes, best)
    return change if change < -ROUNDING * (item(state.losses, k) + item(state.losses, best)) else 0.0, best


def _evaluate_together(state: State, candidates: slice) -> tuple[Array, Array]:
    """Do with NumPy what `_evaluate` does for each of these candidates, adding the same terms in the same order."""
    distances, losses, n, k = state.matrix[candidates], state.losses, len(state.matrix), state.medoids.size
    count, near = len(distances), np.flatnonzero(distances < state.seconds[:n])
    which = near // n
    rows = near - which * n
    distances, firsts, weights = distances.take(near), state.firsts.take(rows), state.weights.take(rows)
    shared = np.bincount(which, weights * np.minimum(distances - firsts, 0.0), count)
    changes = np.tile(losses[:k], count)
    terms = weights * (np.maximum(distances, firsts) - state.seconds.take(rows))
    np.add.at(changes, which * k + state.nearest.take(rows), terms)
    best = changes.reshape(count, k).argmin(axis=1)
    change = shared + changes[np.arange(count) * k + best]
    return np.where(change < -ROUNDING * (losses[k] + losses[best]), change, 0.0), best


@kernel
def _swap_row_by_row(state: State, candidate: int, slot: int) -> None:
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


@plain_form_of(_swap_row_by_row)
def _swap(state: State, candidate: int, slot: int) -> None:
    """Make the candidate the medoid in this slot. Only rows that relied on the old medoid look at all the others."""
    n, distances = len(state.matrix), state.matrix[candidate]
    firsts, seconds = state.firsts[:n], state.seconds[:n]
    relied = np.flatnonzero(state.matrix[state.medoids[slot]] <= seconds)
    state.medoids[slot] = candidate
    state.nearest[distances < firsts] = slot
    np.minimum(seconds, np.maximum(firsts, distances), out=seconds)
    np.minimum(firsts, distances, out=firsts)
    _assign_together(state, relied)


@kernel
def _evaluate_all(tickets: Array, state: State, scratch: Array, changes: Array, slots: Array) -> None:
    while True:
        candidate = intrinsics.next_ticket(tickets)
        if candidate >= changes.size:
            return
        changes[candidate], slots[candidate] = _evaluate(state, candidate, scratch)


@kernel
def _try_one_by_one(state: State, scratch: Array, start: int, stop: int) -> Any:
    n = len(state.matrix)
    for turn in range(start, stop):
        if item(state.weights, turn % n) > 0:
            change, slot = _evaluate(state, turn % n, scratch)
            if change < 0:
                _swap(state, turn % n, slot)
                return turn
    return -1


@plain_form_of(_try_one_by_one)
def _swap_first_gain(state: State, scratch: Array, start: int, stop: int) -> Any:
    """Make the first swap that gains, and return its turn or else -1. Batches grow as swaps turn out to be rare."""
    n, size = len(state.matrix), 4
    while start < stop:
        first = start % n
        candidates = slice(first, min(first + size, first + stop - start, n))
        changes, slots = _evaluate_together(state, candidates)
        for at in np.flatnonzero((changes < 0) & (state.weights[candidates] > 0)).tolist():
            _swap(state, first + at, slots[at])
            return start + at
        start, size = start + len(changes), min(2 * size, _BATCH // n + 1)
    return -1


class Swaps:
    """This swaps medoids, of which there are at least two, for other rows. A row of no weight is never swapped in.

    A slot is a position in the list of medoids.
    """

    def __init__(self, matrix: Array, weights: Array, medoids: list[int], threads: int, compiled: bool) -> None:
        n, k = len(matrix), len(medoids)
        self.n_rows, self._threads, self._compiled, self._scratch = n, threads, compiled, np.empty(k)
        self._turns_per_call = PIECE // (16 * n) + 1
        (firsts, seconds), nearest, slots = np.zeros((2, n + STEP)), np.zeros(n, np.int64), np.array(medoids, np.int64)
        self._state = State(readonly(matrix), pad(weights), slots, nearest, firsts, seconds, np.zeros(k + 1))
        for rows in spans(n, (PIECE // 16 if compiled else 8 * _BATCH) // k + 1):
            in_form(_assign_rows, compiled)(self._state, rows.start, rows.stop)

    @property
    def medoids(self) -> list[int]:
        return list(self._state.medoids.tolist())

    def swap(self, row: int, slot: int) -> None:
        """Make this row the medoid in this slot."""
        in_form(_swap, self._compiled)(self._state, row, slot)

    def best_swap(self) -> tuple[int, int] | None:
        """Find the row and the slot of the swap that lowers the cost most, or None if no swap lowers it."""
        n, state = self.n_rows, self._state
        changes, slots = np.empty(n), np.empty(n, np.int64)

        def evaluate(tickets: Array, worker: int) -> None:
            in_form(_evaluate_all, True)(tickets, state, np.empty_like(self._scratch), changes, slots)

        if self._compiled:
            launch(evaluate, n, 4 * n * n, self._threads)
        else:
            for candidates in spans(n, _BATCH // n + 1):
                changes[candidates], slots[candidates] = _evaluate_together(state, candidates)
        changes[state.weights[:n] == 0] = 0
        row = int(np.argmax(changes <= changes.min() * (1 - 1e-9)))
        return (row, int(slots[row])) if changes[row] < 0 else None

    def swap_first_gain(self, start: int, stop: int) -> int | None:
        """Make the best swap of the first turn in this range whose row has one that lowers the cost.

        Return that turn, or None if there is none. The row of a turn is `turn % n_rows`.
        """
        while start < stop:
            end = min(stop, start + self._turns_per_call)
            turn: int = in_form(_swap_first_gain, self._compiled)(self._state, self._scratch, start, end)
            if turn >= 0:
                return turn
            start = end
        return None


def pad(weights: Array) -> Array:
    """Append a vector's worth of zeros, so that the last load stays inside the array."""
    return np.concatenate([weights, np.zeros(STEP)])
