"""The launcher, on the stand-in device's memory instead of a GPU's."""

from typing import ClassVar

import numpy as np

from gpuclust._backend import gpu
from gpuclust._backend.arrays import STAND_IN
from gpuclust._kernels.cuda import launcher
from gpuclust._primitives import router


def memory_of(array):
    return getattr(array, "_array", array)


class _OnDevice(np.ndarray):
    """Memory that the launcher has given out."""


class StandInLauncher(launcher.Launcher):
    """Records each configuration, and runs nothing."""

    architecture = 90
    launched: ClassVar[set] = set()

    def laid_out(self, array):
        assert hasattr(array, "_array") or isinstance(array, _OnDevice), "a host array was passed to a kernel"
        memory = np.require(memory_of(array), requirements="C")
        return memory.view(_OnDevice)

    def halves(self, shape):
        return np.full(shape, np.nan, np.float16).view(_OnDevice)

    def _run(self, configuration, grid, args):
        assert 0 < min(grid) <= max(grid[1:]) < 2**16
        self.launched.add(configuration)


def route_to(kind, setattr):
    """Give the stand-in device fused kernels, launched by the class `kind`."""
    setattr(launcher, "Launcher", kind)
    setattr(router, "KERNELS_OF", router.KERNELS_OF | {STAND_IN: "cuda"})
    setattr(gpu, "triton_problem", lambda device: "")
