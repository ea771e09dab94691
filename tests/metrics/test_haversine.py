"""The haversine metric, wherever a metric is taken."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    AgglomerativeClustering,
    DivisiveClustering,
    KMedoids,
    KNeighborsClassifier,
    NearestNeighbors,
    load,
    pairwise_distances,
    save,
    silhouette_samples,
    sweep_k,
    sweep_neighbors,
)


@pytest.fixture
def places(rng):
    """Three groups: across the date line, near a pole, and at the origin."""
    X = np.repeat([[0.3, np.pi], [1.2, 1], [0, 0]], 40, axis=0) + rng.normal(size=(120, 2)) * 0.05
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    return X


def test_distances(backend, places):
    X = np.r_[places, [[np.pi / 2, 0], [-np.pi / 2, 2], [0.3, 0], [-0.3, np.pi]]]
    found = backend.get(pairwise_distances(backend.put(X), metric="haversine"))
    assert_allclose(found[:120], haversine_distances(X)[:120], rtol=1e-12)
    assert_allclose(found[[120, 122], [121, 123]], np.pi, rtol=1e-7)
    millimetre = 1e-6 / 6371
    assert_allclose(pairwise_distances([[0.9, 2]], [[0.9 + millimetre, 2]], "haversine"), millimetre, rtol=1e-5)
    assert pairwise_distances(X.astype("f4"), metric="haversine").dtype == np.float32


def test_neighbours_and_a_radius_that_includes_its_edge(backend, places):
    D, model = haversine_distances(places), NearestNeighbors(metric="haversine").fit(backend.put(places))
    distances, rows = map(backend.get, model.kneighbors(backend.put(places)))
    assert_array_equal(rows, D.argsort(axis=1)[:, :5])
    assert_allclose(distances, np.sort(D, axis=1)[:, :5], rtol=1e-12)
    for row in range(5):
        within = model.radius_neighbors(backend.put(places[row : row + 1]), distances[row, 2], return_distance=False)
        assert_array_equal(backend.get(within[0]), rows[row, :3])


def test_each_airports_nearest_neighbour_equals_scikit_learns(public_data):
    X = np.radians(pd.read_csv(public_data / "tables" / "us_airports.csv")[["latitude", "longitude"]].to_numpy())
    ours, theirs = (
        kind(n_neighbors=1, metric="haversine").fit(X).kneighbors()
        for kind in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    assert_array_equal(ours[1], theirs[1])
    assert_allclose(ours[0], theirs[0], rtol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        AgglomerativeClustering(3, linkage="average"),
        AgglomerativeClustering(3, linkage="single"),
        DivisiveClustering(3),
        KMedoids(3),
        KMedoids(3, method="clara", sample_size=50, random_state=0),
        DBSCAN(0.2),
        HDBSCAN(15),
    ],
    ids=repr,
)
def test_clusterers_agree_with_precomputed_distances(backend, places, model):
    expected = model.set_params(metric="precomputed").fit(haversine_distances(places))
    expected = {name: getattr(expected, name) for name in ("labels_", "linkage_", "inertia_") if hasattr(model, name)}
    model.set_params(metric="haversine").fit(backend.put(places))
    assert_array_equal(model.labels_, np.arange(3).repeat(40))
    for name, value in expected.items():
        assert_allclose(getattr(model, name), value, rtol=1e-11)


def test_centres_are_places(places, tmp_path):
    save(KMedoids(3, metric="haversine").fit(places), tmp_path / "model")
    model = load(tmp_path / "model")
    assert_array_equal(model.cluster_centers_, places[model.medoid_indices_])
    assert_allclose(model.transform(places), haversine_distances(places, model.cluster_centers_), rtol=1e-11)
    centroids = HDBSCAN(15, metric="haversine", store_centers="centroid").fit(places).centroids_
    assert haversine_distances(centroids, [[0.3, np.pi], [1.2, 1], [0, 0]]).diagonal().max() < 0.03


def test_silhouettes(backend, places):
    labels = np.arange(120) // 50
    found = silhouette_samples(backend.put(places), labels, metric="haversine")
    assert_allclose(backend.get(found), silhouette_samples(haversine_distances(places), labels, metric="precomputed"))


@pytest.mark.parametrize("method", ["agnes", "diana", "kmedoids"])
def test_sweeps(places, method):
    assert sweep_k(places, range(1, 7), method=method, metric="haversine", random_state=0).best_k == 3
    assert sweep_neighbors(places, np.arange(120) // 40, [1, 5], metric="haversine").best_accuracy == 1


def test_wrong_units_and_shapes_are_refused(backend, places):
    model = KNeighborsClassifier(metric="haversine").fit(places, np.arange(120) // 40)
    with pytest.raises(ValueError, match=r"takes radians, but row 1 of X has the latitude 48\.85.*np\.radians"):
        model.predict(backend.put([[0, 0], [48.85, 2.35]]))
    with pytest.raises(ValueError, match="row 0 of X has the longitude -78"):
        HDBSCAN(metric="haversine").fit(backend.put([[-0.2, -78.5]] * 9))
    with pytest.raises(ValueError, match="two columns, latitude and longitude, but X has 3"):
        pairwise_distances(backend.put(np.eye(3)), metric="haversine")
    with pytest.raises(ValueError, match=r"eps is an angle in radians.*Divide kilometres"):
        DBSCAN(50, metric="haversine").fit(places)
    with pytest.raises(ValueError, match="needs Euclidean coordinates"):
        AgglomerativeClustering(metric="haversine").fit(places)
