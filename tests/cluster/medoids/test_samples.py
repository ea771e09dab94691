"""The samples of CLARA and of the sweep depend on the data and the seed, and not on how the data is held."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from benchmarks import datasets
from gpuclust import KMedoids, use_backend
from gpuclust._backend import backend as backend_module
from gpuclust._backend import memory
from gpuclust._backend.draws import Draws
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._medoids.clara import medoid_path
from tests.support.blocks import block_of


@pytest.fixture(scope="module")
def overlapping():
    return datasets.mixture(20_000, 4, 16)


@pytest.mark.parametrize("weighted", [False, True])
def test_clara_finds_the_same_medoids_however_the_rows_are_held(overlapping, rng, monkeypatch, weighted):
    weights = rng.random(len(overlapping)) if weighted else None

    def medoids(X, seed=0):
        model = KMedoids(12, method="clara", sample_size=400, n_draws=3, random_state=seed)
        return model.fit(X, sample_weight=weights).medoid_indices_.tolist()

    expected = medoids(overlapping)
    assert medoids(overlapping, seed=1) != expected
    assert medoids(da.from_array(overlapping, chunks=(7001, 4))) == expected
    with use_backend(memory=200_000):
        assert medoids(overlapping) == expected
    monkeypatch.setattr(backend_module, "_CPU_TILE", 2**12)
    assert medoids(overlapping) == expected


@pytest.mark.parametrize(("n_rows", "method"), [(900, "pam"), (3500, "fasterpam")])
def test_the_default_method_does_not_depend_on_how_the_rows_are_held(overlapping, rng, n_rows, method):
    X, weights = overlapping[:n_rows], rng.random(n_rows)

    def fit(X):
        model = KMedoids(12, random_state=0).fit(X, sample_weight=weights)
        return model.method_, model.medoid_indices_.tolist()

    expected = fit(X)
    assert expected[0] == method
    assert fit(da.from_array(X, chunks=(401, 4))) == expected
    with use_backend(memory=10_000):
        assert fit(X) == expected


def test_the_sweeps_samples_do_not_depend_on_the_device_or_its_tiles(backend, overlapping, monkeypatch):
    def samples(put):
        pairs = Pairs(block_of(overlapping[:6000], put), metric_named("manhattan"))
        medoids = [found.rows for found, _ in medoid_path(pairs, [1, 2, 14], Draws(0))]
        return medoids, pdist(backend.get(pairs.embed_sample(Draws(0), 0).values))

    expected = samples(np.asarray)
    monkeypatch.setattr(backend_module, "_CPU_TILE", 2**16)
    medoids, distances = samples(backend.put)
    assert medoids == expected[0]
    assert_allclose(distances, expected[1], atol=1e-5)


@pytest.mark.parametrize("n_rows", [50, 1300])
def test_classical_scaling_keeps_euclidean_distances_beyond_its_landmarks(rng, n_rows):
    X = rng.normal(size=(n_rows, 3))
    found = pdist(Pairs(block_of(X), metric_named("euclidean")).embed_sample(Draws(0), n_rows).values)
    assert_allclose(found / found.max(), pdist(X) / pdist(X).max(), atol=1e-5)


def test_an_oversized_sample_is_refused_before_any_pass(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda backend: 2**34)
    with pytest.raises(MemoryError, match="smaller sample_size"):
        KMedoids(method="clara", sample_size=200_000).fit(np.zeros((300_000, 1)))
