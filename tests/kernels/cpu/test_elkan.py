"""The kernel that keeps a bound for every pair of a row and a centre gives exact labels, and skips most pairs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import use_backend
from gpuclust._kernels.cpu.body import engine_of
from gpuclust._kernels.cpu.engine.screens import Form
from gpuclust._kernels.cpu.reductions.elkan_tracker import ElkanTracker, suits
from gpuclust._kernels.cpu.simd import target
from tests.support import oracles
from tests.support.blocks import block_of

pytestmark = pytest.mark.skipif(not target.HAS_INT8_DOT, reason="this CPU has no instruction that multiplies bytes")


@pytest.fixture(autouse=True)
def _fused():
    with use_backend(kernels="fused"):
        yield


def pinned_engine(X, others, counts=None):
    engine = engine_of(block_of(X, others=others))
    engine.choose = lambda *shape, **options: Form.BYTES
    engine.review = lambda form, n_screened, n_settled: counts is not None and counts.append(n_screened)
    return engine


@pytest.mark.parametrize("kind", oracles.ADVERSARIES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 100, 1), (301, 2, 3), (333, 97, 130), (150, 300, 201)])
def test_labels_stay_exact_as_centres_creep_jump_and_rest(rng, kind, dtype, n, d, k):
    data = oracles.ADVERSARIES[kind](rng, (n + 2 * k, d))
    X, centers, elsewhere = data[:n].astype(dtype), data[n : n + k], data[n + k :]
    tracker = ElkanTracker(pinned_engine(X, data), k)
    for share, step in [(0, 0), (1, 1e-3), (0, 0), (0.03, 1), (1, 0.05), (0.3, 1e-9), (1, 1), (0.1, 1)]:
        moves = (rng.random((k, 1)) < share) * step
        centers = (1 - moves) * centers + moves * elsewhere
        assert_array_equal(tracker.assign(centers), oracles.nearest(X, centers))


def test_steps_far_smaller_than_a_unit_add_up(rng):
    """A centre crosses a line of rows in steps that each round to no unit at all, or to a whole one."""
    X, centers = np.zeros((200, 96)), np.zeros((3, 96))
    X[:, 0], centers[:, 0] = np.linspace(-1, 1, 200), [-1, 0, 1]
    tracker = ElkanTracker(pinned_engine(X, [3]), 3)
    for step in rng.uniform(0, 0.004, 1000):
        centers = centers.copy()
        centers[0, 0] += step
        assert_array_equal(tracker.assign(centers), oracles.nearest(X, centers))


def test_a_vanishing_step_and_then_none_keep_the_bounds(rng):
    X, centers = rng.normal(size=(64, 96)), np.concatenate([np.zeros((1, 96)), rng.normal(size=(3, 96))])
    tracker, nudged = ElkanTracker(pinned_engine(X, [9]), 4), centers + 1e-30
    for each in (centers, nudged):
        tracker.assign(each)
    assert not tracker._prepare(nudged).decrements.any()


def test_moving_one_centre_costs_little(rng, monkeypatch):
    monkeypatch.setattr("gpuclust._kernels.cpu.reductions.elkan_tracker._SKIPPED_BY_GROUPS", 10**9)
    X, _ = oracles.blobs(rng, rng.normal(size=(200, 128)), 10, dtype=np.float32)
    centers, counts = X[::10].astype(float), []
    tracker = ElkanTracker(pinned_engine(X, [100], counts), 200)
    first = tracker.assign(centers)
    kept = first.copy()
    tracker.assign(np.concatenate([X[-1:], centers[1:]]))
    assert counts[0] >= len(X) * 200 > 20 * counts[1]
    assert_array_equal(first, kept)


def test_a_blunt_screen_is_handed_over(rng):
    X = oracles.ADVERSARIES["far apart"](rng, (3000, 128))
    engine = engine_of(block_of(X))
    tracker = ElkanTracker(engine, 200)
    for centers in (X[:200], X[100:300]):
        assert_array_equal(tracker.assign(centers), oracles.nearest(X, centers))
    assert engine.choose(200, True) != Form.BYTES


def test_all_the_fits_on_one_block_share_a_budget(rng):
    engine = engine_of(block_of(rng.normal(size=(500, 256))))
    assert not suits(engine, 800)
    trackers = [ElkanTracker(engine, 300) for _ in range(2)]
    assert not suits(engine, 300)
    trackers.pop()
    assert suits(engine, 300)
