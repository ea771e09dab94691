"""This module is the Python side of the distance engine. It derives the three screens' bounds and chooses one.

A screen scores a tile of rows x against other points c, all in the block's frame. With D = |x - c|^2 and
u = 2**-24, every screen's score S satisfies

    S - slack <= D (1 + RELATIVE)    and    D (1 - RELATIVE) <= S + slack + gap,    slack = a |x|^2 + UNDERFLOW

where `a` belongs to the screen and `gap` is zero except for int8. In each derivation, |c|^2 <= 2|x|^2 + 2D turns
an error of e(|x|^2 + |c|^2) into 3e|x|^2 + 2eD, so that a far-off c never loosens the bound for the others.

DIFFERENCES sums (x - c)^2 in float32, to within (d + 3)uD. Rounding x and c to float32 moves the distance by
    r <= u(|x| + |c|), and so D by 2r sqrt(D) <= D / 2**14 + 2**14 r^2: e = 2**-32.
PRODUCTS adds -2 x.c onto |x|^2 + |c|^2 in float32. The partial sums stay under twice the norms, which costs 2du;
    the norms cost du, and rounding x and c costs 4u: e = (3d + 16)u.
BYTES takes the exact integer product of the int8 forms x' and c'. By Cauchy-Schwarz,
    |x.c - x'.c'| <= |x - x'| |c| + |x'| |c - c'|. The score has twice this taken off, and `gap` is four times it.
    The norms and the few float32 operations left cost e = (d + 32)u.

Reductions may also overwrite the low 8 bits of a score, which costs 2**-15 of it.
"""

from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._kernels.cpu.engine.packing import N_STATS, NORM, Origin, Packed, pack_bytes, pack_floats
from gpuclust._kernels.cpu.engine.rows import Rows, rows_from
from gpuclust._kernels.cpu.launch import aligned, round_up
from gpuclust._kernels.cpu.simd.target import HAS_INT8_DOT, LANES, TILE

UNDERFLOW = np.float32(2.0**-100)
NEVER = 2.0**120  # Padding gets this score, which is above any real one.

# Each screen starts to pay at these sizes, according to the "shapes" benchmarks.
_PRODUCTS_FROM_FEATURES = 3
_BYTES_FROM_FEATURES = 64
_BYTES_FROM_FEATURES_IN_SEARCHES = 24
_BYTES_FROM_PRODUCTS_PER_ROW = 2**13
_BYTES_FROM_POINTS, _BYTES_FROM_POINTS_IF_REPEATED = 64, 24


class Form(IntEnum):
    """The screens are listed from the most precise to the quickest."""

    DIFFERENCES = 0
    PRODUCTS = 1
    BYTES = 2


_OPERATIONS_PER_FEATURE = {Form.DIFFERENCES: 1.5, Form.PRODUCTS: 1.0, Form.BYTES: 0.25}


class Screen(NamedTuple):
    """This holds a block's rows, with everything that one screen needs."""

    form: int
    rows: Rows
    scale: float
    origin: Origin
    codes: Packed
    """This is empty unless the form is BYTES. The float forms read the stored rows, so they keep no copy."""
    slack_per_norm: np.float32
    shrink: np.float32
    grow: np.float32
    """`shrink` and `grow` apply RELATIVE to a distance, with room for the rounding of the bounds themselves."""


class Tile(NamedTuple):
    """A tile is one thread's copy of TILE rows, one in each lane, so that reducing over points needs no shuffles."""

    rows: Array
    """These are the numbers of this tile's rows, and then of the next tile's."""
    words: Array
    stats: Array
    starts: Array
    staging: Array


