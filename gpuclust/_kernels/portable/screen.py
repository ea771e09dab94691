"""This module estimates squared distances by a matrix product, and bounds their error."""

from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block
from gpuclust._kernels.frame import frame_of

_MAX_FLOAT32_FEATURES = 2**14  # This keeps the relative error under 2**-9.
_KEPT_VALUES = 2**18  # A block of up to this many values keeps its framed rows for later passes.


class Screen:
    """A screen scores a block's rows against a few other points, in the block's frame.

    With x and c framed, D = |x - c|^2, and u the unit roundoff, the score is S = |c|^2 - 2 x.c. Rounding x and c
    moves D by at most 4u(|x|^2 + |c|^2), and a dot product summed in any order errs by at most d u |x| |c|. So
    S + |x|^2 is within e(|x|^2 + |c|^2) of D, for e = 2(d + 8)u, the computed norms' errors included. Since
    |c|^2 <= 2|x|^2 + 2D, that is at most e(3|x|^2 + 2D), in which a far-off c does not loosen the bound for the rest.
    """

    def __init__(self, block: Block, others: Array) -> None:
        backend, xp = block.backend, block.backend.xp
        self._block, self.dtype = block, _dtype_for(block)
        self._error = 2 * (block.n_features + 8) * 2.0 ** (-24 if self.dtype == xp.float32 else -53)
        self.frame = block.derived(frame_of)
        framed = xp.astype(others * self.frame.scale - self.frame.origin, self.dtype, copy=False)
        self._norms = _squared_norms(block, framed)[:, None]
        self._minus_twice = backend.by_columns(-2 * framed)

    def frame_rows(self, rows: slice) -> tuple[Array, Array]:
        """Return these rows in the frame, and their squared norms."""
        if self._block.values.size > _KEPT_VALUES:
            return _framed_rows(self._block, rows)
        framed, norms = self._block.derived(_framed_rows)
        return framed[rows, :], norms[rows]

    def scores(self, framed: Array) -> Array:
        """Score the rows, giving shape (n_others, n_rows), in which a reduction over the others is elementwise."""
        scores = _product(self._minus_twice, framed.T)
        scores += self._norms
        return scores

    def in_frame(self, squared: Array) -> Array:
        """Convert squared distances to the frame's units. Any beyond the farthest pair is capped, to stay finite."""
        beyond = self._block.n_features * 2.0**84 / self.frame.scale / self.frame.scale
        return self._block.backend.xp.where(squared < beyond, squared, beyond) * self.frame.scale * self.frame.scale

    def slack(self, norms: Array, squared: Array) -> Array:
        """Bound a score's error, for pairs up to about `squared` apart. The constant covers underflow."""
        return 1.125 * self._error * (3 * norms + 2 * abs(squared)) + 2.0**-100


def _dtype_for(block: Block) -> Any:
    single = block.backend.true_float32 and block.n_features <= _MAX_FLOAT32_FEATURES
    return block.backend.xp.float32 if single else block.backend.xp.float64


def _framed_rows(block: Block, rows: slice = slice(None)) -> tuple[Array, Array]:
    xp, frame, dtype = block.backend.xp, block.derived(frame_of), _dtype_for(block)
    narrow = frame.narrow and dtype == xp.float32
    framed = (block.values[rows, :] if narrow else block.points(rows)) * frame.scale
    framed -= xp.astype(frame.origin, framed.dtype, copy=False)
    framed = xp.astype(framed, dtype, copy=False)
    return framed, _squared_norms(block, framed)


def _squared_norms(block: Block, framed: Array) -> Array:
    return _product(framed * framed, block.backend.full(block.n_features, 1.0, framed.dtype))


@np.errstate(all="ignore")
def _product(left: Array, right: Array) -> Array:
    """Multiply framed values, which cannot overflow. A BLAS may raise stray flags from the unused lanes of a vector."""
    return left @ right
