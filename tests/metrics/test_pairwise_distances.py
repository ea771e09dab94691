import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust.metrics import pairwise_distances
from tests.support import oracles


@pytest.mark.parametrize(
    ("metric", "p", "expected"),
    [
        ("euclidean", 2, 5), ("l2", 2, 5), ("sqeuclidean", 2, 25), ("manhattan", 2, 7), ("cityblock", 2, 7),
        ("chebyshev", 2, 4), ("minkowski", 1, 7), ("minkowski", 3, 91 ** (1 / 3)), ("minkowski", np.inf, 4),
        ("minkowski", 5000, 4), ("cosine", 2, 1 - 1 / 26**0.5), ("hamming", 2, 2 / 3), ("mismatch", 2, 2),
    ],
)  # fmt: skip
def test_by_hand(backend, metric, p, expected):
    X, Y = backend.put([[0.0, 0, 1]]), backend.put([[3.0, -4, 1]])
    result = pairwise_distances(X, Y, metric, p=p)
    assert (type(result), result.device) == (type(X), X.device)
    assert backend.get(result)[0, 0] == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("metric", [name for name in oracles.METRICS if name != "mismatch"])
@pytest.mark.parametrize(("n", "m", "d"), [(70, 33, 1), (5, 131, 19), (40, 40, 200)])
def test_equals_scipy(backend, rng, metric, n, m, d):
    X, Y = (rng.integers(1, 5, (size, d)) / 3 for size in (n, m))
    options = {"p": 1.5} if metric == "minkowski" else {}
    expected = cdist(X, Y, "cityblock" if metric == "manhattan" else metric, **options)
    assert_allclose(
        backend.get(pairwise_distances(backend.put(X), backend.put(Y), metric, **options)), expected, 1e-13, 1e-15
    )


@pytest.mark.parametrize("metric", oracles.METRICS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1000), (np.float64, 1.7e9)])
def test_at_an_offset_it_is_symmetric_with_a_zero_diagonal(backend, rng, metric, dtype, offset):
    X = (rng.normal(size=(60, 16)) + offset).astype(dtype)
    found = backend.get(pairwise_distances(backend.put(X), metric=metric, p=3))
    assert_array_equal(found, found.T)
    assert not found.diagonal().any()
    assert_allclose(
        found, oracles.distances(X, X, metric, 3), rtol=1e-5 if metric == "cosine" else 4 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("unit", [1e-300, 1e-120, 1e120, 1e300])
@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("manhattan", 2), ("minkowski", 7)])
@pytest.mark.interpreted
def test_extreme_units(backend, rng, unit, metric, p):
    X = rng.normal(size=(9, 4))
    found = backend.get(pairwise_distances(backend.put(X * unit), metric=metric, p=p))
    assert_allclose(found / unit, oracles.distances(X, X, metric, p), rtol=1e-12)


@pytest.mark.interpreted
def test_unsigned_bytes_do_not_wrap(backend):
    assert backend.get(pairwise_distances(backend.put(np.uint8([[10], [250]])))).tolist() == [[0, 240], [240, 0]]


@pytest.mark.parametrize("form", [lambda text: [text], lambda text: [list(text)], lambda text: np.array([list(text)])])
def test_strings(form):
    assert pairwise_distances(form("hello bioz"), form("hallo bios"), "mismatch").tolist() == [[2]]
    assert pairwise_distances(form("hello bioz"), form("hallo bios"), "hamming").tolist() == [[0.2]]


def test_categories_and_missing_values():
    frame = pd.DataFrame({"vote": ["y", "n", None], "age": pd.array([30, None, None]), "x": [np.nan, 1.5, 1.5]})
    assert pairwise_distances(frame, metric="mismatch").tolist() == [[0, 3, 3], [3, 0, 1], [3, 1, 0]]
    assert pairwise_distances(frame, [["?", 30.0, None]], "mismatch").tolist() == [[1], [3], [3]]
    assert pairwise_distances(np.array([[2**60], [2**60 + 1]]), metric="mismatch").tolist() == [[0, 1], [1, 0]]


def test_categories_survive_mixed_dtypes_and_time_units():
    assert pairwise_distances(pd.DataFrame({"id": [2**53, 2**53 + 1], "x": 0.5}), metric="mismatch")[0, 1] == 1
    days = np.array([["2020-01-01"], ["NaT"]], "M8[D]")
    assert pairwise_distances(days, days.astype("M8[ns]"), "mismatch").tolist() == [[0, 1], [1, 0]]


def test_precomputed_is_returned():
    assert pairwise_distances([[0, 2], [2, 0]], metric="precomputed").tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (([[1, 2]], [[1]]), {}, "X has 2 columns, but Y has 1"),
        (([[1, 2]], [[1]], "hamming"), {}, "X has 2 columns, but Y has 1"),
        (([[1]], [[np.nan]]), {}, "Y contains NaN at row 0"),
        (([[1]], None, "minkowski"), {"p": 0.5}, "p must be"),
        (([[0], [1], [1e300]],), {}, "placeholder"),
        (([[1]], None, "mahalanobis"), {}, "metric must be one of"),
        (([[1, 2]], None, "precomputed"), {}, "square"),
        (([[1, 2]], [[1]], "precomputed"), {}, "a column for each of the 1 rows"),
        (([[0, -1], [1, 0]], None, "precomputed"), {}, "row 0, column 1"),
        ((["ab", "abc"], None, "mismatch"), {}, "one length"),
        ((pd.DataFrame([[1, 2]]), pd.DataFrame([[1, 2]], columns=[1, 0])), {}, "same order"),
    ],
)
def test_bad_input(args, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(*args, **options)


def test_a_matrix_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("gpuclust._backend.memory.capacity", lambda backend: 2**34)
    with pytest.raises(MemoryError, match=r"70,000 x 70,000 distances would take 36.5 GiB"):
        pairwise_distances(np.zeros((70_000, 2)))
