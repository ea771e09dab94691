import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import NearestNeighbors, use_backend
from gpuclust._backend.arrays import to_host
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.neighbors import Search, nearest_rows, rows_within
from tests.support import oracles
from tests.support.blocks import source_of

every_algorithm = pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])


def search(backend, X, queries, k, **options):
    model = NearestNeighbors(n_neighbors=k, **options).fit(backend.put(X))
    return tuple(map(backend.get, model.kneighbors(backend.put(queries))))


def assert_same_neighbors(found, expected):
    found = [to_host(part) for part in found]
    assert_array_equal(found[1], expected[1])
    assert_allclose(found[0], expected[0], rtol=1e-13)


@every_algorithm
@pytest.mark.parametrize("metric", oracles.METRICS)
@pytest.mark.parametrize(
    ("n", "m", "d", "k"), [(1, 3, 2, 1), (1500, 150, 3, 10), (700, 1, 17, 700), (1100, 37, 130, 7)]
)
def test_equals_the_oracle(backend, rng, algorithm, metric, n, m, d, k):
    data = oracles.mixture(rng, n + m, d)
    data = data.round() if metric in ("hamming", "mismatch") else data
    found = search(backend, data[:n], data[n:], k, metric=metric, p=1.7, algorithm=algorithm)
    assert_allclose(found[0], oracles.neighbors(oracles.distances(data[n:], data[:n], metric, 1.7), k)[0], rtol=1e-9)
    assert_array_equal(found[1], oracles.neighbors(oracles.distances(data[n:], data[:n], metric, 1.7), k)[1])


@every_algorithm
@given(
    st.integers(0, 2**32).map(np.random.default_rng),
    st.sampled_from(list(oracles.ADVERSARIES)),
    st.sampled_from(["sqeuclidean", "manhattan", "chebyshev", "minkowski"]),
    st.integers(1, 60),
    st.sampled_from([np.float32, np.float64]),
)
def test_exact_on_adversarial_data(backend, algorithm, rng, kind, metric, d, dtype):
    n, k = rng.integers(20, 900), rng.integers(1, 20)
    data = oracles.ADVERSARIES[kind](rng, (n + 30, d))
    X, queries = data[:n].astype(dtype), data[n - 5 :]
    distances, rows = search(backend, X, queries, k, metric=metric, p=3, algorithm=algorithm)
    truth = oracles.distances(queries, X, metric, 3)
    assert_allclose(distances, oracles.neighbors(truth, k)[0], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(truth, rows, axis=1), rtol=1e-12)
    if metric != "minkowski":
        assert_array_equal(rows, oracles.neighbors(truth, k)[1])


@pytest.mark.parametrize("batch", [1, 19, 4096])
def test_float32_at_an_offset_at_any_batch_size(backend, rng, batch):
    X, queries = ((rng.normal(size=(n, 32)) + 1000).astype(np.float32) for n in (500, batch))
    assert_array_equal(search(backend, X, queries, 1)[1][:, 0], oracles.nearest(queries, X))


@pytest.mark.interpreted
def test_a_column_of_timestamps(backend, rng):
    X = rng.normal(size=(300, 16)) + 1.7e9 * np.eye(16)[0]
    found = search(backend, X, X, 5)
    assert_same_neighbors(found, oracles.neighbors(oracles.distances(X, X, "euclidean"), 5))
    assert not found[0][:, 0].any()


@every_algorithm
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "minkowski", "hamming"])
@pytest.mark.parametrize("n", [400, 9000])
def test_ties_go_by_distance_then_row(backend, rng, algorithm, metric, n):
    X, queries = rng.integers(0, 4, (n, 3)), rng.integers(0, 7, (64, 3)) / 2
    found = search(backend, X, queries, 9, metric=metric, p=3, algorithm=algorithm)
    assert_same_neighbors(found, oracles.neighbors(oracles.distances(queries, X, metric, 3), 9))


