"""Write a table's rows, with new columns, as a CSV file that is safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

from gpuclust._backend.arrays import Array
from gpuclust._tables.table import Table

_FORMULA = r"(?s)^\s*[=+@-]."
_SIGNED_NUMBER = r"^\s*[+-]\p{Sc}?([0-9.,' ]+([eE][+-]?[0-9]+)?)? ?[%\p{Sc}]?\s*$"


def write_csv(path: Path, table: Table | None, added: dict[str, Array]) -> None:
    """Write every row's original cells and then the `added` columns, whose names give way to the table's own."""
    headings, columns = (list(table.headings), list(table.cells)) if table else ([], [])
    for name, values in added.items():
        while table and name in table.names:
            name += "_new"
        headings.append(name)
        columns.append(pl.Series(values.tolist() if values.dtype.kind == "O" else values))
    with path.open("wb") as file:
        for part in ([pl.Series([heading]) for heading in headings], columns):
            frame = pl.DataFrame({str(at): column for at, column in enumerate(part)})
            text = pl.col(pl.String)
            is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
            escaped = pl.when(is_formula).then("'" + text).when(text != "").then(text).name.keep()
            frame.with_columns(escaped).write_csv(file, include_header=False)
