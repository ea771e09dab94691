"""This bounds each row's Euclidean distance to the other components, so that rows far from them need no search.

Along the line from the middle a of one component to the middle b of another, a row x of the first lies behind a row y
of the second by (y - x).(b - a) / |b - a|, which is at most their distance. One matrix product with all the middles
gives every such gap. Any middles would do, so they decide how quick a search is and never what it finds.

With everything centred and no row longer than r, each of the four products in a gap errs by at most (d + 2) u r^2, for
u = 2**-53. The margin is twice their sum, which also covers the rounding of the differences.
"""

import numpy as np

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import spans
from gpuclust._backend.pairwise_sum import row_dots
from gpuclust._primitives.pairs import Pairs

_SAMPLED_ROWS = 128  # A component's middle is the mean of up to this many of its rows.
# Bounds cost about as much as searching for this many rows for each component, according to the "density" benchmarks.
_ROWS_PER_COMPONENT, _MOST_COMPONENTS = 64, 1024


def separation_pays(pairs: Pairs, n_components: int, n_asking: int) -> bool:
    """Say whether bounds apply, and may save more than they cost when this many rows are about to be looked up."""
    has_bounds = pairs.metric.reduced.has_product_form and n_components <= _MOST_COMPONENTS
    return has_bounds and n_asking >= _ROWS_PER_COMPONENT * max(n_components, 16)


def separations(pairs: Pairs, components: Array, rows: Array) -> Array:
    """Return, for each of these rows, less than its reduced distance to any of them in another component, or else 0."""
    block, backend, xp = pairs.block, pairs.block.backend, pairs.block.backend.xp
    order = components[rows].argsort(kind="stable")
    members = np.split(rows[order], np.flatnonzero(np.diff(components[rows[order]])) + 1)
    samples = [backend.asarray(own[:: -(-len(own) // _SAMPLED_ROWS)].copy()) for own in members]
    middles = xp.stack([xp.mean(block.points(sample), axis=0) for sample in samples])
    origin = xp.mean(middles, axis=0)
    middles -= origin
    tile_rows = backend.tile_rows(block.n_features + len(members))
    tiles = [(own, some[span]) for own, some in enumerate(members) for span in spans(len(some), tile_rows)]

    def advances(tile: slice) -> tuple[Array, Array]:
        """Multiply a tile's rows by the vector from their own middle to each of the others."""
        own, some = tiles[tile.start]
        points = block.offsets(backend.asarray(some), origin)
        products = points @ middles.T
        return products - products[:, own : own + 1], points

    def extremes(tile: slice) -> Array:
        ahead, points = advances(tile)
        return xp.concat([xp.max(ahead, axis=0), xp.max(row_dots(xp, points, points), keepdims=True)])

    found = to_host(xp.stack([*backend.map_tiles(extremes, len(tiles), 1)]))
    found = np.maximum.reduceat(found, np.searchsorted([own for own, _ in tiles], np.arange(len(members))))
    # The middles' own rounding may take them a little past the longest row.
    longest = max(found[:, -1].max(), float(xp.max(row_dots(xp, middles, middles))))
    fronts = -found[:, :-1].T - 8 * (block.n_features + 4) * 2.0**-53 * longest - 2.0**-900
    np.fill_diagonal(fronts, np.inf)
    fronts = backend.asarray(np.ascontiguousarray(fronts))

    def gaps(tile: slice) -> Array:
        own = tiles[tile.start][0]
        lines = middles - middles[own, :]
        ahead = xp.maximum(fronts[own, :] - advances(tile)[0], 0.0)
        return xp.min(ahead / xp.sqrt(row_dots(xp, lines, lines) + 2.0**-900), axis=1)

    least = np.empty(len(rows))
    least[order] = to_host(xp.concat([*backend.map_tiles(gaps, len(tiles), 1)]))
    return least * least * (1 - 2.0**-30)
