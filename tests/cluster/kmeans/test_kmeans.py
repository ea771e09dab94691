import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans as ScikitKMeans
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans
from tests.support import oracles


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 1, 3), (1001, 3, 17), (700, 17, 5), (900, 100, 70), (65, 5, 1)])
def test_lloyd_equals_the_oracle_at_every_step(backend, rng, n, d, k, dtype):
    X = oracles.mixture(rng, n, d, dtype)
    expected = X[:k]
    for n_iter in range(1, 6):
        expected = oracles.lloyd(X, expected, 1)
        model = KMeans(k, init=X[:k], max_iter=n_iter, tol=0, algorithm="lloyd").fit(backend.put(X))
        assert_allclose(model.cluster_centers_, expected, rtol=0, atol=1e-13)
        assert_array_equal(model.labels_, oracles.nearest(X, expected))
        assert model.inertia_ == pytest.approx(oracles.squared_distances(X, expected).min(axis=1).sum(), rel=1e-12)
    assert (model.backend_, model.kernels_) == (backend.library, backend.kernels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [4, 70])
def test_weighted_lloyd_equals_the_oracle(backend, rng, metric, d):
    X, weights = oracles.mixture(rng, 800, d) * rng.uniform(0.5, 2, (800, 1)).astype(np.float32), rng.random(800)
    model = KMeans(14, init=X[:14], max_iter=8, tol=0, metric=metric, algorithm="elkan")
    model.fit(backend.put(X), sample_weight=backend.put(weights))
    expected = oracles.lloyd(X, X[:14], 8, weights, spherical=metric == "cosine")
    distances = 1 - oracles.unit(X) @ expected.T if metric == "cosine" else oracles.squared_distances(X, expected)
    assert_allclose(model.cluster_centers_, expected, rtol=0, atol=1e-13)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1), rel=1e-12)
    assert model.score(backend.put(X), sample_weight=weights) == -model.inertia_
    transformed = backend.get(model.transform(backend.put(X)))
    assert_allclose(transformed, distances if metric == "cosine" else np.sqrt(distances), rtol=2e-7)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_stops_when_scikit_learn_does(backend, rng, tol):
    X = oracles.mixture(rng, 1500, 4, np.float64)
    options = {"init": X[:6], "tol": tol, "n_init": 1}
    assert KMeans(6, **options).fit(backend.put(X)).n_iter_ == ScikitKMeans(6, **options).fit(X).n_iter_


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_mirror_the_input_and_attributes_are_numpy(backend, rng, dtype):
    X = backend.put(oracles.mixture(rng, 90, 3, dtype))
    model = KMeans(4, random_state=0)
    for result in (model.fit_predict(X), model.predict(X), model.transform(X), model.fit_transform(X)):
        assert (type(result), result.device) == (type(X), X.device)
    assert model.transform(X).dtype == X.dtype
    assert type(model.cluster_centers_) is type(model.labels_) is np.ndarray
    assert_array_equal(backend.get(model.fit_predict(X)), model.labels_)


@pytest.mark.parametrize(("d", "k"), [(1, 1), (5, 33), (200, 7)])
def test_transform_is_good_to_float64_at_an_offset(backend, rng, d, k):
    X = rng.normal(size=(131, d)) + 1e9
    model = KMeans(k, random_state=0).fit(backend.put(X))
    expected = np.sqrt(oracles.squared_distances(X, model.cluster_centers_))
    assert_allclose(backend.get(model.transform(backend.put(X))), expected, rtol=1e-14)


def test_ties_go_to_the_lower_index(backend):
    corners = np.array([[2.0, 2], [0, 2], [2, 0], [0, 0]])
    model = KMeans(4, init=corners).fit(corners)
    assert_array_equal(backend.get(model.predict(backend.put([[1.0, 1], [1, 0], [0, 1], [2, 1]]))), [0, 2, 1, 0])


def test_empty_clusters_move_to_the_farthest_distinct_rows(backend):
    X = np.array([[0.0], [0], [0], [1], [1], [1], [50], [50], [-20]])
    model = KMeans(3, init=[[0], [1e6], [2e6]], max_iter=1).fit(backend.put(X))
    assert_allclose(model.cluster_centers_.ravel(), [83 / 9, 50, -20])
    model.set_params(max_iter=300).fit(backend.put(X))
    assert_allclose(model.cluster_centers_.ravel(), [0.5, 50, -20])


def test_an_empty_cluster_never_moves_to_a_row_of_no_weight(backend):
    X = backend.put([[0.0], [1], [5], [1000]])
    model = KMeans(2, init=[[0], [1000]]).fit(X, sample_weight=[1, 1, 1, 0])
    assert_allclose(model.cluster_centers_.ravel(), [0.5, 5])


