"""Under cosine, a row of zeros is at distance 1 from every other row, and at 0 from itself."""

import pickle
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import gpuclust
from gpuclust import KMeans, KMedoids, MiniBatchKMeans, NearestNeighbors, pairwise_distances, use_backend
from gpuclust._backend.arrays import to_host
from tests.support import oracles

EMPTY = [0, 3, *range(20, 45), 89]


def documents(n_features=9, dtype=np.float64):
    """Three topics in 90 rows, some of which are empty. Cosines have both signs, so empty rows are not the farthest."""
    rng = np.random.default_rng(0)
    X = rng.permutation(oracles.blobs(rng, 6 * np.eye(3, n_features) - 1, 30, dtype=dtype)[0])
    X[EMPTY] = 0
    return X


def among(X):
    return oracles.distances(X, X, "cosine") * (1 - np.eye(len(X)))


X = documents()
FULL = X.any(axis=1)
QUERIES = np.r_[X[:6] + FULL[:6, None], -X[5:8]]
# Distances here are exactly 0, 1 or 2, so empty rows tie with orthogonal ones.
AXES = np.array([[0, 1], [0, 0], [1, 0], [0, -1], [0, 0], [-1, 0], [0, 2], [0, 0.0]])


@pytest.fixture(params=["blocks", "dask"])
def spread(request):
    """This turns an array into one that is streamed. Some of its blocks hold only empty rows."""
    with use_backend(memory=9000 if request.param == "blocks" else None):
        yield (lambda X: da.from_array(X, chunks=(11, -1))) if request.param == "dask" else np.asarray


@pytest.mark.parametrize(("n_features", "dtype"), [(9, "f8"), (9, "f4"), (100, "f4")])
def test_pairwise_distances(backend, n_features, dtype):
    rows = np.tile(documents(n_features, dtype), (2, 1))
    data, is_empty = backend.put(rows), ~rows.any(axis=1)
    for found in (pairwise_distances(data, metric="cosine"), pairwise_distances(data, data, "cosine")):
        assert_allclose(to_host(found), among(rows), atol=1e-6)
        assert_array_equal(to_host(found)[is_empty], among(rows)[is_empty])
    for left, right in [(rows, rows.copy()), (rows[:5], rows), (rows[1:3], rows), (rows, rows[1:3])]:
        found = pairwise_distances(backend.put(left), backend.put(right), "cosine")
        assert_allclose(to_host(found), oracles.distances(left, right, "cosine"), atol=1e-6)


def check_neighbors(rows, queries, put, ks):
    model = NearestNeighbors(metric="cosine").fit(put(rows))
    between = oracles.distances(rows if queries is None else queries, rows, "cosine")
    if queries is None:
        np.fill_diagonal(between, np.inf)
    asked = None if queries is None else put(queries)
    for k in ks:
        distances, found = map(to_host, model.kneighbors(asked, k))
        assert_array_equal(found, oracles.neighbors(between, k)[1])
        assert_allclose(distances, oracles.neighbors(between, k)[0], atol=1e-14)
    for radius in (0.5, 1.0, 1.25):
        distances, found = model.radius_neighbors(asked, radius, sort_results=True)
        for own, near, expected in zip(distances, found, between, strict=True):
            assert_array_equal(to_host(near), np.argsort(expected, kind="stable")[: np.sum(expected <= radius)])
            assert_allclose(to_host(own), expected[to_host(near)], atol=1e-14)


SEARCHES = pytest.mark.parametrize(
    ("rows", "queries"),
    [(X, QUERIES), (X, None), (X[FULL], QUERIES), (X, X[:1]), (0 * X[:9], QUERIES), (AXES, AXES), (AXES, None)],
    ids=["both", "own rows", "only queries", "no other query", "no other row", "ties", "own ties"],
)


@SEARCHES
def test_neighbors(backend, rows, queries):
    check_neighbors(rows, queries, backend.put, [1, 4, len(rows) - 1])


@pytest.mark.interpreted
def test_a_search_on_kernels(backend):
    found = NearestNeighbors(n_neighbors=40, metric="cosine").fit(backend.put(X)).kneighbors(backend.put(QUERIES))[1]
    assert_array_equal(to_host(found), oracles.neighbors(oracles.distances(QUERIES, X, "cosine"), 40)[1])


