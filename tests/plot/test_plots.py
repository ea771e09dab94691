import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from gpuclust import PCA, AgglomerativeClustering, GaussianMixture, plot, sweep_k, sweep_neighbors
from gpuclust.metrics import silhouette_score
from tests.support import oracles

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _every_figure_renders():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=30)
    pyplot.close("all")


def test_the_curves_of_a_sweep(rng):
    result = sweep_k(oracles.blobs(rng, 9 * np.eye(3), 30)[0], range(1, 7), random_state=0)
    _, (left, right) = pyplot.subplots(1, 2)
    assert plot.elbow(result, ax=left) is left
    assert_allclose(left.lines[0].get_xydata(), np.c_[result.ks, result.scores["inertia"]])
    assert left.get_title() == "Recommended: k = 3"
    for panels in (result.plot(), plot.criteria(result, ax=right), plot.criteria(result, ax=pyplot.subplots(3, 2)[1])):
        assert len(panels) == 6
        assert_allclose(panels[1].lines[0].get_ydata(), result.scores["silhouette"])


def test_scree_and_accuracy(rng):
    X, y = oracles.blobs(rng, 2 * np.eye(4), 20)
    pca, sweep = PCA(2).fit(X), sweep_neighbors(X, y)
    assert_allclose(plot.scree(pca).lines[0].get_ydata(), np.cumsum(PCA().fit(X).explained_variance_ratio_))
    assert_allclose(plot.accuracy(sweep).lines[0].get_ydata(), sweep.accuracy)


@pytest.mark.parametrize("d", [1, 2, 5])
def test_centres_land_among_their_rows(backend, rng, d):
    X, y = oracles.blobs(rng, [[0] * d, [50] * d], 20)
    points, centers = plot.clusters(backend.put(X), backend.put(y), X.reshape(2, 20, d).mean(axis=1)).collections
    across = np.sort(points.get_offsets()[:, 0].data)
    assert_allclose(np.sort(centers.get_offsets()[:, 0].data), across.reshape(2, 20).mean(axis=1))


def test_many_rows_are_thinned_but_small_clusters_and_far_rows_stay(rng):
    X, labels = rng.normal(size=(300_000, 2)), np.zeros(300_000, int)
    X[0], X[1], labels[1] = 90, 0.125, 1
    drawn = plot.clusters(X, labels).collections[0].get_offsets()[:, 0].data
    assert {90, 0.125} <= set(drawn)
    assert len(drawn) < 21_000


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_reach_one_and_two_deviations(rng, kind):
    X = rng.normal(size=(400, 2))
    X = (X - X.mean(axis=0)) / X.std(axis=0) * 3
    inner, outer = plot.mixture(GaussianMixture(covariance_type=kind).fit(X), X).lines
    assert_allclose([inner.get_xdata().max(), outer.get_ydata().max()], [3, 6], rtol=1e-3)


def test_the_silhouette_plot_marks_the_mean(backend, rng):
    X, y = oracles.blobs(rng, 4 * np.eye(3), 20)
    ax = plot.silhouette(backend.put(X), y)
    assert (ax.lines[0].get_xdata()[0], len(ax.collections)) == (pytest.approx(silhouette_score(X, y)), 3)


def test_users_text_is_not_read_as_mathematics(rng):
    names = [r"$\nonsense{$", "_hidden"]
    frame, labels = pd.DataFrame(rng.random((8, 2)), columns=names), names * 4
    assert len(plot.clusters(frame, labels).get_legend().get_texts()) == 2
    assert len(plot.silhouette(frame, labels).get_yticklabels()) == 2


def test_a_missing_extra_names_itself(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        with pytest.raises(ImportError, match=r"gpuclust\[plot\]"):
            plot.clusters([[0, 0], [1, 1]], [0, 1])


@pytest.mark.parametrize(("n", "n_shown"), [(2, 2), (9, 9), (5000, 40)])
def test_a_large_dendrogram_is_truncated(n, n_shown):
    model = AgglomerativeClustering(linkage="single").fit(np.arange(n)[:, None] ** 2)
    texts = [label.get_text() for label in plot.dendrogram(model, labels=["$_"] * n).get_xticklabels()]
    assert len(texts) == n_shown
    assert sum(int(text[1:-1].replace(",", "")) if text[0] == "(" else 1 for text in texts) == n
