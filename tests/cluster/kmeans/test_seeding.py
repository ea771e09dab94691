import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust._backend.draws import Draws
from gpuclust._data.source import Source
from gpuclust.cluster._kmeans.seeding import kmeans_plus_plus, random_rows
from tests.support import oracles
from tests.support.blocks import source_of


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("bulk", [1000, 30_000])
def test_small_distant_groups_each_get_a_centre(backend, rng, bulk, seed):
    """Each group is a thousand times farther than the last, and so hides all the nearer ones from a draw."""
    places = 1e4 * 1000.0 ** np.arange(8)
    X = rng.permutation(np.concatenate([rng.normal(size=(bulk, 2)), np.repeat(places, 2)[:, None] * [1, 0]]))
    centers = backend.get(kmeans_plus_plus(source_of(X, backend.put), 10, Draws(seed)))
    assert set(places) <= set(centers[:, 0])


def test_large_data_takes_a_few_passes(rng, monkeypatch):
    X, passes, original = oracles.mixture(rng, 20_000, 8), [], Source.map
    monkeypatch.setattr(Source, "map", lambda self, step, *args: passes.append(step) or original(self, step, *args))
    kmeans_plus_plus(source_of(X, np.asarray), 200, Draws(0))
    assert 3 <= sum(step.__name__ == "_extend_cover" for step in passes) <= 6


def test_the_shortlist_seeds_nearly_every_separated_blob(rng):
    X, labels = oracles.blobs(rng, 100 * rng.normal(size=(40, 10)), 500)
    centers = kmeans_plus_plus(source_of(X, np.asarray), 40, Draws(0))
    assert len(set(labels[oracles.nearest(centers, X)])) >= 39


@pytest.mark.parametrize("seeding", [kmeans_plus_plus, random_rows])
@pytest.mark.parametrize("n", [200, 6000])
def test_starts_are_distinct_rows_that_have_weight(backend, rng, seeding, n):
    X, weights = rng.normal(size=(n, 3)), (np.arange(n) % 10 == 0) * 1.0
    X[weights == 0] += 100
    centers = backend.get(seeding(source_of(X, backend.put, weights=weights), 12, Draws(0)))
    assert len(set(map(tuple, centers)) & set(map(tuple, X[weights > 0]))) == 12


@pytest.mark.parametrize("seeding", [kmeans_plus_plus, random_rows])
def test_the_first_centre_is_drawn_by_weight(seeding):
    data = source_of(np.arange(3.0)[:, None], np.asarray, weights=np.array([1.0, 3, 6]))
    counts = np.bincount([int(seeding(data, 1, Draws(seed))[0, 0]) for seed in range(1000)])
    assert counts == pytest.approx([100, 300, 600], abs=45)


@pytest.mark.parametrize("seeding", [kmeans_plus_plus, random_rows])
@pytest.mark.parametrize("n", [500, 6000])
def test_one_seed_draws_the_same_rows_on_any_backend_and_blocks(backend, rng, seeding, n):
    X, weights = oracles.mixture(rng, n, 5), rng.random(n)
    split = seeding(source_of(X, backend.put, (1, 130, 400), weights), 20, Draws(3))
    assert_array_equal(backend.get(split), seeding(source_of(X, np.asarray, weights=weights), 20, Draws(3)))
