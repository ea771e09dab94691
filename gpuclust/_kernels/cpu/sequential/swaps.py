"""Swapping medoids for other rows, on a square matrix of distances (Schubert and Rousseeuw, 2021).

With each row's two nearest medoids known, one pass over a candidate's distances prices its swap with every medoid.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend.arrays import Array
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
    matrix: Array
    weights: Array
    medoids: Array
    nearest: Array
    """For each row, a position in `medoids`."""
    firsts: Array
    seconds: Array
    """Each row's distances to its two nearest medoids."""
    losses: Array
    """For each medoid, what removing it would cost; and then the total cost."""


@inlined
def _rank(state: State, row: int) -> None:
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
def _rank_all(state: State) -> None:
    for row in range(len(state.matrix)):
        _rank(state, row)
    _add_up(state)


@inlined
def _price(state: State, candidate: int, changes: Array) -> Any:
    """The change in cost from the candidate's best swap, or zero if it gains only rounding; and the slot it takes."""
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
            _rank(state, row)
        elif distance < item(state.seconds, row):
            state.firsts[row], state.seconds[row] = minimum(first, distance), maximum(first, distance)
            if distance < first:
                store(state.nearest, row, slot)
    _add_up(state)


@kernel
def _price_all(tickets: Array, state: State, changes: Array, prices: Array, slots: Array) -> None:
    while True:
        candidate = next_ticket(tickets)
        if candidate >= prices.size:
            return
        prices[candidate], slots[candidate] = _price(state, candidate, changes)


@kernel
def _swap_eagerly(state: State, changes: Array, start: int, count: int, last_swap: int) -> Any:
    """Try the candidates from `start` on, round and round. Returns where it stopped, and where the last swap was."""
    n, turn = len(state.matrix), start
    while turn < minimum(start + count, last_swap + n):
        if item(state.weights, turn % n) > 0:
            change, slot = _price(state, turn % n, changes)
            if change < 0:
                _swap(state, turn % n, slot)
                last_swap = turn
        turn += 1
    return turn, last_swap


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


class Swapper:
    """A symmetric matrix with a zero diagonal, and its rows' weights. A row of no weight is never made a medoid."""

    def __init__(self, matrix: Array, weights: Array, threads: int) -> None:
        self.matrix, self._n, self._threads = readonly(matrix), len(matrix), threads
        self._weights = np.r_[weights, np.zeros(_STEP)]

    def best_addition(self, medoids: list[int]) -> int:
        """The row that lowers the cost most as one more medoid."""
        firsts, costs = np.full(self._n + _STEP, np.inf), np.empty(self._n)
        firsts[: self._n] = self.matrix[medoids].min(axis=0, initial=np.inf)
        launch(
            lambda tickets, _: _costs_with(tickets, self.matrix, self._weights, firsts, costs),
            self._n,
            self._n**2,
            self._threads,
        )
        costs[self._weights[: self._n] == 0] = np.finfo(float).max
        costs[medoids] = np.inf
        return int(np.argmax(costs - costs.min() <= _ROUNDING * costs.min()))

    def steepest(self, medoids: list[int], max_swaps: int) -> tuple[list[int], int]:
        """Make the best of all swaps until none gains; say how many times all were priced. Needs two medoids."""
        state, prices, slots = self._state(medoids), np.empty(self._n), np.empty(self._n, np.int64)
        n_iter = 0
        for n_iter in range(1, max_swaps + 1):  # noqa: B007
            launch(
                lambda tickets, _: _price_all(tickets, state, np.empty(len(medoids)), prices, slots),
                self._n,
                2 * self._n**2,
                self._threads,
            )
            prices[self._weights[: self._n] == 0] = 0
            if not prices.min() < 0:
                break
            best = int(np.argmax(prices <= prices.min() * (1 - 1e-9)))
            _swap(state, best, int(slots[best]))
        return state.medoids.tolist(), n_iter

    def eager(self, medoids: list[int], max_passes: int) -> tuple[list[int], int]:
        """Make each swap that gains as it is found; say how many passes over the rows were begun. Needs two medoids."""
        state, changes, turn, last_swap = self._state(medoids), np.empty(len(medoids)), 0, 0
        while turn < min(last_swap + self._n, max_passes * self._n):
            count = min(PIECE // (8 * self._n) + 1, max_passes * self._n - turn)
            turn, last_swap = _swap_eagerly(state, changes, turn, count, last_swap)
        return state.medoids.tolist(), -(-turn // self._n)

    def _state(self, medoids: list[int]) -> State:
        firsts, seconds = np.zeros((2, self._n + _STEP))
        nearest, losses = np.zeros(self._n, np.int64), np.zeros(len(medoids) + 1)
        state = State(self.matrix, self._weights, np.array(medoids, np.int64), nearest, firsts, seconds, losses)
        _rank_all(state)
        return state
