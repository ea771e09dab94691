"""The results file holds one machine's latest record of each case in each mode, one record to a line."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness import Record

COMMITTED = Path(__file__).parent / "results.json"


@dataclass
class Results:
    machine: dict[str, Any] = field(default_factory=dict)
    records: dict[tuple[str, str], Record] = field(default_factory=dict)
    """The key is the name of the case and the mode."""

    @classmethod
    def read(cls, path: Path) -> "Results":
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text(encoding="utf-8"))
        return cls(stored["machine"], {(record["case"], record["mode"]): record for record in stored["cases"]})

    def set_machine(self, machine: dict[str, Any]) -> None:
        """Describe the machine, and refuse one that would misdescribe the records already here."""
        old, new = (_identity(each) for each in (self.machine, machine))
        if changed := [f"{key} was {old[key]}, not {new[key]}" for key in old if old[key] != new.get(key, old[key])]:
            raise ValueError("; ".join(changed))
        self.machine |= machine

    def add(self, records: list[Record]) -> None:
        self.records |= {(record["case"], record["mode"]): record for record in records}

    def write(self, path: Path) -> None:
        cases = ",\n".join(_compact(record) for record in self.records.values())
        draft = path.with_name(f"{path.name}.part")  # An interrupted run must not lose the earlier ones.
        draft.write_text(f'{{"machine":{_compact(self.machine)},\n"cases":[\n{cases}\n]}}\n', encoding="utf-8")
        draft.replace(path)


def _identity(machine: dict[str, Any]) -> dict[str, Any]:
    return {key: machine[key] for key in ("cpu", "threads", "gpu") if key in machine} | machine.get("packages", {})


def _compact(value: Any) -> str:
    return json.dumps(_rounded(value), separators=(",", ":"))


def _rounded(value: Any) -> Any:
    """Keep four significant digits, and leave out empty fields."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items() if item is not None and item != {}}
    return float(f"{value:.4g}") if isinstance(value, float) else value
