import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.metrics import (
    _silhouette,
    calinski_harabasz_score,
    davies_bouldin_score,
    silhouette_samples,
    silhouette_score,
)
from tests.support import oracles

SCORES = [silhouette_score, calinski_harabasz_score, davies_bouldin_score]
PAIRS = np.array([[0.0], [1], [10], [11]])


@pytest.mark.interpreted
@pytest.mark.parametrize("X", [PAIRS, PAIRS + 1.7e9, PAIRS * 1e-200, PAIRS * 1e200, (PAIRS * 1e19).astype("f4")])
def test_two_pairs_at_any_offset_and_in_any_units(backend, X):
    found = [score(backend.put(X), backend.put([0, 0, 1, 1])) for score in SCORES]
    assert_allclose(found, [0.899749, 200, 0.1], rtol=2e-6)


@pytest.mark.interpreted
def test_a_row_alone_scores_zero(backend):
    assert backend.get(silhouette_samples(backend.put([[0], [2], [10]]), [4, 4, 9])).tolist() == [0.8, 0.75, 0]


@pytest.mark.parametrize("metric", [*oracles.METRICS, "precomputed"])
def test_silhouettes_equal_the_oracle(backend, rng, monkeypatch, metric):
    monkeypatch.setattr(_silhouette, "_LEAST_BATCH", 50)
    monkeypatch.setattr(_silhouette, "_TILES_PER_BATCH", 0)
    X, labels = rng.integers(1, 5, (131, 6)).astype(np.float32), rng.choice(["a", "b", "c", "d"], 131)
    between = oracles.distances(X, X, "manhattan" if metric == "precomputed" else metric, 3)
    found = silhouette_samples(backend.put(between if metric == "precomputed" else X), labels, metric=metric, p=3)
    assert_allclose(backend.get(found), oracles.silhouettes(between, labels), atol=1e-6)


def test_the_others_equal_their_definitions(backend, rng):
    X, labels = oracles.mixture(rng, 300, 4, np.float64), rng.integers(0, 5, 300) * 7
    groups = [X[labels == label] for label in np.unique(labels)]
    means = np.array([group.mean(axis=0) for group in groups])
    within = sum(((group - mean) ** 2).sum() for group, mean in zip(groups, means, strict=True))
    radii = np.array([np.linalg.norm(group - mean, axis=1).mean() for group, mean in zip(groups, means, strict=True)])
    ratios = (radii[:, None] + radii) / (oracles.distances(means, means, "euclidean") + np.diag([np.inf] * 5))
    assert calinski_harabasz_score(backend.put(X), labels) == pytest.approx(
        (X.var(0).sum() * 300 / within - 1) * 295 / 4
    )
    assert davies_bouldin_score(backend.put(X), labels) == pytest.approx(ratios.max(axis=1).mean())


def test_degenerate_clusters(backend):
    assert [score(backend.put([[1], [1], [5], [5]]), [0, 0, 1, 1]) for score in SCORES] == [1, np.inf, 0]
    assert davies_bouldin_score(backend.put([[-1], [1], [-2], [2]]), [0, 0, 1, 1]) == np.inf
    assert [score(backend.put(np.ones((4, 1))), [0, 0, 1, 1]) for score in SCORES] == [0, 0, 0]


def test_a_sample_is_measured_against_all_rows(backend, rng):
    X, labels = np.concatenate([rng.normal(size=(1998, 2)), [[20, 20], [20, 21]]]), np.arange(2000) >= 1998
    sampled = silhouette_score(backend.put(X), labels, sample_size=50, random_state=0)
    assert sampled == pytest.approx(silhouette_score(backend.put(X), labels), abs=0.01)


def test_memory_is_far_from_quadratic(rng):
    X, labels = rng.random((20_000, 2)), rng.integers(0, 50, 20_000)
    silhouette_score(X[:3000], labels[:3000])
    tracemalloc.start()
    silhouette_score(X, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0] * 4, "labels is 1"),
        ([0, 1, 2, 3], "labels is 4"),
        ([0, 1], "each of the 4"),
        ([0, 0, 1, np.nan], "missing"),
    ],
)
def test_bad_labels(score, labels, message):
    with pytest.raises(ValueError, match=message):
        score(PAIRS, labels)


def test_a_similarity_matrix_is_refused():
    with pytest.raises(ValueError, match="diagonal"):
        silhouette_score(np.eye(4), [0, 0, 1, 1], metric="precomputed")
