"""A worker times another build of gpuclust in a process of its own, while the process with the peers waits.

Numba chooses one CPU for a whole process, so this is how the AVX2 build meets peers that keep their native code.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from benchmarks.harness import OURS, Contest
from benchmarks.timing import LocalTimer, Timing, compile_at_once

_ROOT = Path(__file__).parent.parent
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); import gpuclust; del sys.path[0]; "
    "from benchmarks.worker import serve; serve()"
)


class Worker:
    """This timer's calls are made and timed in a child process, with extra `variables` and gpuclust from `checkout`."""

    def __init__(self, variables: dict[str, str], checkout: Path = _ROOT) -> None:
        command, pipe = [sys.executable, "-c", _START, str(checkout.resolve())], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=_ROOT, env=os.environ | variables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.communicate()

    def evaluate(self, function: Callable[[], Any]) -> Any:
        return self._ask("evaluate", function)

    def load(self, build: Callable[[Any], Contest]) -> Self:
        """Build a case in the child, from the same seeds, so that the timer's methods make our call of that case."""
        self._ask("load", build)
        return self

    def first(self) -> tuple[float, float | None, Any]:
        return self._ask("first")

    def again(self, with_peak: bool) -> tuple[float, float | None]:
        return self._ask("again", with_peak)

    def loop(self, once_above: float) -> Timing:
        return self._ask("loop", once_above)

    def _ask(self, *request: Any) -> Any:
        self._process.stdin.write(pickle.dumps(request))
        self._process.stdin.flush()
        failure, reply = pickle.load(self._process.stdout)
        if failure:
            raise RuntimeError(f"The worker failed:\n{failure}")
        return reply


def serve() -> None:
    """Answer the parent's requests until it closes the pipe."""
    import numpy as np

    with suppress(ImportError):  # The checkout may be a release that has no router.
        compile_at_once()
    replies, timer = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    while sys.stdin.buffer.peek(1):
        action, *arguments = pickle.load(sys.stdin.buffer)
        try:
            if action == "load":
                timer, reply = LocalTimer(arguments[0](np.asarray).contenders[OURS]), None
            else:
                reply = arguments[0]() if action == "evaluate" else getattr(timer, action)(*arguments)
            replies.write(pickle.dumps((None, reply)))
        except Exception:
            replies.write(pickle.dumps((traceback.format_exc(), None)))
        replies.flush()
