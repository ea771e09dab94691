import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks import shapes
from gpuclust import sweep_k
from gpuclust.model_selection import _select_k
from gpuclust.model_selection._dips import SIGNIFICANT, dips_between
from gpuclust.model_selection._elbow import elbows
from gpuclust.model_selection._gap_statistic import _lumps
from gpuclust.model_selection._host_sample import unrounded
from gpuclust.model_selection._stability import mean_overlap
from tests.support import oracles

SMALL = range(2, 9)


def sweep(X, ks=SMALL, **options):
    return sweep_k(X, ks, **{"silhouette": None, "random_state": 0} | options)


@pytest.mark.parametrize("kind", shapes.NOISE)
@pytest.mark.parametrize("shape", [(1500, 1), (600, 3), (200, 30)])
def test_one_lump_of_any_kind_has_no_clusters(rng, kind, shape):
    result = sweep(shapes.NOISE[kind](rng, shape).astype(float), method="auto")
    assert (result.best_k, result.evidence, result.method) == (1, "none", "kmeans")
    stabilities = [round(each.stability, 2) for each in result.alternatives]
    assert stabilities
    assert stabilities == sorted(stabilities, reverse=True)
    assert f"try k={result.alternatives[0].k}" in result.reason
    assert not result.labels().any()


@pytest.mark.parametrize("method", ["gmm", "kmedoids", "agnes", "hdbscan"])
def test_skewed_noise_has_no_clusters_by_any_method(rng, method):
    assert sweep(rng.lognormal(size=(800, 2)), method=method).evidence == "none"


@pytest.mark.parametrize("lucky_k", [20, 21])
def test_a_lucky_bend_at_the_edge_is_not_borne_out_by_shallow_dips(rng, monkeypatch, lucky_k):
    def stalling(steps, n_rows):
        """Make a smooth curve of slight gains, on which the fits after the lucky one gain a fifth of their due."""
        falls = [0.1 * np.log(min(step.k, lucky_k) ** 0.8 * step.k**0.2) for step in steps]
        return elbows([replace(step, fall=fall) for step, fall in zip(steps, falls, strict=True)], n_rows)

    # Small families of similar rows, as in embeddings of texts, leave shallow dips wherever they are cut.
    X = rng.normal(size=(150, 8)).repeat(4, axis=0) + rng.normal(0, 0.05, (600, 8))
    dips = dips_between(X, sweep(X, [lucky_k]).labels(lucky_k))
    assert dips.significant
    assert dips.mean < SIGNIFICANT
    monkeypatch.setattr(_select_k, "elbows", stalling)
    result = sweep(X, range(2, 21))
    assert result.best_k < 20
    assert result.evidence != "clear"


@pytest.mark.slow
def test_a_slight_gain_is_an_elbow_if_its_dips_are_deep(rng):
    X, y = oracles.blobs(rng, 14 * np.eye(20, 600), 30)
    result = sweep(X, range(2, 21))
    assert (result.best_k, result.evidence) == (20, "clear")
    assert oracles.same_partition(result.labels(), y)


def test_rare_counts_are_noise(public_data):
    X = np.loadtxt(public_data / "hard-tables" / "rare_counts.csv", delimiter=",", skiprows=1, usecols=range(1, 12))
    assert sweep(X, range(2, 16)).best_k == 1


def test_wholesale_has_two_weak_segments_and_a_range_is_honoured(public_data):
    table = np.loadtxt(public_data / "tables" / "Wholesale customers data.csv", delimiter=",", skiprows=1)
    X = np.log1p(table[:, 2:])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    result = sweep(X)
    assert (result.best_k, result.evidence) == (2, "weak")
    assert "weak evidence" in result.reason
    assert result.stability() > 0.9
    assert abs(np.mean(result.labels() == table[:, 0] - 1) - 0.5) > 0.33
    assert 3 <= sweep(X, range(3, 7)).best_k <= 6