@pytest.mark.parametrize("own", [False, True])
def test_streamed_neighbors(spread, own):
    model = NearestNeighbors(n_neighbors=40, metric="cosine").fit(spread(X))
    between = among(X) + 9 * np.eye(len(X)) if own else oracles.distances(QUERIES, X, "cosine")
    assert_array_equal(
        to_host(model.kneighbors(None if own else spread(QUERIES))[1]), oracles.neighbors(between, 40)[1]
    )
    graph = model.radius_neighbors_graph(None if own else spread(QUERIES), 1.0)
    assert_array_equal(graph.toarray(), between <= 1)


@pytest.mark.parametrize("rows", [X, X[FULL]], ids=["empty rows", "none"])
def test_a_few_queries_after_a_plan_and_after_saving(rows, tmp_path):
    with use_backend(kernels="fused"):
        model = NearestNeighbors(n_neighbors=40, metric="cosine").fit(rows)
        gpuclust.save(model, tmp_path / "model")
        for each in (model, gpuclust.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            for query in QUERIES[[1, 2, 0, 3, 4], None]:
                expected = oracles.neighbors(oracles.distances(query, rows, "cosine"), 40)
                assert_allclose(each.kneighbors(query), expected, atol=1e-14)
            assert each._index.nearest_to_few(None, QUERIES[:1], 3)[0].tolist() == [[1, 1, 1]]


def test_sweep_neighbors(backend):
    y = X.argmax(axis=1) % 3
    expected = gpuclust.sweep_neighbors(among(X), y, metric="precomputed").accuracy
    assert_allclose(gpuclust.sweep_neighbors(backend.put(X), y, metric="cosine").accuracy, expected)


LABELS = np.r_[3, X[1:].argmax(axis=1) % 3]
LABELS[20:25], LABELS[25:30] = 4, 1


def test_silhouettes(backend):
    expected = oracles.silhouettes(among(X), LABELS)
    found = to_host(gpuclust.silhouette_samples(backend.put(X), LABELS, metric="cosine"))
    assert_allclose(found, expected, atol=1e-10)
    assert not found[EMPTY].any()


def test_streamed_silhouettes(spread):
    expected = oracles.silhouettes(among(X), LABELS).mean()
    assert gpuclust.silhouette_score(spread(X), LABELS, metric="cosine") == pytest.approx(expected)


WEIGHTS = 1.0 + np.arange(90) % 3
KMEANS = [
    KMeans(3),
    KMeans(3, init="random", n_init=2, algorithm="lloyd"),
    KMeans(3, init=X[FULL][:3]),
    MiniBatchKMeans(3, batch_size=32, max_iter=2),
]


def check_kmeans(model, put, weights):
    options = model.get_params() | {"metric": "cosine", "random_state": 0}
    model = type(model)(**options).fit(put(X), sample_weight=weights)
    alone = type(model)(**options).fit(X[FULL], sample_weight=None if weights is None else weights[FULL])
    assert_allclose(model.cluster_centers_, alone.cluster_centers_, atol=1e-12)
    between = oracles.distances(X, model.cluster_centers_, "cosine")
    cost = np.sum(between.min(axis=1) * (1 if weights is None else weights))
    assert_array_equal(to_host(model.labels_), between.argmin(axis=1))
    assert_array_equal(to_host(model.predict(put(X))), between.argmin(axis=1))
    assert_allclose([model.inertia_, -model.score(put(X), sample_weight=weights)], cost)
    assert_allclose(found := to_host(model.transform(put(X))), between, atol=1e-14)
    assert (found[EMPTY] == 1).all()


@pytest.mark.parametrize(("at", "weights"), [(0, None), (1, WEIGHTS), (2, None), (3, WEIGHTS)])
def test_kmeans_fits_as_if_they_were_dropped(backend, at, weights):
    check_kmeans(KMEANS[at], backend.put, weights)


@pytest.mark.parametrize(("at", "weights"), [(0, None), (1, WEIGHTS), (3, None)])
def test_streamed_kmeans(spread, at, weights):
    check_kmeans(KMEANS[at], spread, weights)


def test_a_batch_of_only_empty_rows_moves_nothing(backend):
    model = MiniBatchKMeans(3, metric="cosine", random_state=0).partial_fit(backend.put(X))
    before = model.cluster_centers_.copy()
    model.partial_fit(backend.put(0 * X[:4]))
    assert_array_equal(model.cluster_centers_, before)
    assert (model.labels_.tolist(), model.inertia_) == ([0] * 4, 4)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_an_empty_row_is_never_a_centre(kind):
    model = kind(3, metric="cosine", init=lambda rows, k, random_state: rows[:k]).fit(X)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    with pytest.raises(ValueError, match="Row 0 of init is all zeros"):
        kind(3, metric="cosine", init=X[:3]).fit(X)
    for rows, count in [(X[:4], 2), (0 * X[:4], 0)]:
        with pytest.raises(ValueError, match=f"Only {count} of the 4 rows of X are not all zeros"):
            kind(3, metric="cosine").fit(rows)
    with pytest.raises(ValueError, match="sample_weight is zero for every row of X that is not all zeros"):
        kind(3, metric="cosine").fit(X, sample_weight=~FULL)


def test_empty_rows_do_not_make_up_for_too_few_directions():
    with pytest.warns(ConvergenceWarning, match="Only 1 of the 2 clusters"):
        model = KMeans(2, metric="cosine").fit([[0, 0], [1, 0], [2, 0], [0, 0]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[1, 0]] * 2, 2)


BY_DISTANCES = {
    "pam": lambda **given: KMedoids(3, method="pam", **given),
    "clara": lambda **given: KMedoids(3, method="clara", sample_size=30, n_draws=2, random_state=0, **given),
    "empty medoids": lambda **given: KMedoids(3, init=[1, 3, 21], max_iter=0, **given),
    "single": lambda **given: gpuclust.AgglomerativeClustering(5, linkage="single", **given),
    "complete": lambda **given: gpuclust.AgglomerativeClustering(5, linkage="complete", **given),
    "diana": lambda **given: gpuclust.DivisiveClustering(5, **given),
    "dbscan": lambda **given: gpuclust.DBSCAN(0.2, **given),
    "dbscan of single rows": lambda **given: gpuclust.DBSCAN(0.05, min_samples=1, **given),
    "dbscan that reaches them": lambda **given: gpuclust.DBSCAN(1.0, min_samples=60, **given),
    "hdbscan": lambda **given: gpuclust.HDBSCAN(**given),
}


@pytest.mark.parametrize("name", BY_DISTANCES)
@pytest.mark.parametrize("n_features", [3, 9])
def test_clustering_equals_that_of_the_distances(backend, name, n_features):
    rows = documents(n_features)
    found = BY_DISTANCES[name](metric="cosine").fit(backend.put(rows))
    with use_backend(kernels="portable"):
        expected = BY_DISTANCES[name](metric="precomputed").fit(among(rows))
    assert_array_equal(found.labels_, expected.labels_)
    for attribute in ("inertia_", "linkage_", "core_sample_indices_", "medoid_indices_"):
        assert_allclose(getattr(found, attribute, 0), getattr(expected, attribute, 0), atol=1e-12)


@pytest.mark.parametrize("min_samples", [3, 50])
def test_dbscan_counts_the_weight_of_the_row_itself(backend, min_samples):
    weights = np.where(np.arange(90) % 20, 1, min_samples)
    model = gpuclust.DBSCAN(0.3, min_samples=min_samples, metric="cosine").fit(backend.put(X), sample_weight=weights)
    assert_array_equal(model.core_sample_indices_, np.flatnonzero((among(X) <= 0.3) @ weights >= min_samples))


def test_new_rows_and_empty_medoids(backend):
    model = BY_DISTANCES["empty medoids"](metric="cosine").fit(backend.put(X))
    between = oracles.distances(QUERIES, X[[1, 3, 21]], "cosine")
    assert_allclose(to_host(model.transform(backend.put(QUERIES))), between, atol=1e-14)
    assert_array_equal(to_host(model.predict(backend.put(QUERIES))), between.argmin(axis=1))


@pytest.mark.parametrize("name", ["clara", "empty medoids"])
def test_streamed_medoids(spread, name):
    found = BY_DISTANCES[name](metric="cosine").fit(spread(X))
    between = among(X)[:, found.medoid_indices_]
    assert_array_equal(to_host(found.labels_), between.argmin(axis=1))
    assert found.inertia_ == pytest.approx(between.min(axis=1).sum())


def check_sweep(data, method):
    sweep = gpuclust.sweep_k(data, range(2, 6), method=method, metric="cosine", random_state=0)
    expected = [oracles.silhouettes(among(X), to_host(sweep.labels(k))).mean() for k in sweep.ks]
    assert_allclose(sweep.scores["silhouette"], expected, atol=1e-10)
    if method in ("kmeans", "kmedoids"):
        assert_allclose(sweep.scores["inertia"], [sweep.model(k).inertia_ for k in sweep.ks])
    assert 0 <= sweep.stability(3) <= 1
    if method not in ("agnes", "diana"):
        assert sweep.best_k == 3
        assert oracles.same_partition(to_host(sweep.labels())[FULL], X[FULL].argmax(axis=1))


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "agnes", "diana", "hdbscan", "auto"])
def test_sweeps(method):
    check_sweep(X, method)


