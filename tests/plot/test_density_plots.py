import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpuclust import DBSCAN, HDBSCAN, plot
from gpuclust.plot._canvas import NOISE, colours
from tests.cluster.density.oracles import clumps

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _every_figure_renders():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=30)
    pyplot.close("all")


@pytest.mark.parametrize(("n_clusters", "n_entries"), [(0, 1), (3, 4), (30, 1)])
def test_noise_is_pale_and_beneath_and_always_in_the_legend(rng, n_clusters, n_entries):
    labels = np.r_[np.arange(n_clusters).repeat(4), [-1] * 7]
    ax = plot.clusters(rng.random((len(labels), 2)), labels)
    faces, texts = ax.collections[0].get_facecolors()[:, :3], ax.get_legend().get_texts()
    assert (faces == to_rgb(NOISE)).all(axis=1).tolist() == [True] * 7 + [False] * 4 * n_clusters
    assert (texts[0].get_text(), len(texts)) == (" noise (7)", n_entries)
    assert set(map(tuple, faces[7:])) == set(map(tuple, colours(n_clusters)))


def test_the_neighbour_curve_gives_the_share_of_core_rows(backend, rng):
    X = clumps(rng, 200, 3)
    ax = plot.neighbor_distances(backend.put(X), 6, eps=1.5)
    assert_allclose(ax.lines[0].get_ydata(), np.sort(np.sort(cdist(X, X), axis=1)[:, 5]))
    share = len(DBSCAN(1.5, min_samples=6).fit(X).core_sample_indices_) / 200
    assert ax.get_legend().get_texts()[0].get_text() == f"eps = 1.5: {share:.0%} are core rows"
    assert len(plot.neighbor_distances(X, 6, sample_size=50).lines[0].get_ydata()) == 50
    with pytest.raises(ValueError, match="fewer than min_samples=201"):
        plot.neighbor_distances(X, 201)


def test_each_branch_of_the_condensed_tree_is_as_wide_as_its_rows(rng):
    X = np.r_[rng.normal(size=(60, 2)), rng.normal(size=(40, 2)) + 30]
    model = HDBSCAN(30, 5).fit(X)
    root, *branches = plot.condensed_tree(model).collections
    by_width = {round(np.ptp(each.get_paths()[0].vertices[:, 0])): each for each in (root, *branches)}
    assert list(by_width) in ([100, 60, 40], [100, 40, 60])
    assert_allclose([by_width[size].get_facecolor()[0, :3] for size in (60, 40)], colours(2))
    assert_allclose(branches[0].get_paths()[0].vertices[:, 1].max(), model.linkage_[-1, 2])


def test_trees_that_are_huge_or_flat(rng):
    assert len(plot.condensed_tree(HDBSCAN(2).fit(rng.random((2000, 2))), max_branches=9).collections) == 9
    assert plot.condensed_tree(HDBSCAN().fit(np.ones((9, 2)))).get_title() == "0 clusters, and 100% noise"
    with pytest.raises(TypeError, match="HDBSCAN"):
        plot.condensed_tree(DBSCAN().fit([[0]]))


@pytest.mark.parametrize("n_columns", [2, 12])
def test_sparse_rows_and_centres_are_drawn_where_their_dense_forms_are(rng, n_columns):
    X = rng.random((30, n_columns)) * (rng.random((30, n_columns)) < 0.4)
    dense, sparse = (plot.clusters(form(X), np.arange(30) % 3, form(X[:3])) for form in (np.asarray, csr_array))
    for found, expected in zip(sparse.collections, dense.collections, strict=True):
        assert_allclose(found.get_offsets(), expected.get_offsets(), atol=1e-9)
