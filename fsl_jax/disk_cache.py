"""A bounded cache of small arrays. An entry that cannot be read or written is only a miss."""

import hashlib
import os
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from fsl_jax.errors import UserError
from fsl_jax.files import cache_folder

LIMIT_VARIABLE, USUAL_GIGABYTES = "FSL_JAX_FEATURE_CACHE_GB", "4"
# Each folder keeps to its share of the limit, so that making room never lists the whole cache.
FOLDERS = 256
BLOCK = 4096
# A file that changed this recently could change again without its times showing it.
SETTLING_SECONDS = 2


class DiskCache:
    """Past its limit, it drops what was used longest ago. A key is anything with a stable `repr`."""

    def __init__(self) -> None:
        self._root = cache_folder() / "features"
        try:
            self._share = float(os.environ.get(LIMIT_VARIABLE) or USUAL_GIGABYTES) * 1e9 / FOLDERS
        except ValueError:
            raise UserError(f"{LIMIT_VARIABLE} must be a number of gigabytes, or 0 to keep nothing.") from None

    def _path(self, key: object) -> Path:
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._root / name[:2] / name[2:32]

    def get(self, key: object, names: Iterable[str]) -> dict[str, np.ndarray] | None:
        if key is not None and self._share > 0:
            path = self._path(key)
            with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
                os.utime(path)
                return {name: file.get_tensor(name) for name in names}
        return None

    def put(self, key: object, arrays: Mapping[str, np.ndarray]) -> None:
        if key is None or sum(array.nbytes for array in arrays.values()) >= self._share:
            return
        path = self._path(key)
        with suppress(OSError):
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            partial = path.with_name(uuid.uuid4().hex)
            partial.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()}))
            partial.replace(path)
            self._make_room(path.parent)

    def _make_room(self, folder: Path) -> None:
        with os.scandir(folder) as entries:
            files = sorted((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path) for entry in entries)
        total = 0
        for _, size, path in reversed(files):
            if (total := total + size + BLOCK) > self._share:
                os.unlink(path)


def file_key(file: object, *details: object) -> object:
    """A key that any change to the file changes. None for what is no file, or has only just been written."""
    if isinstance(file, str | os.PathLike):
        with suppress(OSError):
            status = os.stat(file)
            if time.time() - status.st_ctime > SETTLING_SECONDS:
                times = status.st_mtime_ns, status.st_ctime_ns
                return os.path.abspath(file), status.st_ino, status.st_size, *times, *details
    return None
