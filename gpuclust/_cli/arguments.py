"""This module declares and parses the commands' options."""

import argparse
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import gpuclust
from gpuclust.segmentation._choices import METHODS, METRICS, SCALES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpuclust: error: {message} (see {self.prog} --help)\n")


class _Columns(argparse.Action):
    """This action takes several column names. If FILE has not come yet, a last word that names a file is FILE."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if namespace.file is None and len(values) > 1 and os.path.isfile(values[-1]):
            namespace.file = Path(values.pop())
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), *values])


_NAMES: dict[str, Any] = {"action": _Columns, "nargs": "+", "default": [], "metavar": "COLUMN"}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line, or exit with status 2 and one line that says what is wrong."""
    args = (root := _build_parser()).parse_args(argv)
    if vars(args).get("file", "") is None:
        root.error("the following arguments are required: FILE")
    return args


def _build_parser() -> argparse.ArgumentParser:
    root = _Parser(prog="gpuclust", description="Cluster or classify the rows of a table, a text or an array.")
    root.add_argument("--version", action="version", version=f"gpuclust {gpuclust.__version__}")
    commands = root.add_subparsers(dest="command", required=True)

    cluster = commands.add_parser("cluster", help="find and explain the segments in a table, or the topics in a text")
    cluster.add_argument("-k", type=_parse_k, metavar="N|LOW:HIGH", help="default: search for the best")
    cluster.add_argument("--method", choices=METHODS, default="auto", help="default: auto, which chooses one")
    cluster.add_argument("--metric", choices=METRICS, help="default: euclidean, or cosine for text")
    cluster.add_argument("--outcome", **_NAMES, help="show these for each segment, and do not cluster on them")
    cluster.add_argument(
        "--out", type=Path, metavar="CSV", help="write each row with its cluster, distance and unusual"
    )
    cluster.add_argument("--report", type=Path, metavar="HTML", help="write a report")
    _add_text(cluster.add_argument_group("text and vectors"))
    _add_density(cluster.add_argument_group("density"))

    classify = commands.add_parser("classify", help="learn one column of a table from the others")
    classify.add_argument("--target", required=True, metavar="COLUMN", help="the column of classes")
    classify.add_argument("-k", type=int, metavar="N", help="neighbours; default: the best by cross-validation")
    classify.add_argument("--method", choices=["knn", "adaboost"], default="knn", help="default: knn")
    classify.add_argument("--metric", choices=METRICS, help="default: euclidean")
    classify.add_argument("--predict", type=Path, metavar="FILE", help="classify these rows")
    classify.add_argument("--predict-sheet", "--predict-array", metavar="NAME", help="if those rows' file has several")
    classify.add_argument("--out", type=Path, metavar="CSV", help="for the predictions; default: FILE-predicted.csv")

    predict = commands.add_parser("predict", help="apply a saved model to new rows")
    predict.add_argument("model", type=Path, metavar="MODEL")
    predict.add_argument("file", type=Path, metavar="FILE")
    predict.add_argument("--out", type=Path, metavar="CSV", help="default: FILE-predicted.csv")

    for command in (cluster, classify):
        kinds = "CSV, TSV, .xlsx, .parquet, .jsonl, .npy or .npz"
        # FILE may follow a list of columns, in which case `_Columns` finds it.
        command.add_argument("file", type=Path, metavar="FILE", help=kinds).required = False
        command.add_argument("--model", type=Path, metavar="FILE", help="save the model, with its preparation")
        command.add_argument("--seed", type=_parse_whole_number, default=0, help="default: 0")
        _add_preparation(command.add_argument_group("preparation"))
    for command in (cluster, classify, predict):
        command.add_argument(
            "--backend", choices=["auto", "numpy", "cupy"], help="default: GPUCLUST_BACKEND if set, else auto"
        )
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        _add_reading(command.add_argument_group("reading"))
    commands.add_parser("backends", help="say what works on this machine, and how to get the rest")
    commands.add_parser("compile", help="compile the kernels now, so that no later call waits for them")
    return root


def _add_text(group: Any) -> None:
    group.add_argument("--text", **_NAMES, help="find topics in this text, or name segments of vectors by its words")
    group.add_argument("--labels", type=Path, metavar="FILE", help="a table with a row for each vector of a .npy file")
    group.add_argument("--stop-words", **_NAMES | {"metavar": "WORD"}, help="leave these words out too")


def _add_density(group: Any) -> None:
    group.add_argument("--eps", type=_parse_radius, help="DBSCAN's radius, in prepared units or km; default: the knee")
    group.add_argument("--min-samples", type=_parse_count, metavar="N", help="rows that measure density; default: 10")
    group.add_argument("--min-cluster-size", type=_parse_count, metavar="N", help="for HDBSCAN; default: root of rows")


def _add_preparation(group: Any) -> None:
    group.add_argument("--columns", **_NAMES, help="use just these, whatever they look like")
    group.add_argument("--ignore", **_NAMES, help="leave these out")
    group.add_argument("--categorical", **_NAMES, help="these numbers are codes for categories")
    group.add_argument("--numeric", **_NAMES, help="these are measurements or dates, whatever they look like")
    group.add_argument("--scale", choices=SCALES, help="none also takes no logs and pulls nothing in")
    group.add_argument("--no-log", action="store_true", help="take no logs of skewed amounts")
    group.add_argument(
        "--codes", action=argparse.BooleanOptionalAction, help="whether a far-out number such as -999 means missing"
    )
    group.add_argument("--coordinates", action="store_true", help="a square table does not hold distances")


def _add_reading(group: Any) -> None:
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns"
    )
    group.add_argument(
        "--na", action="append", default=[], metavar="TEXT", help="this means missing too; may be repeated"
    )
    group.add_argument(
        "--header-rows", type=_parse_whole_number, metavar="N", help="the header is the first N rows after --skip"
    )
    group.add_argument("--blank", choices=["zero", "missing"], help="what an empty cell or a dash among numbers means")
    group.add_argument("--sep", type=_parse_separator, metavar="CHARACTER", help="the separator, or 'tab'")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1250")
    group.add_argument("--skip", type=_parse_whole_number, default=0, metavar="N", help="filled rows above the header")
    group.add_argument("--lines", action="store_true", help="each line of the file is a document")
    group.add_argument("--no-quotes", action="store_true", help="quotation marks are ordinary text")
    group.add_argument("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
    group.add_argument("--sheet", "--array", dest="part", metavar="NAME", help="of a workbook, or a .npz file")


def _parse_k(text: str) -> int | range:
    low, colon, high = text.partition(":")
    if not (low.isdecimal() and (high.isdecimal() or not colon) and 1 <= int(low) <= int(high or low)):
        raise argparse.ArgumentTypeError(f"expected a number such as 5, or a range such as 2:30, got {text!r}")
    return range(int(low), int(high) + 1) if colon else int(low)


def _parse_whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _parse_radius(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")


def _parse_separator(text: str) -> str:
    if len(text) != 1 and text not in ("tab", "\\t"):
        raise argparse.ArgumentTypeError(f"expected one character, got {text!r}")
    return text if len(text) == 1 else "\t"
