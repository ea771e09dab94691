"""A mixture's start does not depend on any column's unit, and several mixtures advance in one driver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import GaussianMixture, sweep_k
from gpuclust.cluster._kmeans.lloyd import no_progress
from gpuclust.mixture._covariances import COVARIANCE_TYPES
from gpuclust.mixture._em import em
from gpuclust.mixture._m_step import MixtureModel
from gpuclust.mixture._starts import start_at
from tests.support import oracles
from tests.support.blocks import source_of
from tests.support.processes import ROOT

with_units = pytest.mark.parametrize("kind", ["full", "tied", "diag"])


@with_units
@pytest.mark.parametrize("factor", [30, 1000, -1e-6])
@pytest.mark.parametrize("size", [200, 3000])
def test_two_groups_are_found_whatever_the_other_columns_unit(backend, rng, kind, factor, size):
    X, y = oracles.blobs(rng, [[0, 0], [8, 0]], size)
    model = GaussianMixture(2, covariance_type=kind, random_state=0)
    plain, scaled = (backend.get(model.fit_predict(backend.put(rows))) for rows in (X, X * [1, factor]))
    assert_array_equal(scaled, plain)
    assert min(np.mean(scaled != y), np.mean(scaled == y)) < 1e-3


@with_units
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "means"])
def test_overlapping_groups_get_the_same_labels_in_any_units(rng, kind, start):
    X, found = oracles.mixture(rng, 500, 4, np.float64), []
    for units in ([1, 1, 1, 1], [1e-3, 7, 1e5, 1]):
        options = {"means_init": X[:5] * units} if start == "means" else {"init_params": start}
        found.append(GaussianMixture(5, covariance_type=kind, random_state=0, **options).fit_predict(X * units))
    assert_array_equal(*found)


@with_units
@pytest.mark.parametrize("factor", [30, 1000])
@pytest.mark.parametrize("ks", [None, range(2, 6)])
def test_a_sweep_does_not_depend_on_a_columns_unit(rng, kind, factor, ks):
    X = oracles.blobs(rng, [[0, 0], [8, 0]], 200)[0]
    plain, scaled = (
        sweep_k(rows, ks, method="gmm", covariance_type=kind, random_state=0) for rows in (X, X * [1, factor])
    )
    assert plain.best_k == scaled.best_k == 2
    assert_allclose(scaled.scores["bic"] - plain.scores["bic"], 2 * len(X) * np.log(factor))


def test_the_parallel_groups_of_the_hard_table(backend):
    X = np.loadtxt(ROOT / "tests" / "segmentation" / "tables" / "parallel_groups.csv", delimiter=",", skiprows=1)
    rows, halves = backend.put(X), np.arange(len(X)) >= len(X) // 2
    one, two = (GaussianMixture(k, random_state=0).fit(rows) for k in (1, 2))
    n_differing = np.count_nonzero(backend.get(two.predict(rows)) != halves)
    assert min(n_differing, len(X) - n_differing) <= 1  # One row lies nearer to the other group.
    assert two.bic(rows) < one.bic(rows) - 400
    assert sweep_k(X, method="gmm", random_state=0).best_k == 2


@pytest.mark.parametrize(("n_groups", "n_features", "size"), [(2, 5, 200), (3, 2, 200), (4, 2, 200), (2, 3, 20_000)])
def test_long_parallel_groups_at_any_tilt(rng, n_groups, n_features, size):
    X, y = oracles.blobs(rng, 12 * np.arange(n_groups)[:, None] * np.eye(n_features)[1], size)
    X[:, 0] *= 25
    X = X @ np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]
    assert oracles.same_partition(GaussianMixture(n_groups, random_state=0).fit_predict(X), y)


@with_units
def test_far_apart_groups_in_one_column_are_not_lost_in_the_noise_of_others(rng, kind):
    X, y = oracles.blobs(rng, np.c_[20 * np.arange(8), np.zeros((8, 2))], 60)
    assert oracles.same_partition(GaussianMixture(8, covariance_type=kind, random_state=0).fit_predict(X), y)


def test_a_small_far_group_that_an_even_sample_would_miss_gets_a_component(rng):
    X = np.r_[rng.normal(size=(100_000, 3)), 500 + rng.normal(size=(8, 3))]
    assert sorted(np.bincount(GaussianMixture(2, random_state=0).fit_predict(X))) == [8, 100_000]


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_mixtures_of_different_k_equal_those_run_alone(backend, rng, kind):
    X = oracles.mixture(rng, 300, 3, np.float64)
    data = source_of(X, backend.put, (100,))
    model, with_a_dead_component = MixtureModel(data, COVARIANCE_TYPES[kind], None), np.r_[X[:2], [[1e6] * 3]]
    runs = [[start_at(data, model, backend.put(means))] for means in (X[:1], X[:5], with_a_dead_component)]
    for run, found in zip(runs, em(data, model, runs, 30, 1e-3, no_progress), strict=True):
        (alone,) = em(data, model, [run], 30, 1e-3, no_progress)
        assert_allclose(found.log_likelihoods, alone.log_likelihoods, rtol=1e-10)
        assert_allclose(backend.get(found.components.covariances), backend.get(alone.components.covariances), atol=1e-8)
        assert backend.get(found.components.weights).min() > 1e-4
