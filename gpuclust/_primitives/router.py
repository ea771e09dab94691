"""The one place that chooses the body for a primitive. It notes each choice in the call's record.

On the CPU, a call never waits for a compiler that costs more than it saves. Work runs on portable code until one call,
or the calls so far, would take as long as it takes to load the kernels from disk. If they are not there, it stays on
portable code until it would also pay for compiling them. This is the rule for renting or buying skis, and it never
loses much more than the price. It is safe because both paths give one answer. Where they do not, the shape decides.
"""

import math
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar, cast

from gpuclust._backend.backend import Backend
from gpuclust._data.block import Block
from gpuclust._kernels import portable as portable_dense
from gpuclust._kernels.compiling import BuildError, NotCompiledError, building, may_compile
from gpuclust._kernels.portable.sparse import body as portable_sparse
from gpuclust._kernels.request import Request
from gpuclust._primitives import gpu_status
from gpuclust._primitives.late_choice import LateChoice
from gpuclust._primitives.portable_costs import portable_seconds
from gpuclust._primitives.protocol import Body

Result = TypeVar("Result")

KERNELS_OF = {"numpy": "cpu", "cupy": "cuda"}
# On the CPU, a longer int8 dot product could overflow; on a GPU, an exact sum's halves would outgrow their registers.
MAX_FUSED_FEATURES = {"cpu": 2**16, "cuda": 2**14}
_COLUMN_OPERATIONS = ("map_columns", "best_cuts")  # They take one column at a time, and only the CPU has kernels.
_KMEANS_OPERATIONS = (
    *("nearest_centers", "tally_moves", "update_totals", "own_distances", "capped_distances"),
    *("move_centers", "bisect", "merge_costs", "seed"),
)
_ITERATED_OPERATIONS = (*_KMEANS_OPERATIONS, "mixture")

_LOAD_SECONDS = 0.5
"""Importing Numba takes about this long."""
_COMPILE_SECONDS = 2.0
"""Compiling the kernels for one kind of work takes two to six seconds. They are then kept, so less must repay them."""
_DISCOUNT = 0.6
"""This share of the present call's time does not count yet. Earlier calls promise more, but this one may soon end."""
_ALWAYS_PAYS = math.inf
"""This stands for the forecast of work that must go to kernels, because portable code would round otherwise."""
_PASSES_PER_FIT = 10
"""A fit passes over its data at least about this many times."""
_TRIFLING_SECONDS = {"neighbors": 5e-6, "nearest_centers": 5e-6, "sparse_product": 1e-4}
"""The portable body does smaller work of these kinds before a kernel has been set up."""
_SHARE_SAVED: dict[Hashable, float] = {"sparse_product": 0.4}
"""Most kernels save nearly all of the portable body's time. These save only a share, so only that counts."""
_SHAPE_DECIDES_FROM = {"best_cuts": 0.001}
"""Where bodies round differently, kernels take the work whose forecast is at least this, or else `_LOAD_SECONDS`."""
# Outside this range of columns, the CPU's BLAS sums one covariance as quickly as the kernel (benchmark "pca").
_MOMENT_KERNEL_FEATURES = range(3, 1024)
# Below both of these, building a GPU's kernels costs more than whole portable fits.
_FEW_ROWS, _LITTLE_WORK = 2_500, 2**29


@dataclass
class _Account:
    """This holds what one kind of work has cost this process for lack of kernels, and what is known of those."""

    spent: float = 0.0
    loaded: set[Hashable] = field(default_factory=set)
    missing: set[Hashable] = field(default_factory=set)
    broken: bool = False


_accounts: defaultdict[Hashable, _Account] = defaultdict(_Account)
_everything = _Account()
"""This sums all the accounts, since every kind of work shares the import of Numba."""
_first_warning = threading.Lock()
"""Whoever takes this gives the warning, and never releases it."""


def portable_body(block: Block) -> Body:
    """Return the portable body for this kind of block. A sparse body has only the primitives that sparse rows need."""
    return cast(Body, portable_sparse.BODY) if block.is_sparse else portable_dense


def select(block: Block, request: Request) -> Body:
    """Choose the body that runs `request` on the block's rows."""
    backend, portable = block.backend, portable_body(block)
    if backend.on_host and not request.has_cpu_kernel:
        return portable
    if backend.kernels == "auto" and backend.on_host:
        loaded = request.operation in _accounts[_kind_of(block, request)].loaded
        return cast(Body, LateChoice(run_on_body, request, loaded))
    if backend.kernels == "portable" or (backend.kernels == "auto" and not _pays_on_a_gpu(block, request)):
        return portable
    body = _fused_body(block, request)
    if body is None or not body.has_kernel(block, request):
        return portable
    if KERNELS_OF[backend.name] == "cuda" and not gpu_status.run_self_test(block, request):
        return portable
    backend.record.fused = True
    return body


def run_on_body(block: Block, request: Request, job: Callable[[Body], Result]) -> Result:
    """Call `job` with the body for `request`. If a kernel turns out to be missing, call it again with portable code."""
    backend, operation, portable = block.backend, request.operation, portable_body(block)
    if backend.kernels != "auto" or not backend.on_host:
        return job(select(block, request))
    seconds = portable_seconds(block, request)
    if not _cpu_kernels_gain(block, request, seconds):
        return job(portable)
    if request.in_float32:
        seconds = _ALWAYS_PAYS
    elif operation == "best_cuts" or not request.distance.rounds_alike:
        if seconds < _SHAPE_DECIDES_FROM.get(operation, _LOAD_SECONDS):
            return job(portable)
        seconds = _ALWAYS_PAYS
    elif operation in _ITERATED_OPERATIONS:
        seconds *= _PASSES_PER_FIT

    def run(compiled: bool) -> Result:
        body = _fused_body(block, request) if compiled else portable
        if body is None or not body.has_kernel(block, request):
            raise NotCompiledError
        result = job(body)
        backend.record.fused |= compiled
        return result

    return _run_when_paid(backend, _kind_of(block, request), operation, seconds, run)


