"""This module writes files either whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_outputs(*destinations: str | os.PathLike[str] | None) -> Iterator[list[Any]]:
    """Yield a temporary path for each destination that is not None, and move them all into place on success."""
    finals = [None if path is None else Path(path).resolve() for path in destinations]
    paths = [final and final.with_name(f".gpuclust-{secrets.token_hex(8)}.tmp") for final in finals]
    pairs = [(draft, final) for draft, final in zip(paths, finals, strict=True) if draft and final]
    try:
        for draft, final in pairs:
            if final.exists() and not final.is_file():
                raise ValueError(f"{final} is not a regular file. Choose a file name for the output.")
            if not final.parent.is_dir():
                raise ValueError(f"The folder {final.parent} does not exist.")
            draft.touch(exist_ok=False)
            if final.exists():
                shutil.copymode(final, draft)
        yield paths
        for draft, final in pairs:
            draft.replace(final)
    finally:
        for draft, _ in pairs:
            draft.unlink(missing_ok=True)
