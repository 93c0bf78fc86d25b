"""Finding the image that a table's cell names."""

import os
import re
from collections import defaultdict
from functools import cached_property
from itertools import product
from pathlib import Path

from fsl_jax.data.listing import SUFFIXES, list_files
from fsl_jax.data.readers.archives import Member, located
from fsl_jax.data.records import composed, split_called

RAVI_NAME = re.compile(r"(n\d{8})(\d{8})\.jpg")


class Finder:
    """Finds the files that a row may mean, whatever its letter case, its slashes, or the machine it was written on."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        return list_files(self.root)

    @cached_property
    def _index(self) -> tuple[dict[tuple[str, str], list[str]], dict[str, list[str]]]:
        # By name, with or without the suffix, both alone and under the folder: every class may have its own 1.jpg.
        by_name, by_folder = defaultdict(list), defaultdict(list)
        for file in sorted(self.files, key=lambda file: (len(file), file)):  # Numeric order, within an ImageNet class.
            *_, folder, name = _parts(file)
            by_folder[folder].append(file)
            for key in product(("", folder), (name, os.path.splitext(name)[0])):
                by_name[key].append(file)
        return dict(by_name), dict(by_folder)

    def __call__(self, cell: str, label: str = "", split: str = "") -> list[str | Member]:
        """An absolute path that exists is taken as it is. Any other is looked for under the root, then from here."""
        is_image = cell.lower().endswith(SUFFIXES)
        if is_image and os.path.isabs(cell) and (file := located(cell)):
            return [file]
        found = self._by_name(cell, label)
        if len(found) > 1:  # train/1.jpg beside test/1.jpg.
            folders = ((file, Path(file).relative_to(self.root).parts[:-1]) for file in found)
            found = [file for file, names in folders if (split or "train") in map(split_called, names)] or found
        if not found and is_image and (file := located(str(self.root / cell)) or located(cell)):
            return [file]
        return list(found)

    def _by_name(self, cell: str, label: str) -> list[str]:
        (by_name, by_folder), (*folders, name) = self._index, _parts(cell) or [""]
        anywhere = by_name.get(("", name), [])
        if not anywhere and (ravi := RAVI_NAME.fullmatch(name)):
            # Over ImageNet's own folders, Ravi's number is a rank within the class, from 1.
            return by_folder.get(ravi[1], [])[int(ravi[2]) - 1 : int(ravi[2])]
        if folders and len(by_folder) > 1:
            found = by_name.get((folders[-1], name), [])
        else:
            found = by_name.get((composed(label).lower(), name), anywhere) if label else anywhere
        if len(found) < 2:
            return found
        exact = "/" + composed(cell).replace("\\", "/").removeprefix("./")
        return [file for file in found if composed(Path(file).as_posix()).endswith(exact)] or found


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", composed(path).lower()) if part not in ("", ".", "..")]
