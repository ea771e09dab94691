import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import choosing_k, datasets
from gpuclust import KMeans, metrics, sweep_k
from gpuclust._backend.draws import Draws
from gpuclust.cluster._kmeans import kmeans_path
from gpuclust.model_selection import _sweep_k
from tests.support import oracles
from tests.support.blocks import source_of

THREE = [[0, 0], [9, 0], [0, 9]]


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"method": "gmm"}], ids=str)
def test_every_score_is_that_of_the_model(backend, rng, monkeypatch, options, sampled):
    if sampled:
        monkeypatch.setattr(_sweep_k, "sample_size_for", lambda *shape: 150)
    X = oracles.blobs(rng, 9 * np.eye(3), 150)[0]
    result = sweep_k(backend.put(X), [4, 2, 3], random_state=0, **options)
    assert (result.ks.tolist(), result.best_k, result.elbow) == ([2, 3, 4], 3, 3)
    points = oracles.unit(X) if "metric" in options else X
    for k, scores in result.to_frame().iterrows():
        model = result.model(k)
        labels = model.predict(X) if backend.kernels == "portable" else backend.get(model.predict(backend.put(X)))
        between = oracles.distances(X, X, options.get("metric", "euclidean"))
        assert (scores.silhouette, scores.silhouette_se) == (
            pytest.approx(oracles.silhouettes(between, labels).mean()),
            0,
        )
        assert scores.calinski_harabasz == pytest.approx(metrics.calinski_harabasz_score(points, labels))
        assert scores.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(points, labels))
        if "method" in options:
            assert scores.bic == pytest.approx(model.bic(X))
        else:
            assert_array_equal(model.labels_, labels)
            assert scores.inertia == pytest.approx(model.inertia_)


@pytest.mark.parametrize("ks", [None, range(2, 9), range(2, 12), range(2, 40), range(5, 20)])
def test_eight_blobs_in_a_line(rng, ks):
    result = sweep_k(oracles.blobs(rng, np.c_[20 * np.arange(8), np.zeros(8)], 60)[0], ks, random_state=0)
    assert (result.best_k, result.at_edge) == (8, result.ks[-1] == 8)
    assert (result.evidence, result.reason[:12]) == ("clear", "k=8 is best:")
    assert result.runner_up in set(result.ks) - {8}


def test_a_continuum_gets_a_coarse_split_not_the_largest_k(rng):
    turns = rng.uniform(0, 2 * np.pi, 3000)
    result = sweep_k(np.c_[np.cos(turns), np.sin(turns)], random_state=0)
    assert 1 < result.best_k < 10


@pytest.mark.parametrize(("ks", "best", "advice"), [(range(2, 6), 5, "larger"), (range(15, 20), 15, "smaller")])
def test_an_answer_outside_the_range_is_pointed_to(rng, ks, best, advice):
    result = sweep_k(oracles.blobs(rng, 20 * np.eye(12), 40)[0], ks, random_state=0)
    assert (result.best_k, result.at_edge) == (best, True)
    assert f"edge of the range, so try {advice} k" in result.reason


@pytest.mark.parametrize("method", ["kmeans", "gmm"])
@pytest.mark.parametrize("kind", ["random", "standard_normal"])
@pytest.mark.parametrize("shape", [(150, 1), (1000, 2), (3000, 6)])
def test_noise_has_no_clusters(rng, method, kind, shape):
    result = sweep_k(getattr(rng, kind)(shape), range(2, 10), method=method, random_state=0)
    assert (result.best_k, result.at_edge) == (1, False)
    assert result.reason.startswith("No clear clusters")
    assert not result.model().predict(np.ones((2, shape[1]))).any()


@pytest.mark.parametrize("method", ["kmeans", "gmm"])
@pytest.mark.parametrize("distance", [25, 1e3, 1e8])
def test_a_stray_row_does_not_win(rng, method, distance):
    X, y = oracles.blobs(rng, THREE, 100)
    X = np.r_[X, [[distance, distance]]]
    assert sweep_k(X[200:], range(2, 8), method=method, random_state=0).best_k == 1
    result = sweep_k(X, range(2, 8), method=method, random_state=0)
    assert oracles.same_partition(result.model().predict(X)[:-1], y)
    assert ("stray" in result.reason) == (result.best_k == 4)


