"""Changing an input after the fit never changes the model, whatever the input is and whatever the memory budget."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import gpuclust
from gpuclust import NearestNeighbors, load, save, use_backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._base.ownership import private_copy
from tests.support.estimators import ESTIMATOR_NAMES

X = np.random.default_rng(0).integers(1, 200, (120, 3)) * 1.0


class Wrapper:
    """An array that is read by slicing, but is in memory, as xarray's are."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows):
        return self._array[rows]

    def __setitem__(self, rows, value):
        self._array[rows] = value

    def __array__(self, dtype=None, copy=None):
        return self._array


def mapped(folder, mode):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode=mode)


FORMS = {
    "array": lambda folder: X.copy(),
    "bytes": lambda folder: X.astype("u1"),
    "fortran": lambda folder: np.asfortranarray(X),
    "view": lambda folder: np.r_[X, X][:120],
    "frame": lambda folder: pd.DataFrame(X.copy(), copy=False),
    "copy-on-write": lambda folder: mapped(folder, "c"),
    "copy of a memmap": lambda folder: mapped(folder, "r").copy(),
    "wrapper": lambda folder: Wrapper(X.copy()),
    "zarr in memory": lambda folder: zarr.create_array({}, data=X),
    "hdf5 in memory": lambda folder: h5py.File(folder / "X", "w", driver="core").create_dataset("X", data=X),
}


@pytest.mark.parametrize("memory", [9000, None])
@pytest.mark.parametrize("form", FORMS)
def test_neighbours_copy_whatever_is_in_memory(form, memory, tmp_path):
    rows, expected = FORMS[form](tmp_path), NearestNeighbors().fit(X).kneighbors(X[:9])
    with use_backend(memory=memory):
        model = NearestNeighbors().fit(rows)
        getattr(rows, "iloc", rows)[:] = 0
        assert_array_equal(model.kneighbors(X[:9]), expected)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").kneighbors(X[:9]), expected)


@pytest.mark.parametrize("memory", [9000, None])
@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_no_model_changes_with_its_inputs(name, memory, tmp_path):
    model, inputs = getattr(gpuclust, name)(), {"X": X.copy(), "y": np.arange(120) % 3}
    if "sample_weight" in model.get_metadata_routing().fit.requests:
        inputs["sample_weight"] = np.ones(120)
    starts = {"KMeans": {"init": X[:8].copy()}, "MiniBatchKMeans": {"init": X[:8].copy()}}
    start = (starts | {"GaussianMixture": {"means_init": X[:1].copy()}}).get(name, {})
    with use_backend(memory=memory):
        model.set_params(**start).fit(**inputs)
    fields = [value for value in model._to_fields().values() if isinstance(value, np.ndarray)]
    assert fields
    assert not any(np.shares_memory(field, given) for field in fields for given in (inputs | start).values())


def test_a_copy_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match=r"own copy.*memmap"):
        private_copy(np.broadcast_to(1.0, (10**12, 10)), resolve_backend("numpy", None))
