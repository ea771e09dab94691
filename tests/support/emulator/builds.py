"""Building the CUDA C++ that CuPy generates with g++.

A build takes under a tenth of a second, with a precompiled header and no libraries to link. Builds are kept in the
user's cache folder under a hash of all that they are made from, so every checkout and process shares them.
"""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
from functools import cache, cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.emulator import CUPY_PACKAGE

_HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-O1", "-fPIC", "-fwrapv", "-fpermissive", "-fno-exceptions", "-fno-strict-aliasing", "-w"]
_LINKING = ["-shared", "-nostdlib", "-Wl,-Bsymbolic", *(["-fuse-ld=gold"] if shutil.which("ld.gold") else [])]

# A reduction is written for blocks of 512 threads. These edits leave it all to one thread, which needs no barriers.
_ONE_THREAD_REDUCTION = {
    "_J_stride = 512": "_J_stride = 1",
    "_block = 512 / 2": "_block = 0",
    "const int _block_stride)": "int _block_stride)",
    "unsigned int _tid = threadIdx.x;": "unsigned int _tid = 0; _block_stride = 1;",
    "__syncthreads();": "",
}


def _digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]


@cache
def _folder():
    compiler = subprocess.check_output(["g++", "--version"], text=True)
    shim = [(_HERE / name).read_text(encoding="utf-8") for name in ("cuda.h", "grid.cpp")]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpuclust-emulator")
    folder = root / _digest(compiler, version(CUPY_PACKAGE), *_FLAGS, *shim)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _built(name, source, *options):
    """Compile `source` into the cache, unless that is done. Other processes never see a file that is half written."""
    path = _folder() / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=_folder()) as scratch:
            Path(scratch, "source").write_text(source, encoding="utf-8")
            command = ["g++", "-pipe", *_FLAGS, *options, "source", "-o", "built"]
            done = subprocess.run(command, cwd=scratch, text=True, capture_output=True)
            if done.returncode:
                raise RuntimeError(f"The emulator cannot build a kernel:\n{done.stderr[:2000]}\n{source}")
            os.replace(Path(scratch, "built"), path)
    return path


@cache
def shim():
    """Load `grid.cpp`. Its functions hold the GIL, so only one kernel runs at a time."""
    source = (_HERE / "grid.cpp").read_text(encoding="utf-8")
    library = ctypes.PyDLL(_built("grid.so", source, *_LINKING, "-x", "c++"), ctypes.RTLD_GLOBAL)
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL), ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    library.run_one_thread.argtypes = [ctypes.c_void_p] * 2
    library.run_grid.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 6
    return library


def driver():
    """Build `driver.cpp` as a libcuda.so.1, in a folder of its own, and return its path."""
    source = (_HERE / "driver.cpp").read_text(encoding="utf-8")
    return _built(f"{_digest(source)}/libcuda.so.1", source, *_LINKING, "-Wl,-soname,libcuda.so.1", "-x", "c++")


@cache
def _header_options():
    (_folder() / "cuda_fp16.h").touch()  # CuPy's headers include this, and `cuda.h` has what they need from it.
    includes = [f"-I{Path(find_spec('cupy').origin).parent}/_core/include", f"-I{_folder()}"]
    header = _built("cuda.h.gch", (_HERE / "cuda.h").read_text(encoding="utf-8"), *includes, "-x", "c++-header")
    return [*includes, "-include", header.with_suffix("")]


class Kernel:
    """One kernel of a module that CuPy has generated."""

    def __init__(self, source, name):
        if "_J_stride = 512" in source:
            for old, new in _ONE_THREAD_REDUCTION.items():
                assert old in source, f"CuPy's reductions no longer contain {old}"
                source = source.replace(old, new)
        # A grid-stride loop that knows nothing else of its thread, and never returns early, suits any size of grid.
        self.needs_its_grid = "threadIdx" in source or "return;" in source
        source = re.sub(r"#include <cupy/(complex|carray|atomics)\.cuh>", "", source)
        source = re.sub(r'extern "C"\s+(?=__global__)', "", source)
        source = re.sub(r"extern __shared__ (.*) (\w+)\[\];", r"auto \2 = (\1*)dynamic_shared_memory;", source)
        self.name = name
        self.source = f'{source}\nextern "C" void enter(void** arguments) {{ call_kernel({name}, arguments); }}'
        self.path = _built(f"{_digest(self.source)}.so", self.source, *_header_options(), *_LINKING, "-x", "c++")

    @cached_property
    def _entry(self):
        return ctypes.CDLL(self.path).enter

    def run(self, grid, block, arguments):
        if self.needs_its_grid:
            shim().run_grid(self._entry, arguments, *grid, *block)
        else:
            shim().run_one_thread(self._entry, arguments)
