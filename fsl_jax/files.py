"""Where fsl_jax keeps its files, and how it writes them so that a crash leaves no half-written one."""

import json
import os
from pathlib import Path
from typing import Any

import platformdirs
from etils import epath


def cache_folder() -> Path:
    return Path(os.environ.get("FSL_JAX_CACHE") or platformdirs.user_cache_dir("fsl_jax")).expanduser()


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
