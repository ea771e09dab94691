"""This package reads the `gpuclust` command's arguments and prints its results."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpuclust._cli.arguments import parse_arguments
from gpuclust.segmentation._formatting import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. An error is printed as one line."""
    args = parse_arguments(argv)
    if argv is None:  # No caller shares this process, and garbage collection would take a tenth of a short run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_problem("warning", message)
            import_module(f"gpuclust._cli.{args.command}").run(args)
    except (ImportError, ValueError, OSError, RuntimeError, MemoryError) as error:
        _print_problem("error", str(error) or "There is not enough memory.")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _print_problem(kind: str, message: object) -> None:
    print(f"gpuclust: {kind}: {printable(message, 2000)}", file=sys.stderr)