@pytest.mark.slow
def test_a_streamed_sweep(spread):
    check_sweep(spread(X), "kmeans")


def test_a_sweep_needs_enough_other_rows():
    assert gpuclust.sweep_k(X[17:47], metric="cosine").ks[-1] <= 5
    for rows, ks, count in [(X[17:47], range(2, 7), 5), (X[19:45], None, 1), (X[20:45], None, 0)]:
        with pytest.raises(ValueError, match=f"Only {count} of the {len(rows)} rows of X are not all zeros"):
            gpuclust.sweep_k(rows, ks, metric="cosine")


@pytest.mark.parametrize("method", ["kmeans", "agnes"])
def test_a_table_with_rows_of_zeros(method, tmp_path):
    frame = pd.DataFrame(X).add_prefix("x")
    found = gpuclust.segment(frame, 3, method=method, metric="cosine")
    assert oracles.same_partition(found.labels[FULL], X[FULL].argmax(axis=1))
    assert_array_equal(found.predict(frame), found.labels)
    assert (found.assign(frame).loc[EMPTY, ["distance", "unusual"]] == 1).all(axis=None)
    found.report(tmp_path / "report.html")
    assert "NaN" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_thousands_of_empty_rows_are_never_measured(kernels, monkeypatch, rng):
    from gpuclust._kernels import portable
    from gpuclust._kernels.cpu import body

    rows, searched = np.zeros((9000, 20)), []
    rows[::3] = oracles.blobs(rng, 6 * np.eye(3, 20) + 1, 1000)[0]

    def search(real, block, *args):
        searched.append(block.values.any(axis=1).all() and (np.ndim(args[2]) < 2 or args[2].any(axis=1).all()))
        return real(block, *args)

    owner = portable if kernels == "portable" else body
    for name in ("top_k", "self_top_k"):
        monkeypatch.setattr(owner, name, partial(search, getattr(owner, name)))
    with use_backend(kernels=kernels):
        found = NearestNeighbors(metric="cosine").fit(rows).kneighbors()[1]
        labels = gpuclust.HDBSCAN(min_cluster_size=50, min_samples=5, metric="cosine").fit(rows).labels_
    between = oracles.distances(rows[:30], rows, "cosine") + 9 * np.eye(30, 9000)
    assert_array_equal(found[:30], oracles.neighbors(between, 5)[1])
    assert labels.max() == 2
    assert (labels[~rows.any(axis=1)] == -1).all()
    assert searched
    assert all(searched)


