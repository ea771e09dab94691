from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import use_backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.scaled_data import for_metric
from gpuclust._kernels import label_groups
from gpuclust._kernels.cpu import launch
from gpuclust._kernels.cpu.reductions import joint_labels
from gpuclust._primitives.distances import label_sums, self_label_sums
from gpuclust._primitives.metrics import metric_named
from tests.support import oracles
from tests.support.blocks import block_of

pytestmark = pytest.mark.interpreted


def check(backend, rng, X, points, metric):
    n, weights = len(X), rng.random(len(X))
    columns = np.stack([np.sort(rng.integers(0, 2, n)), 2 + (rng.random(n) < 0.1)]).astype(np.int32)
    block = block_of(X, backend.put, points, weights)
    groups = label_groups.Groups(block.backend, backend.put(columns), 5)
    found = label_sums(block, metric_named(metric, 3), backend.put(points), groups)
    membership = (columns[:, :, None] == np.arange(5)).any(axis=0) * weights[:, None]
    assert_allclose(
        backend.get(found),
        oracles.distances(points, X, metric, 3) @ membership,
        rtol=1e-6 if X.dtype == np.float32 else 1e-9,
    )


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "mismatch", "minkowski"])
@pytest.mark.parametrize(("n", "d", "m"), [(1, 1, 1), (171, 19, 67)])
def test_every_metric(backend, rng, monkeypatch, metric, n, d, m):
    monkeypatch.setattr(label_groups, "_LONGEST_RUN", 100)
    check(backend, rng, rng.integers(0, 3, (n, d)).astype(np.float32), rng.integers(0, 3, (m, d)) * 1.0, metric)


@pytest.mark.parametrize("kind", oracles.ADVERSARIES)
def test_hard_data(backend, rng, kind):
    data = oracles.ADVERSARIES[kind](rng, (50, 3))
    check(backend, rng, data[:45], data[43:], "euclidean")


@pytest.mark.too_large_to_interpret
def test_many_rows(backend, rng):
    check(backend, rng, oracles.mixture(rng, 9001, 21), rng.normal(size=(150, 21)), "euclidean")


@pytest.mark.parametrize("kind", ["offset", "rows of every size", "tiny", "huge"])
def test_hard_float32_rows_against_themselves(backend, rng, kind):
    X = oracles.ADVERSARIES[kind](rng, (40, 3)).astype(np.float32)
    check(backend, rng, X, X[:9].astype(float), "euclidean")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(("dtype", "d", "weighted"), [(np.float32, 5, False), (np.float64, 600, True)])
def test_meeting_each_pair_once_gives_the_same_sums_on_any_threads(rng, monkeypatch, metric, dtype, d, weighted):
    monkeypatch.setattr(launch, "_WORTH_A_THREAD", 1)
    n, measure, found = 1301, metric_named(metric), []
    X, weights = oracles.mixture(rng, n, d, dtype), rng.random(n) if weighted else None
    columns = np.stack([rng.integers(0, 2, n), 2 + (np.arange(n) == 7)]).astype(np.int32)
    for threads in (1, 3):
        with use_backend(kernels="fused", threads=threads):
            backend = resolve_backend("numpy", X)
        block = replace(for_metric(backend, measure, X, float(np.abs(X).max()))[0], weights=weights)
        groups = label_groups.Groups(backend, columns, 5)
        found.append(self_label_sums(block, measure, groups))
    assert_array_equal(*found)
    assert_allclose(found[0], label_sums(block, measure, block.points(), groups), rtol=1e-12)


@pytest.mark.parametrize("n_points", [3, 300])
def test_many_labellings_of_many_rows_are_summed_through_joint_ones(rng, n_points):
    X = rng.normal(size=(9000, 3))
    sizes = [*range(2, 14), 100]
    labels = [oracles.distances(X, X[:k], "euclidean").argmin(axis=1) for k in sizes]
    columns = np.stack(labels) + np.cumsum([0, *sizes[:-1]])[:, None]
    with use_backend(kernels="fused"):
        block = block_of(X, np.asarray, X)
        groups = label_groups.Groups(block.backend, columns.astype(np.int32), sum(sizes))
        found = label_sums(block, metric_named("euclidean", 2), X[:n_points], groups)
    assert len(groups.derived(joint_labels.join).groups.columns) < len(sizes) / 2
    expected = np.hstack(
        [oracles.distances(X[:n_points], X, "euclidean") @ np.eye(k)[own] for k, own in zip(sizes, labels, strict=True)]
    )
    assert_allclose(found, expected, rtol=1e-12)
