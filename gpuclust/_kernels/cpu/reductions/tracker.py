"""This module is the Python side of the nearest-centre kernel. It groups the centres and keeps the bounds."""

from functools import partial

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.engine.screens import Engine, Form, Tile
from gpuclust._kernels.cpu.launch import PIECE, aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.reductions.bounds import Bounds, Centers, Scratch
from gpuclust._kernels.cpu.reductions.nearest import assign
from gpuclust._kernels.cpu.reductions.panels import MAX_PANEL, PANEL_BOUNDS_SIZE
from gpuclust._kernels.cpu.simd.target import TILE

PROBE_ROWS = 256
_MAX_PIECE_ROWS = 4096
# A group must cost enough to outweigh loading a row into a tile and merging its results ("shapes" benchmarks).
_MIN_GROUP_CYCLES = 96
_MIN_GROUP_SIZE = 32
_FREE_GROUPS = 16


class Tracker:
    """A tracker labels one block's rows for a series of centres, and screens only what the last bounds leave open."""

    def __init__(self, engine: Engine, n_centers: int, repeated: bool) -> None:
        self._engine, self._n_centers = engine, n_centers
        self._choose = partial(engine.choose, n_centers, repeated)
        pair_cycles = engine.cycles_per_pair(self._choose())
        # The bounds take at most an eighth of the memory of float32 rows, or a constant per row.
        most_groups = max(_FREE_GROUPS, engine.n_features // 8) if repeated else 1
        least_size = max(_MIN_GROUP_SIZE, _MIN_GROUP_CYCLES / pair_cycles)
        group_size = -(-n_centers // max(1, min(most_groups, int(n_centers / least_size))))
        n_panels = -(-group_size // MAX_PANEL)
        self._panel_size = round_up(-(-group_size // n_panels), 4)
        self._group_size = self._panel_size * n_panels
        n_groups, padded = -(-n_centers // self._group_size), round_up(engine.n_rows, 32)
        # The stride is an odd number of cache lines, so that one row's bounds do not all fall in one cache set.
        self._upper, self._lower = aligned(padded, np.float32), aligned((n_groups, padded + 16), np.float32)
        piece = min(_MAX_PIECE_ROWS, PIECE / (4 * n_centers * pair_cycles), engine.n_rows / (4 * engine.threads))
        self._piece = round_up(max(1, int(piece)), 64)
        self._group_starts = np.arange(0, n_centers, self._group_size)
        self._labels = np.empty(0, np.int32)
        self._centers: Array = None
        self._in_slot: Array = None
        self._workspaces: dict[int, tuple[Tile, Scratch]] = {}

    def assign(self, centers: Array, rows: Array | slice = slice(None)) -> Array:
        """Label the rows. A tracker that is used only once may be given some `rows`, and labels the others -1."""
        engine, fresh = self._engine, self._centers is None
        if fresh:
            self._in_slot = _group_nearby(centers, self._group_size)
            slot_of = np.argsort(self._in_slot)
            self._panel_of, self._group_of = slot_of - slot_of % self._panel_size, slot_of // self._group_size
        bounds = Bounds(self._labels, np.empty(len(self._upper), np.int32), self._upper, self._lower)
        bounds.labels[engine.n_rows :] = 0
        if fresh:
            bounds.labels[: engine.n_rows] = -1
            bounds.labels[: engine.n_rows][rows] = 0
        form = self._choose()
        prepared, end = self._prepare(form, centers), engine.n_rows
        # A screen that is too coarse for this data could cost many passes' time, so it is tried on a few rows first.
        while fresh and form != Form.DIFFERENCES and end > 8 * PROBE_ROWS:
            begin = (end - PROBE_ROWS) // 32 * 32
            given_up, end = self._run(form, prepared, bounds, begin, end), begin
            if not given_up:
                break
            form = self._choose()
            prepared = self._prepare(form, centers)
        self._run(form, prepared, bounds, 0, end)
        self._centers, self._labels = centers, bounds.labels
        return bounds.labels[: engine.n_rows]

    def _prepare(self, form: Form, centers: Array) -> Centers:
        drifts = np.zeros(self._n_centers, np.float32)
        if self._centers is not None:
            drifts[:] = drifts_between(self._centers, centers, self._engine.scale)
        return Centers(
            exact=readonly(centers),
            packed=self._engine.pack(form, centers, self._in_slot if len(self._lower) > 1 else None),
            panel_size=self._panel_size,
            group_size=self._group_size,
            in_slot=self._in_slot,
            panel_of=self._panel_of,
            group_of=self._group_of,
            drifts=drifts,
            group_drifts=np.maximum.reduceat(drifts[self._in_slot], self._group_starts),
        )

    def _run(self, form: Form, centers: Centers, bounds: Bounds, begin: int, end: int) -> bool:
        """Label some rows, and say whether the engine then gave up this screen."""
        engine, screen = self._engine, self._engine.screen(form)

        def run(tickets: Array, worker: int) -> list[int]:
            if worker not in self._workspaces:
                self._workspaces[worker] = engine.new_tile(), self._new_scratch()
            tile, scratch = self._workspaces[worker]
            scratch.counts[:] = 0
            assign(tickets, begin, end, screen, centers, bounds, tile, scratch)
            counts: list[int] = scratch.counts.tolist()
            return counts

        cycles = (end - begin) * (self._n_centers * engine.cycles_per_pair(form) + engine.n_features + 16)
        counts = launch(run, -(-(end - begin) // self._piece), cycles, engine.threads)
        n_screened, n_settled = map(sum, zip(*counts, strict=True))
        return engine.review(form, n_screened, n_settled)

    def _new_scratch(self) -> Scratch:
        return Scratch(
            queue=aligned(self._piece + 2 * TILE, np.int64),
            reach=aligned(self._piece, np.float32),
            floor=aligned(self._piece, np.float32),
            settled=aligned(self._piece, np.float64),
            scores=aligned((self._panel_size, TILE), np.float32),
            panel_bounds=aligned(PANEL_BOUNDS_SIZE, np.float32),
            counts=aligned(2, np.int64),
        )


def drifts_between(before: Array, after: Array, scale: float) -> Array:
    """Measure how far each centre moved in the frame, with a margin that outweighs rounding to float32."""
    steps = after - before
    return np.sqrt(np.vecdot(steps, steps)) * (scale * (1 + 2.0**-21))


def _group_nearby(centers: Array, group_size: int) -> Array:
    """Order the centres so that each run of `group_size` is compact, by halving them along their widest direction."""
    order = np.arange(len(centers), dtype=np.int32)
    if len(centers) <= group_size:
        return order
    offsets = centers - centers.mean(axis=0)
    points = (offsets / (np.abs(offsets).max() or 1)).astype(np.float32)
    pending = [(0, len(centers))]
    while pending:
        start, stop = pending.pop()
        if stop - start > group_size:
            part = points[order[start:stop]]
            part -= part.mean(axis=0)
            along = np.sign(part @ part[np.argmax(np.vecdot(part, part))])
            for _ in range(4):
                along = part @ (along @ part)
                along /= np.abs(along).max() or 1
            order[start:stop] = order[start:stop][np.argsort(along)]
            middle = start + round_up((stop - start) // 2, group_size)
            pending += [(start, middle), (middle, stop)]
    return order
