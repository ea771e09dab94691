"""Triton's real compiler and launcher, on the emulator's arrays and above a driver that records what reaches it."""

import pytest

from tests.support.processes import run_code

pytestmark = pytest.mark.emulator_only

CODE = r"""
    from tests.support.emulator.recording_driver import RecordingDriver
    driver = RecordingDriver()
    import re, sys, cupy
    from benchmarks.gpu_launch import launches_of_typical_calls
    from gpuclust._kernels.cuda import launcher

    def leaves(arg):
        if isinstance(arg, tuple):
            return [leaf for part in arg for leaf in leaves(part)]
        return [int(arg) if isinstance(arg, int) else arg.data.ptr]

    def laid_out(gpu, arg):
        if isinstance(arg, tuple):
            return getattr(arg, "_make", tuple)(laid_out(gpu, part) for part in arg)
        return arg if isinstance(arg, int) else gpu.laid_out(arg)

    had_pytorch, compile, binaries = "torch" in sys.modules, launcher.compiled, []
    launcher.compiled = lambda *args: binaries.append(compile(*args)) or binaries[-1]
    for name, launch in launches_of_typical_calls().items():
        gpu, (kernel, grid, *args), options = launch.func, launch.args, launch.keywords
        args = laid_out(gpu, tuple(args))
        gpu(kernel, grid, *args, **options)
        declared = re.findall(r"\.param (\.\w+)", re.search(r"\.entry.*?\((.*?)\)", binaries[-1].asm["ptx"], re.S)[1])
        assert set(declared) <= {".u64", ".b64"}, (name, declared)
        with cupy.cuda.Stream() as stream:
            found = driver.record(lambda: gpu(kernel, grid, *args, **options), len(declared))
        # Triton adds two pointers to scratch memory, which these kernels do not use.
        expected = (*grid, 1, 1)[:3], 32 * options.get("warps", 4), stream.ptr, [*leaves(args), 0, 0]
        assert found == expected, (name, found, expected)
    print(len(binaries), ("torch" in sys.modules) == had_pytorch)
    """


def test_each_kernel_reaches_the_driver_with_its_arguments_on_cupys_stream(backend):
    n_kernels, leaves_pytorch_alone = run_code(CODE).split()
    assert int(n_kernels) >= 8
    assert leaves_pytorch_alone == "True"