@pytest.mark.parametrize(("X", "best"), [(np.repeat([[1], [5], [9]], 20, axis=0), 3), (np.ones((30, 2)), 1)])
def test_few_distinct_rows(backend, X, best):
    result = sweep_k(backend.put(X), range(1, 6), random_state=0)
    assert (result.best_k, result.scores["inertia"][2:].tolist()) == (best, [0, 0, 0])


@pytest.mark.parametrize("n", [2, 3, 7])
def test_as_many_clusters_as_rows(rng, n):
    assert sweep_k(rng.random((n, 2)), range(1, n + 1), random_state=0).scores["inertia"][-1] == 0


@pytest.mark.parametrize("change", [lambda X: X * 1e-200, lambda X: X * 1e200, lambda X: X + 1.7e9])
def test_units_and_origin_do_not_matter(rng, change):
    X = oracles.blobs(rng, THREE, 50)[0]
    plain, changed = (sweep_k(rows, range(2, 5), random_state=0) for rows in (X, change(X)))
    assert changed.best_k == plain.best_k == 3
    assert_array_equal(changed.model().labels_, plain.model().labels_)
    assert_allclose(changed.scores["silhouette"][1], plain.scores["silhouette"][1], atol=1e-6)


def test_large_data_in_coarse_steps(rng):
    X = oracles.mixture(rng, 60_000, 5)
    result = sweep_k(X, [4, 16, 64, 256], silhouette=300, random_state=0)
    assert (np.diff(result.scores["inertia"]) < 0).all()
    assert result.scores["inertia"][2] < 1.005 * KMeans(64, algorithm="lloyd", random_state=0).fit(X).inertia_
    truth = metrics.silhouette_score(X, result.model(16).labels_, sample_size=5000, random_state=0)
    assert abs(result.scores["silhouette"][1] - truth) < 4 * result.scores["silhouette_se"][1] < 0.05


def test_a_fit_that_is_worse_than_the_one_below_is_mended(backend, rng):
    X = oracles.blobs(rng, THREE, 20)[0]
    data = source_of(X, backend.put, (25,))
    path = [kmeans_path.Lloyd(data, [backend.put(start)], False).result() for start in (X[::20], X[:7])]
    mended = kmeans_path.enforce_monotone(data, path, False, Draws(0))
    assert mended[1].inertia < path[0].inertia < path[1].inertia
    assert mended[1].k == 7


def test_memory_does_not_grow_with_the_number_of_k(rng):
    peaks = []
    for n in (10_000, 150_000, 450_000):
        X = rng.random((n, 2), np.float32)
        tracemalloc.start()
        sweep_k(X, range(2, 34), silhouette=20, random_state=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 300_000 < 32


def test_a_model_keeps_the_column_names_and_notices_changed_rows(rng):
    frame = pd.DataFrame(oracles.blobs(rng, THREE, 30)[0], columns=["a", "b"])
    result = sweep_k(frame, range(2, 5), random_state=0)
    assert pickle.loads(pickle.dumps(result)).model().feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="k=9 was not fitted"):
        result.model(9)
    frame.iloc[:5] = 0.5
    with pytest.raises(ValueError, match="changed since the sweep"):
        result.model()


def test_a_progress_bar(rng, capsys):
    sweep_k(rng.random((30, 2)), [2], verbose=True)
    assert "sweep" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": range(5, 2)}, "empty"),
        ({"ks": [2, 10]}, "only 9 rows"),
        ({"ks": range(2, 10**12)}, "only 9 rows"),
        ({"ks": [0, 2]}, "at least 1"),
        ({"ks": [2.5]}, "integer"),
        ({"ks": 5}, "range or list"),
        ({"method": "dbscan"}, "method"),
        ({"metric": "manhattan"}, "metric"),
        ({"silhouette": "some"}, "silhouette"),
    ],
)
def test_bad_arguments(rng, options, message):
    with pytest.raises(ValueError, match=message):
        sweep_k(rng.random((9, 2)), **options)


