"""A call uses kernels that are on disk, compiles only once that would pay, and survives a compiler that fails."""

import io
import sys
import threading
import time
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from gpuclust import KMeans, NearestNeighbors, use_backend
from gpuclust._backend.selection import resolve_backend
from gpuclust._kernels import compiling
from gpuclust._kernels.cpu.reductions import many_fits, moves, tracker
from gpuclust._primitives import router
from tests.support.processes import run_code

X = np.random.default_rng(0).normal(size=(6000, 9))


@pytest.fixture
def new_process(monkeypatch):
    """Make the router forget what this process has spent and loaded."""
    monkeypatch.setattr(router, "_accounts", defaultdict(router._Account))
    monkeypatch.setattr(router, "_everything", router._Account())
    monkeypatch.setattr(router, "_first_warning", threading.Lock())
    monkeypatch.setattr(router, "_COMPILE_SECONDS", 2.0)


@pytest.fixture
def job(new_process, monkeypatch):
    """Give a job whose plain form takes the seconds that it is told to, on a pretend clock. It says what it did."""
    state = SimpleNamespace(now=0.0, on_disk=False)
    monkeypatch.setattr(router, "time", SimpleNamespace(perf_counter=lambda: state.now))

    def job(seconds, work="chain", backend=None):
        def run(compiled):
            if not compiled:
                state.now += seconds
                return "plain"
            if state.on_disk:
                return "loaded"
            with compiling.compiling():
                state.on_disk = True
            return "compiled"

        return router.compiled_or_plain(backend or resolve_backend("numpy", None), work, seconds, run)

    job.state = state
    return job


def test_one_slow_call_compiles_at_once(job):
    assert [job(5), job(0.001)] == ["compiled", "loaded"]


def test_quick_calls_compile_once_they_have_added_up(job):
    assert [job(0.25) for _ in range(10)] == ["plain"] * 8 + ["compiled", "loaded"]


def test_the_steps_of_one_call_go_on_for_longer(job):
    backend = resolve_backend("numpy", None)
    assert [job(0.75, backend=backend) for _ in range(9)] == ["plain"] * 7 + ["compiled", "loaded"]


def test_kernels_on_disk_are_used_much_sooner(job):
    job.state.on_disk = True
    assert [job(0.25) for _ in range(3)] == ["plain", "plain", "loaded"]


def test_one_kind_of_work_does_not_pay_for_compiling_another(job):
    assert {job(0.25, work) for work in range(40)} == {"plain"}


def test_a_new_process_does_everyday_work_without_importing_numba():
    code = """
import sys, numpy as np, gpuclust as g
from gpuclust._primitives import router
router.time = type("Clock", (), {"perf_counter": float})  # The test must not depend on how busy the machine is.
X = np.random.default_rng(0).normal(size=(20_000, 30)).astype("f4")
models = [g.KMeans(8), g.MiniBatchKMeans(8), g.GaussianMixture(2, max_iter=2, tol=1e9), g.PCA(3), g.StandardScaler()]
assert {model.fit(X).kernels_ for model in models} == {"portable"}
g.NearestNeighbors().fit(X).kneighbors(X[:500])
g.NearestNeighbors().fit(X[:, :3]).kneighbors()
assert "numba" not in sys.modules
"""
    run_code(code)


def test_a_few_rows_are_labelled_without_setting_up_a_kernel(monkeypatch):
    model = KMeans(8, random_state=0).fit(X)
    monkeypatch.setattr(many_fits, "label_in_fits", in_kernel := Mock(wraps=many_fits.label_in_fits))
    few = model.predict(X[:5])
    assert not in_kernel.called
    np.testing.assert_array_equal(few, model.predict(X)[:5])
    assert in_kernel.called


def fit():
    return KMeans(20, init=X[:20], max_iter=12, tol=0).fit(X)


@pytest.mark.parametrize("n_refusals", [0, 1, 5])
def test_a_fit_may_change_paths_midway(new_process, monkeypatch, n_refusals):
    with use_backend(kernels="portable"):
        expected = fit()
    calls, real = [], moves._tally

    def missing_at_first(*args):
        calls.append(threading.get_ident())
        if len(calls) <= n_refusals:
            raise compiling.NotCompiledError
        return real(*args)

    monkeypatch.setattr(router, "_COMPILE_SECONDS", 0)
    monkeypatch.setattr(moves, "_tally", missing_at_first)
    with use_backend(threads=1):
        found = fit()
    assert len(calls) > n_refusals
    assert found.kernels_ == "fused"
    assert found.inertia_ == expected.inertia_
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_a_kernel_that_cannot_be_built_gives_one_warning_and_the_same_result(new_process, monkeypatch):
    from gpuclust._kernels.cpu.compiler import kernel

    with use_backend(kernels="portable"):
        expected = fit()
    monkeypatch.setattr(router, "_COMPILE_SECONDS", 0)
    monkeypatch.setattr(tracker, "assign", kernel(lambda *args: open(args)))  # noqa: SIM115
    with pytest.warns(UserWarning, match="Numba could not build.*TypingError") as caught:
        found = [fit(), fit()]
    assert len(caught) == 1
    np.testing.assert_array_equal(found[1].cluster_centers_, expected.cluster_centers_)
    with use_backend(kernels="fused"), pytest.raises(RuntimeError, match="Numba could not build"):
        fit()


@pytest.mark.parametrize("module", ["numba", "numba.core.caching"])
def test_a_numba_that_cannot_be_imported_gives_one_warning(module):
    code = f"""
import sys, warnings, numpy as np
sys.modules[{module!r}] = None
import gpuclust as g
from gpuclust._primitives import router
router._COMPILE_SECONDS = 0
X = np.random.default_rng(0).normal(size=(3000, 9))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    models = [g.KMeans(4), g.GaussianMixture(2), g.PCA(2)]
    assert {{model.fit(X).kernels_ for model in models}} == {{"portable"}}
    g.NearestNeighbors().fit(X).kneighbors()
assert len(caught) == 1 and "slower, portable code" in str(caught[0].message), caught
"""
    run_code(code)


def test_a_few_queries_do_not_compile_for_a_large_index(new_process, monkeypatch):
    monkeypatch.setattr(router, "_cpu_body", pytest.fail)
    model = NearestNeighbors().fit(np.tile(X, (20, 2)))
    for _ in range(2):
        assert model.kneighbors(np.tile(X[7:8], 2), 1)[1] == 7


@pytest.mark.parametrize(("terminal", "seconds", "n_lines"), [(True, 0.2, 1), (True, 0, 0), (False, 0.2, 0)])
def test_a_long_wait_is_explained_once_and_never_in_a_pipe(monkeypatch, terminal, seconds, n_lines):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(compiling, "_wait", None)
    monkeypatch.setattr(compiling, "_PATIENCE", 0.3 if seconds else 60)
    for _ in range(5):
        with compiling.compiling():
            time.sleep(seconds)
    assert stream.getvalue().count("gpuclust is compiling") == stream.getvalue().count("\n") == n_lines


def test_quick_loads_with_work_between_them_are_no_wait(monkeypatch):
    now, timers = [0.0], []
    monkeypatch.setattr(compiling, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(compiling.threading, "Timer", lambda delay, *_: timers.append(delay) or Mock())
    monkeypatch.setattr(compiling, "_wait", None)
    for _ in range(4):
        with compiling.explaining("A notice."):
            now[0] += 0.125
        now[0] += 1.5
    assert timers == [2, 1.875, 1.75, 1.625]
