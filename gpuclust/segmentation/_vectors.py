"""This module reads the arrays in .npy and .npz files."""

from pathlib import Path

import numpy as np

from gpuclust._backend.arrays import Array


def holds_vectors(path: Path) -> bool:
    """Tell whether a file is an array of vectors rather than a table."""
    return path.suffix.lower() in (".npy", ".npz")


def read_array(path: Path, name: str | None = None, as_matrix: bool = True) -> Array:
    """Memory-map a .npy file, or load one array of a .npz file. As a matrix, a single vector is one column."""
    path.stat()
    try:
        array = np.lib.format.open_memmap(path, mode="r") if path.suffix.lower() == ".npy" else np.load(path)
        names = list(getattr(array, "files", ()))
        name = name or ("X" if "X" in names else names[0] if len(names) == 1 else None)
        array = array[name] if name in names else array
    except Exception as error:  # Damage can surface as almost anything.
        raise ValueError(f"{path} is not a whole {path.suffix} file of numbers: {error}") from None
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{path} holds the arrays {names}. Name one with --array, --target or --predict-array.")
    return array[:, None] if array.ndim == 1 and as_matrix else array
