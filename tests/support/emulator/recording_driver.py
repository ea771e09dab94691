"""Triton's real compiler and launcher, above a driver that records each launch and runs nothing.

A process cannot both compile and interpret kernels, so this needs one of its own.
"""

import ctypes
import os
import sys
from importlib.metadata import version
from types import SimpleNamespace
from typing import NamedTuple

from tests.support import emulator
from tests.support.emulator import builds, runtime


class Launch(NamedTuple):
    grid: tuple[int, int, int]
    n_threads: int
    stream: int
    parameters: list[int]


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_size_t),
    )


class RecordingDriver:
    """Making this installs the emulator, with zeros in fresh memory for host code to read."""

    def __init__(self):
        os.environ["TRITON_INTERPRET"] = "0"
        emulator.install(interpret=False)
        runtime.device.fresh_word = 0
        path = builds.driver()
        self._library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        os.environ["TRITON_LIBCUDA_PATH"] = str(path.parent)
        if tuple(map(int, version("triton").split(".")[:2])) < (3, 8):
            sys.modules["torch"] = _pytorch_with_one_gpu()

    def record(self, launch, n_parameters):
        """Call `launch`, and return what reached the driver."""
        count = ctypes.c_int.in_dll(self._library, "n_parameters")
        count.value = n_parameters
        try:
            launch()
        finally:
            count.value = 0
        config = _LaunchConfig.in_dll(self._library, "last_launch")
        parameters = (ctypes.c_int64 * n_parameters).in_dll(self._library, "last_parameters")
        return Launch(tuple(config.grid), config.block[0], config.stream, list(parameters))


def _pytorch_with_one_gpu():
    """Make the little of PyTorch through which an older Triton finds the GPU."""
    cuda = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        set_device=lambda device: None,
        get_device_capability=lambda device: (9, 0),
    )
    return SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip=None), Tensor=type("Tensor", (), {}))
