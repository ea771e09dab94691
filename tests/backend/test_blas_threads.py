"""BLAS is held to one thread and then restored, whether its limit belongs to the process or to each thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpuclust._backend import blas_threads, threads


@pytest.fixture(params=[SimpleNamespace, threading.local], ids=["for the process", "for each thread"])
def limit(request, monkeypatch):
    """Give a function that reads the limit of a made-up library, whose default is eight threads."""
    state = request.param()
    library = blas_threads.Library(lambda: getattr(state, "limit", 8), lambda limit: setattr(state, "limit", limit))
    monkeypatch.setattr(blas_threads, "loaded_libraries", lambda: [library])
    monkeypatch.setattr(threads, "_blas_limit", blas_threads.BlasLimit())
    return library.get_limit


def test_every_thread_that_works_for_a_call_is_limited(limit):
    with threads.serial_blas():
        assert limit() == 1
        assert list(threads.ordered_map(lambda _: limit(), range(4), 2)) == [1] * 4
        assert threads.interruptible(1e10, limit) == 1
    assert limit() == 8


def test_overlapping_calls_each_stay_limited_and_leave_nothing_changed(limit):
    context = threads.serial_blas()
    with ThreadPoolExecutor(1) as other:
        with context:
            other.submit(context.__enter__).result()
            with context:
                pass
            assert limit() == 1
        assert other.submit(limit).result() == 1
        other.submit(context.__exit__).result()
        assert (limit(), other.submit(limit).result()) == (8, 8)


@pytest.mark.parametrize("has_setting", [True, False], ids=["macOS 15", "macOS 14"])
def test_accelerate(monkeypatch, has_setting):
    settings = [0]
    functions = {"BLASGetThreading": lambda: settings[-1], "BLASSetThreading": settings.append} if has_setting else {}
    monkeypatch.setattr(blas_threads, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(blas_threads, "ctypes", SimpleNamespace(CDLL=lambda path: SimpleNamespace(**functions)))
    with blas_threads.BlasLimit():
        assert settings[-1] == int(has_setting)
    assert settings[-1] == 0
