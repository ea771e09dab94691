"""The routines of Thrust, cuBLAS and cuSOLVER that CuPy calls for gpuclust, done by NumPy and LAPACK.

They take the arguments of CuPy's bindings: addresses of matrices in Fortran order, and their leading dimensions. A
routine that is not here fails as CuPy tries to load its library.
"""

import sys
from importlib import import_module
from types import SimpleNamespace

import cupy
import numpy as np
from scipy.linalg import lapack

from tests.support.emulator import counts
from tests.support.emulator.runtime import memory_at

_DTYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2")}  # These are CUDA's codes for them.
_DOUBLE, _LOWER = 1, 0


def _matrix(address, n_rows, n_columns, leading, code=_DOUBLE, transposed=False):
    size = _DTYPES[code].itemsize
    strides = (leading * size, size) if transposed else (size, leading * size)
    return memory_at(address, (n_rows, n_columns), _DTYPES[code], strides)


def _vector(address, length, dtype="f8"):
    return memory_at(address, (length,), dtype)


def _batch(count, *tables):
    return zip(*(_vector(table, count, "u8").tolist() for table in tables), strict=True)


def _sort(dtype, values, keys, shape, descending=False):
    assert not descending
    memory_at(values, shape, dtype).sort(kind="stable")


def _argsort(dtype, order, values, keys, shape, descending=False):
    assert not descending
    memory_at(order, shape, "i8")[...] = memory_at(values, shape, dtype).argsort(kind="stable")


def _partition(array, kth, axis=-1):
    """CuPy's own kernel relies on a warp's threads running in step. A sorted array is partitioned too."""
    if not -array.shape[axis] <= kth < array.shape[axis]:
        raise ValueError(f"kth(={kth}) out of bounds {array.shape[axis]}")
    return cupy.sort(array, axis)


# CuPy's products always have alpha = 1 and beta = 0.
def _gemm(_, flip_a, flip_b, m, n, k, alpha, a, a_code, lda, b, b_code, ldb, beta, c, c_code, ldc, *rest):
    left, right = _matrix(a, m, k, lda, a_code, flip_a), _matrix(b, k, n, ldb, b_code, flip_b)
    _matrix(c, m, n, ldc, c_code)[...] = left @ right


def _gemm_strided(_, flip_a, flip_b, m, n, k, alpha, *operands):
    a, code, lda, a_step, b, _, ldb, b_step, beta, c, _, ldc, c_step, count, *_ = operands
    for at in range(0, count * _DTYPES[code].itemsize, _DTYPES[code].itemsize):
        left, right = (a + at * a_step, code, lda), (b + at * b_step, code, ldb)
        _gemm(None, flip_a, flip_b, m, n, k, alpha, *left, *right, beta, c + at * c_step, code, ldc)


