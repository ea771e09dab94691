"""The harness's logic, not the library's speed."""

import json

import numpy as np
import pytest

from benchmarks import harness, kmeans, tables
from tests.support.processes import run


@pytest.mark.parametrize(
    ("target", "fault", "verdict"), [(2, None, "ok"), (4, None, "MISSED"), (2, "a wrong answer", "WRONG")]
)
def test_the_verdict_is_against_the_fastest_peer(monkeypatch, target, fault, verdict):
    monkeypatch.setattr(harness, "_timed", lambda call, wait: (call(), 0.0))
    monkeypatch.setattr(harness, "_SETTLE_SECONDS", 0)
    contest = harness.Contest({harness.OURS: lambda: 1, "slow": lambda: 9, "quick": lambda: 3}, float, lambda _: fault)
    record = harness.run_case(harness.Case("case", None, {"native": target}), contest, "native", 2, None, None)
    assert (record["fastest_peer"], record["ratio"], record["verdict"]) == ("quick", 3, verdict)


def test_wrong_labels_fail_however_fast():
    contest = kmeans.lloyd("mixture", 400, 3, 8, np.asarray)
    results = {name: contest.contenders[name]() for name in (harness.OURS, "scikit-learn")}
    assert contest.fault(results) is None
    results[harness.OURS] = results[harness.OURS][0], np.roll(results[harness.OURS][1], 1)
    assert contest.fault(results)


def test_the_command_writes_json_that_names_the_hardware(tmp_path):
    run("-m", "benchmarks", "small/mixture-150x4", "--repeats", "1", "--json", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["machine"]["cpu"]
    assert results["cases"][0]["timings"]["scikit-learn"]["seconds"] > 0


def test_the_page_keeps_its_prose_and_gets_the_latest_figures(tmp_path, monkeypatch):
    def results(name, ratios):
        cases = []
        for case, ratio in ratios.items():
            timings = {
                who: harness.Timing(seconds, 0, None, None) for who, seconds in [(harness.OURS, 1), ("peer", ratio)]
            }
            contest = harness.Contest({}, None, None)
            cases.append(
                harness.record_of(harness.Case(case, None, {"native": 2}), contest, "native", timings, {}, None)
            )
        (tmp_path / name).write_text(json.dumps({"cases": cases}))
        return tmp_path / name

    monkeypatch.setattr(tables, "PAGE", tmp_path / "page.md")
    tables.PAGE.write_text(f"Prose.\n{tables.MARKER}Old figures.")
    tables.main([results("a", {"small/a": 9, "calls/PCA.fit-2kx40": 3}), results("b", {"small/a": 0.5})])
    page = tables.PAGE.read_text()
    assert page.startswith("Prose.")
    assert not [outdated for outdated in ("Old", "9.00x") if outdated in page]
    for line in ("| small/a | 1 | 0.5 peer | 0.50x | Each of", "| 0.50x | 2x **missed** |", "| PCA.fit | 3.0 |"):
        assert line in page
