"""Write the figures of README.md and docs/benchmarks.md from the committed results: `python -m benchmarks.report`."""

import re
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.harness import OURS, Record
from benchmarks.headline import README_ROWS
from benchmarks.results import COMMITTED, Results

ROOT = Path(__file__).parent.parent
START, END = "<!-- Written by `python -m benchmarks.report`. -->\n", "<!-- End of the written part. -->\n"
_BUILDS = {"native": "Native", "laptop": "AVX2", "portable": "Portable"}


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _shown(results: Results) -> list[Record]:
    return [record for record in results.records.values() if record["mode"] in _BUILDS and record.get("ratio")]


def _grouped(records: list[Record], group: str) -> list[Record]:
    return [record for record in records if record["case"].startswith(f"{group}/")]


def _ratio(record: Record) -> str:
    ratio = record["ratio"]
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}x"


def _seconds(record: Record, contender: str) -> str:
    return f"{record['timings'][contender]['seconds']:.3g}"


def _peer(record: Record) -> str:
    return f"{_seconds(record, record['fastest_peer'])} {record['fastest_peer']}"


def _hardware(results: Results) -> str:
    machine = results.machine
    return f"{machine['threads']} threads of {machine['cpu']}, {'with' if machine['vnni'] else 'without'} VNNI"


def readme_blocks(results: Results) -> Iterator[str]:
    records = {(record["case"], record["mode"]): record for record in _shown(results)}

    def cell(record: Record | None) -> str:
        return "-" if record is None else _ratio(record) + (f" ({record['fault']})" if record.get("fault") else "")

    rows = []
    for work, cases in README_ROWS.items():
        builds = [[records.get((case, mode)) for case in cases.values()] for mode in ("native", "laptop")]
        if peers := dict.fromkeys(record["fastest_peer"] for build in builds for record in build if record):
            rows.append([work, "; ".join(cases), *("; ".join(map(cell, build)) for build in builds), ", ".join(peers)])
    if rows:
        yield f"Speed-ups over the fastest peer in the same run, on {_hardware(results)}:"
        yield _table(["Work", "Data", "Native build", "AVX2 build", "Fastest peers"], rows)


def calls_summaries(results: Results) -> Iterator[str]:
    for mode, build in _BUILDS.items():
        if records := [record for record in _grouped(_shown(results), "calls") if record["mode"] == mode]:
            ratios, worst = [record["ratio"] for record in records], min(records, key=lambda record: record["ratio"])
            yield (
                f"{build} build: the median speed-up over scikit-learn is {statistics.median(ratios):.1f}x. "
                f"It is slower in {sum(ratio < 1 for ratio in ratios)} of {len(ratios)} calls, and the worst is "
                f"`{worst['case'].partition('/')[2]}`, at {_ratio(worst)}."
            )


def _calls_table(records: list[Record]) -> str:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        call, shape = re.split(r"-(?=\d+[kM]?x)", record["case"].partition("/")[2], maxsplit=1)
        cells[call][shape] = _ratio(record)
    shapes = list(dict.fromkeys(shape for row in sorted(cells.values(), key=len, reverse=True) for shape in row))
    return _table(["Call", *shapes], ([call, *(row.get(shape, "") for shape in shapes)] for call, row in cells.items()))


def _group_table(records: list[Record]) -> str:
    """Give a row to each case. Builds that were timed in different runs each list their own peer's time."""
    modes = [mode for mode in _BUILDS if any(record["mode"] == mode for record in records)]
    rows = []
    for case in dict.fromkeys(record["case"] for record in records):
        builds = {record["mode"]: record for record in records if record["case"] == case}
        present = [builds[mode] for mode in modes if mode in builds]
        cells = [
            f"{_seconds(builds[mode], OURS)} s, **{_ratio(builds[mode])}**" if mode in builds else "" for mode in modes
        ]
        notes = {_BUILDS[each["mode"]]: "; ".join(filter(None, map(each.get, ["fault", "remark"]))) for each in present}
        distinct = set(notes.values())
        note = distinct.pop() if len(distinct) == 1 else " ".join(f"{b}: {text}." for b, text in notes.items() if text)
        rows.append([case.partition("/")[2], " / ".join(dict.fromkeys(map(_peer, present))), *cells, note])
    header = ["Case", "Fastest peer, s", *(_BUILDS[mode] for mode in modes), "Notes"]
    width = len(header) - (not any(row[-1] for row in rows))
    return _table(header[:width], (row[:width] for row in rows))


def _machine(results: Results) -> Iterator[str]:
    machine = results.machine
    text = (
        f"The figures are from {_hardware(results)}. The machine multiplies float32 matrices at "
        f"{machine['flops'] / 1e9:.0f} GFLOP/s and reads {machine['bytes_per_second'] / 1e9:.0f} GB/s."
    )
    if avx2_flops := machine.get("avx2_flops"):
        text += f" That product rate, with AVX-512, is {machine['flops'] / avx2_flops:.1f} times its rate with AVX2."
    yield text
    yield f"Python {machine['python']}, " + ", ".join(map(" ".join, machine["packages"].items())) + "."


def page_blocks(results: Results) -> Iterator[str]:
    if not (records := _shown(results)):
        return
    yield "### Machine"
    yield from _machine(results)
    yield "### The ten worst ratios"
    worst = sorted((each for each in records if each["mode"] != "portable"), key=lambda each: each["ratio"])[:10]
    yield _table(
        ["Case", "Build", "gpuclust, s", "Fastest peer, s", "Speed-up"],
        ([each["case"], _BUILDS[each["mode"]], _seconds(each, OURS), _peer(each), _ratio(each)] for each in worst),
    )
    for group in dict.fromkeys(record["case"].partition("/")[0] for record in records):
        if group != "calls":
            yield f"### `{group}/`"
            yield _group_table(_grouped(records, group))
    if calls := _grouped(records, "calls"):
        yield "### `calls/`"
        yield from calls_summaries(results)
        if native := [record for record in calls if record["mode"] == "native"]:
            yield _calls_table(native)


PAGES = {ROOT / "README.md": readme_blocks, ROOT / "docs" / "benchmarks.md": page_blocks}


def rewritten(page: Path, results: Results) -> str:
    """Return the text of one of the pages, with what lies between its markers made afresh."""
    before, rest = page.read_text(encoding="utf-8").split(START)
    blocks = [
        block if block.startswith("|") else textwrap.fill(block, 120, break_on_hyphens=False)
        for block in PAGES[page](results)
    ]
    return before + START + "".join(f"\n{block}\n" for block in blocks) + "\n" + END + rest.split(END)[1]


def main() -> None:
    results = Results.read(COMMITTED)
    for page in PAGES:
        page.write_text(rewritten(page, results), encoding="utf-8")


if __name__ == "__main__":
    main()
