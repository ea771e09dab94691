"""What surrounds the CUDA kernels: the launch, the trials, the fall-back, host transfers, and CuPy's names."""

import ast
import sys
import warnings
from collections import Counter
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuclust
from gpuclust import GaussianMixture, KMeans, NearestNeighbors, use_backend
from gpuclust._backend import gpu
from gpuclust._backend.backend import Backend
from gpuclust._primitives import gpu_status, mixture, router
from tests.conftest import INTERPRETED, ROUTES
from tests.support import oracles
from tests.support.processes import run_code

on_the_stand_in = pytest.mark.parametrize("backend", [INTERPRETED], indirect=True, ids=["interpreted"])
REAL_TRITON_PROBLEM = gpu.triton_problem


@pytest.fixture
def untried(monkeypatch):
    """Nothing is known about any device, and every input is large enough for kernels."""
    for name, empty in [("_problems", {}), ("_warned", set()), ("_passed", set())]:
        monkeypatch.setattr(gpu_status, name, empty)
    monkeypatch.setattr(router, "_FEW_ROWS", 0)


def no_compiler(self, configuration, grid, args):
    raise RuntimeError("Failed to find C compiler.")


def wrong_labels(run):
    def broken(self, configuration, grid, args):
        run(self, configuration, grid, args)
        if configuration.kernel.__name__ == "_reassign":
            args[-1][-1] ^= 1

    return broken


@on_the_stand_in
@pytest.mark.parametrize(
    ("fault", "remedy"), [("missing", "pip install triton"), ("compiler", "apt install gcc"), ("wrong", "failed its")]
)
def test_a_fault_gives_the_portable_answer_and_one_warning(backend, untried, monkeypatch, rng, fault, remedy):
    from tests.support.interpreter import Interpreter

    if fault == "missing":
        ampere = SimpleNamespace(compute_capability="80")
        monkeypatch.setattr(gpu, "triton_problem", lambda device: REAL_TRITON_PROBLEM(ampere))
        monkeypatch.setitem(sys.modules, "triton", None)
    else:
        monkeypatch.setattr(Interpreter, "_run", no_compiler if fault == "compiler" else wrong_labels(Interpreter._run))
    X = oracles.mixture(rng, 60, 3)
    with use_backend(kernels="auto"), warnings.catch_warnings(record=True, action="always") as seen:
        models = [KMeans(4, init=X[:4]).fit(backend.put(X)) for _ in range(2)]
    assert [remedy in str(warning.message) for warning in seen] == [True]
    for model in models:
        assert model.kernels_ == "portable"
        assert_array_equal(model.labels_, oracles.nearest(X, model.cluster_centers_))
    with pytest.raises(RuntimeError, match=f"cannot be honoured.*{remedy}"):
        models[0].predict(backend.put(X))


def test_an_old_gpu_is_named():
    assert "8.0" in gpu.triton_problem(SimpleNamespace(compute_capability="75"))


