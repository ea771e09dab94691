"""The trees report what they ran on, refuse oversized requests at once, and stop at Ctrl-C."""

import time

import numpy as np
import pytest

from gpuclust import AgglomerativeClustering, sweep_k, use_backend
from gpuclust._backend import memory
from gpuclust._primitives import host_routines
from tests.support.processes import run_code


@pytest.mark.parametrize("kernels", ["portable", "fused"])
def test_kernels_says_whether_the_tree_did_single_linkage(rng, monkeypatch, kernels):
    calls, search_index = [], host_routines.spanning.search_index
    monkeypatch.setattr(host_routines.spanning, "search_index", lambda *args: calls.append(1) or search_index(*args))
    with use_backend(kernels=kernels):
        model = AgglomerativeClustering(linkage="single").fit(rng.random((200, 3)))
    assert (model.kernels_, bool(calls)) == (kernels, kernels == "fused")


@pytest.mark.parametrize("n_features", [3, 30])
def test_an_oversized_matrix_is_refused_before_any_search(rng, monkeypatch, n_features):
    monkeypatch.setattr(memory, "capacity", lambda backend: 2**34)
    X, start = rng.random((300_000, n_features), np.float32), time.process_time()
    with pytest.raises(MemoryError, match='"ward" and "single"'):
        AgglomerativeClustering(linkage="complete").fit(X)
    with pytest.raises(MemoryError, match='"ward" and "single"'):
        sweep_k(X, method="agnes", linkage="average")
    assert time.process_time() - start < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "shape", "delay"),
    [
        ("AgglomerativeClustering(linkage='single')", (600_000, 7), 1),
        ("AgglomerativeClustering(linkage='ward')", (100_000, 7), 1.5),
        ("AgglomerativeClustering(linkage='ward')", (30_000, 64), 2),
        ("AgglomerativeClustering(linkage='centroid')", (30_000, 20), 2),
        ("DivisiveClustering()", (200_000, 7), 1),
        ("KMedoids(500, method='pam')", (6000, 7), 1),
        ("KMedoids(2000, method='clara', sample_size=4000)", (200_000, 7), 1),
    ],
)
def test_ctrl_c_stops_a_long_fit_within_a_second(model, shape, delay):
    """The processor time after the signal covers the workers too, and does not depend on what else is running."""
    output = run_code(f"""
        import signal, threading, time, numpy as np
        from gpuclust import *
        from tests.support.processes import press_ctrl_c
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, sent = np.random.default_rng(0).normal(size={shape}), []
        def interrupt(at):
            while time.process_time() < at:
                time.sleep(0.01)
            sent.append(time.process_time())
            press_ctrl_c()
        with use_backend(kernels="fused", threads=2):
            {model}.set_params(n_clusters=2).fit(X[:4200])
            threading.Thread(target=interrupt, args=[time.process_time() + {delay}], daemon=True).start()
            try:
                while True:
                    {model}.fit(X)
            except KeyboardInterrupt:
                time.sleep(1.5)
                print(time.process_time() - sent[0])
    """)
    assert float(output) < 1
