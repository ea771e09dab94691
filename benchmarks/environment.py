"""Giving every library its best build, and naming the machine. Imports nothing numerical at load time."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

LAPTOP_TARGET = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2"}
_PEERS = ["scikit-learn", "scikit-learn-intelex", "faiss-cpu", "superkmeans", "pykdtree", "scipy"]
_PACKAGES = ["numpy", "numba", "cupy-cuda12x", "cupy-cuda13x", "triton", "torch", "flashlib", "flash-kmeans", *_PEERS]


def _cpu_info(field: str) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.partition(":")[0].strip() == field), "")


def prepare(laptop: bool) -> None:
    """Call before NumPy is imported. A bundled OpenBLAS may not know a new CPU, and then runs many times slower."""
    flags = _cpu_info("flags").split()
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    if "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in flags and not laptop else "Haswell"
    if laptop:
        os.environ.update(LAPTOP_TARGET)


def describe(backend: str) -> dict[str, Any]:
    from threadpoolctl import threadpool_info

    from gpuclust._backend.gpu import gpu_name
    from gpuclust._backend.threads import default_threads
    from gpuclust._kernels.cpu.simd import target

    installed = {distribution.name.replace("_", "-"): distribution.version for distribution in metadata.distributions()}
    machine = {
        "cpu": f"{_cpu_info('model name') or platform.processor()} ({target.cpu_name()})",
        "threads": default_threads(),
        "kernels": target.describe(),
        "python": platform.python_version(),
        "packages": {name: installed[name] for name in _PACKAGES if name in installed},
        "thread_pools": sorted(
            f"{pool['prefix']} {pool.get('architecture', '')} x{pool['num_threads']}" for pool in threadpool_info()
        ),
    }
    if backend == "cupy":
        machine["gpu"] = gpu_name()
    return machine
