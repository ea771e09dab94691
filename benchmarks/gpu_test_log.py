"""A pytest plugin with which `gpu_check` loses nothing to a missing package, a crash or a timeout.

It names each test as it starts and prints each failure at once. A test file that imports a package which is not
installed is skipped by name, and the others still run.
"""

import re
from typing import Any

import pytest

_OWN_PACKAGES = ("gpuclust", "tests", "benchmarks")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Any:
    report = yield
    missing = report.failed and re.search(r"ModuleNotFoundError: No module named '(\w+)", report.longreprtext)
    if missing and missing[1] not in _OWN_PACKAGES:
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"needs {missing[1]}")
    return report


class _Log:
    def __init__(self, terminal: Any) -> None:
        self._terminal = terminal

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write(f"STARTED {nodeid}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._write(f"FAILED {report.nodeid}\n{report.longreprtext}")

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._write(f"FINISHED {nodeid}")

    def _write(self, text: str) -> None:
        self._terminal.write(f"\n{text}\n", flush=True)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # Under xdist, the workers' reports all reach the main process.
        config.pluginmanager.register(_Log(config.pluginmanager.get_plugin("terminalreporter")))
