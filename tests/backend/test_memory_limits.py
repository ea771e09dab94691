"""Requests are refused against the memory that is really available, quickly, and only if they cannot fit."""

import ctypes
import os
import sys
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from gpuclust import NearestNeighbors, use_backend
from gpuclust._backend import host_memory, memory
from gpuclust._backend.selection import resolve_backend
from gpuclust.neighbors._radius_memory import NeighborRoom
from tests.support import oracles
from tests.support.processes import run_code

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's files")
MIB, GIB = 2**20, 2**30
HOST = resolve_backend("numpy", None)
SEARCHES = pytest.mark.parametrize(
    ("kernels", "algorithm"), [("fused", "kd_tree"), ("fused", "brute"), ("portable", "brute")]
)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Give a function that writes the files of a made-up Linux machine with 64 GiB, of which 50 are available."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        forget()

    def forget():
        host_memory.forget_reading()
        host_memory._control_groups.cache_clear()

    monkeypatch.setattr(host_memory, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path / "cg")
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": GIB}.get)
    write({"proc/meminfo": f"MemTotal: {64 * MIB} kB\nMemFree: 5 kB\nMemAvailable: {50 * MIB} kB\n"})
    yield write
    forget()


@linux_only
@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 50),
        ({"proc/meminfo": "MemAvailable: 0 kB"}, 0),
        ({"proc/meminfo": "nothing known"}, 64),
        ({"proc/self/cgroup": "0::/", "cg/memory.max": "max", "cg/memory.current": 60 * GIB}, 50),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "cg/job/step/memory.max": "max",
                "cg/job/memory.max": 8 * GIB,
                "cg/job/memory.current": 7 * GIB,
                "cg/job/memory.stat": f"anon {4 * GIB}\ninactive_file {2 * GIB}\nactive_file {GIB}\n",
            },
            4,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/not-mounted-here\n0::/",
                "cg/memory/memory.limit_in_bytes": 4 * GIB,
                "cg/memory/memory.usage_in_bytes": 3 * GIB,
                "cg/memory/memory.stat": f"inactive_file 7\ntotal_inactive_file {GIB}\n",
            },
            2,
        ),
    ],
)
def test_available_memory_on_linux(write, files, free):
    write(files)
    assert memory.capacity(HOST) == int(0.98 * free * GIB)


@linux_only
def test_a_refusal_does_not_rest_on_an_old_reading(write, tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "_READINGS_PER_SECOND", 0)
    write({"proc/meminfo": "MemAvailable: 1024 kB"})
    with pytest.raises(MemoryError, match=r"It would take 2\.0 GiB, and 1 MiB of memory is available\. Try less"):
        memory.require_memory(HOST, 2 * GIB, "It", "Try less.")
    (tmp_path / "proc/meminfo").write_text(f"MemAvailable: {4 * MIB} kB")
    assert memory.checked_matrix(HOST, (1024, 1024), np.float64, "numbers", "").shape == (1024, 1024)


@linux_only
def test_available_memory_on_macos_and_windows(write, monkeypatch):
    def status(fields):
        assert fields[0] == ctypes.sizeof(fields)
        fields[1:5] = 16 * GIB, 9 * GIB, 20 * GIB, 7 * GIB
        return 1

    with monkeypatch.context() as patch:
        patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=16 * GIB))
        patch.setattr(ctypes, "windll", SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=status)), False)
        patch.setattr(host_memory, "sys", SimpleNamespace(platform="darwin"))
        assert host_memory._machine() == (64 * GIB, 16 * GIB)
        patch.setattr(host_memory, "sys", SimpleNamespace(platform="win32"))
        assert host_memory._machine() == (16 * GIB, 7 * GIB)


def test_this_machines_memory_is_what_psutil_finds():
    expected, found = psutil.virtual_memory(), host_memory._machine()
    assert found.total == pytest.approx(expected.total, rel=0.01)
    assert 0 < found.free < expected.available + expected.total / 10


