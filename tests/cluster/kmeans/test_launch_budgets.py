"""What k-means asks of a GPU, counted on the emulator. A launch costs about 10 us and a wait 20, however small."""

import dask.array as da
import pytest

from benchmarks import datasets
from gpuclust import KMeans, MiniBatchKMeans, use_backend
from gpuclust._backend.draws import Draws
from gpuclust.cluster._kmeans.coreset import coreset
from gpuclust.cluster._kmeans.kmeans_path import enforce_monotone, grow, improve_by_merging, refine, steadied
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping, no_progress
from tests.support import emulator
from tests.support.blocks import source_of
from tests.support.sparse_data import sparse_matrix

pytestmark = pytest.mark.emulator_only


def counted(call):
    with use_backend(kernels="auto"), emulator.counting(interpret=False) as counts:
        call()
    return counts


def per_iteration(fit):
    """The launches and waits that each further iteration adds to `fit(n_iter)`."""
    _, few, more = (counted(lambda n_iter=n_iter: fit(n_iter)) for n_iter in (1, 2, 4))
    return (more.launches - few.launches) / 2, (more.waits - few.waits) / 2


@pytest.mark.parametrize(
    ("d", "k", "metric"), [(32, 64, "euclidean"), (32, 64, "cosine"), (2, 3, "euclidean"), (100, 100, "euclidean")]
)
def test_a_lloyd_iteration(backend, d, k, metric):
    X = backend.put(datasets.mixture(30_000, d, 16))
    launches, waits = per_iteration(lambda n: KMeans(k, init=X[:k], max_iter=n, tol=0, metric=metric).fit(X))
    assert 0 < launches <= 6
    assert waits == 1


@pytest.mark.parametrize("ks", [range(5, 50, 3), range(60, 140, 20)])
def test_fits_of_different_k_share_their_launches(backend, ks):
    X = datasets.mixture(8000, 32, 16)
    data, starts = source_of(X, backend.put), [backend.put(X[:k].astype(float)) for k in ks]
    launches, waits = per_iteration(lambda n_iter: Lloyd(data, starts, False).run(Stopping(n_iter, 0.0)))
    assert 0 < launches <= 6
    assert waits == 1


def test_a_lloyd_iteration_on_eight_dask_chunks(backend):
    X = backend.put(datasets.mixture(80_000, 32, 16))
    chunks = da.from_array(X, chunks=(10_000, -1))
    launches, waits = per_iteration(lambda n_iter: KMeans(64, init=X[:64], max_iter=n_iter, tol=0).fit(chunks))
    assert 8 < launches <= 80
    assert waits <= 9


def test_the_default_fit_of_a_million_rows(backend):
    X = backend.put(datasets.mixture(10**6, 32, 16))
    for seed in range(3):
        counts = counted(lambda seed=seed: KMeans(64, random_state=seed).fit(X))
        assert counts.launches <= 600, counts
        assert counts.waits <= 50, counts


@pytest.mark.parametrize(
    ("model", "shape", "launches", "waits"),
    [
        (KMeans(3, random_state=0), (150, 4, 3), 200, 25),
        (KMeans(64, algorithm="lloyd", max_iter=1, random_state=0), (100_000, 32, 16), 260, 20),
        (MiniBatchKMeans(64, random_state=0), (100_000, 32, 16), 700, 80),
    ],
    ids=["a tiny fit", "k-means++", "mini-batches"],
)
def test_other_fits(backend, model, shape, launches, waits):
    X = backend.put(datasets.mixture(*shape))
    counts = counted(lambda: model.fit(X))
    assert model.kernels_ == "fused"
    assert counts.launches <= launches, counts
    assert counts.waits <= waits, counts


def test_predict_sums_nothing(backend):
    X = datasets.mixture(5000, 32, 16)
    model, on_device = KMeans(64, init=X[:64], max_iter=1).fit(X), backend.put(X)
    kernels = {name for name in counted(lambda: model.predict(on_device)).by_name if name.startswith("_")}
    assert kernels == {"_frame", "_label"}


def test_the_fits_of_a_sweep_and_of_its_noise(backend):
    """This is the part of `sweep_k(X, range(2, 50))` that fits k-means."""
    data, draws, ks = source_of(datasets.mixture(54_000, 32, 16), backend.put), Draws(0), range(1, 53)
    noise = source_of(datasets.uniform(2 * 2048, 32), backend.put)

    def fit():
        sample = coreset(data, 512 * ks[-1], draws)
        path = improve_by_merging(sample, [fit for (fit,) in grow(sample, ks, False, draws)], False)
        starts = steadied(data, path, sample.n_rows, False, draws)
        enforce_monotone(data, refine(data, starts, False, no_progress), False, draws)
        list(grow(noise, ks, False, draws, thorough=False, n_sets=2))

    counts = counted(fit)
    assert counts.launches <= 3000, counts
    assert counts.waits <= 200, counts


def test_a_lloyd_iteration_on_sparse_rows(put_sparse):
    X = sparse_matrix("signed", 300, 40)
    rows = put_sparse(X)

    def count(n_iter):
        with emulator.counting() as counts:
            KMeans(8, init=X[4:12], max_iter=n_iter, tol=0).fit(rows)
        return counts

    few, more = count(2), count(3)
    assert 0 < more.launches - few.launches <= 520
    assert more.waits - few.waits <= 25
