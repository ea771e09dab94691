"""This module writes files either whole or not at all."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_PAUSES = (0.02, 0.05, 0.1, 0.3, 0.5) if sys.platform == "win32" else ()
"""On Windows, virus scanners and indexers hold a new file open for a moment, so a move is tried again after these."""


@contextmanager
def atomic_outputs(*destinations: str | os.PathLike[str] | None) -> Iterator[list[Any]]:
    """Yield a temporary path for each destination that is not None, and move them all into place on success.

    A destination that cannot be replaced is refused before the work starts, and again before any file is moved.
    """
    finals = [None if path is None else Path(path).resolve() for path in destinations]
    paths = [final and final.with_name(f".gpuclust-{secrets.token_hex(8)}.tmp") for final in finals]
    pairs = [(draft, final) for draft, final in zip(paths, finals, strict=True) if draft and final]
    try:
        for draft, final in pairs:
            _check_replaceable(final)
            draft.touch(exist_ok=False)
            if final.exists():
                shutil.copymode(final, draft)
        yield paths
        for _, final in pairs:
            _check_replaceable(final)
        for draft, final in pairs:
            _move(draft, final)
    finally:
        for draft, _ in pairs:
            with suppress(OSError):  # Windows cannot delete an open file, and that must not hide the first error.
                draft.unlink()


def _check_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist.")
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file. Choose a file name for the output.")
    if not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only. Choose another name for the output.")
    if sys.platform == "win32":
        _move(path, path)  # This changes nothing, but fails if the file is open.


def _move(source: Path, destination: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(source, destination)
        time.sleep(pause)
    try:
        os.replace(source, destination)
    except PermissionError as error:
        advice = "If a program has it open, close it there. Otherwise choose another name for the output."
        raise PermissionError(f"{destination} cannot be replaced. {advice}") from error
