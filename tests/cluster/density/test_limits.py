"""Memory stays linear, oversized fits are refused at once, and Ctrl-C is heard."""

import sys
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import DBSCAN, HDBSCAN, load, save, use_backend
from gpuclust._backend import memory
from tests.cluster.density import oracles
from tests.support.processes import run_code


def peak_bytes(model, X):
    with use_backend(kernels="fused", threads=2):
        model.fit(X[:2000])
        tracemalloc.start()
        try:
            model.fit(X)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_twelve_dense_blobs_take_little_memory(rng):
    """Each row has thousands of neighbours."""
    X = (rng.uniform(0, 20_000, (12, 1, 2)) + rng.normal(0, 15, (12, 15_000, 2))).reshape(-1, 2)
    model = DBSCAN(40, min_samples=10)
    assert peak_bytes(model, X) < 150 * len(X)
    assert_array_equal(model.labels_, np.arange(12).repeat(15_000))


def test_a_radius_that_holds_all_the_wide_rows_takes_little_memory(rng):
    model = DBSCAN(1e9)
    assert peak_bytes(model, rng.normal(size=(8000, 10))) < 2000 * 8000
    assert not model.labels_.any()


def test_hdbscan_takes_linear_memory(rng):
    assert peak_bytes(HDBSCAN(15), rng.normal(size=(200_000, 2))) < 300 * 200_000


@pytest.mark.parametrize("model", [DBSCAN(), HDBSCAN()], ids=repr)
def test_a_fit_that_cannot_fit_is_refused(rng, monkeypatch, model):
    monkeypatch.setattr(memory, "capacity", lambda backend: 2**22)
    with pytest.raises(MemoryError, match=r"of 100,000 rows would take .* Cluster a sample"):
        model.fit(rng.random((100_000, 2)))


@pytest.mark.parametrize("model", [DBSCAN(1), HDBSCAN()], ids=repr)
def test_dask_is_refused_by_fit_and_taken_by_predict(rng, model):
    lazy = da.from_array(X := oracles.clumps(rng, 200, 2), chunks=(70, 2))
    with pytest.raises(ValueError, match="needs all the rows at once"):
        model.fit(lazy)
    assert_array_equal(model.fit(X).predict(lazy).compute(), model.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "haversine", "gower", "precomputed"])
@pytest.mark.parametrize("model", [DBSCAN(0.05), DBSCAN(1e-9), HDBSCAN(), HDBSCAN(90, 5)], ids=repr)
def test_a_saved_model_predicts_and_cuts_alike(rng, tmp_path, metric, model):
    """Two of these models find no cluster."""
    X = oracles.clumps(rng, 100, 2) / 40
    X = np.abs(X[:, None] - X).sum(axis=2) if metric == "precomputed" else X
    if isinstance(model, HDBSCAN):
        model.set_params(store_centers="both" if metric in ("euclidean", "haversine") else None)
    save(model.set_params(metric=metric).fit(X), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.labels_)
    assert_array_equal(loaded.predict(X * 0.99), model.predict(X * 0.99))
    assert not hasattr(model, "cut") or (loaded.cut(3) == model.cut(3)).all()


def test_small_inputs_need_no_kernels_to_be_searched():
    code = """
        import sys, numpy as np
        from gpuclust import *
        X = np.random.default_rng(0).normal(size=(2000, 2))
        print(DBSCAN(0.2).fit(X).kernels_, "numba" in sys.modules)
        print(HDBSCAN().fit(X).kernels_, AgglomerativeClustering(linkage="single").fit(X).kernels_)
        """
    assert run_code(code) == "portable False\nportable portable\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("model", "shape"), [("DBSCAN(0.8)", (600_000, 7)), ("HDBSCAN(50)", (2_000_000, 2))])
def test_ctrl_c_stops_a_long_fit_within_a_second(model, shape):
    """The processor time after the signal covers the workers too, and does not depend on what else is running."""
    output = run_code(f"""
        import os, signal, threading, time, numpy as np
        from gpuclust import *
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, sent = np.random.default_rng(0).normal(size={shape}), []
        def interrupt(at):
            while time.process_time() < at:
                time.sleep(0.01)
            sent.append(time.process_time())
            os.kill(os.getpid(), signal.SIGINT)
        with use_backend(kernels="fused", threads=2):
            {model}.fit(X[:4200])
            threading.Thread(target=interrupt, args=[time.process_time() + 1], daemon=True).start()
            try:
                while True:
                    {model}.fit(X)
            except KeyboardInterrupt:
                time.sleep(1.5)
                print(time.process_time() - sent[0])
    """)
    assert float(output) < 1
