import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from gpuclust import HDBSCAN, GaussianMixture, metrics, sweep_k
from gpuclust._primitives.metrics import SQUARED
from gpuclust._primitives.pairs import Pairs
from gpuclust.model_selection._dips import DEEP, SIGNIFICANT
from gpuclust.model_selection._host_sample import host_block
from gpuclust.model_selection._valleys import Valleys
from tests.support import oracles


def rings(rng, n_rows):
    turns, outer = rng.uniform(0, 2 * np.pi, n_rows), np.arange(n_rows) % 3 > 0
    return (1 + outer[:, None]) * np.c_[np.cos(turns), np.sin(turns)] + rng.normal(0, 0.05, (n_rows, 2)), outer * 1


@pytest.mark.parametrize("method", ["auto", "hdbscan"])
def test_rings_are_found_by_density(backend, rng, method):
    X, y = rings(rng, 600)
    result = sweep_k(backend.put(X), range(2, 6), method=method, random_state=0)
    assert (result.method, result.best_k, result.evidence) == ("hdbscan", 2, "clear")
    assert ("HDBSCAN was chosen" in result.reason) == (method == "auto")
    assert oracles.same_partition(backend.get(result.labels()), y)
    labels, model = backend.get(result.labels(4)), result.model()
    assert isinstance(model, HDBSCAN)
    assert_array_equal(model.cut(4), labels)
    assert result.scores["silhouette"][2] == pytest.approx(
        oracles.silhouettes(oracles.distances(X, X, "euclidean"), labels).mean()
    )


@pytest.mark.parametrize("metric", ["manhattan", "minkowski", "precomputed"])
def test_density_is_chosen_in_any_metric(rng, metric):
    X, y = rings(rng, 600)
    rows = oracles.distances(X, X, "euclidean") if metric == "precomputed" else X
    result = sweep_k(rows, range(2, 6), method="auto", metric=metric, p=3, random_state=0)
    assert (result.method, result.stability()) == ("hdbscan", 1)
    assert oracles.same_partition(result.labels(), y)
    assert_array_equal(result.model().cut(3), result.labels(3))


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, chunks=(9000, 2))], ids=["resident", "dask"])
def test_rows_beyond_the_sample_are_labelled_too(rng, form):
    X, y = rings(rng, 25_000)
    result = sweep_k(form(X), range(2, 5), method="auto", silhouette=None, random_state=0)
    assert oracles.same_partition(np.asarray(result.labels()), y)
    assert result.scores["davies_bouldin"][1] == pytest.approx(
        metrics.davies_bouldin_score(X, np.asarray(result.labels(3)))
    )


@pytest.mark.parametrize(
    ("metric", "method"), [("euclidean", "kmeans"), ("cosine", "kmeans"), ("manhattan", "kmedoids")]
)
def test_round_clusters_keep_their_centres(rng, metric, method):
    X = oracles.blobs(rng, 9 * np.eye(4), 60)[0]
    chosen, plain = (sweep_k(X, range(2, 8), method=way, metric=metric, random_state=0) for way in ("auto", method))
    assert (chosen.method, chosen.best_k) == (method, 4)
    assert chosen.reason.startswith(plain.reason)
    assert "was chosen" in chosen.reason
    assert_array_equal(chosen.labels(), plain.labels())


def test_long_overlapping_groups_get_a_mixture(backend, rng):
    y = np.arange(2000) % 2
    X = rng.normal(size=(2000, 5)) * [1, 6, 6, 6, 6] + np.outer(y, [5, 0, 0, 0, 0])
    result = sweep_k(backend.put(X), range(2, 5), method="auto", silhouette=None, random_state=0)
    assert (result.method, result.best_k) == ("gmm", 2)
    assert isinstance(result.model(), GaussianMixture)
    assert adjusted_rand_score(y, backend.get(result.labels())) > 0.9
    assert result.scores["bic"][1] == pytest.approx(result.model(3).bic(X))


