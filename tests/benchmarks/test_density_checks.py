"""The density benchmarks pass right answers and notice wrong ones."""

from benchmarks import datasets, density
from gpuclust import DBSCAN, HDBSCAN

X = datasets.mixture(150, 3, 4)


def test_the_check_of_dbscan():
    model = DBSCAN(density.eps_for(X), min_samples=density.MIN_SAMPLES).fit(X)
    assert density.dbscan_fault(X, model) is None
    model.labels_[model.core_sample_indices_[0]] += 1
    assert "wrong label" in density.dbscan_fault(X, model)


def test_the_check_of_hdbscan():
    assert density.hdbscan_fault(X, HDBSCAN(density.MIN_SAMPLES).fit(X)) is None
    assert "wrong core distance" in density.hdbscan_fault(X, HDBSCAN(density.MIN_SAMPLES + 1).fit(X))