def _gemm_batched(code):
    def gemm(_, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
        for left, right, out in _batch(count, a, b, c):
            _gemm(None, flip_a, flip_b, m, n, k, alpha, left, code, lda, right, code, ldb, beta, out, code, ldc)

    return gemm


def _getrf_batched(_, n, a, lda, pivots, infos, count):
    for index, (address,) in enumerate(_batch(count, a)):
        matrix = _matrix(address, n, n, lda)
        matrix[...], order, _vector(infos, count, "i4")[index] = lapack.dgetrf(matrix)
        _vector(pivots + 4 * n * index, n, "i4")[...] = order + 1


def _getri_batched(_, n, a, lda, pivots, c, ldc, infos, count):
    for index, (factors, out) in enumerate(_batch(count, a, c)):
        found = lapack.dgetri(_matrix(factors, n, n, lda), _vector(pivots + 4 * n * index, n, "i4") - 1)
        _matrix(out, n, n, ldc)[...], _vector(infos, count, "i4")[index] = found


def _potrf(_, triangle, n, a, lda, workspace, size, info):
    matrix = _matrix(a, n, n, lda)
    matrix[...], _vector(info, 1, "i4")[0] = lapack.dpotrf(matrix, lower=triangle == _LOWER, clean=False)


def _potrf_batched(_, triangle, n, a, lda, infos, count):
    for index, (address,) in enumerate(_batch(count, a)):
        _potrf(None, triangle, n, address, lda, None, None, infos + 4 * index)


def _syevd(_, parameters, job, triangle, n, a_code, a, lda, w_code, w, *rest):
    matrix = _matrix(a, n, n, lda, a_code)
    _vector(w, n, _DTYPES[w_code])[...], matrix[...] = np.linalg.eigh(matrix, "L" if triangle == _LOWER else "U")


def _geqrf(_, m, n, a, lda, tau, *rest):
    matrix = _matrix(a, m, n, lda)
    matrix[...], _vector(tau, min(m, n))[...], *_ = lapack.dgeqrf(matrix)


def _orgqr(_, m, n, k, a, lda, tau, *rest):
    matrix = _matrix(a, m, n, lda)
    matrix[...] = lapack.dorgqr(matrix, _vector(tau, k))[0]


def _gesvd(_, u_job, vt_job, m, n, a, lda, s, u, ldu, vt, ldvt, *rest):
    left, _vector(s, n)[...], right = np.linalg.svd(_matrix(a, m, n, lda), full_matrices=u_job == ord("A"))
    for job, address, leading, factor in (u_job, u, ldu, left), (vt_job, vt, ldvt, right):
        if job != ord("N"):
            address, leading = (a, lda) if job == ord("O") else (address, leading)
            _matrix(address, *factor.shape, leading)[...] = factor


_ROUTINES = {
    "cupy.cuda.thrust": {"sort": _sort, "argsort": _argsort},
    "cupy_backends.cuda.libs.cublas": {
        "gemmEx": _gemm,
        "gemmStridedBatchedEx": _gemm_strided,
        "sgemmBatched": _gemm_batched(0),
        "dgemmBatched": _gemm_batched(_DOUBLE),
        "dgetrfBatched": _getrf_batched,
        "dgetriBatched": _getri_batched,
    },
    "cupy_backends.cuda.libs.cusolver": {
        "dpotrf": _potrf,
        "dpotrfBatched": _potrf_batched,
        "xsyevd": _syevd,
        "dgeqrf": _geqrf,
        "dorgqr": _orgqr,
        "dgesvd": _gesvd,
    },
}
# These calls launch nothing. They make handles, or give versions and the sizes of workspaces.
_CONSTANTS = {
    "cupy_backends.cuda.libs.cublas": {"create": 1, "destroy": None, "getVersion": 130_100},
    "cupy_backends.cuda.libs.cusolver": {
        **{"create": 1, "destroy": None, "createParams": 1, "destroyParams": None, "_getVersion": 12_000},
        **{f"{name}_bufferSize": 1 for name in ("dpotrf", "dgeqrf", "dorgqr", "dgesvd")},
        "xsyevd_bufferSize": (8, 8),
    },
    "cupyx.cusolver": {"check_availability": True},
}


def _counted(name, routine):
    def call(*args, **options):
        counts.note_launch(name)
        with np.errstate(all="ignore"):
            routine(*args, **options)

    call.__name__ = name
    return call


def replace_libraries():
    for module, routines in _ROUTINES.items():
        for name, routine in routines.items():
            setattr(import_module(module), name, _counted(name, routine))
    for module, constants in _CONSTANTS.items():
        for name, value in constants.items():
            setattr(import_module(module), name, lambda *_, value=value: value)
    cupy.partition = _partition
    # CuPy's sparse matrices ask cuSPARSE for a descriptor when they are made. gpuclust uses nothing else of it.
    sys.modules["cupyx.cusparse"] = import_module("cupyx").cusparse = SimpleNamespace(
        MatDescriptor=SimpleNamespace(create=object)
    )
