"""Where fsl_jax keeps its files, and how it writes them so that a crash leaves no half-written one."""

import hashlib
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from etils import epath

from fsl_jax.errors import UserError


def cache_folder() -> Path:
    return Path(os.environ.get("FSL_JAX_CACHE") or platformdirs.user_cache_dir("fsl_jax")).expanduser()


def digest(parts: Iterable[object]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(repr(part).encode())
    return hasher.hexdigest()[:16]


def require_writable(*paths: str | None) -> None:
    """Finds an unusable output path before the work is done, and not after."""
    for path in map(Path, filter(None, paths)):
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if path.is_dir() or not existing.is_dir() or not os.access(existing, os.W_OK):
            raise UserError(f"{path} cannot be written. Name a file in a folder that you may write to.")


def write_atomically(path: epath.PathLike, content: bytes) -> None:
    path = epath.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
