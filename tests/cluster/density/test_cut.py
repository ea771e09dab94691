import numpy as np
import pytest
from sklearn.datasets import make_moons

from benchmarks.density import cut_scores
from gpuclust import HDBSCAN
from tests.cluster.density import oracles
from tests.cluster.density.oracles import assert_same_partition


@pytest.mark.parametrize("kind", oracles.KINDS)
def test_there_are_exactly_k_groups_for_every_k(rng, kind):
    model = HDBSCAN().fit(oracles.hard_rows(rng, kind, 60, 2))
    for k in range(1, 61):
        labels = model.cut(k)
        assert (labels.dtype, labels.min(), labels.max()) == (np.int32, 0, k - 1)
        assert labels.tolist() == oracles.by_first_appearance(labels).tolist()
    with pytest.raises(ValueError, match="k=61 is more than the number of rows, which is 60"):
        model.cut(61)


@pytest.mark.parametrize("distance", [5, 1e3, 1e200])
def test_outliers_never_count_as_a_group_however_far_they_lie(rng, distance):
    X, y = make_moons(600, noise=0.05, random_state=0)
    strays = np.r_[rng.normal(size=(5, 2)), rng.normal(size=(12, 2)) * 0.01 + 3] * distance
    assert_same_partition(HDBSCAN().fit(np.r_[X, strays]).cut(2)[:600], y)


def test_a_small_distinct_group_outranks_half_of_a_large_one(rng):
    X = np.r_[rng.normal(size=(2000, 2)), rng.normal(size=(150, 2)) + 12]
    assert np.bincount(HDBSCAN().fit(X).cut(2)).tolist() == [2000, 150]


def test_row_order_changes_nothing(rng):
    X, order = oracles.clumps(rng, 500, 3), rng.permutation(500)
    first, second = HDBSCAN().fit(X), HDBSCAN().fit(X[order])
    for k in (2, 4, 9, 30):
        assert_same_partition(first.cut(k)[order], second.cut(k))


def test_the_score_on_the_public_shapes(public_data):
    scores = list(cut_scores(public_data / "shapes").values())
    assert len(scores) == 33
    assert np.mean(scores) >= 0.925