@on_the_stand_in
@pytest.mark.parametrize(("d", "k", "dtype"), [(2, 3, "f8"), (16, 33, "f4"), (33, 65, "f2"), (200, 2, "f8")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_configuration_that_runs_was_tried_first(backend, untried, monkeypatch, rng, d, k, dtype):
    from gpuclust._primitives import self_test
    from tests.support.interpreter import Interpreter

    tried, passes = set(), self_test.passes

    def recorded(*args):
        with monkeypatch.context() as patch:
            patch.setattr(Interpreter, "launched", tried)
            return passes(*args)

    monkeypatch.setattr(self_test, "passes", recorded)
    monkeypatch.setattr(Interpreter, "launched", set())
    X = backend.put(rng.normal(size=(70, d)).astype(dtype).astype(np.promote_types(dtype, "f4")))
    KMeans(k, max_iter=1, random_state=0).fit(X).transform(X[:2, :])
    GaussianMixture(2, covariance_type="diag", max_iter=1, random_state=0).fit(X).predict(X)
    for metric in ("cosine", "manhattan"):
        NearestNeighbors(metric=metric).fit(X).kneighbors(X[:2, :])
    assert len(Interpreter.launched) > 9
    assert Interpreter.launched <= tried


@pytest.fixture
def transfers(monkeypatch):
    """Counts everything on the stand-in device that would make a GPU's host wait, or copy to it."""
    counts, kind = Counter(), type(array_api_strict.ones(1))

    def count(owner, name, applies=lambda *args: True):
        original = getattr(owner, name)

        def counted(*args, **options):
            counts[name] += bool(applies(*args))
            return original(*args, **options)

        monkeypatch.setattr(owner, name, counted)

    for name in ("__bool__", "__float__", "__int__", "__index__", "to_device"):
        count(kind, name)
    for name in ("__getitem__", "__setitem__"):
        count(kind, name, lambda array, key, *_: isinstance(key, kind) and key.dtype == array_api_strict.bool)
    for name in ("nonzero", "unique_values", "clip"):
        count(array_api_strict, name)
    count(array_api_strict, "asarray", lambda array: isinstance(array, np.ndarray))
    return counts


def transfers_per_iteration(transfers, fit):
    totals = []
    for n_iter in (1, 2, 5):
        transfers.clear()
        assert fit(n_iter).n_iter_ == n_iter
        totals.append(transfers.total())
    return (totals[2] - totals[1]) / 3


@on_the_stand_in
@pytest.mark.parametrize(("k", "metric"), [(5, "euclidean"), (5, "cosine"), (65, "euclidean")])
def test_lloyd_waits_once_in_an_iteration(backend, transfers, rng, k, metric):
    X = rng.random((900 if k > 5 else 200, 2)) - 0.5
    on_device = backend.put(X)

    def fit(n_iter):
        return KMeans(k, init=X[:k], max_iter=n_iter, tol=1e-12, metric=metric, algorithm="lloyd").fit(on_device)

    assert transfers_per_iteration(transfers, fit) == 1


@on_the_stand_in
@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_waits_once_in_an_iteration(backend, transfers, monkeypatch, rng, kind, kernels):
    monkeypatch.setattr(mixture, "_FLOAT32_PAYS_FROM", 0)
    X = backend.put(oracles.mixture(rng, 60, 2))

    def fit(n_iter):
        return GaussianMixture(2, covariance_type=kind, max_iter=n_iter, tol=0, random_state=0).fit(X)

    with use_backend(kernels=kernels):
        assert transfers_per_iteration(transfers, fit) == 1


def test_a_launch_goes_to_cupys_stream_with_aligned_addresses(monkeypatch):
    pytest.importorskip("triton")
    from gpuclust._kernels.cuda import launcher, rows

    def array(address, c_contiguous=True):
        flags, data = SimpleNamespace(c_contiguous=c_contiguous), SimpleNamespace(ptr=address)
        return SimpleNamespace(flags=flags, data=data, dtype=np.dtype("f4"), copy=lambda order: array(512))

    calls = []
    binary = {(7, 1, 1): lambda *args, stream: calls.append((args, stream))}
    monkeypatch.setattr(launcher, "_binary_on", lambda *key: calls.append(key) or binary)
    stream = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=99))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=stream))
    gpu = launcher.Launcher(Backend("cupy", None, SimpleNamespace(id=3, compute_capability="89")))
    kernel = SimpleNamespace(arg_names=["pair", "odd", "strided", "count", "A", "B"])
    gpu(kernel, (7,), rows.Multipliers(array(256), True), array(260), array(256, False), 2**40, B=2, A=1)
    types = ("*fp32", "i64"), "*fp32", "*fp32", "i64"
    assert calls == [(3, 89, (kernel, types, (("A", 1), ("B", 2)), 4, 2)), (((256, 1), 512, 512, 2**40, 1, 2), 99)]


def test_running_out_of_gpu_memory_names_the_remedy():
    cupy = pytest.importorskip("cupy")
    with pytest.raises(MemoryError, match='backend="numpy"'), gpu.on_device(warnings.catch_warnings()):
        raise cupy.cuda.memory.OutOfMemoryError(2**40, 0)


def dotted_names():
    """Every chain of attributes in the source, such as ["self", "backend", "xp", "linalg", "inv"]."""
    for path in Path(gpuclust.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute):
                yield ast.unparse(node).replace("import_module('cupy')", "cupy").partition("(")[0].split(".")


def test_every_cupy_name_that_is_called_exists():
    cupy = pytest.importorskip("cupy")
    import array_api_compat.cupy

    roots = {"xp": array_api_compat.cupy, "cupy": cupy, "device": cupy.cuda.Device}
    used = {(name, *chain[at + 1 :]) for chain in dotted_names() for at, name in enumerate(chain) if name in roots}
    assert {("xp", "argsort"), ("cupy", "cuda", "get_current_stream"), ("device", "mem_info")} <= used
    for root, *attributes in used:
        reduce(getattr, attributes, roots[root])
    members = {
        cupy.ndarray: ["get", "copy", "flags", "data", "device", "mT"],
        cupy.cuda.MemoryPool: ["free_bytes", "used_bytes", "get_limit"],
        cupy.cuda.MemoryPointer: ["ptr"],
        type(cupy.cuda.Stream.null): ["synchronize"],
    }
    assert all(hasattr(owner, name) for owner, names in members.items() for name in names)
    assert cupy.cuda.Stream.null.ptr == 0


@pytest.mark.parametrize("backend", [ROUTES[-1]], indirect=True, ids=["cupy-fused"])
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
