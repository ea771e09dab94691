"""This module races our builds against the peers on one case, interleaved, and judges the outcome."""

import math
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from benchmarks.environment import Rates
from benchmarks.timing import Timer, Timing

OURS = "gpuclust"
BASELINE = "baseline"
"""An earlier checkout of gpuclust races under this name. It is never the fastest peer."""
Record = dict[str, Any]
Targets = dict[str, float]
"""This is the least speed-up for each mode that has one. "vnni" replaces "native" in a build that has VNNI."""


class Unavailable(Exception):
    """A case's data or peer is not on this machine."""


@dataclass
class Contest:
    """These are the contenders on one piece of data. Each is a whole public call."""

    contenders: dict[str, Callable[[], Any]]
    quality: Callable[[Any], float] | None
    """This gives a figure for any contender's result, such as inertia."""
    fault: Callable[[dict[str, Any]], str | None] | None
    """Given every contender's result, this says what is wrong with ours, if anything."""
    floor: Callable[[Rates], float] | None = None
    """This gives the seconds that the plain method needs at the machine's matrix-product rate or bandwidth."""
    counts: Callable[[dict[str, Any], str], bool] = lambda qualities, peer: True
    """This says whether a peer's result is good enough for it to be the one to beat."""
    brief: bool = False
    """A brief contest is timed in a loop, and asks for twice the speed if the peer takes over 50 ms."""
    warm_up: Callable[[], Any] = lambda: None
    """This runs before any timing, for a peer that compiles its code."""
    remark: Callable[[dict[str, Timing]], str | None] = lambda timings: None
    """This says what a reader needs beside the ratio."""
    time_factors: dict[str, float] = field(default_factory=dict)
    """A peer that does a sample of the work has its time multiplied by this."""


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[Callable[[Any], Any]], Contest]
    """This takes a function that puts an array on the backend under test. It is pickled for the workers."""
    targets: Targets = field(default_factory=dict)
    """These are the targets against the fastest peer."""
    peer_targets: dict[str, Targets] = field(default_factory=dict)
    """These are the targets against particular peers."""
    one_build: bool = False
    """A case that compares gpuclust with itself is not run in the AVX2 worker."""


@dataclass
class Outcome:
    timing: Timing
    result: Any = None


def on_both_builds(target: float, with_vnni: float | None = None) -> Targets:
    return {"native": target, "laptop": target, "vnni": with_vnni or target}


def once_per_result(quality: Callable[[Any], float]) -> Callable[[Any], float]:
    """Remember each result's quality, so that checking an answer does not compute it again."""
    known: dict[int, tuple[Any, float]] = {}

    def remembered(result: Any) -> float:
        if id(result) not in known:
            known[id(result)] = result, quality(result)  # Holding the result keeps its id from being reused.
        return known[id(result)][1]

    return remembered


def race(
    case: Case, contest: Contest, builds: dict[str, Timer], peers: dict[str, Timer], repeats: int
) -> dict[str, Outcome]:
    """Time each of our builds and each peer in turn, for up to `repeats` rounds after the first calls."""
    contest.warm_up()
    if contest.brief:
        outcomes = {mode: Outcome(timer.loop(math.inf)) for mode, timer in builds.items()}
        far_behind = max(1, *(3 * outcome.timing.seconds for outcome in outcomes.values()))
        return outcomes | {name: Outcome(timer.loop(far_behind)) for name, timer in peers.items()}
    timers, outcomes = builds | peers, {}
    for name, timer in timers.items():
        seconds, peak, result = timer.first()
        outcomes[name] = Outcome(Timing(seconds, seconds, peak, contest.quality and contest.quality(result)), result)
    timings = {name: outcome.timing for name, outcome in outcomes.items()}
    firsts = {name: timings[name].seconds for name in peers if name != BASELINE}
    leader = min(
        (firsts[name] for name in _rivals(contest, {name: timings[name] for name in firsts})), default=math.inf
    )
    dropped = {name for name in firsts if _far_behind(firsts[name], leader) and name not in case.peer_targets}
    # A peer's long first call needed no warming up, so it counts. Ours may have compiled, so it never does.
    samples = {name: [firsts[name]] if name in dropped or firsts.get(name, 0) > 2 else [] for name in timers}
    for turn in range(repeats):
        for name, timer in timers.items():
            if name not in dropped and sum(samples[name]) < (10 if len(samples[name]) < 3 else 3):
                seconds, peak = timer.again(turn == 0 and name in builds)  # This peak leaves out the compiler's.
                samples[name].append(seconds)
                timings[name].peak_extra_mb = timings[name].peak_extra_mb if peak is None else peak
    for name, timing in timings.items():
        timing.seconds = statistics.median(samples[name]) * contest.time_factors.get(name, 1)
    return outcomes


