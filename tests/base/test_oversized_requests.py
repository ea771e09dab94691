"""A request that cannot be met is refused quickly, before anything large is allocated."""

import itertools
import time

import numpy as np
import pytest
from sklearn.model_selection import LeavePOut

from gpuclust import PCA, GaussianMixture, KMedoids, sweep_neighbors

X, Y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2


def wide_pca():
    return PCA(1).fit(np.random.default_rng(0).normal(size=(4, 400_000)))


@pytest.mark.parametrize(
    ("prepare", "call", "error"),
    [
        (lambda: range(1, 10**9), lambda ks: sweep_neighbors(X, Y, ks), ValueError),
        (lambda: itertools.repeat(1), lambda ks: sweep_neighbors(X, Y, ks), ValueError),
        (lambda: LeavePOut(9), lambda cv: sweep_neighbors(X, Y, cv=cv), MemoryError),
        (lambda: KMedoids(3, init=range(10**10)), lambda model: model.fit(X), ValueError),
        (wide_pca, PCA.get_covariance, MemoryError),
        (wide_pca, PCA.get_precision, MemoryError),
        (lambda: GaussianMixture().fit(X), lambda model: model.sample(10**12), MemoryError),
        (lambda: GaussianMixture().fit(X), lambda model: model.sample(10**30), MemoryError),
    ],
)
def test_refused_within_two_seconds(prepare, call, error):
    argument, start = prepare(), time.process_time()
    with pytest.raises(error, match=r"would take|ks has more|init must"):
        call(argument)
    assert time.process_time() - start < 2
