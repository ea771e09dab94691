"""`gpuclust cluster`."""

import argparse
import os
import sys

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._estimators.kmeans import KMeans
from gpuclust._tables.preparing import Prepared, prepare
from gpuclust._tables.reading import Table, read_array, read_table
from gpuclust._tables.writing import check_destination, write_csv

_RESTARTS_UP_TO_ROWS = 2_500  # where ten runs take less time than starting Python
_MAX_SHOWN_CLUSTERS, _MAX_SHOWN_COLUMNS = 40, 8


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_destination(args.out, args.file)
    table = prepared = None
    if args.file.suffix.lower() == ".npy":
        if args.ignore:
            raise ValueError("--ignore takes column names, and a .npy file has none.")
        X = read_array(args.file)
    else:
        table = read_table(args.file)
        # Centring would change every row's direction, which is all that cosine looks at.
        prepared = prepare(table, args.ignore, args.header, standardise=args.metric != "cosine")
        X = prepared.matrix
    n_rows = len(X) if X.ndim else 1
    if not 1 <= args.k <= n_rows:
        raise ValueError(f"-k must be between 1 and the number of rows, {n_rows:,}, got {args.k}.")

    model = KMeans(
        args.k,
        n_init=10 if n_rows <= _RESTARTS_UP_TO_ROWS else 1,
        metric=args.metric,
        backend=args.backend or (None if os.environ.get("GPUCLUST_BACKEND") else "auto"),
        random_state=args.seed,
        verbose=sys.stderr.isatty() and n_rows > _RESTARTS_UP_TO_ROWS,
    ).fit(X)
    labels = _numbered_by_size(model.labels_, args.k)
    if args.out:
        _write_labels(args, table, labels)

    print(f"{n_rows:,} rows, {X.shape[1]:,} columns, k={args.k}: inertia {model.inertia_:.6g}, on {model.backend_}")
    if prepared:
        print(*(f"  {decision}" for decision in prepared.decisions), sep="\n")
    print(f"\n{_summary(labels, prepared)}")
    if args.out:
        print(f"\nWrote {args.out}")


def _numbered_by_size(labels: Array, n_clusters: int) -> Array:
    return np.argsort(np.argsort(-np.bincount(labels, minlength=n_clusters), kind="stable"))[labels]


def _write_labels(args: argparse.Namespace, table: Table | None, labels: Array) -> None:
    name = "cluster"
    while table and name in table.names:
        name += "_new"
    cells = [name, *map(str, labels.tolist())]
    originals = [table.names, *table.rows] if table else [[]] * len(cells)
    write_csv(args.out, ([*row, cell] for row, cell in zip(originals, cells, strict=True)))


def _summary(labels: Array, prepared: Prepared | None) -> str:
    """Each cluster's size and, for a table, its means in the file's own units."""
    sizes = np.bincount(labels)
    names = prepared.names[:_MAX_SHOWN_COLUMNS] if prepared else []
    lines = [["cluster", "rows", *(name if name.isprintable() else repr(name) for name in names)]]
    for cluster, size in enumerate(sizes[:_MAX_SHOWN_CLUSTERS]):
        columns = prepared.values[labels == cluster, : len(names)].T if prepared else []
        means = ("-" if np.isnan(column).all() else f"{np.nanmean(column / size) * size:.5g}" for column in columns)
        lines.append([str(cluster), f"{size:,}", *means])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
    hidden = len(sizes) - _MAX_SHOWN_CLUSTERS
    return text + (f"\n... and {hidden:,} smaller clusters" if hidden > 0 else "")
