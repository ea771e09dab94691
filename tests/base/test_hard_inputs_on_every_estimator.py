"""The kinds of hard input that apply to any estimator, on each of them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils import get_tags

import gpuclust
from gpuclust import use_backend
from gpuclust._backend.arrays import to_host
from tests.support.estimators import ESTIMATOR_NAMES

_OPTIONS = {"n_clusters": 3, "n_components": 3, "random_state": 0, "whiten": True, "n_estimators": 8, "eps": 30}
MODELS = {name: getattr(gpuclust, name)() for name in ESTIMATOR_NAMES}
for _model in MODELS.values():
    _model.set_params(**{name: value for name, value in _OPTIONS.items() if name in _model.get_params()})
pytestmark = pytest.mark.parametrize("name", MODELS)


def data(seed=0, n=90):
    """Whole numbers below 256, which every dtype holds and which shift and scale by powers of two exactly."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    return np.array([[40, 40, 60, 200], [120, 200, 40, 60], [200, 60, 190, 120]])[y] + rng.integers(
        -30, 30, (n, 4)
    ) * 1.0, y


def answer(name, X, y, rows=None, unit=1):
    model = clone(MODELS[name])
    model.set_params(**{"eps": model.eps * unit} if hasattr(model, "eps") else {})
    found = apply(model.fit(X, y), X if rows is None else rows)
    return found / model.singular_values_[0] if name == "TruncatedSVD" else found


def apply(model, rows):
    """Something that does not depend on the units."""
    if hasattr(model, "cut"):
        return model.labels_
    if hasattr(model, "predict") or hasattr(model, "transform"):
        return to_host(model.predict(rows) if hasattr(model, "predict") else model.transform(rows))
    return to_host(model.kneighbors(rows, return_distance=False))


@pytest.mark.parametrize(
    ("dtype", "scale", "shift"),
    [("f8", 1, 1.7e9), ("f4", 2.0**-10, 1000), ("f4", 2.0**60, 0), ("f4", 2.0**-83, 0), ("f8", 2.0**-300, 0)],
)
def test_units_and_offsets(backend, name, dtype, scale, shift):
    X, y = data()
    shift *= name != "TruncatedSVD"  # It does not centre the rows.
    moved = backend.put((X * scale + shift).astype(dtype))
    assert_allclose(answer(name, moved, y, unit=scale), answer(name, X, y), atol=1e-5)


@settings(max_examples=6)
@given(
    seed=st.integers(0, 99), n=st.integers(30, 200), exponent=st.integers(-60, 60), shift=st.integers(-(2**30), 2**30)
)
def test_fused_equals_portable_in_any_units(name, seed, n, exponent, shift):
    X, y = data(seed, n)
    shift *= name != "TruncatedSVD"
    with use_backend(kernels="portable"):
        expected = answer(name, X, y)
    with use_backend(kernels="fused"):
        assert_allclose(answer(name, (X + shift) * 2.0**exponent, y, unit=2.0**exponent), expected, atol=1e-6)


def test_forms_of_input(name):
    X, y = data()
    expected, readonly = answer(name, X, y), X.copy()
    readonly.flags.writeable = False
    forms = [readonly, np.asfortranarray(X), X[::-1].copy()[::-1], *map(X.astype, (">f8", "f2", "u1", "i8", object))]
    for form in [*forms, X.tolist(), pd.DataFrame(X)]:
        assert_allclose(answer(name, form, y), expected, atol=1e-5)
        assert_array_equal(form, X)
    assert_allclose(answer(name, X.astype("f4"), y, X), expected, atol=1e-5)
    assert_allclose(answer(name, X, y, X.astype("f4")), expected, atol=1e-5)
    assert_array_equal(answer(name, X > 100, y), answer(name, (X > 100).astype("f4"), y))


def test_the_model_owns_its_data_and_pickles(name):
    X, y = data()
    model = clone(MODELS[name]).fit(scratch := X.copy(), labels := y.copy())
    expected, scratch[:], labels[:] = apply(model, X), 0, 0
    assert_array_equal(apply(model, X), expected)
    assert_array_equal(apply(pickle.loads(pickle.dumps(model)), X), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_degenerate_data_gives_finite_answers(backend, name):
    X, y = data()
    for rows in (np.full_like(X, 0.1), X[np.arange(len(X)) % 2], X[:, [0, 0, 1, 1]].astype("f4")):
        assert np.isfinite(answer(name, backend.put(rows), y)).all()


def test_bad_input_is_refused_with_its_cause(name):
    X, y = data()
    if not get_tags(MODELS[name]).input_tags.sparse:
        with pytest.raises((TypeError, ValueError), match=f"{type(MODELS[name]).__name__}.* sparse"):
            answer(name, scipy.sparse.csr_array(X), y)
    for value, word in [(-np.inf, "infinity"), *[(np.nan, "NaN")] * (not get_tags(MODELS[name]).input_tags.allow_nan)]:
        with pytest.raises(ValueError, match=f"{word} at row 17, column 2"):
            answer(name, np.asfortranarray(np.where(np.arange(X.size).reshape(X.shape) == 70, value, X)), y)
    if not hasattr(MODELS[name], "cut"):
        with pytest.raises(ValueError, match="same order"):
            answer(name, frame := pd.DataFrame(X), y, frame[[1, 0, 2, 3]])


def test_one_result_from_many_threads(name):
    X, y = data(n=3000)
    with use_backend(threads=1):
        expected = answer(name, X, y).tobytes()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: answer(name, X, y).tobytes(), range(4))) == {expected}
