"""Other libraries' arrays and frames."""

from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import PCA, KMeans, KMedoids, KNeighborsClassifier, MinMaxScaler, StandardScaler
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.validation import as_matrix
from gpuclust.metrics import pairwise_distances
from tests.support import oracles


class Shared:
    """The least that a library must offer: DLPack, and a namespace that takes it back."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self, api_version=None):
        return _NAMESPACE


_NAMESPACE = ModuleType("shared")
_NAMESPACE.from_dlpack = Shared


@pytest.fixture(params=["any library", "torch"])
def wrap(request):
    return Shared if request.param == "any library" else pytest.importorskip("torch").from_numpy


def test_they_are_read_in_place_and_results_come_back_in_kind(wrap, rng):
    X, y = oracles.blobs(rng, 9 * np.eye(3), 20, dtype=np.float32)
    rows = wrap(X)
    assert np.shares_memory(as_matrix(rows, resolve_backend(None, rows)).values, X)
    model = KMeans(3, init=wrap(X[::20].copy())).fit(rows, sample_weight=wrap(np.ones(60)))
    neighbors = KNeighborsClassifier().fit(rows, wrap(y))
    results = [model.predict(rows), neighbors.predict(rows), PCA().fit_transform(rows), pairwise_distances(rows)]
    for found, expected in zip(results, [y, y, PCA().fit_transform(X), pairwise_distances(X)], strict=True):
        assert type(found) is type(rows)
        assert_array_equal(np.from_dlpack(found), expected)
    assert type(model.cluster_centers_) is np.ndarray
    queries, X[:] = X.copy(), 0
    assert_array_equal(neighbors.predict(queries), y)


def test_tensors_in_a_graph_or_in_bfloat16():
    torch = pytest.importorskip("torch")
    rows = torch.tensor([[0.0], [1], [10], [11]], dtype=torch.bfloat16, requires_grad=True)
    assert KMeans(2, init=[[0], [9]]).fit(rows).cluster_centers_.ravel().tolist() == [0.5, 10.5]


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    ("model", "names"),
    [
        (StandardScaler(), ["a", "b"]),
        (MinMaxScaler(), ["a", "b"]),
        (PCA(1), ["pca0"]),
        (KMeans(2, random_state=0), ["kmeans0", "kmeans1"]),
        (KMedoids(1), ["kmedoids0"]),
    ],
)
def test_frames_keep_their_names(library, model, names):
    frame = library.DataFrame({"a": [0, 1, 10, 12], "b": [0.5, 0.25, 3, 4]})
    found = model.set_output(transform=library.__name__).fit_transform(frame)
    assert (type(found), list(found.columns), model.feature_names_in_.tolist()) == (
        library.DataFrame,
        names,
        ["a", "b"],
    )
    assert_allclose(found.to_numpy(), model.set_output(transform="default").transform(frame))
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[["b", "a"]])


def test_gower_on_a_polars_frame():
    frame = pl.DataFrame({"size": [0, 4, None], "kind": ["p", "q", "p"]})
    assert_allclose(pairwise_distances(frame, metric="gower")[0], [0, 1, 0])
