"""Time gpuclust and each installed peer in one run. Nothing else should be running."""

import argparse
import json
import traceback
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks import environment, harness, headline, report
from benchmarks.harness import BASELINE, OURS, Case, Record
from benchmarks.results import COMMITTED, Results
from benchmarks.timing import LocalTimer, compile_at_once
from benchmarks.worker import Worker


@dataclass(frozen=True)
class Run:
    """This is what all cases of one run share. `local_mode` names the build in this process, if that is timed."""

    backend: Any
    local_mode: str | None
    laptop: Worker | None
    baseline: Worker | None
    rates: environment.Rates
    repeats: int

    def records(self, case: Case) -> list[Record]:
        if case.one_build and not self.local_mode:
            raise harness.Unavailable("it compares the native build with itself")
        contest = case.build(self.backend.asarray)
        wait = self.backend.device.synchronize if self.backend.name == "cupy" else lambda: None
        peers = {name: LocalTimer(call, wait) for name, call in contest.contenders.items()}
        ours = peers.pop(OURS)
        if str(self.local_mode).endswith("portable") and "scikit-learn" in peers:
            peers = {"scikit-learn": peers["scikit-learn"]}
        builds = {self.local_mode: ours} if self.local_mode else {}
        if self.laptop and not case.one_build:
            builds["laptop"] = self.laptop.load(case.build)
        if self.baseline and BASELINE in case.peer_targets:
            peers[BASELINE] = self.baseline.load(case.build)
        outcomes = harness.race(case, contest, builds, peers, self.repeats)
        theirs, vnni = {name: outcomes[name] for name in peers}, environment.has_vnni()
        return [
            harness.record_of(case, contest, mode, {OURS: outcomes[mode], **theirs}, self.rates, vnni)
            for mode in builds
        ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run the cases whose name contains any of these")
    parser.add_argument("--headline", action="store_true", help="choose only among the cases that the pages show")
    parser.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("--backend", choices=["numpy", "cupy"], default="numpy")
    parser.add_argument(
        "--mode",
        choices=["both", "native", "laptop", "portable"],
        help="laptop: our kernels for AVX2 without VNNI; both: native and laptop, the default on a CPU with AVX2; "
        "portable: no kernels, against scikit-learn alone",
    )
    parser.add_argument("--baseline", type=Path, metavar="FOLDER", help="an earlier checkout, for targets against it")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path, default=COMMITTED, help="merge into this, not benchmarks/results.json")
    return parser


def _run_all(run: Run, cases: list[Case], results: Results, path: Path) -> list[str]:
    """Save after each case, and return a line for each that failed. One that raises does not end the run."""
    failures = []
    for case in cases:
        try:
            records = run.records(case)
        except harness.Unavailable as reason:
            print(f"{case.name}: skipped, {reason}", flush=True)
            continue
        except Exception as error:
            traceback.print_exc()
            failures.append(f"{case.name}: raised {type(error).__name__}")
            continue
        print(harness.format_race(records), flush=True)
        failures += [harness.format_verdict(record) for record in records if record["verdict"] != "ok"]
        results.add(records)
        results.write(path)
    return failures


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    environment.prepare()

    from benchmarks.cases import CASES
    from gpuclust import use_backend
    from gpuclust._backend.selection import resolve_backend

    cases = [case for case in CASES if not args.headline or case.name in headline.NAMES]
    cases = [case for case in cases if any(name in case.name for name in args.names or [""])]
    if not cases:
        parser.error("no case has such a name; see --list")
    if args.list:
        print("\n".join(case.name for case in cases))
        return 0
    has_laptop_build = args.backend == "numpy" and environment.has_avx2()
    mode = args.mode or ("both" if has_laptop_build else "native")
    if mode in ("both", "laptop") and not has_laptop_build:
        parser.error(f"--mode {mode} needs the numpy backend and a CPU with AVX2")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.baseline and not (args.baseline / "gpuclust").is_dir():
        parser.error(f"{args.baseline} is not a checkout of gpuclust")
    try:
        backend = resolve_backend(args.backend, None)
    except RuntimeError as error:
        parser.error(str(error))
    rates, results = environment.measure_rates(), Results.read(args.json)
    try:
        results.set_machine(environment.describe(args.backend) | asdict(rates))
    except ValueError as error:
        parser.error(f"{args.json} is from another set-up ({error}); delete it, or name another file with --json")
    print(json.dumps(results.machine))
    local_mode = {"both": "native", "laptop": None}.get(mode, mode) if args.backend == "numpy" else f"cupy-{mode}"
    compile_at_once()
    with ExitStack() as stack:
        stack.enter_context(use_backend(args.backend, kernels="portable" if mode == "portable" else "auto"))
        laptop = stack.enter_context(Worker(environment.LAPTOP_TARGET)) if mode in ("both", "laptop") else None
        baseline = stack.enter_context(Worker({}, args.baseline)) if args.baseline else None
        if laptop:
            results.machine["laptop_kernels"] = laptop.evaluate(environment.describe_kernels)
        failures = _run_all(Run(backend, local_mode, laptop, baseline, rates, args.repeats), cases, results, args.json)
    print("", *failures, f"{len(failures)} missed a target, gave a wrong answer or raised.", sep="\n")
    if any(case.name.startswith("calls/") for case in cases):
        print(*report.calls_summaries(results), sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main())
