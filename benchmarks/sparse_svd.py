"""These cases time TruncatedSVD, PCA and StandardScaler on sparse matrices, beside scikit-learn's defaults.

Quality is the share of the total variance that the components capture.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import decomposition, preprocessing

import gpuclust
from benchmarks import datasets
from benchmarks.gpu_timing import GpuCase, Race
from benchmarks.harness import OURS, Case, Contest, on_both_builds

PEER, OUR_CPU = "scikit-learn", "our CPU path"
Put = Callable[[Any], Any]


def documents(n_rows: int, n_words: int, length: int) -> Any:
    """Draw rows of unit length, whose words follow Zipf's law. Half of them are in the order of one of 200 topics."""
    rng = np.random.default_rng(0)
    rows = np.arange(n_rows).repeat(length)
    offsets = rng.integers(n_words, size=200)[rng.integers(200, size=n_rows)][rows] * (rng.random(len(rows)) < 0.5)
    words = ((n_words ** rng.random(len(rows))).astype(np.int64) + offsets) % n_words
    return preprocessing.normalize(sparse.csr_array((np.ones(len(rows)), (rows, words)), (n_rows, n_words)).sqrt())


def one_hot(n_rows: int, n_levels: int, n_columns: int) -> Any:
    """Encode independent columns of categories, some of which are commoner than others."""
    levels = (n_levels * np.random.default_rng(0).random((n_rows, n_columns)) ** 2).astype(np.int64)
    return sparse.csr_array(preprocessing.OneHotEncoder().fit_transform(levels))


def noise(n_rows: int, n_columns: int, per_row: int) -> Any:
    """Scatter entries at random, which gives singular values that are all close together."""
    return sparse.random_array((n_rows, n_columns), density=per_row / n_columns, format="csr", rng=0)


DATA: dict[str, Callable[[], Any]] = {
    "debian": datasets.debian_tfidf,
    "long-documents": partial(documents, 20_000, 50_000, 300),
    "one-hot": partial(one_hot, 500_000, 20, 10),
    "few-rows": partial(documents, 500, 200_000, 2000),
    "noise": partial(noise, 50_000, 20_000, 20),
    "small": partial(documents, 300, 1000, 30),
}


def put_sparse(X: Any, put: Put) -> Any:
    """Make a CSR matrix on the device that `put` puts arrays on."""
    arrays = tuple(map(put, (X.data, X.indices, X.indptr)))
    return X if isinstance(arrays[0], np.ndarray) else import_module("cupyx.scipy.sparse").csr_matrix(arrays, X.shape)


def _reduced(make: Any, count: int, X: Any) -> Any:
    (model := make(count, random_state=0)).fit_transform(X)
    return model


def captured(model: Any) -> float:
    return float(model.explained_variance_ratio_.sum())


def _less_accurate(rival: str, models: dict[str, Any]) -> str | None:
    """An estimate of a singular value from a subspace is never too large, so the larger of two is the better.

    TruncatedSVD maximises squares about zero, so even its exact answer may capture a trace less of the variance.
    """
    if (models[OURS].singular_values_ < models[rival].singular_values_ * (1 - 1e-9)).any():
        return "a singular value is less accurate"
    return "less variance is captured" if captured(models[OURS]) < captured(models[rival]) * (1 - 1e-4) else None


def reduce(name: str, data: str, count: int, put: Put) -> Contest:
    X = DATA[data]()
    contenders = {
        OURS: partial(_reduced, getattr(gpuclust, name), count, put_sparse(X, put)),
        PEER: partial(_reduced, getattr(decomposition, name), count, X),
    }
    return Contest(contenders, captured, partial(_less_accurate, PEER))


def scale(data: str, put: Put) -> Contest:
    def scales(library: Any, rows: Any) -> np.ndarray:
        (model := library.StandardScaler(with_mean=False)).fit_transform(rows)
        return model.scale_

    X = DATA[data]()
    contenders = {OURS: partial(scales, gpuclust, put_sparse(X, put)), PEER: partial(scales, preprocessing, X)}
    return Contest(contenders, None, lambda found: None if np.allclose(found[OURS], found[PEER]) else "wrong scales")


def race_on_a_gpu(name: str, put: Put, size: Callable[[int], int]) -> Race:
    host = documents(size(10**6), size(200_000), 50)
    make, count, X = getattr(gpuclust, name), min(100, min(host.shape) // 16), put_sparse(host, put)
    entrants = {
        OURS: lambda: partial(_reduced, make, count, X),
        OUR_CPU: lambda: partial(_reduced, partial(make, backend="numpy"), count, host),
    }
    return Race(entrants, partial(_less_accurate, OUR_CPU), captured)


CASES = [
    Case("sparse-svd/TruncatedSVD-debian-100", partial(reduce, "TruncatedSVD", "debian", 100), on_both_builds(2)),
    *(
        Case(f"sparse-svd/{name}-{data}-{count}", partial(reduce, name, data, count))
        for name, data, count in [
            ("TruncatedSVD", "debian", 2),
            ("TruncatedSVD", "long-documents", 100),
            ("TruncatedSVD", "one-hot", 10),
            ("TruncatedSVD", "few-rows", 50),
            ("TruncatedSVD", "noise", 50),
            ("TruncatedSVD", "small", 10),
            ("PCA", "debian", 100),
            ("PCA", "one-hot", 10),
        ]
    ),
    *(Case(f"sparse-svd/StandardScaler-{data}", partial(scale, data)) for data in ("debian", "one-hot")),
]
GPU_CASES = [
    GpuCase("sweeps", f"sparse-{name.lower()}-1Mx200k", partial(race_on_a_gpu, name), {OUR_CPU: 1})
    for name in ("TruncatedSVD", "PCA")
]
