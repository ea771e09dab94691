"""These tests check the harness's logic, not the library's speed."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from benchmarks import environment, harness, headline, kmeans
from benchmarks.cases import CASES
from benchmarks.harness import BASELINE, OURS, Case, Contest, on_both_builds
from benchmarks.worker import Worker
from tests.support.processes import run


@dataclass
class FakeTimer:
    seconds: float
    n_calls: int = 0

    def first(self):
        return *self.again(False), 0.0

    def again(self, with_peak):
        self.n_calls += 1
        return self.seconds, None


def judged(case, peers, mode="native", vnni=False, fault=None, **options):
    contest = Contest({}, float, lambda _: fault, **options)
    outcomes = harness.race(case, contest, {OURS: FakeTimer(1)}, {n: FakeTimer(s) for n, s in peers.items()}, 2)
    return harness.record_of(case, contest, mode, outcomes, None, vnni)


@pytest.mark.parametrize(
    ("target", "fault", "verdict"), [(2, None, "ok"), (4, None, "MISSED"), (2, "a wrong answer", "WRONG")]
)
def test_the_verdict_is_against_the_fastest_peer(target, fault, verdict):
    record = judged(Case("case", None, {"native": target}), {"slow": 9, "quick": 3, BASELINE: 1}, fault=fault)
    assert (record["fastest_peer"], record["ratio"], record["verdict"]) == ("quick", 3, verdict)


@pytest.mark.parametrize(("mode", "vnni", "target"), [("native", True, 3), ("native", False, 2), ("laptop", True, 2)])
def test_the_vnni_target_applies_only_to_a_build_with_vnni(mode, vnni, target):
    assert judged(Case("case", None, on_both_builds(2, 3)), {"peer": 1}, mode, vnni)["target"] == target


@pytest.mark.parametrize(("seconds", "verdict"), [(0.5, "MISSED"), (1.5, "ok")])
def test_an_approximate_peer_has_a_target_of_its_own(seconds, verdict):
    case = Case("case", None, on_both_builds(4), {"rough": on_both_builds(1)})
    record = judged(case, {"exact": 5, "rough": seconds}, "laptop", counts=lambda _, peer: peer != "rough")
    assert (record["fastest_peer"], record["verdict"]) == ("exact", verdict)


def test_only_a_slow_peer_far_behind_the_leader_is_not_repeated():
    peers = {"leader": FakeTimer(0.1), "short": FakeTimer(0.9), "behind": FakeTimer(1.1), "rough": FakeTimer(0.01)}
    contest = Contest({}, None, None, counts=lambda _, peer: peer != "rough")
    harness.race(Case("case", None), contest, {OURS: FakeTimer(1)}, peers, 2)
    assert [timer.n_calls for timer in peers.values()] == [3, 3, 1, 3]


def test_wrong_labels_fail_however_fast():
    contest = kmeans.lloyd("mixture", 400, 3, 8, np.asarray)
    results = {name: contest.contenders[name]() for name in (OURS, "scikit-learn")}
    assert contest.fault(results) is None
    assert contest.quality((results[OURS][0], None)) == pytest.approx(contest.quality(results[OURS]))
    results[OURS] = results[OURS][0], np.roll(results[OURS][1], 1)
    assert contest.fault(results)


def test_the_headline_names_real_cases_and_no_two_cases_share_a_name():
    names = {case.name for case in CASES}
    assert len(names) == len(CASES)
    assert names >= headline.NAMES


def test_a_worker_reports_a_failure_and_carries_on():
    with Worker({}) as worker:
        with pytest.raises(RuntimeError, match="TypeError"):
            worker.evaluate(len)
        assert worker.evaluate(print) is None


def test_the_command_races_each_build_against_the_same_peers(tmp_path):
    run("-m", "benchmarks", "small/mixture-150x4", "--repeats", "1", "--json", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["machine"]["cpu"]
    (seconds,) = {record["timings"]["scikit-learn"]["seconds"] for record in results["cases"]}
    assert seconds > 0
    if environment.has_avx2():
        assert [record["mode"] for record in results["cases"]] == ["native", "laptop"]
        assert results["machine"]["laptop_kernels"].startswith("AVX2")
