"""The integer screen's products are exact, on inputs that are built to saturate them or to wrap them around."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.engine import tiles
from gpuclust._kernels.cpu.engine.rows import rows_from
from gpuclust._kernels.cpu.engine.screens import Engine, Form
from gpuclust._kernels.cpu.simd import byte_products, target
from gpuclust._kernels.cpu.simd.vectors import store

TILE = target.TILE
pytestmark = pytest.mark.skipif(not target.HAS_INT8_DOT, reason="this CPU has no instruction that multiplies bytes")


@kernel
def multiply(screen, tile, points, out):
    tiles.load_tile(screen, tile)
    for point in range(len(out)):
        store(out, point * TILE, tiles.byte_products(tile.words, points, point - point % 4)[point % 4])


def one_pair(rng, d):
    """Put two equal peaks side by side, which makes the largest sum that one instruction can see."""
    return np.isin(np.arange(d), 2 * rng.integers(max(1, d // 2)) + np.arange(2)) * 1.0


def one_half_of_a_run(rng, d):
    """Put all the length in the columns that share one 16-bit sum."""
    columns = np.arange(d)
    return ((columns % 4 // 2 == rng.integers(2)) & (columns // 128 == rng.integers(-(-d // 128)))) * 1.0


def rounded_up(rng, d):
    """Try many sizes beside one peak, so that in some rows every coordinate is rounded away from zero."""
    return np.concatenate([[1.0], np.full(d - 1, rng.uniform(0.1, 0.6))])


ROWS = [one_pair, one_half_of_a_run, rounded_up, lambda rng, d: np.ones(d), lambda rng, d: rng.normal(size=d)]


@pytest.mark.parametrize("make_row", ROWS)
@pytest.mark.parametrize("d", [2, 7, 64, 128, 130, 1000, 2**16])
def test_products_are_exact(rng, make_row, d):
    for _ in range(1 if d > 1000 else 20):
        half = np.array([make_row(rng, d) for _ in range(TILE // 2)])
        X = np.concatenate([half, -half])  # Each row meets itself and its opposite, where Cauchy-Schwarz is tight.
        engine = Engine(rows_from(X), 1.0, np.zeros(d), False, 1)
        points, tile, found = engine.pack(Form.BYTES, X), engine.new_tile(), np.empty((TILE, TILE), np.int32)
        tile.rows[:TILE] = np.arange(TILE)
        multiply(engine.screen(Form.BYTES), tile, points, found)
        codes = points.words.view(np.int8).astype(np.float64)
        assert_array_equal(found, codes @ codes.T)
        assert np.abs(codes).max() <= byte_products.PEAK
        assert (np.abs(codes).max(axis=1) >= 20)[X.any(axis=1)].all()
