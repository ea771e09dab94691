"""Check a GPU: the tests on CuPy, then each GPU target beside the peers that are installed.

It needs no network and no installation of gpuclust. Each case runs in a process of its own, so one that crashes or
hangs costs only itself. Every stage ends within eight minutes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
STAGE_SECONDS = 470
TEST_STAGES = {
    "tests-fused": "{backend}-fused",
    "tests-portable": "{backend}-portable",
    "tests-host": "not (fused or portable or test_builds or test_other_vector_units or test_gpu_check)",
}
CASE_STAGES = ["kmeans", "neighbors", "mixtures", "sweeps", "classical"]


def run_child(arguments: list[str], environment: dict[str, str], seconds: float) -> tuple[str, str]:
    """A verdict, and what the process printed."""
    if seconds <= 0:
        return "TIMED OUT", "The stage had no time left."
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": ROOT}
    try:
        done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, timeout=seconds, **options)
    except subprocess.TimeoutExpired as expired:
        return "TIMED OUT", (expired.stdout or b"").decode(errors="replace")
    return "FAILED" if done.returncode else "ok", done.stdout.decode(errors="replace")


def run_stage(stage: str, args: argparse.Namespace, environment: dict[str, str], scratch: Path) -> Any:
    """Yield a record for each thing checked."""
    deadline = time.monotonic() + STAGE_SECONDS

    def run(name: str, *arguments: str) -> dict[str, Any]:
        # scikit-learn takes CuPy arrays only if SciPy was imported with this set.
        own = environment if stage in TEST_STAGES else environment | {"SCIPY_ARRAY_API": "1"}
        verdict, output = run_child(["-m", *arguments], own, deadline - time.monotonic())
        summary = output.strip().rpartition("\n")[2]
        return {"stage": stage, "name": name, "verdict": verdict, "summary": summary, "output": output[-20_000:]}

    if stage in TEST_STAGES:
        routes = TEST_STAGES[stage].format(backend=args.backend)
        yield run(stage, "pytest", "-q", "--tb=short", "-m", "slow or not slow", "-k", routes)
        return
    listing = run(stage, "benchmarks.gpu_cases", "--list", stage)
    if listing["verdict"] != "ok":
        yield listing
        return
    for name in json.loads(listing["summary"]):
        path = scratch / f"{name}.json"
        record = run(name, "benchmarks.gpu_cases", name, args.backend, str(args.scale), str(path))
        yield record | json.loads(path.read_text()) if record["verdict"] == "ok" else record


def main(argv: list[str] | None = None) -> int:
    stages = [*TEST_STAGES, *CASE_STAGES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(stages)} (default: all)")
    parser.add_argument("--json", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to use without installing them")
    parser.add_argument("--backend", choices=["cupy", "numpy"], default="cupy", help="numpy rehearses this command")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the cases, and judge only their answers")
    args = parser.parse_args(argv)
    if unknown := set(args.stages) - set(stages):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")

    records = []
    with tempfile.TemporaryDirectory() as scratch:
        for wheel in args.wheels.glob("*.whl") if args.wheels else ():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch)
        paths = filter(None, [str(ROOT), scratch, os.environ.get("PYTHONPATH")])
        environment = {"PYTHONPATH": os.pathsep.join(paths), "GPUCLUST_TEST_REQUIRE": args.backend}
        for stage in args.stages or stages:
            for record in run_stage(stage, args, environment, Path(scratch)):
                records.append(record)
                print(f"{record['verdict']:<10}{record['name']}: {record['summary']}", flush=True)
                args.json.write_text(json.dumps(records, indent=1) + "\n")
    return int(any(record["verdict"] != "ok" for record in records))


if __name__ == "__main__":
    raise SystemExit(main())
