"""These tests check that runs add up in the results file, and that the pages follow from it."""

import pytest

from benchmarks import report
from benchmarks.harness import OURS
from benchmarks.results import COMMITTED, Results

MACHINE = {
    "cpu": "Some CPU", "threads": 2, "vnni": True, "python": "3.11", "packages": {"numpy": "2.4"},
    "flops": 4e11, "avx2_flops": 2e11, "bytes_per_second": 3e10,
}  # fmt: skip


def record(case, mode, ratio, **fields):
    timings = {OURS: {"seconds": 1.0}, "peer": {"seconds": ratio}}
    return {"case": case, "mode": mode, "ratio": ratio, "fastest_peer": "peer", "timings": timings, **fields}


def merge(path, *records, machine=MACHINE):
    results = Results.read(path)
    results.set_machine(machine)
    results.add(list(records))
    results.write(path)
    return Results.read(path)


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_committed_pages_follow_from_the_committed_results(page):
    assert page.read_text(encoding="utf-8") == report.rewritten(page, Results.read(COMMITTED))


def test_runs_add_up_and_a_rerun_replaces_a_case(tmp_path):
    merge(tmp_path / "results.json", record("a/x", "native", 1.0), record("a/x", "laptop", 2.0))
    results = merge(tmp_path / "results.json", record("a/y", "native", 3.0), record("a/x", "native", 1.23456))
    ratios = {key: each["ratio"] for key, each in results.records.items()}
    assert ratios == {("a/x", "native"): 1.235, ("a/x", "laptop"): 2, ("a/y", "native"): 3}


@pytest.mark.parametrize("change", [{"cpu": "Another"}, {"threads": 8}, {"packages": {"numpy": "9"}}])
def test_results_from_another_set_up_are_not_mixed_in(tmp_path, change):
    merge(tmp_path / "results.json")
    with pytest.raises(ValueError, match=" was "):
        merge(tmp_path / "results.json", machine=MACHINE | change)


def test_the_pages_show_both_builds_and_wrong_answers_but_no_targets(tmp_path):
    results = merge(
        tmp_path / "results.json",
        record("graph/minilm-20kx384", "native", 5.0, target=77, verdict="MISSED"),
        record("graph/minilm-20kx384", "laptop", 3.0, fault="a wrong answer"),
        record("calls/PCA.fit-2kx40", "native", 0.5),
        record("calls/PCA.fit-1Mx1", "native", 3.5),
    )
    readme, page = ("\n".join(blocks(results)) for blocks in report.PAGES.values())
    assert "2 threads of Some CPU, with VNNI" in readme
    assert "| 5.0x; -; - | 3.0x (a wrong answer); -; - | peer |" in readme
    assert "| 1 s, **5.0x** | 1 s, **3.0x** | AVX2: a wrong answer. |" in page
    assert "slower in 1 of 2 calls, and the worst is `PCA.fit-2kx40`, at 0.50x" in page
    assert "| PCA.fit | 0.50x | 3.5x |" in page
    assert not [word for word in ("77", "MISSED") if word in readme + page]
