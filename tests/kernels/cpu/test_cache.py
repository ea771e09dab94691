"""Trouble with the disk cache never fails a computation, and a damaged entry is replaced."""

import errno
import shutil
from importlib.util import find_spec

import pytest
from numba import njit
from numba.core import caching, config

from gpuclust._kernels.cpu.cache import cache_on_disk
from tests.support.processes import run_code


def halve(number):
    return number / 2


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Give a function that sets `halve` up as a new process would, with its cache in the temporary folder."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))

    def fresh():
        cache_on_disk(dispatcher := njit(halve))
        return dispatcher

    return fresh


def came_from_disk(dispatcher):
    assert dispatcher(3) == 1.5
    return bool(dispatcher.stats.cache_hits)


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: data[::-1],
    "zeros in the middle": lambda data: data[: len(data) // 3] + bytes(64) + data[len(data) // 3 + 64 :],
    "renamed entry": lambda data: data.replace(b".1.nbc", b"/1.nbc").replace(b"halve", b"h/lve"),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_heals(fresh, tmp_path, suffix, damage):
    assert not came_from_disk(fresh())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert not came_from_disk(fresh())
    assert came_from_disk(fresh())


def test_the_code_for_other_types_is_not_used(fresh, tmp_path):
    first = fresh()
    assert (first(3), first(3.0)) == (1.5, 1.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(for_floats, for_integers)
    assert not came_from_disk(fresh())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_disk_that_refuses_writes(fresh, tmp_path, monkeypatch, code):
    def refuse(*args):
        raise OSError(code, "refused")

    dispatcher = fresh()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", refuse)
    assert not came_from_disk(dispatcher)
    assert not list(tmp_path.rglob("*.nb?"))


@pytest.mark.parametrize("blocked", [False, True])
def test_a_folder_that_vanishes(fresh, tmp_path, blocked):
    dispatcher = fresh()
    shutil.rmtree(tmp_path / "cache")
    if blocked:
        (tmp_path / "cache").touch()
    assert not came_from_disk(dispatcher)
    assert bool(list(tmp_path.rglob("*.nbc"))) != blocked


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_tritons_cache(tmp_path):
    output = run_code(
        """
        import os, pathlib, shutil
        os.environ.pop("TRITON_INTERPRET", None)
        from gpuclust._kernels.cuda import launcher, neighbors
        types, folder = ("*fp32", "i64", "i64", "*fp32"), pathlib.Path(os.environ["TRITON_CACHE_DIR"])
        configuration = launcher.Configuration(neighbors._kth_least, types, (("CHUNK", 32),), 1, 1)
        build = lambda: launcher.compiled(configuration, 80).asm["cubin"]
        expected = build()
        for path in folder.rglob("_kth*.json"):
            path.write_text("{")
        print(launcher.despite_cache_trouble(build) == expected == build())
        shutil.rmtree(folder)
        folder.touch()
        print(launcher.despite_cache_trouble(build) == expected, os.environ["TRITON_CACHE_DIR"] == str(folder))
        """,
        TRITON_CACHE_DIR=str(tmp_path / "triton"),
    )
    assert output == "True\nTrue True\n"
