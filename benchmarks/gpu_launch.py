"""Measure the CPU time that our launcher adds to Triton's own, for each kernel launch of some typical calls.

Run `python -m benchmarks.gpu_launch`. Without a GPU, Triton's real launcher runs above a driver that only records.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from benchmarks import datasets
from tests.support import emulator

TARGET_MICROSECONDS = 20


def launches_of_typical_calls() -> dict[str, Callable[[], None]]:
    """Return one launch of each kernel, ready to be repeated."""
    import cupy

    from gpuclust import GaussianMixture, KMeans, NearestNeighbors
    from gpuclust._kernels.cuda.launcher import Launcher

    launches, X = {}, cupy.asarray(datasets.mixture(4000, 32, 8))
    real = Launcher.__call__

    def keep(gpu: Launcher, kernel: Any, *args: Any, **options: Any) -> None:
        launches[kernel.__name__] = partial(gpu, kernel, *args, **options)
        if not emulator.is_installed():
            real(gpu, kernel, *args, **options)

    with patch.object(Launcher, "__call__", keep), emulator.answering_without_kernels():
        for k in (16, 200):
            KMeans(k, init=X[:k], max_iter=2, algorithm="lloyd").fit(X)
        GaussianMixture(4, covariance_type="diag", means_init=X[:4], max_iter=2, tol=1e9).fit(X)
        NearestNeighbors().fit(X).kneighbors(X[:100])
    return launches


def microseconds(call: Callable[[], None]) -> float:
    return 1e6 * min(timeit.repeat(call, timer=time.process_time, number=200, repeat=10)) / 200


def whole_and_tritons_share(launch: Callable[[], None]) -> tuple[float, float]:
    """Time a launch, and then Triton's part of it alone, on the very arguments that it was given."""
    from triton.compiler import CompiledKernel

    launch()
    with patch.object(CompiledKernel, "__getitem__", autospec=True) as with_grid:
        launch()
    (binary, grid), (args, options) = with_grid.call_args.args, with_grid.return_value.call_args
    return microseconds(launch), microseconds(lambda: binary[grid](*args, **options))


def main() -> int:
    if not emulator.obstacle():
        from tests.support.emulator.recording_driver import RecordingDriver

        RecordingDriver()
    ours = {}
    for name, launch in launches_of_typical_calls().items():
        whole, tritons = whole_and_tritons_share(launch)
        ours[name] = whole - tritons
        print(f"{name:<24}{ours[name]:5.1f} us of ours, and {tritons:5.1f} us in Triton and the driver")
    print(f"at most {max(ours.values()):.1f} us of our Python in a launch (target {TARGET_MICROSECONDS})")
    return int(max(ours.values()) >= TARGET_MICROSECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
