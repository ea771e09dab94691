"""Being a good citizen of the user's process."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpuclust import KMeans, use_backend
from gpuclust._backend import blas_threads, threads
from tests.support import oracles
from tests.support.processes import ROOT, run_code

both_kernels = pytest.mark.parametrize("kernels", ["portable", "fused"])


def fingerprint(X, kernels):
    with use_backend(kernels=kernels):
        return KMeans(20, max_iter=10, random_state=0).fit(X).cluster_centers_.tobytes()


def test_fits_from_eight_threads(backend, rng):
    X = backend.put(oracles.mixture(rng, 20_000, 6))
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fingerprint, [X] * 8, [backend.kernels] * 8)) == {fingerprint(X, backend.kernels)}


def test_blas_is_held_to_one_thread_whichever_thread_calls():
    libraries = blas_threads.loaded_libraries()

    def counts():
        return {library.get_limit() for library in libraries}

    def during_a_call():
        with threads.serial_blas():
            return counts()

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = counts()
        assert during_a_call() | pool.submit(during_a_call).result() <= {1}
        assert counts() == before


@pytest.mark.slow
def test_fits_inside_joblib(rng):
    X = oracles.mixture(rng, 80_000, 6)
    expected = fingerprint(X, "fused")
    assert joblib.Parallel(2)(joblib.delayed(fingerprint)(X, "fused") for _ in range(2)) == [expected] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@both_kernels
@pytest.mark.slow
def test_fit_then_fork_then_fit(kernels):
    output = run_code(f"""
        import os, signal, numpy as np
        from tests.backend.test_threads_fork_and_interrupts import fingerprint
        X = np.random.default_rng(0).random((100_000, 6), np.float32)
        expected = fingerprint(X, "{kernels}")
        if not os.fork():
            signal.alarm(120)
            os._exit(fingerprint(X, "{kernels}") != expected)
        print(os.wait()[1])
    """)
    assert output == "0\n"


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one():
    output = run_code("""
        import threading, numpy as np
        from gpuclust import KMeans
        def late():
            threading.main_thread().join()
            print(KMeans(3, max_iter=1).fit(np.random.rand(500_000, 4)).n_iter_)
        KMeans(3, max_iter=1).fit(np.random.rand(5000, 4))
        threading.Thread(target=late).start()
    """)
    assert output == "1\n"


@both_kernels
@pytest.mark.parametrize("call", ["model.predict(X)", "index.kneighbors(X)"])
@pytest.mark.slow
def test_ctrl_c_stops_a_pass_that_would_take_minutes(kernels, call):
    output = run_code(f"""
        import signal, threading, time, numpy as np
        from gpuclust import KMeans, NearestNeighbors, use_backend
        from tests.support.processes import press_ctrl_c
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((2_000_000, 16), np.float32)
        with use_backend(kernels="{kernels}"):
            model, index = KMeans(2, init=X[:2]).fit(X[:100]), NearestNeighbors(p=1).fit(X)
            model.cluster_centers_ = X[:300_000].astype(float)
            index.kneighbors(X[:1])
            threading.Timer(1, press_ctrl_c).start()
            try:
                {call}
            except KeyboardInterrupt:
                time.sleep(2)
                before = time.process_time()
                time.sleep(0.5)
                print("stopped" if time.process_time() - before < 0.2 else "still working")
    """)
    assert output == "stopped\n"


@pytest.mark.slow
def test_no_writable_cache_folder(tmp_path):
    """Root may write anywhere, so each place for a cache is blocked by a file of its name."""
    shutil.copytree(ROOT / "gpuclust", tmp_path / "gpuclust", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list((tmp_path / "gpuclust" / "_kernels" / "cpu").rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    blocked = tmp_path / "gpuclust" / "_kernels" / "cpu" / "__pycache__"
    output = run_code(
        """
        import gpuclust
        with gpuclust.use_backend(kernels="fused"):
            print(gpuclust.KMeans(2, init=[[0], [9]]).fit([[0], [1], [9]]).inertia_, gpuclust.__file__)
        """,
        cwd=tmp_path,
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "LOCALAPPDATA"], str(blocked)),
    )
    assert output.startswith(f"0.5 {tmp_path}")
    assert not list(tmp_path.rglob("*.nbi"))


@both_kernels
def test_no_global_setting_is_left_changed(rng, kernels):
    def settings():
        state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return [pool["num_threads"] for pool in threadpool_info()], np.geterr(), dict(os.environ), state

    X = oracles.mixture(rng, 5000, 6)
    fingerprint(X, kernels)
    with threadpool_limits(2):
        before = settings()
        fingerprint(X, kernels)
        with pytest.raises(ValueError, match="NaN"):
            fingerprint(X * np.nan, kernels)
        assert settings() == before


def test_heavy_libraries_load_only_when_needed():
    output = run_code("""
        import sys, gpuclust
        heavy = {"numpy", "sklearn", "numba", "cupy"}
        print(sorted(heavy & set(sys.modules)))
        gpuclust.KMeans(5).fit([[row, row % 7] for row in range(1000)]).predict([[1, 2]])
        print(sorted(heavy & set(sys.modules)))
    """)
    assert output == "[]\n['numpy', 'sklearn']\n"


@pytest.mark.slow
def test_two_processes_compile_into_one_cache_at_once(tmp_path):
    code = """
        from gpuclust import MinMaxScaler, use_backend
        with use_backend(kernels="fused"):
            print(MinMaxScaler().fit_transform([[0.0], [1.0], [4.0]]).ravel().tolist())
    """
    with ThreadPoolExecutor(2) as pool:  # the third reads what the first two wrote
        outputs = set(pool.map(lambda _: run_code(code, NUMBA_CACHE_DIR=str(tmp_path)), range(3)))
    assert outputs == {"[0.0, 0.25, 1.0]\n"}
    assert list(tmp_path.rglob("*.nbi"))