class Engine:
    """An engine prepares one block's rows to be screened against other points."""

    def __init__(self, rows: Rows, scale: float, origin: Array, narrow: bool, threads: int) -> None:
        self.rows, self.scale, self.threads = rows, scale, threads
        self.n_rows, self.n_features = rows.values.shape
        padded = np.zeros(round_up(self.n_features, LANES))
        padded[: self.n_features] = origin
        self._origin = Origin(padded, padded[: len(padded) * narrow].astype(np.float32))
        self._screens: dict[Form, Screen] = {}
        self.pair_trackers: WeakSet[Any] = WeakSet()
        """These trackers keep a bound for every pair of one of these rows and a centre, and share one budget."""
        self._quickest = Form.BYTES if HAS_INT8_DOT else Form.PRODUCTS

    def choose(self, n_points: int, repeated: bool) -> Form:
        """Choose the quickest screen for this many points per row. Repeated passes share the cost of packing."""
        if self.n_features < _PRODUCTS_FROM_FEATURES:
            return Form.DIFFERENCES
        packing_pays = (
            self.n_features >= _BYTES_FROM_FEATURES
            and n_points * self.n_features >= _BYTES_FROM_PRODUCTS_PER_ROW
            and n_points >= (_BYTES_FROM_POINTS_IF_REPEATED if repeated else _BYTES_FROM_POINTS)
        )
        return min(self._quickest, Form.BYTES if packing_pays else Form.PRODUCTS)

    def choose_for_search(self) -> Form:
        """Choose the quickest screen for an index that will serve any number of queries."""
        form = self.choose(1, repeated=True)
        return self._quickest if self.n_features >= _BYTES_FROM_FEATURES_IN_SEARCHES else form

    def cycles_per_pair(self, form: Form) -> float:
        return float(self.n_features * _OPERATIONS_PER_FEATURE[form] + 8) / 16

    def review(self, form: Form, n_screened: int, n_settled: int) -> bool:
        """Give up a screen if it left so many pairs open that a finer one would be quicker, and say if it did."""
        if form == Form.DIFFERENCES or not n_settled:
            return False
        saved = n_screened * (self.cycles_per_pair(Form(form - 1)) - self.cycles_per_pair(form))
        too_coarse = bool(n_settled * (0.6 * self.n_features + 40) > 1.5 * saved)
        if too_coarse:
            self._quickest = Form(form - 1)
        return too_coarse

    def screen(self, form: Form) -> Screen:
        if form not in self._screens:
            self._screens[form] = self._new_screen(form)
        return self._screens[form]

    def _new_screen(self, form: Form) -> Screen:
        d, u = self.n_features, 2.0**-24
        error = (2.0**-32, (3 * d + 16) * u, (d + 32) * u)[form]
        relative = 2 * error + (d + 3) * u + 2.0**-13
        codes = self._codes if form == Form.BYTES else _NO_CODES
        margins = map(np.float32, (3.25 * error, 1 - relative, 1 + relative))
        return Screen(int(form), self.rows, self.scale, self._origin, codes, *margins)

    def pack(self, form: Form, points: Array | Rows, order: Array | None = None, framed: Array | None = None) -> Packed:
        """Pack `points` for the other side of a screen, in `order` and padded to a multiple of four.

        `framed` is passed on to `pack_bytes`.
        """
        rows = points if isinstance(points, Rows) else rows_from(points)
        if form == Form.BYTES:
            packed = (
                self._codes if rows is self.rows else pack_bytes(rows, self.scale, self._origin, self.threads, framed)
            )
        else:
            values = rows.values * rows.factors[:, None] if rows.factors.size else rows.values
            packed = pack_floats(values, self.scale, self._origin.exact, products=form == Form.PRODUCTS)
        points = rows.values
        if order is None and len(points) % 4 == 0:
            return packed
        slots = np.zeros(round_up(len(points), 4), np.intp)
        slots[: len(points)] = np.arange(len(points)) if order is None else order
        packed = packed.take(slots)
        packed.stats[len(points) :, NORM] = NEVER
        return packed

    def new_tile(self) -> Tile:
        padded = len(self._origin.exact)
        return Tile(
            rows=aligned(2 * TILE, np.int64),
            words=aligned((padded, TILE), np.float32),
            stats=aligned((N_STATS, TILE), np.float32),
            starts=aligned(2 * TILE, np.int64),
            staging=aligned((LANES, padded), np.float32),
        )

    @cached_property
    def _codes(self) -> Packed:
        return pack_bytes(self.rows, self.scale, self._origin, self.threads)


_NO_CODES = Packed(np.empty((0, 0), np.float32), np.empty((0, N_STATS), np.float32))
