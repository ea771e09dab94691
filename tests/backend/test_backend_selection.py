import threading
from importlib.util import find_spec

import numpy as np
import pytest

from gpuclust import KMeans, available_backends, use_backend
from gpuclust._backend import selection, threads
from gpuclust._backend.selection import resolve_backend
from tests.conftest import Route
from tests.support.processes import run_code

X = np.arange(8.0).reshape(4, 2)
STAND_IN = Route("array_api_strict", "portable")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(selection, "cupy_problem", lambda: "the remedy")


def test_precedence_is_argument_then_context_then_environment_then_input(no_gpu, monkeypatch):
    on_device = STAND_IN.put(X)
    assert KMeans(2).fit(on_device).backend_ == "array_api_strict"
    monkeypatch.setenv("GPUCLUST_BACKEND", "numpy")
    assert KMeans(2).fit(on_device).backend_ == "numpy"
    monkeypatch.setenv("GPUCLUST_BACKEND", "cupy")
    with pytest.raises(RuntimeError, match="the remedy"):
        KMeans(2).fit(X)
    with use_backend("numpy"):
        assert KMeans(2).fit(X).backend_ == "numpy"
    with use_backend("cupy"):
        assert KMeans(2, backend="auto").fit(X).backend_ == "numpy"


def test_results_return_to_the_inputs_device_from_another_backend():
    on_device = STAND_IN.put(X)
    assert KMeans(2, backend="numpy").fit(on_device).predict(on_device).device == on_device.device


def test_host_input_is_computed_on_the_chosen_backend(backend):
    name = "cupy" if backend.library == "cupy" else "numpy"
    model = KMeans(2, init=X[::3], backend=name).fit(X)
    assert (model.backend_, model.predict(X).tolist(), type(model.transform(X))) == (name, [0, 0, 1, 1], np.ndarray)


def test_contexts_nest_end_and_stay_in_their_thread():
    seen = []
    with use_backend(kernels="portable", threads=3):
        with use_backend(threads=5):
            assert (resolve_backend(None, X).kernels, resolve_backend(None, X).threads) == ("portable", 5)
            other = threading.Thread(target=lambda: seen.append(resolve_backend(None, X).kernels))
            other.start()
            other.join()
        assert resolve_backend(None, X).threads == 3
    assert seen == [resolve_backend(None, X).kernels] == ["auto"]


def test_fused_raises_rather_than_fall_back():
    with use_backend(kernels="fused"), pytest.raises(RuntimeError, match="cannot be honoured"):
        KMeans(2).fit(STAND_IN.put(X))


@pytest.mark.parametrize("options", [{"backend": "gpu"}, {"kernels": "fast"}, {"threads": 0}, {"threads": 1.5}])
def test_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))), use_backend(**options):
        pass


def test_a_bad_environment_variable_is_named(monkeypatch):
    monkeypatch.setenv("GPUCLUST_BACKEND", "gpu")
    with pytest.raises(ValueError, match="GPUCLUST_BACKEND"):
        KMeans(2).fit(X)


@pytest.mark.parametrize(("setting", "expected"), [("2", 2), ("3,1", 3), ("64", 4), ("", 4), ("0", 4), ("x", 4)])
def test_threads_follow_affinity_and_omp_num_threads(monkeypatch, setting, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 2, 4, 6}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.default_threads() == expected


@pytest.mark.parametrize("installed", [True, False])
def test_without_a_gpu_auto_is_the_cpu_and_cupy_names_the_remedy(installed):
    if installed and not find_spec("cupy"):
        pytest.skip("CuPy is not installed")
    output = run_code(
        f"""
        import sys
        if not {installed}:
            sys.modules["cupy"] = None
        import gpuclust
        print(gpuclust.available_backends(), gpuclust.KMeans(1, backend="auto").fit([[0]]).backend_)
        try:
            gpuclust.KMeans(1, backend="cupy").fit([[0]])
        except RuntimeError as error:
            print(error)
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    assert output.startswith("['numpy'] numpy\n")
    assert ("nvidia-smi" if installed else "CuPy is not installed") in output
    assert 'pip install "gpuclust[cuda13]"' in output


def test_numpy_is_always_available():
    assert available_backends()[0] == "numpy"
