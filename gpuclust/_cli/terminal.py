"""This module prints results, so that no text from a file can act as a control code in the terminal."""

import errno
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from gpuclust.segmentation._formatting import printable


def format_table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Lay out rows as lines, with the first column aligned left and the others right."""
    cells = [[printable(cell, 40) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]


@contextmanager
def progress(n_steps: int) -> Iterator[Callable[[str], None]]:
    """Yield a function that says which of `n_steps` is starting, on one line of a terminal and never in a pipe."""
    numbers = count(1)

    def write(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text:<40}\r", end="", file=sys.stderr, flush=True)

    try:
        yield lambda name: write(f"Step {next(numbers)} of {n_steps}: {name}...")
    finally:
        write("")


def show(lines: Iterable[str], summary: dict[str, Any], as_json: bool) -> None:
    """Print the `lines`, or the `summary` as JSON."""
    text = (
        json.dumps(_replace_non_finite(summary), indent=1)
        if as_json
        else "\n".join(printable(line, 1000) for line in lines)
    )
    print_text(text)


def print_text(text: str) -> None:
    """Print text in the output's encoding. It is no error if the reader, such as `head`, has stopped reading."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL.
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, dict):
        return {name: _replace_non_finite(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
