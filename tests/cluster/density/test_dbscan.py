import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster

from gpuclust import DBSCAN, pairwise_distances, use_backend
from tests.cluster.density import oracles
from tests.cluster.density.oracles import assert_same_partition


def assert_right(model, D, weights=1):
    labels, cores = oracles.dbscan(D, model.eps, model.min_samples, weights)
    assert_array_equal(model.core_sample_indices_, cores)
    assert_array_equal(model.labels_, labels)


_SHAPES = [(1, 1), (2, 5), (3, 40), (12, 4), (12, 25), (9, 45)]
_CASES = oracles.on_routes([(kind, *shape) for shape in _SHAPES for kind in oracles.KINDS], 5)


@pytest.mark.parametrize(("backend", "kind", "n_features", "min_samples"), _CASES, indirect=["backend"])
def test_labels_and_cores_equal_a_brute_force(backend, rng, kind, n_features, min_samples):
    X = oracles.hard_rows(rng, kind, 400, n_features)
    D = cdist(X, X)
    kth = np.sort(D, axis=1)[:, min_samples]
    for share in (0.2, 0.6, 0.95):
        eps = np.quantile(kth[kth > 0], share, method="lower") * (1 if kind == "ties" else 1.001)
        model = DBSCAN(eps, min_samples=min_samples).fit(backend.put(X))
        assert_right(model, D)
    assert_array_equal(model.components_, X[model.core_sample_indices_])
    assert_array_equal(backend.get(model.predict(backend.put(X))), model.labels_)
    assert model.kernels_ == backend.kernels


@pytest.mark.parametrize(("backend", "metric"), oracles.METRIC_CASES, indirect=["backend"])
def test_every_metric(backend, rng, metric):
    X, options = oracles.rows_for(rng, metric, 250)
    if metric == "precomputed":
        D = X = cdist(X, X)
    else:
        D = pairwise_distances(X, metric=metric, p=3)
    eps = np.quantile(np.sort(D, axis=1)[:, 8], 0.7) * 1.001
    model = DBSCAN(eps, min_samples=9, **options).fit(backend.put(X))
    assert_right(model, D)
    assert_array_equal(backend.get(model.predict(backend.put(X))), model.labels_)


@pytest.mark.parametrize("n_features", [2, 10])
def test_weights_count_as_copies_and_zero_as_a_new_row(backend, rng, n_features):
    X, weights = oracles.clumps(rng, 300, n_features), rng.integers(0, 4, 300)
    D = cdist(X, X)
    eps = np.median(np.sort(D, axis=1)[:, 6]) * 1.001
    for scale in (1, 1 / 8):
        assert_right(DBSCAN(eps, min_samples=9).fit(backend.put(X), sample_weight=weights * scale), D, weights * scale)
    repeated = DBSCAN(eps, min_samples=9).fit(X.repeat(weights, axis=0))
    assert_array_equal(DBSCAN(eps, min_samples=9).fit_predict(X, sample_weight=weights), repeated.predict(X))


@pytest.mark.parametrize("n_features", [2, 10])
def test_weights_are_summed_exactly_in_any_order(backend, n_features):
    """Adding 0.1 ten times in float64 gives less than 1. There are more copies than a leaf of the tree holds."""
    X = np.repeat([[0.0] * n_features, [9] * n_features, [20] * n_features], [10, 9, 100], axis=0)
    weights = np.repeat([0.1, 0.1, 0.01], [10, 9, 100])
    labels = DBSCAN(min_samples=1).fit(backend.put(X), sample_weight=weights).labels_
    assert_array_equal(labels, np.repeat([0, -1, 1], [10, 9, 100]))
    assert DBSCAN(min_samples=10**400).fit(backend.put(X), sample_weight=weights * 1e300).labels_.max() == -1


@pytest.mark.parametrize("n_features", [2, 9])
@pytest.mark.parametrize(("gap", "n_clusters"), [(0.99, 1), (1.01, 2)])
def test_two_dense_clumps_join_only_if_one_pair_is_within_eps(rng, n_features, gap, n_clusters):
    """No row has a row of the other clump among its thousands of nearest."""
    clump = rng.random((2500, n_features)) * 0.01
    X = np.r_[clump, clump + np.eye(n_features)[0] * 5]
    eps = cdist(X[:2500], X[2500:]).min() / gap
    with use_backend(kernels="fused"):
        assert DBSCAN(eps).fit(X).labels_.max() + 1 == n_clusters


@pytest.mark.parametrize(("n_rows", "n_features", "eps"), [(30_000, 2, 0.12), (8000, 5, 1.0), (4000, 20, 5.0)])
def test_cores_and_noise_equal_scikit_learns(rng, n_rows, n_features, eps):
    X = oracles.clumps(rng, n_rows, n_features, 12)
    ours, theirs = DBSCAN(eps, min_samples=8).fit(X), cluster.DBSCAN(eps, min_samples=8).fit(X)
    assert_array_equal(cores := ours.core_sample_indices_, theirs.core_sample_indices_)
    assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    assert_array_equal(ours.labels_ < 0, theirs.labels_ < 0)
    assert ours.labels_.max() > 3
    order = rng.permutation(n_rows)
    assert_same_partition(DBSCAN(eps, min_samples=8).fit_predict(X[order]), ours.labels_[order])


def test_a_border_row_joins_its_nearest_core_row(backend):
    X = np.array([[-1.5], [-1.25], [-1.125], [-1], [0], [0.75], [1.125], [1.25], [1.5]])
    assert DBSCAN(1, min_samples=4).fit(backend.put(X)).labels_.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(("min_samples", "label"), [(1, 0), (2, -1)])
def test_one_row(backend, min_samples, label):
    model = DBSCAN(min_samples=min_samples).fit(backend.put([[1.0, 2.0]]))
    assert model.labels_.tolist() == model.predict([[1, 2]]).tolist() == [label]
    assert model.components_.shape == (label + 1, 2)


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_eps_is_in_the_users_units(backend, rng, scale):
    X = oracles.clumps(rng, 200, 2)
    model = DBSCAN(0.7 * scale).fit(backend.put(X * scale))
    assert_array_equal(model.labels_, oracles.dbscan(cdist(X, X), 0.7, 5)[0])
    assert_array_equal(model.predict(X * scale), model.labels_)


@pytest.mark.parametrize("eps", [0, -1, np.nan, np.inf, "1", None, True])
def test_a_bad_eps_is_refused(eps):
    with pytest.raises(ValueError, match="eps must be a finite number above 0"):
        DBSCAN(eps).fit([[0], [1]])
