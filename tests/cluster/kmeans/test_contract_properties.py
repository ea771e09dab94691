"""The contract, as seeded properties of k-means."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMeans, use_backend
from gpuclust.cluster._kmeans.lloyd import Lloyd, Stopping
from tests.support import oracles
from tests.support.blocks import source_of

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
generators = st.integers(0, 2**32).map(np.random.default_rng)
dtypes = st.sampled_from([np.float32, np.float64])


@given(generators, st.sampled_from(list(oracles.ADVERSARIES)), st.integers(1, 140), st.integers(1, 150), dtypes)
def test_labels_are_exact_and_the_input_is_untouched(backend, rng, kind, d, k, dtype):
    X = oracles.ADVERSARIES[kind](rng, (k + rng.integers(400), d)).astype(dtype)
    on_device = backend.put(X.copy())
    model = KMeans(k, init="random", n_init=1, max_iter=6, random_state=rng).fit(on_device)
    assert_array_equal(model.labels_, oracles.nearest(X, model.cluster_centers_))
    distances = oracles.squared_distances(X, model.cluster_centers_)
    assert_allclose(distances[np.arange(len(X)), model.labels_], distances.min(axis=1), rtol=1e-12)
    assert_array_equal(backend.get(model.predict(on_device)), model.labels_)
    assert_array_equal(backend.get(on_device), X)


@given(generators, st.integers(1, 20), st.floats(-150, 150), st.floats(-1e4, 1e4))
def test_units_and_origin_do_not_matter(backend, rng, d, exponent, shift):
    X = oracles.mixture(rng, 200, d, np.float64)
    plain, moved = (KMeans(5, random_state=0).fit(backend.put(data)) for data in (X, (X + shift) * 10**exponent))
    assert_array_equal(moved.labels_, plain.labels_)
    assert moved.n_iter_ == plain.n_iter_


@given(generators, st.integers(1, 20), st.sampled_from([1e-300, 1.0, 1e300]), st.sampled_from([1, 20]))
def test_weights_act_as_dropped_and_repeated_rows(backend, rng, d, unit, spread):
    """A widely spread start leaves clusters empty, so their repair is held to this too."""
    X, counts = oracles.mixture(rng, 150, d, np.float64), rng.integers(0, 4, 150)
    model = KMeans(4, init=spread * rng.normal(size=(4, d)))
    repeated = vars(model.fit(backend.put(np.repeat(X, counts, axis=0)))).copy()
    model.fit(backend.put(X), sample_weight=counts * unit)
    assert_allclose(model.cluster_centers_, repeated["cluster_centers_"], rtol=0, atol=1e-12)
    assert model.inertia_ / unit == pytest.approx(repeated["inertia_"])
    assert model.n_iter_ == repeated["n_iter_"]


@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize(("n", "d", "k"), [(60_000, 3, 20), (9000, 130, 150)])
def test_the_same_bits_for_any_thread_count(rng, kernels, n, d, k):
    X, weights, fits = oracles.mixture(rng, n, d), rng.random(n), set()
    for threads in (1, 2, 5):
        with use_backend(kernels=kernels, threads=threads):
            model = KMeans(k, max_iter=8, random_state=0).fit(X, sample_weight=weights)
        fits.add((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert len(fits) == 1


@pytest.mark.parametrize("n", [400, 5000])
def test_one_seed_gives_one_result_on_every_backend(backend, rng, n):
    X = oracles.mixture(rng, n, 10)
    model = KMeans(30, n_init=2, random_state=0).fit(backend.put(X))
    with use_backend(kernels="portable"):
        expected = KMeans(30, n_init=2, random_state=0).fit(X)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=0, atol=1e-12)


@given(generators, st.sets(st.integers(1, 199), max_size=4).map(sorted))
def test_blocks_merge_to_the_whole(backend, rng, cuts):
    X, weights = oracles.mixture(rng, 200, 3, np.float64) + 1000, rng.integers(0, 3, 200) * 1.0
    start = backend.put(np.concatenate([X[:5], np.zeros((2, 3))]))
    sources = source_of(X, backend.put, (), weights), source_of(X, backend.put, cuts, weights)
    whole, split = (Lloyd(data, [start], False).run(Stopping(50, 1e-3)).partition(0) for data in sources)
    assert_allclose(backend.get(split.centers), backend.get(whole.centers), rtol=1e-13)
    assert_array_equal(backend.get(sources[1].collect(split.labels)), backend.get(whole.labels.parts[0]))
    assert (split.n_iter, split.inertia) == (whole.n_iter, pytest.approx(whole.inertia))


@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize(
    ("n", "d", "k", "order"), [(300_000, 4, 200, "C"), (40_000, 256, 600, "F"), (500, 40_000, 4, "C")]
)
def test_extra_memory_is_bounded(rng, kernels, n, d, k, order):
    X = np.asarray(oracles.mixture(rng, n, d), order=order)
    with use_backend(kernels=kernels, threads=2):
        KMeans(k, max_iter=2).fit(X[:20_000])
        tracemalloc.start()
        KMeans(k, max_iter=2).fit(X).score(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (1 + (order == "F")) * X.nbytes + 100 * n + 2**25
