"""Several k-means fits in one driver give what each gives alone, for one set of passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMeans
from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust.cluster._kmeans import assignment
from gpuclust.cluster._kmeans.kmeans_auto import missed_far_rows
from gpuclust.cluster._kmeans.kmeans_path import grow, improve_by_merging, refine
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, no_progress
from tests.support import oracles
from tests.support.blocks import source_of


@pytest.fixture(params=["kept", "fresh"])
def either_assignment(request, monkeypatch):
    if request.param == "fresh":
        monkeypatch.setattr(assignment, "_MAX_KEPT_LABELS", 0)


@pytest.mark.parametrize("cuts", [(), (1, 130)])
def test_fits_of_different_k_equal_those_run_alone(backend, rng, either_assignment, cuts):
    X, weights = oracles.mixture(rng, 300, 3, np.float64) + 1000, rng.integers(0, 3, 300) * 1.0
    with_empty_clusters = np.r_[X[:3], np.zeros((2, 3))]
    starts = [backend.put(start) for start in (X[:1], X[:7], with_empty_clusters, X[10:12])]
    data, stop = source_of(X, backend.put, cuts, weights), Stopping(50, 1e-6)
    together = Lloyd(data, starts, False).run(stop)
    assert len(set(together.n_iter)) > 2
    for fit, start in enumerate(starts):
        found, alone = together.partition(fit), Lloyd(data, [start], False).run(stop).partition(0)
        assert_allclose(backend.get(found.centers), backend.get(alone.centers), rtol=1e-13)
        assert_array_equal(backend.get(data.collect(found.labels)), oracles.nearest(X, backend.get(found.centers)))
        assert (found.n_iter, found.n_filled) == (alone.n_iter, start.shape[0])
        assert together.state.inertias[fit] == pytest.approx(alone.inertia)


def test_an_iteration_is_one_pass_however_many_fits_there_are(rng, monkeypatch, either_assignment):
    X, passes, reduce = rng.random((2000, 2)), [], Source.reduce
    monkeypatch.setattr(Source, "reduce", lambda self, *args: passes.append(1) or reduce(self, *args))
    Lloyd(source_of(X, np.asarray), [X[:k] for k in range(5, 15)], False).run(Stopping(4, 0.0))
    assert len(passes) == 1 + 4


def test_a_sweep_refills_a_cluster_that_is_empty_on_all_the_rows(backend, rng):
    X = oracles.blobs(rng, [[0, 0], [20, 0]], 50)[0]
    starts = [backend.put(X[:1]), backend.put(np.array([[10.0, 0], [1e3, 1e3]]))]
    fits = refine(source_of(X, backend.put), starts, False, no_progress)
    assert backend.get(fits[1].totals.weights).tolist() == [50, 50]


def test_data_sets_that_advance_together_each_get_their_own_fit(backend, rng):
    sets = [oracles.blobs(rng, gap * np.eye(5), 20)[0] for gap in (30, 50, 70)]
    path = list(grow(source_of(np.concatenate(sets), backend.put), [1, 2, 5], False, Draws(0), False, n_sets=3))
    for X, first, last in zip(sets, path[0], path[-1], strict=True):
        assert first.inertia == pytest.approx(len(X) * X.var(axis=0).sum())
        assert_array_equal(backend.get(last.totals.weights), [20] * 5)
        assert last.inertia == pytest.approx(oracles.squared_distances(X, backend.get(last.centers)).min(axis=1).sum())


@pytest.mark.parametrize("room", [0, 600, 2**22])
def test_restarts_keep_the_best_run_however_they_are_grouped(rng, monkeypatch, room):
    monkeypatch.setattr(assignment, "_MAX_KEPT_LABELS", room)
    X = rng.random((200, 2))
    starts = [X[8 * run : 8 * run + 8] for run in (3, 1, 2, 4, 0, 5, 6)]
    alone, pending = [KMeans(8, init=start).fit(X).inertia_ for start in starts], iter(starts)
    model = KMeans(8, init=lambda *args, **options: next(pending), n_init=7).fit(X)
    assert model.inertia_ == pytest.approx(min(alone)) != alone[0]


def test_strides_take_the_same_steps_as_single_ones(backend, rng, either_assignment):
    X = oracles.mixture(rng, 400, 3, np.float64)
    data, starts = source_of(X, backend.put), [backend.put(X[:k]) for k in (9, 4)]
    single, strided = (Lloyd(data, starts, False).run(Stopping(5, 0.0, 0.0, 1.6, stride)) for stride in (1, 2))
    assert_array_equal(backend.get(strided.centers), backend.get(single.centers))
    assert strided.n_iter == [5, 5]


def test_strides_refill_empty_clusters_and_stop_at_a_fixed_point(backend, rng):
    X = oracles.blobs(rng, [[0, 0], [20, 0]], 50)[0]
    lloyd = Lloyd(source_of(X, backend.put), [backend.put(np.array([[10.0, 0], [1e3, 1e3]]))], False)
    lloyd.run(Stopping(99, 0.0, 1e-9, stride=3))
    assert (backend.get(lloyd.state.totals.weights).tolist(), lloyd.n_iter) == ([50, 50], [6])


def test_merging_passes_a_better_fit_down_the_path(backend, rng):
    X = oracles.blobs(rng, [[0], [10], [100], [1000], [10_000]], 20, sd=0.1)[0]
    data, poor = source_of(X, backend.put), [X[[0, 20, 60]], X[[0, 1, 20, 60]], X[::20]]
    lloyd = Lloyd(data, [backend.put(start) for start in poor], False)
    path = improve_by_merging(data, [lloyd.result(fit) for fit in range(3)], False)
    sizes = [sorted(backend.get(fit.totals.weights).tolist()) for fit in path]
    assert sizes == [[20, 20, 60], [20, 20, 20, 40], [20] * 5]


def test_the_check_for_far_rows_does_not_depend_on_the_number_of_fits(backend, rng):
    """Were a row's weight taken from all the fits, it would swell the scatter that a sample foretells."""
    sample, centers = np.repeat([[-1.0], [1], [2], [4]], 10, axis=0), backend.put(np.array([[0.0], [3.0]]))
    ordinary = np.tile(sample, (2, 1))
    for n_fits in (1, 20):
        sampled, *full = (
            Lloyd(source_of(X, backend.put), [centers] * n_fits, False)
            for X in (sample, ordinary, np.r_[ordinary, [[-16.5]]])
        )
        assert [missed_far_rows(sampled.state.totals, lloyd) for lloyd in full] == [False, True]
