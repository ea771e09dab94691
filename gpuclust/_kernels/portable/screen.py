"""This module estimates squared distances by a matrix product, and bounds their error."""

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.frame import frame_of

_MAX_FLOAT32_FEATURES = 2**14  # This keeps the relative error under 2**-9.


class Screen:
    """A screen scores a block's rows against a few other points, in the block's frame.

    With x and c framed, D = |x - c|^2, and u the unit roundoff, the score is S = |c|^2 - 2 x.c. Rounding x and c
    moves D by at most 4u(|x|^2 + |c|^2), and a dot product summed in any order errs by at most d u |x| |c|. So
    S + |x|^2 is within e(|x|^2 + |c|^2) of D, for e = 2(d + 8)u, the computed norms' errors included. Since
    |c|^2 <= 2|x|^2 + 2D, that is at most e(3|x|^2 + 2D), in which a far-off c does not loosen the bound for the rest.
    """

    def __init__(self, block: Block, others: Array) -> None:
        backend, xp = block.backend, block.backend.xp
        single = backend.true_float32 and block.n_features <= _MAX_FLOAT32_FEATURES
        self.dtype = xp.float32 if single else xp.float64
        self._block = block
        self._error = 2 * (block.n_features + 8) * 2.0 ** (-24 if single else -53)
        self.frame = block.derived(frame_of)
        framed = xp.astype(others * self.frame.scale - self.frame.origin, self.dtype, copy=False)
        self._ones = backend.full(block.n_features, 1.0, self.dtype)
        self._norms = ((framed * framed) @ self._ones)[:, None]
        self._minus_twice = backend.by_columns(-2 * framed)

    def frame_rows(self, rows: slice) -> tuple[Array, Array]:
        """Return these rows in the frame, and their squared norms."""
        block, frame, xp = self._block, self.frame, self._block.backend.xp
        if frame.narrow and self.dtype == xp.float32:
            framed = block.values[rows, :] * frame.scale
            framed -= xp.astype(frame.origin, xp.float32)
        else:
            framed = xp.astype(block.points(rows) * frame.scale - frame.origin, self.dtype, copy=False)
        return framed, (framed * framed) @ self._ones

    def scores(self, framed: Array) -> Array:
        """Score the rows, giving shape (n_others, n_rows), in which a reduction over the others is elementwise."""
        scores = self._minus_twice @ framed.T
        scores += self._norms
        return scores

    def in_frame(self, squared: Array) -> Array:
        """Convert squared distances to the frame's units. Any beyond the farthest pair is capped, to stay finite."""
        beyond = self._block.n_features * 2.0**84 / self.frame.scale / self.frame.scale
        return self._block.backend.xp.where(squared < beyond, squared, beyond) * self.frame.scale * self.frame.scale

    def slack(self, norms: Array, squared: Array) -> Array:
        """Bound a score's error, for pairs up to about `squared` apart. The constant covers underflow."""
        return 1.125 * self._error * (3 * norms + 2 * abs(squared)) + 2.0**-100
