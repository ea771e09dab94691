"""This module is the Python side of the kernel that keeps a bound for every pair of a row and a centre."""

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.engine.packing import LENGTH
from gpuclust._kernels.cpu.engine.screens import Engine, Form, Tile
from gpuclust._kernels.cpu.launch import aligned, launch, readonly, round_up
from gpuclust._kernels.cpu.reductions.elkan import (
    BATCH,
    LINE,
    MOST_UNITS,
    TILES_PER_TICKET,
    Bounds,
    Centers,
    Scratch,
    assign,
)
from gpuclust._kernels.cpu.reductions.tracker import PROBE_ROWS, Tracker, drifts_between
from gpuclust._kernels.cpu.simd.target import TILE

# With fewer columns, or fewer products for each row, bounds for groups of centres are quicker ("shapes" benchmarks).
_FROM_FEATURES, _FROM_PRODUCTS = 96, 2**15
_SHARE_OF_ROWS = 0.75  # All the bounds on one block take at most this share of the memory of float32 rows.
_SKIPPED_BY_GROUPS = 4  # The bounds for groups of centres would screen about one pair in this many.


def suits(engine: Engine, n_centers: int) -> bool:
    """Say whether a bound for every pair pays, and fits beside those that other fits keep on the same rows."""
    taken = sum(tracker.n_centers for tracker in engine.pair_trackers)
    return (
        engine.n_features >= _FROM_FEATURES
        and engine.n_features * n_centers >= _FROM_PRODUCTS
        and engine.choose(n_centers, repeated=True) == Form.BYTES
        and taken + n_centers <= _SHARE_OF_ROWS * 4 * engine.n_features
    )


class ElkanTracker:
    """This labels one block's rows for a series of centres. If int8 proves too coarse, it hands over to a `Tracker`."""

    def __init__(self, engine: Engine, n_centers: int) -> None:
        self._engine, self.n_centers = engine, n_centers
        engine.pair_trackers.add(self)
        n_padded, self._n_slots = round_up(engine.n_rows, TILE), round_up(n_centers, 4)
        lower = aligned((n_padded // TILE, self._n_slots * TILE), np.uint8)
        self._bounds = Bounds(np.zeros(n_padded, np.int32), np.full(n_padded, np.inf, np.float32), lower)
        self._screen = engine.screen(Form.BYTES)
        # The screen's error grows with the rows' lengths, so a unit that is a fixed share of those loses little more.
        lengths = np.sort(self._screen.codes.stats[:: engine.n_rows // 1024 + 1, LENGTH])
        self._per_unit = np.float32(
            MOST_UNITS / max(1.6 * lengths[len(lengths) // 2], 1.2 * lengths[-len(lengths) // 64])
        )
        self._framed = aligned((n_centers, len(self._screen.origin.exact)), np.float32)
        self._credits = np.zeros(self._n_slots)
        self._centers: Array = None
        self._successor: Tracker | None = None
        self._workspaces: dict[int, tuple[Tile, Scratch]] = {}

    def assign(self, centers: Array) -> Array:
        engine, fresh = self._engine, self._centers is None
        if self._successor is None and engine.choose(self.n_centers, repeated=True) == Form.BYTES:
            self._bounds = self._bounds._replace(labels=self._bounds.labels.copy())
            prepared, probed = self._prepare(centers), PROBE_ROWS if fresh and engine.n_rows > 8 * PROBE_ROWS else 0
            if not (probed and self._run(prepared, 0, probed)):
                self._run(prepared, probed, engine.n_rows)
                self._centers = centers
                return self._bounds.labels[: engine.n_rows]
        if self._successor is None:
            del self._bounds, self._workspaces
            self._successor = Tracker(engine, self.n_centers, repeated=True)
        return self._successor.assign(centers)

    def _prepare(self, centers: Array) -> Centers:
        engine, d = self._engine, self._engine.n_features
        drifts, decrements = np.zeros(self._n_slots, np.float32), np.empty(0, np.uint8)
        if self._centers is not None:
            drifts[: self.n_centers] = drifts_between(self._centers, centers, engine.scale)
            owed = np.minimum(drifts * np.float64(self._per_unit) - self._credits, MOST_UNITS)
            whole = np.ceil(np.maximum(owed, 0))
            self._credits, decrements = whole - owed, np.repeat(whole.astype(np.uint8), TILE)
        # A pair on its own costs about d / 28 + 12 cycles, and one in a tile about d / 52 + 1.5.
        most_listed = int(self._n_slots * TILE * (d / 52 + 1.5) / (d / 28 + 12))
        # The margin outweighs the rounding of a bound in units.
        credits = (self._credits + 2.0**-12).astype(np.float32)
        packed = engine.pack(Form.BYTES, centers, framed=self._framed)
        return Centers(
            readonly(centers),
            packed,
            self._framed,
            drifts,
            decrements,
            credits,
            self._per_unit,
            most_listed,
        )

    def _run(self, centers: Centers, begin: int, end: int) -> bool:
        """Label some rows, and say whether the engine then gave up the int8 screen."""
        engine, n_pairs = self._engine, (end - begin) * self.n_centers

        def run(tickets: Array, worker: int) -> Array:
            if worker not in self._workspaces:
                self._workspaces[worker] = engine.new_tile(), self._new_scratch()
            tile, scratch = self._workspaces[worker]
            scratch.counts[:] = 0
            assign(tickets, begin, end, self._screen, centers, self._bounds, tile, scratch)
            return scratch.counts

        n_tickets, cycles = -(-(end - begin) // (TILES_PER_TICKET * TILE)), n_pairs * engine.cycles_per_pair(Form.BYTES)
        n_screened, n_settled = np.sum(launch(run, n_tickets, cycles, engine.threads), axis=0)
        return engine.review(Form.BYTES, max(n_screened, n_pairs // _SKIPPED_BY_GROUPS), n_settled // 2)

    def _new_scratch(self) -> Scratch:
        most_pairs = self._n_slots * TILE + BATCH
        return Scratch(
            pairs=aligned(most_pairs, np.int32),
            near=aligned(most_pairs, np.float32),
            next_rival=aligned(most_pairs, np.int32),
            first_rival=aligned(TILE, np.int32),
            likeliest=aligned(TILE, np.int64),
            limits=aligned(LINE, np.uint8),
            rows=aligned(BATCH, np.int64),
            centers=aligned(BATCH, np.int64),
            products=aligned(BATCH, np.int32),
            far=aligned(BATCH, np.float32),
            units=aligned(BATCH, np.uint8),
            counts=aligned(2, np.int64),
        )
