"""Finding the files under a folder."""

import os
from collections.abc import Iterator

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
    ".heif",
)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one of those that operating systems and notebooks leave among photos."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def walk_files(folder: str | os.PathLike, suffixes: tuple[str, ...] = SUFFIXES, depth: int = 64) -> Iterator[str]:
    """The files under `folder` with these suffixes in any letter case, sorted. Links are followed, but not in loops."""

    def walk(folder: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in above or len(above) > depth:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from walk(entry.path, above | {real})
            elif entry.name.lower().endswith(suffixes):
                yield entry.path

    return walk(os.fspath(folder), frozenset())


def list_files(folder: str | os.PathLike, suffixes: tuple[str, ...] = SUFFIXES, depth: int = 64) -> list[str]:
    return list(walk_files(folder, suffixes, depth))
