"""This module writes rows and their predictions as CSV."""

from __future__ import annotations

from pathlib import Path

from gpuclust._backend.arrays import Array
from gpuclust.segmentation._optional import pl
from gpuclust.segmentation._tables.table import Table, written_lists

_FORMULA = r"(?s)^\s*[=+@-]."
_SIGNED_NUMBER = r"^\s*[+-]\p{Sc}?([0-9.,' ]+([eE][+-]?[0-9]+)?)? ?[%\p{Sc}]?\s*$"


def write_csv(path: Path, table: Table | None, added: dict[str, Array]) -> None:
    """Write the original cells and then the `added` columns. Text that a spreadsheet would run gets a leading quote."""
    headings, columns = (list(table.headings), list(table.cells)) if table else ([], [])
    columns = [written_lists(cells) if cells.dtype.is_nested() else cells for cells in columns]
    for name, values in added.items():
        while table and name in table.names:
            name += "_new"
        headings.append(name)
        columns.append(pl.Series(values.tolist() if values.dtype.kind == "O" else values, nan_to_null=True))
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    escaped = pl.when(is_formula).then("'" + text).when(text != "").then(text).name.keep()
    with path.open("wb") as file:
        for part in ([pl.Series([heading]) for heading in headings], columns):
            frame = pl.DataFrame({str(at): column for at, column in enumerate(part)})
            frame.with_columns(escaped).write_csv(file, include_header=False)