@every_algorithm
@pytest.mark.parametrize("unit", [1e-300, 1e-25, 1e19, 1e300])
@pytest.mark.parametrize("p", [2, 9])
@pytest.mark.interpreted
def test_units_do_not_matter(backend, rng, algorithm, unit, p):
    X = rng.normal(size=(300, 4))
    distances, rows = search(backend, X * unit, X[:20] * unit, 4, algorithm=algorithm, p=p)
    expected = oracles.neighbors(oracles.distances(X[:20], X, "minkowski", p), 4)
    assert_array_equal(rows, expected[1])
    assert_allclose(distances / unit, expected[0], rtol=1e-12)


def test_a_very_large_p_is_chebyshev(backend, rng):
    X = 100 * rng.normal(size=(300, 6))
    expected = oracles.neighbors(oracles.distances(X[:9], X, "chebyshev"), 3)
    assert_same_neighbors(search(backend, X, X[:9], 3, p=1e9, algorithm="brute"), expected)


@every_algorithm
@pytest.mark.interpreted
def test_queries_far_outside_the_rows_and_then_back_inside(backend, rng, algorithm):
    X = rng.normal(size=(700, 30)).astype(np.float32)
    model = NearestNeighbors(n_neighbors=3, algorithm=algorithm).fit(backend.put(X))
    for size in (1, 900, 1e7, 1e30, 1):
        queries = size * rng.normal(size=(9, 30))
        found = tuple(map(backend.get, model.kneighbors(backend.put(queries))))
        assert_array_equal(found[1], oracles.neighbors(oracles.squared_distances(queries, X), 3)[1])


@every_algorithm
def test_a_row_is_not_its_own_neighbour_but_its_copies_are(backend, rng, algorithm):
    X = rng.integers(0, 5, (300, 2)).astype(float)
    truth = oracles.distances(X, X, "euclidean") + np.diag(np.full(300, np.inf))
    model = NearestNeighbors(n_neighbors=8, algorithm=algorithm).fit(backend.put(X))
    assert_same_neighbors(model.kneighbors(), oracles.neighbors(truth, 8))
    assert_array_equal(model.radius_neighbors_graph(radius=1).toarray(), truth <= 1)


@every_algorithm
@pytest.mark.parametrize("metric", oracles.METRICS)
@pytest.mark.parametrize("rank", [0, 20, 150])
def test_a_radius_includes_its_edge(backend, rng, algorithm, metric, rank):
    X, queries = rng.integers(1, 9, (900, 4)) / 10, rng.integers(1, 9, (140, 4)) / 10
    model = NearestNeighbors(metric=metric, p=3, algorithm=algorithm).fit(backend.put(X))
    everything, order = map(backend.get, model.kneighbors(backend.put(queries), 900))
    radius = float(everything[0, rank])
    distances, rows = model.radius_neighbors(backend.put(queries), radius)
    for query, inside in enumerate(everything <= radius):
        assert_array_equal(backend.get(rows[query]), order[query, inside])
        assert_array_equal(backend.get(distances[query]), everything[query, inside])


@pytest.mark.parametrize(("radius", "count"), [(0, 0), (1e300, 200), (np.inf, 200)])
def test_empty_and_boundless_radii(backend, rng, radius, count):
    model = NearestNeighbors(radius=radius, algorithm="brute").fit(backend.put(rng.normal(size=(200, 40))))
    rows = model.radius_neighbors(backend.put(rng.normal(size=(5, 40))), return_distance=False)
    assert [found.shape[0] for found in rows] == [count] * 5


def test_graphs(backend):
    model = NearestNeighbors(n_neighbors=1, radius=2.5).fit(backend.put([[0.0], [2], [3]]))
    assert model.kneighbors_graph().toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 1, 0]]
    assert model.kneighbors_graph(backend.put([[5.0]]), 2, "distance").toarray().tolist() == [[0, 3, 2]]
    assert model.radius_neighbors_graph(mode="distance").toarray().tolist() == [[0, 2, 0], [2, 0, 1], [0, 1, 0]]


