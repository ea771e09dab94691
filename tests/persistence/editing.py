"""Taking a model file apart, and putting an edited one together as a valid ZIP."""

import io
import json
import zipfile

import numpy as np


def unpack(path):
    """Return the manifest, and the arrays by number."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {int(name[:-4]): np.load(io.BytesIO(archive.read(name))) for name in names}
        return json.loads(archive.read("manifest.json")), arrays


def pack(path, manifest, arrays):
    """Write a file. An array may also be given as the bytes of its member."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        for number, array in arrays.items():
            if not isinstance(array, bytes):
                np.save(stream := io.BytesIO(), array)
                array = stream.getvalue()
            archive.writestr(f"{number}.npy", array)
    return path
