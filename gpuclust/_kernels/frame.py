"""This module chooses a block's frame, which is the scale and origin of the coordinates that screens work in."""

import math
from typing import NamedTuple

from gpuclust._backend.arrays import Array
from gpuclust._data.block import Block


class Frame(NamedTuple):
    """A point p is screened as `p * scale - origin`. The frame decides how precise a screen is, never the answer."""

    scale: float
    """This power of two brings coordinates below 2**40, so that float32 squares neither overflow nor vanish."""
    origin: Array
    """The origin is a float64 point near the bulk of the scaled points. It is also exact in float32 if `narrow`."""
    narrow: bool
    """This says whether float32 arithmetic can move the stored values into the frame with a single rounding."""


def frame_of(block: Block) -> Frame:
    xp = block.backend.xp
    exponent = 40 - math.frexp(block.magnitude)[1]
    narrow = block.values.dtype == xp.float32 and block.factors is None and abs(exponent) < 126
    if block.origin is None:
        n_sampled = max(8, min(512, 2**16 // block.n_features, 32 + block.n_rows // 64))
        origin = _trimmed_mean(block, block.points(slice(None, None, -(-block.n_rows // n_sampled))) * 2.0**exponent)
    else:
        origin = block.origin * 2.0**exponent
    if narrow:
        origin = xp.astype(xp.astype(origin, xp.float32), xp.float64)
    return Frame(2.0**exponent, origin, narrow)


def _trimmed_mean(block: Block, sample: Array) -> Array:
    """Average all but the farthest eighth of the sample, so that outliers do not pull the origin from the rest."""
    xp = block.backend.xp
    offsets = sample - xp.mean(sample, axis=0)
    nearest_first = xp.argsort(xp.sum(offsets * offsets, axis=1))
    return xp.mean(xp.take(sample, nearest_first[: sample.shape[0] - sample.shape[0] // 8], axis=0), axis=0)
