"""This module opens the table that is attached to an array of vectors, and checks that it has a row for each."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._tables.frames import is_frame, table_of_frame
from gpuclust.segmentation._tables.reading import read_table
from gpuclust.segmentation._tables.table import Options, Table
from gpuclust.segmentation._vectors import holds_vectors, read_array


def open_labels(labels: Any, data: Table | Array, options: Options) -> Table | None:
    """Open a file, a frame or a list with a row for each of the vectors in `data`, in the same order."""
    if labels is None:
        return None
    if isinstance(data, Table):
        raise ValueError("--labels attaches a table to an array of vectors, but the data is a table already.")
    if is_path := isinstance(labels, str | os.PathLike):
        table = _read(Path(labels), len(data), options)
    else:
        table = _of_objects(labels, options)
    if table.n_rows != len(data):
        lost_header = is_path and table.n_rows == len(data) - 1 and options.header is not False
        raise ValueError(
            f"There are {len(data):,} vectors, but {labels if is_path else '--labels'} has {table.n_rows:,} rows. It "
            f"needs one for each, in the same order.{' If its first row is no header, pass --no-header.' * lost_header}"
        )
    return table


def _of_objects(labels: Any, options: Options) -> Table:
    is_column = not is_frame(labels) and np.ndim(np.asarray(labels, object)) == 1
    return table_of_frame({"label": labels} if is_column else labels, options)


def _read(path: Path, n_vectors: int, options: Options) -> Table:
    """Read a file of labels. The number of vectors shows whether its lines are documents and its empty rows count."""
    if holds_vectors(path):
        return _of_objects(np.array(read_array(path, as_matrix=False)), options)
    says_how = options.header is not None or options.header_rows is not None or options.separator
    may_be_lines = path.suffix.lower() == ".txt" and not says_how
    if may_be_lines and (lines := read_table(path, replace(options, lines=True))).n_rows == n_vectors:
        return lines
    if (table := read_table(path, options)).n_rows < n_vectors:
        with suppress(ValueError):
            if (whole := read_table(path, replace(options, keep_empty_rows=True))).n_rows == n_vectors:
                return whole
    return table
