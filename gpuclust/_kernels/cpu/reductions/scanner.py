"""This module is the Python side of the scan. It keeps what one block's searches share, and plans each of them."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import serial_blas
from gpuclust._kernels.cpu.engine.families import Powers, Squares
from gpuclust._kernels.cpu.engine.heaps import Heaps, new_heaps
from gpuclust._kernels.cpu.engine.packing import Packed
from gpuclust._kernels.cpu.engine.rows import Rows, rows_from
from gpuclust._kernels.cpu.engine.screens import Engine, Form, Screen
from gpuclust._kernels.cpu.launch import launch, readonly, round_up
from gpuclust._kernels.cpu.reductions import cells
from gpuclust._kernels.cpu.reductions.cells import BUNDLE, CELL_ROWS, NO_BOUNDS, Bounds, Cells
from gpuclust._kernels.cpu.reductions.rounds import FROM_ROWS, ONE_WAY, plan_rounds
from gpuclust._kernels.cpu.reductions.scan import MAX_GROUP, N_COUNTS, SCREENED, WASTED, Plan, Scratch, scan
from gpuclust._kernels.cpu.reductions.shortlists import MAX_UPPERS, Queries, Shortlists, bytes_per_slot, new_shortlists

# Rows are read in runs. Long runs are read faster, which matters for a few queries. Short runs keep sorted rows from
# entering a shortlist one after another, which matters for many (benchmarks/cliffs.py).
_LONG_RUN, _MANY_QUERIES = 512, 64
_GROUP_BYTES = 2**18
_N_PROBES = 16  # This many queries find out whether the screen is too coarse, before a self-search relies on it.
# Cells are used from this many rows, in all and for each neighbour, and for calls of this many cycles. They are built
# once they would have saved the searches so far some multiple of their cost.
_CELLS_FROM_ROWS, _ROWS_PER_NEIGHBOR, _CELLS_FROM_CYCLES, _PAYBACK = 8192, 128, 2**22, 3
_NO_POINTS = readonly(np.empty((0, 0)))


class Scanner:
    """A scanner searches one block's rows. Several threads may use it at once."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.counts = np.zeros(N_COUNTS, np.int64)
        """These are the totals of the `scan` module's counts, for tests and benchmarks."""
        self._screens: dict[Form, Screen] = {}
        self._spare: list[Scratch] = []
        self._n_asked = 0

    def search(self, metric: Any, points: Array, heaps: Heaps) -> None:
        """Fill `heaps`. There is one for each query, or a whole multiple of that to share the rows among threads."""
        engine, n_queries, n_heaps, form = self.engine, len(points), len(heaps.counts), self._form(metric)
        n_shards, k, rows = n_heaps // n_queries, len(heaps.rows) // n_heaps, rows_from(points)
        bounds = (
            self._bounds(form, rows) if n_shards == 1 and self._cells_pay(metric, form, n_queries, k) else NO_BOUNDS
        )
        order = bounds.queries.order
        packed = engine.pack(form, rows, order if order.size else None)
        plan = _one_way_plan(
            engine.n_rows, n_queries, n_shards, packed.words.strides[0], order.size > 0, engine.threads
        )
        n_uppers = k if heaps.radius < 0 and k <= MAX_UPPERS and not isinstance(metric, Powers) else 0
        counts = self._launch(metric, form, packed, Queries(rows.values, order, heaps), bounds, plan, n_uppers)
        if counts[WASTED] > k * n_queries:  # A few near misses are normal, and say nothing about the screen.
            engine.review(form, int(counts[SCREENED]), int(counts[WASTED]))

    def search_own_rows(self, metric: Any, k: int, most_bytes: int) -> tuple[Array, Array] | None:
        """Find each row's k nearest rows, screening each pair once, or return None if that cannot be done."""
        engine, n_rows, (values, factors) = self.engine, self.engine.n_rows, self.engine.rows
        if k > MAX_UPPERS or isinstance(metric, Powers) or not FROM_ROWS <= n_rows <= most_bytes // bytes_per_slot(k):
            return None
        probed = slice(None, None, -(-n_rows // _N_PROBES))
        probes = values[probed] * (factors[probed, None] if factors.size else np.ones(1))
        self.search(metric, probes, new_heaps(len(probes), k))
        form = self._form(metric)
        if n_rows * (bytes_per_slot(k) + engine.n_features * (1 if form == Form.BYTES else 16)) > most_bytes:
            return None
        bounds = self._bounds(form, None) if self._cells_pay(metric, form, n_rows, k) else NO_BOUNDS
        order = bounds.queries.order
        packed = engine.pack(form, engine.rows, order if order.size else None)
        largest = min(_largest_group(packed.words.strides[0]), max(CELL_ROWS, n_rows // (4 * engine.threads)))
        group_size, n_rounds = plan_rounds(n_rows, largest, CELL_ROWS)
        queries = Queries(_NO_POINTS, order, new_heaps(n_rows, k))
        lists = new_shortlists(round_up(n_rows, CELL_ROWS), n_rows, k)
        for number in range(n_rounds + 1):  # The extra round meets no rows, and only settles.
            plan = Plan(n_rows, group_size, 1, CELL_ROWS, 1, number, closing=number == n_rounds)
            self._launch(metric, form, packed, queries, bounds, plan, lists)
        return queries.heaps.reduced_distances.reshape(-1, k), queries.heaps.rows.reshape(-1, k)

    def _launch(
        self,
        metric: Any,
        form: Form,
        packed: Packed,
        queries: Queries,
        bounds: Bounds,
        plan: Plan,
        lists: Shortlists | int,
    ) -> Array:
        """Run a plan and return its counts. `lists` is shared, or is the k of the lists that each thread makes."""
        engine, screen, n_groups = self.engine, self._screen(form), -(-plan.n_queries // plan.group_size)

        def run(tickets: Array, worker: int) -> Array:
            try:
                scratch = self._spare.pop()
            except IndexError:
                scratch = Scratch(engine.new_tile(), np.empty(engine.n_features))
            own = (
                new_shortlists(n_groups * plan.group_size, plan.group_size, lists) if isinstance(lists, int) else lists
            )
            counts = np.zeros(N_COUNTS, np.int64)
            scan(tickets, metric, screen, packed, queries, bounds, plan, own, scratch, counts)
            self._spare.append(scratch)
            return counts

        n_pairs = engine.n_rows * (plan.n_queries + 8 if plan.round == ONE_WAY else plan.group_size // 2)
        cycles = n_pairs * engine.cycles_per_pair(form) * (8 if isinstance(metric, Powers) else 1)
        counts, *others = launch(run, n_groups * plan.n_shards, cycles, engine.threads)
        counts = sum(others, counts)
        self.counts += counts
        return counts

    def _form(self, metric: Any) -> Form:
        return self.engine.choose_for_search() if isinstance(metric, Squares) else Form.DIFFERENCES

    def _screen(self, form: Form) -> Screen:
        if form not in self._screens:
            self._screens[form] = self.engine.screen(form)
        return self._screens[form]

    def _cells_pay(self, metric: Any, form: Form, n_queries: int, k: int) -> bool:
        engine = self.engine
        if (
            not isinstance(metric, Squares)
            or not max(_CELLS_FROM_ROWS, _ROWS_PER_NEIGHBOR * k) <= engine.n_rows < 2**31
        ):
            return False
        self._n_asked += n_queries
        per_pair, building_per_row = engine.cycles_per_pair(form), 200 + 1.5 * engine.n_features
        must_skip = _PAYBACK * building_per_row / (self._n_asked * per_pair)
        is_long = n_queries * engine.n_rows * per_pair >= _CELLS_FROM_CYCLES
        return bool(is_long and must_skip < cells.MOST_SKIPPED and must_skip < self._axes_and_share_skipped[1])

    @cached_property
    def _axes_and_share_skipped(self) -> tuple[Array, float]:
        with serial_blas():
            return cells.leading_axes(self._screen(Form.DIFFERENCES))

    @cached_property
    def _cells(self) -> Cells:
        return cells.build_cells(self._axes_and_share_skipped[0], self._project(self.engine.rows))

    def _project(self, rows: Rows) -> Array:
        screen, (axes, _) = self._screen(Form.DIFFERENCES), self._axes_and_share_skipped
        with serial_blas():
            return cells.project(screen, rows, axes, self.engine.threads)

    def _bounds(self, form: Form, queries: Rows | None) -> Bounds:
        assert self._cells is not None
        projections = queries and cells.project(self._screen(form), queries, self._cells.axes, self.engine.threads)
        return cells.bounds_for(self._cells, projections)


@lru_cache(64)
def _one_way_plan(
    n_rows: int, n_queries: int, n_shards: int, bytes_per_query: int, by_cells: bool, threads: int
) -> Plan:
    n_groups = round_up(-(-n_queries // _largest_group(bytes_per_query)), -(-threads // n_shards))
    group_size = round_up(-(-n_queries // n_groups), BUNDLE if by_cells else 4)
    run_rows = CELL_ROWS if group_size >= _MANY_QUERIES or by_cells else _LONG_RUN
    return Plan(n_queries, group_size, n_shards, run_rows, _golden_leap(-(-n_rows // run_rows)), ONE_WAY, closing=True)


def _largest_group(bytes_per_query: int) -> int:
    """Count the queries that stay in the cache together, as a whole number of cells."""
    return max(1, min(MAX_GROUP, _GROUP_BYTES // bytes_per_query) // CELL_ROWS) * CELL_ROWS


def _golden_leap(n_runs: int) -> int:
    """Choose a step that visits every run once, spread evenly. In order, sorted rows would displace each other."""
    leap = int(0.618 * n_runs) + 1
    while math.gcd(leap, n_runs) > 1:
        leap += 1
    return leap
