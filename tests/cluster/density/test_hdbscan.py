import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.spatial.distance import cdist
from sklearn import cluster

from gpuclust import DBSCAN, HDBSCAN, AgglomerativeClustering, pairwise_distances, plot
from gpuclust.cluster._hierarchy import neighbor_lists
from tests.cluster.density import oracles
from tests.cluster.density.oracles import assert_same_partition

_SHAPES = [(1, 1, 1), (2, 3, 1), (2, 9, 0.5), (3, 40, 1), (12, 5, 2), (12, 25, 1)]
_CASES = oracles.on_routes([(kind, *shape) for shape in _SHAPES for kind in oracles.KINDS], 5)


@pytest.mark.parametrize(("backend", "kind", "n_features", "min_samples", "alpha"), _CASES, indirect=["backend"])
def test_the_tree_equals_a_brute_force_edge_for_edge(backend, rng, kind, n_features, min_samples, alpha):
    X = oracles.hard_rows(rng, kind, 300, n_features)
    model = HDBSCAN(min_samples=min_samples, alpha=alpha).fit(backend.put(X))
    edges, weights = oracles.spanning_edges(cdist(X, X), min_samples, alpha)
    assert_allclose(model.linkage_[:, 2], weights, rtol=1e-14)
    assert_array_equal(model._edges, edges)
    assert is_valid_linkage(model.linkage_)
    assert_array_equal(backend.get(model.predict(backend.put(X))), model.labels_)
    assert model.kernels_ == backend.kernels


@pytest.mark.parametrize(("backend", "metric"), oracles.METRIC_CASES, indirect=["backend"])
def test_every_metric(backend, rng, metric):
    X, options = oracles.rows_for(rng, metric, 250)
    if metric == "precomputed":
        D = X = cdist(X, X)
    else:
        D = pairwise_distances(X, metric=metric, p=3)
    model = HDBSCAN(6, **options).fit(backend.put(X))
    assert_allclose(model.linkage_[:, 2], oracles.spanning_edges(D, 6)[1], rtol=1e-12)
    assert_array_equal(backend.get(model.predict(backend.put(X))), model.labels_)


def test_the_tree_is_not_drawn_with_clusters_that_were_never_fitted(rng):
    model = HDBSCAN().fit(oracles.clumps(rng, 300, 2, 4))
    with pytest.raises(ValueError, match="changed since the fit"):
        plot.condensed_tree(model.set_params(max_cluster_size=9), ax=Figure().subplots())


def test_distances_that_are_symmetric_only_up_to_rounding(rng):
    """Each row then sees its own order of the edges, and the rows' choices form long cycles."""
    D = 1 - np.eye(40) - 1e-15 * np.roll(np.eye(40), 1, axis=1)
    assert_allclose(AgglomerativeClustering(linkage="single", metric="precomputed").fit(D).distances_, np.ones(39))


def test_long_lists_are_found_in_batches(rng, monkeypatch):
    X = oracles.hard_rows(rng, "copies", 300, 9)
    monkeypatch.setattr(neighbor_lists, "_MOST_ENTRIES", 2000)
    assert_allclose(HDBSCAN(30).fit(X).linkage_[:, 2], oracles.spanning_edges(cdist(X, X), 30)[1], rtol=1e-14)


@pytest.mark.parametrize("kind", ["plain", "ties"])
@pytest.mark.parametrize(("min_cluster_size", "min_samples"), [(2, 2), (5, 5), (12, 3)])
def test_tied_edges_part_together_so_that_row_order_changes_nothing(rng, kind, min_cluster_size, min_samples):
    X = np.unique(oracles.hard_rows(rng, kind, 150, 3), axis=0)
    labels, scores = oracles.hdbscan(cdist(X, X), min_cluster_size, min_samples)
    first = HDBSCAN(min_cluster_size, min_samples).fit(X)
    assert_array_equal(first.labels_, oracles.by_first_appearance(labels))
    assert_allclose(first.outlier_scores_, scores, atol=1e-12)
    second = HDBSCAN(min_cluster_size, min_samples).fit(X[order := rng.permutation(len(X))])
    assert_same_partition(second.labels_, labels[order])
    assert_array_equal(second.probabilities_, first.probabilities_[order])


