"""The GPU check's own logic, rehearsed on the CPU."""

import json
import zipfile

import pytest

from benchmarks import gpu_cases, gpu_check, gpu_timing
from benchmarks.gpu_timing import GpuCase, Race
from benchmarks.harness import OURS


@pytest.mark.parametrize(
    ("targets", "fault", "verdict"),
    [
        ({"speed_ups": {"peer": 3}, "most_seconds": 1.1, "bandwidth_share": 0.5}, None, "ok"),
        ({"speed_ups": {"peer": 3.1}}, None, "MISSED"),
        ({"most_seconds": 0.9}, None, "MISSED"),
        ({"bandwidth_share": 0.6}, None, "MISSED"),
        ({"speed_ups": {"broken": 1}}, None, "UNTESTED"),
        ({}, "a wrong answer", "WRONG"),
    ],
)
def test_verdicts_are_on_the_time_of_one_more_iteration(monkeypatch, targets, fault, verdict):
    monkeypatch.setattr(gpu_timing, "median_seconds", lambda call, wait: (call(), None))
    entrants = {"broken": lambda: 1 / 0, "peer": lambda: lambda n: 3 * n, OURS: lambda: lambda n: 50 + n}
    case = GpuCase("stage", "case", None, per_iteration=True, **targets)
    record = gpu_timing.run_race(case, Race(entrants, lambda results: fault), None)
    assert (record["seconds"], list(record["not_run"])) == ({OURS: 1, "peer": 3}, ["broken"])
    assert gpu_timing.judged(case, record, 0.55, full_size=True)["verdict"] == verdict


@pytest.mark.parametrize("case", gpu_cases.CASES, ids=lambda case: case.name)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_each_case_runs_when_shrunk(monkeypatch, case):
    monkeypatch.setattr(gpu_timing, "_REPEATS", 1)
    assert case.stage in gpu_check.CASE_STAGES
    record = gpu_cases.run(case, "numpy", 5e-4)
    assert record["verdict"] == "ok", record["summary"]


def test_a_hung_process_is_stopped():
    assert gpu_check.run_child(["-uc", "print('begun'); import time; time.sleep(60)"], {}, 1)[0] == "TIMED OUT"


@pytest.mark.slow
def test_it_uses_carried_wheels_goes_on_after_a_failure_and_writes_json(tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "stub.whl", "w") as wheel:
        wheel.writestr("pytest.py", "import os; raise SystemExit('requires ' + os.environ['GPUCLUST_TEST_REQUIRE'])")
    options = ["--backend", "numpy", "--scale", "1e-3", "--wheels", str(tmp_path), "--json", str(tmp_path / "out.json")]
    assert gpu_check.main(["tests-fused", "mixtures", *options]) == 1
    tests, *cases = json.loads((tmp_path / "out.json").read_text())
    assert (tests["verdict"], tests["summary"]) == ("FAILED", "requires numpy")
    assert [(case["verdict"], set(case["seconds"])) for case in cases] == [("ok", {OURS, "scikit-learn"})] * 2
    assert len(capsys.readouterr().out.splitlines()) == 3
