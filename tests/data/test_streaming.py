"""Streamed and Dask data against the same data in memory, for everything in the capability table."""

import inspect
import pickle
import sys

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import KMeans, KMedoids, NearestNeighbors, metrics, sweep_k, use_backend
from gpuclust._backend.arrays import is_lazy, to_host
from gpuclust._data import stores
from tests.conftest import ROUTES
from tests.support import oracles
from tests.support.estimators import CAPABILITIES
from tests.support.processes import ROOT, run_code

HOST_AND_GPU = [route for route in ROUTES if route.library != "array_api_strict"]
X, Y = oracles.blobs(np.random.default_rng(0), 9 * np.eye(3) + 20, 40)
X = X.round(1)
PUBLIC = {name: getattr(gpuclust, name) for name in gpuclust.__all__}
BUDGET = 9000  # bytes: about a dozen rows to a block


def _on_disk(kind, X, folder):
    if kind == "memmap":
        np.save(folder / "X.npy", X)
        return np.load(folder / "X.npy", mmap_mode="r")
    if kind == "hdf5":
        return h5py.File(folder / "X.h5", "w").create_dataset("X", data=X)
    return zarr.create_array(str(folder / "X.zarr"), data=X, chunks=(50, 2))


def _chunked(kind, X):
    if kind == "ragged":
        return da.from_array(X, chunks=((30, 0, 1, len(X) - 31), -1))
    if kind == "split columns":
        return da.from_array(X, chunks=(50, 2))
    padded = da.from_array(np.r_[X, np.zeros((45, X.shape[1]), X.dtype)], chunks=(40, 2))
    return padded[da.arange(len(padded), chunks=40) < len(X)]


@pytest.fixture(params=["memmap", "hdf5", "zarr", "ragged", "split columns", "unknown sizes"])
def spread(request, tmp_path):
    kind = request.param
    return lambda X: _on_disk(kind, X, tmp_path) if kind in ("memmap", "hdf5", "zarr") else _chunked(kind, X)


@pytest.fixture(params=["memmap", "ragged"])
def either(request, tmp_path):
    return lambda X: _on_disk("memmap", X, tmp_path) if request.param == "memmap" else _chunked("ragged", X)


def outcome(name, rows):
    """Everything that `name` gives for these rows."""
    if name == "sweep_k":
        found = [sweep_k(rows, range(2, 5), method=method, random_state=0) for method in ("kmeans", "gmm")]
        return [figure for one in found for figure in (one.best_k, one.model().predict(rows), one.to_frame().loc[3])]
    if name == "sweep_neighbors":
        return [gpuclust.sweep_neighbors(rows, Y).accuracy]
    if name[0].islower():
        return [getattr(metrics, name)(rows, *([] if name == "pairwise_distances" else [Y]))]
    model = getattr(gpuclust, name)()
    wanted = {"n_clusters": 3, "n_components": 3, "random_state": 0}
    model.set_params(**{key: value for key, value in wanted.items() if key in model.get_params()}).fit(rows, Y)
    found = [value for key, value in vars(model).items() if key in ("labels_", "inertia_", "means_", "scale_")]
    for method in ("predict", "predict_proba", "transform", "score_samples", "kneighbors"):
        found += [getattr(model, method)(rows)] if hasattr(model, method) else []
    return found + ([model.score(rows, Y)] if hasattr(model, "score") else [])


@pytest.mark.parametrize("name", CAPABILITIES)
def test_the_table_is_true(either, name):
    rows = either(X)
    with use_backend(memory=BUDGET):
        if not CAPABILITIES[name].streams:
            with pytest.raises(ValueError, match=f"{name} needs all the rows at once"):
                outcome(name, rows)
            return
        found = outcome(name, rows)
    for ours, expected in zip(found, outcome(name, X), strict=True):
        assert_allclose(ours, expected, rtol=1e-7, atol=1e-9)


def test_the_docs_show_the_table():
    functions = {name: member for name, member in PUBLIC.items() if inspect.isfunction(member)}
    assert {name for name, member in functions.items() if "X" in inspect.signature(member).parameters} <= {
        *CAPABILITIES
    }
    said = {True: "yes", False: "no"}
    rows = {
        " | ".join(["", f"`{name}`", "yes | yes", said[streams], said[streams], said[sparse], downloads, note, ""])
        .replace("  ", " ")
        .strip()
        for name, (streams, note, downloads, sparse) in CAPABILITIES.items()
    }
    lines = (ROOT / "docs" / "scale.md").read_text(encoding="utf-8").splitlines()
    assert rows == {line for line in lines if "` | yes | yes |" in line}


@pytest.mark.parametrize(("n", "method"), [(120, "pam"), (1100, "fasterpam")])
def test_the_method_of_k_medoids_depends_on_the_shape_alone(either, rng, n, method):
    rows, weights, k = rng.normal(size=(n, 2)), rng.integers(1, 3, n), n // 9
    expected = KMedoids(k, random_state=0).fit(rows, sample_weight=weights)
    with use_backend(memory=BUDGET):
        found = KMedoids(k, random_state=0).fit(either(rows), sample_weight=weights)
    assert found.method_ == expected.method_ == method
    assert_array_equal(found.medoid_indices_, expected.medoid_indices_)
    assert_array_equal(found.labels_, expected.labels_)


