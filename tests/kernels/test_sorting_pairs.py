"""Pairs are put in order a few queries at a time, which gives the order of one large sort and can be stopped midway."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust._backend import host_namespace, threads
from gpuclust._kernels.portable import neighbors
from gpuclust._kernels.portable.neighbors import Matches, in_order

QUERIES = {
    "many small queries": lambda rng, n: rng.integers(5000, 9000, n),
    "one query": lambda rng, n: np.full(n, 7),
    "a few large queries among small ones": lambda rng, n: rng.zipf(2.0, n) % 100,
}


def tied_pairs(rng, queries):
    return Matches(queries, rng.integers(0, 9, len(queries)).astype(float), np.arange(len(queries)))


@pytest.mark.parametrize("n_pairs", [100, 2**14, 2**14 + 1, 100_000])
@pytest.mark.parametrize("name", QUERIES)
def test_the_order_is_by_query_then_distance_then_row(rng, name, n_pairs):
    pairs = tied_pairs(rng, QUERIES[name](rng, n_pairs))
    parts = [Matches(*(column[span] for column in pairs)) for span in (slice(60), slice(0), slice(60, None))]
    expected = np.lexsort((pairs.rows, pairs.reduced, pairs.queries))
    for found, column in zip(in_order(host_namespace, parts), pairs, strict=True):
        assert_array_equal(found, column[expected], strict=True)


def test_an_abandoned_task_sorts_no_further_group(rng, monkeypatch):
    abandoned, sizes, sort = threading.Event(), [], neighbors._sorted

    def sort_and_abandon(xp, pairs):
        sizes.append(len(pairs.rows))
        abandoned.set()
        return sort(xp, pairs)

    monkeypatch.setattr(neighbors, "_sorted", sort_and_abandon)
    monkeypatch.setattr(threads._current_task, "abandoned", abandoned, raising=False)
    with pytest.raises(CancelledError):
        in_order(host_namespace, [tied_pairs(rng, rng.integers(0, 1000, 500_000))])
    assert len(sizes) == 1
    assert sizes[0] <= neighbors._PAIRS_PER_SORT
