"""These Numba pipelines do less work than the default one, and produce the same kind of machine code.

Numba optimises each function twice and turns it into machine code, and does so again for each of its callers. A kernel
here is made of dozens of nested parts that Python never calls, so only the finished kernel needs that, and only once.
"""

from types import SimpleNamespace
from typing import Any

from numba import version_info
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from gpuclust._kernels.compiling import compiling

_NEWEST_TESTED = (0, 68)
"""A later Numba uses its own libraries, since a change to these private parts could crash the process."""


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """This library leaves out Numba's first round of optimisation, which serves to prune reference counts."""

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _PartLibrary(_KernelLibrary):
    """This library holds LLVM code for callers to link in, and no machine code."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)
    """Numba would store a pointer in the machine code through this, for Python objects that parts never use."""

    def _optimize_final_module(self) -> None:
        """Leave this to the kernel that links the part."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class PartCompiler(Compiler):  # type: ignore[misc]
    """This pipeline compiles a function that only kernels call."""

    _library: Any = _PartLibrary

    def compile_extra(self, function: Any) -> Any:
        if version_info.short <= _NEWEST_TESTED:
            self.state.library = self._library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        return super().compile_extra(function)


class KernelCompiler(PartCompiler):
    """This pipeline compiles a function that Python calls. Numba runs it only for a kernel that is not on disk."""

    _library = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        with compiling():
            return super().compile_extra(function)
