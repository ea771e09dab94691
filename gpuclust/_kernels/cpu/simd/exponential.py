"""This module computes the exponential of a vector, to about two units in the last place."""

import math
from typing import Any

import numpy as np

from gpuclust._kernels.cpu.compiler import by_type
from gpuclust._kernels.cpu.simd.vectors import fma, maximum, reinterpret, select

_LN2_HIGH = 0.693359375  # This has so few bits that its whole multiples are exact.
_LN2_LOW = -2.1219444005469057e-4


def _exponential(dtype: Any, integers: Any, degree: int) -> Any:
    """Build exp(x) as 2**n exp(r), where n is the whole number nearest x / ln 2 and exp(r) is a Taylor series."""
    info = np.finfo(dtype)
    coefficients = tuple(1 / math.factorial(power) for power in range(degree, -1, -1))
    # Adding `rounder` leaves n in the low bits, from where `unit` shifts it into the exponent.
    rounder, unit, least = 1.5 * 2.0**info.nmant, 1 << info.nmant, 0.65 * info.minexp

    def exponential(x: Any) -> Any:
        clamped = maximum(x, least)
        shifted = fma(clamped, 1 / math.log(2), rounder)
        n = shifted - rounder
        r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, clamped))
        series = fma(r, coefficients[0], coefficients[1])
        for power in range(2, degree + 1):
            series = fma(series, r, coefficients[power])
        scaled = reinterpret(reinterpret(series, integers) + reinterpret(shifted, integers) * unit, x)
        return select(x >= least, scaled, 0)

    return exponential


@by_type
def exp(x: Any) -> Any:
    """Compute exp(x) for x <= 0. Results near underflow, where arithmetic is slow, become 0."""
    return _exponential(np.float32, np.int32, 7) if x.dtype.bitwidth == 32 else _exponential(np.float64, np.int64, 13)
