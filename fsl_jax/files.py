"""Where fsl_jax keeps its files, and how it writes them so that a crash leaves no half-written one."""

import hashlib
import io
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from etils import epath

from fsl_jax.errors import needs_extra

SECONDS_BETWEEN_UPLOADS = 30


def cache_folder() -> Path:
    return Path(os.environ.get("FSL_JAX_CACHE") or platformdirs.user_cache_dir("fsl_jax")).expanduser()


def digest(parts: Iterable[object]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(repr(part).encode())
    return hasher.hexdigest()[:16]


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def is_stream(path: epath.PathLike) -> bool:
    """Whether it is a pipe or a device, such as /dev/stdout, which is written to and never replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


def real_path(path: epath.PathLike) -> Path:
    """A local path from the root, with `~` and symbolic links followed."""
    return Path(path).expanduser().resolve()


def folder_path(path: epath.PathLike) -> epath.Path:
    """A folder that the user named, here or in a bucket."""
    if not is_remote(path):
        return epath.Path(real_path(path))
    with needs_extra("buckets", "A folder in a bucket"):
        import fsspec
        import gcsfs  # noqa: F401
    # A remembered listing would hide what other hosts and TensorStore have written since.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(path)


@contextmanager
def naming_failures(path: epath.PathLike) -> Iterator[None]:
    """A failed write, as to a full disk, does not say which file it was for."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def write_atomically(path: epath.PathLike, content: bytes) -> None:
    """A file that is replaced keeps its permissions and owner, and a link to it stays a link."""
    # A bucket shows an object only once it is whole.
    if is_remote(path) or is_stream(path):
        epath.Path(path).write_bytes(content)
        return
    target = real_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming_failures(path), partial.open("xb") as file:
            if target.exists():
                _copy_access(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(source: Path, target: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only root may give a file away, and others only to a group of their own.
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    shutil.copymode(source, target)


class GrowingFile:
    """A log. An object in a bucket cannot be appended to, so there the whole is uploaded again from time to time."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        write_atomically(path, content)
        self._path, self._content = path, bytearray(content if is_remote(path) else b"")
        self._uploaded_size, self._uploaded_at = len(self._content), time.monotonic()

    def append(self, content: bytes) -> None:
        if not is_remote(self._path):
            with naming_failures(self._path), self._path.open("ab") as file:
                file.write(content)
            return
        self._content += content
        if time.monotonic() - self._uploaded_at > SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        if len(self._content) > self._uploaded_size:
            write_atomically(self._path, bytes(self._content))
            self._uploaded_size, self._uploaded_at = len(self._content), time.monotonic()


def write_json(path: epath.PathLike, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: epath.PathLike) -> Any:
    return json.loads(epath.Path(path).read_bytes())


def read_json_lines(path: epath.Path) -> list[dict[str, Any]]:
    """The whole lines of a log, if there is one. A killed writer may have left half of one at the end."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def write_arrays(path: epath.Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())


def read_arrays(path: epath.Path) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(path.read_bytes()), allow_pickle=False))