@pytest.mark.parametrize("n_components", [None, 2, "elbow"])
def test_wide_pca_does_not_depend_on_where_the_rows_are(either, rng, n_components):
    rows = rng.normal(size=(40, 300))
    expected = gpuclust.PCA(n_components).fit(rows)
    with use_backend(memory=BUDGET):
        found = gpuclust.PCA(n_components).fit(either(rows))
    assert_allclose(found.components_, expected.components_, atol=1e-10)
    assert_allclose(found.spectrum_, expected.spectrum_, atol=1e-14)


@pytest.mark.parametrize("dtype", ["u1", ">f4", "f2", "i8"])
def test_every_container_and_dtype(spread, dtype):
    clean, rows = X.astype(dtype), spread(X.astype(dtype))
    with use_backend(memory=BUDGET):
        model = KMeans(3, init=X[::40]).fit(rows)
        distances = model.transform(rows)
    assert is_lazy(model.labels_) == is_lazy(distances) == is_lazy(rows)
    assert_allclose(model.cluster_centers_, KMeans(3, init=X[::40]).fit(clean).cluster_centers_, rtol=1e-13)
    assert_array_equal(model.labels_, Y)
    assert_array_equal(distances, model.transform(clean), strict=True)


@pytest.mark.parametrize("memory", [1, 2500, 10**5])
@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"algorithm": "lloyd"}, {"init": "random", "n_init": 2}], ids=str
)
@pytest.mark.parametrize("backend", HOST_AND_GPU, indirect=True, ids=str)
def test_any_block_size_gives_the_fit_in_memory(backend, rng, memory, options):
    n = 60 if memory == 1 else 600 if memory == 2500 else 9000
    rows, weights = oracles.blobs(rng, 9 * np.eye(3), n // 3)[0], rng.integers(0, 3, n)
    expected = KMeans(3, random_state=0, **options).fit(rows, sample_weight=weights)
    with use_backend(backend.library, memory=memory):
        found = KMeans(3, random_state=0, **options).fit(rows, sample_weight=weights)
    assert oracles.same_partition(found.labels_, expected.labels_)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_hard_cases_of_lloyd(either, unit):
    rows = np.r_[np.tile([[1.0], [2], [3]], (12, 1)), [[1e19]]] * unit
    with use_backend(memory=400):
        model = KMeans(3, init=np.array([[0], [3e19], [-1e20]]) * unit).fit(either(rows))
    assert_allclose(model.cluster_centers_, KMeans(3, init=model.init).fit(rows).cluster_centers_)


def test_nan_in_a_late_block_is_named_by_its_global_row(spread):
    bad = X.copy()
    bad[[101, 119], 2] = np.nan
    rows = spread(bad)
    with use_backend(memory=BUDGET):
        for call in (KMeans(2).fit, lambda rows: to_host(KMeans(2).fit(X).predict(rows))):
            with pytest.raises(ValueError, match="NaN at row 101, column 2"):
                call(rows)


def test_training_rows_are_referred_to_and_not_copied(either):
    rows, expected = either(X), NearestNeighbors().fit(X)
    with use_backend(memory=BUDGET):
        model = NearestNeighbors().fit(rows)
    assert not model._index.held
    assert_array_equal(model.kneighbors()[1], expected.kneighbors()[1])
    assert (model.radius_neighbors_graph(X[:9]) != expected.radius_neighbors_graph(X[:9])).nnz == 0


def test_what_cannot_stream_says_so(either):
    calls = {
        'method="pam"': KMedoids(method="pam").fit,
        'method="diana"': lambda rows: sweep_k(rows, method="diana"),
        'metric="gower"': NearestNeighbors(metric="gower").fit,
        "callable init": KMeans(2, init=lambda *args, **options: X[:2]).fit,
    }
    for message, call in calls.items():
        with use_backend(memory=BUDGET), pytest.raises(ValueError, match=message):
            call(either(X))


def test_a_lazy_result_is_computed_late_and_outlives_a_refit():
    seen = []
    rows = da.from_array(X, chunks=50).map_blocks(lambda chunk: seen.append(1) or chunk, meta=X[:0])
    model = KMeans(3, init=X[::40]).fit(X)
    labels = model.predict(rows)
    assert not seen
    model.set_params(init=X[::-40]).fit(X)
    assert_array_equal(labels, Y)


def test_a_model_fitted_on_dask_pickles():
    assert_array_equal(pickle.loads(pickle.dumps(KMeans(3, init=X[::40]).fit(da.from_array(X, chunks=50)))).labels_, Y)


@pytest.mark.slow
def test_a_streamed_sweep_advances_every_k_in_a_few_reads(rng, monkeypatch):
    reads, reduce = [], stores.SlicedStore.reduce
    monkeypatch.setattr(stores.SlicedStore, "reduce", lambda self, *args: reads.append(1) or reduce(self, *args))
    with use_backend(memory=2**20):
        assert (
            sweep_k(oracles.blobs(rng, 9 * np.eye(4), 10_000)[0], range(2, 31), silhouette=50, random_state=0).best_k
            == 4
        )
    assert 5 < len(reads) < 25


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit leaves out mapped files only on Linux")
def test_streaming_switches_on_under_a_limit_on_memory(tmp_path):
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**28,) * 2)
        import numpy as np
        from gpuclust import KMeans, use_backend
        X = np.lib.format.open_memmap({str(tmp_path / "X.npy")!r}, "w+", np.uint8, (2**22, 64))
        X[2**20 :, 0] = 200
        with use_backend(threads=2):
            print(np.bincount(KMeans(2, random_state=0).fit(X).labels_).min())
        """
    assert run_code(code, OPENBLAS_NUM_THREADS="1") == f"{2**20}\n"