def test_a_range_is_honoured_by_density(rng):
    result = sweep_k(rings(rng, 600)[0], range(4, 7), method="auto", random_state=0)
    assert (result.method, result.best_k, result.evidence, result.at_edge) == ("hdbscan", 4, "weak", True)
    assert "nearest to 2" in result.reason


@pytest.mark.parametrize("method", ["auto", "hdbscan"])
@pytest.mark.parametrize("X", [np.ones((30, 2)), [[0], [1]], [[0, 1], [2, 5], [3, 3]]], ids=["constant", "2", "3"])
def test_next_to_no_data(method, X):
    for ks in (None, [1], range(1, min(len(X), 4) + 1)):
        result = sweep_k(X, ks, method=method, random_state=0)
        assert (result.best_k, result.evidence, result.labels().tolist()) == (1, "none", [0] * len(X))


def valley_depth(X, first):
    return Valleys(Pairs(host_block(X), SQUARED)).depth(first, ~first)


def test_a_valley_is_a_narrow_gap_or_a_neck_and_not_only_a_border(rng):
    flat = rng.random((3000, 2))
    left = flat[:, 0] < 0.5
    assert valley_depth(flat, left) < SIGNIFICANT
    assert valley_depth(flat - np.outer(left, [0.03, 0]), left) > DEEP
    waist = flat[np.abs(flat[:, 1] - 0.5) < 0.04 + 4 * np.abs(flat[:, 0] - 0.5)]
    assert valley_depth(waist, waist[:, 0] < 0.5) > SIGNIFICANT


def test_a_valley_is_measured_along_a_curve_and_not_across_its_turns(rng):
    along = np.sqrt(rng.uniform(0.1, 1, 2000))
    spiral = along[:, None] * np.c_[np.cos(20 * along), np.sin(20 * along)] + rng.normal(0, 0.02, (2000, 2))
    assert valley_depth(spiral, along < 0.7) < SIGNIFICANT


def test_a_shallow_cut_of_a_large_cluster_is_passed_over_for_a_deep_one(rng):
    small = [rng.uniform([1.1, low], [1.13, low + 0.03], (60, 2)) for low in (0.5, 0.56)]
    X, y = np.concatenate([rng.random((3000, 2)), *small]), np.repeat([0, 1, 2], [3000, 60, 60])
    result = sweep_k(X, range(2, 6), method="hdbscan", silhouette=None, random_state=0)
    assert not oracles.same_partition(result.model().cut(3), y)
    assert result.best_k == 3
    assert oracles.same_partition(result.labels(), y)


@pytest.mark.parametrize("seed", [7, 8, 31, 37])
def test_a_neck_that_shallow_cuts_carve_out_of_one_lump_is_no_valley(seed):
    cube = np.random.default_rng(seed).uniform(size=(1700, 3))
    result = sweep_k(cube, range(2, 13), method="hdbscan", silhouette=None, random_state=0)
    assert (result.best_k, result.evidence) == (1, "none")


def test_small_clusters_in_many_columns_need_no_valley(rng):
    X, y = oracles.blobs(rng, 9 * np.eye(5, 100), 25)
    result = sweep_k(X, range(2, 8), method="hdbscan", random_state=0)
    assert (result.best_k, result.evidence) == (5, "weak")
    assert "sharp elbow" in result.reason
    assert adjusted_rand_score(y, result.labels()) > 0.9


def test_crossing_groups_get_a_mixture(rng):
    y = np.arange(600) % 2
    X = rng.normal(size=(600, 1)) * np.array([[1, 0.3], [0.2, 1]])[y] + rng.normal(0, 0.05, (600, 2))
    result = sweep_k(X, range(2, 9), method="auto", silhouette=None, random_state=0)
    assert (result.method, result.best_k, result.evidence) == ("gmm", 2, "weak")
    assert adjusted_rand_score(y, result.labels()) > 0.75
