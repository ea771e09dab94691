"""What surrounds the CUDA kernels: the launch, the self-tests, the fall-back and the waits."""

import io
import re
import subprocess
import sys
import time
import warnings
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import GaussianMixture, KMeans, NearestNeighbors, use_backend
from gpuclust._backend import gpu
from gpuclust._backend.selection import resolve_backend
from gpuclust._kernels import compiling
from gpuclust._kernels.request import Request
from gpuclust._primitives import gpu_status, mixture, router
from tests.support import emulator, oracles
from tests.support.blocks import block_of
from tests.support.processes import run_code

emulator_only = pytest.mark.emulator_only


@pytest.fixture
def untried(monkeypatch):
    """Nothing is known about any device, and every input is large enough for kernels."""
    for name, empty in [("_problems", {}), ("_warned", set()), ("_passed", set()), ("_distrusted", set())]:
        monkeypatch.setattr(gpu_status, name, empty)
    monkeypatch.setattr(router, "_FEW_ROWS", 0)


@emulator_only
@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (None, "pip install triton"),
        (RuntimeError("Failed to find C compiler."), "apt install gcc"),
        (subprocess.CalledProcessError(1, "gcc"), "apt install gcc"),
        (OSError(28, "No space left on device"), "No space left on device.*TRITON_CACHE_DIR"),
        (ValueError("out of resource: shared memory"), "ValueError: out of resource.*Upgrade triton"),
    ],
    ids=["missing", "no compiler", "no headers", "full disk", "other"],
)
def test_a_fault_gives_the_portable_answer_and_one_warning(backend, untried, monkeypatch, rng, error, remedy):
    if error:
        monkeypatch.setattr("tests.support.emulator.interpreter.interpret", Mock(side_effect=error))
    else:
        monkeypatch.setitem(sys.modules, "triton", None)
    X = oracles.mixture(rng, 60, 3)
    with use_backend(kernels="auto"), pytest.warns(UserWarning, match=remedy) as seen:
        models = [KMeans(4, init=X[:4]).fit(backend.put(X)) for _ in range(2)]
    assert [warning.message.__cause__ for warning in seen] == [error]
    for model in models:
        assert model.kernels_ == "portable"
        assert_array_equal(model.labels_, oracles.nearest(X, model.cluster_centers_))
    with pytest.raises(RuntimeError, match=f"cannot be honoured.*{remedy}") as raised:
        models[0].predict(backend.put(X))
    assert raised.value.__cause__ is error
    assert re.search(remedy, gpu_status.quick_check(resolve_backend("cupy", None)))


@emulator_only
def test_a_wrong_kernel_stops_only_its_own_primitive(backend, untried, monkeypatch, rng):
    from gpuclust._kernels.cuda import body as cuda

    top_k = cuda.top_k
    monkeypatch.setattr(cuda, "top_k", lambda *args: [found + 1 for found in top_k(*args)])
    X = oracles.mixture(rng, 60, 3)
    with use_backend(kernels="auto"):
        with pytest.warns(UserWarning, match="on the GPU for neighbors. A Triton kernel failed its check") as seen:
            models = [NearestNeighbors().fit(backend.put(X)) for _ in range(2)]
        assert len(seen) == 1
        assert [model.kernels_ for model in models] == ["portable"] * 2
        assert_array_equal(backend.get(models[0].kneighbors()[1]), NearestNeighbors().fit(X).kneighbors()[1])
        assert KMeans(2, init=X[:2], max_iter=1).fit(backend.put(X)).kernels_ == "fused"


@emulator_only
def test_a_missing_cublas_is_not_blamed_on_triton(backend, untried, monkeypatch):
    missing = ImportError("libcublas.so.13: cannot open shared object file")
    monkeypatch.setattr("cupy_backends.cuda.libs.cublas.gemmEx", Mock(side_effect=missing, __name__="gemmEx"))
    assert re.search(r"cannot use cuBLAS \(libcublas.*pip install", gpu.cupy_problem.__wrapped__())
    block = block_of(np.eye(3), backend.put)
    with pytest.raises(ImportError, match="libcublas"):
        gpu_status.run_self_test(block, Request("nearest_centers", 3))
    assert not gpu_status._distrusted


@pytest.mark.parametrize(
    ("triton", "pytorch", "problem"),
    [
        ("3.5.1", "with CUDA", "too old"),
        ("3.6.0", "absent", "needs PyTorch.*pip install -U triton"),
        ("3.6.0", "without CUDA", "CUDA build, or run: pip install -U triton"),
        ("3.6.0", "with CUDA", "^$"),
        ("3.9.0", "absent", "^$"),
        ("3.9.0", "without CUDA", "^$"),
        ("3.9.0", "without CUDA, and imported", "CUDA build, or do not import it"),
    ],
)
def test_pytorch_is_imported_only_for_a_triton_that_needs_it(tmp_path, triton, pytorch, problem):
    (tmp_path / "triton.py").write_text(f"__version__ = {triton!r}")
    works = f"class cuda: is_available = lambda: {pytorch == 'with CUDA'}"
    (tmp_path / "torch.py").write_text("raise ImportError('no torch')" if pytorch == "absent" else works)
    code = f"""
        import sys, types
        sys.path.insert(0, {str(tmp_path)!r})
        if {"imported" in pytorch}:
            import torch
        before = "torch" in sys.modules
        from gpuclust._backend.gpu import triton_problem
        print(triton_problem(types.SimpleNamespace(compute_capability="80")))
        assert {triton == "3.6.0"} or ("torch" in sys.modules) == before
        """
    assert re.search(problem, run_code(code).strip())