def test_a_result_of_nearly_all_the_memory_is_refused():
    with pytest.raises(MemoryError, match="is available"):
        memory.require_memory(HOST, host_memory.allowance().total * 99 // 100, "It", "")


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "VmSize:"), ("RLIMIT_DATA", "VmData:")])
def test_a_resource_limit_counts_what_the_process_uses(kind, used):
    output = run_code(f"""
        import pathlib, resource, numpy as np
        from gpuclust import use_backend
        from gpuclust.metrics import pairwise_distances
        ballast = np.empty(2**27)
        with use_backend(kernels="portable", threads=1):
            pairwise_distances(np.zeros((9, 1)))
            used = 1024 * int(pathlib.Path("/proc/self/status").read_text().split("{used}")[1].split()[0])
            resource.setrlimit(resource.{kind}, (used + 2**27, resource.getrlimit(resource.{kind})[1]))
            print(pairwise_distances(np.zeros((3000, 1))).shape)
            try:
                pairwise_distances(np.zeros((5000, 1)))
            except MemoryError as error:
                print(error)
    """)
    assert output.startswith("(3000, 3000)\n5,000 x 5,000 distances would take 191 MiB")


@SEARCHES
@pytest.mark.parametrize(("radius", "n_crowded"), [(1e9, 0), (2.5, 0), (1e-3, 50_000)])
def test_a_radius_that_finds_too_much_is_refused_at_once(rng, monkeypatch, kernels, algorithm, radius, n_crowded):
    monkeypatch.setattr(memory, "capacity", lambda backend: 8 * GIB)
    X = rng.normal(size=(200_000, 10))
    X[len(X) - n_crowded :] = 0
    with use_backend(kernels=kernels):
        model = NearestNeighbors(algorithm=algorithm).fit(X)
        model.radius_neighbors(X[:1], 0.1)
        start = time.process_time()
        with pytest.raises(MemoryError, match="smaller radius"):
            model.radius_neighbors(X, radius)
    assert time.process_time() - start < 2


@SEARCHES
def test_a_result_that_only_just_fits_is_returned_within_the_memory(rng, monkeypatch, kernels, algorithm):
    X = np.concatenate([rng.random((2500, 2)) * 50, rng.random((1500, 2)) * 0.1])
    counts = (oracles.squared_distances(X, X) <= 1).sum(axis=1) - 1
    available = 16 * int(counts.sum()) + 9 * MIB
    with use_backend(kernels=kernels, threads=1):
        model = NearestNeighbors(algorithm=algorithm).fit(X)
        expected = model.radius_neighbors()
        monkeypatch.setattr(memory, "capacity", lambda backend: available)
        tracemalloc.start()
        found = model.radius_neighbors()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        monkeypatch.setattr(memory, "capacity", lambda backend: 16 * int(counts.sum()) - 1)
        with pytest.raises(MemoryError, match="smaller radius"):
            model.radius_neighbors()
    assert_array_equal([len(rows) for rows in found[1]], counts)
    for column, wanted in zip(found, expected, strict=True):
        assert_array_equal(np.concatenate(column), np.concatenate(wanted))
    assert peak < 1.2 * available


def test_every_backend_counts_before_it_allocates(backend, rng, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda backend: 11 * MIB)
    X = rng.random((600, 2))
    found = NearestNeighbors().fit(backend.put(X)).radius_neighbors_graph(backend.put(X), 0.5)
    assert_array_equal(found.toarray(), oracles.squared_distances(X, X) <= 0.25)


def test_a_few_crowded_queries_in_the_sample_do_not_cause_a_refusal(monkeypatch):
    """The first two sampled queries find a million rows each, and all the others none."""
    monkeypatch.setattr(memory, "capacity", lambda backend: GIB)
    crowded = np.random.default_rng(0).integers(10**6, size=2)
    estimate = NeighborRoom(HOST, 1.0).estimate_per_query(lambda rows: 10**6 * np.isin(rows, crowded), 10**6, 10**6)
    assert 0 < estimate * 10**6 * 16 < GIB
