"""Writing a CSV file whole or not at all, with text that stays text in a spreadsheet."""

import csv
import secrets
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuclust._tables.preparing import parse_number


def check_destination(path: Path, source: Path) -> None:
    """Refuse, before any work is done, a path that cannot be written or would replace the input."""
    if path.exists() and path.samefile(source):
        raise ValueError(f"{path} is the input file. Choose another name for the output.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file. Choose a file name for the output.")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist.")


def write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    path = path.resolve()
    draft = path.with_name(f".gpuclust-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", newline="", encoding="utf-8") as file:
            if path.exists():
                shutil.copymode(path, draft)
            csv.writer(file).writerows([_defused(cell) for cell in row] for row in rows)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _defused(cell: str) -> str:
    runs_as_formula = len(cell) > 1 and cell.lstrip().startswith(("=", "+", "-", "@")) and parse_number(cell) is None
    return f"'{cell}" if runs_as_formula else cell