def test_an_old_gpu_is_named():
    assert "8.0" in gpu.triton_problem(SimpleNamespace(compute_capability="75"))


@emulator_only
@pytest.mark.parametrize(("d", "k", "dtype"), [(2, 3, "f8"), (16, 33, "f4"), (33, 65, "f2"), (200, 2, "f8")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_configuration_that_runs_was_tried_first(backend, untried, monkeypatch, rng, d, k, dtype):
    from gpuclust._primitives import self_test
    from tests.support.emulator import interpreter

    tried, passes = set(), self_test.passes

    def recorded(*args):
        with monkeypatch.context() as patch:
            patch.setattr(interpreter, "launched", tried)
            return passes(*args)

    monkeypatch.setattr(self_test, "passes", recorded)
    monkeypatch.setattr(interpreter, "launched", set())
    X = backend.put(rng.normal(size=(70, d)).astype(dtype).astype(np.promote_types(dtype, "f4")))
    KMeans(k, max_iter=1, random_state=0).fit(X).transform(X[:2, :])
    GaussianMixture(2, covariance_type="diag", max_iter=1, random_state=0).fit(X).predict(X)
    for metric in ("cosine", "manhattan"):
        NearestNeighbors(metric=metric).fit(X).kneighbors(X[:2, :])
    assert len(interpreter.launched) > 9
    assert interpreter.launched <= tried


def waits_per_iteration(fit):
    totals = []
    for n_iter in (1, 2, 5):
        with emulator.counting(interpret=False) as counts:
            assert fit(n_iter).n_iter_ == n_iter
        totals.append(counts.waits)
    return (totals[2] - totals[1]) / 3


@emulator_only
@pytest.mark.parametrize(("k", "metric"), [(5, "euclidean"), (5, "cosine"), (65, "euclidean")])
def test_lloyd_waits_once_in_an_iteration(backend, rng, k, metric):
    X = rng.random((900 if k > 5 else 200, 2)) - 0.5
    on_device = backend.put(X)

    def fit(n_iter):
        return KMeans(k, init=X[:k], max_iter=n_iter, tol=1e-12, metric=metric, algorithm="lloyd").fit(on_device)

    assert waits_per_iteration(fit) == 1


@emulator_only
@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_waits_once_in_an_iteration(backend, monkeypatch, rng, kind, kernels):
    monkeypatch.setattr(mixture, "_FLOAT32_PAYS_FROM", 0)
    X = backend.put(oracles.mixture(rng, 60, 2))

    def fit(n_iter):
        return GaussianMixture(2, covariance_type=kind, max_iter=n_iter, tol=0, random_state=0).fit(X)

    with use_backend(kernels=kernels):
        assert waits_per_iteration(fit) == 1


@emulator_only
def test_a_launch_goes_to_cupys_stream_with_aligned_addresses(backend, monkeypatch):
    import cupy

    from gpuclust._kernels.cuda import launcher, rows
    from tests.support.emulator.runtime import memory_at

    def run(grid, values, stream):
        (address, flag), *copies, count = values
        assert [each % 16 for each in copies] == [0, 0]
        calls.append(
            (grid, address, repr(flag), [memory_at(each, [2], "f4").tolist() for each in copies], count, stream)
        )

    calls, array = [], cupy.arange(4, dtype="f4")
    monkeypatch.setattr(launcher, "_binary_on", lambda *key: calls.append(key) or run)
    kernel = SimpleNamespace(fn=run, arg_names=["pair", "odd", "strided", "count", "A", "B"])
    gpu = launcher.Launcher(resolve_backend(None, array))
    with cupy.cuda.Stream() as stream:
        for _ in range(2):
            gpu(kernel, (7,), rows.Multipliers(array, True), array[1:3], array[::2], 2**40, B=2, A=1)
    types = ("*fp32", "i64"), "*fp32", "*fp32", "i64"
    configuration = launcher.Configuration(kernel, types, (("A", 1), ("B", 2)), warps=4, stages=2)
    launch = (7, 1, 1), array.data.ptr, "1", [[1, 2], [0, 2]], 2**40, stream.ptr
    assert calls == [(0, 90, configuration), launch, launch]


def test_running_out_of_gpu_memory_names_the_remedy():
    cupy = pytest.importorskip("cupy")
    with pytest.raises(MemoryError, match='backend="numpy"'), gpu.on_device(warnings.catch_warnings()):
        raise cupy.cuda.memory.OutOfMemoryError(2**40, 0)


@pytest.mark.triton_only
@pytest.mark.too_large_to_interpret
def test_kernels_follow_the_current_stream_without_pytorch(backend):
    code = """
        import sys, cupy, triton
        from importlib.machinery import PathFinder
        if tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 8):
            find = PathFinder.find_spec
            PathFinder.find_spec = lambda name, *args: None if name == "torch" else find(name, *args)
        from gpuclust import KMeans
        with cupy.cuda.Stream(non_blocking=True):
            X = cupy.repeat(cupy.arange(100, dtype="f4"), 10**5).reshape(-1, 10)
            model = KMeans(100, init=X[:: 10**4]).fit(X)
        print(model.kernels_, model.inertia_)
        """
    assert run_code(code) == "fused 0.0\n"


@emulator_only
def test_a_long_wait_for_triton_is_explained(backend, monkeypatch):
    from gpuclust._kernels.cuda import launcher

    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(compiling, "_wait", None)
    monkeypatch.setattr(compiling, "_PATIENCE", 0.3)
    for _ in range(5):
        launcher.despite_cache_trouble(lambda: time.sleep(0.2))
    assert stream.getvalue().count("compiling kernels for this GPU") == stream.getvalue().count("\n") == 1
