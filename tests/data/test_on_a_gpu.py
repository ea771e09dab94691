"""The default k-means search and other whole fits on CuPy: held on the device, streamed to it, and in Dask's chunks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import PCA, GaussianMixture, KMeans, MiniBatchKMeans, NearestNeighbors, StandardScaler, use_backend
from tests.conftest import CUPY_ROUTES
from tests.support import emulator, oracles

on_cupy = pytest.mark.parametrize("backend", CUPY_ROUTES[:1], indirect=True, ids=str)
MODELS = {
    "kmeans": lambda: KMeans(6, random_state=0),
    "minibatch": lambda: MiniBatchKMeans(6, random_state=0),
    "mixture": lambda: GaussianMixture(3, random_state=0),
    "pca": lambda: PCA(2),
    "scaler": StandardScaler,
    "neighbors": NearestNeighbors,
}


@pytest.fixture(params=["held", "streamed", "dask"])
def place(request, backend):
    """Give a function that puts rows in place, with the settings under which they stay there."""

    def put(X):
        if request.param == "dask":
            dask_array = pytest.importorskip("dask.array")
            return dask_array.from_array(backend.put(X), ((len(X) // 3, 0, len(X) - len(X) // 3), -1), name=False), None
        return (backend.put(X), None) if request.param == "held" else (X, 2 * X.nbytes)

    return put


def answer(model, rows):
    if hasattr(model, "kneighbors"):
        return model.kneighbors(rows[:50], return_distance=False)
    return model.predict(rows) if hasattr(model, "predict") else model.transform(rows)


def check_against_the_cpu(backend, place, make, X):
    with use_backend("numpy", kernels="portable"):
        expected = make().fit(X)
        wanted = answer(expected, X)
    rows, memory = place(X)
    with use_backend("cupy", memory=memory):
        model = make().fit(rows)
        found = answer(model, rows)
    assert type(getattr(found, "_meta", found)) is type(getattr(rows, "_meta", rows))
    assert model.backend_ == "cupy"
    assert_allclose(backend.get(found), wanted, rtol=1e-9, atol=1e-9)
    if hasattr(model, "inertia_"):
        assert_array_equal(backend.get(model.labels_), expected.labels_)
        assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-10)
    return model


@on_cupy
@pytest.mark.parametrize("name", MODELS)
def test_portable_fits_equal_the_cpus(backend, place, rng, name):
    check_against_the_cpu(backend, place, MODELS[name], oracles.blobs(rng, 9 * np.eye(6), 1500)[0])


@pytest.mark.triton_only
def test_the_default_search_on_kernels_equals_the_cpus(backend, place, rng):
    X = oracles.blobs(rng, 9 * np.eye(5), 18)[0]
    assert check_against_the_cpu(backend, place, lambda: KMeans(5, random_state=0), X).kernels_ == "fused"


@pytest.mark.emulator_only
def test_streamed_rows_go_up_once_in_an_iteration_and_never_come_down(backend, rng):
    X, totals = rng.normal(size=(4000, 64)), []
    for n_iter in 2, 3:
        with emulator.counting(interpret=False) as counts, use_backend("cupy", memory=X.nbytes):
            assert KMeans(4, init=X[:4], max_iter=n_iter, tol=0, algorithm="lloyd").fit(X).n_iter_ == n_iter
        assert max(counts.uploads) <= X.nbytes / 8
        assert counts.bytes_down < X.nbytes / 20
        totals.append(counts.bytes_up)
    assert totals[1] - totals[0] == pytest.approx(X.nbytes, rel=0.05)
