"""This module holds the prepared rows that are clustered or classified."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._tables.columns import Column
from gpuclust.segmentation._tables.preparing import Preparation
from gpuclust.segmentation._tables.table import Table, write_csv


@dataclass
class Rows:
    """These are a table's prepared rows or, if there is no table, vectors that are used as they are."""

    matrix: Array
    table: Table | None = None
    preparation: Preparation | None = None
    used: list[Column] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    decisions: dict[str, str] = field(default_factory=dict)

    def unfenced(self) -> Array:
        """Return the matrix with no extreme value pulled in."""
        return self.preparation.matrix(self.used, fenced=False) if self.preparation else self.matrix

    def mostly_present(self) -> Array:
        present = (column.is_present() for column in self.used)
        return 2 * sum(present, np.zeros(len(self.matrix), np.int32)) >= len(self.used)

    def notes(self) -> list[str]:
        return [
            *(self.table.notes if self.table else ()),
            *(f"{name}: {what}" for name, what in self.decisions.items()),
        ]

    def write(self, path: Path, added: dict[str, Array]) -> None:
        write_csv(path, self.table, added)
