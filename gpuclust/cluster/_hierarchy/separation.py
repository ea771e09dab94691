"""This bounds each row's Euclidean distance to the other components, so that rows far from them need no search.

Along the unit vector v from the middle of one piece of the data to that of another, a row x of the first lies behind a
row y of the second by v.y - v.x, which is at most their distance. One matrix product gives a piece's rows all their
gaps. Any middles would do, so they decide how quick a search is and never what it finds.

The pieces are the components at the time when bounds first pay. They are kept as those merge, since a line between two
compact pieces says far more than one between two unions of them.

With everything centred and no row longer than r, each of the two products in a gap errs by at most (d + 2) u r, for
u = 2**-53. The margin is four times their sum, which also covers the rounding of v's length and of the difference.
"""

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._primitives.pairs import Pairs

_SAMPLED_ROWS = 128  # A piece's middle is the mean of up to this many of its rows.
# A pass over the rows costs as much as looking up so many of them, and more for each piece ("density" benchmarks).
_ROWS, _ROWS_PER_PIECE, _MOST_PIECES = 512, 8, 1024
_TINY = 2.0**-900  # This outweighs any underflow in a squared length.


class Separations:
    """This gives bounds for rows whose components only ever merge."""

    def __init__(self, pairs: Pairs) -> None:
        self._pairs, self._n_pieces = pairs, 0

    def pay(self, n_components: int, n_bounded: int, n_asking: int) -> bool:
        """Say whether bounds for `n_bounded` rows apply, and may cost less than looking up `n_asking` rows."""
        n_pieces, passes = (self._n_pieces, n_bounded / self._pairs.n_rows) if self._n_pieces else (n_components, 2)
        has_bounds = self._pairs.metric.reduced.has_product_form and not self._pairs.block.is_sparse
        return has_bounds and n_pieces <= _MOST_PIECES and n_asking >= (_ROWS + _ROWS_PER_PIECE * n_pieces) * passes

    def floors(self, components: Array, rows: Array, pool: Array) -> Array:
        """Return, for each of some `rows` of a pool, less than its reduced distance to the pool's other components.

        A floor may also be 0. The pool may only shrink from one call to the next.
        """
        if not self._n_pieces:
            self._measure_pieces(components, pool)
            self._gaps: Array = np.empty(len(components))
            self._faced: Array = self._pieces.copy()
            """These hold each row's least gap, which stands until the piece that it faces joins its component."""
        owners = components[self._examples]
        if len(stale := rows[owners[self._faced[rows]] == components[rows]]):
            self._measure_gaps(stale, np.where(owners[:, None] == owners, np.inf, self._fronts))
        return np.square(np.maximum(self._gaps[rows], 0)) * (1 - 2.0**-30)

    def _measure_pieces(self, components: Array, pool: Array) -> None:
        """Find the pieces' middles, and where each piece begins as seen from each other one."""
        block, backend, xp = self._pairs.block, self._pairs.block.backend, self._pairs.block.backend.xp
        is_present = np.bincount(components[pool], minlength=components.max() + 1) > 0
        self._pieces: Array = (np.cumsum(is_present) - 1).astype(np.int16).take(components)
        self._n_pieces = int(np.count_nonzero(is_present))
        members, tiles = self._by_piece(pool)
        self._examples = np.array([own[0] for own in members])
        samples = (backend.asarray(own[:: -(-len(own) // _SAMPLED_ROWS)].copy()) for own in members)
        self._middles = xp.stack([xp.mean(block.points(sample), axis=0) for sample in samples])
        self._origin = xp.mean(self._middles, axis=0)

        def extremes(tile: slice) -> Array:
            ahead, points = self._advances(*tiles[tile.start])
            return xp.concat([xp.max(ahead, axis=0), xp.max(row_dots(xp, points, points), keepdims=True)])

        starts = np.searchsorted([own for own, _ in tiles], np.arange(self._n_pieces))
        found = np.maximum.reduceat(to_host(xp.stack([*backend.map_tiles(extremes, len(tiles), 1)])), starts)
        margin = 8 * (block.n_features + 4) * 2.0**-53 * np.sqrt(found[:, -1].max()) + np.sqrt(_TINY)
        self._fronts = np.ascontiguousarray(-found[:, :-1].T - margin)

    def _measure_gaps(self, rows: Array, fronts: Array) -> None:
        backend, xp = self._pairs.block.backend, self._pairs.block.backend.xp
        (members, tiles), fronts = self._by_piece(rows), backend.asarray(fronts)

        def least(tile: slice) -> tuple[Array, Array]:
            own, some = tiles[tile.start]
            gaps = fronts[own, :] - self._advances(own, some)[0]
            faced = xp.argmin(gaps, axis=1, keepdims=True)
            return xp.take_along_axis(gaps, faced, axis=1)[:, 0], faced[:, 0]

        rows, found = np.concatenate(members), zip(*backend.map_tiles(least, len(tiles), 1), strict=True)
        self._gaps[rows], self._faced[rows] = (to_host(xp.concat(parts)) for parts in found)

    def _by_piece(self, rows: Array) -> tuple[list[Array], list[tuple[int, Array]]]:
        """Return each piece's rows among these, and tiles that each have a piece and some of those rows."""
        pieces, block = self._pieces[rows], self._pairs.block
        members = np.split(rows[pieces.argsort(kind="stable")], np.cumsum(np.bincount(pieces))[:-1])
        height = block.backend.tile_rows(block.n_features + self._n_pieces)
        return members, [(own, some[span]) for own, some in enumerate(members) for span in spans(len(some), height)]

    def _advances(self, own: int, rows: Array) -> tuple[Array, Array]:
        """Multiply one piece's rows by the unit vectors toward the other pieces. Also return the rows, centred.

        The vector from one piece to another is minus the vector back, but for the rounding of its length.
        """
        block, xp = self._pairs.block, self._pairs.block.backend.xp
        lines, points = self._middles - self._middles[own, :], block.offsets(block.backend.asarray(rows), self._origin)
        lines /= xp.sqrt(row_dots(xp, lines, lines) + _TINY)[:, None]
        return points @ lines.T, points
