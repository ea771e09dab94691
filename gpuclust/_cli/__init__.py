"""The `gpuclust` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import gpuclust


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"gpuclust: warning: {message}", file=sys.stderr)
            import_module(f"gpuclust._cli.{args.command}").run(args)
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        print(f"gpuclust: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuclust", description=gpuclust.__doc__)
    parser.add_argument("--version", action="version", version=f"gpuclust {gpuclust.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    cluster = commands.add_parser("cluster", help="cluster the rows of a .csv or .npy file with k-means")
    cluster.add_argument("file", type=Path, metavar="FILE")
    cluster.add_argument("-k", type=int, required=True, help="the number of clusters")
    cluster.add_argument("--out", type=Path, metavar="CSV", help="write each row with its cluster")
    cluster.add_argument(
        "--ignore", action="append", default=[], metavar="COLUMN", help="leave a column out; may be repeated"
    )
    cluster.add_argument("--header", action="store_true", help="the first line is the header, though it holds numbers")
    cluster.add_argument("--metric", choices=["euclidean", "cosine"], default="euclidean")
    cluster.add_argument(
        "--backend", choices=["auto", "numpy", "cupy"], help="default: GPUCLUST_BACKEND if set, else auto"
    )
    cluster.add_argument("--seed", type=int, default=0, help="default: 0")

    commands.add_parser("backends", help="say what works on this machine, and how to get the rest")
    return parser
