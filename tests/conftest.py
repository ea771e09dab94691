import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from gpuclust import use_backend
from gpuclust._backend import gpu, selection
from gpuclust._backend.arrays import to_host
from tests.support import emulator

pytest_plugins = ["tests.support.commands", "tests.support.selection"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("GPUCLUST_TEST_EXAMPLES", 25)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Route:
    """One way through the library: an array library, and portable or fused primitives."""

    library: str
    kernels: str

    def __str__(self):
        return f"{self.library}-{self.kernels}"

    def put(self, array):
        """`array` on this route's device."""
        array = np.asarray(array)
        if self.library == "cupy":
            import cupy

            if array.dtype == np.float32 and ((array != 0) & (np.abs(array) < np.finfo("f4").tiny)).any():
                array = array.astype(np.float64)  # as the docs advise, since CuPy reads these as zero
            return cupy.asarray(array)
        if self.library == "array_api_strict":
            import array_api_strict  # A machine that only checks a GPU need not have this.

            return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))
        return array

    get = staticmethod(to_host)


ROUTES = [
    Route("numpy", "portable"),
    Route("numpy", "fused"),
    Route("array_api_strict", "portable"),
    Route("cupy", "portable"),
    Route("cupy", "fused"),
]
CUPY_ROUTES = ROUTES[3:]

if not emulator.obstacle():
    emulator.install()


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    chosen = any("backend" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "backend" in metafunc.fixturenames and not chosen:
        routes = ROUTES[-1:] if marks & {"triton_only", "emulator_only"} else ROUTES
        if "put_sparse" in metafunc.fixturenames:  # array_api_strict has no sparse matrices.
            routes = [route for route in routes if route.library != "array_api_strict"]
        metafunc.parametrize("backend", routes, indirect=True, ids=str)


@pytest.fixture(scope="session", autouse=True)
def _emulated_gpu_only_on_request():
    """Tests that take no CuPy route see the machine as it is, so that "auto" means the CPU in them."""
    with pytest.MonkeyPatch.context() as patch:
        if emulator.is_installed():
            patch.setattr(selection, "cupy_problem", lambda: "The emulated GPU serves only the CuPy routes.")
        yield


@pytest.fixture
def backend(request, monkeypatch):
    route = request.param
    if route.library == "cupy":
        monkeypatch.setattr(selection, "cupy_problem", gpu.cupy_problem)
        if problem := gpu.cupy_problem():
            pytest.fail(problem)
    in_part = emulator.is_installed() and route == ROUTES[-1] and request.node.get_closest_marker("interpreted")
    with use_backend(kernels=route.kernels), emulator.kernels_for_the_first(3) if in_part else nullcontext():
        yield route


@pytest.fixture
def put_sparse(backend):
    """A function that makes a CSR matrix on the route's device, from a dense or sparse one."""

    def put(matrix):
        matrix = scipy.sparse.csr_array(matrix)
        if backend.library != "cupy":
            return matrix
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(tuple(map(backend.put, (matrix.data, matrix.indices, matrix.indptr))), shape=matrix.shape)

    return put


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread_for_each_worker():
    """The oracles' BLAS threads would spin on the other workers' cores."""
    with threadpool_limits(1 if os.environ.get("PYTEST_XDIST_WORKER") else None, "blas"):
        yield


@pytest.fixture(autouse=True)
def _compile_at_once(monkeypatch):
    """The router weighs the time that a process has spent, which would make a test depend on the ones before it."""
    monkeypatch.setattr("gpuclust._primitives.router._COMPILE_SECONDS", 0)


@pytest.fixture(autouse=True)
def _no_backend_from_the_environment(monkeypatch):
    monkeypatch.delenv("GPUCLUST_BACKEND", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def public_data():
    return Path(os.environ["GPUCLUST_DATA"])
