"""Each CUDA kernel with its host-side code against the oracle: in Triton's interpreter, or on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import GaussianMixture, NearestNeighbors
from gpuclust._backend.backend import Backend
from gpuclust._primitives import distances, mixture, totals
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.nearest import nearest_centers
from tests.support import oracles
from tests.support.blocks import block_of

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402

from gpuclust._kernels.cuda import body as cuda  # noqa: E402
from gpuclust._kernels.cuda import engine, one_read  # noqa: E402
from gpuclust._kernels.cuda.rows import load_padded  # noqa: E402

pytestmark = pytest.mark.triton_only
every_adversary = pytest.mark.parametrize("kind", oracles.ADVERSARIES)


def halfway_halves(rng, shape):
    """Every coordinate lies just short of half a float16 step, in the same direction: the worst case for rounding."""
    points = (1024 + rng.integers(0, 4, shape) + 0.499) * rng.choice([-1, 1], (shape[0], 1))
    points[:, 0] = 2048 * np.sign(points[:, 0])
    return points


@triton.jit
def bound_by_halves(left, right, lower, upper, DEPTH: tl.constexpr, WHOLE: tl.constexpr):
    point = tl.arange(0, 32).to(tl.int64)
    bounds = engine.lower_bounds(left, engine.load_tile(left, point, DEPTH), right, point, DEPTH, WHOLE)
    at = point[:, None] * 32 + point[None, :]
    tl.store(lower + at, bounds)
    tl.store(upper + at, bounds + tl.load(left.gaps + point)[:, None] + tl.load(right.gaps + point)[None, :])


@triton.jit
def bound_by_tf32(rows, framing, others, lower, upper, DEPTH: tl.constexpr):
    point, features = tl.arange(0, 32), tl.arange(0, DEPTH)
    origin = tl.load(framing.origin + features, mask=features < rows.n_features, other=0.0)
    theirs = load_padded(others, 32, rows.n_features, point, features) * tl.load(framing.scale) - origin[None, :]
    ours = one_read.framed_tile(rows, framing, point.to(tl.int64), features)
    least, most, slacks = one_read.score_bounds(ours, theirs.to(tl.float32), point < 32, rows.n_features)
    norms = tl.sum(ours * ours, 1)[:, None]
    tl.store(lower + point[:, None] * 32 + point[None, :], least + norms - slacks[:, None])
    tl.store(upper + point[:, None] * 32 + point[None, :], most + norms + slacks[:, None])


@pytest.mark.parametrize("kind", [*oracles.ADVERSARIES, "halfway halves"])
@pytest.mark.parametrize("screen", ["float16", "tf32"])
def test_the_bounds_hold(backend, rng, kind, screen):
    for d in (1, 3, 10, 11, 64, 128, 777 if screen == "float16" else 32):
        data = oracles.ADVERSARIES.get(kind, halfway_halves)(rng, (56, d))
        X = data[:32].astype(rng.choice(["f4", "f8"]))
        others = np.concatenate([data[32:], X[:8]])
        block = block_of(X, backend.put, data)
        gpu, rows, framing = cuda._gpu(block), cuda._rows(block), cuda._framing(block)
        if kind == "halfway halves":
            framing = framing._replace(origin=0 * framing.origin)
        out = [block.backend.empty((32, 32), block.backend.xp.float32) for _ in range(2)]
        if screen == "float16":
            left = engine.pack(gpu, rows, framing, engine.LEFT, slice(0, 32))
            right = engine.pack_points(gpu, rows, framing, engine.RIGHT, backend.put(others))
            gpu(bound_by_halves, (1,), left, right, *out, **engine.depth_for(left.width, 128))
        else:
            gpu(bound_by_tf32, (1,), rows, framing, backend.put(others), *out, DEPTH=16 if d <= 16 else 128)
        lower, upper = map(backend.get, out)
        exact = oracles.squared_distances(X, others) * backend.get(framing.scale) ** 2
        assert (lower <= exact).all()
        assert (exact <= upper).all()
        if kind == "normal":
            assert (upper - lower).mean() < (3e-3 if screen == "float16" and d > 10 else 3e-4) * exact.mean()


@every_adversary
@pytest.mark.parametrize(("n", "d", "k"), [(70, 2, 3), (129, 5, 131), (65, 33, 40), (67, 140, 17)])
def test_labels_are_exact(backend, rng, kind, n, d, k):
    data = oracles.ADVERSARIES[kind](rng, (n + k, d))
    X, centers = data[:n].astype(np.float32 if d % 2 else np.float64), data[n:]
    found = nearest_centers(block_of(X, backend.put, data), backend.put(centers))
    assert_array_equal(backend.get(found), oracles.nearest(X, centers))


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (700, 17, 32), (150, 9, 64), (90, 100, 9), (600, 40, 70)])
def test_labels_and_sums_follow_moving_centres(backend, rng, n, d, k):
    X, weights, factors = oracles.mixture(rng, n, d), rng.random(n), 1 + rng.random(n)
    block = replace(block_of(X, backend.put, [99], weights), factors=backend.put(factors))
    points = X * factors[:, None]
    members = totals.Membership(block, backend.put(points[:k]))
    for centers in (points[:k], 0.9 * points[:k]):
        found, labels = members.reassign(backend.put(centers)), oracles.nearest(points, centers)
        assert_array_equal(backend.get(members.labels[0, :]), labels)
        assert_allclose(backend.get(found.weights), np.bincount(labels, weights, k), atol=1e-12)
        for j in set(labels):
            mean = np.average(points[labels == j], 0, weights[labels == j])
            assert_allclose(backend.get(found.means)[j], mean, atol=1e-11)
            scatter = weights[labels == j] @ ((points[labels == j] - mean) ** 2).sum(axis=1)
            assert_allclose(backend.get(found.scatters)[j], scatter, atol=1e-9)


def test_short_memory_changes_no_answer(backend, rng, monkeypatch):
    X = oracles.mixture(rng, 150, 12)
    monkeypatch.setattr(Backend, "rows_that_fit", lambda backend, bytes_per_row: 53)
    labels = nearest_centers(block_of(X, backend.put), backend.put(X[:70].astype(float)))
    assert_array_equal(backend.get(labels), oracles.nearest(X, X[:70]))
    rows = NearestNeighbors(n_neighbors=2).fit(backend.put(X)).kneighbors(backend.put(X[:60]))[1]
    assert_array_equal(backend.get(rows), oracles.neighbors(oracles.squared_distances(X[:60], X), 2)[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_distances_have_numpys_bits(backend, rng, dtype):
    for d in [1, 7, 8, 9, 19, 128, 129, 257, 1000, 2**14 - 1 if dtype == np.float32 else 2]:
        X, centers = rng.normal(size=(9, d)).astype(dtype), rng.normal(size=(9, d))
        labels = backend.put(np.arange(9, dtype=np.int32))
        found = distances.own_distances(block_of(X, backend.put), backend.put(centers), labels)
        assert_array_equal(backend.get(found), ((X - centers) ** 2).sum(axis=1))


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "chebyshev", "mismatch"])
@pytest.mark.parametrize(("n", "d", "m"), [(1, 1, 1), (35, 9, 17), (5, 300, 3)])
def test_all_distances(backend, rng, metric, n, d, m):
    X, others = rng.integers(0, 4, (n, d)) / 10, rng.integers(0, 4, (m, d)) / 10
    block = block_of(X, backend.put, [1])
    found = distances.all_distances(block, metric_named(metric), backend.put(others), 1.0, block.values.dtype)
    assert_array_equal(backend.get(found), oracles.distances(X, others, metric))


@every_adversary
@pytest.mark.parametrize(("n", "d", "k"), [(301, 3, 5), (140, 70, 33)])
def test_neighbours_are_exact(backend, rng, kind, n, d, k):
    data = oracles.ADVERSARIES[kind](rng, (n + 3, d)).astype(np.float32 if d % 2 else np.float64)
    X, queries = data[:n], data[-5:]
    model = NearestNeighbors(n_neighbors=k, metric="sqeuclidean").fit(backend.put(X))
    assert model.kernels_ == "fused"
    rows = model.kneighbors(backend.put(queries), return_distance=False)
    assert_array_equal(backend.get(rows), oracles.neighbors(oracles.squared_distances(queries, X), k)[1])


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree"])
@pytest.mark.parametrize("k", [1, 3])
def test_more_ties_than_a_list_holds(backend, rng, algorithm, k):
    X = np.concatenate([rng.normal(size=(50, 2)), np.full((200, 2), 9.0)])
    model = NearestNeighbors(n_neighbors=k, algorithm=algorithm).fit(backend.put(X))
    exact = oracles.distances(X[48:52], X, "euclidean")
    for found, expected in zip(model.kneighbors(backend.put(X[48:52])), oracles.neighbors(exact, k), strict=True):
        assert_array_equal(backend.get(found), expected)
    near = model.radius_neighbors(backend.put(X[48:52]), 1.0, return_distance=False)
    assert [len(backend.get(own)) for own in near] == (exact <= 1).sum(axis=1).tolist()


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize(("n", "d", "k"), [(5, 1, 1), (300, 7, 18), (130, 37, 2)])
@pytest.mark.parametrize("rounded", [False, True])
def test_a_step_of_em(backend, rng, monkeypatch, kind, n, d, k, rounded):
    monkeypatch.setattr(mixture, "_FLOAT32_PAYS_FROM", 0 if rounded else np.inf)
    X, row_weights = (rng.normal(size=(n, d)) + 1000).astype(np.float32), rng.random(n)
    means, spread = 1000 + 0.3 * rng.normal(size=(k, d)), np.eye(d) + (0.2 if kind == "full" else 0)
    precisions = np.stack([np.linalg.inv(spread) if kind == "full" else np.ones(d)] * k)
    start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": precisions}
    model = GaussianMixture(k, covariance_type=kind, reg_covar=1e-3, max_iter=1, **start)
    with pytest.warns(match="did not converge"):
        model.fit(backend.put(X), sample_weight=backend.put(row_weights))
    expected = oracles.em_step(X, row_weights, start["weights_init"], means, [spread] * k, kind, 1e-3)
    covariances = model.covariances_ if kind == "full" else model.covariances_[:, None] * np.eye(d)
    for found, wanted in zip((model.weights_, model.means_, covariances), expected, strict=True):
        assert_allclose(found, wanted, rtol=0, atol=2e-4 if rounded else 1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "hamming"])
def test_ties_go_by_distance_then_row(backend, rng, metric):
    X = rng.integers(0, 4, (400, 3)).astype(np.uint8)
    rows = NearestNeighbors(n_neighbors=9, metric=metric).fit(backend.put(X)).kneighbors(backend.put(X[:16]))[1]
    assert_array_equal(backend.get(rows), oracles.neighbors(oracles.distances(X[:16], X, metric), 9)[1])
