"""This finds the nearest clusters for Ward's rounds by matrix products, on the device that holds the data.

A product only screens. With u the unit roundoff and N = |x|^2 + |y|^2, the product of (-2x, 1, |x|^2) and
(y, |y|^2, 1) gives |x - y|^2. Rounding x, y and their norms moves it by at most 5uN. Its d + 2 terms add up to at most
2N in size, so summing them in any order errs by 2(d + 2)uN. Dividing by the rounded divisors costs another 8uN. The
norms are therefore shrunk by 4(d + 8)u, which makes every result a lower bound on a reduced distance. Any cluster
whose bound does not rule it out is measured by float64 differences.
"""

from functools import partial

from gpuclust._backend.arrays import Array, to_host
from gpuclust._backend.backend import Backend, spans
from gpuclust._backend.pairwise_sum import pairwise_sum, row_dots
from gpuclust._backend.selection import host_backend
from gpuclust._backend.threads import until_cancelled
from gpuclust._data.block import Block
from gpuclust._kernels.frame import frame_of

_MAX_FLOAT32_FEATURES = 2**14  # This keeps the relative error of a float32 product under 2**-7.
_UNDERFLOW = 2.0**-100  # This covers the terms that vanish in float32, once coordinates are scaled up to 2**40.
_MATMUL_ROWS = 128  # A product with fewer rows than this spends much of its time in packing the other matrix.
_MAX_TILE, _MAX_TILE_WORK = 2**23, 2**32  # These bound a tile's memory, and the time that Ctrl-C waits for it.
_MAX_SETTLED_SHARE = 1 / 64  # If float32 leaves more of the pairs open than this, float64 products are quicker.