def test_a_start_far_from_the_data_costs_no_digits(backend, rng):
    X = rng.normal(size=(50, 2))
    assert_allclose(KMeans(1, init=[[1e60, -1e30]], max_iter=1).fit(backend.put(X)).cluster_centers_[0], X.mean(axis=0))


def test_opposite_directions_keep_their_centre(backend):
    model = KMeans(1, init=[[0, 3]], metric="cosine").fit(backend.put([[1.0, 0], [-2, 0]]))
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[0, 1]], 2)


def test_cosine_ignores_each_rows_length(backend, rng):
    X = oracles.mixture(rng, 300, 6, np.float64)
    stretched = X * 10.0 ** rng.integers(-250, 250, (300, 1))
    fits = [KMeans(5, metric="cosine", random_state=0).fit(backend.put(data)) for data in (X, stretched)]
    assert_array_equal(fits[0].labels_, fits[1].labels_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_more_starts_find_a_lower_inertia(backend, rng, init):
    X = backend.put(rng.random((300, 2)))
    one, many = (KMeans(12, init=init, n_init=n_init, random_state=1).fit(X).inertia_ for n_init in (1, 8))
    assert many < one


def test_a_callable_start_runs_once_for_each_of_n_init(rng):
    X, starts = rng.normal(size=(60, 2)), []

    def first_rows(data, n_clusters, random_state):
        starts.append(data[random_state.permutation(len(data))[:n_clusters]])
        return starts[-1]

    model = KMeans(4, init=first_rows, n_init=3, random_state=0).fit(X)
    assert len(starts) == 3
    assert model.inertia_ == pytest.approx(min(KMeans(4, init=start).fit(X).inertia_ for start in starts))


@pytest.mark.parametrize("make", [int, np.int64, np.random.RandomState, np.random.default_rng])
def test_every_kind_of_seed_repeats(rng, make):
    X = rng.random((200, 2))
    first, again, other = (KMeans(9, random_state=make(seed)).fit(X).labels_.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_verbose_counts_the_iterations(rng, capsys):
    X = rng.random((200, 2))
    KMeans(5, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    model = KMeans(5, random_state=0, verbose=1, algorithm="lloyd").fit(X)
    assert f"k-means: {model.n_iter_} iterations" in capsys.readouterr().err


def test_one_cluster_for_each_row(backend, rng):
    X = rng.normal(size=(40, 3))
    model = KMeans(40, random_state=0).fit(backend.put(X))
    assert (model.inertia_, sorted(model.labels_)) == (0, list(range(40)))


def test_all_rows_the_same(backend):
    with pytest.warns(ConvergenceWarning, match="Only 1 of the 3"):
        model = KMeans(3, random_state=0).fit(backend.put(np.zeros((5000, 9))))
    assert (model.inertia_, model.labels_.max()) == (0, 0)


@pytest.mark.parametrize(("name", "k"), [("s1", 15), ("unbalance", 8), ("r15", 15)])
def test_restarts_reach_the_best_known_inertia(public_data, name, k):
    X, y = (np.load(public_data / "labelled" / f"{name}.npz")[key] for key in "Xy")
    from_truth = KMeans(k, init=[X[y == j].mean(axis=0) for j in range(k)]).fit(X)
    assert KMeans(k, n_init=10, random_state=0).fit(X).inertia_ <= 1.001 * from_truth.inertia_


def test_letters_full_of_ties(backend, public_data):
    X = np.load(public_data / "vectors" / "letter.npz")["X"][:6000]
    model = KMeans(26, init=X[:26], max_iter=4, tol=0).fit(backend.put(X))
    assert_array_equal(model.labels_, oracles.nearest(X, oracles.lloyd(X, X[:26], 4)))


def test_different_rows_at_one_distance_all_fill_empty_clusters(backend):
    start = np.concatenate([np.zeros((1, 64)), np.full((39, 64), 99)])
    assert len(set(KMeans(40, init=start, max_iter=1).fit(backend.put(np.eye(64))).labels_)) == 40


@pytest.mark.parametrize(("n", "n_directions", "k"), [(200, 1, 3), (600, 3, 30), (6000, 3, 5)])
def test_fewer_directions_than_clusters(backend, rng, n, n_directions, k):
    X = rng.normal(size=(n_directions, 3))[np.arange(n) % n_directions] * np.arange(1, n + 1)[:, None]
    with pytest.warns(ConvergenceWarning, match=f"Only {n_directions} of the {k}.*too few distinct"):
        assert KMeans(k, metric="cosine", random_state=0).fit(backend.put(X)).n_iter_ <= 3


def test_centres_set_by_hand_are_used_and_their_width_checked(backend):
    model = KMeans(2)
    model.cluster_centers_ = np.array([[0, 0], [9, 9]])
    assert backend.get(model.predict(backend.put([[8.0, 8]]))).tolist() == [1]
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(backend.put([[8.0]]))
