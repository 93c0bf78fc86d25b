"""Sorting images into a folder for each answer. Nothing that exists is moved, changed or replaced."""

import filecmp
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fsl_jax.console import note
from fsl_jax.errors import UserError
from fsl_jax.files import digest

# What some file system refuses or reads as a path, a dot that would hide the folder, and the escape itself.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|%(?=[0-9A-F]{2})|^\.|[. ]$')
LONGEST_NAME = 200


def folder_name(label: str) -> str:
    name = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)
    return name if 0 < len(os.fsencode(name)) <= LONGEST_NAME else f"{name[:40]}-{digest([label])}"


def _free_place(folder: Path, image: Any) -> Path | None:
    """None if the image is there already. Another of the same name is told apart by its content."""
    place = folder / Path(str(image)).name
    for is_last in (False, True):
        if not os.path.lexists(place):
            return place
        if place.is_file() and filecmp.cmp(place, image, shallow=False):
            return None
        if not is_last:
            place = place.with_stem(f"{place.stem[:50]}-{hashlib.sha256(Path(image).read_bytes()).hexdigest()[:12]}")
    raise UserError(f"{place} exists and is another image than {image}, so it is left as it is.")


def sort_into(target: Path, labelled: Iterable[tuple[Any, str]], *, link: bool) -> None:
    placed = present = 0
    for image, label in labelled:
        (folder := target / folder_name(label)).mkdir(parents=True, exist_ok=True)
        if (place := _free_place(folder, image)) is None:
            present += 1
            continue
        placed += 1
        # An archive's member lies in the cache, which may be cleared.
        if link and isinstance(image, str):
            place.symlink_to(os.path.abspath(image))
            continue
        place.touch(0o600, exist_ok=False)
        try:
            shutil.copy2(image, place)
        except BaseException:
            place.unlink()
            raise
    already = f" {present:,} were there already." * bool(present)
    note(f"{'Linked' if link else 'Copied'} {placed:,} images into {target}.{already}")
