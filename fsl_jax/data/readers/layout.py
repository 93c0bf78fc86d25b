"""What the folders above an image say of it: its class and its split."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fsl_jax.data.records import FILLERS, split_called, split_in_name
from fsl_jax.errors import UserError, how_to_set

MASKS = re.compile(r"ground[ _-]?truths?|masks?|gt|annotations?|segmentations?", re.IGNORECASE)
WITHOUT_LABELS = re.compile(r"pred|unlabel|infer|sample", re.IGNORECASE)
OMNIGLOT_CLASS = re.compile(r"character\d+")

# A folder, as its names below the root.
type Folder = tuple[str, ...]


class Place(NamedTuple):
    names: Folder  # Without the splits and wrappers above them.
    split: str = ""
    split_folder: Folder = ()


class Layout(NamedTuple):
    classes_and_splits: dict[Folder, tuple[str, str]]
    left_out: list[Folder]


class _Tree:
    """`folders` maps each folder that holds images to one of them."""

    def __init__(self, folders: Mapping[Folder, str], root: Path) -> None:
        self.folders, self.root = folders, root
        self.children: dict[Folder, set[str]] = defaultdict(set)
        for folder in folders:
            for depth, name in enumerate(folder):
                self.children[folder[:depth]].add(name)
        self.masks = {(*above, name) for above in list(self.children) for name in self._masks_in(above)}
        for *above, name in self.masks:
            self.children[tuple(above)].remove(name)
        self.splits = {above: self._splits_in(above) for above in list(self.children)}

    def _holds_folders(self, folder: Folder) -> bool:
        return bool(self.children.get(folder))

    def _masks_in(self, above: Folder) -> list[str]:
        """A class may be called "masks" too, but then it lies beside neither splits nor a folder called "images"."""
        names = self.children[above]
        has_images = any(name.isalpha() and FILLERS.fullmatch(name.lower()) for name in names)
        has_splits = any(split_called(name) and self._holds_folders((*above, name)) for name in names)
        return [name for name in names if MASKS.fullmatch(name)] if has_images or has_splits else []

    def _splits_in(self, above: Folder) -> dict[str, str]:
        """Each subfolder's split, if they are splits. One class may well be called "train" or "test_tube"."""
        names = self.children[above]
        deep = {name: split_in_name(name) for name in names if self._holds_folders((*above, name))}
        splits = {name: split_called(name) or deep.get(name, "") for name in names}
        strays = sorted(name for name, split in splits.items() if not split and not WITHOUT_LABELS.search(name))
        if strays and len({split_called(name) for name in deep} - {""}) > 1:
            raise UserError(
                f"{self.root.joinpath(*above)} has split folders, and beside them '{strays[0]}', which is none. "
                "Move it out."
            )
        is_sure = any(map(split_called, names)) or len(set(splits.values()) - {""}) > 1
        return splits if not strays and is_sure and len(names) > 1 else {}

    def place_of(self, folder: Folder) -> Place:
        place = Place(())
        for depth, name in enumerate(folder):
            above, here = folder[:depth], folder[: depth + 1]
            if self.splits[above]:
                # Splits within a class folder divide no classes, and so are pooled.
                place = place if place.names else Place((), self.splits[above][name] or "test", here)
            elif (
                place.names
                or len(self.children[above]) > 1
                or above in self.folders
                or self._is_lone_class(here, place)
            ):
                place = place._replace(names=(*place.names, name))
        return place

    def _is_lone_class(self, folder: Folder, place: Place) -> bool:
        """As MVTec's train/good is. Any other lone folder, such as cifar100/ or images/, only wraps the real tree."""
        name = folder[-1]
        is_filler = name.isalpha() and not FILLERS.sub("", name.lower())
        is_wrapper = split_called(name) or is_filler or WITHOUT_LABELS.search(name)
        return bool(place.split) and not self._holds_folders(folder) and not is_wrapper and name.lower() != "unknown"


def layout_of(folders: Mapping[Folder, str], root: Path, labels: str) -> Layout:
    """`labels` is `folders`, `subfolders`, `none`, or `auto` if the tree itself must tell."""
    tree = _Tree(folders, root)
    photos = (folder for folder in folders if not any(folder[:end] in tree.masks for end in range(len(folder) + 1)))
    places = {folder: tree.place_of(folder) for folder in photos}
    if labels == "none" or not any(place.names for place in places.values()):
        return Layout({folder: ("", place.split) for folder, place in places.items()}, sorted(tree.masks))

    labelled = {place.split_folder for place in places.values() if place.names}
    unlabelled = {place.split_folder for place in places.values()} - labelled - {()}
    places = {folder: place for folder, place in places.items() if place.split_folder not in unlabelled}
    if loose := [folders[folder] for folder, place in places.items() if not place.names]:
        raise UserError(
            f"{loose[0]} lies beside the class folders, and so has no class. Move it into one, or away. "
            f"If the folders are no classes, add {how_to_set('labels', 'none')}."
        )
    named = {place.names for place in places.values()}
    depth = None if labels == "subfolders" or (labels == "auto" and _has_inner_classes(named, root)) else 1
    has_splits = len({place.split for place in places.values()}) > 1
    found = {folder: ("/".join(place.names[:depth]), place.split * has_splits) for folder, place in places.items()}
    return Layout(found, sorted(tree.masks | unlabelled))


def _has_inner_classes(named: set[Folder], root: Path) -> bool:
    outer = {names[0] for names in named}
    if len(outer) == len(named) or min(map(len, named)) == 1:
        return False
    if all(OMNIGLOT_CLASS.fullmatch(names[-1]) for names in named):
        return True
    example = min(named)
    raise UserError(
        f"{root} has {len(outer)} folders with {len(named)} subfolders of images, such as {'/'.join(example)}. "
        f"If the classes are the folders, such as '{example[0]}', add {how_to_set('labels', 'folders')}. "
        "If they are the subfolders, give subfolders there instead, and if there are no classes, none."
    )
