"""This module is the array API namespace of the CPU.

It is array-api-compat's namespace for NumPy, except that the commonest functions go straight to NumPy's compiled code.
On a small array, the Python wrappers around that code take several times as long as the work.
"""

from functools import partial

import numpy as np
from array_api_compat.numpy import *  # noqa: F403
from array_api_compat.numpy import linalg as linalg

from gpuclust._backend.arrays import Array

sum = partial(np.add.reduce, axis=None)
max = partial(np.maximum.reduce, axis=None)
min = partial(np.minimum.reduce, axis=None)
all = partial(np.logical_and.reduce, axis=None)
any = partial(np.logical_or.reduce, axis=None)

arange, asarray, empty, eye, full = np.arange, np.asarray, np.empty, np.eye, np.full
empty_like, full_like, ones_like, zeros_like = np.empty_like, np.full_like, np.ones_like, np.zeros_like
# Stability could only order the zeros of both signs, and an unstable sort of numbers is several times as quick.
sort = np.sort


def astype(array: Array, dtype: object, copy: bool = True) -> Array:
    return array.astype(dtype, copy=copy)


def reshape(array: Array, shape: tuple[int, ...]) -> Array:
    return array.reshape(shape)


def take(array: Array, indices: Array, axis: int | None = None) -> Array:
    return array.take(indices, axis)


def nonzero(array: Array) -> Array:
    return array.nonzero()


def argsort(array: Array, axis: int = -1, stable: bool = True) -> Array:
    return array.argsort(axis, stable=stable)
