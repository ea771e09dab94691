"""This module is the Python side of the scan. It keeps what one block's searches share, and plans each of them."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._backend.threads import serial_blas
from gpuclust._kernels.cpu.engine.families import Powers, Squares
from gpuclust._kernels.cpu.engine.heaps import Heaps, new_heaps
from gpuclust._kernels.cpu.engine.rows import Rows, rows_from
from gpuclust._kernels.cpu.engine.screens import Engine, Form
from gpuclust._kernels.cpu.launch import launch, readonly, round_up
from gpuclust._kernels.cpu.reductions import cells
from gpuclust._kernels.cpu.reductions.cells import BUNDLE, CELL_ROWS, NO_BOUNDS, Cells
from gpuclust._kernels.cpu.reductions.exclusions import NO_EXCLUSIONS, exclusions_for
from gpuclust._kernels.cpu.reductions.rounds import FROM_ROWS, ONE_WAY, plan_rounds
from gpuclust._kernels.cpu.reductions.scan import MAX_GROUP, N_COUNTS, SCREENED, WASTED, Plan, Scratch, Work, scan
from gpuclust._kernels.cpu.reductions.shortlists import MAX_UPPERS, Queries, Shortlists, bytes_per_slot, new_shortlists

# Rows are read in runs. Long runs are read faster, which matters for a few queries. Short runs keep sorted rows from
# entering a shortlist one after another, which matters for many (benchmarks/cliffs.py).
_LONG_RUN, _MANY_QUERIES = 512, 64
_GROUP_BYTES = 2**18
_N_PROBES = 16  # This many queries find out whether the screen is too coarse, before a self-search relies on it.
# In a self-search, cells leave this many times fewer pairs than `leading_axes` estimates. And a pair that is left open
# costs this many times its measuring, since others like it are shortlisted. Both were fitted on the "density" sets.
_FEWER_IN_A_SELF_SEARCH, _COST_OF_AN_OPEN_PAIR = 3, 2
# Cells are used from this many rows, in all and for each neighbour, and for calls of this many cycles. They are built
# once they would have saved the searches so far some multiple of their cost.
_CELLS_FROM_ROWS, _ROWS_PER_NEIGHBOR, _CELLS_FROM_CYCLES, _PAYBACK = 8192, 128, 2**22, 3
_SELF_SEARCH_BYTES = 2**28  # A self-search may take this much memory, or as much as the rows do.
_BUDGET_PARTS, _BYTES_TO_PACK_A_FLOAT = 4, 20
_NO_POINTS = readonly(np.empty((0, 0)))


class Scanner:
    """A scanner searches one block's rows. Several threads may use it at once."""

    def __init__(self, engine: Engine, budget: Callable[[], int]) -> None:
        """`budget` tells how many bytes a call may take now. Symmetry and cells each keep to a part of that."""
        self.engine, self._budget = engine, budget
        self.counts = np.zeros(N_COUNTS, np.int64)
        """These are the totals of the `scan` module's counts, for tests and benchmarks."""
        self._spare: list[Scratch] = []
        self._n_asked = 0

    def search(self, metric: Any, points: Array, heaps: Heaps, groups: tuple[Array, Array] | None = None) -> None:
        """Fill `heaps`. There is one for each query, or a whole multiple of that to share the rows among threads.

        Given the `groups` of the rows and of the queries, a query passes over its own group and over group -1.
        """
        engine, n_queries, n_heaps, form = self.engine, len(points), len(heaps.counts), self._form(metric)
        n_shards, k, rows = n_heaps // n_queries, len(heaps.rows) // n_heaps, rows_from(points)
        by_cells = n_shards == 1 and self._cells_pay(metric, form, n_queries, k)
        bounds = cells.bounds_for(self._cells, self._project(rows)) if by_cells else NO_BOUNDS
        packed = engine.pack(form, rows, bounds.queries.order if by_cells else None)
        exclusions = exclusions_for(*groups, bounds.rows.order, bounds.queries.order) if groups else NO_EXCLUSIONS
        work = Work(engine.screen(form), Queries(rows.values, bounds.queries.order, heaps), packed, bounds, exclusions)
        plan = _one_way_plan(engine.n_rows, n_queries, n_shards, packed.words.strides[0], by_cells, engine.threads)
        n_uppers = k if heaps.radius < 0 and k <= MAX_UPPERS and not isinstance(metric, Powers) else 0
        counts = self._launch(metric, form, work, plan, n_uppers)
        if counts[WASTED] > k * n_queries:  # A few near misses are normal, and say nothing about the screen.
            engine.review(form, int(counts[SCREENED]), int(counts[WASTED]))

    def search_own_rows(self, metric: Any, k: int) -> tuple[Array, Array] | None:
        """Find each row's k nearest rows, screening each pair once, or return None if that cannot be done."""
        engine, n_rows = self.engine, self.engine.n_rows
        if k > MAX_UPPERS or isinstance(metric, Powers) or n_rows < FROM_ROWS:
            return None
        most_bytes = min(max(_SELF_SEARCH_BYTES, engine.rows.values.nbytes), self._budget() // _BUDGET_PARTS)
        room_per_row = most_bytes // n_rows - bytes_per_slot(k) - 16 * k
        if room_per_row < 0:
            return None
        form = self._probed_form(metric, k)
        if room_per_row < engine.n_features * (1 if form == Form.BYTES else _BYTES_TO_PACK_A_FLOAT):
            return None
        by_cells = self._cells_pay(metric, form, n_rows, k)
        bounds = cells.bounds_for(self._cells, None) if by_cells else NO_BOUNDS
        packed = engine.pack(form, engine.rows, bounds.queries.order if by_cells else None)
        heaps, lists = new_heaps(n_rows, k), new_shortlists(round_up(n_rows, CELL_ROWS), n_rows, k)
        screen = engine.screen(form)._replace(codes=packed) if form == Form.BYTES else engine.screen(form)
        work = Work(screen, Queries(_NO_POINTS, bounds.queries.order, heaps), packed, bounds, NO_EXCLUSIONS)
        largest = min(_largest_group(packed.words.strides[0]), max(CELL_ROWS, n_rows // (4 * engine.threads)))
        group_size, n_rounds = plan_rounds(n_rows, largest, CELL_ROWS)
        for number in range(n_rounds + 1):  # The extra round meets no rows, and only settles.
            plan = Plan(n_rows, group_size, 1, CELL_ROWS, 1, number, closing=number == n_rounds)
            self._launch(metric, form, work, plan, lists)
        return heaps.reduced_distances.reshape(-1, k), heaps.rows.reshape(-1, k)

    def _launch(self, metric: Any, form: Form, work: Work, plan: Plan, lists: Shortlists | int) -> Array:
        """Run a plan and return its counts. `lists` is shared, or is the k of the lists that each thread makes."""
        engine, size, n_groups = self.engine, plan.group_size, -(-plan.n_queries // plan.group_size)

        def run(tickets: Array, worker: int) -> Array:
            try:
                scratch = self._spare.pop()
            except IndexError:
                scratch = Scratch(engine.new_tile(), np.empty(engine.n_features), np.empty(MAX_GROUP // 4, np.int64))
            has_uppers = not isinstance(metric, Powers)
            own = lists if isinstance(lists, Shortlists) else new_shortlists(n_groups * size, size, lists, has_uppers)
            counts = np.zeros(N_COUNTS, np.int64)
            scan(tickets, metric, work, plan, own, scratch, counts)
            self._spare.append(scratch)
            return counts

        n_pairs = engine.n_rows * (plan.n_queries + 8 if plan.round == ONE_WAY else size // 2)
        cycles = n_pairs * engine.cycles_per_pair(form) * (8 if isinstance(metric, Powers) else 1)
        counts, *others = launch(run, n_groups * plan.n_shards, cycles, engine.threads)
        counts = sum(others, counts)
        self.counts += counts
        return counts

    def _form(self, metric: Any) -> Form:
        return self.engine.choose_for_search() if isinstance(metric, Squares) else Form.DIFFERENCES

    def _probed_form(self, metric: Any, k: int) -> Form:
        """Search for a few of the rows until the engine keeps its screen for a self-search."""
        engine = self.engine
        (values, factors), probed = engine.rows, slice(None, None, -(-engine.n_rows // _N_PROBES))
        probes, tried = values[probed] * (factors[probed, None] if factors.size else np.ones(1)), None
        while (form := self._form(metric)) != tried:
            wasted_before, tried = int(self.counts[WASTED]), form
            self.search(metric, probes, new_heaps(len(probes), k))
            n_wasted, n_pairs = int(self.counts[WASTED]) - wasted_before, len(probes) * engine.n_rows / 2
            if form == Form.BYTES and n_wasted:
                if self._cells_pay(metric, form, engine.n_rows, k, is_real=False):
                    n_pairs *= (1 - self._axes_and_share_skipped[1]) / _FEWER_IN_A_SELF_SEARCH
                engine.review(form, int(n_pairs), n_wasted * _COST_OF_AN_OPEN_PAIR)
        return form

    def _cells_pay(self, metric: Any, form: Form, n_queries: int, k: int, is_real: bool = True) -> bool:
        n_rows, per_pair = self.engine.n_rows, self.engine.cycles_per_pair(form)
        if not isinstance(metric, Squares) or not max(_CELLS_FROM_ROWS, _ROWS_PER_NEIGHBOR * k) <= n_rows < 2**31:
            return False
        n_asked = self._n_asked + n_queries
        self._n_asked += n_queries * is_real
        building_per_row = 200 + 1.5 * self.engine.n_features
        must_skip = _PAYBACK * building_per_row / (n_asked * per_pair)
        if n_queries * n_rows * per_pair < _CELLS_FROM_CYCLES or must_skip >= cells.MOST_SKIPPED:
            return False
        return must_skip < self._axes_and_share_skipped[1] and (
            "_cells" in vars(self) or n_rows * cells.BYTES_PER_ROW <= self._budget() // _BUDGET_PARTS
        )

    @cached_property
    def _axes_and_share_skipped(self) -> tuple[Array, float]:
        with serial_blas():
            return cells.leading_axes(self.engine.screen(Form.DIFFERENCES))

    @cached_property
    def _cells(self) -> Cells:
        return cells.build_cells(self._axes_and_share_skipped[0], self._project(self.engine.rows))

    def _project(self, rows: Rows) -> Array:
        screen, (axes, _) = self.engine.screen(Form.DIFFERENCES), self._axes_and_share_skipped
        with serial_blas():
            return cells.project(screen, rows, axes, self.engine.threads)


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