class WardProducts:
    """Clusters are stored by number, so a merge only appends: the array API cannot assign to scattered rows."""

    def __init__(self, backend: Backend, points: Array, sizes: Array) -> None:
        xp, (n_rows, n_features) = backend.xp, points.shape
        self._backend, self._host, self._count = backend, host_backend(backend), n_rows
        self._centers, self._divisors = backend.empty((2 * n_rows, n_features)), backend.empty(2 * n_rows)
        self._centers[:n_rows, :], self._divisors[:n_rows] = points, backend.asarray(0.5 / sizes)
        self._is_left = self._host.full(2 * n_rows, True, bool)
        self._frame = frame_of(Block(backend, points, max(backend.fetch(xp.max(points), -xp.min(points)))))
        self._start_screen(backend.true_float32 and n_features <= _MAX_FLOAT32_FEATURES)

    def merge(self, pairs: Array) -> None:
        """Replace each pair of clusters with a new one, which takes the next number."""
        if not len(pairs):
            return
        xp, new = self._backend.xp, slice(self._count, self._count + len(pairs))
        self._is_left[pairs], self._count = False, new.stop
        sides = self._backend.asarray(pairs)
        first, second = (xp.take(self._centers, sides[:, side], axis=0) for side in (0, 1))
        first_divisor, second_divisor = (xp.take(self._divisors, sides[:, side]) for side in (0, 1))
        second_share = first_divisor / (first_divisor + second_divisor)
        self._centers[new, :] = first + second_share[:, None] * (second - first)
        self._divisors[new] = second_share * second_divisor
        self._fill_screen(new)

    def nearest(self, clusters: Array) -> tuple[Array, Array]:
        """Return the nearest to each of these clusters, the lower number on a tie, and the reduced distance to it."""
        backend, xp, host = self._backend, self._backend.xp, self._host.xp
        # The clusters that look come first, so that their distances to themselves lie along a diagonal.
        is_other = self._is_left[: self._count].copy()
        is_other[clusters] = False
        numbers = backend.asarray(host.concat([clusters, is_other.nonzero()[0]]))
        screen = xp.take(self._screen, numbers, axis=0)
        divisors = xp.astype(xp.take(self._divisors, numbers), screen.dtype)
        search = partial(self._search_tile, numbers, screen, divisors)
        tiles = backend.map_tiles(search, len(clusters), self._tile_rows(*screen.shape))
        nearest, reduced, n_settled = zip(*tiles, strict=True)
        if self._single and sum(n_settled) > len(clusters) * (2 + _MAX_SETTLED_SHARE * screen.shape[0]):
            self._start_screen(single=False)
        return to_host(xp.concat(nearest)), to_host(xp.concat(reduced))

    def _search_tile(self, numbers: Array, screen: Array, divisors: Array, span: slice) -> tuple[Array, Array, int]:
        """Look up the clusters `numbers[span]`, and also return how many pairs had to be measured."""
        xp, own, width = self._backend.xp, numbers[span], screen.shape[0]
        bounds = xp.concat([-2 * screen[span, :-2], screen[span, -1:], screen[span, -2:-1]], axis=1) @ screen.T
        bounds /= divisors[span][:, None] + divisors
        bounds = xp.reshape(bounds, (-1,))
        bounds[span.start :: width + 1] = xp.inf
        bounds = xp.reshape(bounds, (-1, width))
        nearest = xp.take(numbers, xp.argmin(bounds, axis=1))
        reduced = self._measure(own, nearest)
        limits = xp.astype(reduced * self._frame.scale * self._frame.scale, screen.dtype)
        (open_pairs,) = xp.nonzero(xp.reshape(bounds <= limits[:, None], (-1,)))
        if open_pairs.shape[0] > own.shape[0]:
            nearest, reduced = self._settle(own, reduced, open_pairs // width, xp.take(numbers, open_pairs % width))
        return nearest, reduced, open_pairs.shape[0]

    def _settle(self, own: Array, so_far: Array, queries: Array, others: Array) -> tuple[Array, Array]:
        """Measure the pairs of `own[queries]` and `others`, and return the best for each of `own`.

        The queries ascend, and each has a pair that is no farther apart than its best `so_far`.
        """
        backend, xp = self._backend, self._backend.xp
        parts = until_cancelled(spans(queries.shape[0], backend.tile_rows(4 * self._centers.shape[1])))
        reduced = xp.concat([self._measure(xp.take(own, queries[part]), others[part]) for part in parts])
        kept = reduced <= xp.take(so_far, queries)
        queries, others, reduced = queries[kept], others[kept], reduced[kept]
        order = xp.argsort(others, stable=True)
        for column in (reduced, queries):
            order = xp.take(order, xp.argsort(xp.take(column, order), stable=True))
        best = xp.take(order, xp.searchsorted(queries, backend.arange(own.shape[0])))
        return xp.take(others, best), xp.take(reduced, best)

    def _measure(self, first: Array, second: Array) -> Array:
        """Compute the reduced distances between these pairs of clusters, from float64 differences."""
        xp = self._backend.xp
        differences = xp.take(self._centers, first, axis=0)
        differences -= xp.take(self._centers, second, axis=0)
        differences *= differences
        return pairwise_sum(xp, differences) / (xp.take(self._divisors, first) + xp.take(self._divisors, second))

    def _start_screen(self, single: bool) -> None:
        """Write every cluster so far as (y, |y|^2, 1), in float32 if `single` and otherwise in float64."""
        xp, (capacity, n_features) = self._backend.xp, self._centers.shape
        self._single = single
        self._screen = self._backend.full((capacity, n_features + 2), 1.0, xp.float32 if single else xp.float64)
        for span in spans(self._count, self._backend.tile_rows(n_features)):
            self._fill_screen(span)

    def _fill_screen(self, span: slice) -> None:
        xp, dtype = self._backend.xp, self._screen.dtype
        points = self._centers[span, :] * self._frame.scale - self._frame.origin
        error = 4 * (points.shape[1] + 8) * 2.0 ** (-24 if self._single else -53)
        norms = (1 - error) * row_dots(xp, points, points) - (_UNDERFLOW if self._single else 2.0**-1000)
        self._screen[span, :-2], self._screen[span, -2] = xp.astype(points, dtype), xp.astype(norms, dtype)

    def _tile_rows(self, width: int, depth: int) -> int:
        most = max(1, min(_MAX_TILE, _MAX_TILE_WORK // depth) // width)
        return self._backend.within_memory(self._backend.tile_rows(width, at_least=min(_MATMUL_ROWS, depth, most)))
