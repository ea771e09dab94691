"""Ctrl-C stops a long call within a second, even if the call's cost was misjudged, and the work stops too."""

import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from gpuclust import GaussianMixture, KMeans, NearestNeighbors, use_backend
from gpuclust._backend.threads import interruptible
from gpuclust._kernels.cpu import launch as launching
from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.simd.intrinsics import cancelled, next_ticket
from gpuclust.metrics import pairwise_distances, silhouette_score
from tests.support.processes import press_ctrl_c


@contextmanager
def sigint_after(seconds, handler=signal.default_int_handler):
    previous, timer = signal.signal(signal.SIGINT, handler), threading.Timer(seconds, press_ctrl_c)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def seconds_to_stop(call, after=0.3):
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt), sigint_after(after):
        call()
    return time.perf_counter() - start - after


def is_idle_soon():
    for _ in range(10):
        before = time.process_time()
        time.sleep(0.15)
        if time.process_time() - before < 0.02:
            return True
    return False


@kernel
def spin(tickets, n_tickets, steps):
    done = 0
    while next_ticket(tickets) < n_tickets:
        for _ in range(steps):
            if cancelled(tickets):
                return done
        done += 1
    return done


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("n_tickets", "steps"), [(2**33, 0), (2, 2**35)], ids=["many tickets", "long tickets"])
def test_a_kernel_whose_cost_is_far_underestimated(threads, n_tickets, steps):
    assert launching.launch(lambda tickets, _: spin(tickets, 3, 1), 3, 1, 1) == [3]
    run = lambda tickets, _: spin(tickets, n_tickets, steps)  # noqa: E731
    assert seconds_to_stop(lambda: launching.launch(run, n_tickets, 2**19, threads)) < 1
    assert is_idle_soon()


def test_a_handler_that_does_not_raise_lets_the_kernel_go_on():
    stop, heard = np.zeros(1, np.int64), []

    def handler(*args):
        heard.append(time.perf_counter())
        threading.Timer(0.2, stop.fill, (launching.CANCELLED,)).start()

    spin(stop, 0, 0)
    with sigint_after(0.1, handler):
        done = launching.launch(lambda tickets, _: spin_until(tickets, stop), 1, 1, 1)
    assert done == [True]
    assert len(heard) == 1


@kernel
def spin_until(tickets, stop):
    for _ in range(2**35):
        if cancelled(tickets) or cancelled(stop):
            break
    return cancelled(stop) and not cancelled(tickets)


def test_a_call_that_cannot_be_stopped_is_left_behind():
    release = threading.Event()
    assert seconds_to_stop(lambda: interruptible(1e10, release.wait, 30)) < 1
    release.set()
    assert interruptible(1e10, threading.current_thread) is not threading.main_thread()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interruptible(1e10, np.divide, 1.0, 0.0)


def search(method, n, d, argument, **options):
    def prepare(rng, scale):
        X = rng.random((n // scale, d), np.float32)
        model = NearestNeighbors(**options).fit(X)
        size = argument // scale if method == "kneighbors" else argument
        return lambda: getattr(model, method)(X[: (200 if argument > 1000 else 10_000) // scale], max(1, size))

    return prepare


def tied_rows(rng, scale):
    """No screen can rule out any of these rows, so the scan costs a hundred times its estimate."""
    model = NearestNeighbors(algorithm="brute", p=3).fit(np.ones((200_000 // scale, 16), np.float32))
    return lambda: model.kneighbors(rng.random((100, 16)))


def tied_centres(rng, scale):
    model, X = KMeans(2, random_state=0).fit(rng.random((9, 8))), rng.random((400_000 // scale, 8))
    model.cluster_centers_ = np.zeros((2000, 8))
    return lambda: model.predict(X)


def on_random_rows(call, n, d):
    return lambda rng, scale: lambda: call(rng.random((n // scale, d), np.float32))


LONG_CALLS = {
    "tree, large radius": search("radius_neighbors", 5000 * 2, 2, 9.0, algorithm="kd_tree"),
    "tree, large k": search("kneighbors", 300_000, 2, 200_000, algorithm="kd_tree"),
    "tree, many columns": search("kneighbors", 300_000, 30, 5, algorithm="kd_tree"),
    "scan, large k": search("kneighbors", 300_000, 2, 200_000, algorithm="brute"),
    "scan, tied rows": tied_rows,
    "self-search": on_random_rows(lambda X: NearestNeighbors().fit(X).kneighbors(), 200_000, 64),
    "tied centres": tied_centres,
    "distance sums": on_random_rows(lambda X: silhouette_score(X, np.arange(len(X)) % 3), 500_000, 4),
    "Minkowski distances": on_random_rows(lambda X: pairwise_distances(X, metric="minkowski", p=3), 4000, 200),
    "wide mixture": on_random_rows(
        lambda X: GaussianMixture(4, means_init=X[:4], tol=0, max_iter=len(X) // 80).fit(X), 8000, 600
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("kernels", "threads"), [("fused", 1), ("portable", 2)])
@pytest.mark.parametrize("name", LONG_CALLS)
def test_long_calls_stop_within_a_second(rng, name, kernels, threads):
    with use_backend(kernels=kernels, threads=threads):
        if kernels == "fused":
            LONG_CALLS[name](rng, 100)()  # This compiles the kernels.
        assert seconds_to_stop(LONG_CALLS[name](rng, 1)) < 1
    assert is_idle_soon()
