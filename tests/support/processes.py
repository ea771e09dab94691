"""Running code in a fresh interpreter, and interrupting it."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*args, cwd=ROOT, **environment):
    encoding = "utf-8" if environment.get("PYTHONUTF8") == "1" else None  # Windows would take its code page.
    options = {"capture_output": True, "text": True, "encoding": encoding, "timeout": 800}
    done = subprocess.run([sys.executable, *args], cwd=cwd, env=os.environ | environment, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def run_code(code, **options):
    return run("-c", textwrap.dedent(code), **options)


def press_ctrl_c():
    """Interrupt this process from another thread. Windows, too, runs the C handler on a thread of its own."""
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)  # There, `os.kill` would end the process.
    else:
        os.kill(os.getpid(), signal.SIGINT)
