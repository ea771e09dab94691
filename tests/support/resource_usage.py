"""`python -m tests.support.resource_usage ARCHITECTURE MODULE ...` prints, as JSON, what those modules' kernels use."""

import json
import re
import subprocess
import sys
from tempfile import NamedTemporaryFile

from tests.support.compiling import Backend, every_configuration, launcher

_WIDE_LOAD = re.compile(r"ld\.global\S*\.v(4\.b32|2\.b64)|cp\.async\.cg")


def usage(configuration, architecture):
    import triton

    binary = launcher.compiled(configuration, architecture)
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return {
        "kernel": configuration.kernel.__name__,
        "constants": dict(configuration.constants),
        "types": str(configuration.types[0]),
        "registers": int(re.search(r"REG:(\d+)", report)[1]),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", report)[1]),
        "wide_loads": len(_WIDE_LOAD.findall(binary.asm["ptx"])),
    }


if __name__ == "__main__":
    Backend.empty = lambda backend, shape, dtype=None: backend.full(shape, 0, dtype)
    architecture, modules = int(sys.argv[1]), sys.argv[2:]
    chosen = (each for each in every_configuration(architecture) if each.kernel.__module__.split(".")[-1] in modules)
    print(json.dumps([usage(each, architecture) for each in chosen]))
