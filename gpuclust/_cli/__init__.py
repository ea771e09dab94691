"""The `gpuclust` command."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpuclust._cli.arguments import parsed
from gpuclust.segmentation._formatting import printable

_EXTRA = ("charset_normalizer", "jinja2", "matplotlib", "openpyxl", "polars")


def main(argv: Sequence[str] | None = None) -> int:
    args = parsed(argv)
    if argv is None:  # the process is ours, and searching its imports for cycles is a tenth of a short run
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            import_module(f"gpuclust._cli.{args.command}").run(args)
    except ImportError as error:
        _say("error", f'This needs {error.name}. Run: pip install "gpuclust[cli]"' if error.name in _EXTRA else error)
        return 1
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        _say("error", str(error) or "There is not enough memory.")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _say(kind: str, message: object) -> None:
    print(f"gpuclust: {kind}: {printable(message, 2000)}", file=sys.stderr)
