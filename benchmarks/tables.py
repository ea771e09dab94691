"""Results files as the Markdown tables of docs/benchmarks.md: `python -m benchmarks.tables FILE.json ...`."""

import json
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.harness import OURS


def row(record: dict[str, Any]) -> str:
    ours, peer = record["timings"][OURS], record["fastest_peer"]
    verdict = {"ok": "", "MISSED": " **missed**", "WRONG": " **wrong answer**"}[record["verdict"]]
    cells = [
        record["case"].partition("/")[2],
        f"{ours['seconds']:.3g}",
        f"{record['timings'][peer]['seconds']:.3g} {peer}",
        f"{record['ratio']:.2f}x",
        ("" if record["target"] is None else f"{record['target']:.2g}x") + verdict,
    ]
    return f"| {' | '.join(cells)} |"


def main(paths: list[str]) -> None:
    records = [record for path in paths for record in json.loads(Path(path).read_text())["cases"]]
    for (group, mode), members in groupby(records, lambda record: (record["case"].partition("/")[0], record["mode"])):
        print(f"### `{group}/`" + ("" if mode == "native" else f" with `--mode {mode}`"))
        print("\n| Case | gpuclust, s | Fastest peer, s | Speed-up | Target |\n|---|---|---|---|---|")
        print(*map(row, members), "", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
