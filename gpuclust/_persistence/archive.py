"""The container of a model file: an uncompressed ZIP of a JSON manifest and .npy arrays."""

import io
import json
import math
import os
import zipfile
from typing import IO, Any

import numpy as np

from gpuclust._backend.arrays import Array
from gpuclust._base.fields import require

_MANIFEST = "manifest.json"
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


def write_archive(path: str | os.PathLike[str], manifest: dict[str, Any], arrays: list[Array]) -> None:
    """Write the manifest, and each array under its position in the list."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


class ArchiveReader:
    """Reads members of an open file, and never more bytes in all than the file has, whatever its headers claim."""

    def __init__(self, file: IO[bytes]) -> None:
        self._bytes_left = file.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(file)

    def manifest(self) -> Any:
        """Read the manifest."""
        return json.loads(self._read(_MANIFEST))

    def array(self, number: Any) -> Array:
        """Read an array, in C order and this machine's byte order."""
        require(type(number) is int, "an array has no number")
        stream = io.BytesIO(content := self._read(name := f"{number}.npy"))
        shape, by_columns, dtype = _HEADER_READERS[np.lib.format.read_magic(stream)](stream)
        require(dtype.kind in "biufUSmM" and dtype.itemsize, f"{name} has the dtype {dtype}")
        fits = min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize == len(content) - stream.tell()
        require(fits and max(shape, default=0) <= len(content), f"{name} does not hold the shape that it claims")
        array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape, order="F" if by_columns else "C")
        array = array.astype(dtype.newbyteorder("="), order="C")
        if dtype.kind == "U":
            require(array.reshape(-1).view(np.uint32).max(initial=0) <= 0x10FFFF, f"{name} is not valid text")
        return array

    def _read(self, name: str) -> bytes:
        """Read a member, which is checked against its CRC."""
        info = self._zip.getinfo(name)
        require(info.compress_type == zipfile.ZIP_STORED, f"{name} is compressed")
        self._bytes_left -= max(info.file_size, info.compress_size)
        require(self._bytes_left >= 0, "its members are larger than the file")
        return self._zip.read(info)
