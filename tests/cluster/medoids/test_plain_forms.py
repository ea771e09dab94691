"""Medoids are the same whether their routines are compiled or not, and so is every sum on the way to them."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import KMedoids
from gpuclust._kernels.cpu.lazy_compiler import in_form
from gpuclust._kernels.cpu.sequential import additions, swaps
from gpuclust.cluster._medoids import clara
from tests.support.plain_forms import METRICS, TABLES, in_metric, on_both_paths, withhold_kernel

METHODS = ["pam", "fasterpam", "clara"]


def outcome(model):
    return model.medoid_indices_.tolist(), model.labels_.tolist(), model.inertia_, model.n_iter_


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("method", METHODS)
def test_both_forms_choose_the_same_medoids(rng, method, table):
    for shape, k in [((9, 3), 1), ((47, 2), 2), ((300, 3), 7), ((150, 13), 30)]:
        X, model = TABLES[table](rng, shape), KMedoids(k, method=method, sample_size=90, random_state=0)
        for weights in (None, rng.integers(0, 4, len(X)) / 3):
            plain, compiled = on_both_paths(model, X, sample_weight=weights)
            assert outcome(plain) == outcome(compiled)


@pytest.mark.parametrize("metric", METRICS)
def test_both_forms_agree_in_every_metric(rng, metric):
    X = in_metric(TABLES["tenths"](rng, (120, 11)), metric, rng)
    plain, compiled = on_both_paths(KMedoids(6, metric=metric, p=3), X)
    assert (plain.medoid_indices_.tolist(), plain.n_iter_) == (compiled.medoid_indices_.tolist(), compiled.n_iter_)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("table", ["untied", "tenths"])
def test_the_sums_behind_the_choices_have_the_same_bits(rng, table, dtype):
    """The choices allow for rounding, so equal medoids alone would hide sums that are added in another order."""
    X, weights, n = TABLES[table](rng, (101, 3)), rng.random(101), 101
    matrix, (changes, costs, expected), slots = cdist(X, X).astype(dtype), np.empty((3, n)), np.empty(n, np.int64)
    plain, compiled = (swaps.Swaps(matrix, weights, [3, 1, 4, 15], 1, form) for form in (False, True))
    for row, slot in [(20, 0), (30, 2), (3, 2)]:
        plain.swap(row, slot)
        compiled.swap(row, slot)
        assert [part.tobytes() for part in plain._state] == [part.tobytes() for part in compiled._state]
        state = compiled._state
        in_form(swaps._evaluate_all, True)(np.zeros(1, np.int64), state, np.empty(4), changes, slots)
        assert np.array_equal(swaps._evaluate_together(state, slice(0, n)), (changes, slots))
        assert changes.any()
    arrays = state.matrix, state.weights, state.firsts
    in_form(additions._costs_by_vectors, True)(np.zeros(1, np.int64), *arrays, expected)
    additions._costs_by_numpy(*arrays, costs)
    assert costs.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("method", "kernel"),
    [("pam", additions._costs_by_vectors), ("pam", swaps._evaluate_all), ("clara", swaps._swap_first_gain)],
)
def test_a_job_starts_again_if_a_kernel_is_missing(rng, monkeypatch, method, kernel):
    X, model = rng.normal(size=(200, 4)), KMedoids(5, method=method, sample_size=50, random_state=0)
    expected, restarted = outcome(model.fit(X)), withhold_kernel(monkeypatch, kernel)
    assert outcome(model.fit(X)) == expected
    assert restarted


@pytest.mark.parametrize(("max_iter", "n_samples"), [(300, 1), (1, 5)])
def test_clara_does_not_repeat_a_converged_sample_of_all_the_rows(rng, monkeypatch, max_iter, n_samples):
    calls, faster_pam = [], clara.faster_pam
    monkeypatch.setattr(clara, "faster_pam", lambda *job: calls.append(1) or faster_pam(*job))
    KMedoids(5, method="clara", max_iter=max_iter, random_state=0).fit(rng.normal(size=(200, 4)))
    assert len(calls) == n_samples