@pytest.mark.parametrize("name", choosing_k.PUBLIC)
def test_the_known_k_of_public_data(public_data, name):
    X, k, method = choosing_k.public(name)
    assert sweep_k(X, method=method, silhouette=None, random_state=0).best_k == k


def test_fresh_separated_mixtures(rng):
    found = [
        sweep_k(X, range(2, 45), silhouette=None, random_state=0).best_k == k
        for X, k in (datasets.separated(rng) for _ in range(8))
    ]
    assert all(found)


OTHER_METHODS = [
    {"method": "kmedoids"},
    {"method": "diana"},
    *({"method": "agnes", "linkage": kind} for kind in (None, "single")),
]


@pytest.mark.parametrize("options", OTHER_METHODS, ids=str)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "precomputed"])
def test_medoids_and_trees(backend, rng, options, metric):
    X, y = oracles.blobs(rng, 15 * np.eye(4), 25)
    between = oracles.distances(X, X, "euclidean" if metric == "precomputed" else metric)
    result = sweep_k(
        backend.put(between if metric == "precomputed" else X), range(2, 7), metric=metric, random_state=0, **options
    )
    assert result.best_k == 4
    assert oracles.same_partition(result.model().labels_, y)
    assert (np.diff(result.scores.get("inertia", [])) <= 0).all()
    for k, score in zip(result.ks, result.scores["silhouette"], strict=True):
        assert score == pytest.approx(oracles.silhouettes(between, result.model(k).labels_).mean())


@pytest.mark.parametrize("options", OTHER_METHODS, ids=str)
def test_medoids_and_trees_see_through_noise_and_strays(rng, options):
    assert sweep_k(rng.random((500, 2)), range(2, 9), random_state=0, **options).best_k == 1
    X, y = oracles.blobs(rng, 15 * np.eye(3), 100)
    assert oracles.same_partition(sweep_k(np.r_[X, [[1e4] * 3]], random_state=0, **options).model().labels_[:-1], y)


@pytest.mark.parametrize("method", ["kmeans", "gmm", "kmedoids", "agnes", "diana", "auto"])
def test_rounding_makes_no_clusters_but_a_few_repeated_rows_do(rng, method):
    def best(X):
        return sweep_k(X, range(2, 13), method=method, silhouette=None, random_state=0).best_k

    for noise in (rng.normal(40, 5, (500, 1)).round(), rng.integers(18, 60, (500, 1)), rng.integers(1, 6, (400, 2))):
        assert best(noise) == 1
    assert best(oracles.blobs(rng, 12 * np.eye(3, 2), 30)[0].round()) == best(np.repeat([[1], [5], [9]], 20, 0)) == 3


@pytest.mark.parametrize("shape", [(12, 2), (30, 5), (50, 5)])
def test_mixtures_do_not_collapse_onto_a_few_rows(rng, shape):
    assert sweep_k(rng.normal(size=shape), method="gmm", random_state=0).best_k == 1


@pytest.mark.parametrize("method", ["kmeans", "kmedoids", "agnes", "diana"])
@pytest.mark.parametrize("ks", [range(5, 12), range(40, 50), [64, 128]])
def test_a_range_above_the_answer_says_so(rng, method, ks):
    result = sweep_k(oracles.blobs(rng, 12 * np.eye(3, 2), 200)[0], ks, method=method, silhouette=None, random_state=0)
    assert (result.best_k, result.at_edge) == (ks[0], True)
    assert "try smaller" in result.reason


def test_mixtures_are_never_given_out_in_other_units(rng):
    with pytest.raises(ValueError, match="Rescale X"):
        sweep_k(rng.normal(size=(50, 2)) * 1e-100, [2], method="gmm")


def test_a_trees_cosine_inertia_is_in_the_units_of_k_means(rng):
    X = rng.normal(size=(90, 3)) + 50 * np.eye(3).repeat(30, axis=0)
    tree, means = (sweep_k(X, [3], method=way, metric="cosine", random_state=0) for way in ("agnes", "kmeans"))
    assert_allclose(tree.scores["inertia"], means.scores["inertia"], rtol=1e-3)
