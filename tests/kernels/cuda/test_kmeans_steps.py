"""Each step of k-means on CUDA kernels against its portable form on NumPy, for several fits at once."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import use_backend
from gpuclust._backend.arrays import to_host
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust._kernels.fits import Blend
from gpuclust._primitives.fit_layout import FitLayout
from gpuclust._primitives.kmeans_steps import steps_for
from gpuclust._primitives.totals import Membership, label_in_fits
from gpuclust.cluster._kmeans.bisect import bisect
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, directions
from gpuclust.cluster._kmeans.relocation import merge_costs
from gpuclust.cluster._kmeans.seeding import kmeans_plus_plus
from tests.support import oracles
from tests.support.blocks import block_of

pytest.importorskip("triton")
from gpuclust._kernels.cuda import kmeans, moves, nearest

pytestmark = pytest.mark.triton_only


def assert_alike(backend, X, answers, weights=None, factors=None):
    """Compare the arrays that `answers(block, put)` gives on the two routes."""

    def on(put):
        block = replace(block_of(X, put, 2 * X, weights), factors=None if factors is None else put(factors))
        assert (steps_for(block, "move_centers") is kmeans) == (put is not np.asarray)
        return [to_host(array).astype(float) for array in answers(block, put)]

    found = on(backend.put)
    with use_backend(kernels="portable"):
        for ours, expected in zip(found, on(np.asarray), strict=True):
            assert_allclose(ours, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("d", "sizes"), [(8, (5, 1, 64, 9)), (33, (3, 32, 2, 7)), (12, (4, 2, 131, 66))])
@pytest.mark.parametrize("n_sets", [1, 2])
def test_labels_in_fits_of_different_sizes(backend, rng, monkeypatch, d, sizes, n_sets):
    monkeypatch.setattr(nearest, "_MAX_QUEUED", 4 * 50)
    X, centers = rng.integers(0, 2, (n_sets * 70, d)).astype(np.float32), rng.integers(0, 2, (sum(sizes), d)) * 1.0
    block = block_of(X, backend.put)
    layout = FitLayout(block.backend, sizes, 70 if n_sets > 1 else None)
    labels = backend.get(label_in_fits(block, backend.put(centers), layout, [0, 2, 3]))
    assert (labels[1] == -1).all()
    for fit in (0, 2, 3):
        assert_array_equal(labels[fit], oracles.nearest(np.split(X, n_sets)[fit % n_sets], centers[layout.spans[fit]]))


@pytest.mark.parametrize(
    ("n", "d", "sizes", "n_sets"), [(90, 37, (3, 7, 1), 1), (60, 12, (4, 2, 5, 3), 2), (1200, 3, (2, 5, 3), 1)]
)
def test_totals_follow_the_rows_in_some_of_the_fits(backend, rng, monkeypatch, n, d, sizes, n_sets):
    monkeypatch.setattr(moves, "_PROGRAMS", 4)  # Each program then takes several clusters,
    monkeypatch.setattr(moves, "_MAX_LISTED", 2 * n)  # and each launch two fits.
    X = np.sort(oracles.mixture(rng, n_sets * n, d), axis=0)
    first, second = (np.int32([rng.integers(0, size, n) for size in sizes]) for _ in range(2))
    second[1] = first[1]

    def answers(block, put):
        layout = FitLayout(block.backend, sizes, n if n_sets > 1 else None)
        members = Membership(block, block.points(slice(0, sum(sizes))), layout)
        fresh = members.relabel(put(first), layout.fits)
        later = members.relabel(put(second), [fit for fit in layout.fits if fit != 1])
        return [*fresh.arrays, *later.arrays, *fresh.merged(later, 0.3).arrays]

    assert_alike(backend, X, answers, rng.random(len(X)), 1 + rng.random(len(X)))


def test_stale_sums_are_marked_and_refreshed(backend, rng):
    """The clusters are ordinary, emptied, never used, and blurred by a far row that came and went."""
    X, anchors = np.concatenate([rng.normal(size=(40, 3)), np.full((1, 3), 1e9)]), rng.normal(size=(4, 3))
    members = Membership(block_of(X, backend.put), backend.put(anchors))
    for labels in ([0] * 20 + [1] * 10 + [3] * 11, [0] * 30 + [3] * 10 + [0]):
        totals = members.relabel(backend.put(np.int32([labels])))
    assert backend.get(totals.stale).tolist() == [0, 1, 0, 1]
    for _ in range(2):
        totals = members.refresh()
    assert not backend.get(totals.stale).any()
    assert_allclose(backend.get(totals.means)[3], X[30:40].mean(axis=0), atol=1e-14)


@pytest.mark.parametrize(("d", "spherical", "n_sets"), [(3, False, 2), (70, True, 1)])
def test_iterating_splitting_and_merging(backend, rng, d, spherical, n_sets):
    X, sizes = oracles.mixture(rng, 60 * n_sets, d, np.float64), (9, 2, 3, 1)
    X = oracles.unit(X) if spherical else X

    def answers(block, put):
        data, starts = Source([block]), [put(X[:k] * ([[1]] * (k - 1) + [[-1]])) for k in sizes]
        lloyd = Lloyd(data, starts, spherical, rows_per_fit=60 if n_sets > 1 else None)
        lloyd.run(Stopping(2, 0.0, stretch=1.6, stride=2), [0, 2])
        state, halves = lloyd.state, bisect(lloyd, Draws(0), [0, 1], n_steps=2)
        means = data.block_of(state.means, None)
        blends = [Blend(3, 10, 0.25), Blend(0, 1, 0.0)]
        return [
            lloyd.centers,
            state.means,
            np.array([state.inertias, state.scatters, state.moves, state.n_empty]),
            halves.means,
            halves.figures,
            merge_costs(data, state.totals, lloyd.layout, [0, 2, 3])[::2, :],
            directions(data, halves.means[::2, :], lloyd.centers),
            steps_for(means, "move_centers").recombine(
                means, lloyd.centers, halves.means, [46, 14, 15, 44, 45], blends
            ),
        ]

    assert_alike(backend, X, answers, rng.random(len(X)))


@pytest.mark.parametrize(("n", "n_distinct", "k"), [(1100, 1100, 4), (50, 3, 6)])
def test_greedy_seeding_draws_the_same_rows(backend, rng, n, n_distinct, k):
    X, weights = oracles.mixture(rng, n_distinct, 5)[np.arange(n) % n_distinct], rng.integers(0, 3, n) * 1.0
    assert_alike(backend, X, lambda block, put: [kmeans_plus_plus(Source([block]), k, Draws(1))], weights)