def _far_behind(seconds: float, leader: float) -> bool:
    """Say whether a peer's first call is so slow that repeating it could not make it the fastest."""
    return seconds > max(1, 3 * leader) or seconds > max(2, 1.5 * leader)


def _rivals(contest: Contest, timings: dict[str, Timing]) -> list[str]:
    qualities = {name: timing.quality for name, timing in timings.items()}
    return [name for name in timings if name not in (OURS, BASELINE) and contest.counts(qualities, name)]


def record_of(
    case: Case, contest: Contest, mode: str, outcomes: dict[str, Outcome], rates: Rates, vnni: bool
) -> Record:
    """Judge one build, which `outcomes` holds as OURS. `vnni` says whether the native build has VNNI."""

    def least(targets: Targets) -> float | None:
        return targets.get("vnni" if mode == "native" and vnni and "vnni" in targets else mode)

    timings = {name: outcome.timing for name, outcome in outcomes.items()}
    ratios = {name: timing.seconds / timings[OURS].seconds for name, timing in timings.items()}
    fastest = min(_rivals(contest, timings), key=ratios.__getitem__, default=None)
    fault = contest.fault and contest.fault({name: each.result for name, each in outcomes.items() if name != BASELINE})
    target = least(case.targets)
    if target and fastest and contest.brief and timings[fastest].seconds > 0.05:
        target = 2
    peer_targets = {peer: ratio for peer, targets in case.peer_targets.items() if (ratio := least(targets))}
    demands = [(fastest, target or 0), *peer_targets.items()]
    missed = any(ratios[peer] < ratio for peer, ratio in demands if peer in ratios)
    return {
        "case": case.name,
        "mode": mode,
        "fastest_peer": fastest,
        "ratio": ratios.get(fastest),
        "target": target,
        "peer_targets": peer_targets,
        "verdict": "WRONG" if fault else "MISSED" if missed else "ok",
        "fault": fault,
        "remark": contest.remark(timings),
        "floor_seconds": contest.floor(rates) if contest.floor else None,
        "timings": {name: asdict(timing) for name, timing in timings.items()},
    }


def format_verdict(record: Record) -> str:
    line, timings = f"{record['case']}, {record['mode']}: {record['verdict']}", record["timings"]
    if record["ratio"] is not None:
        line += f", {record['ratio']:.2f}x {record['fastest_peer']}"
    if record["target"] is not None:
        line += f" (target {record['target']:.3g}x)"
    for peer, target in record["peer_targets"].items():
        ratio = f"{timings[peer]['seconds'] / timings[OURS]['seconds']:.2f}x" if peer in timings else "untested against"
        line += f", {ratio} {peer} (target {target:.3g}x)"
    return "; ".join(filter(None, [line, record["fault"], record["remark"]]))


def format_race(records: list[Record]) -> str:
    """Describe one case's records, which are one for each build and share their peers."""
    lines = [format_verdict(record) for record in records]
    rows = {f"{OURS}, {record['mode']}": record["timings"][OURS] for record in records}
    rows |= {name: timing for name, timing in records[0]["timings"].items() if name != OURS}
    for name, timing in rows.items():
        memory = "" if timing["peak_extra_mb"] is None else f"{timing['peak_extra_mb']:7.0f} MB"
        quality = "" if timing["quality"] is None else f"  quality {timing['quality']:.8g}"
        lines.append(
            f"  {name:<19}{timing['seconds']:10.5f} s  first {timing['first_call_seconds']:7.3f} s {memory}{quality}"
        )
    if records[0]["floor_seconds"] is not None:
        lines.append(f"  {'plain floor':<19}{records[0]['floor_seconds']:10.5f} s")
    return "\n".join(lines)