def test_precomputed(backend, rng):
    X, queries = rng.integers(0, 5, (200, 3)), rng.integers(0, 5, (30, 3))
    square, across = (oracles.distances(data, X, "manhattan") for data in (X, queries))
    assert_same_neighbors(search(backend, square, across, 6, metric="precomputed"), oracles.neighbors(across, 6))
    model = NearestNeighbors(metric="precomputed", radius=2).fit(backend.put(square))
    assert_same_neighbors(model.kneighbors(), NearestNeighbors(p=1).fit(X).kneighbors())
    assert_array_equal(model.radius_neighbors_graph(backend.put(across)).toarray(), across <= 2)


def test_words():
    model = NearestNeighbors(n_neighbors=2, metric="mismatch").fit(["hallo bios", "jelly buoy", "hello bioz"])
    assert [part.tolist() for part in model.kneighbors(["hello biox"])] == [[[1, 2]], [[2, 0]]]


@pytest.mark.parametrize("wrap", [lambda X: X, lambda X: X[:], lambda X: pd.DataFrame(X, copy=False), memoryview])
def test_the_caller_overwrites_its_array_after_fitting(rng, wrap):
    X = rng.normal(size=(50, 3))
    queries, model = X.copy(), NearestNeighbors(n_neighbors=1).fit(wrap(X))
    X[:] = 0
    assert model.kneighbors(queries, return_distance=False).ravel().tolist() == list(range(50))


def test_the_caller_overwrites_a_device_array_after_fitting(backend):
    X = backend.put([[0.0], [9.0]])
    model = NearestNeighbors(n_neighbors=1).fit(X)
    X[...] = 0.0
    assert backend.get(model.kneighbors(backend.put([[8.0]]))[1]).tolist() == [[1]]


def test_a_used_model_pickles_without_its_index_or_device(backend, rng):
    X = rng.normal(size=(3000, 3))
    model = NearestNeighbors().fit(backend.put(X))
    rows = backend.get(model.kneighbors(backend.put(X[:9]))[1])
    saved = pickle.dumps(model)
    assert len(saved) < 1.1 * X.nbytes
    assert_array_equal(pickle.loads(saved).kneighbors(X[:9])[1], rows)


