"""The shortcuts of large fits change no answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import DBSCAN, HDBSCAN, use_backend
from gpuclust._primitives.metrics import metric_named
from gpuclust._primitives.pairs import Pairs
from gpuclust.cluster._hierarchy import outside_search, separation
from tests.cluster.density import oracles
from tests.support.blocks import block_of


@pytest.mark.parametrize(
    ("backend", "kind", "halving"),
    oracles.on_routes([(kind, halving) for halving in (False, True) for kind in oracles.KINDS], 2),
    indirect=["backend"],
)
def test_bounds_and_halving_on_many_separate_clumps(backend, rng, monkeypatch, kind, halving):
    for name in ("_ROWS", "_ROWS_PER_PIECE"):
        monkeypatch.setattr(separation, name, 0)
    if halving:
        monkeypatch.setattr(Pairs, "nearest_outside", lambda *args: None)
    for name in ("_SHORT_LIST", "_ENTRIES_PER_ROW", "_ENTRIES_PER_CALL") if halving else ():
        monkeypatch.setattr(outside_search, name, 0)
    X = oracles.hard_rows(rng, kind, 300, 9) + rng.integers(3, size=(300, 1)) * 40
    D = cdist(X, X)
    assert_array_equal(HDBSCAN(6).fit(backend.put(X))._edges, oracles.spanning_edges(D, 6)[0])
    for eps in (6.1, 25.1):
        assert_array_equal(DBSCAN(eps).fit(backend.put(X)).labels_, oracles.dbscan(D, eps, 5)[0])


@pytest.mark.parametrize("offset", [0, 1e9])
def test_separations_are_lower_bounds_and_tight_on_a_line(backend, rng, offset):
    components, rows = rng.integers(4, size=200), np.arange(200)
    for X, tight in [
        (rng.normal(size=(200, 6)) + 9 * components[:, None], 0.8),
        (np.c_[rows % 7 + 9.0 * components], 1),
    ]:
        pairs = Pairs(block_of(X + offset, backend.put), metric_named("euclidean"))
        separations, squared = separation.Separations(pairs), cdist(X + offset, X + offset) ** 2
        for merged, some in [(components, rows), (components % 3, rows[::3])]:
            bounds = separations.floors(merged, some, rows)
            least = np.where(merged[some, None] == merged, np.inf, squared[some]).min(axis=1)
            assert (bounds < least).all()
            assert (bounds > 0.999 * tight * least).all()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("n_rows", "n_candidates"), [(300, 200), (9000, 8900), (9000, 1000)])
def test_the_kernel_finds_the_nearest_candidates_of_other_groups(rng, metric, n_rows, n_candidates):
    """The sizes take the rows as they lie, in cells, and copied. Whole numbers make distances tie with the limits."""
    groups = rng.integers(12, size=n_rows)
    X = (rng.normal(size=(n_rows, 9)) * 2 + rng.normal(size=(12, 9))[groups] * 6).round()
    queries, candidates = rng.permutation(n_rows)[:1001], np.sort(rng.permutation(n_rows)[:n_candidates])
    D = cdist(X[queries], X[candidates], {"euclidean": "sqeuclidean", "manhattan": "cityblock"}[metric])
    D[groups[queries, None] == groups[candidates]] = np.inf
    limits = np.where(queries % 5, np.sort(D)[np.arange(len(D)), queries % 4] - queries % 3, np.inf)
    D[limits[:, None] < D] = np.inf
    with use_backend(kernels="fused"):
        pairs = Pairs(block_of(X), metric_named(metric))
        reduced, rows = pairs.nearest_outside(queries, candidates, groups, limits, 3)
    assert_array_equal(reduced, np.sort(D)[:, :3])
    assert_array_equal(rows[reduced < np.inf], candidates[D.argsort(kind="stable")[:, :3]][reduced < np.inf])


@pytest.mark.parametrize(("n_features", "min_samples"), [(2, 4), (2, 40), (4, 12)])
def test_the_tree_kernels_equal_portable_code_with_any_threads(rng, n_features, min_samples):
    """There are ties, and more copies of one row than a leaf holds."""
    X = rng.permutation(np.r_[oracles.clumps(rng, 2200, n_features, 9).round(1), np.zeros((300, n_features))])
    answers = []
    for options in ({"kernels": "portable"}, {"kernels": "fused", "threads": 1}, {"kernels": "fused", "threads": 4}):
        with use_backend(**options):
            tree, flat = HDBSCAN(min_samples).fit(X), DBSCAN(0.3 * n_features, min_samples=min_samples).fit(X)
        answers.append([tree.linkage_, tree._edges, tree.labels_, flat.labels_, flat.core_sample_indices_])
    np.testing.assert_equal(answers[1:], answers[:1] * 2)


@pytest.mark.parametrize("n_features", [2, 20])
def test_copies_are_not_searched_again_and_again(rng, monkeypatch, n_features):
    distinct, asked = rng.normal(size=(5, n_features)), []

    def counted(search):
        return lambda pairs, queries, *args: asked.append(np.size(queries)) or search(pairs, queries, *args)

    for name in ("nearest", "nearest_outside"):
        monkeypatch.setattr(Pairs, name, counted(getattr(Pairs, name)))
    X = distinct[rng.integers(5, size=2000)]
    assert_allclose(HDBSCAN().fit(X).linkage_[-4:, 2], oracles.spanning_edges(cdist(distinct, distinct), 1)[1])
    assert DBSCAN(1e-9).fit(X).labels_.max() == 4
    assert sum(asked) < 50
