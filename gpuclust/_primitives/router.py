"""The one place that chooses the body for a primitive. It notes each choice in the call's record."""

from collections import Counter

from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels import portable
from gpuclust._kernels.request import Operation, Request
from gpuclust._primitives import gpu_status
from gpuclust._primitives.protocol import Body

KERNELS_OF = {"numpy": "cpu", "cupy": "cuda"}
# On the CPU, a longer int8 dot product could overflow; on a GPU, an exact sum's halves would outgrow their registers.
MAX_FUSED_FEATURES = {"cpu": 2**16, "cuda": 2**14}
_COLUMN_OPERATIONS = ("map_columns", "best_cuts")  # They take one column at a time, and only the CPU has kernels.

# Below both of these, loading a compiler and its kernels costs more than whole portable fits (benchmark "small").
_FEW_ROWS, _LITTLE_WORK = 2_500, 2**29
# No matrix product gives or screens some distances, so kernels pay sooner for those (benchmark "calls").
_LITTLE_DIFFERENCING = 2**24
# Distances among a block's own rows go to compiled host routines, so the compiler is loaded for them anyway.
_FEW_ROWS_FOR_HOST_ROUTINES = _FEW_ROWS // 8
# Outside this range of columns, the CPU's BLAS sums one covariance as quickly as the kernel (benchmark "pca").
_MOMENT_KERNEL_FEATURES = range(3, 1024)
# Work that gives the same bits on any body moves to a kernel once this process has done enough to pay for loading it.
_TRIFLING_WORK, _WORTH_LOADING = 2**16, 2**27
_work_so_far: Counter[Operation] = Counter()
_loaded_bodies: set[Body] = set()


def select(block: Block, request: Request) -> Body:
    """Choose the body that runs `request` on the block's rows.

    Where bodies round differently, the choice depends on shapes alone, so that a call always gives one result.
    """
    backend = block.backend
    if backend.kernels == "portable" or (backend.kernels == "auto" and not _kernels_pay(block, request)):
        return portable
    body = _fused_body(block, request)
    if body is None or not body.has_kernel(block, request):
        return portable
    if KERNELS_OF[backend.name] == "cuda" and not gpu_status.run_self_test(block, request):
        return portable
    backend.record.fused = True
    return body


def _kernels_pay(block: Block, request: Request) -> bool:
    """Say whether the work is large enough to gain from kernels.

    A sample or a block of large data is judged by the size of that data, for which the kernels are needed anyway.
    """
    operation, on_cpu = request.operation, block.backend.on_host
    if request.for_host_routine:
        return True
    if operation == "map_columns":
        # This kernel is so small that nearly all its cost is that of loading the compiler.
        price = _WORTH_LOADING // 32 if _loaded_bodies else _WORTH_LOADING
        return _has_paid(operation, 2 * block.n_rows * block.n_features, price)
    n_rows = max(block.n_rows, request.n_others if operation == "neighbors" else block.backend.record.n_rows)
    work = (block.n_rows if operation == "neighbors" else n_rows) * request.n_others * block.n_features
    if operation == "total_moments" and on_cpu and block.n_features not in _MOMENT_KERNEL_FEATURES:
        return False
    if operation == "neighbors" and on_cpu and request.distance.rounds_alike and _has_paid(operation, work):
        return True
    if n_rows > (_FEW_ROWS_FOR_HOST_ROUTINES if operation == "self_distances" else _FEW_ROWS) or work > _LITTLE_WORK:
        return True
    by_differences = operation in ("cross_distances", "self_distances") or (
        operation == "label_sums" and not request.distance.has_product_form
    )
    return on_cpu and by_differences and work > _LITTLE_DIFFERENCING


def _has_paid(operation: Operation, work: int, price: int = _WORTH_LOADING) -> bool:
    earlier = _work_so_far[operation]
    _work_so_far[operation] += work
    return work >= _TRIFLING_WORK and earlier > price


def _fused_body(block: Block, request: Request) -> Body | None:
    """Import the backend's kernels, or return None if they cannot take this block."""
    backend, kernels = block.backend, KERNELS_OF.get(block.backend.name)
    if request.operation in _COLUMN_OPERATIONS:
        obstacle = ""
        if kernels != "cpu":
            return None
    elif kernels is None:
        obstacle = f'The "{backend.name}" backend has no fused kernels.'
    elif block.n_features > (most := MAX_FUSED_FEATURES[kernels]):
        obstacle = f"Fused kernels take at most {most:,} columns, and this call has {block.n_features:,}."
    else:
        obstacle = "" if kernels == "cpu" else gpu_status.problem(backend)
    if not _is_usable(backend, obstacle):
        return None
    if kernels == "cpu":
        from gpuclust._kernels.cpu import body as cpu

        _loaded_bodies.add(cpu)
        return cpu
    from gpuclust._kernels.cuda import body as cuda

    return cuda


def _is_usable(backend: Backend, obstacle: str) -> bool:
    """Say whether nothing stands in the kernels' way. If something does and the user demanded them, raise."""
    if obstacle and backend.kernels == "fused":
        raise RuntimeError(f'kernels="fused" cannot be honoured. {obstacle}')
    return not obstacle
