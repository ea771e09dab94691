"""Queries whose screen leaves many candidates are answered exactly, and by the kernels alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust._kernels.reduced_distances import SQUARES
from tests.support import emulator, oracles
from tests.support.blocks import block_of

pytest.importorskip("triton")
pytest.importorskip("cupy")
from gpuclust._kernels.cuda import body as cuda
from gpuclust._kernels.cuda import neighbors

HARD_KINDS = {
    "one column 100 times the rest": lambda rng, shape: rng.normal(size=shape) * np.r_[100, np.ones(shape[1] - 1)],
    "one column 1,000 times the rest": lambda rng, shape: rng.normal(size=shape) * np.r_[1000, np.ones(shape[1] - 1)],
    "tight far groups": lambda rng, shape: rng.normal(size=shape) + 1e4 * rng.integers(0, 16, (shape[0], 1)),
    "binary columns": lambda rng, shape: rng.random(shape) < 0.1,
}
KERNELS = {"_pack", "_group_minima", "_kth_least", "_list_candidates", "_rank"}


def check_neighbors(route, found, queries, X, k):
    for ours, exact in zip(found, oracles.neighbors(oracles.squared_distances(queries, X), k), strict=True):
        assert_array_equal(route.get(ours), exact)


@pytest.mark.emulator_only
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_no_query_leaves_the_kernels(backend, rng, monkeypatch, kind):
    X, k, made = HARD_KINDS[kind](rng, (5000, 12)).astype(np.float32), 2, []
    queries = X[np.argsort(X[:, 0], kind="stable")[[0, 700, -500]]].astype(np.float64)
    block, points, lists = block_of(X, backend.put), backend.put(queries), neighbors.Lists
    block.derived(cuda._packed_to_search)
    monkeypatch.setattr(neighbors, "Lists", lambda *fields: made.append(lists(*fields)) or made[-1])
    with emulator.counting() as counts:
        found = cuda.top_k(block, SQUARES, "brute", points, k)
    check_neighbors(backend, found, queries, X, k)
    # With no wait, the host cannot have picked out any query to redo.
    assert counts.waits == 0
    assert counts.launches <= len(KERNELS) + 2, counts
    assert counts.by_name.keys() >= KERNELS
    entries, lengths = backend.get(made[0].entries), backend.get(made[0].counts)
    n_candidates = [np.bitwise_count(own[:length] % 2**32).sum() for own, length in zip(entries, lengths, strict=True)]
    assert max(n_candidates) > 10 * k  # Ordinary data leaves little more than k.


@pytest.mark.triton_only
def test_a_long_list_in_which_each_row_is_nearer_than_the_last(backend):
    """The rows near the query lie too close together for the screen, so the held ones are dropped again and again."""
    X, queries = np.r_[1e9 + np.arange(1100.0), np.zeros(1200)][:, None], np.array([[1e9 + 1090]])
    found = cuda.top_k(block_of(X, backend.put), SQUARES, "brute", backend.put(queries), 40)
    check_neighbors(backend, found, queries, X, 40)