@pytest.mark.parametrize(("n", "d", "m"), [(40_000, 2, 5000), (30_000, 40, 3), (6000, 40, 500)])
@pytest.mark.slow
def test_the_same_bits_for_any_threads_and_kernels(rng, n, d, m):
    X, answers = np.sort(oracles.mixture(rng, n, d), axis=0).round(2), set()
    for kernels, threads in [("portable", 2), ("fused", 1), ("fused", 5)]:
        with use_backend(kernels=kernels, threads=threads):
            distances, rows = NearestNeighbors().fit(X).kneighbors(X[:: n // m] + 0.004)
        answers.add((distances.tobytes(), rows.tobytes()))
    assert len(answers) == 1


@pytest.mark.interpreted
def test_blocks_merge_to_the_whole(backend, rng):
    X, queries = rng.integers(0, 4, (200, 3)) * 1.0, rng.integers(0, 4, (20, 3)) * 1.0
    data = source_of(X, backend.put, (2, 5, 120))
    plan = Search.plan(data.whole(), metric_named("sqeuclidean"), 1)
    truth = oracles.squared_distances(queries, X)
    assert_array_equal(
        backend.get(data.reduce(nearest_rows, plan, backend.put(queries), 7).rows), oracles.neighbors(truth, 7)[1]
    )
    pairs = data.reduce(rows_within, plan, backend.put(queries), 2.0, lambda count: None).pairs
    everything, order = oracles.neighbors(truth, 200)
    assert_array_equal(backend.get(pairs.rows), order[everything <= 2])


@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize(("n", "d", "m"), [(200_000, 4, 300), (50_000, 256, 1000)])
def test_memory_is_two_copies_the_output_and_fixed_scratch(rng, kernels, n, d, m):
    X = oracles.mixture(rng, n, d)
    with use_backend(kernels=kernels, threads=2):
        NearestNeighbors().fit(X[:20_000]).kneighbors(X[:1])
        tracemalloc.start()
        NearestNeighbors().fit(X).kneighbors(X[:m])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2 * X.nbytes + 2**24 < 4 * n * m


def test_results_too_large_for_memory_are_refused(backend, monkeypatch):
    monkeypatch.setattr("gpuclust._backend.memory.capacity", lambda backend: 2**20)
    X = backend.put(np.zeros((2000, 1)))
    model = NearestNeighbors().fit(X)
    with pytest.raises(MemoryError, match="2,000 x 2,000 neighbours"):
        model.kneighbors(X, 2000)
    with pytest.raises(MemoryError, match="smaller radius"):
        model.radius_neighbors(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.kneighbors([[0, 0]], 4), "n_neighbors=4 is more than the 3 rows"),
        (lambda model: model.kneighbors(None, 3), "more than the 2 rows.*less the row itself"),
        (lambda model: model.kneighbors([[0, 0]], 0), "n_neighbors must be"),
        (lambda model: model.kneighbors([[0]], 1), "X has 1 features, but NearestNeighbors is expecting 2"),
        (lambda model: model.kneighbors([[0, np.nan]], 1), "NaN at row 0, column 1"),
        (lambda model: model.kneighbors([[1.9, 0], [1e308, 0]], 1), "placeholder"),
        (lambda model: model.radius_neighbors([[0, 0]], -1), "radius must be"),
        (lambda model: model.kneighbors_graph(mode="weights"), "mode must be"),
        (lambda model: model.set_params(metric_params={"w": 1}).fit([[0]]), "only 'p'"),
        (lambda model: model.set_params(metric=len).fit([[0]]), "metric must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(NearestNeighbors().fit([[0, 0], [1, 1], [2, 2]]))


def test_sift_gives_the_published_neighbours(backend, public_data):
    sift = np.load(public_data / "vectors" / "sift5k.npz")
    distances, rows = search(backend, sift["X"], sift["Q"], sift["published_neighbors"].shape[1])
    assert_array_equal(rows, sift["published_neighbors"])
    assert_allclose(distances, sift["published_distances"], rtol=1e-5)


@pytest.mark.parametrize(("d", "metric", "unit"), [(3, "euclidean", 1), (40, "cosine", 1), (9, "manhattan", 1e-300)])
def test_a_few_queries_are_answered_and_checked_as_many_are(rng, d, metric, unit):
    X, queries = unit * rng.normal(size=(500, d)), unit * rng.normal(size=(1500, d))
    with use_backend(kernels="fused"):
        model = NearestNeighbors(metric=metric).fit(X)
        distances, rows = model.kneighbors(queries)
        assert model._index.nearest_to_few(None, queries[:1], 5) is not None
        assert_array_equal(model.kneighbors(np.asfortranarray(queries[:3])), (distances[:3], rows[:3]))
        assert_array_equal(model.kneighbors(queries[7:8], 2, return_distance=False), rows[7:8, :2])
        for bad, k, message in [
            (np.full((1, d), np.nan), 5, "NaN"),
            (np.full((1, d), np.inf), 5, "infinity"),
            (queries[0], 5, "2-dimensional"),
            (queries[:0], 5, "0 sample"),
            (queries[:1, 1:], 5, "features"),
            (queries[:1], 501, "n_neighbors"),
            (queries[:1], 0, "n_neighbors"),
        ]:
            with pytest.raises(ValueError, match=message):
                model.kneighbors(bad, k)
    with use_backend(kernels="portable"):
        assert model._index.nearest_to_few(None, queries[:1], 5) is None
