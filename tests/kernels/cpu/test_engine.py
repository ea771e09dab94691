"""The CPU engine: each error bound on adversarial data, and each reduction against the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import use_backend
from gpuclust._kernels.cpu.body import engine_of
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.engine import tiles
from gpuclust._kernels.cpu.engine.screens import Form
from gpuclust._kernels.cpu.reductions import many_fits
from gpuclust._kernels.cpu.reductions.tracker import Tracker
from gpuclust._kernels.cpu.simd import target
from gpuclust._kernels.cpu.simd.vectors import load, store
from gpuclust._kernels.portable.screen import Screen
from gpuclust._primitives import distances, totals
from gpuclust._primitives.metrics import metric_named
from tests.support import oracles
from tests.support.blocks import block_of

TILE = target.TILE
FORMS = [form for form in Form if form != Form.BYTES or target.HAS_INT8_DOT]
every_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
every_adversary = pytest.mark.parametrize("kind", oracles.ADVERSARIES)
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def _fused():
    with use_backend(kernels="fused"):
        yield


def pinned_engine(X, others, form):
    engine = engine_of(block_of(X, others=others))
    engine.choose, engine.review = (lambda *shape, **options: form), (lambda *counts: False)
    return engine


@kernel
def bound_pairs(screen, tile, points, scores, lower, upper):
    tiles.load_tile(screen, tile)
    slack = tiles.slacks(screen, tile)
    for point in range(len(scores)):
        four = tiles.score_four(screen.form, tile.words, tile.stats, points, point - point % 4)
        score = four[point % 4]
        store(scores, point * TILE, score)
        store(upper, point * TILE, slack)
        if screen.form == tiles.BYTES:
            for lane in range(TILE):
                upper[point, lane] += tiles.gap(tile, lane, points, point)
        store(upper, point * TILE, tiles.at_most(screen, score, load(upper, point * TILE, TILE)))
        store(lower, point * TILE, tiles.at_least(screen, score, slack))


@every_form
@every_adversary
@both_dtypes
def test_the_bounds_hold(rng, form, kind, dtype):
    for d in (1, 3, 16, 49, 1000):
        data = oracles.ADVERSARIES[kind](rng, (TILE + 40, d))
        X, others = data[:TILE].astype(dtype), np.concatenate([data[TILE:], data[:8].astype(dtype)])
        engine = pinned_engine(X, others, form)
        tile, (scores, lower, upper) = engine.new_tile(), np.empty((3, len(others), TILE), np.float32)
        tile.rows[:TILE] = np.arange(TILE)
        bound_pairs(engine.screen(form), tile, engine.pack(form, others), scores, lower, upper)
        exact = np.sqrt(oracles.squared_distances(others, X)) * engine.scale
        assert (lower <= exact).all()
        assert (exact <= upper).all()
        if kind == "normal" and d > 3:
            assert ((upper - lower) / exact[:40].mean())[:40].max() < (0.2 if form == Form.BYTES else 0.002)


@every_adversary
@both_dtypes
def test_the_portable_bound_holds(rng, kind, dtype):
    for d in (1, 3, 49, 1000):
        data = oracles.ADVERSARIES[kind](rng, (100, d))
        X, others = data[:60].astype(dtype), data[50:]
        screen = Screen(block_of(X, others=others), others)
        framed, norms = screen.frame_rows(slice(None))
        exact = oracles.squared_distances(others, X) * screen.frame.scale**2
        assert (np.abs(screen.scores(framed).astype(float) + norms - exact) <= screen.slack(norms, exact)).all()


@every_form
@every_adversary
@pytest.mark.parametrize(("n", "d", "k"), [(301, 2, 3), (200, 5, 600), (333, 17, 130), (150, 140, 201)])
def test_labels_stay_exact_as_centres_creep_jump_and_rest(rng, form, kind, n, d, k):
    data = oracles.ADVERSARIES[kind](rng, (n + 2 * k, d))
    X, centers, elsewhere = data[:n].astype(rng.choice(["f4", "f8"])), data[n : n + k], data[n + k :]
    tracker = Tracker(pinned_engine(X, data, form), k, repeated=True)
    for share, step in [(0, 0), (1, 1e-3), (0, 0), (0.03, 1), (1, 0.05), (0.3, 1e-9), (1, 1)]:
        moves = (rng.random((k, 1)) < share) * step
        centers = (1 - moves) * centers + moves * elsewhere
        assert_array_equal(tracker.assign(centers), oracles.nearest(X, centers))


def test_bounds_spare_most_of_the_screening(rng):
    X, _ = oracles.blobs(rng, 10 * rng.normal(size=(256, 64)), 20, dtype=np.float32)
    centers, screened = X[::20].astype(float), []
    engine = engine_of(block_of(X, others=[100]))
    engine.review = lambda form, n_screened, n_settled: screened.append(n_screened)
    tracker = Tracker(engine, 256, repeated=True)
    tracker.assign(centers)
    tracker.assign(centers + 0.1)
    assert sum(screened[:-1]) == len(X) * 256 > 100 * screened[-1]


@pytest.mark.parametrize(("kind", "expected"), [("normal", FORMS[-1]), ("far apart", Form.DIFFERENCES)])
def test_a_blunt_screen_is_given_up(rng, kind, expected):
    X = oracles.ADVERSARIES[kind](rng, (3000, 64))
    engine = engine_of(block_of(X))
    assert_array_equal(Tracker(engine, 200, repeated=True).assign(X[:200]), oracles.nearest(X, X[:200]))
    assert engine.choose(200, True) == expected


@both_dtypes
def test_exact_distances_have_numpys_bits(rng, dtype):
    for d in [*range(1, 20), 127, 128, 129, 136, 255, 257, 1000, 4099, 20_000]:
        X, centers = rng.normal(size=(9, d)).astype(dtype), rng.normal(size=(9, d))
        found = distances.own_distances(block_of(X), centers, np.arange(9, dtype=np.int32))
        assert_array_equal(found, ((X - centers) ** 2).sum(axis=1))


@every_adversary
@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize(("n", "d", "m"), [(1, 1, 1), (70, 9, 5), (515, 130, 9)])
def test_capped_distances(rng, kernels, kind, n, d, m):
    data = oracles.ADVERSARIES[kind](rng, (n + m + 1, d))
    X, others = data[:n].astype(np.float32), data[n:-1]
    caps = oracles.squared_distances(data[-1:], X)[0]
    with use_backend(kernels=kernels):
        found = distances.capped_distances(block_of(X, others=data), others, caps)
    assert_array_equal(found, np.minimum(oracles.squared_distances(others, X), caps))


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (1000, 9, 7), (70_001, 3, 5), (2000, 300, 500)])
def test_fused_moves_equal_portable_ones(rng, n, d, k):
    X, weights, anchors = rng.normal(size=(n, d)), rng.random(n), rng.normal(size=(k, d))
    previous, labels = rng.integers(-1, k, n, np.int32), rng.integers(0, k, n, np.int32)
    fused = totals.tally_moves(block_of(X, weights=weights), previous, labels, anchors)
    with use_backend(kernels="portable"):
        portable = totals.tally_moves(block_of(X, weights=weights), previous, labels, anchors)
    for found, expected in zip(fused, portable, strict=True):
        assert_allclose(found, expected, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize(("n", "d", "m"), [(1, 1, 1), (131, 17, 33)])
def test_all_distances(rng, n, d, m):
    X, others = rng.normal(size=(n, d)), rng.normal(size=(m, d))
    found = distances.all_distances(block_of(X), metric_named("euclidean"), others, 1.0, np.float64)
    assert_allclose(found, np.sqrt(oracles.squared_distances(X, others)), rtol=1e-14)


@pytest.mark.parametrize("form", FORMS[:2], ids=lambda form: form.name)
@every_adversary
@pytest.mark.parametrize(("n", "d", "sizes"), [(1, 1, [1, 2]), (301, 2, [3, 1, 256, 8]), (600, 37, [5, 6, 7, 64])])
def test_many_fits_are_labelled_exactly(rng, form, kind, n, d, sizes):
    data = oracles.ADVERSARIES[kind](rng, (n + 256, d))
    X, fits = data[:n].astype(rng.choice(["f4", "f8"])), [data[rng.integers(len(data), size=size)] for size in sizes]
    found = many_fits.label_in_fits(pinned_engine(X, data, form), fits)
    assert_array_equal(found, [oracles.nearest(X, centers) for centers in fits])


@pytest.mark.parametrize("d", [1, 8, 21])
def test_fused_totals_equal_portable_ones(rng, d):
    """The clusters are ordinary, emptied, never used, and blurred by a far row that came and went."""
    X, anchors, found = np.concatenate([rng.normal(size=(40, d)), np.full((1, d), 1e9)]), rng.normal(size=(4, d)), []
    moves = [np.int32([0] * 20 + [1] * 10 + [3] * 11), np.int32([0] * 30 + [3] * 10 + [0])]
    for kernels in ("fused", "portable"):
        with use_backend(kernels=kernels):
            members = totals.Membership(block_of(X), anchors)
            found.append([members.relabel(labels[None, :]) for labels in moves][-1])
    fused, portable = found
    assert fused.stale.tolist() == portable.stale.tolist() == [False, True, False, True]
    assert fused.weights.tolist() == portable.weights.tolist() == [31, 0, 0, 10]
    assert_allclose(fused.means[:3], portable.means[:3], rtol=1e-12)
    assert_allclose(fused.scatters[0], portable.scatters[0], rtol=1e-12)
