"""What crosses between the host and a GPU, and what does not."""

import inspect
import pickle
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import AgglomerativeClustering, KMeans, KMedoids, NearestNeighbors, load, save, use_backend
from gpuclust._backend import transfer
from gpuclust._backend.selection import resolve_backend
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.pairs import Pairs
from tests.conftest import CUPY_ROUTES, ROUTES
from tests.support import emulator, oracles
from tests.support.blocks import block_of
from tests.support.estimators import CAPABILITIES, ESTIMATOR_NAMES

on_any_device = pytest.mark.parametrize("backend", ROUTES[2:4], indirect=True, ids=str)
on_cupy = pytest.mark.parametrize("backend", CUPY_ROUTES[:1], indirect=True, ids=str)

N_ROWS, NARROW, WIDE = 900, 3, 64
SETTINGS = {"n_clusters": 3, "n_components": 2, "n_estimators": 2, "random_state": 0}
METHODS = "predict", "predict_proba", "transform", "score_samples", "kneighbors", "radius_neighbors"
VARIANTS = {
    "algorithm": ["lloyd", "kd_tree"],
    "covariance_type": ["diag"],
    "linkage": ["single", "complete", "average", "weighted", "centroid", "median"],
    "method": ["fasterpam", "clara", "gmm", "kmedoids", "agnes", "diana"],
    "metric": ["cosine", "manhattan"],
}
"""Each of these is tried in turn on whatever takes it."""


def use_in_every_way(name, options, X, y):
    """Call a function, or fit an estimator and call each of its methods that answers for rows."""
    member = getattr(gpuclust, name)
    parameters = inspect.signature(member).parameters
    options = {key: value for key, value in SETTINGS.items() if key in parameters} | options
    if name not in ESTIMATOR_NAMES:
        extras = {"y": y, "labels": y, "k_values": [2, 3], "ks": [2, 3]}
        member(X, **{key: value for key, value in extras.items() if key in parameters}, **options)
        return
    model = member(**options).fit(X, y)
    for method in METHODS:
        if hasattr(model, method):
            getattr(model, method)(X)
    if hasattr(model, "kneighbors"):
        model.kneighbors()
    if hasattr(model, "score"):
        model.score(X, y)


@contextmanager
def downloads():
    from tests.support.emulator import runtime

    copies = []
    runtime.download_watchers.append(lambda data: copies.append(data.copy()))
    try:
        with emulator.counting(interpret=False):
            yield copies
    finally:
        runtime.download_watchers.pop()