@pytest.mark.parametrize("n_clumps", [1, 6])
@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("options", [{}, {"max_cluster_size": 40}, {"allow_single_cluster": True}], ids=str)
def test_equals_scikit_learn_where_no_edges_tie(rng, n_clumps, method, options):
    X = oracles.clumps(rng, 500, 2, n_clumps)
    options = {"min_samples": 1, "cluster_selection_method": method, "store_centers": "both", **options}
    ours, theirs = HDBSCAN(8, **options).fit(X), cluster.HDBSCAN(8, copy=True, **options).fit(X)
    assert_same_partition(ours.labels_, theirs.labels_)
    assert_allclose(ours.probabilities_, theirs.probabilities_)
    theirs_in_our_order = [theirs.labels_[ours.labels_ == label][0] for label in range(ours.labels_.max() + 1)]
    assert_allclose(ours.centroids_, theirs.centroids_[theirs_in_our_order])
    assert_array_equal(ours.medoids_, theirs.medoids_[theirs_in_our_order])
    assert_same_partition(ours.dbscan_clustering(0.5, 7), theirs.dbscan_clustering(0.5, 7))
    assert_array_equal(ours.predict(X), ours.labels_)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(
    ("epsilon", "single", "expected"),
    [
        (0, False, [0, 1, 2, 3, -1]),
        (8, False, [0, 1, 2, 3, -1]),
        (10, False, [0, 0, 1, 2, -1]),
        (30, False, [0, 0, 1, 1, -1]),
        (100, False, [0, 0, 1, 1, -1]),
        (100, True, [0, 0, 0, 0, -1]),
        (1000, True, [0, 0, 0, 0, 0]),
    ],
)
def test_epsilon_keeps_together_what_splits_below_it(method, epsilon, single, expected):
    """The four groups are 8, 88 and 28 apart, and one row lies 868 beyond them."""
    X = np.r_[np.add.outer([0, 10, 100, 130], [0, 1, 2]).ravel(), 1000][:, None]
    model = HDBSCAN(3, 1, epsilon, cluster_selection_method=method, allow_single_cluster=single).fit(X)
    assert_array_equal(model.labels_, np.repeat(expected, 3)[:13])


def test_dbscan_clustering_is_dbscan_without_its_border_rows(rng):
    X = oracles.clumps(rng, 400, 2)
    dbscan = DBSCAN(0.6, min_samples=5).fit(X)
    cores = np.where(np.isin(np.arange(400), dbscan.core_sample_indices_), dbscan.labels_, -1)
    expected = np.where(np.bincount(cores + 1)[cores + 1] >= 2, cores, -1)
    assert_same_partition(HDBSCAN(5).fit(X).dbscan_clustering(0.6, 2), expected)


def test_new_rows_join_a_cluster_only_within_its_reach(backend, rng):
    X = np.r_[rng.normal(size=(100, 2)), rng.normal(size=(100, 2)) + 20]
    model = HDBSCAN(20).fit(backend.put(X))
    new = np.array([[0.1, 0.2], [20, 21], [-5, 0], [-60, 0]])
    assert backend.get(model.predict(backend.put(new))).tolist() == [0, 1, 0, -1]


def test_copies_make_a_cluster_and_spoil_no_score(backend, rng):
    X = np.r_[np.zeros((100, 2)), rng.normal(size=(50, 2)), np.full((100, 2), 50.0), [[500, 0]]]
    model = HDBSCAN(60, 5).fit(backend.put(X))
    assert model.labels_.tolist() == [0] * 150 + [1] * 100 + [-1]
    assert model.outlier_scores_.argmax() == 250
    assert 0 < np.median(model.outlier_scores_[100:150]) < 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size must be an integer of at least 2"),
        ({"min_samples": 7}, "n_samples=6.* min_samples=7"),
        ({"alpha": 0}, "alpha must be a finite number above 0"),
        ({"alpha": 1e200}, "alpha must be from"),
        ({"alpha": 2, "metric": "haversine"}, "alpha must be 1"),
        ({"cluster_selection_epsilon": -1}, "cluster_selection_epsilon must be"),
        ({"cluster_selection_method": "best"}, "cluster_selection_method must be one of"),
        ({"store_centers": "both", "metric": "hamming"}, "store_centers needs coordinates"),
        ({"metric_params": {"V": 1}}, "metric_params may hold only"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**options).fit(np.eye(6, 2))
