"""Check a GPU: the tests on CuPy, then each GPU target beside the peers that are installed.

It needs no network and no installation of gpuclust, and stops at once if CuPy or a required package is missing. Each
case runs in a process of its own, so one that crashes or hangs costs only itself. Every stage ends within eight
minutes, and all that is printed goes to a log as it happens.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

ROOT = Path(__file__).parent.parent
STAGE_SECONDS, CASE_SECONDS = 470, 180
TEST_STAGES = {"tests-fused": "cupy-fused", "tests-portable": "cupy-portable"}
CASE_STAGES = ["kmeans", "neighbors", "mixtures", "hard-data", "sweeps", "classical", "density"]
STAGES = [*TEST_STAGES, "launch", *CASE_STAGES]

Record = dict[str, Any]


def _kill_with_workers(child: subprocess.Popen[str]) -> None:
    """Windows has no process groups, so the workers are found by psutil. Without it, only the child is stopped."""
    if find_spec("psutil"):
        import psutil

        with suppress(psutil.NoSuchProcess):
            for worker in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
    child.kill()


def run_child(arguments: list[str], environment: dict[str, str], seconds: float, log: TextIO) -> tuple[str, list[str]]:
    """Return a verdict and the lines that the process printed. A line that names a failed test is shown at once."""
    if seconds <= 0:
        return "TIMED OUT", ["The stage had no time left."]
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    command, lines, timed_out = [sys.executable, "-u", "-X", "faulthandler", *arguments], [], threading.Event()
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, start_new_session=True, **options) as child:

        def stop() -> None:
            """Stop the child's own workers too, which would go on holding the GPU."""
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else _kill_with_workers(child)

        timer = threading.Timer(seconds, lambda: (timed_out.set(), stop()))
        timer.start()
        try:
            for line in filter(None, map(str.rstrip, child.stdout or ())):
                lines.append(line)
                print(line, file=log, flush=True)
                if line.startswith("FAILED "):
                    print(line, flush=True)
            if child.wait() < 0 and not timed_out.is_set():
                lines.append(f"It crashed with {signal.Signals(-child.returncode).name}. The log has the traceback.")
        finally:
            timer.cancel()
            if child.returncode is None:
                stop()
    return "TIMED OUT" if timed_out.is_set() else "FAILED" if child.returncode else "ok", lines


def with_test_outcomes(record: Record, lines: list[str]) -> Record:
    """Add what `gpu_test_log` has printed, which survives a timeout."""
    started, finished, failed, skipped = (
        [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
        for prefix in ("STARTED ", "FINISHED ", "FAILED ", "SKIPPED ")
    )
    if unfinished := sorted(set(started) - set(finished)):
        record["summary"] = f"{len(finished)} tests finished and {len(failed)} failed; stopped in {unfinished[0]}"
    return record | {"failed": failed, "unfinished": unfinished, "skipped": skipped}


@dataclass
class Check:
    args: argparse.Namespace
    environment: dict[str, str]
    scratch: Path
    log: TextIO

    def run(self, stage: str, name: str, seconds: float, *arguments: str) -> Record:
        # scikit-learn takes CuPy arrays only if SciPy was imported with this set.
        own = {"OMP_NUM_THREADS": "2"} if stage in TEST_STAGES else {"SCIPY_ARRAY_API": "1"}
        print(f"===== {name}", file=self.log, flush=True)
        verdict, lines = run_child(["-m", *arguments], self.environment | own, seconds, self.log)
        summary, output = "".join(lines[-1:]), "\n".join(lines)[-20_000:]
        record = {"stage": stage, "name": name, "verdict": verdict, "summary": summary, "output": output}
        return with_test_outcomes(record, lines) if stage in TEST_STAGES else record

    def setup(self) -> Record:
        record = self.run("setup", "setup", CASE_SECONDS, "benchmarks.gpu_cases", "--setup", self.args.device)
        if "ModuleNotFoundError" in record["summary"]:
            record["summary"] += ". Fetch its wheel with `pip download --no-deps -d FOLDER`, and pass --wheels FOLDER."
        return record

    def stage(self, stage: str) -> Iterator[Record]:
        """Yield a record for each thing that is checked."""
        if stage in TEST_STAGES:
            chosen = TEST_STAGES[stage] + (f" and ({self.args.tests})" if self.args.tests else "")
            workers = ["-n", str(self.args.jobs)] if find_spec("xdist") else []
            options = ["-q", "-rs", "--tb=short", "--show-capture=no", "-p", "benchmarks.gpu_test_log", *workers]
            selection = ["-m", "slow or not slow", "-k", chosen, "--continue-on-collection-errors", "tests"]
            yield self.run(stage, stage, STAGE_SECONDS, "pytest", *options, *selection)
        elif stage == "launch":
            yield self.run(stage, stage, STAGE_SECONDS, "benchmarks.gpu_launch")
        else:
            yield from self._cases(stage, time.monotonic() + STAGE_SECONDS)

    def _cases(self, stage: str, deadline: float) -> Iterator[Record]:
        listing = self.run(stage, stage, CASE_SECONDS, "benchmarks.gpu_cases", "--list", stage)
        if listing["verdict"] != "ok":
            yield listing
            return
        for name in json.loads(listing["summary"]):
            path, seconds = self.scratch / f"{name}.json", min(CASE_SECONDS, deadline - time.monotonic())
            case = name, self.args.device, str(self.args.scale), str(path)
            record = self.run(stage, name, seconds, "benchmarks.gpu_cases", *case)
            yield record | json.loads(path.read_text()) if record["verdict"] == "ok" else record

    def records(self) -> Iterator[Record]:
        yield (setup := self.setup())
        if setup["verdict"] == "ok":
            for stage in self.args.stages or STAGES:
                yield from self.stage(stage)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)} (default: all)")
    parser.add_argument("--json", type=Path, default=Path("gpu-check.json"), help="the log goes beside it")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to use without installing them")
    parser.add_argument("--jobs", type=int, default=min(8, os.cpu_count() or 1), help="how many tests run at once")
    parser.add_argument("--tests", metavar="EXPRESSION", help="run only the tests that pytest's -k would choose")
    parser.add_argument("--device", choices=["cupy", "emulator"], default="cupy", help="the emulator is a rehearsal")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the cases, and judge only their answers")
    args = parser.parse_args(argv)
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    return args


def main(argv: list[str] | None = None) -> int:
    args, records = parse(argv), []
    with tempfile.TemporaryDirectory() as scratch, args.json.with_suffix(".log").open("w", encoding="utf-8") as log:
        for wheel in args.wheels.glob("*.whl") if args.wheels else ():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch)
        paths = filter(None, [str(ROOT), scratch, os.environ.get("PYTHONPATH")])
        environment = {"PYTHONPATH": os.pathsep.join(paths), "GPUCLUST_TEST_REQUIRE": args.device}
        for record in Check(args, environment, Path(scratch), log).records():
            records.append(record)
            print(f"{record['verdict']:<10}{record['name']}: {record['summary']}", flush=True)
            args.json.write_text(json.dumps(records, indent=1) + "\n")
    return int(any(record["verdict"] != "ok" for record in records))


if __name__ == "__main__":
    raise SystemExit(main())
