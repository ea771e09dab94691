"""Which body runs a primitive: `portable`, or the fused kernels of `cpu` or `cuda`. All have the same functions."""

import sys
from importlib import import_module
from typing import Any

from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._primitives import gpu_status

# Below both of these, loading a compiler and its kernels costs more than whole portable fits (benchmark "small").
# Where the two round differently the choice depends on the shape alone, so that a call always gives one result.
_FEW_ROWS = 2_500
_LITTLE_WORK = 2**29

_LITTLE_DIFFERENCING = 2**24  # the same, for distances that no matrix product gives or screens
# What gives the same bits either way moves to kernels once they are loaded, or earlier calls would have paid for that.
_TRIFLING_WORK, _WORTH_LOADING = 2**16, 2**27
_portable_work = 0
# On the CPU, a longer int8 dot product could overflow; on a GPU, an exact key's halves would outgrow their registers.
MAX_FUSED_FEATURES = {"cpu": 2**16, "cuda": 2**14}
KERNELS_OF = {"numpy": "cpu", "cupy": "cuda"}


def is_fused(backend: Backend, n_rows: int, n_others: int, n_features: int) -> bool:
    """Whether comparing `n_rows` points with `n_others` runs on fused kernels."""
    large = n_rows > _FEW_ROWS or n_rows * n_others * n_features > _LITTLE_WORK
    if backend.kernels == "portable" or (backend.kernels == "auto" and not large):
        return False
    kernels = KERNELS_OF.get(backend.name)
    if kernels is None:
        obstacle = f'The "{backend.name}" backend has no fused kernels.'
    elif n_features > (most := MAX_FUSED_FEATURES[kernels]):
        obstacle = f"Fused kernels take at most {most:,} columns, and this call has {n_features:,}."
    elif kernels == "cpu" or not (obstacle := gpu_status.problem(backend)):
        return True
    if backend.kernels == "fused":
        raise RuntimeError(f'kernels="fused" cannot be honoured. {obstacle}')
    return False


def body_for(block: Block, n_others: int, primitive: str, variant: Any = None, n_rows: int | None = None) -> Any:
    """The module that compares the block's rows, or `n_rows`, with `n_others`.

    `primitive` names the function of `trials` that a GPU's kernels must first pass, and `variant` is its argument.
    """
    shape = block.backend, max(n_rows or block.n_rows, block.drawn_from), n_others, block.n_features
    if not (is_fused(*shape) or _pays_on_the_cpu(*shape, primitive, variant)):
        return portable
    kernels = KERNELS_OF[block.backend.name]
    if kernels == "cuda":
        gpu_status.put_on_trial(block, primitive, variant)
        if not is_fused(*shape):
            return portable
    return import_module(f"gpuclust._kernels.{kernels}.body")


def streams_on_kernels(block: Block) -> bool:
    """For work that takes each value once, and gives the same bits either way."""
    backend = block.backend
    return (
        backend.name == "numpy"
        and backend.kernels != "portable"
        and (backend.kernels == "fused" or _has_paid(2 * block.values.size))
    )


def _pays_on_the_cpu(
    backend: Backend, n_rows: int, n_others: int, n_features: int, primitive: str, metric: Any
) -> bool:
    work = n_rows * n_others * n_features
    if (backend.name, backend.kernels) != ("numpy", "auto") or n_features > MAX_FUSED_FEATURES["cpu"]:
        return False
    if primitive == "keys" or (primitive == "sums" and metric.family != "Squares"):
        return work > _LITTLE_DIFFERENCING
    return primitive == "neighbors" and metric.family not in ("Powers", "Gower") and _has_paid(work)


def _has_paid(work: int) -> bool:
    global _portable_work
    earlier, _portable_work = _portable_work, _portable_work + work
    return work >= _TRIFLING_WORK and (earlier > _WORTH_LOADING or "gpuclust._kernels.cpu.launch" in sys.modules)
