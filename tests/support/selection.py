"""Leaving out the tests that cannot run here, or that are slow, and saying so in one line of the summary."""

import os
from collections import Counter

import pytest

from gpuclust._backend.gpu import cupy_problem
from tests.support import emulator

_LEFT_OUT = pytest.StashKey[dict]()


def _cupy_route_of(item):
    route = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    return route if getattr(route, "library", None) == "cupy" else None


def _emulation_obstacle(item, route):
    """CuPy's own kernels are emulated at about NumPy's speed, so the portable route runs every test but the largest.

    Triton's interpreter is a thousand times slower. The fused route runs the tests that are marked for it, which are
    those of the kernels and those of hard inputs, where a kernel is likeliest to differ from the portable body.
    """
    marks = {mark.name for mark in item.iter_markers()}
    opted_in = marks & {"interpreted", "triton_only", "emulator_only"} or os.environ.get("GPUCLUST_TEST_INTERPRET")
    if "too_large_to_interpret" in marks or (route.kernels == "fused" and not opted_in):
        return "need a real GPU"
    options = item.callspec.params if route.kernels == "fused" and "interpreted" in marks else {}
    if options.get("kind") in ("tied", "spherical") or options.get("reg_covar", "auto") != "auto":
        return "would only repeat others in Triton's interpreter"
    return None


def _obstacle(item):
    """Say what a test needs that this machine lacks, if anything."""
    if route := _cupy_route_of(item):
        if emulator.is_installed():
            if obstacle := _emulation_obstacle(item, route):
                return obstacle
        elif item.get_closest_marker("emulator_only"):
            return f"need the GPU emulator (it {emulator.obstacle()})"
        elif cupy_problem():
            return f"need a GPU or its emulator (which {emulator.obstacle()})"
    if "public_data" in getattr(item, "fixturenames", ()) and not os.environ.get("GPUCLUST_DATA"):
        return "need public data (set GPUCLUST_DATA)"
    return None


def pytest_sessionstart():
    """A run that is meant to test the GPU path stops at once if it cannot, and does not pass by leaving it out."""
    required = os.environ.get("GPUCLUST_TEST_REQUIRE")
    if required not in (None, "", "emulator", "cupy"):
        raise pytest.UsageError(f'GPUCLUST_TEST_REQUIRE must be "cupy" or "emulator", not "{required}".')
    if required == "emulator" and emulator.obstacle():
        raise pytest.UsageError(f"GPUCLUST_TEST_REQUIRE asks for the GPU emulator, which {emulator.obstacle()}.")
    if required == "cupy" and (problem := "There is only the emulator." if emulator.is_installed() else cupy_problem()):
        raise pytest.UsageError(f"GPUCLUST_TEST_REQUIRE asks for a GPU. {problem}")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Slow tests run if `-m` selects them, or if files are named on the command line."""
    for item in items:
        if emulator.is_installed() and _cupy_route_of(item):
            item.add_marker("slow")
    result = yield
    quick = not config.option.markexpr and config.args_source != pytest.Config.ArgsSource.ARGS
    reasons = {
        item: _obstacle(item) or (quick and item.get_closest_marker("slow") and "are slow (run pytest -m slow)")
        for item in items
    }
    config.hook.pytest_deselected(items=[item for item in items if reasons[item]])
    items[:] = [item for item in items if not reasons[item]]
    config.stash[_LEFT_OUT] = getattr(config, "workeroutput", {})["left_out"] = dict(
        Counter(filter(None, reasons.values()))
    )
    return result


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist, only the workers collect tests, and each leaves out the same ones."""
    node.config.stash[_LEFT_OUT] = getattr(node, "workeroutput", {}).get("left_out", {})


def pytest_terminal_summary(terminalreporter, config):
    if left_out := config.stash.get(_LEFT_OUT, {}):
        counts = "; ".join(f"{count:,} that {reason}" for reason, count in sorted(left_out.items()))
        terminalreporter.write_line(f"Left out: {counts}.")
