"""This module keeps compiled kernels on disk, in such a way that trouble with the disk only costs a compilation."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

from gpuclust._kernels.compiling import NotCompiledError, may_compile


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each entry carries a checksum and its own key.

    Damaged machine code would crash the process. So would the code for other argument types, to which an index can
    point after a failed write, or after two processes have written at once.
    """

    def save(self, reduced: Any, data: Any) -> None:
        entry = dumps((reduced, data))
        super().save(reduced, (hashlib.sha256(entry).digest(), entry))

    def load(self, reduced: Any) -> Any:
        checksum, entry = super().load(reduced) or (None, b"")
        if hashlib.sha256(entry).digest() != checksum:
            return None
        saved_key, data = pickle.loads(entry)
        return data if saved_key == reduced else None

    def _load_index(self) -> Any:
        """Treat a damaged index as empty, so that the next save replaces it."""
        try:
            return {reduced: name for reduced, name in super()._load_index().items() if self._is_data_name(name)}
        except Exception:
            return {}

    def _is_data_name(self, name: str) -> bool:
        return bool(name == self._data_name(int(name.split(".")[-2])))


class _TolerantCache(FunctionCache):  # type: ignore[misc]
    """An entry that cannot be read is compiled and written again, and one that cannot be written is not kept."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not may_compile.get() and not self._cache_file._load_index():
            raise NotCompiledError  # Numba would first spend a quarter of a second on setting up its compiler.
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise almost anything.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def cache_on_disk(dispatcher: Any) -> None:
    """Give a Numba function a disk cache, if there is a folder that can be written to."""
    with suppress(Exception):
        dispatcher._cache = _TolerantCache(dispatcher.py_func)