def compiled_or_plain(backend: Backend, work: str, seconds: float, run: Callable[[bool], Result]) -> Result:
    """Call `run(True)` for the compiled form of a host routine, or `run(False)` for its plain form.

    `work` names the family of routines, and `seconds` forecasts the plain form's time. If a kernel turns out to be
    missing, `run(False)` follows `run(True)`, so `run` must be able to start again. Bookkeeping is not recorded.
    """
    if backend.kernels == "auto":
        return _run_when_paid(backend, work, work, seconds, run)
    return run(backend.kernels == "fused")


def _run_when_paid(
    backend: Backend, kind: Hashable, kernel: Hashable, seconds: float, run: Callable[[bool], Result]
) -> Result:
    """Apply the rule at the top of this module to a job whose plain form would take `seconds`."""
    account, in_this_call = _accounts[kind], backend.record.spent.get(kind, 0.0)
    pays_to_compile = max(account.spent - _DISCOUNT * in_this_call, seconds) >= _COMPILE_SECONDS
    pays_to_load = max(_everything.spent, seconds) >= _LOAD_SECONDS
    if not account.broken and (pays_to_compile or (pays_to_load and kernel not in account.missing)):
        _everything.spent = max(_everything.spent, _LOAD_SECONDS)
        token = may_compile.set(pays_to_compile)
        try:
            result = run(True)
        except NotCompiledError:
            account.missing.add(kernel)
        except BuildError as error:
            account.broken = True
            _warn_once(error)
        else:
            account.loaded.add(kernel)
            account.missing.discard(kernel)
            return result
        finally:
            may_compile.reset(token)
    start, before = time.perf_counter(), _everything.spent
    result = run(False)
    seconds = (time.perf_counter() - start) * _SHARE_SAVED.get(kernel, 1)
    account.spent += seconds
    backend.record.spent[kind] = in_this_call + seconds
    _everything.spent = max(_everything.spent, before + seconds)  # Jobs within this one are not counted twice.
    return result


def _warn_once(error: BuildError) -> None:
    if _first_warning.acquire(blocking=False):
        advice = "Install another release of numba, and report this with the output of `gpuclust backends`."
        warnings.warn(f"gpuclust is running slower, portable code. {error} {advice}", stacklevel=2)


def _kind_of(block: Block, request: Request) -> Hashable:
    """Name the kernels that are compiled together. Each dtype and family of metrics has its own."""
    work = "kmeans" if request.operation in _KMEANS_OPERATIONS else request.operation
    if block.is_sparse:
        return work, "sparse"
    return work, block.values.dtype, request.distance.family


def _cpu_kernels_gain(block: Block, request: Request, seconds: float) -> bool:
    """Say whether a kernel that had been loaded would be quicker than portable code."""
    if request.operation == "total_moments":
        return block.n_features in _MOMENT_KERNEL_FEATURES
    return seconds >= _TRIFLING_SECONDS.get(request.operation, 0)


def _pays_on_a_gpu(block: Block, request: Request) -> bool:
    """Say whether the work is large enough for a GPU's kernels. A sample of large data is judged by that data."""
    if request.operation in _ITERATED_OPERATIONS or block.is_sparse:
        return True  # Each of these kernels stands for tens of launches, which cost more than a small fit's arithmetic.
    searches = request.operation == "neighbors"
    n_rows = max(block.n_rows, request.n_others if searches else block.backend.record.n_rows)
    work = (block.n_rows if searches else n_rows) * request.n_others * block.n_features
    return n_rows > _FEW_ROWS or work > _LITTLE_WORK


def _fused_body(block: Block, request: Request) -> Body | None:
    """Import the backend's kernels, or return None if they cannot take this block."""
    backend, kernels = block.backend, KERNELS_OF.get(block.backend.name)
    if request.operation in _COLUMN_OPERATIONS:
        obstacle = ""
        if kernels != "cpu":
            return None
    elif kernels is None:
        obstacle = f'The "{backend.name}" backend has no fused kernels.'
    elif block.n_features > (most := MAX_FUSED_FEATURES[kernels]) and not block.is_sparse:
        obstacle = f"Fused kernels take at most {most:,} columns, and this call has {block.n_features:,}."
    else:
        obstacle = "" if kernels == "cpu" else gpu_status.problem(backend)
    if not _is_usable(backend, obstacle):
        return None
    if kernels == "cpu":
        return _cpu_sparse_body() if block.is_sparse else _cpu_body()
    from gpuclust._kernels.cuda import body, sparse

    return cast(Body, sparse.BODY) if block.is_sparse else body


@cache
def _cpu_body() -> Body:
    with building():
        from gpuclust._kernels.cpu import body

    return body


@cache
def _cpu_sparse_body() -> Body:
    with building():
        from gpuclust._kernels.cpu.sparse import body

    return cast(Body, body.BODY)


def _is_usable(backend: Backend, obstacle: str) -> bool:
    """Say whether nothing stands in the kernels' way. If something does and the user demanded them, raise."""
    if obstacle and backend.kernels == "fused":
        raise RuntimeError(f'kernels="fused" cannot be honoured. {obstacle}')
    return not obstacle