def test_sparse_distances_and_silhouettes(backend, put_sparse):
    data = put_sparse(X)
    assert_allclose(to_host(pairwise_distances(data, metric="cosine")), among(X), atol=1e-14)
    for left, right in [(put_sparse(QUERIES), data), (backend.put(QUERIES), data), (put_sparse(QUERIES), X)]:
        found = pairwise_distances(left, right, "cosine")
        assert_allclose(to_host(found), oracles.distances(QUERIES, X, "cosine"), atol=1e-14)
    found = gpuclust.silhouette_samples(data, LABELS, metric="cosine")
    assert_allclose(to_host(found), oracles.silhouettes(among(X), LABELS), atol=1e-10)


@SEARCHES
def test_sparse_neighbors(backend, put_sparse, rows, queries):
    check_neighbors(rows, queries, put_sparse, [1, len(rows) - 1])


def test_sparse_and_dense_rows_search_each_other(backend, put_sparse):
    expected = oracles.neighbors(oracles.distances(QUERIES, X, "cosine"), 40)[1]
    for rows, queries in [(put_sparse(X), backend.put(QUERIES)), (backend.put(X), put_sparse(QUERIES))]:
        assert_array_equal(to_host(NearestNeighbors(metric="cosine").fit(rows).kneighbors(queries, 40)[1]), expected)


@pytest.mark.parametrize(("at", "weights"), [(0, None), (2, WEIGHTS)])
def test_sparse_kmeans(backend, put_sparse, at, weights):
    check_kmeans(KMEANS[at], put_sparse, weights)


def test_a_stored_zero_leaves_a_row_empty():
    rows = scipy.sparse.csr_array(([0.0, 2.0, 3.0], [0, 0, 1], [0, 1, 1, 2, 3]), shape=(4, 2))
    assert_array_equal(pairwise_distances(rows, metric="cosine"), 1 - np.eye(4))
    model = KMeans(2, metric="cosine", init=lambda given, k, random_state: given[:k]).fit(rows)
    assert (model.labels_.tolist(), model.inertia_) == ([0, 0, 0, 1], 2)
