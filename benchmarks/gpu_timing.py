"""Timing one GPU case beside its peers, and judging it against its targets."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.harness import OURS

ITERATIONS = 20
_REPEATS = 5
_ENOUGH_SECONDS = 10.0


@dataclass
class Race:
    entrants: dict[str, Callable[[], Callable[..., Any]]]
    """Each sets one contender up and returns the call to time. A peer that is not installed raises ImportError."""
    fault: Callable[[dict[str, Any]], str | None]
    """Given the results of those that ran, what is wrong with ours, if anything."""
    quality: Callable[[Any], float] | None = None
    n_bytes: int = 0
    """What the timed work must read at least."""


@dataclass(frozen=True)
class GpuCase:
    stage: str
    name: str
    build: Callable[[Callable[[Any], Any], Callable[[int], int]], Race]
    """Takes a function that puts an array on the device, and one that scales a count."""
    speed_ups: dict[str, float] = field(default_factory=dict)
    most_seconds: float | None = None
    bandwidth_share: float | None = None
    per_iteration: bool = False
    """The calls take a number of iterations, and the time is that of one more: 21 less 1, over 20."""


def median_seconds(call: Callable[[], Any], wait: Callable[[], None]) -> tuple[float, Any]:
    """After a call to warm up."""
    result, samples = call(), []
    while len(samples) < _REPEATS and sum(samples) < _ENOUGH_SECONDS:
        wait()
        start = time.perf_counter()
        call()
        wait()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples), result


def run_race(case: GpuCase, race: Race, wait: Callable[[], None]) -> dict[str, Any]:
    """Ours runs first, since a peer's failure can leave the device unusable."""
    seconds, whole, results, absent = {}, {}, {}, {}
    for name in sorted(race.entrants, key=lambda name: name != OURS):
        try:
            call = race.entrants[name]()
            counts = [(1,), (ITERATIONS + 1,)] if case.per_iteration else [()]
            timed = [median_seconds(lambda call=call, count=count: call(*count), wait) for count in counts]
        except Exception as error:
            if name == OURS:
                raise
            absent[name] = f"{type(error).__name__}: {error}"[:300]
            continue
        whole[name], results[name] = timed[-1]
        seconds[name] = (whole[name] - timed[0][0]) / ITERATIONS if case.per_iteration else whole[name]
    quality = {name: race.quality(result) for name, result in results.items()} if race.quality else {}
    fault = race.fault(results)
    return {"seconds": seconds, "whole_call_seconds": whole, "quality": quality, "not_run": absent, "fault": fault}


def judged(case: GpuCase, record: dict[str, Any], bandwidth_share: float, full_size: bool) -> dict[str, Any]:
    """A target whose peer did not run is UNTESTED, never met."""
    seconds = record["seconds"]
    ours, facts, met = seconds[OURS], [], []
    facts.append(f"{ours * 1e3:.3g} ms" + (f" (target {case.most_seconds * 1e3:g})" if case.most_seconds else ""))
    met.append(not case.most_seconds or ours < case.most_seconds)
    if case.bandwidth_share:
        facts.append(f"{bandwidth_share:.0%} of copy bandwidth (target {case.bandwidth_share:.0%})")
        met.append(bandwidth_share >= case.bandwidth_share)
    for peer in dict.fromkeys([*case.speed_ups, *seconds]):
        target = case.speed_ups.get(peer)
        if peer not in seconds:
            facts.append(f"{peer} did not run")
        elif peer != OURS:
            facts.append(f"{seconds[peer] / ours:.2f}x {peer}" + (f" (target {target:.3g}x)" if target else ""))
            met.append(not target or seconds[peer] >= target * ours)
    verdict = "MISSED" if not all(met) else "UNTESTED" if case.speed_ups.keys() - seconds.keys() else "ok"
    verdict = "WRONG" if record["fault"] else verdict if full_size else "ok"
    return record | {"verdict": verdict, "summary": "; ".join(filter(None, [record["fault"], *facts]))}
