"""The GPU check's own logic, rehearsed on the CPU."""

import io
import json
import re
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


def test_a_hung_process_is_stopped_with_its_workers():
    worker = "[sys.executable, '-c', 'import time; time.sleep(900)']"
    code = f"import subprocess, sys; print('begun'); subprocess.run({worker})"
    assert gpu_check.run_child(["-c", code], {}, 3, log := io.StringIO()) == ("TIMED OUT", ["begun"])
    assert log.getvalue() == "begun\n"


def test_failures_outlive_a_crash_and_a_missing_package_costs_only_its_file(tmp_path, capsys):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_needy.py").write_text("import an_absent_package")
    tests = "import os\ndef test_wrong(): assert 1 == 2\ndef test_right(): pass\ndef test_crash(): os._exit(1)"
    (tmp_path / "tests/test_others.py").write_text(tests)
    arguments = ["-m", "pytest", "-q", "-p", "benchmarks.gpu_test_log", "--rootdir", str(tmp_path), str(tmp_path)]
    verdict, lines = gpu_check.run_child(arguments, {}, 300, log := io.StringIO())
    record = gpu_check.with_test_outcomes({}, lines)
    assert verdict == "FAILED"
    assert [name.rpartition("/")[2] for name in record["failed"]] == ["test_others.py::test_wrong"]
    assert re.fullmatch("2 tests finished and 1 failed; stopped in .*test_crash", record["summary"])
    assert "assert 1 == 2" in log.getvalue()
    assert capsys.readouterr().out == f"FAILED {record['failed'][0]}\n"


def check(tmp_path, wheel, *arguments):
    with zipfile.ZipFile(tmp_path / "carried.whl", "w") as archive:
        archive.writestr(*wheel)
    options = ["--device", "emulator", "--scale", "1e-3", "--wheels", str(tmp_path), "--json", str(tmp_path / "a.json")]
    assert gpu_check.main([*arguments, *options]) == 1
    return json.loads((tmp_path / "a.json").read_text())


def test_a_missing_requirement_stops_it_at_once(tmp_path):
    (record,) = check(tmp_path, ("threadpoolctl.py", "import an_absent_package"))
    assert (record["name"], record["verdict"]) == ("setup", "FAILED")
    assert "an_absent_package" in record["summary"]
    assert "--wheels" in record["summary"]


@pytest.mark.emulator_only
def test_it_uses_carried_wheels_goes_on_after_a_failure_and_writes_json(backend, tmp_path):
    stub = "pytest.py", "import os; raise SystemExit('requires ' + os.environ['GPUCLUST_TEST_REQUIRE'])"
    setup, tests, *cases = check(tmp_path, stub, "tests-fused", "mixtures")
    assert "passed its check" in setup["summary"]
    assert (tests["verdict"], tests["summary"]) == ("FAILED", "requires emulator")
    assert [(case["verdict"], OURS in case["seconds"]) for case in cases] == [("ok", True)] * 2
    assert "requires emulator" in (tmp_path / "a.log").read_text()
