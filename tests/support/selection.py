"""Leaving out the tests that cannot run here, or that are slow, and saying so in one line of the summary."""

import os
from collections import Counter
from importlib.util import find_spec

import pytest

from gpuclust import available_backends

_LEFT_OUT = pytest.StashKey[dict]()


def _route_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("backend")


def _is_interpreted(route):
    return route and (route.library, route.kernels) == ("array_api_strict", "fused")


def _obstacle(item):
    """Say what a test needs that this machine lacks, if anything."""
    route, required = _route_of(item), os.environ.get("GPUCLUST_TEST_REQUIRE", "").split(",")
    if route and route.library == "cupy" and "cupy" not in (*available_backends(), *required):
        return "need a GPU"
    if _is_interpreted(route) and not (find_spec("triton") and os.environ.get("TRITON_INTERPRET")):
        return "need Triton's interpreter"
    options = item.callspec.params if _is_interpreted(route) else {}
    if options.get("kind") in ("tied", "spherical") or options.get("reg_covar", "auto") != "auto":
        return "would only repeat others in Triton's interpreter"
    if "public_data" in getattr(item, "fixturenames", ()) and not os.environ.get("GPUCLUST_DATA"):
        return "need public data (set GPUCLUST_DATA)"
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Slow tests run if `-m` selects them, or if files are named on the command line."""
    for item in items:
        if _is_interpreted(_route_of(item)):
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