def moves_to_the_host(name, options, n_features, put):
    """Say whether most of X's values come down, at any power of two, or for wide rows as many bytes as X has."""
    X, y = oracles.blobs(np.random.default_rng(0), 9 * np.eye(3, n_features), N_ROWS // 3)
    on_device = put(X), put(y)
    with downloads() as copies:
        use_in_every_way(name, options, *on_device)
    values = np.concatenate([data.view("f8") for data in copies if len(data) % 8 == 0] or [[]])
    with np.errstate(invalid="ignore"):
        share = np.isin(np.frexp(X)[0], np.frexp(values)[0]).mean()
    return share > 0.5 or (n_features == WIDE and sum(map(len, copies)) >= X.nbytes)


@pytest.mark.emulator_only
@pytest.mark.parametrize("name", CAPABILITIES)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_only_what_the_table_names_comes_down(backend, name):
    """An entry covers a call if it says "always", quotes one of the call's choices, or speaks of few columns."""
    entry, parameters = CAPABILITIES[name].downloads, inspect.signature(getattr(gpuclust, name)).parameters
    defaults = {key: parameters[key].default for key in VARIANTS if key in parameters}
    moved = []
    for options in [{}, *({key: value} for key in defaults for value in VARIANTS[key])]:
        for n_features in [NARROW] if "metric" in options else [NARROW, WIDE]:  # Other metrics are slow to emulate.
            try:
                moves = moves_to_the_host(name, options, n_features, backend.put)
            except ValueError as error:
                if options and any(key in str(error) for key in options):
                    continue  # It does not take this choice.
                raise
            is_quoted = any(f'"{choice}"' in entry for choice in (defaults | options).values())
            is_named = "always" in entry or is_quoted or (n_features == NARROW and "columns" in entry)
            assert is_named or not moves, f"{options} on {n_features} columns; declare it in @supports(downloads=...)"
            moved.append(moves)
    assert any(moved) == bool(entry)


@pytest.mark.emulator_only
@pytest.mark.parametrize("metric", ["hamming", "mismatch", "gower"])
def test_categories_are_coded_on_the_host_as_the_table_says(backend, metric):
    assert moves_to_the_host("pairwise_distances", {"metric": metric}, NARROW, backend.put)


@on_any_device
@pytest.mark.parametrize("name", ["NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor"])
def test_a_call_without_rows_follows_the_training_rows(backend, rng, name):
    X, y = rng.normal(size=(60, 4)), np.arange(60) % 3
    on_device = backend.put(X.copy())
    model, expected = (getattr(gpuclust, name)().fit(rows, y) for rows in (on_device, X))
    on_device[...] = 0  # The model has a copy of its own.
    for method in "kneighbors", "predict", "predict_proba":
        if hasattr(model, method):
            found, wanted = (getattr(each, method)(None) for each in (model, expected))
            for ours, theirs in zip(found, wanted, strict=True) if method == "kneighbors" else [(found, wanted)]:
                assert ours.device == on_device.device
                assert_allclose(backend.get(ours), theirs, rtol=1e-12)
    assert_array_equal(model.kneighbors(X)[1], expected.kneighbors(X)[1])


@on_any_device
def test_rows_that_were_kept_on_a_device_are_saved_from_the_host(backend, rng, tmp_path):
    X = rng.normal(size=(60, 4)).astype("f4")
    model = NearestNeighbors().fit(backend.put(X))
    save(model, tmp_path / "model")
    assert not any(module in pickle.dumps(model) for module in (b"cupy._core", b"array_api_strict._"))
    for restored in pickle.loads(pickle.dumps(model)), load(tmp_path / "model"):
        assert type(restored.kneighbors()[1]) is np.ndarray
        assert_array_equal(restored.kneighbors()[1], backend.get(model.kneighbors()[1]))


@pytest.mark.emulator_only
def test_host_rows_go_up_once_and_are_searched_there(backend, rng):
    X = rng.normal(size=(500, 64))
    with emulator.counting(interpret=False) as fit, use_backend("cupy"):
        model = NearestNeighbors().fit(X)
    with emulator.counting(interpret=False) as search:
        rows = model.kneighbors(return_distance=False)
    assert X.nbytes <= fit.bytes_up + search.bytes_up < 1.1 * X.nbytes
    assert rows.nbytes <= fit.bytes_down + search.bytes_down < 1.1 * rows.nbytes
    assert_array_equal(rows, NearestNeighbors(backend="numpy").fit(X).kneighbors()[1])


@pytest.mark.emulator_only
@pytest.mark.parametrize("n_features", [32, 64])
def test_wards_products_run_on_the_device(backend, rng, n_features):
    X = rng.normal(size=(1100, n_features))
    with emulator.counting(interpret=False) as counts:
        model = AgglomerativeClustering().fit(backend.put(X))
    assert counts.by_name["gemmEx"] > 10
    assert counts.bytes_down < X.nbytes / 2
    with use_backend(kernels="portable"):
        assert_allclose(model.linkage_, AgglomerativeClustering().fit(X).linkage_, rtol=1e-12)


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(transfer, "_DIRECT_BYTES", 1000)
    monkeypatch.setattr(transfer, "_BUFFER_BYTES", 4000)


@on_cupy
@pytest.mark.parametrize("shape", [(3, 2), (1001,), (1000, 4), (334, 3), (3, 2000), (7, 5, 90)])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda X: X[::-1], lambda X: X.astype(">i2")])
def test_copies_in_parts_are_whole(backend, small_buffers, rng, shape, form):
    array = form(rng.integers(0, 1000, shape).astype("f4"))
    uploaded = transfer.upload(array, "f4")
    assert_array_equal(uploaded.get(), array)
    assert_array_equal(transfer.download(uploaded), array)
    assert_array_equal(transfer.download(uploaded.T), array.T)


@pytest.mark.emulator_only
@pytest.mark.parametrize(("single", "itemsize"), [(True, 4), (False, 8)])
def test_a_matrix_comes_down_in_its_own_dtype_through_bounded_pinned_buffers(
    backend, small_buffers, rng, single, itemsize
):
    X = rng.normal(size=(100, 9))
    with emulator.counting(interpret=False) as counts:
        matrix = Pairs(block_of(X, resolve_backend("cupy", None).asarray), metric_named("euclidean")).matrix("", single)
    assert_allclose(matrix, np.linalg.norm(X[:, None] - X, axis=2), rtol=1e-6)
    assert matrix.itemsize == itemsize
    assert counts.bytes_down - counts.pageable_bytes_down == matrix.nbytes
    assert counts.pageable_bytes_down <= 1000
    assert max(counts.downloads + counts.uploads) <= 4000


@on_cupy
def test_auto_leaves_only_small_host_data_on_the_cpu(backend):
    def choice(X, kept=None):
        return resolve_backend("auto", X, kept).name

    small, tall, wide = (np.broadcast_to(1.0, shape) for shape in [(2**14, 64), (2**14 + 1, 1), (2**10, 2**10 + 1)])
    assert [choice(small), choice([[1.0]]), choice(small, small), choice(None, small)] == ["numpy"] * 4
    assert [choice(tall), choice(wide), choice(small, tall), choice(backend.put([[1.0]]))] == ["cupy"] * 4
    assert KMeans(2, backend="auto").fit(np.eye(3)).backend_ == "numpy"
    assert KMedoids(2, backend="auto").fit(backend.put(np.eye(3, 2))).backend_ == "cupy"


@pytest.mark.emulator_only
def test_auto_takes_a_few_queries_to_the_rows_on_the_device(backend, rng):
    X = rng.normal(size=(2**14 + 1, 8))
    with emulator.counting(interpret=False) as counts:
        assert NearestNeighbors(backend="auto").fit(X).kneighbors(X[5:7], 1)[1].tolist() == [[5], [6]]
    assert counts.bytes_up >= X.nbytes > 100 * counts.bytes_down
