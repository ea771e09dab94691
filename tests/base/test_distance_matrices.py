import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import ClusterWarning

import gpuclust
from gpuclust import KMedoids, KNeighborsClassifier, metrics, sweep_k, sweep_neighbors

LABELS = np.arange(30) % 2
POINTS = np.random.default_rng(0).normal(size=(30, 5)) + 4 * LABELS[:, None] - 2
UNIT = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
EXACT = ((UNIT[:, None] - UNIT) ** 2).sum(axis=2) / 2
CLUSTERERS = [
    "KMeans",
    "MiniBatchKMeans",
    "GaussianMixture",
    "KMedoids",
    "AgglomerativeClustering",
    "DivisiveClustering",
]
SCORES = ["silhouette_score", "silhouette_samples", "calinski_harabasz_score", "davies_bouldin_score"]
ON_COORDINATES = {
    **{name: lambda X, name=name: getattr(gpuclust, name)(2).fit(X) for name in CLUSTERERS},
    **{name: lambda X, name=name: getattr(metrics, name)(X, LABELS) for name in SCORES},
    "sweep_k": lambda X: sweep_k(X, [2, 3], random_state=0),
    "dask": lambda X: metrics.calinski_harabasz_score(da.from_array(X, chunks=20), LABELS),
}
GIVEN = {"metric": "precomputed"}
ON_DISTANCES = {
    "pairwise": lambda D: metrics.pairwise_distances(D, **GIVEN),
    "silhouette": lambda D: metrics.silhouette_samples(D, LABELS, **GIVEN) + 1,
    "neighbours": lambda D: KNeighborsClassifier(**GIVEN).fit(D, LABELS).kneighbors(D)[0],
    "medoids": lambda D: KMedoids(2, **GIVEN).fit(D).transform(D),
    "agnes": lambda D: gpuclust.AgglomerativeClustering(linkage="single", **GIVEN).fit(D).distances_,
    "diana": lambda D: gpuclust.DivisiveClustering(**GIVEN).fit(D).distances_,
    "sweep_k": lambda D: sweep_k(D, [2], method="kmedoids", random_state=0, **GIVEN).scores["inertia"],
    "sweep_neighbors": lambda D: sweep_neighbors(D, LABELS, [1, 3], cv=2, **GIVEN).accuracy,
}


@pytest.mark.parametrize("name", ON_COORDINATES)
def test_distances_taken_as_coordinates_warn_once_at_the_callers_line(name):
    with pytest.warns(ClusterWarning, match='metric="precomputed"') as caught:
        ON_COORDINATES[name](1 - UNIT @ UNIT.T)
    assert [each.filename for each in caught if each.category is ClusterWarning] == [__file__]


@pytest.mark.parametrize("X", [np.zeros((30, 30)), np.eye(30), np.triu(EXACT), -EXACT, UNIT @ UNIT.T, EXACT[:, 1:]])
def test_other_data_does_not_warn(backend, X, recwarn):
    metrics.calinski_harabasz_score(backend.put(X), LABELS)
    assert not recwarn


@pytest.mark.parametrize(("dtype", "error"), [("f8", -4e-16), ("f4", -3e-7)])
@pytest.mark.parametrize("name", ON_DISTANCES)
def test_negative_rounding_is_accepted_and_never_returned(name, dtype, error, recwarn):
    rounded = (EXACT + error * np.eye(30)).astype(dtype)
    found = ON_DISTANCES[name](rounded)
    assert_allclose(found, ON_DISTANCES[name](EXACT), atol=1e-5)
    assert found.min() >= 0
    assert rounded[0, 0] < 0
    assert not recwarn


def test_a_real_negative_distance_is_refused(backend):
    distances = EXACT - 1e-16 * np.eye(30)
    distances[3, 4] = -1e-3
    with pytest.raises(ValueError, match="row 3, column 4"):
        metrics.pairwise_distances(backend.put(distances), **GIVEN)