def test_groups_of_groups_offer_both_levels(rng):
    X = oracles.blobs(rng, [[x + dx, y] for x in (0, 200, 400) for dx in (0, 14) for y in (0, 14)], 40)[0]
    result = sweep(X, range(2, 16))
    assert {result.best_k, result.alternatives[0].k} == {3, 12}
    assert result.runner_up == result.alternatives[0].k
    assert result.alternatives[0].stability == result.stability(result.runner_up) > 0.95


@pytest.mark.parametrize("method", ["kmeans", "gmm", "kmedoids", "agnes", "diana", "hdbscan"])
def test_true_clusters_are_steady_and_arbitrary_ones_are_not(rng, method):
    X, y = oracles.blobs(rng, 15 * np.eye(3), 40)
    result = pickle.loads(pickle.dumps(sweep(X, method=method)))
    assert (result.best_k, result.evidence, result.method) == (3, "clear", method)
    assert oracles.same_partition(result.labels(), y)
    assert len(set(result.labels(7))) == 7
    assert result.stability() == result.stability(1) == 1 > 0.9 > result.stability(7)
    for ask in (result.labels, result.stability):
        with pytest.raises(ValueError, match="k=9 was not fitted"):
            ask(9)


def test_the_overlap_is_the_mean_of_the_best_jaccard_indices():
    assert mean_overlap(np.array([0, 0, 0, 1, 1, 1]), np.array([1, 1, 0, 0, 0, 0])) == pytest.approx(
        (2 / 3 + 3 / 4) / 2
    )


def test_a_dip_needs_a_gap_and_not_only_a_border(rng):
    flat = rng.random((2000, 2))
    halves = (flat[:, 0] > 0.5) * 1
    assert not dips_between(flat, halves).significant
    assert dips_between(flat + np.c_[0.1 * halves, 0 * halves], halves).everywhere


def test_cuts_through_the_flanks_of_one_peak_lie_on_slopes(rng):
    X = rng.normal(size=(2000, 2)) * [1, 0.5] / np.sqrt(rng.chisquare(4, (2000, 1)))
    assert dips_between(X, sweep(X, [3]).labels(3)).on_slopes
    flat = rng.random((2000, 2))
    assert not dips_between(flat, sweep(flat, [6]).labels(6)).on_slopes


def test_k_means_opens_no_dip_in_wide_noise(rng):
    X = rng.normal(size=(60, 300))
    assert not dips_between(X, sweep(X, [2]).labels(2)).significant


def test_references_keep_the_columns_and_their_correlations(rng):
    X = np.floor(np.exp(rng.normal(size=(2000, 1)) / 2 + rng.normal(size=(2000, 3)) / 2))
    lumps = _lumps(X, 4)
    assert_array_equal(np.sort(lumps[0], axis=0), np.sort(X, axis=0))
    assert np.abs(np.mean([np.corrcoef(lump.T) for lump in lumps], axis=0) - np.corrcoef(X.T)).max() < 0.06


def test_unrounding_fills_a_grid_but_not_a_gap():
    spread = unrounded(np.repeat([0.0, 1, 2, 20, 21], 500)[:, None])
    assert np.histogram(spread, [-0.5, 0.5, 1.5, 3, 19, 20.5, 21.5])[0].tolist() == [500, 500, 500, 0, 500, 500]
    assert len(np.unique(spread)) == 2500


@pytest.mark.parametrize("n_set", [2, 20, 200, 1000])
def test_unrounding_blurs_a_flag_by_no_more_than_its_own_spread(n_set):
    flag = (np.arange(2000) < n_set).astype(float)
    spread = unrounded(np.c_[flag])[:, 0]
    assert spread[n_set:].std() < 1.15 * flag.std()
    assert spread[n_set:].max() <= spread[:n_set].min()


@pytest.mark.parametrize("n_flags", [2, 6])
def test_rare_standardised_flags_do_not_hide_clusters(n_flags):
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=1500)
    X = np.c_[1.6 * rng.normal(size=(3, 6))[groups] + rng.normal(size=(1500, 6)), np.zeros((1500, n_flags))]
    X[rng.choice(1500, (2, n_flags), replace=False), 6 + np.arange(n_flags)] = 1
    assert adjusted_rand_score(groups, sweep(X / X.std(axis=0), range(2, 13)).labels()) > 0.9
